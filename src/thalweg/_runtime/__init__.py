"""Runs ops and graphs. Importing this package makes eager execution the default context."""

from importlib import import_module

import thalweg._autodiff  # noqa: F401
from thalweg._core.context import set_default_context
from thalweg._devices import catalog
from thalweg._runtime.eager import EagerContext

set_default_context(EagerContext())
if catalog.libraries():
    import_module("thalweg._runtime.whole_ops").activate()
