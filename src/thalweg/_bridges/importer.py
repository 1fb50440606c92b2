"""Makes `import tensorflow` and `import tensorflow.anything` give Thalweg's modules."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_FOR_CHILDREN = os.path.join(os.path.dirname(__file__), "for-children")


class _Finder:
    """Finds the public namespaces, which are tables rather than files, under one package name."""

    def __init__(self, package: str) -> None:
        self.package = package

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        is_file = package == "thalweg" and (rest in ("", "plugin", "torch") or rest.startswith("_"))
        if package != self.package or is_file:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        _, *parts = module.__name__.split(".")
        try:
            found = functools.reduce(getattr, parts, importlib.import_module("thalweg"))
        except AttributeError as error:
            raise ModuleNotFoundError(str(error), name=module.__name__) from None
        if not isinstance(found, ModuleType):
            raise ModuleNotFoundError(f"{module.__name__} is not a module.", name=module.__name__)
        sys.modules[module.__name__] = found


def serve(package: str) -> None:
    if not any(
        isinstance(finder, _Finder) and finder.package == package for finder in sys.meta_path
    ):
        sys.meta_path.insert(0, _Finder(package))


def install() -> None:
    """From now on, `import tensorflow` gives Thalweg. Call it first in a notebook."""
    thalweg = importlib.import_module("thalweg")
    if sys.modules.setdefault("tensorflow", thalweg) is not thalweg:
        raise RuntimeError(
            "TensorFlow is already imported, so Thalweg cannot take its place. Restart Python, and "
            "call thalweg.install() before anything imports tensorflow or keras."
        )
    serve("tensorflow")
    if _FOR_CHILDREN not in sys.path:
        sys.path.insert(1, _FOR_CHILDREN)
