"""The coordination service's keys and barriers, which are those of `thalweg.coordination`."""

from __future__ import annotations

from collections import Counter
from typing import Any

from google.protobuf import text_format

from thalweg._capi import handles
from thalweg._capi.binding import implements
from thalweg._capi.contexts import Context
from thalweg._capi.foreign import Pointer, fill_buffer, new_buffer, parsed
from thalweg._core.errors import invalid
from thalweg._formats import messages

# How many contexts each task has.
_users: Counter[Any] = Counter()


def _attach(context: Context, task: Any) -> None:
    """A task leaves its cluster with its last context, since this Python never shuts down."""
    _users[task] += 1
    old, context.member = context.member, task
    _users[old] -= 1
    if old is not None and not _users[old]:
        from thalweg._cluster import member

        del _users[old]
        old.leave()
        member.members.remove(old)


@implements("TFE_DeleteContext")
def delete_context(context: Context | None) -> None:
    handles.release(context)
    if context is not None:
        _attach(context, None)


@implements("TFE_GetServerDef")
def server_def(text: str) -> Pointer:
    try:
        return new_buffer(text_format.Parse(text, messages.ServerDef(), allow_unknown_field=True))
    except text_format.ParseError as error:
        raise invalid(f"the text is not a ServerDef: {error}") from None


@implements("TFE_EnableCollectiveOps")
def join_cluster(context: Context, data: bytes) -> None:
    from thalweg._cluster import member, resolvers, server, spec

    definition = parsed(messages.ServerDef, data)
    server.require_grpc(definition.protocol or None)
    cluster = spec.ClusterSpec({job.name: dict(job.tasks) for job in definition.cluster.job})
    job, index = definition.job_name, definition.task_index
    _attach(context, member.member_for(resolvers.SimpleClusterResolver(cluster, "", job, index)))
    context.prefix = f"{context.member.name}/device:"


@implements("TFE_ContextSetServerDef", "TFE_ContextSetServerDefWithTimeout")
def set_server_def(context: Context, keep_alive_seconds: int, data: bytes) -> None:
    join_cluster(context, data)


def _member(context: Context) -> Any:
    """Without a ServerDef, the cluster is that of TF_CONFIG."""
    from thalweg._cluster import member

    if context.member is None:
        _attach(context, member.current())
    return context.member


def _seconds(milliseconds: int) -> float | None:
    return milliseconds / 1000 if milliseconds > 0 else None


@implements("TFE_InsertConfigKeyValue")
def insert(context: Context, key: str, value: str) -> None:
    _member(context).set(key, value.encode(errors="surrogateescape"))


@implements("TFE_GetConfigKeyValue")
def get(context: Context, key: str, milliseconds: int, buffer: Pointer) -> None:
    fill_buffer(buffer, _member(context).get(key, _seconds(milliseconds)))


@implements("TFE_DeleteConfigKeyValue")
def delete(context: Context, key: str) -> None:
    _member(context).delete(key)


@implements("TFE_WaitAtBarrier")
def barrier(context: Context, name: str, milliseconds: int) -> None:
    _member(context).barrier(name, _seconds(milliseconds))
