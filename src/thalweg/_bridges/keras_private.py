"""Everything that Keras needs from TensorFlow beyond its public API."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

from thalweg._api.exports import export, export_all
from thalweg._api.sparse.arithmetic import sparse_product
from thalweg._core.context import eagerly
from thalweg._core.convert import convert
from thalweg._core.graph import Graph
from thalweg._core.registry import raw
from thalweg._core.tensor import EagerTensor, Tensor, TensorLike, constant_value
from thalweg._data.dataset import DatasetV2
from thalweg._distribute.default import get_replica_context, needs_no_merge_call
from thalweg._distribute.inputs import DistributedDataset
from thalweg._state import trackable
from thalweg._structures.ragged import RaggedTensor
from thalweg._structures.sparse import SparseTensor
from thalweg._tracing.control_flow import cond
from thalweg._tracing.specs import CompositeTensor

# Keras recognises tensors and datasets by their class's name and module.
Tensor.__module__ = "tensorflow.python.framework.tensor"
RaggedTensor.__module__ = "tensorflow.python.ops.ragged.ragged_tensor"
SparseTensor.__module__ = "tensorflow.python.framework.sparse_tensor"
DatasetV2.__module__ = "tensorflow.python.data.ops.dataset_ops"
DistributedDataset.__module__ = "tensorflow.python.distribute.input_lib"


class ListWrapper(list[Any]):
    """Keras registers this as a tree node. Thalweg never wraps a list."""


class _DictWrapper(dict[Any, Any]):
    """Keras registers this as a tree node. Thalweg never wraps a dict."""


@export("__internal__.smart_cond.smart_cond")
def smart_cond(
    pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any], name: Any = None
) -> Any:
    """Traces only one branch if the condition is already known."""
    value = constant_value(pred) if isinstance(pred, Tensor) else pred
    if value is None or isinstance(value, TensorLike):
        return cond(pred, true_fn, false_fn)
    return true_fn() if value else false_fn()


@export("__internal__.distribute.interim.maybe_merge_call")
def maybe_merge_call(fn: Callable[..., Any], strategy: Any, *args: Any, **kwargs: Any) -> Any:
    replica = get_replica_context()
    if replica is None or needs_no_merge_call():
        return fn(strategy, *args, **kwargs)
    return replica.merge_call(fn, args, kwargs)


@export("compiler.tf2xla.python.xla.dynamic_update_slice")
def dynamic_update_slice(input: Any, update: Any, indices: Any, name: Any = None) -> Tensor:
    """As in XLA, the start is moved as far as needed for the update to fit."""
    whole, size = convert(input), raw.Shape(update)
    start = raw.Minimum(raw.Maximum(raw.Cast(indices, DstT=size.dtype), 0), raw.Shape(whole) - size)
    return raw.TensorStridedSliceUpdate(whole, start, start + size, raw.OnesLike(size), update)


def _do_nothing() -> None:
    """No compiled kernel depends on a Keras session."""


export_all(
    {
        "__internal__.types.Tensor": TensorLike,
        "__internal__.tracking.Trackable": trackable.Trackable,
        "__internal__.tracking.AutoTrackable": trackable.AutoTrackable,
        "__internal__.tracking.no_automatic_dependency_tracking": (
            trackable.no_automatic_dependency_tracking
        ),
        "__internal__.CompositeTensor": CompositeTensor,
        "__internal__.EagerTensor": EagerTensor,
        "__internal__.FuncGraph": Graph,
        "__internal__.distribute.strategy_supports_no_merge_call": needs_no_merge_call,
        "__internal__.eager_context.eager_mode": eagerly,
        "__internal__.tf2.enabled": lambda: True,
        "python.data.ops.dataset_ops.DatasetV2": DatasetV2,
        "python.eager.context.context": lambda: types.SimpleNamespace(
            clear_kernel_cache=_do_nothing
        ),
        "python.framework.sparse_tensor.SparseTensor": SparseTensor,
        "python.framework.tensor.Tensor": Tensor,
        "python.ops.ragged.ragged_tensor.RaggedTensor": RaggedTensor,
        "python.ops.math_ops.is_nan": lambda x, name=None: raw.IsNan(x),
        "python.trackable.data_structures.ListWrapper": ListWrapper,
        "python.trackable.data_structures._DictWrapper": _DictWrapper,
    }
)
# Keras multiplies two sparse tensors by way of CSR matrices. A SparseTensor stands in for those.
_CSR = "python.ops.linalg.sparse.sparse_csr_matrix_ops"
export_all(
    {
        f"{_CSR}.sparse_tensor_to_csr_sparse_matrix": SparseTensor,
        f"{_CSR}.sparse_matrix_sparse_mat_mul": lambda a, b, type: sparse_product(a, b),
        f"{_CSR}.csr_sparse_matrix_to_sparse_tensor": lambda matrix, type: matrix,
    }
)
