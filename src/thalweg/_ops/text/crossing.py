"""Feature crosses: for each row, every combination of one value from each input.

The ops take all their tensors as one list, in the order that TensorFlow's graphs list them.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from thalweg._core.dtypes import BOOLEAN, DType, int64, string
from thalweg._core.errors import invalid
from thalweg._core.registry import host
from thalweg._core.sizes import UNKNOWN
from thalweg._core.tensor import Array, EagerTensor, Tensor
from thalweg._ops.arguments import ranked_dims
from thalweg._ops.text.elements import (
    STRINGS,
    checked_splits,
    left_aligned,
    rows_and_places,
    scalar,
    tensor_of,
)
from thalweg._ops.text.farm_hash import MASK, fingerprint64
from thalweg._ops.text.hashing import combined, strong_hasher

SEPARATOR = b"_X_"


class _Column(NamedTuple):
    values: Array
    row_lengths: Array


class _Cross(NamedTuple):
    """The combinations, row by row. A pick is a column's values, and the one for each of them."""

    row_lengths: Array
    picks: list[tuple[Array, Array]]


def _dense_column(tensor: EagerTensor) -> _Column:
    ranked_dims(tensor, "inputs", 2)
    rows, width = tensor._value.shape
    return _Column(tensor._value.reshape(-1), np.full(rows, width))


def _sparse_column(indices: EagerTensor, values: EagerTensor, shape: EagerTensor) -> _Column:
    if shape._dims != (2,) or indices._dims != (values._value.size, 2):
        raise invalid("a sparse input must have rank 2, and one value for each index.")
    rows, count = indices._value[:, 0], int(shape._value[0])
    if count < 0 or np.any((rows < 0) | (rows >= count)):
        raise invalid(f"a sparse input has an index outside its {count} rows.")
    in_order = values._value[np.argsort(rows, kind="stable")]
    return _Column(in_order, np.bincount(rows, minlength=count))


def _ragged_column(values: EagerTensor, splits: EagerTensor) -> _Column:
    ranked_dims(values, "ragged_values", 1)
    return _Column(values._value, np.diff(checked_splits(splits, len(values._value))))


def _sparse_then_dense(inputs: Sequence[EagerTensor], count: int) -> list[_Column]:
    parts = [inputs[part * count : (part + 1) * count] for part in range(3)]
    return [*map(_sparse_column, *parts), *map(_dense_column, inputs[3 * count :])]


def _cross(columns: list[_Column]) -> _Cross:
    if not columns:
        return _Cross(np.zeros(0, np.int64), [])
    batch_sizes = [len(column.row_lengths) for column in columns]
    if len(set(batch_sizes)) != 1:
        raise invalid(f"the inputs must have the same number of rows, but have {batch_sizes}.")
    if any(column.values.dtype not in (object, np.int64) for column in columns):
        raise invalid("the inputs must be strings or int64.")
    each_length = [column.row_lengths for column in columns]
    if np.prod(each_length, axis=0, dtype=float).sum() >= 2**48:
        raise MemoryError("There are too many combinations.")
    lengths = np.prod(each_length, axis=0, dtype=np.int64)
    rows, remaining = rows_and_places(lengths)
    picks = []
    for values, own_lengths in reversed(columns):
        remaining, offsets = np.divmod(remaining, own_lengths[rows])
        picks.append((values, (np.cumsum(own_lengths) - own_lengths)[rows] + offsets))
    return _Cross(lengths, picks[::-1])


def _joined(cross: _Cross, separator: bytes) -> Tensor:
    def as_text(values: Array) -> Array:
        return values if values.dtype == object else values.astype(bytes).astype(object)

    columns = [as_text(values)[chosen] for values, chosen in cross.picks]
    return tensor_of(map(separator.join, zip(*columns, strict=True)))


def _hashed(cross: _Cross, num_buckets: int, hash_key: int) -> Tensor:
    if not 0 <= num_buckets <= int64.max:
        raise invalid(f"`num_buckets` must be an int64 of at least 0, but is {num_buckets}.")
    state = np.full(cross.row_lengths.sum(), int(hash_key) & MASK, np.uint64)
    for values, chosen in cross.picks:
        if values.dtype == object:
            values = np.fromiter(map(fingerprint64, values), np.uint64)
        state = combined(state, values.astype(np.uint64)[chosen])
    return EagerTensor((state % np.uint64(num_buckets or int64.max)).astype(np.int64), int64)


@host("SparseCross", many="inputs", own={"inputs": None}, returns=(int64, "out_type", int64))
def sparse_cross(
    inputs: list[EagerTensor],
    *,
    N: int,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
    out_type: DType,
) -> Any:
    """`inputs` are the indices, values and shapes of N sparse tensors, and then the dense ones."""
    cross = _cross(_sparse_then_dense(inputs, N))
    values = _hashed(cross, num_buckets, hash_key) if hashed_output else _joined(cross, SEPARATOR)
    return left_aligned(cross.row_lengths, values)


@host(
    "SparseCrossV2",
    many="inputs",
    own={"inputs": None, "sep": STRINGS},
    returns=(int64, string, int64),
)
def sparse_cross_v2(inputs: list[EagerTensor], sep: Tensor, *, N: int) -> Any:
    cross = _cross(_sparse_then_dense(inputs, N))
    return left_aligned(cross.row_lengths, _joined(cross, scalar(sep, "sep")))


@host(
    "SparseCrossHashed",
    many="inputs",
    own={"inputs": None, "num_buckets": {int64}, "strong_hash": BOOLEAN, "salt": {int64}},
    returns=(int64, int64, int64),
)
def sparse_cross_hashed(
    inputs: list[EagerTensor],
    num_buckets: EagerTensor,
    strong_hash: EagerTensor,
    salt: EagerTensor,
    *,
    N: int,
) -> Any:
    """As in TensorFlow, a sparse integer's low four bytes are hashed, and a dense one is kept."""
    is_strong, count = scalar(strong_hash, "strong_hash"), int(scalar(num_buckets, "num_buckets"))
    hash_of = strong_hasher(salt._value.ravel().tolist()) if is_strong else fingerprint64
    cross, hashes = _cross(_sparse_then_dense(inputs, N)), []
    for at, (values, chosen) in enumerate(cross.picks):
        if values.dtype == object:
            values = np.fromiter(map(hash_of, values), np.uint64)
        elif at < N:
            values = np.fromiter((hash_of(x.tobytes()) for x in values.astype("<u4")), np.uint64)
        elif is_strong:
            raise invalid("`strong_hash` cannot be used with a dense input of integers.")
        hashes.append(values.astype(np.uint64)[chosen])
    if count < 0 or not hashes:
        raise invalid("need at least one input, and a `num_buckets` of at least 0.")
    buckets = reduce(combined, hashes) % np.uint64(count or int64.max)
    return left_aligned(cross.row_lengths, EagerTensor(buckets.astype(np.int64), int64))


for _op in (sparse_cross, sparse_cross_v2, sparse_cross_hashed):
    _op.shape(lambda *inputs, **attrs: [(UNKNOWN, 2), (UNKNOWN,), (2,)])


@host(
    "RaggedCross",
    many="inputs",
    own={"inputs": None},
    returns=("out_values_type", "out_row_splits_type"),
)
def ragged_cross(
    inputs: list[EagerTensor],
    *,
    input_order: str,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
    out_values_type: DType,
    out_row_splits_type: DType,
) -> Any:
    """`input_order` has an R, S or D for each input. The ragged values and splits come first."""
    ragged, sparse = input_order.count("R"), input_order.count("S")
    others = _sparse_then_dense(inputs[2 * ragged :], sparse)
    columns = {
        "R": map(_ragged_column, inputs[:ragged], inputs[ragged : 2 * ragged]),
        "S": iter(others[:sparse]),
        "D": iter(others[sparse:]),
    }
    cross = _cross([next(columns[kind]) for kind in input_order])
    values = _hashed(cross, num_buckets, hash_key) if hashed_output else _joined(cross, SEPARATOR)
    return values, tensor_of([0, *np.cumsum(cross.row_lengths)], out_row_splits_type)


ragged_cross.shape(lambda inputs, **attrs: [(UNKNOWN,), (UNKNOWN,)])
