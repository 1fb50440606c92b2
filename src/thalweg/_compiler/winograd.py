"""Winograd's F(2x2, 3x3): a 3x3 convolution with 4 multiplications for each result, not 9.

Its matrices hold only 0, 1 and a half, so it is as precise as the direct sum. Larger tiles are not.
"""

from __future__ import annotations

from thalweg._compiler.blocks import Builder, Step
from thalweg._compiler.forms import mix
from thalweg._core import dtypes
from thalweg._core.registry import raw
from thalweg._core.sizes import ceil_divide, example, product
from thalweg._core.tensor import Tensor, dims
from thalweg._ops.slicing import part
from thalweg._ops.windows import spread_space

_IMAGE = ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1))
_FILTER = ((1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1))
_RESULT = ((1, 1, 1, 0), (0, 1, -1, -1))
_LABELS = {"left": "nxyuvgc", "right": "uvcgf", "result": "nxygf"}
# With fewer channels the transforms cost too much, and with fewer tiles the larger filter does.
_MIN_CHANNELS = 48
_MIN_TILES = 32
# No sum of products of smaller numbers overflows.
_LARGE = 2.0**48


def is_worthwhile(windows: Step | None, filter: Tensor, labels: dict[str, str]) -> bool:
    if windows is None or windows.op is not raw._Windows or labels != _LABELS:
        return False
    geometry = [windows.attrs[name] for name in ("sizes", "strides", "dilations")]
    if geometry != [(3, 3), (1, 1), (1, 1)] or filter.dtype is not dtypes.float32:
        return False
    batch, *counts = dims(windows.outputs[0])[:3]
    tiles = example(batch * product(ceil_divide(count, 2) for count in counts))
    return min(dims(filter)[2], dims(filter)[4]) >= _MIN_CHANNELS and tiles >= _MIN_TILES


def convolve(builder: Builder, windows: Step, filter: Tensor) -> Tensor:
    """An infinite term would cancel to NaN here, so a check leaves such a call to the host."""
    (image,), (height, width) = windows.operands, windows.attrs["counts"]
    padding = builder.producers.get(id(image))
    for source in padding.operands if padding and padding.op is raw._Pad else [image]:
        builder.check(~(abs(source) > _LARGE))
    builder.check(raw.All(~(abs(filter) > _LARGE), range(5)))
    counts = ceil_divide(height, 2), ceil_divide(width, 2)
    padded = spread_space(image, 0, (0, 0), (1, 1), tuple(2 * count + 2 for count in counts))
    tiles = raw._Windows(padded, counts=counts, sizes=(4, 4), strides=(2, 2), dilations=(1, 1))
    factors = mix(tiles, axis=3, matrix=_IMAGE), mix(filter, axis=0, matrix=_FILTER)
    products = raw._Contract(*factors, left="nxyuvgc", right="uvcgf", result="nxyuvgf")
    squares = raw.Transpose(mix(products, axis=3, matrix=_RESULT), (0, 1, 3, 2, 4, 5, 6))
    whole = raw.Reshape(squares, (dims(image)[0], *(2 * n for n in counts), *dims(filter)[3:]))
    return part(part(whole, 1, 0, height), 2, 0, width)
