"""`tf.saved_model`. What it needs loads on first use, and nothing else does."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export, export_all
from thalweg._models.options import LoadOptions, SaveOptions
from thalweg._state.resources import Asset, TrackableResource

_CONSTANTS = {
    "ASSETS_DIRECTORY": "assets",
    "ASSETS_KEY": "saved_model_assets",
    "CLASSIFY_INPUTS": "inputs",
    "CLASSIFY_METHOD_NAME": "tensorflow/serving/classify",
    "CLASSIFY_OUTPUT_CLASSES": "classes",
    "CLASSIFY_OUTPUT_SCORES": "scores",
    "DEFAULT_SERVING_SIGNATURE_DEF_KEY": "serving_default",
    "GPU": "gpu",
    "PREDICT_INPUTS": "inputs",
    "PREDICT_METHOD_NAME": "tensorflow/serving/predict",
    "PREDICT_OUTPUTS": "outputs",
    "REGRESS_INPUTS": "inputs",
    "REGRESS_METHOD_NAME": "tensorflow/serving/regress",
    "REGRESS_OUTPUTS": "outputs",
    "SAVED_MODEL_FILENAME_PB": "saved_model.pb",
    "SAVED_MODEL_FILENAME_PBTXT": "saved_model.pbtxt",
    "SAVED_MODEL_SCHEMA_VERSION": 1,
    "SERVING": "serve",
    "TPU": "tpu",
    "TRAINING": "train",
    "VARIABLES_DIRECTORY": "variables",
    "VARIABLES_FILENAME": "variables",
}
for _prefix in ("saved_model", "compat.v1.saved_model"):
    export_all({f"{_prefix}.{name}": value for name, value in _CONSTANTS.items()})
for _module in ("tag_constants", "signature_constants"):
    export_all({f"compat.v1.saved_model.{_module}.{k}": v for k, v in _CONSTANTS.items()})
export_all(
    {
        "saved_model.Asset": Asset,
        "saved_model.LoadOptions": LoadOptions,
        "saved_model.SaveOptions": SaveOptions,
        "saved_model.experimental.TrackableResource": TrackableResource,
    }
)


@export("saved_model.load", "compat.v1.saved_model.load_v2")
def load(export_dir: Any, tags: Any = None, options: LoadOptions | None = None) -> Any:
    """Loads a SavedModel of version 1 or 2. No Python code from the file is ever run."""
    from thalweg._models import loading

    return loading.load(export_dir, tags, options or LoadOptions())


@export("saved_model.save", "compat.v1.saved_model.save")
def save(
    obj: Any, export_dir: Any, signatures: Any = None, options: SaveOptions | None = None
) -> None:
    """Writes an object's variables and traced functions, in place of any model that is there."""
    from thalweg._models import saving

    saving.save(obj, export_dir, signatures, options or SaveOptions())


@export("saved_model.contains_saved_model", "compat.v1.saved_model.contains_saved_model")
def contains_saved_model(export_dir: Any) -> bool:
    from thalweg._models.folder import Folder

    return Folder(export_dir).graph_file is not None
