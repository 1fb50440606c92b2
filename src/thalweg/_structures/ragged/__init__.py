"""`tf.RaggedTensor`: a tensor whose rows may differ in length."""

from thalweg._structures.ragged import operators  # noqa: F401
from thalweg._structures.ragged.partition import RowPartition
from thalweg._structures.ragged.spec import RaggedTensorSpec
from thalweg._structures.ragged.tensor import RaggedTensor, as_ragged_or_dense

__all__ = ["RaggedTensor", "RaggedTensorSpec", "RowPartition", "as_ragged_or_dense"]
