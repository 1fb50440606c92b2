"""Works out the dtypes, shapes and constant values of an op's results without running it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thalweg._core.context import Context, entered
from thalweg._core.dtypes import DType
from thalweg._core.errors import NotStatic, OpError
from thalweg._core.quick import silently
from thalweg._core.registry import MAX_STATIC_ELEMENTS, Op, raw
from thalweg._core.sizes import UNKNOWN, Dims, less, product
from thalweg._core.symbolic import Polynomial
from thalweg._core.tensor import Array, Spec, SymbolicTensor, Tensor, constant_value, spec_of


class _Abstract(Context):
    """Runs a composite on specs alone."""

    is_abstract = True

    def execute(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor]:
        return [SymbolicTensor(spec) for spec in infer(op, inputs, attrs)]


def specs_of(function: Callable[..., Sequence[Tensor]], inputs: Sequence[Spec]) -> list[Spec]:
    """What a function of tensors would give. A result has a value only if all of it is known."""
    with entered(_Abstract()):
        outputs = function(*map(SymbolicTensor, inputs))
    return [spec_of(tensor)._replace(value=constant_value(tensor)) for tensor in outputs]


def results(op: Op, returned: Any) -> list[Any]:
    """What one of an op's functions returned, as a list."""
    return list(returned or ()) if op.multiple else [returned]


def infer(op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Spec]:
    """The specs of the results. What cannot be known yet is left unknown."""
    shared = op.check_types(inputs)
    try:
        resolved = op.resolve(inputs, partial=True)
        if op.shape_rule is None:
            with entered(_Abstract()):
                outputs = results(op, op.function(*op.group(resolved), **attrs))
            return [spec_of(tensor)._replace(value=_small_value(tensor)) for tensor in outputs]
        shapes = results(op, op.shape_rule(*op.group(resolved), **attrs))
    except NotStatic:
        remaining = _partial_shape(op, inputs)
        # An op that shares no dtype among its inputs gives that of its list's elements.
        listed = getattr(inputs[0], "_content", None) if inputs else None
        types = op.result_types(shared or (listed and listed.dtype), attrs)
        return [Spec(dtype, remaining) for dtype in types]
    if all(isinstance(shape, Spec) for shape in shapes):
        return shapes
    types = op.result_types(shared, attrs)
    if op.kind == "primitive":
        dims = tuple(shapes[0])
        return [Spec(types[0], dims, fold(op, resolved, attrs, types[0], dims))]
    return [Spec(dtype, tuple(shape)) for dtype, shape in zip(types, shapes, strict=True)]


def _partial_shape(op: Op, inputs: Sequence[Any]) -> Dims | None:
    try:
        return op.partial_shape_rule(*op.group(inputs)) if op.partial_shape_rule else None
    except NotStatic:
        return None


def run_reference(op: Op, arguments: Sequence[Any], attrs: dict[str, Any], dtype: DType) -> Array:
    """A primitive's result by NumPy, from arrays and static values."""
    context = silently()
    value = context.run(op.function, *op.group(arguments), **attrs)
    return context.run(np.asarray, value, dtype._numpy)


def apply_elementwise(name: str, operands: Sequence[Array], dtype: DType) -> Array:
    """What an `Apply` in a kernel means, in NumPy. `dtype` is that of the result."""
    op, arrays = getattr(raw, name), list(operands)
    if op.precondition_rule is not None and dtype.is_integer:
        # A separate check reports a bad divisor or exponent. Here any result will do.
        is_bad = arrays[1] < 0 if name == "Pow" else arrays[1] == 0
        arrays[1] = np.where(is_bad, 1, arrays[1]).astype(dtype._numpy)
    attrs = {op.returns: dtype} if isinstance(op.returns, str) else {}
    return run_reference(op, arrays, attrs, dtype)


def _is_small(dims: Dims | None) -> bool:
    return dims is not None and _only_ints(dims) and product(dims) <= MAX_STATIC_ELEMENTS


def _small_value(tensor: Tensor) -> Array | None:
    return tensor._value if _is_small(tensor._dims) and tensor.dtype.is_numpy_compatible else None


def _only_ints(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_only_ints, value))
    return value is not UNKNOWN and not isinstance(value, Polynomial)


def fold(
    op: Op, inputs: Sequence[Any], attrs: dict[str, Any], dtype: DType, dims: Dims
) -> Array | None:
    """The value of a small result of a primitive, as far as it is known."""
    tensors = [x for x in inputs if isinstance(x, Tensor)]
    if not _is_small(dims) or not all(_is_small(tensor._dims) for tensor in tensors):
        return None
    if not _only_ints((*(x for x in inputs if not isinstance(x, Tensor)), *attrs.values())):
        return None
    try:
        if all(constant_value(tensor) is not None for tensor in tensors):
            arrays = [x._value if isinstance(x, Tensor) else x for x in inputs]
            return run_reference(op, arrays, attrs, dtype)
        return _fold_sizes(op, inputs, attrs, dtype)
    except (NotStatic, OpError):
        # An error belongs to run time: this op may be in a branch that is never taken.
        return None


def _fold_sizes(op: Op, inputs: Sequence[Any], attrs: dict[str, Any], dtype: DType) -> Array | None:
    """Shape arithmetic: integer arrays in which some entries are symbolic or unknown."""
    tensors = [x for x in inputs if isinstance(x, Tensor)]
    if op.on_sizes is None or not (dtype.is_integer or dtype.is_bool):
        return None
    if all(tensor._value is None for tensor in tensors):
        return None
    if not all(x.dtype.is_integer or (x.dtype.is_bool and x._value is not None) for x in tensors):
        return None
    arrays = [_entries(x) if isinstance(x, Tensor) else x for x in inputs]
    entries = np.asarray(op.on_sizes(*op.group(arrays), **attrs), object)
    if dtype.is_bool:
        return entries.astype(bool)
    if any(less(entry, dtype.min) or less(dtype.max, entry) for entry in entries.flat):
        return None
    return entries.astype(dtype._numpy) if all(map(_only_ints, entries.flat)) else entries


def _entries(tensor: Tensor) -> Array:
    if tensor._value is None:
        return np.full(tensor._dims or (), UNKNOWN, object)
    return tensor._value.astype(object)
