"""Loads the rarely used parts of a layer on demand, which keeps start-up short."""

from __future__ import annotations

import importlib
import pkgutil

_loaded: set[str] = set()


def import_package(name: str) -> None:
    """Imports every module of a package, and of the packages in it."""
    if name not in _loaded:
        for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
            importlib.import_module(module.name)
        _loaded.add(name)
