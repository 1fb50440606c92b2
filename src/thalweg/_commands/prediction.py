"""`thalweg predict`: runs a SavedModel's signature on NumPy's files."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from thalweg._commands.inspection import model_at, shown
from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.tensor import Array, Tensor
from thalweg._formats.files import accessing, replacing
from thalweg._models import loading
from thalweg._models.options import LoadOptions
from thalweg._models.signatures import DEFAULT_KEY
from thalweg._tracing.specs import components


def _read(path: str) -> Array | dict[str, Array]:
    problem = f"{path} is not a whole .npy or .npz file of plain arrays"
    try:
        with accessing(path), open(path, "rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return loaded
            members = dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{problem}: {error}") from None
    if not all(isinstance(member, np.ndarray) for member in members.values()):
        raise ValueError(f"{problem}.")
    return members


def _arrays(argument: str, names: Sequence[str]) -> dict[str, Array]:
    is_named = "=" in argument and not os.path.exists(argument)
    name, path = argument.split("=", 1) if is_named else ("", argument)
    loaded = _read(path)
    if isinstance(loaded, dict):
        if name:
            raise ValueError(f"The arrays in {path} have names of their own. Leave out '{name}='.")
        return loaded
    if not name and len(names) != 1:
        raise ValueError(
            f"Say which input {path} is, as NAME={path}. The inputs are {list(names)}."
        )
    return {name or names[0]: loaded}


def _all_arrays(arguments: Sequence[str], names: Sequence[str]) -> dict[str, Array]:
    arrays = {}
    for argument in arguments:
        for name, array in _arrays(argument, names).items():
            if name in arrays:
                raise ValueError(f"{argument} gives {name!r} a second value. Give each input once.")
            arrays[name] = array
    if len(names) == 1 and list(arrays) == ["arr_0"]:
        return {names[0]: arrays["arr_0"]}
    return arrays


def _as_input(name: str, array: Array, spec: Any) -> Tensor:
    """Floats are rounded to the input's type. No other conversion may change a value."""
    is_text = spec.dtype is dtypes.string
    problem = f"The input {name!r} takes {spec.dtype.name} of shape {spec.shape}"
    kinds = "SU" if is_text else "biufc" if spec.dtype.is_complex else "biuf"
    if array.dtype.kind not in kinds or not spec.shape.is_compatible_with(array.shape):
        raise ValueError(f"{problem}, but was given {array.dtype} of shape {array.shape}.")
    tensor = convert(array, spec.dtype)
    if not (is_text or spec.dtype in dtypes.INEXACT or np.array_equal(np.asarray(tensor), array)):
        raise ValueError(f"{problem}, which cannot hold these {array.dtype} values.")
    return tensor


def _as_arrays(results: Mapping[str, Any]) -> dict[str, Array]:
    """NumPy's files hold strings only at a fixed width, and bfloat16 only as float32."""
    arrays = {}
    for name, result in results.items():
        parts = components(result)
        for at, part in enumerate(parts):
            wider = {dtypes.string: bytes, dtypes.bfloat16: np.float32}.get(part.dtype)
            arrays[name if len(parts) == 1 else f"{name}_component_{at}"] = np.asarray(part, wider)
    return arrays


def _write(arrays: Mapping[str, Array], path: str) -> None:
    if path.endswith(".npy") and len(arrays) != 1:
        raise ValueError(f"A .npy file holds one array, but there are {list(arrays)}. Use .npz.")
    with replacing(path) as file:
        if path.endswith(".npy"):
            np.save(file, next(iter(arrays.values())))
            return
        # `np.savez` would take an output named "file" for its own argument.
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)


def load_signature(model: str, signature: str | None, tags: Any) -> tuple[str, Any]:
    """The signature's name and its function. By default, the only one or the usual one."""
    signatures = getattr(loading.load(model, tags, LoadOptions()), "signatures", {})
    key = signature or (next(iter(signatures)) if len(signatures) == 1 else DEFAULT_KEY)
    if key not in signatures:
        raise ValueError(f"{model} has no signature {key!r}. Its signatures: {list(signatures)}.")
    return key, signatures[key]


def predict(
    model: str, inputs: Sequence[str], signature: str | None, tags: Any, output: str | None
) -> None:
    key, function = load_signature(model_at(model), signature, tags)
    specs = function.structured_input_signature[1]
    arrays = _all_arrays(inputs, list(specs))
    if arrays.keys() != specs.keys():
        raise ValueError(f"The signature {key!r} takes {sorted(specs)}, but got {sorted(arrays)}.")
    tensors = {name: _as_input(name, arrays[name], spec) for name, spec in specs.items()}
    results = _as_arrays(function(**tensors))
    if output is not None:
        _write(results, output)
    for name, array in results.items():
        print(f"{shown(name)}: {array.dtype} of shape {array.shape}")
        if output is None:
            print(array)
