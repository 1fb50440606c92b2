"""TF_OpKernelContext: what a plugin's kernel sees while it runs."""

from __future__ import annotations

import itertools
import math
import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from thalweg._capi import handles, tensors
from thalweg._capi.binding import implements
from thalweg._capi.foreign import Pointer, ffi, native
from thalweg._core import dtypes
from thalweg._core.context import state
from thalweg._core.dtypes import DType
from thalweg._core.errors import InternalError, OpError, OutOfRangeError, invalid
from thalweg._core.resident import DeviceTensor, Resident, held, tensor_of
from thalweg._core.source import user_source
from thalweg._core.tensor import CPU_NAME, Tensor, unwrap
from thalweg._core.version import GRAPH_VERSION
from thalweg._devices.allocators import Block
from thalweg._formats.tensors import dtype_from
from thalweg._ops import state as variables
from thalweg._runtime import profiler
from thalweg._runtime.placement import is_portable

_steps = itertools.count(1)
_host_lock = threading.RLock()


@handles.opaque("TF_OpKernelContext", "TF_AsyncOpKernelDoneCallback", "TF_VariableInputLockHolder")
class Launch:
    """`backend` is None on the CPU."""

    failure: OpError | None = None

    def __init__(self, kernel: Any, backend: Any, inputs: list[Tensor]) -> None:
        self.kernel, self.backend, self.inputs = kernel, backend, inputs
        self.name: str = backend.name if backend else CPU_NAME
        self.outputs: dict[int, Pointer] = {}
        self.step = next(_steps)
        self.done = threading.Event() if kernel.builder.is_asynchronous else None

    def _timing(self) -> AbstractContextManager[None]:
        if profiler.current is None or self.backend is None:
            return nullcontext()
        activity = profiler.Activity(
            "kernel", self.kernel.name, source=state.source or user_source()
        )
        return self.backend.stream.timing(profiler.current, activity)

    def run(self) -> list[Tensor]:
        own = handles.lend(self)
        with self.backend.lock if self.backend else _host_lock, self._timing():
            created = self.kernel.created_for(self.backend)
            self.kernel.builder.compute(created, own, *([own] if self.done else []))
        if self.done:
            self.done.wait()
        if self.failure is not None:
            raise self.failure
        return [self._result(at) for at in range(len(self.kernel.outputs))]

    def _result(self, at: int) -> Tensor:
        name, dtype = self.kernel.outputs[at]
        made = self.outputs.get(at)
        if made is None or made.dtype != dtype._enum:
            reason = f"the plugin's kernel gave no tensor of {dtype.name} for its output `{name}`."
            raise InternalError(None, None, reason)
        if isinstance(block := tensors.owner_of(made), Block):
            return DeviceTensor(Resident(self.backend, block, dtype, tensors.shape_of(made)))
        return tensors.from_c(made)

    def is_on_host(self, side: list[tuple[str, DType]], at: int) -> bool:
        name, dtype = _at(side, at)
        is_asked_for = name in self.kernel.builder.definition.host_memory_arg
        return is_asked_for or self.backend is None or not is_portable(dtype)

    def in_block(self, block: Block, dtype: DType, shape: Any) -> Pointer:
        size = math.prod(shape) * dtype.size
        address = self.backend.device.address(block.span(0, size))
        return tensors.wrapped(block, dtype, shape, address, size)

    def shown(self, tensor: Any, *, on_host: bool) -> Pointer:
        if on_host:
            return tensors.to_c(tensor)
        return self.in_block(self.backend.memory_of(held(tensor)), tensor.dtype, tensor._dims)

    def allocated(self, dtype: DType, shape: list[int], *, on_host: bool) -> Pointer:
        if on_host or self.backend is None or min(shape, default=0) < 0 or not is_portable(dtype):
            return tensors.allocated(dtype, shape)
        return self.in_block(self.backend.allocate(math.prod(shape) * dtype.size), dtype, shape)


def _at(entries: list[Any], index: int) -> Any:
    if not 0 <= index < len(entries):
        raise OutOfRangeError(None, None, f"there is no input or output {index}.")
    return entries[index]


_QUESTIONS: dict[str, Any] = {
    "NumInputs": lambda launch: len(launch.inputs),
    "NumOutputs": lambda launch: len(launch.kernel.outputs),
    "InputDatatype": lambda launch, at: _at(launch.inputs, at).dtype._enum,
    "ExpectedOutputDataType": lambda launch, at: _at(launch.kernel.outputs, at)[1]._enum,
    "IsHostMemoryInput": lambda launch, at: launch.is_on_host(launch.kernel.inputs, at),
    "IsHostMemoryOutput": lambda launch, at: launch.is_on_host(launch.kernel.outputs, at),
    "StepId": lambda launch: launch.step,
    "GetStepId": lambda launch: launch.step,
    "GetDeviceId": lambda launch: int(launch.name.rpartition(":")[2]),
    "GetDeviceName": lambda launch: launch.name,
    "GetOpKernelName": lambda launch: launch.kernel.name,
    "GetGraphDefVersion": lambda launch: GRAPH_VERSION,
    "RunAsyncOpKernelDoneCallback": lambda launch: launch.done.set(),
    # Loops and references are gone by the time that a kernel runs.
    "GetFrameId": lambda launch: 0,
    "GetIterId": lambda launch: 0,
    "IsRefInput": lambda launch: False,
}
for _name, _answer in _QUESTIONS.items():
    implements(f"TF_{_name}")(_answer)


@implements("TF_GetStream")
def stream_of(launch: Launch) -> Pointer:
    if launch.backend is None:
        raise invalid("Accessing device stream is not supported for a CPU device.")
    return launch.backend.stream.handle


@implements("TF_GetInput")
def get_input(launch: Launch, at: int, result: Pointer) -> None:
    on_host = launch.is_on_host(launch.kernel.inputs, at)
    result[0] = launch.shown(launch.inputs[at], on_host=on_host)


def _places(launch: Launch, name: str) -> list[int]:
    if places := [at for at, (own, _) in enumerate(launch.kernel.inputs) if own == name]:
        return places
    raise invalid(f"Unknown input name: {name}")


@implements("TF_GetInputByName")
def get_named_input(launch: Launch, name: str, result: Pointer) -> None:
    get_input(launch, _places(launch, name)[0], result)


@implements("TF_InputRange")
def input_range(launch: Launch, name: str, result: Pointer) -> None:
    try:
        places = _places(launch, name)
        result.start, result.stop = places[0], places[-1] + 1
        native().TF_SetStatus(result.status, 0, ffi.NULL)
    except OpError as error:
        result.start = result.stop = -1
        native().TF_SetStatus(result.status, error.error_code, error.message.encode())


@implements("TF_SetOutput")
def set_output(launch: Launch, at: int, tensor: Pointer) -> None:
    _at(launch.kernel.outputs, at)
    launch.outputs[at] = tensors.shared(tensor)


@implements("TF_GetMutableOutput")
def get_output(launch: Launch, at: int) -> Pointer:
    return native().thalweg_share(launch.outputs[at])


@implements("TF_AllocateOutput")
def allocate_output(launch: Launch, at: int, dtype: int, shape: list[int]) -> Pointer:
    on_host = launch.is_on_host(launch.kernel.outputs, at)
    made = launch.allocated(launch.kernel.outputs[at][1], shape, on_host=on_host)
    set_output(launch, at, made)
    return made


@implements("TF_ForwardInputOrAllocateOutput")
def forward_or_allocate(
    launch: Launch, candidates: list[int], at: int, shape: list[int], forwarded: Any | None
) -> Pointer:
    """Tensors are immutable, so no input is ever forwarded."""
    if forwarded:
        forwarded[0] = -1
    return allocate_output(launch, at, 0, shape)


@implements("TF_AllocateTemp")
def allocate_scratch(launch: Launch, dtype: int, shape: list[int], wishes: Any | None) -> Pointer:
    return launch.allocated(dtype_from(dtype), shape, on_host=bool(wishes and wishes.on_host))


@implements("TF_AssignVariable")
def assign(launch: Launch, handle_at: int, value_at: int) -> None:
    value = _at(launch.inputs, value_at)
    if not launch.is_on_host(launch.kernel.inputs, value_at):
        value = DeviceTensor(launch.backend.moved_here(held(value)))
    variables.assign.function(_at(launch.inputs, handle_at), value)


@implements("TF_GetInputTensorFromVariable")
def variable_input(
    launch: Launch,
    at: int,
    is_locked: bool,
    is_variant: bool,
    is_sparse: bool,
    copy: Any | None,
    result: Pointer,
) -> None:
    """The kernel may write it, so it is first copied if a tensor shares it."""
    handle = _at(launch.inputs, at)
    if handle.dtype is not dtypes.resource:
        return get_input(launch, at, result)
    backend: Any = launch.backend
    if not backend:
        raise invalid("only a kernel on a plugin's device can use a variable.")
    storage = unwrap(handle)
    with storage.lock:
        array = storage.array
        if storage.is_shared or getattr(array, "home", None) is not backend:
            array = backend.private_copy(array)
        # A new object tells whatever was derived from the old one that it is out of date.
        storage.array = Resident(backend, array.memory, array.dtype, array.shape)
        storage.is_shared = False
    result[0] = launch.shown(tensor_of(array, array.dtype), on_host=False)


@implements("TF_AssignUpdateVariable")
def update(
    launch: Launch, at: int, value_at: int, op: int, is_variant: bool, copy: Any | None, apply: Any
) -> None:
    old, change = unwrap(_at(launch.inputs, at)).array, _at(launch.inputs, value_at)
    variables.check_dtype(launch.inputs[at], change)
    if old.shape != change._dims:
        raise invalid(f"a variable of shape {old.shape} cannot be updated with {change.shape}.")
    both = ffi.new("TF_Tensor*[2]")
    variable_input(launch, at, True, is_variant, False, copy, both)
    get_input(launch, value_at, both + 1)
    apply(handles.lend(launch), both[0], both[1], op)


# The device's lock is held for as long as a kernel runs.
implements("TF_ReleaseVariableInputLockHolder")(lambda: None)


@implements("TF_MaybeLockVariableInputMutexesInOrder")
def lock_variables(
    launch: Launch, locks: bool, is_sparse: bool, places: list[int], copy: Any | None, holder: Any
) -> None:
    holder[0] = handles.lend(launch)
