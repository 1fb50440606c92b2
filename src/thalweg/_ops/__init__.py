"""TensorFlow's ops, one family to a file.

Importing this package registers the everyday families, and with them every primitive. The others
are loaded when an op is first missed.
"""

from thalweg._ops import (  # noqa: F401
    activations,
    arithmetic,
    casting,
    checks,
    complex_numbers,
    contraction,
    control,
    convolution,
    coordinates,
    creation,
    gather_scatter,
    lists,
    logic,
    losses,
    movement,
    operators,
    pooling,
    random,
    reduction,
    scan,
    segments,
    shape,
    slicing,
    sorting,
    state,
    transcendental,
)
