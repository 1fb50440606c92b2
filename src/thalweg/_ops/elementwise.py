"""What all element-wise ops share: broadcasting, and the way their gradients are written."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from thalweg._core import dtypes, kernel
from thalweg._core.quick import quick_form
from thalweg._core.registry import Call, Op, Rule, raw
from thalweg._core.sizes import UNKNOWN, Dims, broadcast
from thalweg._core.symbolic import Size
from thalweg._core.tensor import Array, Tensor, dims


def elementwise(name: str, *, cost: int = 1, **options: Any) -> Callable[[Rule], Op]:
    """Defines an element-wise primitive, which devices implement under the same name."""

    def define(reference: Rule) -> Op:
        op = Op(name, "primitive", reference, cost=cost, **options)
        op.elementwise = True
        op.quick = None if op.defaults else quick_form(op, reference)
        op.shape(lambda *inputs, **attrs: broadcast(*map(dims, inputs)))
        op.lowering(partial(_lower, name))
        return op

    return define


def _lower(name: str, at: kernel.Element, *operands: kernel.Operand, **attrs: Any) -> kernel.Expr:
    values = [operand(broadcast_index(at.index, operand.dims)) for operand in operands]
    return kernel.compute(name, *values, dtype=at.dtype)


def broadcast_index(index: Sequence[Size], operand_dims: Dims) -> list[Size]:
    """The element of an operand that is broadcast to `index`."""
    trailing = index[len(index) - len(operand_dims) :]
    return [0 if size == 1 else entry for entry, size in zip(trailing, operand_dims, strict=True)]


def widened(array: Array) -> Array:
    """An array in the type that its arithmetic is done in."""
    if array.itemsize >= 4:
        return array
    return array.astype(dtypes.working_type(dtypes.as_dtype(array.dtype))._numpy, copy=False)


def derivative(op: Op, *rules: Rule | None) -> None:
    """Gives an element-wise op a gradient: for each input, `rule(g, y, *inputs, **attrs)`.

    `g` is the gradient of the result `y`. Broadcasting is undone here. Complex values arrive
    conjugated, so the rule for real numbers serves every holomorphic function.
    """

    def gradient(call: Call, g: Tensor) -> list[Any]:
        def for_input(position: int, rule: Rule) -> Tensor:
            values = [conjugate(tensor) for tensor in (call.output, *call.inputs)]
            others = [*call.inputs[:position], *call.inputs[position + 1 :]]
            result: Tensor = rule(g, *values, **call.attrs)
            own = call.inputs[position]
            if any(_may_expand(own, other) for other in others):
                return unbroadcast(result, own)
            return result

        return [rule and partial(for_input, at, rule) for at, rule in enumerate(rules)]

    op.gradient(gradient)


def conjugate(tensor: Tensor) -> Tensor:
    return raw.Conj(tensor) if tensor.dtype.is_complex else tensor


def _may_expand(own: Tensor, other: Tensor) -> bool:
    if other._dims == ():
        return False
    if own._dims is None or other._dims is None or len(other._dims) > len(own._dims):
        return True
    pairs = zip(reversed(own._dims), reversed(other._dims), strict=False)
    return any(theirs != 1 and ours in (1, UNKNOWN) for ours, theirs in pairs)


def unbroadcast(gradient: Tensor, like: Tensor) -> Tensor:
    """Sums a gradient over the axes along which `like` was broadcast."""
    target = shape_of(like)
    if isinstance(target, tuple) and gradient._dims is not None:
        if gradient._dims == target:
            return gradient
        extra = len(gradient._dims) - len(target)
        axes = [*range(extra), *(extra + axis for axis, size in enumerate(target) if size == 1)]
    else:
        axes, _ = raw.BroadcastGradientArgs(target, shape_of(gradient))
    return reshape_like(raw.Sum(gradient, axes), like)


def shape_of(tensor: Tensor) -> Any:
    """A tensor's shape for another op to take: a tuple if it is known, else a tensor."""
    if tensor._dims is None or UNKNOWN in tensor._dims:
        return raw.Shape(tensor)
    return tensor._dims


def dim_of(tensor: Tensor, axis: int) -> Any:
    """One dimension for another op to take: an int if it is known, else a tensor."""
    if tensor._dims is None or tensor._dims[axis] is UNKNOWN:
        return raw.Shape(tensor)[axis]
    return tensor._dims[axis]


def reshape_like(tensor: Tensor, like: Tensor) -> Tensor:
    target = shape_of(like)
    if isinstance(target, tuple) and tensor._dims == target:
        return tensor
    return raw.Reshape(tensor, target)


def filled_in(gradients: Sequence[Tensor | None], outputs: Sequence[Tensor]) -> list[Tensor]:
    """The gradients of an op's results, with zeros for those that have none."""
    pairs = zip(gradients, outputs, strict=True)
    return [raw.ZerosLike(output) if g is None else g for g, output in pairs]
