"""Presents the table of exported names as modules."""

from __future__ import annotations

import importlib.util
from functools import cache, reduce
from types import ModuleType
from typing import Any

from thalweg._api.exports import EXPORTS, NAMESPACES
from thalweg._bridges.importer import install
from thalweg._core.loading import import_package

EXPORTS["install"] = install


class _Namespace(ModuleType):
    def __init__(self, path: str) -> None:
        super().__init__(f"thalweg.{path}")
        self.__path__ = []
        self._prefix = f"{path}."

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = value = resolve(self._prefix, name)
        return value

    def __dir__(self) -> list[str]:
        return names_in(self._prefix)


@cache
def _namespace(path: str) -> ModuleType:
    return _Namespace(path)


def _keras() -> ModuleType:
    install()
    if importlib.util.find_spec("keras") is None:
        raise ImportError("tf.keras needs Keras 3. Install Thalweg with its extra: thalweg[keras].")
    return importlib.import_module("keras._tf_keras.keras")


def _load_everything() -> None:
    import_package("thalweg._api")
    importlib.import_module("thalweg._bridges.keras_private")
    importlib.import_module("thalweg._bridges.type_spec_names")
    importlib.import_module("thalweg._bridges.unbuilt")


def resolve(prefix: str, name: str) -> Any:
    path = prefix + name
    is_own = name == "__internal__" or not name.startswith("__")
    if is_own and path not in EXPORTS and path not in NAMESPACES:
        _load_everything()
    if path in EXPORTS:
        return EXPORTS[path]
    if path in NAMESPACES:
        return _namespace(path)
    if path == "keras":
        return _keras()
    if path in ("initializers", "losses", "metrics", "optimizers"):
        return getattr(_keras(), name)
    if name == "__all__":
        return [each for each in names_in(prefix) if not each.startswith("_")]
    if name.startswith("_"):
        raise AttributeError(
            f"module 'thalweg{'.' + prefix[:-1] if prefix else ''}' has no attribute {name!r}"
        )
    from thalweg._bridges import aliases, unbuilt

    twin = aliases.current_name(path)
    if twin is None:
        raise unbuilt.error_for(path)
    return reduce(getattr, twin.split(".") if twin else (), importlib.import_module("thalweg"))


def names_in(prefix: str) -> list[str]:
    _load_everything()
    paths = (path for path in (*EXPORTS, *NAMESPACES) if path.startswith(prefix))
    return sorted({path.removeprefix(prefix).partition(".")[0] for path in paths})
