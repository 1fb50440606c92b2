"""TensorFlow's protocol buffers, as classes made from `schema.txt`: `messages.GraphDef()`."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

from thalweg._core.errors import ResourceExhaustedError, damaged
from thalweg._formats.files import accessing

# The format's own limit.
MAX_MESSAGE_BYTES = 2**31 - 1
_Field = descriptor_pb2.FieldDescriptorProto


def _add_field(message: Any, number: str, name: str, kind: str, oneof: str = "") -> None:
    field = message.field.add(name=name, number=int(number))
    field.label = _Field.LABEL_REPEATED if kind[0] in "[{" else _Field.LABEL_OPTIONAL
    kind = kind.strip("[]")
    if kind[0] == "{":
        entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry")
        entry.options.map_entry = True
        key, value = kind.strip("{}").split(":")
        _add_field(entry, "1", "key", key)
        _add_field(entry, "2", "value", value)
        field.type_name = entry.name
    elif kind[0].isupper():
        field.type_name = ".google.protobuf.Any" if kind == "Any" else f".tensorflow.{kind}"
    else:
        field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
    if oneof:
        if not message.oneof_decl:
            message.oneof_decl.add(name=oneof.removeprefix("|"))
        field.oneof_index = 0


def _add_values(enum: Any, words: list[str]) -> None:
    number = -1
    for word in words:
        name, _, given = word.partition("=")
        number = int(given or number + 1)
        enum.value.add(name=name, number=number)


@cache
def _pool() -> Any:
    """A pool of Thalweg's own, since other packages register the same names in the default one."""
    file = descriptor_pb2.FileDescriptorProto(name="schema", package="tensorflow", syntax="proto3")
    text = Path(__file__).with_name("schema.txt").read_text()
    made: dict[str, Any] = {}
    for is_enum, path, body in re.findall(r"^(enum )?([\w.]+):(.*(?:\n .*)*)", text, re.MULTILINE):
        outer, _, name = path.rpartition(".")
        if is_enum:
            _add_values(made.get(outer, file).enum_type.add(name=name), body.split())
            continue
        made[path] = (made[outer].nested_type if outer else file.message_type).add(name=name)
        for field in filter(None, body.split(",")):
            _add_field(made[path], *field.split())
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(any_pb2.DESCRIPTOR.serialized_pb)
    file.dependency.append(any_pb2.DESCRIPTOR.name)
    pool.Add(file)
    return pool


def __getattr__(name: str) -> Any:
    try:
        descriptor = _pool().FindMessageTypeByName(f"tensorflow.{name}")
    except KeyError:
        raise AttributeError(name) from None
    globals()[name] = kind = message_factory.GetMessageClass(descriptor)
    # Pickle finds a class by its module.
    kind.__module__ = __name__
    return kind


def parse(kind: Any, data: bytes, place: str, *, as_text: bool = False) -> Any:
    """A message of the class `kind`. `place` says where the bytes are from, for an error."""
    try:
        if as_text:
            text = data.decode("utf-8-sig")
            return text_format.Parse(
                text, kind(), descriptor_pool=_pool(), allow_unknown_field=True
            )
        return kind.FromString(data)
    except (DecodeError, text_format.ParseError, UnicodeError, RecursionError) as error:
        reason = f"it is not a whole {kind.__name__}, or is nested too deeply ({str(error)[:200]})."
        raise damaged(place, reason) from None


def read(kind: Any, path: Any, *, as_text: bool = False) -> Any:
    """The message that is the whole of a file."""
    with accessing(path) as name:
        if Path(name).stat().st_size > MAX_MESSAGE_BYTES:
            raise damaged(name, f"a {kind.__name__} cannot be larger than 2 GB.")
        return parse(kind, Path(name).read_bytes(), name, as_text=as_text)


def serialize(message: Any, *, as_text: bool = False) -> bytes:
    """The same message always gives the same bytes."""
    if as_text:
        return text_format.MessageToString(message).encode()
    data = message.SerializeToString(deterministic=True)
    if len(data) > MAX_MESSAGE_BYTES:
        reason = f"a {type(message).__name__} cannot pass 2 GB. Keep large tensors in variables."
        raise ResourceExhaustedError(None, None, reason)
    return data
