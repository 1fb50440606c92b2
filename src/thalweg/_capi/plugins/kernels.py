"""The kernels that plugins register, and the choice of one for an op."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from thalweg._capi import handles, op_defs
from thalweg._capi.attributes import add_defaults
from thalweg._capi.binding import implements
from thalweg._capi.foreign import Pointer, error_in, ffi, new_buffer
from thalweg._capi.plugins.launches import Launch
from thalweg._core import dtypes
from thalweg._core.cache import BoundedCache
from thalweg._core.errors import NotBuiltError, OpError
from thalweg._core.registry import Op
from thalweg._core.tensor import EagerTensor, Tensor
from thalweg._formats import messages
from thalweg._formats.op_signatures import Signature, set_attr, signature_of
from thalweg._graphs.export import is_saved_as_it_is

_REMEMBERED = 4096
_registered: dict[str, list[Builder]] = defaultdict(list)
_choices: list[BoundedCache[Any]] = [BoundedCache(_REMEMBERED)]
# The ops that plugins have defined.
custom: list[str] = []


@handles.opaque("TF_KernelBuilder")
class Builder:
    is_asynchronous = False

    def __init__(
        self, op: str, device_type: str, create: Any | None, compute: Any, delete: Any | None
    ) -> None:
        self.definition = messages.KernelDef(op=op, device_type=device_type)
        self.create, self.compute, self.delete = create, compute, delete

    def accepts(self, node: Any) -> bool:
        """A kernel with a label is only for nodes that ask for it, and none here does."""

        def meets(constraint: Any) -> bool:
            value = node.attr.get(constraint.name)
            found = [0] if value is None else [value.type] if value.type else value.list.type
            return set(found) <= set(constraint.allowed_values.list.type)

        return not self.definition.label and all(map(meets, self.definition.constraint))


class _AsynchronousBuilder(Builder):
    is_asynchronous = True


implements("TF_NewKernelBuilder")(Builder)
implements("TF_NewAsyncKernelBuilder")(_AsynchronousBuilder)
implements("TF_KernelBuilder_Priority")(lambda x, rank: setattr(x.definition, "priority", rank))


@implements("TF_KernelBuilder_TypeConstraint")
def constrain(builder: Builder, name: str, dtype: int) -> None:
    builder.definition.constraint.add(name=name, allowed_values={"list": {"type": [dtype]}})


@implements("TF_KernelBuilder_HostMemory")
def keep_on_host(builder: Builder, argument: str) -> None:
    builder.definition.host_memory_arg.append(argument)


@implements("TF_KernelBuilder_Label")
def set_label(builder: Builder, label: str) -> None:
    builder.definition.label = label


@implements("TF_RegisterKernelBuilder")
def register(name: str | None, builder: Builder) -> None:
    handles.release(builder)
    op = builder.definition.op
    if builder.definition.device_type == "CPU" and signature_of(op) and op not in custom:
        raise NotBuiltError(f"Replacing the CPU's kernel for {op}", "Thalweg generates that.")
    _registered[op].append(builder)
    _choices[0] = BoundedCache(_REMEMBERED)


@implements("TF_GetRegisteredKernelsForOp")
def kernels_of(op: str) -> Pointer:
    return new_buffer(messages.KernelList(kernel=[x.definition for x in _registered.get(op, ())]))


@implements("TF_GetAllRegisteredKernels")
def all_kernels() -> Pointer:
    every = [each.definition for builders in _registered.values() for each in builders]
    return new_buffer(messages.KernelList(kernel=every))


@handles.opaque("TF_OpKernelConstruction")
class Kernel:
    """One for each set of attributes. The plugin's own object is made for a device at first use."""

    failure: OpError | None = None

    def __init__(self, builder: Builder, definition: Any, signature: Signature) -> None:
        self.builder, self.definition, self.name = builder, definition, definition.name
        attrs = signature.attrs_of(definition)
        self.inputs, self.outputs = (
            [(argument.name, dtype) for argument in side for dtype in argument.dtypes(attrs)]
            for side in (signature.inputs, signature.outputs)
        )
        self._created: dict[Any, Pointer] = {}

    def created_for(self, backend: Any) -> Pointer:
        if backend not in self._created and self.failure is None:
            create, delete = self.builder.create, self.builder.delete
            self._created[backend] = create(handles.lend(self)) if create else ffi.NULL
            if delete:
                weakref.finalize(self, delete, self._created[backend])
        if self.failure is not None:
            raise type(self.failure)(None, None, self.failure._reason)
        return self._created[backend]

    def __call__(self, backend: Any, inputs: Sequence[Any]) -> list[Tensor]:
        given = [_as_tensor(x, dtype) for x, (_, dtype) in zip(inputs, self.inputs, strict=True)]
        return Launch(self, backend, given).run()


implements("TF_OpKernelConstruction_GetName")(lambda kernel: kernel.name)
implements("TF_OpKernelConstruction_GetNodeDef")(lambda kernel: new_buffer(kernel.definition))


@implements("TF_OpKernelConstruction_Failure", "TF_OpKernelContext_Failure")
def fail(owner: Any, status: Pointer) -> None:
    owner.failure = owner.failure or error_in(status)


def _as_tensor(value: Any, dtype: dtypes.DType) -> Tensor:
    return value if isinstance(value, Tensor) else EagerTensor(np.array(value, dtype._numpy), dtype)


def _dtype_of(value: Any) -> dtypes.DType | None:
    """Shapes and axes may be Python's integers. None says that any type of index would do."""
    if isinstance(value, Tensor):
        return value.dtype
    return dtypes.int64 if np.abs(np.array(value, np.int64)).max(initial=0) >= 2**31 else None


def _node(signature: Signature, groups: list[Any], attrs: dict[str, Any]) -> Any:
    node, typed = messages.NodeDef(name=signature.name, op=signature.name), []
    for name, value in attrs.items():
        if value is not None:
            set_attr(node, name, value, signature.kinds[name])
    for argument, group in zip(signature.inputs, groups, strict=True):
        is_fixed = argument.type not in signature.kinds
        usual = dtypes.as_dtype(argument.type) if is_fixed else dtypes.int32
        typed.append([each or usual for each in (group if argument.is_list else [group])])
    op_defs.imply(node, signature, typed)
    add_defaults(node)
    op_defs.checked_attrs(node, signature, [dtype for group in typed for dtype in group])
    return node


def _choose(device_type: str, op: Op, types: Sequence[Any], attrs: dict[str, Any]) -> Kernel | None:
    signature = signature_of(op.name)
    if signature is None or not is_saved_as_it_is(op.name):
        return None
    try:
        node = _node(signature, op.group(types), attrs)
    except (OpError, KeyError, TypeError, ValueError):
        # This use of the op has no equal in TensorFlow.
        return None
    own = (x for x in _registered[op.name] if x.definition.device_type in (device_type, "DEFAULT"))
    best = max(
        (x for x in own if x.accepts(node)), key=lambda x: x.definition.priority, default=None
    )
    if best is None:
        return None
    key = (device_type, messages.serialize(node))
    return _choices[0].get(key) or _choices[0].put(key, Kernel(best, node, signature))


def kernel_for(device_type: str, op: Op, inputs: Sequence[Any], attrs: Any) -> Kernel | None:
    if op.name not in _registered:
        return None
    if any(isinstance(x, Tensor) and x.dtype is dtypes.variant for x in inputs):
        return None
    types = tuple(map(_dtype_of, inputs))
    values = (x.tobytes() if isinstance(x, np.ndarray) else None for x in attrs.values())
    key = (device_type, op, types, repr(attrs), *values)
    found = _choices[0].get(key) or _choices[0].put(key, [_choose(device_type, op, types, attrs)])
    return found[0]
