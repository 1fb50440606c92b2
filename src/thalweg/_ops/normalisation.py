"""Normalising across neighbouring channels, and across a batch."""

from __future__ import annotations

from typing import Any

from thalweg._core.convert import convert
from thalweg._core.dtypes import FLOATS, float32
from thalweg._core.errors import invalid
from thalweg._core.registry import composite, raw
from thalweg._core.sizes import product, show
from thalweg._core.tensor import Tensor, dims, rank
from thalweg._ops.arguments import checked_dims, ranked_dims, require_choice
from thalweg._ops.casting import cast, widen
from thalweg._ops.creation import zeros
from thalweg._ops.elementwise import dim_of, shape_of


@composite("LRN", types=FLOATS)
def local_response_normalisation(
    input: Tensor, *, depth_radius: int = 5, bias: float = 1, alpha: float = 1, beta: float = 0.5
) -> Tensor:
    if rank(input) != 4 or depth_radius < 0:
        raise invalid(
            f"need 4 dimensions and a radius of at least 0, not {show(dims(input))} and "
            f"{depth_radius}."
        )
    x = widen(input)
    squares = raw.Pad(x * x, [[0, 0]] * 3 + [[depth_radius] * 2])
    starts = range(2 * depth_radius + 1)
    total = raw.AddN([raw.Slice(squares, [0, 0, 0, start], shape_of(x)) for start in starts])
    return cast(x * (bias + alpha * total) ** -beta, input.dtype)


class _Channels:
    """Where the channels of a batch lie, and the other axes, over which statistics are taken."""

    def __init__(self, x: Tensor, data_format: str) -> None:
        require_choice("data_format", data_format, ("NHWC", "NCHW", "NDHWC", "NCDHW"))
        self.x, self.axis = x, data_format.index("C")
        self.dims = ranked_dims(x, "x", len(data_format))
        self.others = [axis for axis in range(len(self.dims)) if axis != self.axis]

    def spread(self, values: Tensor, name: str) -> Tensor:
        """A value for each channel, ready to broadcast against the batch."""
        checked_dims(values, name, (self.dims[self.axis],))
        trailing = [1] * (len(self.dims) - 1 - self.axis)
        return raw.Reshape(values, [dim_of(self.x, self.axis), *trailing])

    def samples(self) -> Tensor:
        """How many values each channel has."""
        return cast(convert(product(dim_of(self.x, axis) for axis in self.others)), float32)


def _define_batch_norm(name: str, spare_results: int) -> None:
    statistics = dict.fromkeys(("scale", "offset", "mean", "variance"), (float32,))

    @composite(name, own=statistics, types=FLOATS, returns=(None, *[float32] * (4 + spare_results)))
    def op(
        x: Tensor,
        scale: Tensor,
        offset: Tensor,
        mean: Tensor,
        variance: Tensor,
        *,
        epsilon: float = 1e-4,
        exponential_avg_factor: float = 1.0,
        data_format: str = "NHWC",
        is_training: bool = True,
    ) -> list[Tensor]:
        """The result, the running mean and variance, and the mean and variance that were used."""
        channels = _Channels(x, data_format)
        checked_dims(scale, "scale", (channels.dims[channels.axis],))

        def running(old: Tensor, new: Tensor) -> Any:
            share = exponential_avg_factor
            return new if share == 1 else (1 - share) * old + share * new

        values, used_mean, used_variance = cast(x, float32), mean, variance
        if is_training:
            used_mean = raw.Mean(values, channels.others)
            squares = raw.Square(values - channels.spread(used_mean, "mean"))
            used_variance, count = raw.Mean(squares, channels.others), channels.samples()
            unbiased = used_variance * (count / raw.Maximum(count - 1, 1))
            mean, variance = running(mean, used_mean), running(variance, unbiased)
        factor = channels.spread(scale * raw.Rsqrt(used_variance + epsilon), "variance")
        centred = values - channels.spread(used_mean, "mean")
        y = centred * factor + channels.spread(offset, "offset")
        spare = [convert(0.0)] * spare_results
        return [cast(y, x.dtype), mean, variance, used_mean, used_variance, *spare]


_define_batch_norm("FusedBatchNorm", 0)
_define_batch_norm("FusedBatchNormV2", 0)
_define_batch_norm("FusedBatchNormV3", 1)


def _batch_norm_gradients(
    g: Tensor,
    x: Tensor,
    scale: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-4,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> list[Tensor]:
    """`mean` and `variance` are those that the forward op used, and left in its reserve spaces."""
    channels = _Channels(x, data_format)
    checked_dims(g, "y_backprop", channels.dims)
    g = cast(g, float32)
    factor = channels.spread(raw.Rsqrt(variance + epsilon), "reserve_space_2")
    normal = (cast(x, float32) - channels.spread(mean, "reserve_space_1")) * factor
    for_scale, for_offset = raw.Sum(g * normal, channels.others), raw.Sum(g, channels.others)
    if is_training:
        count = channels.samples()
        g -= channels.spread(for_offset / count, "offset")
        g -= normal * channels.spread(for_scale / count, "scale")
    for_x, unused = g * factor * channels.spread(scale, "scale"), zeros((0,), float32)
    return [cast(for_x, x.dtype), for_scale, for_offset, unused, unused]


def _define_batch_norm_gradient(name: str, reserves: int) -> None:
    statistics = ("scale", *(f"reserve_space_{number + 1}" for number in range(reserves)))

    @composite(
        name,
        inputs=("y_backprop", "x", *statistics),
        own=dict.fromkeys(statistics, (float32,)),
        types=FLOATS,
        returns=(None, *[float32] * 4),
    )
    def op(*inputs: Tensor, **attrs: Any) -> list[Tensor]:
        return _batch_norm_gradients(*inputs[:5], **attrs)


_define_batch_norm_gradient("FusedBatchNormGrad", 2)
_define_batch_norm_gradient("FusedBatchNormGradV2", 2)
_define_batch_norm_gradient("FusedBatchNormGradV3", 3)
