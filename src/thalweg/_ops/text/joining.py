"""Joins strings together, and splits them apart."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from thalweg._core.dtypes import INDICES, int64, string
from thalweg._core.errors import invalid
from thalweg._core.registry import host
from thalweg._core.sizes import UNKNOWN, Dims, axis_index, less, merge, product
from thalweg._core.tensor import EagerTensor, Spec, Tensor, dims, rank
from thalweg._ops.arguments import ranked_dims
from thalweg._ops.text.elements import (
    STRINGS,
    elements,
    encoded,
    left_aligned,
    rows_of,
    scalar,
    tensor_of,
    values_and_splits,
)


@host("StringJoin", many="inputs", types=STRINGS, returns=string)
def string_join(inputs: list[EagerTensor], *, separator: str | bytes = "") -> Tensor:
    shape = _joined_shape(inputs)
    columns = [np.broadcast_to(x._value, shape).reshape(-1).tolist() for x in inputs]
    rows = zip(*columns, strict=True) if columns else [()]
    return tensor_of(map(encoded(separator).join, rows), shape=shape)


@string_join.shape
def _joined_shape(inputs: Sequence[Tensor], **attrs: Any) -> Dims:
    """Only scalars are broadcast."""
    shapes = [x._dims for x in inputs if x._dims] or [dims(x) for x in inputs] or [()]
    return functools.reduce(lambda a, b: merge(a, b, "the inputs' shapes"), shapes)


def _joined_axes(inputs: Tensor, reduction_indices: Any) -> list[int]:
    listed = reduction_indices if isinstance(reduction_indices, tuple) else (reduction_indices,)
    axes = [axis_index(axis, rank(inputs)) for axis in listed]
    if len(set(axes)) < len(axes):
        raise invalid(f"the axes {list(listed)} name a dimension twice.")
    return axes


@host("ReduceJoin", types=STRINGS, static=["reduction_indices"])
def reduce_join(
    inputs: EagerTensor,
    reduction_indices: Any,
    *,
    keep_dims: bool = False,
    separator: str | bytes = "",
) -> Tensor:
    """The axes are joined in the order given, so the first one varies fastest."""
    axes = _joined_axes(inputs, reduction_indices)
    shape = _reduced_shape(inputs, reduction_indices, keep_dims=keep_dims)
    moved = np.moveaxis(inputs._value, axes, range(-1, -len(axes) - 1, -1))
    rows = moved.reshape(product(shape), product(dims(inputs)[axis] for axis in axes))
    return tensor_of(map(encoded(separator).join, rows.tolist()), shape=shape)


@reduce_join.shape
def _reduced_shape(inputs: Tensor, indices: Any, *, keep_dims: bool, **attrs: Any) -> Dims:
    axes = _joined_axes(inputs, indices)
    sizes = enumerate(dims(inputs))
    return tuple(1 if at in axes else size for at, size in sizes if keep_dims or at not in axes)


@host("UnsortedSegmentJoin", types=STRINGS, own={"segment_ids": INDICES}, static=["num_segments"])
def unsorted_segment_join(
    inputs: EagerTensor, segment_ids: Tensor, num_segments: Any, *, separator: str | bytes = ""
) -> Tensor:
    shape = _segments_shape(inputs, segment_ids, num_segments)
    ids, width = elements(segment_ids), product(shape[1:])
    groups: list[list[bytes]] = [[] for _ in range(product(shape))]
    for segment, row in zip(ids, inputs._value.reshape(len(ids), width).tolist(), strict=True):
        if not 0 <= segment < num_segments:
            raise invalid(f"the segment id {segment} is not in [0, {num_segments}).")
        for at, text in enumerate(row, segment * width):
            groups[at].append(text)
    return tensor_of(map(encoded(separator).join, groups), shape=shape)


@unsorted_segment_join.shape
def _segments_shape(inputs: Tensor, segment_ids: Tensor, num_segments: Any, **attrs: Any) -> Dims:
    if isinstance(num_segments, tuple) or less(num_segments, 0):
        raise invalid(f"`num_segments` must be a scalar of at least 0, but is {num_segments}.")
    leading = dims(inputs)[: rank(segment_ids)]
    merge(leading, dims(segment_ids), "the leading dimensions of `inputs` and `segment_ids`")
    return (num_segments, *dims(inputs)[len(leading) :])


def _tokens(rows: list[list[bytes]]) -> tuple[Tensor, Tensor, Tensor]:
    lengths = np.array(list(map(len, rows)), np.int64)
    return left_aligned(lengths, tensor_of(chain.from_iterable(rows)))


@host("StringSplitV2", types=STRINGS, returns=(int64, string, int64))
def string_split_v2(input: Tensor, sep: Tensor, *, maxsplit: int = -1) -> Any:
    """An empty separator stands for any run of whitespace."""
    ranked_dims(input, "input", 1)
    separator = scalar(sep, "sep") or None
    return _tokens([x.split(separator, maxsplit) if maxsplit else [x] for x in elements(input)])


@host("StringSplit", types=STRINGS, returns=(int64, string, int64))
def string_split(input: Tensor, delimiter: Tensor, *, skip_empty: bool = True) -> Any:
    """Splits at each byte of the delimiter, or into single bytes if it is empty."""
    ranked_dims(input, "input", 1)
    marks = re.escape(scalar(delimiter, "delimiter"))
    if marks and not skip_empty:
        return _tokens([re.split(b"[%b]" % marks, x) if x else [] for x in elements(input)])
    token = re.compile(b"[^%b]+" % marks if marks else b".", re.DOTALL)
    return _tokens([token.findall(text) for text in elements(input)])


for _op in (string_split, string_split_v2):
    _op.shape(lambda input, separator, **attrs: [(UNKNOWN, 2), (UNKNOWN,), (2,)])


@host("StringNGrams", types=INDICES, own={"data": STRINGS}, returns=(string, None))
def string_ngrams(
    data: Tensor,
    data_splits: Tensor,
    *,
    separator: str | bytes,
    ngram_widths: Sequence[int],
    left_pad: str | bytes,
    right_pad: str | bytes,
    pad_width: int,
    preserve_short_sequences: bool,
) -> Any:
    """A negative `pad_width` pads as far as leaves one token in every n-gram."""
    if min(ngram_widths, default=1) < 1:
        raise invalid(f"the n-gram widths must be positive, but are {list(ngram_widths)}.")
    join = encoded(separator).join

    def padded(tokens: list[bytes], count: int) -> list[bytes]:
        return [encoded(left_pad)] * count + tokens + [encoded(right_pad)] * count

    def ngrams(tokens: list[bytes]) -> list[bytes]:
        found = []
        for width in ngram_widths:
            row = padded(tokens, width - 1 if pad_width < 0 else min(pad_width, width - 1))
            found += [join(row[at : at + width]) for at in range(len(row) - width + 1)]
        if preserve_short_sequences and tokens and not found:
            return [join(padded(tokens, pad_width))]
        return found

    return values_and_splits(
        list(map(ngrams, rows_of(data, data_splits))), string, data_splits.dtype
    )


string_ngrams.shape(
    lambda data, splits, **attrs: [Spec(string, (UNKNOWN,)), Spec(splits.dtype, splits._dims)]
)
