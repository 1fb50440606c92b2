"""The descriptions of features that the parsing functions take."""

from __future__ import annotations

from collections import namedtuple
from typing import Any, NamedTuple

from thalweg._api.exports import export
from thalweg._core import dtypes


def _names(name: str) -> tuple[str, ...]:
    return f"io.{name}", f"compat.v1.io.{name}", f"compat.v1.{name}"


@export(*_names("FixedLenFeature"))
class FixedLenFeature(NamedTuple):
    """A dense tensor. Without a default, every example must have it."""

    shape: Any
    dtype: Any
    default_value: Any = None


@export(*_names("FixedLenSequenceFeature"))
class FixedLenSequenceFeature(NamedTuple):
    """Any number of blocks of one shape. A batch is padded with `default_value`, or with zeros."""

    shape: Any
    dtype: Any
    allow_missing: bool = False
    default_value: Any = None


@export(*_names("VarLenFeature"))
class VarLenFeature(NamedTuple):
    """Any number of values, as a sparse tensor."""

    dtype: Any


@export(*_names("SparseFeature"))
class SparseFeature(NamedTuple):
    """A sparse tensor, whose values are one feature and whose indices are one for each axis."""

    index_key: Any
    value_key: str
    dtype: Any
    size: Any
    already_sorted: bool = False


@export("io.RaggedFeature", "compat.v1.io.RaggedFeature")
class RaggedFeature(
    namedtuple("RaggedFeature", "dtype value_key partitions row_splits_dtype validate")
):
    """A ragged tensor. Each of the `partitions`, outermost first, adds an axis."""

    class RowSplits(NamedTuple):
        key: str

    class RowLengths(NamedTuple):
        key: str

    class RowStarts(NamedTuple):
        key: str

    class RowLimits(NamedTuple):
        key: str

    class ValueRowIds(NamedTuple):
        key: str

    class UniformRowLength(NamedTuple):
        length: int

    def __new__(
        cls,
        dtype: Any,
        value_key: str | None = None,
        partitions: Any = (),
        row_splits_dtype: Any = dtypes.int32,
        validate: bool = False,
    ) -> RaggedFeature:
        dtype, row_splits_dtype = dtypes.as_dtype(dtype), dtypes.as_dtype(row_splits_dtype)
        if value_key is not None and not (isinstance(value_key, str) and value_key):
            raise ValueError(f"`value_key` must be a string that is not empty, not {value_key!r}.")
        if dtype not in (dtypes.int64, dtypes.float32, dtypes.string):
            raise ValueError(f"`dtype` must be int64, float32 or string, but is {dtype.name}.")
        if row_splits_dtype not in dtypes.INDICES:
            raise ValueError(f"`row_splits_dtype` must be int32 or int64, not {row_splits_dtype}.")
        kinds = cls.RowSplits, cls.RowLengths, cls.RowStarts, cls.RowLimits, cls.ValueRowIds
        is_list = isinstance(partitions, list | tuple)
        if not (is_list and all(isinstance(x, (*kinds, cls.UniformRowLength)) for x in partitions)):
            raise TypeError(f"`partitions` must list RowSplits and the like, not {partitions!r}.")
        return super().__new__(cls, dtype, value_key, partitions, row_splits_dtype, validate)
