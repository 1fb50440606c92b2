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
_GRADIENT_LABELS = {"left": "nxyuvgf", "right": "uvcgf", "result": "nxygc"}
# The saving goes with the product of the channel counts, and the transforms' cost with their sum.
# That cost is higher once the transformed tiles do not fit the cache.
_MIN_RATIO, _MIN_UNCACHED_RATIO = 24, 40
_CACHED_ELEMENTS = 1 << 22
# With fewer tiles the larger filter costs too much, the more so if each call must make it.
_MIN_TILES, _MIN_TILES_PER_CALL = 32, 256
# No sum of products of smaller numbers overflows.
_LARGE = 2.0**48


def is_worthwhile(
    windows: Step | None, filter: Tensor, labels: dict[str, str], *, is_steady: bool
) -> bool:
    if not windows or windows.op is not raw._Windows or labels not in (_LABELS, _GRADIENT_LABELS):
        return False
    geometry = [windows.attrs[name] for name in ("sizes", "strides", "dilations")]
    if geometry != [(3, 3), (1, 1), (1, 1)] or filter.dtype is not dtypes.float32:
        return False
    batch, *counts = dims(windows.outputs[0])[:3]
    tiles = example(batch * product(ceil_divide(count, 2) for count in counts))
    inputs, groups, outputs = map(example, dims(filter)[2:])
    is_cached = 16 * tiles * groups * (inputs + outputs) <= _CACHED_ELEMENTS
    ratio = _MIN_RATIO if is_cached else _MIN_UNCACHED_RATIO
    has_tiles = tiles >= (_MIN_TILES if is_steady else _MIN_TILES_PER_CALL)
    return has_tiles and inputs * outputs >= ratio * (inputs + outputs) > 0


def convolve(builder: Builder, windows: Step, filter: Tensor, labels: dict[str, str]) -> Tensor:
    """An infinite term would cancel to NaN here, so a check leaves such a call to the host."""
    if labels == _GRADIENT_LABELS:
        filter = raw.Transpose(filter, (0, 1, 4, 3, 2))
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
