"""ATen's ops as TensorFlow's, one family to a file. Importing this package fills the table."""

from thalweg._torch.lowering import (  # noqa: F401
    attention,
    convolution,
    creation,
    elementwise,
    indexing,
    movement,
    normalisation,
    padding,
    pooling,
    products,
    recurrent,
    reductions,
    scattering,
    strided,
)
