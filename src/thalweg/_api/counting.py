"""Distinct values, searching, histograms and other counts."""

from __future__ import annotations

from typing import Any, NamedTuple

from thalweg._api.exports import export
from thalweg._api.losses import as_matrix
from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.dtypes import as_dtype
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._ops.counting import nearest_bin
from thalweg._ops.creation import zeros
from thalweg._ops.elementwise import reshape_like, shape_of
from thalweg._ops.operators import pair


class Unique(NamedTuple):
    y: Tensor
    idx: Tensor


class UniqueWithCounts(NamedTuple):
    y: Tensor
    idx: Tensor
    count: Tensor  # type: ignore[assignment]


@export("unique")
def unique(x: Any, out_idx: Any = dtypes.int32, name: Any = None) -> Unique:
    return Unique(*raw.Unique(x, out_idx=as_dtype(out_idx)))


@export("unique_with_counts")
def unique_with_counts(x: Any, out_idx: Any = dtypes.int32, name: Any = None) -> UniqueWithCounts:
    return UniqueWithCounts(*raw.UniqueWithCounts(x, out_idx=as_dtype(out_idx)))


@export("searchsorted")
def searchsorted(
    sorted_sequence: Any,
    values: Any,
    side: str = "left",
    out_type: Any = dtypes.int32,
    name: Any = None,
) -> Tensor:
    if side not in ("left", "right"):
        raise ValueError(f"`side` must be 'left' or 'right', but is {side!r}.")
    sequence, wanted = pair(sorted_sequence, values)
    search = raw.LowerBound if side == "left" else raw.UpperBound
    places = search(as_matrix(sequence), as_matrix(wanted), out_type=as_dtype(out_type))
    return reshape_like(places, wanted)


def _count_of_classes(values: Tensor) -> Tensor:
    return raw.Maximum(raw.Max(raw.Reshape(values, [-1]), 0), -1) + 1


@export("math.bincount")
def bincount(
    arr: Any,
    weights: Any = None,
    minlength: Any = None,
    maxlength: Any = None,
    dtype: Any = dtypes.int32,
    name: Any = None,
    axis: int | None = None,
    binary_output: bool = False,
) -> Tensor:
    """Counts over all of `arr`, or with `axis=-1` in each row. Weights keep their own dtype."""
    if axis not in (None, 0, -1):
        raise ValueError(f"`axis` must be 0 or -1, but is {axis}.")
    if weights is not None and binary_output:
        raise ValueError("`weights` and `binary_output` cannot be used together.")
    values = cast(convert(arr, hint=dtypes.int64), dtypes.int64)
    amounts = zeros((0,), as_dtype(dtype)) if weights is None else convert(weights)
    if axis != -1:
        if weights is not None:
            amounts = raw.Reshape(raw.EnsureShape(amounts, shape=values.shape), [-1])
        values = raw.Reshape(values, [-1])
    size = _count_of_classes(values)
    if minlength is not None:
        size = raw.Maximum(size, cast(convert(minlength), size.dtype))
    if maxlength is not None:
        size = raw.Minimum(size, cast(convert(maxlength), size.dtype))
    if isinstance(minlength, int) and isinstance(maxlength, int) and maxlength <= minlength:
        size = convert(maxlength)
    return raw.DenseBincount(values, size, amounts, binary_output=binary_output)


@export("histogram_fixed_width")
def histogram_fixed_width(
    values: Any, value_range: Any, nbins: Any = 100, dtype: Any = dtypes.int32, name: Any = None
) -> Tensor:
    return raw.HistogramFixedWidth(values, value_range, nbins, dtype=as_dtype(dtype))


@export("histogram_fixed_width_bins")
def histogram_fixed_width_bins(
    values: Any, value_range: Any, nbins: Any = 100, dtype: Any = dtypes.int32, name: Any = None
) -> Tensor:
    x, limits = pair(values, value_range)
    is_valid = (limits[0] < limits[1]) & (convert(nbins) > 0)
    raw.Assert(is_valid, ["`value_range` must rise and `nbins` be positive:", limits, nbins])
    working = dtypes.working_type(x.dtype) if x.dtype.is_floating else dtypes.float64
    low, high = raw.Unpack(cast(limits, working), num=2)
    widths = (cast(x, working) - low) / (high - low) * raw.Cast(nbins, DstT=working)
    return cast(nearest_bin(widths, nbins), as_dtype(dtype))


@export("math.confusion_matrix")
def confusion_matrix(
    labels: Any,
    predictions: Any,
    num_classes: Any = None,
    weights: Any = None,
    dtype: Any = dtypes.int32,
    name: Any = None,
) -> Tensor:
    """A row for each true label, and a column for each prediction."""
    both = [cast(convert(classes), dtypes.int64) for classes in (labels, predictions)]
    if None not in (both[0].ndim, both[1].ndim):
        # Either may have a last axis of 1 that the other lacks.
        least = min(len(classes.shape) for classes in both)
        both = [raw.Squeeze(x, squeeze_dims=(-1,)) if x.ndim == least + 1 else x for x in both]
    cells = raw.Pack(both, axis=-1)
    size = (
        _count_of_classes(cells) if num_classes is None else raw.Cast(num_classes, DstT=cells.dtype)
    )
    amounts = cast(convert(1 if weights is None else weights), as_dtype(dtype))
    return raw.ScatterNd(cells, raw.BroadcastTo(amounts, shape_of(both[0])), [size, size])


@export("edit_distance")
def edit_distance(
    hypothesis: Any, truth: Any, normalize: bool = True, name: Any = "edit_distance"
) -> Tensor:
    """Both are sparse tensors, whose last axis runs along the sequences."""
    parts = []
    for role, sparse in (("hypothesis", hypothesis), ("truth", truth)):
        if not hasattr(sparse, "dense_shape"):
            raise TypeError(f"`{role}` must be a SparseTensor, not a {type(sparse).__name__}.")
        parts += [sparse.indices, sparse.values, sparse.dense_shape]
    return raw.EditDistance(*parts, normalize=normalize)
