"""The `tf.*` namespace: signatures and argument conversion. Importing it fills the export table."""

from thalweg._api import (  # noqa: F401
    activations,
    arrays,
    creation,
    debugging,
    elementwise,
    framework,
    indexing,
    introspection,
    linalg,
    losses,
    random,
    reductions,
    unbuilt,
    windows,
)
