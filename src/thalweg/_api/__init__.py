"""The `tf.*` namespace: signatures and argument conversion.

Importing this package exports the everyday names. The others are loaded when one is first missed.
"""

from thalweg._api import (  # noqa: F401
    activations,
    arrays,
    config,
    control_flow,
    creation,
    debugging,
    devices,
    elementwise,
    embedding,
    framework,
    indexing,
    introspection,
    linalg,
    losses,
    nest,
    random,
    ranking,
    reductions,
    saved_model,
    segments,
    specs,
    windows,
)
