"""Batches of elements whose shapes differ: padded, ragged or sparse."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from thalweg._core import dtypes, nest
from thalweg._core.convert import convert, first_tensor
from thalweg._core.errors import NotStatic, invalid
from thalweg._core.registry import known, raw
from thalweg._core.shapes import TensorShape
from thalweg._core.sizes import UNKNOWN, show
from thalweg._core.tensor import EagerTensor, Tensor
from thalweg._data.batching import batch, batch_spec, batched
from thalweg._data.dataset import DatasetV2, method
from thalweg._data.mapping import map_elements
from thalweg._data.stage import Element, Stage, dataset_op
from thalweg._data.structure import leaf_specs, leaves_like, map_specs
from thalweg._structures.ragged.spec import RaggedTensorSpec
from thalweg._structures.ragged.tensor import RaggedTensor
from thalweg._structures.sparse import SparseTensor, SparseTensorSpec
from thalweg._tracing.specs import TensorSpec

# In a padded shape, this stands for the largest size in the batch.
_LONGEST = -1


def _padded(tensors: Sequence[EagerTensor], shape: EagerTensor, value: EagerTensor) -> Tensor:
    wanted = shape._value.tolist()
    shapes = [tensor._value.shape for tensor in tensors]
    for own in set(shapes):
        if len(own) != len(wanted) or any(0 <= w < o for w, o in zip(wanted, own, strict=True)):
            raise invalid(f"an element of shape {show(own)} cannot be padded to {wanted}.")
    longest = map(max, zip(*shapes, strict=True))
    sizes = [most if size < 0 else size for size, most in zip(wanted, longest, strict=True)]
    result = np.empty((len(tensors), *sizes), value._value.dtype)
    result[...] = value._value
    for number, tensor in enumerate(tensors):
        corner: Any = number, *map(slice, shapes[number]), ...
        result[corner] = tensor._value
    return EagerTensor(result, value.dtype)


@dataset_op("PaddedBatchDatasetV2", static=("batch_size",), many="shapes_and_values")
def padded_batch_dataset(
    input_dataset: Stage,
    batch_size: int,
    shapes_and_values: list[EagerTensor],
    drop_remainder: Tensor,
) -> Stage:
    width = len(shapes_and_values) // 2
    shapes, values = shapes_and_values[:width], shapes_and_values[width:]

    def join(elements: Sequence[Element]) -> Element:
        return list(map(_padded, zip(*elements, strict=True), shapes, values))

    return batched(input_dataset, batch_size, drop_remainder, join)


def _shape_tensor(shape: Any) -> Tensor:
    if isinstance(shape, list | tuple) and first_tensor(shape) is not None:
        return raw.Pack([_as_size(size) for size in shape])
    if first_tensor(shape) is not None:
        return raw.Reshape(_as_size(shape), [-1])
    if shape is None or (isinstance(shape, TensorShape) and shape.rank is None):
        raise ValueError("`padded_shapes` must be given for an element of unknown rank.")
    sizes = [shape] if isinstance(shape, int | np.integer) else shape
    return convert([_LONGEST if size is None else size for size in sizes], dtypes.int64)


def _as_size(size: Any) -> Tensor:
    return raw.Cast(convert(_LONGEST if size is None else size), DstT=dtypes.int64)


def padding_shapes(element_spec: Any, padded_shapes: Any) -> list[Tensor]:
    """An int64 vector for each leaf."""
    for spec in nest.flatten(element_spec):
        if not isinstance(spec, TensorSpec):
            raise TypeError(f"`padded_batch` pads only dense tensors, not {spec}.")
    if padded_shapes is None:
        return [_shape_tensor(spec.shape) for spec in leaf_specs(element_spec)]
    return list(map(_shape_tensor, leaves_like(element_spec, padded_shapes, "`padded_shapes`")))


def _static_shape(shape: Tensor) -> TensorShape:
    try:
        sizes = known(shape, partial=True)
    except NotStatic:
        return TensorShape(None)
    return TensorShape([None if size is UNKNOWN or size < 0 else size for size in sizes])


def _padded_spec(spec: TensorSpec, shape: Tensor) -> TensorSpec:
    padded = _static_shape(shape)
    if padded.rank is None:
        return TensorSpec(None, spec.dtype)
    pairs = zip(spec.shape, padded, strict=False) if spec.shape.rank else ()
    is_too_small = any(own is not None and new is not None and own > new for own, new in pairs)
    if spec.shape.rank not in (None, padded.rank) or is_too_small:
        raise ValueError(f"The padded shape {padded} is not compatible with {spec}.")
    return TensorSpec(padded, spec.dtype)


def _padding_value(spec: TensorSpec, value: Any) -> Tensor:
    if value is None:
        return convert(b"" if spec.dtype is dtypes.string else np.zeros(()), spec.dtype)
    tensor = convert(value, hint=spec.dtype)
    if tensor.dtype is not spec.dtype:
        raise TypeError(f"The padding value {value!r} is not of dtype {spec.dtype.name}.")
    if tensor.ndim:
        raise ValueError(f"A padding value must be a scalar, but has shape {tensor.shape}.")
    return tensor


@method()
def padded_batch(
    self: DatasetV2,
    batch_size: Any,
    padded_shapes: Any = None,
    padding_values: Any = None,
    drop_remainder: Any = False,
    name: str | None = None,
) -> DatasetV2:
    """Like `batch`, but first pads each element. A size of None stands for the batch's largest."""
    shapes, specs = padding_shapes(self.element_spec, padded_shapes), leaf_specs(self.element_spec)
    given = [padding_values] * len(specs)
    if nest.is_nested(padding_values):
        given = leaves_like(self.element_spec, padding_values, "`padding_values`")
    padded = nest.fill(self.element_spec, map(_padded_spec, specs, shapes))
    dataset = self._then(
        padded_batch_dataset,
        batch_size,
        [*shapes, *map(_padding_value, specs, given)],
        drop_remainder,
        element_spec=batch_spec(padded, batch_size, drop_remainder),
    )
    dataset._batch_size = convert(batch_size, hint=dtypes.int64)
    return dataset


@method()
def ragged_batch(
    self: DatasetV2,
    batch_size: Any,
    drop_remainder: Any = False,
    row_splits_dtype: Any = dtypes.int64,
    name: str | None = None,
) -> DatasetV2:
    """Like `batch`, but a leaf whose shape is not fully known gives a ragged tensor."""

    def ragged_spec(spec: Any) -> Any:
        if not isinstance(spec, TensorSpec) or not spec.shape or spec.shape.is_fully_defined():
            return spec
        last_unknown = max(axis for axis, size in enumerate(spec.shape) if size is None)
        return RaggedTensorSpec(spec.shape, spec.dtype, last_unknown, row_splits_dtype)

    def as_ragged(spec: Any, value: Any) -> Any:
        if not isinstance(value, Tensor) or getattr(spec, "ragged_rank", 0) <= 0:
            return value
        return RaggedTensor.from_tensor(
            value, ragged_rank=spec.ragged_rank, row_splits_dtype=spec.row_splits_dtype
        )

    specs = map_specs(ragged_spec, self.element_spec)
    leaves = nest.flatten(specs)
    converted = map_elements(self, lambda *x: list(map(as_ragged, leaves, nest.flatten(x))))
    return batch(DatasetV2(converted._handle, specs, [self]), batch_size, drop_remainder)


@method()
def sparse_batch(
    self: DatasetV2, batch_size: Any, row_shape: Any, name: str | None = None
) -> DatasetV2:
    """Batches dense elements into sparse tensors, which list every entry, zeros too."""
    if not isinstance(self.element_spec, TensorSpec):
        raise TypeError(f"`sparse_batch` needs single dense tensors, not {self.element_spec}.")
    wanted = _shape_tensor(row_shape)

    def as_sparse(row: Tensor) -> SparseTensor:
        own = raw.Shape(row, out_type=dtypes.int64)
        shape = raw.SelectV2(wanted < 0, own, wanted)
        misfit = ["An element of shape", own, "does not fit the `row_shape`", wanted]
        raw.Assert(raw.Equal(raw.Size(own), raw.Size(wanted)) & (own <= shape), misfit)
        return SparseTensor(raw.Where(raw.Fill(own, True)), raw.Reshape(row, [-1]), shape)

    spec = SparseTensorSpec(_static_shape(wanted), self.element_spec.dtype)
    return batch(DatasetV2(map_elements(self, as_sparse)._handle, spec, [self]), batch_size)
