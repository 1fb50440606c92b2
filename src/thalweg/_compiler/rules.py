"""The simplifier's rules. Each gives a replacement for a primitive's result, or None.

No rule changes which results are NaN or infinite, so `x * 0` and `x - x` stay as they are.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from thalweg._compiler.blocks import Builder, Step
from thalweg._core.context import state
from thalweg._core.dtypes import DType
from thalweg._core.registry import OPS, Op, Rule, raw
from thalweg._core.sizes import Dim, Dims, broadcast, example, less, product
from thalweg._core.tensor import Tensor, constant_value, dims, rank
from thalweg._ops.casting import cast, widen
from thalweg._ops.reduction import REDUCTIONS, reduced_axes
from thalweg._ops.slicing import part

Producers = dict[int, Step]
RULES: dict[Op, list[Rule]] = defaultdict(list)

# A longer reduction is done in stages, which can run in parallel and lose less precision.
_LONG_REDUCTION = 8192
_CHUNK = 2048
_FEW_RESULTS = 1 << 15
# The label of the axis of stages. No equation can use it.
_STAGE = "\N{SECTION SIGN}"
_WIDE_CONCAT = 8


def _rule(*ops: Op) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for op in ops:
            RULES[op].append(rule)
        return rule

    return register


def _made_by(producers: Producers, tensor: Tensor, op: Op) -> Step | None:
    step = producers.get(id(tensor))
    return step if step is not None and step.op is op else None


def _is_all(producers: Producers, tensor: Tensor, number: float) -> bool:
    repeat = _made_by(producers, tensor, raw.BroadcastTo)
    value = constant_value(repeat.inputs[0] if repeat else tensor)
    return value is not None and 0 < value.size <= 256 and bool((value == number).all())


@_rule(*(op for op in OPS.values() if op.elementwise))
def _compute_before_broadcasting(
    producers: Producers, op: Op, *inputs: Tensor, **attrs: Any
) -> Any:
    repeats = [_made_by(producers, tensor, raw.BroadcastTo) for tensor in inputs]
    if not any(repeats):
        return None
    small = [step.inputs[0] if step else x for step, x in zip(repeats, inputs, strict=True)]
    builder = state.context
    assert isinstance(builder, Builder)
    return raw.BroadcastTo(builder.emit(op, small, attrs), broadcast(*map(dims, inputs)))


def _add_into_scatter(producers: Producers, op: Op, x: Tensor, y: Tensor) -> Any:
    """`total + scatter(zeros, ...)` touches only the scattered rows, which keeps loops linear."""
    for total, addend in ((x, y), (y, x)):
        step = _made_by(producers, addend, raw._Scatter)
        if step is None or dims(total) != dims(addend):
            continue
        base, indices, updates = step.inputs
        sums = step.attrs["combine"] == "AddV2" or (
            step.attrs["combine"] is None and not rank(indices)
        )
        if sums and _is_all(producers, base, 0):
            return raw._Scatter(total, indices, updates, axis=step.attrs["axis"], combine="AddV2")
    return None


RULES[raw.AddV2].insert(0, _add_into_scatter)


@_rule(raw.Mul, raw.RealDiv, raw.Pow)
def _drop_one(producers: Producers, op: Op, x: Tensor, y: Tensor) -> Any:
    for kept, other in ((x, y), (y, x)) if op is raw.Mul else ((x, y),):
        if _is_all(producers, other, 1):
            return raw.BroadcastTo(kept, broadcast(dims(x), dims(y)))
    return None


@_rule(raw.Pow)
def _multiply_small_power(producers: Producers, op: Op, x: Tensor, y: Tensor) -> Any:
    for exponent in (2, 3):
        if not rank(y) and _is_all(producers, y, exponent):
            return cast(product([widen(x)] * exponent), x.dtype)
    return None


@_rule(raw.Cast)
def _drop_idle_cast(producers: Producers, op: Op, x: Tensor, *, DstT: DType) -> Any:
    return x if x.dtype is DstT else None


@_rule(raw.Real, raw.Imag)
def _take_given_part(producers: Producers, op: Op, z: Tensor) -> Any:
    joined = _made_by(producers, z, raw.Complex)
    return joined and raw.BroadcastTo(joined.inputs[op is raw.Imag], dims(z))


@_rule(raw.Reshape, raw.BroadcastTo)
def _join_shape_changes(producers: Producers, op: Op, x: Tensor, shape: Dims) -> Any:
    earlier = _made_by(producers, x, op)
    if shape == dims(x):
        return x
    return op(earlier.inputs[0], shape) if earlier else None


@_rule(raw.Transpose)
def _join_transposes(producers: Producers, op: Op, x: Tensor, perm: Dims) -> Any:
    earlier = _made_by(producers, x, op)
    if perm == tuple(range(rank(x))):
        return x
    return op(earlier.inputs[0], [earlier.inputs[1][axis] for axis in perm]) if earlier else None


@_rule(raw._Slice, raw._Pad)
def _drop_whole_window(producers: Producers, op: Op, x: Tensor, *_: Tensor, **layout: Dims) -> Any:
    is_plain = set(layout["starts"]) <= {0} and set(layout["steps"]) <= {1}
    return x if is_plain and layout["sizes"] == dims(x) else None


@_rule(raw.ConcatV2)
def _narrow_concat(producers: Producers, op: Op, values: list[Tensor], axis: Dim) -> Any:
    """Each element tests every input, so many inputs are joined as a tree."""
    if len(values) <= _WIDE_CONCAT:
        return values[0] if len(values) == 1 else None
    groups = [values[at : at + _WIDE_CONCAT] for at in range(0, len(values), _WIDE_CONCAT)]
    return op([op(group, axis) for group in groups], axis)


@_rule(*REDUCTIONS)
def _reduce_in_stages(
    producers: Producers, op: Op, x: Tensor, axis: Any, *, keep_dims: bool
) -> Any:
    shape = dims(x)
    named = reduced_axes(axis, len(shape))
    axes = [each for each in named if shape[each] != 1]
    kept = [1 if at in named else n for at, n in enumerate(shape) if keep_dims or at not in named]
    if not axes:
        return raw.Reshape(x, kept)
    if example(product(shape[each] for each in axes)) <= _LONG_REDUCTION:
        return None
    first, wide = axes[0], widen(x)
    if len(axes) > 1 and example(product(shape[each] for each in axes[1:])) >= 64:
        result = op(op(wide, axes[1:], keep_dims=True), first)
    elif example(shape[first]) > 2 * _CHUNK and less(2 * _CHUNK, shape[first]):
        result = _reduce_in_chunks(op, wide, axes)
    else:
        return None
    return raw.Reshape(cast(result, x.dtype), kept)


def _reduce_in_chunks(op: Op, x: Tensor, axes: list[int]) -> Tensor:
    first, shape = axes[0], dims(x)
    # A symbolic length always leaves a tail of at least 2, so that no length needs new code.
    count = (shape[first] - (0 if isinstance(shape[first], int) else 2)) // _CHUNK
    chunked = (*shape[:first], count, _CHUNK, *shape[first + 1 :])
    head = raw.Reshape(part(x, first, 0, count * _CHUNK), chunked)
    partials = [
        raw.Squeeze(op(head, [a + 1 for a in axes], keep_dims=True), squeeze_dims=(first + 1,))
    ]
    if shape[first] != count * _CHUNK:
        tail = part(x, first, count * _CHUNK, shape[first] - count * _CHUNK)
        partials.append(op(tail, axes, keep_dims=True))
    return op(raw.ConcatV2(partials, first), first)


@_rule(raw._Contract)
def _multiply_channels(producers: Producers, op: Op, a: Tensor, b: Tensor, **labels: str) -> Any:
    """With no matrix in it, as in a depthwise convolution, a product fuses like any other sum."""
    left, right, result = labels["left"], labels["right"], labels["result"]
    size = dict(zip(left + right, dims(a) + dims(b), strict=True))
    last = next((label for label in reversed(result) if size[label] != 1), None)
    inner = [label for label in left if label not in result]
    if last is None or last not in left or last not in right:
        return None
    order = [*result[: result.index(last)], *inner, *result[result.index(last) :]]

    def aligned(x: Tensor, own: str) -> Tensor:
        ordered = raw.Transpose(x, [own.index(label) for label in order if label in own])
        return raw.Reshape(ordered, [size[label] if label in own else 1 for label in order])

    return raw.Sum(aligned(a, left) * aligned(b, right), [order.index(label) for label in inner])


@_rule(raw._Contract)
def _contract_in_stages(producers: Producers, op: Op, a: Tensor, b: Tensor, **labels: str) -> Any:
    """A small result of a long sum, such as a filter's gradient, gives threads nothing to share."""
    size = dict(zip(labels["left"] + labels["right"], dims(a) + dims(b), strict=True))
    inner = [x for x in labels["left"] if x not in labels["result"] and size[x] != 1]
    results = example(product(size[x] for x in labels["result"]))
    lengths = [example(size[label]) for label in inner]
    if not inner or results > _FEW_RESULTS or product(lengths) <= _LONG_REDUCTION // 2:
        return None
    first = inner[0]
    stages = next((count for count in (8, 6, 4, 5, 3, 2) if size[first] % count == 0), None)
    if stages is None or _STAGE in size:
        is_small = results <= _FEW_RESULTS // 8 and product(lengths[1:]) >= 64
        staged = labels | {"result": first + labels["result"]}
        return raw.Sum(op(a, b, **staged), 0) if is_small and _STAGE not in size else None

    def split(x: Tensor, own: str) -> Tensor:
        at = own.index(first)
        return raw.Reshape(x, (*dims(x)[:at], stages, size[first] // stages, *dims(x)[at + 1 :]))

    staged = {name: labels[name].replace(first, _STAGE + first) for name in ("left", "right")}
    factors = split(a, labels["left"]), split(b, labels["right"])
    return raw.Sum(op(*factors, **staged, result=_STAGE + labels["result"]), 0)
