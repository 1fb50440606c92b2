"""Runs ops and graphs. Importing this package makes eager execution the default context."""

import thalweg._autodiff  # noqa: F401
from thalweg._core.context import set_default_context
from thalweg._runtime.eager import EagerContext

set_default_context(EagerContext())
