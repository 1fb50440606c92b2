"""Decides on which device an op runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from thalweg._core import settings
from thalweg._core.context import state
from thalweg._core.errors import InvalidArgumentError, invalid
from thalweg._core.graph import subgraphs
from thalweg._core.registry import Op
from thalweg._core.tensor import CPU_NAME, Tensor

if TYPE_CHECKING:
    from thalweg._devices.hosted import Hosted

HOST = "CPU:0"
is_soft = True


def missing(name: str, advice: str) -> InvalidArgumentError:
    from thalweg._devices import machine

    return invalid(
        f"There is no device {name!r}, only {', '.join(machine.logical())}{advice}. "
        "`thalweg devices` says why others are absent."
    )


def remote(request: str | None) -> Hosted | None:
    """The device for an op that asked for `request`, or None if that is the CPU."""
    name = request or settings.current().device
    if name in (HOST, "cpu", "reference"):
        return None
    from thalweg._devices import machine

    if name == "auto":
        return machine.preferred()
    if name not in machine.logical():
        raise missing(name, "")
    return machine.logical()[name].backend


def name_of(request: str | None) -> str:
    backend = remote(request)
    return CPU_NAME if backend is None else backend.name


def is_insisted_on() -> bool:
    """Whether the program has asked for a device other than the CPU, so size does not matter."""
    return state.device is not None and remote(state.device) is not None


def is_computation(op: Op, inputs: Sequence[Any], outputs: Sequence[Tensor], attrs: Any) -> bool:
    """Text, state, lists and control flow are the host's business on any device."""
    if op.stateful or subgraphs(attrs):
        return False
    tensors = [x for x in (*inputs, *outputs) if isinstance(x, Tensor)]
    return all(x.dtype.is_numeric or x.dtype.is_bool for x in tensors)


def note_fallback() -> None:
    """An op that was meant for another device has run on the CPU."""
    if is_soft or not is_insisted_on():
        settings.counters["fallbacks"] += 1
        return
    raise invalid(
        f"this op cannot run on {state.device} with these inputs, and soft placement is off. Put "
        "it under tf.device('CPU'), or call tf.config.set_soft_device_placement(True)."
    )
