"""Arithmetic on sparse tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from thalweg._api.exports import EXPORTS, export, export_function, overload
from thalweg._core import dtypes, nest
from thalweg._core.convert import convert
from thalweg._core.dtypes import as_dtype
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import conjugate
from thalweg._ops.index_math import (
    as_index,
    count_to,
    ensure_equal,
    ids_to_lengths,
    length,
    lengths_to_splits,
    splits_to_ids,
    take,
)
from thalweg._ops.sparse.entries import flat_positions, grouped
from thalweg._structures.sparse import SparseTensor, as_sparse


@export("sparse.map_values")
def map_values(op: Callable[..., Any], *args: Any, **kwargs: Any) -> SparseTensor:
    """Calls `op` with the values in place of each sparse argument. Those need equal indices."""
    found = [leaf for leaf in nest.flatten((args, kwargs)) if isinstance(leaf, SparseTensor)]
    if not found:
        raise ValueError("tf.sparse.map_values needs a SparseTensor among its arguments.")
    for other in found[1:]:
        ensure_equal(found[0].dense_shape, other.dense_shape, "The sparse shapes must be equal.")
        ensure_equal(found[0].indices, other.indices, "The sparse indices must be equal.")
    args, kwargs = nest.map_structure(
        lambda leaf: leaf.values if isinstance(leaf, SparseTensor) else leaf, (args, kwargs)
    )
    return found[0].with_values(op(*args, **kwargs))


def _on_values(path: str) -> None:
    @overload(path)
    def function(*args: Any, **kwargs: Any) -> Any:
        is_sparse = isinstance(args[0] if args else kwargs.get("x"), SparseTensor)
        return map_values(EXPORTS[path], *args, **kwargs) if is_sparse else NotImplemented


# These leave a zero as it is, so the absent entries stay right.
for _name in "abs bessel_i1e erf negative sign sqrt square tanh".split():
    _on_values(f"math.{_name}")
_on_values("cast")


@export("sparse.add")
def add(a: Any, b: Any, threshold: Any = 0) -> Any:
    """The sum is sparse if both are. It then drops the sums that are smaller than `threshold`."""
    if not isinstance(a, SparseTensor):
        a, b = as_sparse(b), a
    if not isinstance(b, SparseTensor):
        return raw.SparseTensorDenseAdd(*a._components(), b)
    least = convert(threshold, a.dtype.real_dtype)
    return SparseTensor(*raw.SparseAdd(*a._components(), *b._components(), least))


def _extreme(name: str) -> None:
    def function(sp_a: Any, sp_b: Any, name: Any = None) -> SparseTensor:
        parts = *as_sparse(sp_a)._components(), *as_sparse(sp_b)._components()
        indices, values = getattr(raw, op_name)(*parts)
        return SparseTensor(indices, values, sp_a.dense_shape)

    op_name = f"SparseSparse{name.title()}"
    export_function(function, f"sparse.{name}")


def _reduction(name: str) -> None:
    def function(
        sp_input: Any,
        axis: Any = None,
        keepdims: Any = None,
        output_is_sparse: bool = False,
        name: Any = None,
    ) -> Any:
        x = as_sparse(sp_input)
        axes = count_to(length(x.dense_shape)) if axis is None else axis
        op = getattr(raw, f"{op_name}Sparse" if output_is_sparse else op_name)
        result = op(*x._components(), axes, keep_dims=bool(keepdims))
        return SparseTensor(*result) if output_is_sparse else result

    op_name = f"SparseReduce{name.title()}"
    export_function(function, f"sparse.reduce_{name}")


_extreme("maximum")
_extreme("minimum")
_reduction("sum")
_reduction("max")


@export("sparse.softmax")
def softmax(sp_input: Any, name: Any = None) -> SparseTensor:
    """Along the last axis, over the stored entries alone."""
    return as_sparse(sp_input).with_values(raw.SparseSoftmax(*sp_input._components()))


@export("sparse.sparse_dense_matmul")
def sparse_dense_matmul(
    sp_a: Any, b: Any, adjoint_a: bool = False, adjoint_b: bool = False, name: Any = None
) -> Tensor:
    """Either matrix may be the sparse one."""
    if isinstance(b, SparseTensor) and not isinstance(sp_a, SparseTensor):
        adjoint = sparse_dense_matmul(b, sp_a, not adjoint_b, not adjoint_a)
        return conjugate(raw.Transpose(adjoint, (1, 0)))
    parts = as_sparse(sp_a)._components()
    return raw.SparseTensorDenseMatMul(*parts, b, adjoint_a=adjoint_a, adjoint_b=adjoint_b)


def sparse_product(a: SparseTensor, b: SparseTensor) -> SparseTensor:
    """The products of two batches of sparse matrices."""
    rows_of_b = b.dense_shape[:-1]
    inner = raw.ConcatV2([a.dense_shape[:-2], a.dense_shape[-1:]], 0)
    ensure_equal(inner, rows_of_b, "The batch and inner dimensions of the matrices must match.")
    indices, values = raw.SparseReorder(*b._components())
    rows = flat_positions(indices[:, :-1], rows_of_b)
    splits = lengths_to_splits(ids_to_lengths(rows, raw.Prod(rows_of_b, 0)))
    # Each entry of `a` meets every entry in one row of `b`.
    met = flat_positions(raw.ConcatV2([a.indices[:, :-2], a.indices[:, -1:]], 1), rows_of_b)
    runs, of_b = raw.RaggedRange(take(splits, met), take(splits, met + 1), 1)
    of_a = splits_to_ids(runs)
    places = raw.ConcatV2([take(a.indices, of_a)[:, :-1], take(indices, of_b)[:, -1:]], 1)
    distinct, groups = grouped(places)
    terms = take(a.values, of_a) * take(values, of_b)
    shape = raw.ConcatV2([a.dense_shape[:-1], b.dense_shape[-1:]], 0)
    return SparseTensor(distinct, raw.UnsortedSegmentSum(terms, groups, length(distinct)), shape)


@export("sparse.sampled_addmm")
def sampled_addmm(
    indices: Any,
    values: Any,
    dense_shape: Any,
    mat1: Any,
    mat2: Any,
    beta: Any = 1.0,
    alpha: Any = 1.0,
    output_type: Any = dtypes.float32,
) -> tuple[Tensor, Tensor, Tensor]:
    """`beta * values + alpha * (mat1 @ mat2)`, computed only at the `indices` of each matrix."""
    dtype, places, shape = as_dtype(output_type), convert(indices), convert(dense_shape)
    left, right, given = (cast(convert(x), dtype) for x in (mat1, mat2, values))
    sizes = raw.Pack([length(left, -2), length(right, -1)])
    ensure_equal(as_index(shape), sizes, "`dense_shape` must be that of `mat1 @ mat2`.")
    batch = len(left.shape) - 2
    rows = raw.GatherV2(left, places[..., 0], batch, batch_dims=batch)
    transposed = raw.Transpose(right, [*range(batch), batch + 1, batch])
    columns = raw.GatherV2(transposed, places[..., 1], batch, batch_dims=batch)
    return places, alpha * raw.Sum(rows * columns, -1) + beta * given, shape


@export("sparse.mask")
def mask(a: Any, mask_indices: Any, name: Any = None) -> Any:
    """The slices of an IndexedSlices whose indices are not among `mask_indices`."""
    _, kept = raw.ListDiff(as_index(a.indices), raw.Reshape(as_index(mask_indices), [-1]))
    return type(a)(take(a.values, kept), take(a.indices, kept), a.dense_shape)
