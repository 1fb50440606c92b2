"""Fourier transforms."""

from __future__ import annotations

from functools import partial

import thalweg as tf
from thalweg._conformance.case import WIDE, Row, Table
from thalweg._conformance.inputs import FEW, values
from thalweg._core.dtypes import COMPLEX

_SINGLE_COMPLEX = {tf.complex64}
_SHAPES = {"": (3, 24), "2d": (2, 6, 16), "3d": (2, 3, 5, 8)}

TABLE: Table = {
    **{
        f"{name}{rank}".upper(): Row(
            getattr(tf.signal, name + rank),
            values(*shape),
            types=WIDE if name == "rfft" else COMPLEX,
            # TensorFlow has no gradient for real transforms of three axes.
            gradient=not (rank == "3d" and "r" in name),
            slack=2,
        )
        for name in ("fft", "ifft", "rfft", "irfft")
        for rank, shape in _SHAPES.items()
    },
    **{
        f"FFT.{length}": Row(tf.signal.fft, values(2, length), types=_SINGLE_COMPLEX, slack=2)
        for length in (1, 2, 7, 64, 257, 1000, 1025, 4096)
    },
    "FFT.empty": Row(tf.signal.fft, values(0, 8), types=_SINGLE_COMPLEX),
    "FFT.unknown_batch": Row(tf.signal.fft, values(FEW, 32), types=_SINGLE_COMPLEX),
    "RFFT.padded": Row(partial(tf.signal.rfft, fft_length=[64]), values(3, 37)),
    "RFFT.cropped": Row(partial(tf.signal.rfft, fft_length=[15]), values(3, 37), gradient=False),
    "IRFFT.odd": Row(
        partial(tf.signal.irfft, fft_length=[33]), values(3, 17), types=_SINGLE_COMPLEX
    ),
    "stft": Row(lambda x: tf.signal.stft(x, 64, 24), values(2, 1025), slack=2),
    "dct": Row(tf.signal.dct, values(3, 33), slack=2),
}
