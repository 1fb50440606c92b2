"""Python's operators and indexing, on tensors and variables."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from thalweg._core import dtypes
from thalweg._core.context import state
from thalweg._core.convert import convert, first_tensor
from thalweg._core.errors import NotDense
from thalweg._core.registry import raw
from thalweg._core.sizes import UNKNOWN
from thalweg._core.tensor import EagerTensor, Operators, Tensor
from thalweg._ops import contraction
from thalweg._ops.arithmetic import add, divide, multiply, subtract
from thalweg._ops.casting import cast

Binary = Callable[[Any, Any], Any]
_PLAIN_BOUNDS = frozenset({int, type(None)})


def pair(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    """Both operands as tensors. A Python value takes the other's dtype where it can."""
    if isinstance(x, Tensor) and isinstance(y, Tensor):
        return x, y
    if first_tensor(x) is None and first_tensor(y) is not None:
        second = convert(y)
        return convert(x, hint=second.dtype, wraps=True), second
    first = convert(x)
    return first, convert(y, hint=first.dtype, wraps=True)


def true_divide(x: Any, y: Any) -> Tensor:
    x, y = pair(x, y)
    if x.dtype is not y.dtype:
        raise TypeError(f"`x` and `y` must have the same dtype, got {x.dtype!r} != {y.dtype!r}.")
    if x.dtype.is_integer:
        dtype = dtypes.float32 if x.dtype.size < 4 else dtypes.float64
        x, y = cast(x, dtype), cast(y, dtype)
    return raw.RealDiv(x, y)


def matmul(a: Any, b: Any) -> Tensor:
    a, b = pair(a, b)
    return raw.MatMul(a, b) if a.ndim == b.ndim == 2 else raw.BatchMatMulV2(a, b)


def absolute(x: Any) -> Tensor:
    x = convert(x)
    return raw.ComplexAbs(x) if x.dtype.is_complex else raw.Abs(x)


def _logical_or_bitwise(logical: str, bitwise: str) -> Callable[..., Tensor]:
    def apply(*operands: Any) -> Tensor:
        is_bool = convert(first_tensor(operands)).dtype.is_bool
        return getattr(raw, logical if is_bool else bitwise)(*operands)

    return apply


def _equality(name: str, when_unrelated: bool) -> Binary:
    def compare(x: Any, y: Any) -> Any:
        if y is None:
            return when_unrelated
        x = convert(x)
        y = convert(y, x.dtype if first_tensor(y) is None else None)
        pairs = zip(reversed(x._dims or ()), reversed(y._dims or ()), strict=False)
        if any(len({first, second} - {1, UNKNOWN}) > 1 for first, second in pairs):
            return convert(when_unrelated)
        return getattr(raw, name)(x, y)

    return compare


def _index(value: Any) -> Any:
    if isinstance(value, int | np.integer):
        return int(value)
    if first_tensor(value) is value or isinstance(value, np.ndarray):
        tensor = convert(value)
        if tensor.dtype.is_integer and tensor._dims in (None, ()):
            return cast(tensor, dtypes.int64)
    raise TypeError(
        "Only integers, slices (`:`), ellipsis (`...`), tf.newaxis (`None`) and scalar integer "
        f"tensors are valid indices, got {value!r}. Use tf.gather for several indices."
    )


def slice_arguments(key: Any) -> tuple[list[Any], dict[str, int]]:
    """The begin, end and strides, and the masks, with which `StridedSlice` does `x[key]`."""
    begin, end, strides = [], [], []
    names = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    masks = {f"{name}_mask": 0 for name in names}
    for position, entry in enumerate(key if isinstance(key, tuple | list) else (key,)):
        first, last, step = 0, 0, 1
        if isinstance(entry, slice):
            marks = [n for n, x in (("begin", entry.start), ("end", entry.stop)) if x is None]
            first = 0 if entry.start is None else _index(entry.start)
            last = 0 if entry.stop is None else _index(entry.stop)
            step = 1 if entry.step is None else _index(entry.step)
        elif entry is None or entry is Ellipsis:
            marks = ["new_axis" if entry is None else "ellipsis"]
        else:
            marks = ["shrink_axis"]
            first = _index(entry)
            last = first + 1
        for mark in marks:
            masks[f"{mark}_mask"] |= 1 << position
        begin.append(first)
        end.append(last)
        strides.append(step)
    return [convert(begin, dtypes.int64), convert(end, dtypes.int64), strides], masks


def boolean_mask(tensor: Tensor, mask: Tensor, axis: int = 0) -> Tensor:
    if not mask.ndim or not mask.dtype.is_bool:
        raise ValueError(f"The mask must be boolean, with a known rank above 0, but is {mask!r}.")
    end = axis + mask.ndim
    tensor.shape[axis:end].assert_is_compatible_with(mask.shape)
    shape = raw.Shape(tensor)
    flat_shape = raw.ConcatV2([shape[:axis], [raw.Prod(shape[axis:end], 0)], shape[end:]], 0)
    kept = raw.Where(raw.Reshape(mask, [-1]))[:, 0]
    return raw.GatherV2(raw.Reshape(tensor, flat_shape), kept, axis)


def _is_basic(entry: Any) -> bool:
    """Whether NumPy and TensorFlow read this part of an index alike."""
    if type(entry) is slice:
        return _PLAIN_BOUNDS.issuperset(map(type, (entry.start, entry.stop, entry.step)))
    return type(entry) in _PLAIN_BOUNDS or entry is Ellipsis


def _get_item(x: Any, key: Any) -> Tensor:
    is_unseen = state.context.allows_shortcuts and not (state.tapes or state.device or state.task)
    if is_unseen and type(x) is EagerTensor:
        if type(key) is int and x._content is None and x._dims and 0 <= key < x._dims[0]:
            return EagerTensor(x._value[key, ...], x.dtype)
        entries = key if type(key) is tuple else (key,)
        if x._content is None and all(map(_is_basic, entries)):
            # The long way has the right words for a mistake.
            with suppress(IndexError, ValueError):
                return EagerTensor(x._value[key if ... in entries else (*entries, ...)], x.dtype)
    if isinstance(key, bool) or getattr(key, "dtype", None) in (dtypes.bool_, np.bool_):
        return boolean_mask(convert(x), convert(key))
    bounds, masks = slice_arguments(key)
    return raw.StridedSlice(x, *bounds, **masks)


def _by_name(name: str) -> Callable[..., Tensor]:
    return lambda *operands: getattr(raw, name)(*operands)


def _deferring(function: Binary, quick: Binary | None) -> Binary:
    """Leaves a ragged or sparse right operand to its own reflected operator."""

    def operator(self: Any, other: Any) -> Any:
        if quick is not None and (result := quick(self, other)) is not None:
            return result
        try:
            return function(self, other)
        except NotDense:
            if first_tensor(other) is not other:
                raise
            return NotImplemented

    return operator


def _reflected(function: Binary) -> Binary:
    return lambda self, other: function(other, self)


_ARITHMETIC: dict[str, Binary] = {
    "add": lambda x, y: raw.AddV2(*pair(x, y)),
    "sub": _by_name("Sub"),
    "mul": _by_name("Mul"),
    "truediv": true_divide,
    "floordiv": _by_name("FloorDiv"),
    "mod": _by_name("FloorMod"),
    "pow": _by_name("Pow"),
    "matmul": matmul,
    "and": _logical_or_bitwise("LogicalAnd", "BitwiseAnd"),
    "or": _logical_or_bitwise("LogicalOr", "BitwiseOr"),
    "xor": _logical_or_bitwise("NotEqual", "BitwiseXor"),
}
_COMPARISONS: dict[str, Binary] = {
    "lt": _by_name("Less"),
    "le": _by_name("LessEqual"),
    "gt": _by_name("Greater"),
    "ge": _by_name("GreaterEqual"),
    "eq": _equality("Equal", when_unrelated=False),
    "ne": _equality("NotEqual", when_unrelated=True),
}
_OTHERS: dict[str, Callable[..., Any]] = {
    "neg": _by_name("Neg"),
    "abs": absolute,
    "invert": _logical_or_bitwise("LogicalNot", "Invert"),
    "getitem": _get_item,
}
_QUICK = {"add": add.quick, "sub": subtract.quick, "mul": multiply.quick, "truediv": divide.quick}
_QUICK["matmul"] = contraction.matmul.quick
for _name, _function in (_ARITHMETIC | _COMPARISONS).items():
    setattr(Operators, f"__{_name}__", _deferring(_function, _QUICK.get(_name)))
for _name, _function in _ARITHMETIC.items():
    setattr(Operators, f"__r{_name}__", _reflected(_function))
for _name, _function in _OTHERS.items():
    setattr(Operators, f"__{_name}__", _function)
