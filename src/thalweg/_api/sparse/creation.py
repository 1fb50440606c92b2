"""Making sparse tensors, and making them dense."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export, export_all
from thalweg._core import dtypes
from thalweg._core.context import state
from thalweg._core.convert import convert
from thalweg._core.dtypes import as_dtype, int64
from thalweg._core.graph import Graph
from thalweg._core.registry import raw
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._ops.creation import zero
from thalweg._ops.index_math import as_index, count_to
from thalweg._structures.sparse import SparseTensor, SparseTensorSpec, as_sparse

export_all(dict.fromkeys(["SparseTensor", "sparse.SparseTensor"], SparseTensor))
export_all({"compat.v1.SparseTensor": SparseTensor, "SparseTensorSpec": SparseTensorSpec})


@export("sparse.from_dense")
def from_dense(tensor: Any, name: Any = None) -> SparseTensor:
    """Stores the elements that are not zero, or not the empty string."""
    dense = convert(tensor)
    indices = raw.Where(raw.NotEqual(dense, zero(dense.dtype)))
    return SparseTensor(indices, raw.GatherNd(dense, indices), raw.Shape(dense, out_type=int64))


@export("sparse.to_dense")
def to_dense(
    sp_input: Any, default_value: Any = None, validate_indices: bool = True, name: Any = None
) -> Tensor:
    """`validate_indices` checks that the entries are in order. Bounds are always checked."""
    return as_sparse(sp_input)._to_dense(default_value, validate_indices)


@export("compat.v1.sparse_to_dense")
def sparse_to_dense(
    sparse_indices: Any,
    output_shape: Any,
    sparse_values: Any,
    default_value: Any = 0,
    validate_indices: bool = True,
    name: Any = None,
) -> Tensor:
    parts = sparse_indices, output_shape, sparse_values, default_value
    return raw.SparseToDense(*parts, validate_indices=validate_indices)


@export("sparse.to_indicator")
def to_indicator(sp_input: Any, vocab_size: Any, name: Any = None) -> Tensor:
    """The values are ids. Each row along the last axis becomes a mask of the ids that it holds."""
    ids = as_sparse(sp_input)
    indices = raw.ConcatV2([ids.indices[:, :-1], as_index(ids.values)[:, None]], 1)
    shape = raw.ConcatV2([ids.dense_shape[:-1], [as_index(vocab_size)]], 0)
    return raw.SparseToDense(indices, shape, True, False, validate_indices=False)


@export("sparse.eye")
def eye(
    num_rows: Any, num_columns: Any = None, dtype: Any = dtypes.float32, name: Any = None
) -> SparseTensor:
    shape = as_index(
        [as_index(num_rows), as_index(num_rows if num_columns is None else num_columns)]
    )
    diagonal = count_to(raw.Minimum(shape[0], shape[1]))
    ones = cast(raw.OnesLike(diagonal), as_dtype(dtype))
    return SparseTensor(raw.Pack([diagonal, diagonal], axis=1), ones, shape)


@export("compat.v1.sparse_placeholder")
def sparse_placeholder(dtype: Any, shape: Any = None, name: Any = None) -> SparseTensor:
    graph = state.context
    if not isinstance(graph, Graph):
        raise RuntimeError("A sparse placeholder exists only in a graph. Use tf.function.")
    spec = SparseTensorSpec(TensorShape(shape), dtype)
    return spec._from_components(map(graph.placeholder, spec._component_specs()))
