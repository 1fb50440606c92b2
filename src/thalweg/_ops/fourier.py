"""Fourier transforms over the last one, two or three axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thalweg._core.dtypes import COMPLEX, DType, float32, float64, int32
from thalweg._core.errors import invalid
from thalweg._core.registry import Call, Op, host, raw
from thalweg._core.sizes import Dim, Dims, exact, less, merge, same, show
from thalweg._core.tensor import Array, EagerTensor, Tensor, dims, rank
from thalweg._ops import butterflies
from thalweg._ops.casting import cast
from thalweg._ops.complex_numbers import complex_type
from thalweg._ops.creation import zeros
from thalweg._ops.elementwise import dim_of
from thalweg._ops.shape import as_shape

# What an op's name ends with, by the number of axes.
SUFFIXES = {1: "", 2: "2D", 3: "3D"}


def last_dims(x: Tensor, count: int) -> list[Any]:
    return [dim_of(x, axis) for axis in range(-count, 0)]


def resized(x: Tensor, sizes: Sequence[Any]) -> Tensor:
    """Cuts the last axes short, or extends them with zeros, until they have these sizes."""
    if all(isinstance(size, int) for size in sizes) and x.shape[-len(sizes) :] == sizes:
        return x
    cut = x[(..., *(slice(size) for size in sizes))]
    ends = [[0, size - kept] for size, kept in zip(sizes, last_dims(cut, len(sizes)), strict=True)]
    return raw.Pad(cut, raw.Pad(ends, [[raw.Rank(x) - len(sizes), 0], [0, 0]]))


def _batch_dims(input: Tensor, count: int) -> Dims:
    if rank(input) < count:
        raise invalid(f"the input needs a rank of {count} or more, not {show(dims(input))}.")
    return dims(input)[:-count]


def _transformed(
    function: Callable[..., Array], input: Tensor, lengths: Dims, shape: Dims, dtype: DType
) -> Tensor:
    if 0 in shape:
        return EagerTensor(np.zeros(shape, dtype._numpy), dtype)
    with np.errstate(all="ignore"):
        result = function(np.asarray(input), lengths, range(-len(lengths), 0))
    return EagerTensor(np.ascontiguousarray(result, dtype._numpy), dtype)


def _complex_op(
    name: str, count: int, function: Callable[..., Array], in_ops: Callable[..., Tensor]
) -> Op:
    @host(name + SUFFIXES[count], types=COMPLEX)
    def op(input: Tensor) -> Tensor:
        return _transformed(function, input, dims(input)[-count:], shape(input), input.dtype)

    @op.shape
    def shape(input: Tensor) -> Dims:
        return _batch_dims(input, count) + dims(input)[-count:]

    @op.decomposition
    def decomposition(input: Tensor) -> Tensor:
        return input if 0 in shape(input) else in_ops(input, range(-count, 0))

    return op


def _define_complex_pair(count: int) -> None:
    forward = _complex_op("FFT", count, np.fft.fftn, butterflies.forward)
    inverse = _complex_op("IFFT", count, np.fft.ifftn, butterflies.inverse)

    def size(g: Tensor) -> Tensor:
        return cast(raw.Prod(last_dims(g, count), 0), g.dtype)

    forward.gradient(lambda call, g: [inverse(g) * size(g)])
    inverse.gradient(lambda call, g: [forward(g) / size(g)])


def _bin_count(length: Dim) -> Dim:
    """A real signal's spectrum is symmetric, so only half of its last axis is kept."""
    return 0 if same(length, 0) else length // 2 + 1


def _real_op(name: str, count: int, *, is_forward: bool) -> Op:
    def result_type(dtype: DType) -> DType:
        return complex_type(dtype) if is_forward else dtype.real_dtype

    @host(
        name + SUFFIXES[count],
        types={float32, float64} if is_forward else COMPLEX,
        static=("fft_length",),
        returns=result_type,
    )
    def op(input: Tensor, fft_length: Dims) -> Tensor:
        function: Any = np.fft.rfftn if is_forward else np.fft.irfftn
        result_dims = shape(input, fft_length)
        return _transformed(function, input, fft_length, result_dims, result_type(input.dtype))

    @op.shape
    def shape(input: Tensor, fft_length: Dims) -> Dims:
        batch, signal = _batch_dims(input, count), as_shape(fft_length)
        merge((len(signal),), (count,), "the size of `fft_length` and the number of axes")
        spectrum = (*signal[:-1], _bin_count(signal[-1]))
        needed, result = (signal, spectrum) if is_forward else (spectrum, signal)
        if any(map(less, dims(input)[-count:], needed)):
            raise invalid(f"{show(dims(input))} is too short for the fft_length {show(signal)}.")
        return batch + result

    @op.decomposition
    def decomposition(input: Tensor, fft_length: Dims) -> Tensor:
        result_dims = shape(input, fft_length)
        if any(same(size, 0) for size in result_dims):
            return zeros(result_dims, result_type(input.dtype))
        in_ops = butterflies.real_forward if is_forward else butterflies.real_inverse
        return in_ops(input, tuple(map(exact, fft_length)))

    return op


def _bin_weights(fft_length: Any, spectrum: Tensor) -> Tensor:
    """The transform's size, over the number of frequencies that each bin stands for."""
    lengths = raw.Cast(fft_length, DstT=int32)
    bins = raw.Range(0, dim_of(spectrum, -1), 1)
    is_mirrored = (bins > 0) & (2 * bins < lengths[-1])
    return cast(raw.Prod(lengths, 0), spectrum.dtype) / (1 + cast(is_mirrored, spectrum.dtype))


def _define_real_pair(count: int) -> None:
    forward = _real_op("RFFT", count, is_forward=True)
    inverse = _real_op("IRFFT", count, is_forward=False)

    @forward.gradient
    def forward_gradient(call: Call, g: Tensor) -> list[Tensor]:
        signal, lengths = call.inputs
        return [resized(inverse(g * _bin_weights(lengths, g), lengths), last_dims(signal, count))]

    @inverse.gradient
    def inverse_gradient(call: Call, g: Tensor) -> list[Tensor]:
        spectrum, lengths = call.inputs
        bins = forward(g, lengths)
        return [resized(bins / _bin_weights(lengths, bins), last_dims(spectrum, count))]


for _count in SUFFIXES:
    _define_complex_pair(_count)
    _define_real_pair(_count)
