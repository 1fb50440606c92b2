"""Assertions on ranks, shapes and dtypes. What tracing cannot decide is checked at run time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from thalweg._api.debugging import assert_true
from thalweg._api.exports import export
from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.dtypes import DType, as_dtype
from thalweg._core.errors import NotDense
from thalweg._core.registry import raw
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Tensor, TensorLike, constant_value
from thalweg._ops.elementwise import dim_of


def _prefixed(message: Any, text: str) -> str:
    return f"{message}. {text}" if message else text


def _check(holds: Tensor, text: str, data: list[Any], summarize: int | None = None) -> None:
    verdict = constant_value(holds)
    if verdict is None:
        assert_true(holds, [text, *data], summarize)
    elif not verdict:
        raise ValueError(text)


def _shaped(x: Any) -> Tensor:
    """A dense tensor that has the shape of `x`, which may be sparse."""
    try:
        return convert(x)
    except NotDense:
        if not hasattr(x, "dense_shape"):
            raise
        return raw.BroadcastTo(False, x.dense_shape)


def _check_rank(x: Any, compare: Any, ranks: Any, wanted: str, message: Any) -> None:
    tensor = _shaped(x)
    bounds = [convert(rank, dtypes.int32) for rank in ranks]
    if any(bound.ndim for bound in bounds):
        raise ValueError(f"A rank must be a scalar, but got {ranks}.")
    text = f"The tensor must have rank {wanted}. Received rank {tensor.ndim}, shape {tensor.shape}."
    holds = raw.Any(compare(raw.Rank(tensor), raw.Pack(bounds)), 0)
    _check(holds, _prefixed(message, text), [raw.Shape(tensor)])


@export("debugging.assert_rank", "assert_rank")
def assert_rank(x: Any, rank: Any, message: Any = None, name: Any = None) -> None:
    _check_rank(x, raw.Equal, [rank], str(rank), message)


@export("debugging.assert_rank_at_least")
def assert_rank_at_least(x: Any, rank: Any, message: Any = None, name: Any = None) -> None:
    _check_rank(x, raw.GreaterEqual, [rank], f"at least {rank}", message)


@export("debugging.assert_rank_in")
def assert_rank_in(x: Any, ranks: Any, message: Any = None, name: Any = None) -> None:
    _check_rank(x, raw.Equal, ranks, f"in {ranks}", message)


@export("debugging.assert_scalar")
def assert_scalar(tensor: Any, message: Any = None, name: Any = None) -> None:
    assert_rank(tensor, 0, message)


def _sizes_and_symbols(x: Tensor, pattern: Any, message: Any) -> Iterator[tuple[Any, Any]]:
    """Checks the rank, and pairs dimensions with the pattern. A scalar counts as `[1]`."""
    if not isinstance(pattern, Iterable):
        raise ValueError(_prefixed(message, f"A shape must be iterable, but got {pattern!r}."))
    symbols = list(pattern)
    is_open = [
        symbol is Ellipsis or (isinstance(symbol, str) and symbol == "*") for symbol in symbols
    ]
    if any(is_open[1:]):
        raise ValueError(_prefixed(message, f"`...` may only come first, but got {symbols}."))
    symbols = symbols[sum(is_open) :] if symbols else [1]
    if x.ndim == 0:
        x = raw.Reshape(x, [1])
    elif x.ndim is None:
        shape = raw.ConcatV2([[1], raw.Shape(x)], 0)
        x = raw.Reshape(x, shape[raw.Minimum(raw.Rank(x), 1) :])
    (assert_rank_at_least if any(is_open) else assert_rank)(x, len(symbols), message)
    for axis, symbol in enumerate(symbols, -len(symbols)):
        if not (symbol is None or (isinstance(symbol, str) and symbol == ".")):
            yield dim_of(x, axis), symbol


@export("debugging.assert_shapes")
def assert_shapes(
    shapes: Any, data: Any = None, summarize: Any = None, message: Any = None, name: Any = None
) -> None:
    """Checks pairs of a tensor and a pattern. Dimensions that share a symbol must be equal."""
    bound: dict[Any, Any] = {}
    for value, pattern in shapes.items() if isinstance(shapes, dict) else shapes:
        if pattern is None or (isinstance(pattern, TensorShape) and pattern.rank is None):
            continue
        x = _shaped(value)
        for size, symbol in _sizes_and_symbols(x, pattern, message):
            if isinstance(symbol, TensorLike):
                wanted = raw.Cast(symbol, DstT=dtypes.int32)
            elif str(symbol).removeprefix("-").isdigit():
                wanted = int(symbol)
            else:
                wanted = bound.setdefault(symbol, size)
            text = f"The shape {x.shape} does not fit {pattern}: {symbol} must have size {wanted}."
            shown = [raw.Shape(x)] if data is None else list(data)
            _check(raw.Equal(size, wanted), _prefixed(message, text), shown, summarize)


def _dtype_of(x: Any) -> DType:
    return x.dtype if isinstance(getattr(x, "dtype", None), DType) else convert(x).dtype


@export("debugging.assert_type")
def assert_type(tensor: Any, tf_type: Any, message: Any = None, name: Any = None) -> None:
    actual, wanted = _dtype_of(tensor), as_dtype(tf_type)
    if actual is not wanted:
        raise TypeError(
            _prefixed(message, f"The tensor must be of type {wanted!r}, not {actual!r}.")
        )


@export("debugging.assert_integer")
def assert_integer(x: Any, message: Any = None, name: Any = None) -> None:
    if not _dtype_of(x).is_integer:
        raise TypeError(_prefixed(message, f"Expected an integer type, not {_dtype_of(x)!r}."))


@export("debugging.assert_same_float_dtype")
def assert_same_float_dtype(tensors: Any = None, dtype: Any = None) -> DType:
    """The floating dtype that all share, which is float32 if nothing is given."""
    found = {_dtype_of(tensor) for tensor in tensors or () if tensor is not None}
    found |= set() if dtype is None else {as_dtype(dtype)}
    if len(found) > 1 or not found <= dtypes.FLOATS:
        raise ValueError(f"Expected one floating dtype, but got {sorted(map(repr, found))}.")
    return found.pop() if found else dtypes.float32


@export("debugging.assert_proper_iterable")
def assert_proper_iterable(values: Any) -> None:
    if isinstance(values, TensorLike | np.ndarray | str | bytes) or not isinstance(
        values, Iterable
    ):
        raise TypeError(f"Expected an iterable such as a list, not a {type(values).__name__}.")


@export("debugging.is_numeric_tensor")
def is_numeric_tensor(tensor: Any) -> bool:
    return isinstance(tensor, Tensor) and tensor.dtype.is_numeric
