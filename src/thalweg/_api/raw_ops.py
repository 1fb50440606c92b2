"""`tf.raw_ops`: each op of the registry as a function of keyword arguments."""

from __future__ import annotations

import collections
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from thalweg._api.exports import export
from thalweg._core import nest
from thalweg._core.convert import convert
from thalweg._core.dtypes import as_dtype
from thalweg._core.errors import NotBuiltError, refuse
from thalweg._core.loading import import_package
from thalweg._core.registry import OPS, Op
from thalweg._core.shapes import TensorShape

# Attributes that only say what the tensors' dtypes are, or that tune TensorFlow's own kernels.
_TYPE_ATTRIBUTES = {"dtype", "out_idx", "out_type", "output_type", "index_type"}
_HINTS = {"name", "use_cudnn_on_gpu", "use_locking", "validate_indices"}

_RESULT_NAMES = {
    "audio sample_rate": "DecodeWav",
    "e v": "Eig SelfAdjointEigV2",
    "indices values shape": "StringSplit StringSplitV2",
    "loss backprop": "SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits",
    "lu p": "Lu",
    "out idx": "ListDiff",
    "output argmax": "MaxPoolWithArgmax",
    "output output_h output_c reserve_space host_reserved": "CudnnRNNV3",
    "q r": "Qr",
    "s u v": "Svd",
    "selected_indices selected_scores valid_outputs": "NonMaxSuppressionV5",
    "selected_indices valid_outputs": "NonMaxSuppressionV4",
    "sign log_abs_determinant": "LogMatrixDeterminant",
    "r0 r1": "BroadcastGradientArgs",
    "values indices": "TopKV2 ApproxTopK",
    "key counter": "StatelessRandomGetKeyCounter",
    "output_handle tensor": "TensorListPopBack",
    "tensor lengths": "TensorListConcat",
    "row_splits char_values": "UnicodeDecode",
    "row_splits char_values char_to_byte_starts": "UnicodeDecodeWithOffsets",
    "ngrams ngrams_splits": "StringNGrams",
    "keys values": "LookupTableExportV2",
    "nmsed_boxes nmsed_scores nmsed_classes valid_detections": "CombinedNonMaxSuppression",
    "output_indices output_values": "SparseReorder SparseSparseMaximum SparseSparseMinimum",
    "output_indices output_shape": "SparseReshape",
    "output_indices output_values output_shape": """
        SparseSlice SparseReduceSumSparse SparseReduceMaxSparse""",
    "output_indices output_values empty_row_indicator reverse_index_map": "SparseFillEmptyRows",
    "sum_indices sum_values sum_shape": "SparseAdd",
    "result_indices result_values result_shape": """
        DenseToDenseSetOperation DenseToSparseSetOperation SparseToSparseSetOperation""",
    "rt_nested_splits rt_dense_values": "RaggedRange",
    "sparse_indices sparse_values sparse_dense_shape": "RaggedTensorToSparse",
    "y idx": "Unique UniqueV2",
    "y idx count": "UniqueWithCounts UniqueWithCountsV2",
}


def _attribute(value: Any, annotation: str) -> Any:
    if isinstance(value, list | tuple) and not annotation.startswith("TensorShape"):
        return tuple(_attribute(entry, annotation) for entry in value)
    if "DType" in annotation and value is not None:
        return as_dtype(value)
    if annotation.startswith("TensorShape"):
        return TensorShape(value)
    return value.decode() if isinstance(value, bytes) and annotation == "str" else value


def _check_other_attributes(op: Op, attrs: dict[str, Any], tensors: Any) -> None:
    """TensorFlow has attributes that the op lacks. They may only state what is already so."""
    present = {x.dtype for x in nest.flatten(tensors) if hasattr(x, "dtype")}
    for name, value in attrs.items():
        is_type = name in _TYPE_ATTRIBUTES or (name.startswith("T") and name != "Truncate")
        if not (is_type and value is not None and as_dtype(value) in map(as_dtype, present)):
            refuse(f"tf.raw_ops.{op.name}", **{name: value})


def _as_function(op: Op) -> Callable[..., Any]:
    declared = inspect.signature(op.function).parameters
    parameters = {name: p for name, p in declared.items() if p.kind is not p.VAR_KEYWORD}
    fields = next((key for key, ops in _RESULT_NAMES.items() if op.name in ops.split()), None)
    named: Any = fields and collections.namedtuple(op.name, fields)

    def function(*positional: Any, **given: Any) -> Any:
        if positional:
            raise TypeError(f"{op.name} only takes keyword arguments: {', '.join(parameters)}.")
        if "N" in parameters and op.many in given:
            given.setdefault("N", len(given[op.many]))
        missing = [n for n, p in parameters.items() if p.default is p.empty and n not in given]
        if missing:
            raise TypeError(f"{op.name} is missing the arguments {', '.join(missing)}.")
        inputs = [given.pop(name) for name in op.parameters]
        attrs = {
            name: _attribute(given.pop(name), str(parameter.annotation))
            for name, parameter in parameters.items()
            if name in given
        }
        others = {name: value for name, value in given.items() if name not in _HINTS}
        if len(parameters) < len(declared):
            # The op collects its attributes itself.
            attrs |= {n: _attribute(others.pop(n), "str") for n in list(others) if n != "T"}
        if others.get("T") is not None and not op.own and not op.static and not op.many:
            inputs = [convert(value, as_dtype(others["T"])) for value in inputs]
        result = op(*inputs, **attrs)
        _check_other_attributes(op, others, [inputs, result])
        if op.returns == ():
            return None
        return named(*result) if named else result

    function.__name__ = function.__qualname__ = op.name
    function.__doc__ = op.function.__doc__
    return function


class _RawOps(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        if name not in OPS and name not in dir(self):
            raise NotBuiltError(f"tf.raw_ops.{name}")
        vars(self)[name] = function = _as_function(OPS[name])
        return function

    def __dir__(self) -> list[str]:
        import_package("thalweg._ops")
        return sorted(name for name in OPS if not name.startswith("_"))


export("raw_ops")(_RawOps("thalweg.raw_ops"))
