"""Decides on which device an op runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from thalweg._core import settings
from thalweg._core.context import placed_on, state
from thalweg._core.dtypes import DType, resource
from thalweg._core.errors import InvalidArgumentError, invalid
from thalweg._core.graph import subgraphs
from thalweg._core.quick import SMALL
from thalweg._core.registry import Op, raw
from thalweg._core.resident import Resident
from thalweg._core.tensor import CPU_NAME, EagerTensor, Tensor, unwrap
from thalweg._ops.state import content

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
    return CPU_NAME.replace(HOST, request or HOST) if backend is None else backend.name


def is_insisted_on() -> bool:
    """Whether the program has asked for a device other than the CPU, so size does not matter."""
    return state.device is not None and remote(state.device) is not None


def for_update(handle: Tensor) -> str | None:
    """The device for an eager update of a variable, unless that is left to NumPy.

    Changing a few rows of a large table must not bring all of it to the host.
    """
    if handle.dtype is not resource or not is_portable(content(handle).dtype):
        return None
    if state.device is not None:
        return state.device if is_insisted_on() else None
    array = unwrap(handle).held
    is_large = isinstance(array, Resident) and array.size >= SMALL
    return array.home.name.rpartition("device:")[2] if is_large else None


def _copy_on(name: str, tensor: Tensor) -> Tensor:
    with placed_on(name):
        return raw.Identity(tensor)


def _gpu(tensor: Tensor, gpu_index: int = 0) -> Tensor:
    from thalweg._devices import machine

    name = f"GPU:{gpu_index}"
    if name not in machine.logical():
        raise RuntimeError(missing(name, "").message)
    return _copy_on(name, tensor)


EagerTensor.cpu = lambda tensor: _copy_on(HOST, tensor)
EagerTensor.gpu = _gpu


def is_portable(dtype: DType) -> bool:
    """Whether tensors of this dtype can leave the host."""
    return dtype.is_numeric or dtype.is_bool


def is_computation(op: Op, inputs: Sequence[Any], outputs: Sequence[Tensor], attrs: Any) -> bool:
    """Text, state, lists and control flow are the host's business on any device."""
    if op.stateful or subgraphs(attrs):
        return False
    tensors = [x for x in (*inputs, *outputs) if isinstance(x, Tensor)]
    return all(is_portable(x.dtype) for x in tensors)


def note_fallback() -> None:
    """An op that was meant for another device has run on the CPU."""
    settings.counters["fallbacks"] += 1
    if is_soft or not is_insisted_on():
        return
    raise invalid(
        f"this op cannot run on {state.device} with these inputs, and soft placement is off. Put "
        "it under tf.device('CPU'), or call tf.config.set_soft_device_placement(True)."
    )
