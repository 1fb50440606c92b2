"""Parts of TensorFlow that do not exist here yet, set up so that using one says so by name."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import EXPORTS, export, namespace
from thalweg._core.errors import NotBuiltError

# With the namespace in place, an error can name the whole symbol.
_NAMESPACES = """
    audio autodiff compat.v1.train data.experimental experimental.dtensor experimental.numpy
    feature_column image io.gfile lite lookup profiler.experimental queue ragged
    saved_model.experimental sets signal sparse summary sysconfig test tpu train
"""
# Programs test for these with isinstance, so the classes exist. Making an instance is refused.
_CLASSES = """
    IndexedSlices RaggedTensor RaggedTensorSpec SparseTensor SparseTensorSpec
    distribute.DistributedDataset distribute.DistributedIterator distribute.DistributedValues
    distribute.MirroredStrategy distribute.MultiWorkerMirroredStrategy distribute.TPUStrategy
"""
# Keras refers to these while it is imported. Calling one is refused.
_FUNCTIONS = "sparse.add sparse.maximum sparse.minimum"


def _refusal(path: str) -> Any:
    def refuse(*args: Any, **kwargs: Any) -> None:
        raise NotBuiltError(f"tf.{path}")

    return refuse


for _path in _NAMESPACES.split():
    namespace(_path)
for _path in set(_CLASSES.split()) - EXPORTS.keys():
    export(_path)(type(_path.rpartition(".")[2], (), {"__init__": _refusal(_path)}))
for _path in set(_FUNCTIONS.split()) - EXPORTS.keys():
    export(_path)(_refusal(_path))
