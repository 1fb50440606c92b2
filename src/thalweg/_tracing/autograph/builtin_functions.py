"""What rewritten code calls in place of Python's builtins, so that they take traced values."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from thalweg._core import dtypes
from thalweg._core.context import state
from thalweg._core.convert import convert
from thalweg._core.errors import refuse
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._tracing.autograph.operators import is_traced, with_rows
from thalweg._tracing.rows import row_count
from thalweg._tracing.tensor_array import TensorArray

Builtin = Callable[..., Any]


def _is_traced_dataset(value: Any) -> bool:
    return hasattr(type(value), "as_numpy_iterator") and not state.context.is_eager


def _on_tensors(builtin: Builtin, traced: Builtin) -> Builtin:
    """A keyword, such as `key`, leaves the call to Python."""

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        is_ours = not kwargs and any(map(is_traced, args))
        return traced(*args) if is_ours else builtin(*args, **kwargs)

    return dispatch


def _on_datasets(builtin: Builtin, traced: Builtin) -> Builtin:
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        return (traced if any(map(_is_traced_dataset, args)) else builtin)(*args, **kwargs)

    return dispatch


def _length(value: Any) -> Any:
    if isinstance(value, TensorArray):
        return value.size()
    if _is_traced_dataset(value):
        count = value.cardinality()
        raw.Assert(count >= 0, ["len() needs a dataset whose length is finite and known."])
        return count
    if not is_traced(value):
        return len(value)
    if value.shape.rank == 0:
        raise ValueError("len() needs a tensor of rank 1 or more.")
    return row_count(with_rows(value))


def _range(*bounds: Any) -> Tensor:
    start, limit, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return raw.Range(start, limit, step)


def _number(dtype: dtypes.DType, value: Any) -> Tensor:
    if value.dtype is dtypes.string:
        return raw.StringToNumber(value, out_type=dtype)
    return raw.Cast(value, DstT=dtype)


def _extreme(pairwise: Any, whole: Any, *values: Any) -> Any:
    return reduce(pairwise, values) if len(values) > 1 else whole(values[0], 0)


def _sorted(values: Any, *, key: Any = None, reverse: bool = False) -> Any:
    if not is_traced(values):
        return sorted(values, key=key, reverse=reverse)
    refuse("sorted() of a traced tensor", key=key)
    vector = convert(values)
    vector.shape.assert_has_rank(1)
    descending = raw.TopKV2(vector, row_count(vector))[0]
    return descending if reverse else descending[::-1]


def _zipped(*datasets: Any, strict: bool = False) -> Any:
    refuse("zip() of traced datasets", strict=strict)
    return type(datasets[0]).zip(datasets)


def _any(truths: Any) -> Tensor:
    """It stops at the first that holds, so the dataset may be endless."""
    first: Any = truths.filter(lambda holds: holds).take(1)
    return first.reduce(False, lambda _, holds: holds)


BUILTINS: dict[Any, Builtin] = {
    all: _on_datasets(all, lambda truths: ~_any(truths.map(lambda holds: ~holds))),
    any: _on_datasets(any, _any),
    enumerate: _on_datasets(enumerate, lambda items, start=0: items.enumerate(start)),
    filter: _on_datasets(filter, lambda predicate, items: items.filter(predicate)),
    map: _on_datasets(map, lambda function, *items: _zipped(*items).map(function)),
    zip: _on_datasets(zip, _zipped),
    float: _on_tensors(float, partial(_number, dtypes.float32)),
    int: _on_tensors(int, partial(_number, dtypes.int32)),
    max: _on_tensors(max, partial(_extreme, raw.Maximum, raw.Max)),
    min: _on_tensors(min, partial(_extreme, raw.Minimum, raw.Min)),
    range: _on_tensors(range, _range),
    len: _length,
    sorted: _sorted,
}
