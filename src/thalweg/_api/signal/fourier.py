"""Fourier transforms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from thalweg._api.activations import along
from thalweg._api.exports import export, export_function
from thalweg._core.convert import convert
from thalweg._core.dtypes import complex64, float32, float64, int32
from thalweg._core.registry import known, raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import dim_of
from thalweg._ops.fourier import SUFFIXES, last_dims, resized


def _lengths(fft_length: Any, count: int) -> list[Any]:
    lengths = cast(convert(fft_length), int32)
    if not lengths.shape.is_compatible_with([count]):
        raise ValueError(f"`fft_length` must be a list of {count}, but has shape {lengths.shape}.")
    return raw.Unpack(lengths, num=count)


def real_transform(input: Any, fft_length: Any = None, count: int = 1) -> Tensor:
    signal = convert(input, hint=float32)
    if signal.dtype not in (float32, float64):
        raise ValueError(f"A real FFT needs float32 or float64, but got {signal.dtype.name}.")
    signal.shape.with_rank_at_least(count)
    lengths = last_dims(signal, count) if fft_length is None else _lengths(fft_length, count)
    return getattr(raw, "RFFT" + SUFFIXES[count])(resized(signal, lengths), lengths)


def inverse_real_transform(input: Any, fft_length: Any = None, count: int = 1) -> Tensor:
    """Without `fft_length`, the signal's last axis is taken to have an even length."""
    spectrum = convert(input, hint=complex64)
    if not spectrum.dtype.is_complex:
        raise ValueError(f"An inverse real FFT needs complex input, not {spectrum.dtype.name}.")
    spectrum.shape.with_rank_at_least(count)
    if fft_length is None:
        *others, bins = last_dims(spectrum, count)
        lengths = [*others, raw.Maximum(2 * (bins - 1), 0)]
    else:
        lengths = _lengths(fft_length, count)
        spectrum = resized(spectrum, [*lengths[:-1], lengths[-1] // 2 + 1])
    return getattr(raw, "IRFFT" + SUFFIXES[count])(spectrum, lengths)


def _export_pair(prefix: str, count: int, transform: Callable[..., Tensor]) -> None:
    op_name = f"{prefix}fft{SUFFIXES[count]}".upper()

    def of_complex(input: Any, name: Any = None) -> Tensor:
        return getattr(raw, op_name)(convert(input, hint=complex64))

    def of_real(input_tensor: Any, fft_length: Any = None, name: Any = None) -> Tensor:
        return transform(input_tensor, fft_length, count)

    export_function(of_complex, f"signal.{op_name.lower()}")
    export_function(of_real, f"signal.{prefix}rfft{SUFFIXES[count].lower()}")


for _count in SUFFIXES:
    _export_pair("", _count, real_transform)
    _export_pair("i", _count, inverse_real_transform)


def _axes(x: Tensor, axes: Any, count: int | None = None) -> list[int]:
    """By default the last `count` axes, or all of them."""
    if axes is None:
        return list(range(-(len(x.shape) if count is None else count), 0))
    return list(np.ravel(known(axes)).tolist())


def _axis_by_axis(
    x: Tensor, fft_length: Any, axes: Any, norm: Any, *, is_inverse: bool, is_real: bool
) -> Tensor:
    """Of a real transform's axes, the last is the one that is halved."""
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f"`norm` must be 'backward', 'ortho' or 'forward', but is {norm!r}.")
    axes = _axes(x, axes, None if fft_length is None else len(fft_length))
    if fft_length is None:
        lengths = [dim_of(x, axis) for axis in axes]
        if is_real and is_inverse:
            lengths[-1] = 2 * (lengths[-1] - 1)
    else:
        lengths = _lengths(fft_length, len(axes))
    complex_op = raw.IFFT if is_inverse else raw.FFT
    steps: list[Any] = [lambda y, size=size: complex_op(resized(y, [size])) for size in lengths]
    if is_real:
        transform = inverse_real_transform if is_inverse else real_transform
        steps[-1] = lambda y: transform(y, lengths[-1:])
    plan = list(zip(axes, steps, strict=True))
    for axis, step in plan if is_inverse else reversed(plan):
        x = along(axis, step, x)
    if norm in (None, "backward"):
        return x
    size = cast(raw.Prod(lengths, 0), x.dtype.real_dtype)
    scale = cast(raw.Sqrt(size) if norm == "ortho" else size, x.dtype)
    return x * scale if is_inverse else x / scale


def _export_any_rank(name: str) -> None:
    kind = {"is_inverse": name.startswith("i"), "is_real": "rfft" in name}
    hint = float32 if name == "rfftnd" else complex64

    def transform(
        input_tensor: Any,
        fft_length: Any = None,
        axes: Any = None,
        norm: Any = None,
        name: Any = None,
    ) -> Tensor:
        return _axis_by_axis(convert(input_tensor, hint=hint), fft_length, axes, norm, **kind)

    export_function(transform, f"signal.{name}", name)


for _name in ("fftnd", "ifftnd", "rfftnd", "irfftnd"):
    _export_any_rank(_name)


def _rolled_halfway(x: Tensor, axes: Any, direction: int) -> Tensor:
    axes = _axes(x, axes)
    return raw.Roll(x, [direction * (dim_of(x, axis) // 2) for axis in axes], axes) if axes else x


@export("signal.fftshift")
def fftshift(x: Any, axes: Any = None, name: Any = None) -> Tensor:
    """Moves frequency zero to the middle."""
    return _rolled_halfway(convert(x), axes, 1)


@export("signal.ifftshift")
def ifftshift(x: Any, axes: Any = None, name: Any = None) -> Tensor:
    return _rolled_halfway(convert(x), axes, -1)
