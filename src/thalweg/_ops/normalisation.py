"""Normalising across neighbouring channels, and across a batch."""

from __future__ import annotations

from typing import Any

from thalweg._core.convert import convert
from thalweg._core.dtypes import FLOATS, float32
from thalweg._core.errors import invalid
from thalweg._core.registry import composite, raw
from thalweg._core.sizes import product, show
from thalweg._core.tensor import Tensor, dims, rank
from thalweg._ops.arguments import checked_dims
from thalweg._ops.casting import cast, widen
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
        if rank(x) != len(data_format):
            raise invalid(f"the shape {show(dims(x))} does not have the format {data_format}.")
        channel_axis = data_format.index("C")
        for label, tensor in (("scale", scale), ("offset", offset)):
            checked_dims(tensor, label, (dims(x)[channel_axis],))
        others = [axis for axis in range(rank(x)) if axis != channel_axis]

        def per_channel(values: Tensor) -> Tensor:
            return raw.Reshape(
                values, [dim_of(x, channel_axis), *[1] * (rank(x) - 1 - channel_axis)]
            )

        def running(old: Tensor, new: Tensor) -> Any:
            share = exponential_avg_factor
            return new if share == 1 else (1 - share) * old + share * new

        values, used_mean, used_variance = cast(x, float32), mean, variance
        if is_training:
            used_mean = raw.Mean(values, others)
            used_variance = raw.Mean(raw.Square(values - per_channel(used_mean)), others)
            count = cast(convert(product(dim_of(x, axis) for axis in others)), float32)
            unbiased = used_variance * (count / raw.Maximum(count - 1, 1))
            mean, variance = running(mean, used_mean), running(variance, unbiased)
        factor = per_channel(scale * raw.Rsqrt(used_variance + epsilon))
        y = (values - per_channel(used_mean)) * factor + per_channel(offset)
        spare = [convert(0.0)] * spare_results
        return [cast(y, x.dtype), mean, variance, used_mean, used_variance, *spare]


_define_batch_norm("FusedBatchNorm", 0)
_define_batch_norm("FusedBatchNormV2", 0)
_define_batch_norm("FusedBatchNormV3", 1)
