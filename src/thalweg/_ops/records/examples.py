"""Ops that parse `Example`s and `SequenceExample`s: a vector of them, or just one."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from thalweg._core.dtypes import INDICES, DType, as_dtype, bool_, int64, string
from thalweg._core.errors import invalid
from thalweg._core.registry import host
from thalweg._core.shapes import TensorShape, as_dims
from thalweg._core.sizes import UNKNOWN, Dims, show
from thalweg._core.tensor import Array, EagerTensor, Spec, Tensor
from thalweg._formats import messages
from thalweg._formats.tensors import check_size
from thalweg._ops.records.columns import ABSENT, FIELDS, Column, padded, sparse_layout, splits
from thalweg._ops.text.elements import STRINGS, elements, excerpt, rows_and_places

Types = Sequence[DType]
Shapes = Sequence[TensorShape]
_NO_STEPS = messages.FeatureList()


def _keys(keys: Tensor, *lists: Sequence[Any]) -> Iterable[tuple[Any, ...]]:
    """Each key, with its entry in each list."""
    names = [key.decode(errors="replace") for key in elements(keys)]
    if any(len(each) != len(names) for each in lists):
        raise invalid(f"the keys {names} need one dtype, shape or default each.")
    return zip(names, *lists, strict=True)


def _by_part(results: Sequence[Sequence[Array]]) -> Iterable[Array]:
    """The first part of every result, then the second of every result, and so on."""
    return chain.from_iterable(zip(*results, strict=True))


def _as_tensors(*groups: Iterable[Array]) -> list[Tensor]:
    return [EagerTensor(array, as_dtype(array.dtype)) for array in chain(*groups)]


def _check_types(value_types: Iterable[DType], split_types: Iterable[DType] = ()) -> None:
    for dtype in value_types:
        if dtype not in FIELDS:
            raise invalid(f"a feature is float32, int64 or string, and cannot be {dtype.name}.")
    if not INDICES.issuperset(split_types):
        raise invalid("row splits are int32 or int64.")


def _batch_dims(serialized: Tensor) -> Dims | None:
    if len(serialized._dims or ()) > 1:
        shape = show(serialized._dims or ())
        raise invalid(f"`serialized` must be a scalar or a vector, but has shape {shape}.")
    return serialized._dims


def _sizes(key: str, shape: TensorShape, dtype: DType) -> list[int]:
    if not shape.is_fully_defined():
        raise invalid(f"the feature {key!r} needs a known shape, but has {shape}.")
    check_size(list(shape), dtype, f"The feature {key!r}")
    return list(shape)


class _Batch:
    """The examples of one call. A single one is a batch of one, whose axis the results lack."""

    def __init__(self, kind: Any, serialized: Tensor, names: Tensor) -> None:
        self._is_single = not _batch_dims(serialized)
        self._names, records = elements(names), elements(serialized)
        if len(self._names) not in (0, len(records)):
            raise invalid(f"there are {len(self._names)} names for {len(records)} examples.")
        self.examples: list[Any] = []
        try:
            self.examples.extend(map(kind.FromString, records))
        except DecodeError:
            at = len(self.examples)
            reason = f"{self._place(at)} is not a whole {kind.__name__}: {excerpt(records[at])}"
            raise invalid(f"Could not parse example input: {reason}") from None

    def _place(self, at: int) -> str:
        return f"example {at}" + (f" ({excerpt(self._names[at])})" if self._names else "")

    def _dense(self, array: Array) -> Array:
        return array[0, ...] if self._is_single else array

    def _sparse(self, column: Column, *outer: Sequence[int]) -> Sequence[Array]:
        indices, shape = sparse_layout(*outer, column.lengths)
        first = int(self._is_single)
        return np.ascontiguousarray(indices[:, first:]), column.values, shape[first:]

    def _column(self, maps: Sequence[Any], key: str, dtype: DType) -> Column:
        return Column([each.get(key, ABSENT) for each in maps], key, dtype, self._place)

    def sparse(self, maps: Sequence[Any], key: str, dtype: DType) -> Sequence[Array]:
        return self._sparse(self._column(maps, key, dtype))

    def ragged(self, maps: Sequence[Any], key: str, dtype: DType, of: DType) -> Sequence[Array]:
        column = self._column(maps, key, dtype)
        return column.values, splits(column.lengths, of)

    def dense(self, maps: Sequence[Any], key: str, shape: TensorShape, default: Tensor) -> Array:
        """If the first size is unknown, the default is one value to pad with."""
        column, given = self._column(maps, key, default.dtype), np.asarray(default)
        is_padded = bool(shape.rank) and shape[0] is None
        sizes = _sizes(key, shape[1:] if is_padded else shape, default.dtype)
        if given.size not in ((1,) if is_padded else (0, math.prod(sizes))):
            found = f"The default of {key!r} has the shape {list(given.shape)}"
            raise invalid(f"{found}, which does not fit the feature's shape {shape}.")
        if is_padded:
            return self._dense(column.blocks(sizes, given.item()))
        return self._dense(column.fixed(sizes, given if given.size else None))

    def _steps(self, key: str, dtype: DType) -> tuple[Column, list[int]]:
        """A row for each step of each example, and the examples' numbers of steps."""
        lists = [x.feature_lists.feature_list.get(key, _NO_STEPS).feature for x in self.examples]
        counts = list(map(len, lists))

        def place(row: int) -> str:
            examples, steps = rows_and_places(np.array(counts))
            return f"step {steps[row]} of {self._place(examples[row])}"

        return Column([step for each in lists for step in each[:]], key, dtype, place), counts

    def sparse_steps(self, key: str, dtype: DType) -> Sequence[Array]:
        return self._sparse(*self._steps(key, dtype))

    def ragged_steps(self, key: str, dtype: DType, of: DType) -> Sequence[Array]:
        column, counts = self._steps(key, dtype)
        return column.values, splits(counts, of), splits(column.lengths, of)

    def dense_steps(
        self, key: str, dtype: DType, shape: TensorShape, allow_missing: bool
    ) -> Sequence[Array]:
        column, counts = self._steps(key, dtype)
        for at, example in enumerate(() if allow_missing else self.examples):
            if not counts[at] and key not in example.feature_lists.feature_list:
                raise invalid(
                    f"Feature list {key!r} is required but could not be found in "
                    f"{self._place(at)}. Set `allow_missing=True` to take it as empty."
                )
        lengths, blank = np.array(counts, np.int64), b"" if dtype is string else 0
        values = padded(column.fixed(_sizes(key, shape, dtype)), lengths, dtype, blank)
        return self._dense(values), self._dense(lengths)


def _specs(
    batch: Dims | None, sparse: Types, dense: Types, shapes: Shapes, steps: Dims = ()
) -> list[Spec]:
    """Those of the sparse and the dense results."""
    _check_types([*sparse, *dense])
    if len(dense) != len(shapes):
        raise invalid(f"there are {len(shapes)} shapes for {len(dense)} dense features.")
    rank = UNKNOWN if batch is None else len(batch) + len(steps) + 1
    specs = [Spec(int64, (UNKNOWN, rank))] * len(sparse)
    specs += [Spec(dtype, (UNKNOWN,)) for dtype in sparse] + [Spec(int64, (rank,))] * len(sparse)
    for dtype, inner in zip(dense, map(as_dims, shapes), strict=True):
        is_known = batch is not None and inner is not None
        specs.append(Spec(dtype, (*(batch or ()), *steps, *(inner or ())) if is_known else None))
    return specs


def _ragged_specs(batch: Dims | None, value_types: Types, split_types: Types) -> list[Spec]:
    _check_types(value_types, split_types)
    bounds = batch[0] + 1 if batch else UNKNOWN
    values = [Spec(dtype, (UNKNOWN,)) for dtype in value_types]
    return values + [Spec(dtype, (bounds,)) for dtype in split_types]


# The shape rules give the results' number and dtypes.
@host(
    "ParseExampleV2",
    many="dense_defaults",
    types=STRINGS,
    own={"dense_defaults": FIELDS},
    returns=(),
)
def parse_example(
    serialized: Tensor,
    names: Tensor,
    sparse_keys: Tensor,
    dense_keys: Tensor,
    ragged_keys: Tensor,
    dense_defaults: list[Tensor],
    *,
    num_sparse: int,
    sparse_types: Types,
    ragged_value_types: Types,
    ragged_split_types: Types,
    dense_shapes: Shapes,
) -> list[Tensor]:
    _check_types([*sparse_types, *ragged_value_types], ragged_split_types)
    batch = _Batch(messages.Example, serialized, names)
    maps = [example.features.feature for example in batch.examples]
    sparse = _keys(sparse_keys, sparse_types)
    dense = _keys(dense_keys, list(map(TensorShape, dense_shapes)), dense_defaults)
    ragged = _keys(ragged_keys, ragged_value_types, ragged_split_types)
    return _as_tensors(
        _by_part([batch.sparse(maps, *each) for each in sparse]),
        [batch.dense(maps, *each) for each in dense],
        _by_part([batch.ragged(maps, *each) for each in ragged]),
    )


@parse_example.shape
def _example_specs(serialized: Tensor, *inputs: Any, **attrs: Any) -> list[Spec]:
    batch, dense = _batch_dims(serialized), [default.dtype for default in inputs[-1]]
    specs = _specs(batch, attrs["sparse_types"], dense, attrs["dense_shapes"])
    return specs + _ragged_specs(batch, attrs["ragged_value_types"], attrs["ragged_split_types"])


@host(
    "ParseSequenceExampleV2",
    many="context_dense_defaults",
    types=STRINGS,
    own={"feature_list_dense_missing_assumed_empty": {bool_}, "context_dense_defaults": FIELDS},
    returns=(),
)
def parse_sequence_example(
    serialized: Tensor,
    debug_name: Tensor,
    context_sparse_keys: Tensor,
    context_dense_keys: Tensor,
    context_ragged_keys: Tensor,
    feature_list_sparse_keys: Tensor,
    feature_list_dense_keys: Tensor,
    feature_list_ragged_keys: Tensor,
    feature_list_dense_missing_assumed_empty: Tensor,
    context_dense_defaults: list[Tensor],
    *,
    Ncontext_sparse: int = 0,
    context_sparse_types: Types = (),
    context_ragged_value_types: Types = (),
    context_ragged_split_types: Types = (),
    context_dense_shapes: Shapes = (),
    Nfeature_list_sparse: int = 0,
    Nfeature_list_dense: int = 0,
    feature_list_dense_types: Types = (),
    feature_list_sparse_types: Types = (),
    feature_list_ragged_value_types: Types = (),
    feature_list_ragged_split_types: Types = (),
    feature_list_dense_shapes: Shapes = (),
) -> list[Tensor]:
    _check_types([*context_sparse_types, *context_ragged_value_types], context_ragged_split_types)
    _check_types([*feature_list_sparse_types, *feature_list_dense_types])
    _check_types(feature_list_ragged_value_types, feature_list_ragged_split_types)
    batch = _Batch(messages.SequenceExample, serialized, debug_name)
    maps = [example.context.feature for example in batch.examples]
    sparse = _keys(context_sparse_keys, context_sparse_types)
    shapes = list(map(TensorShape, context_dense_shapes))
    dense = _keys(context_dense_keys, shapes, context_dense_defaults)
    ragged = _keys(context_ragged_keys, context_ragged_value_types, context_ragged_split_types)
    sparse_steps = _keys(feature_list_sparse_keys, feature_list_sparse_types)
    dense_steps = _keys(
        feature_list_dense_keys,
        feature_list_dense_types,
        list(map(TensorShape, feature_list_dense_shapes)),
        elements(feature_list_dense_missing_assumed_empty),
    )
    ragged_steps = _keys(
        feature_list_ragged_keys, feature_list_ragged_value_types, feature_list_ragged_split_types
    )
    return _as_tensors(
        _by_part([batch.sparse(maps, *each) for each in sparse]),
        [batch.dense(maps, *each) for each in dense],
        _by_part([batch.ragged(maps, *each) for each in ragged]),
        _by_part([batch.sparse_steps(*each) for each in sparse_steps]),
        _by_part([batch.dense_steps(*each) for each in dense_steps]),
        _by_part([batch.ragged_steps(*each) for each in ragged_steps]),
    )


@parse_sequence_example.shape
def _sequence_specs(serialized: Tensor, *inputs: Any, **attrs: Any) -> list[Spec]:
    def of(prefix: str, *names: str) -> list[Any]:
        return [attrs[f"{prefix}_{name}"] for name in names]

    batch, dense = _batch_dims(serialized), [default.dtype for default in inputs[-1]]
    ragged = "ragged_value_types", "ragged_split_types"
    sparse, dense_steps, shapes = of("feature_list", "sparse_types", "dense_types", "dense_shapes")
    return [
        *_specs(batch, attrs["context_sparse_types"], dense, attrs["context_dense_shapes"]),
        *_ragged_specs(batch, *of("context", *ragged)),
        *_specs(batch, sparse, dense_steps, shapes, (UNKNOWN,)),
        *[Spec(int64, batch)] * len(dense_steps),
        *_ragged_specs(batch, *of("feature_list", *ragged)),
        *(Spec(dtype, (UNKNOWN,)) for dtype in attrs["feature_list_ragged_split_types"]),
    ]


parse_example.without_gradient()
parse_sequence_example.without_gradient()
