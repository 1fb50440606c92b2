"""Parts of TensorFlow that do not exist here yet, set up so that using one says so by name."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export, namespace
from thalweg._core.errors import NotBuiltError

# With the namespace in place, an error can name the whole symbol.
_NAMESPACES = """
    estimator experimental.dtensor feature_column lite saved_model.experimental tpu train
"""
# Programs test for these with isinstance, so the classes exist. Making an instance is refused.
_CLASSES = "distribute.TPUStrategy"

_CUSTOM_LOOP = "Train with Keras's `fit`, or with tf.GradientTape and a Keras optimizer."
_PREPROCESSING = "Use Keras's preprocessing layers, or keras.utils.FeatureSpace."
_ONE_DEVICE = "Leave the TPU set-up out, and use tf.distribute.get_strategy()."
_CONVERTER = "Save the model with `model.save`, and convert that file with TensorFlow's converter."
_LAYERS = "Keep state in a tf.Variable, a tf.Module or a Keras layer."
_OTHER_FORMAT = "Convert the file to PNG, JPEG or WebP."
# What to use in place of the names that start like this. The longest match counts.
_ALTERNATIVES = {
    "lite": _CONVERTER,
    "tpu": _ONE_DEVICE,
    "distribute.TPUStrategy": _ONE_DEVICE,
    "feature_column": _PREPROCESSING,
    "nn.RNNCell": "Use Keras's recurrent layers, which have their own dropout.",
    "image.generate_bounding_box_proposals": "Use tf.image.non_max_suppression on decoded boxes.",
    "image.decode_jxl": _OTHER_FORMAT,
    "io.decode_jxl": _OTHER_FORMAT,
    "sysconfig": "There is no C++ library. For the C API, run `thalweg capi --out FOLDER`.",
    "estimator": _CUSTOM_LOOP,
    "compat.v1": "Use the name's successor, outside tf.compat.v1.",
    "compat.v1.lite": _CONVERTER,
    "compat.v1.tpu": _ONE_DEVICE,
    "compat.v1.feature_column": _PREPROCESSING,
    "compat.v1.estimator": _CUSTOM_LOOP,
    "compat.v1.train": _CUSTOM_LOOP,
    "compat.v1.losses": "Use keras.losses.",
    "compat.v1.metrics": "Use keras.metrics.",
    "compat.v1.layers": "Use keras.layers.",
    "compat.v1.get_variable_scope": _LAYERS,
    "compat.v1.variable_scope": _LAYERS,
}
_VERSION_1_NAMESPACES = """
    data estimator feature_column gfile graph_util io layers lite losses metrics tpu train
"""


def error_for(path: str) -> NotBuiltError:
    match = max(filter(path.startswith, _ALTERNATIVES), key=len, default=None)
    return NotBuiltError(f"tf.{path}", *[_ALTERNATIVES[match]] if match else [])


def _refusal(path: str) -> Any:
    def refuse(*args: Any, **kwargs: Any) -> None:
        raise error_for(path)

    return refuse


for _path in [
    *_NAMESPACES.split(),
    *(f"compat.v1.{name}" for name in _VERSION_1_NAMESPACES.split()),
]:
    namespace(_path)
for _path in _CLASSES.split():
    _members = {"__init__": _refusal(_path), "_is_unbuilt": True}
    export(_path)(type(_path.rpartition(".")[2], (), _members))
