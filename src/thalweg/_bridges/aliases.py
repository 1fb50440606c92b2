"""Names under `tf.compat` that are other names' twins."""

from __future__ import annotations

# What version 1 has with the same arguments and meaning. A namespace stands for all of its names.
_UNCHANGED = frozenset(
    """
    DType GradientTape Graph IndexedSlices Module RaggedTensor SparseTensor Tensor TensorArray
    TensorShape TensorSpec Variable abs add add_n as_dtype autograph bfloat16 bool cast
    clip_by_global_norm clip_by_norm clip_by_value compat complex64 complex128 concat config
    constant control_dependencies cos custom_gradient data.Dataset device divide dtypes einsum equal
    errors executing_eagerly exp eye fill float16 float32 float64 foldl foldr function get_logger
    greater group identity import_graph_def init_scope int8 int16 int32 int64 io.gfile is_tensor
    less map_fn matmul maximum minimum multiply nest newaxis nn.bias_add nn.relu nn.sigmoid
    nn.sparse_softmax_cross_entropy_with_logits nn.tanh no_op one_hot ones pow print range rank
    raw_ops reshape scan sigmoid sin slice split sqrt square stack stop_gradient string subtract
    tanh tile uint8 unstack version zeros
    """.split()
)
_RENAMED = {
    "gfile.Exists": "io.gfile.exists",
    "gfile.FastGFile": "io.gfile.GFile",
    "gfile.GFile": "io.gfile.GFile",
    "gfile.Open": "io.gfile.GFile",
    "graph_util.import_graph_def": "import_graph_def",
}


def current_name(path: str) -> str | None:
    """The name outside `tf.compat` that `path` stands for. That of `tf` itself is empty."""
    if path == "compat.v2" or path.startswith("compat.v2."):
        return path.removeprefix("compat.v2").removeprefix(".")
    name = path.removeprefix("compat.v1.")
    if name != path and name in _RENAMED:
        return _RENAMED[name]
    return name if name != path and name in _UNCHANGED else None
