"""Loading native libraries of ops and devices."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from thalweg._api.exports import EXPORTS, export
from thalweg._devices import catalog
from thalweg._formats.op_signatures import signature_of


def _ops_in(path: Any) -> list[str]:
    return resolve_name(f"{catalog.HOST_OF_LIBRARIES}:load")(os.fsdecode(path)).ops


@export("load_library", "python.framework.load_library.load_pluggable_device_library")
def load_library(library_location: Any) -> None:
    """Loads a library that uses TensorFlow's C API, or all those in a folder."""
    if not os.path.exists(library_location):
        raise OSError(f"The file or folder {library_location!r} does not exist.")
    for path in catalog.libraries_at(os.fsdecode(library_location)):
        _ops_in(path)


def _as_function(op_name: str) -> Callable[..., Any]:
    signature = signature_of(op_name)
    assert signature is not None
    typed = {name for argument in signature.inputs for name in (argument.type, argument.number)}
    attributes = sorted(signature.kinds.keys() - typed, key=list(signature.kinds).index)
    names = [x.name for x in signature.inputs] + sorted(
        attributes, key=signature.defaults.__contains__
    )

    def function(*args: Any, **kwargs: Any) -> Any:
        if len(args) > len(names):
            raise TypeError(f"{op_name} takes only the arguments {', '.join(names)}.")
        return getattr(EXPORTS["raw_ops"], op_name)(
            **dict(zip(names, args, strict=False)), **kwargs
        )

    return function


@export("load_op_library")
def load_op_library(library_filename: Any) -> ModuleType:
    """A module with a function for each op that the library defines through the C API."""
    module = ModuleType(os.path.basename(os.fsdecode(library_filename)))
    for name in _ops_in(library_filename):
        words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name)
        vars(module).update(dict.fromkeys((name, words.lower()), _as_function(name)))
    return module
