"""One feature of many examples, read at once and laid out as tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from thalweg._core.dtypes import DType, float32, int64, string
from thalweg._core.errors import OpError, invalid
from thalweg._core.tensor import Array
from thalweg._formats import messages
from thalweg._formats.tensors import check_size
from thalweg._ops.text.elements import rows_and_places

FIELDS = {float32: "float_list", int64: "int64_list", string: "bytes_list"}
# Stands for a feature that an example lacks. TensorFlow takes one of no kind for the same.
ABSENT = messages.Feature()
_VALUES = {dtype: attrgetter(f"{field}.value") for dtype, field in FIELDS.items()}
# From this mean length on, an array for each row is faster than one list of Python numbers.
_LONG = 16


class Column:
    """The values of some `Feature`s, end to end. Each feature is a row.

    Attributes:
        absent: The numbers of the rows that hold no list at all, not even an empty one.
    """

    def __init__(
        self, features: Sequence[Any], key: str, dtype: DType, place: Callable[[int], str]
    ) -> None:
        """`place` describes a row in a message."""
        self.key, self.dtype, self._place = key, dtype, place
        rows = list(map(_VALUES[dtype], features))
        self.lengths = list(map(len, rows))
        self.values = _joined(rows, sum(self.lengths), dtype)
        self.absent: list[int] = []
        # A list of another kind reads as an empty one, so only those need a second look.
        for row in range(len(rows)) if 0 in self.lengths else ():
            if not self.lengths[row]:
                self._check_empty(row, features[row].WhichOneof("kind"))

    def _check_empty(self, row: int, kind: str | None) -> None:
        if kind is None:
            self.absent.append(row)
        elif kind != FIELDS[self.dtype]:
            wanted = f"Expected type: {self.dtype.name}, but the example holds a {kind}."
            raise self.fault(row, f"Data types don't match. {wanted}")

    def fault(self, row: int, reason: str) -> OpError:
        return invalid(f"Key: {self.key}, in {self._place(row)}. {reason}")

    def fixed(self, shape: Sequence[int], default: Array | None = None) -> Array:
        """Rows of one shape. An absent one takes the default, if there is one."""
        size, count = math.prod(shape), len(self.lengths)
        if not self.absent and self.lengths.count(size) == count:
            return self.values.reshape(count, *shape)
        is_present = np.ones(count, bool)
        is_present[self.absent] = False
        for row in np.flatnonzero(is_present & (np.array(self.lengths) != size))[:1]:
            found = f"It has {self.lengths[row]} values, but the shape {list(shape)} takes {size}."
            raise self.fault(row, f"Can't parse serialized Example. {found}")
        if default is None and size:
            feature = f"Feature: {self.key} (data type: {self.dtype.name})"
            raise self.fault(self.absent[0], f"{feature} is required but could not be found.")
        result = np.empty((count, size), self.dtype._numpy)
        result[is_present] = self.values.reshape(count - len(self.absent), size)
        if default is not None:
            result[self.absent] = default.reshape(size)
        return result.reshape(count, *shape)

    def blocks(self, shape: Sequence[int], padding: Any) -> Array:
        """Rows that each hold any number of blocks of one shape, padded to the longest."""
        size = max(math.prod(shape), 1)
        counts, extra = np.divmod(np.array(self.lengths, np.int64), size)
        for row in np.flatnonzero(extra)[:1]:
            found = f"It has {self.lengths[row]} values, which is not a multiple of {size}"
            raise self.fault(row, f"{found}, as the shape {list(shape)} needs.")
        return padded(self.values.reshape(counts.sum(), *shape), counts, self.dtype, padding)


def _joined(rows: Sequence[Any], total: int, dtype: DType) -> Array:
    if dtype is not string and total > _LONG * len(rows):
        return np.concatenate([np.asarray(row, dtype._numpy) for row in rows])
    values: list[Any] = []
    for row in rows:
        values += row[:]
    return np.array(values, dtype._numpy)


def padded(blocks: Array, counts: Array, dtype: DType, padding: Any) -> Array:
    """The first `counts[0]` blocks as one row, the next `counts[1]` as another, and so on."""
    shape = len(counts), int(counts.max(initial=0)), *blocks.shape[1:]
    check_size(shape, dtype, "A padded feature")
    result = np.empty(shape, dtype._numpy)
    result[...] = np.array(padding, dtype._numpy)
    result[rows_and_places(counts)] = blocks
    return result


def splits(lengths: Sequence[int], dtype: DType) -> Array:
    return np.cumsum([0, *lengths], dtype=dtype._numpy)


def sparse_layout(*levels: Sequence[int]) -> tuple[Array, Array]:
    """The indices and shape for nested rows. Each level gives the lengths of the last one's."""
    indices = np.arange(len(levels[0]), dtype=np.int64)[:, None]
    for lengths in levels:
        rows, places = rows_and_places(np.array(lengths, np.int64))
        indices = np.column_stack([indices[rows], places])
    shape = [len(levels[0]), *(max(lengths, default=0) for lengths in levels)]
    return indices, np.array(shape, np.int64)
