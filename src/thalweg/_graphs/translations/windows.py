"""Other forms of convolution and pooling, and ops on their data formats."""

from __future__ import annotations

from typing import Any

from thalweg._core.convert import convert
from thalweg._core.dtypes import int32
from thalweg._core.errors import invalid, refuse
from thalweg._core.registry import known, raw
from thalweg._core.sizes import Dims, product
from thalweg._core.tensor import Tensor, constant_value, rank
from thalweg._graphs.operations import translates
from thalweg._ops.arguments import require_choice, with_rank
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import dim_of, reshape_like, shape_of
from thalweg._ops.index_math import ensure, length, take


def _with_window_inputs(name: str) -> None:
    @translates(f"{name}V2")
    def pool(*inputs: Tensor, **attrs: Any) -> Tensor:
        *images, ksize, strides = inputs
        if constant_value(ksize) is None or constant_value(strides) is None:
            refuse(f"{name}V2", **{"ksize or strides, computed by the graph": True})
        return getattr(raw, name)(*images, ksize=known(ksize), strides=known(strides), **attrs)


for _name in ("MaxPool", "MaxPoolGrad", "MaxPoolGradGrad"):
    _with_window_inputs(_name)


@translates("Conv3DBackpropInput")
def to_input(input: Tensor, filter: Tensor, out_backprop: Tensor, **attrs: Any) -> Tensor:
    return raw.Conv3DBackpropInputV2(shape_of(input), filter, out_backprop, **attrs)


@translates("Conv3DBackpropFilter")
def to_filter(input: Tensor, filter: Tensor, out_backprop: Tensor, **attrs: Any) -> Tensor:
    return raw.Conv3DBackpropFilterV2(input, shape_of(filter), out_backprop, **attrs)


@translates("FusedPadConv2D")
def pad_and_convolve(
    input: Tensor, paddings: Tensor, filter: Tensor, *, mode: str, **attrs: Any
) -> Tensor:
    return raw.Conv2D(raw.MirrorPad(input, paddings, mode=mode), filter, **attrs)


@translates("FusedResizeAndPadConv2D")
def resize_and_convolve(
    input: Tensor,
    size: Tensor,
    paddings: Tensor,
    filter: Tensor,
    *,
    resize_align_corners: bool,
    **attrs: Any,
) -> Tensor:
    resized = raw.ResizeBilinear(input, size, align_corners=resize_align_corners)
    return pad_and_convolve(cast(resized, input.dtype), paddings, filter, **attrs)


@translates("Conv")
def convolve(
    input: Tensor,
    filter: Tensor,
    *,
    strides: Dims,
    padding: str,
    explicit_paddings: Dims,
    data_format: str,
    dilations: Dims,
    batch_dims: int,
    groups: int,
) -> Tensor:
    """Over one to three axes. The filter's shape already tells the number of groups."""
    require_choice("data_format", data_format, ("CHANNELS_FIRST", "CHANNELS_LAST"))
    require_choice("the length of strides", len(strides), (3, 4, 5))
    is_first, count = data_format == "CHANNELS_FIRST", len(strides) - 2
    input, dilations = with_rank(input, batch_dims + count + 1), dilations or (1,) * len(strides)
    channels = convert(dim_of(input, batch_dims if is_first else -1))
    ensure(
        raw.Equal(channels, groups * dim_of(filter, -2)),
        "`groups` does not fit the channels and the filter.",
    )
    sizes = [dim_of(input, axis) for axis in range(rank(input))]
    images = raw.Reshape(input, [product(sizes[:batch_dims]), *sizes[batch_dims:]])
    # One axis is two, of which the first has one element.
    at = 2 if is_first else 1
    if count == 1:
        images, filter = raw.ExpandDims(images, at), raw.ExpandDims(filter, 0)
        strides, dilations = ((*each[:at], 1, *each[at:]) for each in (strides, dilations))
        pads = explicit_paddings
        explicit_paddings = pads and (*pads[: 2 * at], 0, 0, *pads[2 * at :])
    space = "DHW" if count == 3 else "HW"
    attrs: dict[str, Any] = {"strides": strides, "dilations": dilations, "padding": padding}
    attrs["data_format"] = f"NC{space}" if is_first else f"N{space}C"
    if count == 3:
        refuse("Conv over three axes", explicit_paddings=bool(explicit_paddings))
        result = raw.Conv3D(images, filter, **attrs)
    else:
        result = raw.Conv2D(images, filter, explicit_paddings=explicit_paddings, **attrs)
    result = raw.Squeeze(result, squeeze_dims=(at,)) if count == 1 else result
    return raw.Reshape(
        result, [*sizes[:batch_dims], *(dim_of(result, axis) for axis in range(1, count + 2))]
    )


def _places(letters: str, among: str) -> list[int]:
    if sorted(letters) != sorted(set(among)) or len(letters) != len(among):
        raise invalid("`src_format` and `dst_format` must be permutations of each other.")
    return [among.index(letter) for letter in letters]


@translates("DataFormatDimMap")
def map_axes(x: Tensor, *, src_format: str, dst_format: str) -> Tensor:
    return take(convert(_places(src_format, dst_format), x.dtype), x % len(src_format))


@translates("DataFormatVecPermute")
def permute_rows(x: Tensor, *, src_format: str, dst_format: str) -> Tensor:
    """`x` has a row for each axis, or only for the spatial ones."""
    every = _places(dst_format, src_format)
    spatial = _places(
        *(text.replace("N", "").replace("C", "") for text in (dst_format, src_format))
    )
    count = length(x)
    is_spatial = raw.Equal(count, len(spatial))
    ensure(
        is_spatial | raw.Equal(count, len(every)),
        f"`x` must have {len(spatial)} or {len(every)} rows.",
    )
    order = raw.SelectV2(is_spatial, convert(spatial + [0] * (len(every) - len(spatial))), every)
    return reshape_like(take(x, order[: cast(count, int32)]), x)
