"""The fast Fourier transform in element-wise ops, for devices that cannot call NumPy.

It avoids `_Contract`, which a device may compute with less precision than float32 has.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from thalweg._core.convert import convert
from thalweg._core.registry import raw
from thalweg._core.sizes import Dims, exact, product
from thalweg._core.tensor import Array, Tensor, dims, rank
from thalweg._ops.casting import cast
from thalweg._ops.complex_numbers import complex_type
from thalweg._ops.slicing import part

# Each stage is one pass over memory, with as many products for an element as its radix.
_RADICES = (8, 4, 2, 3, 5, 7, 11, 13)


def _roots(powers: Array, order: int) -> Array:
    """exp(-2πi powers / order). Whole quarter turns are taken out first, so they are exact."""
    quarters = (8 * powers + order) // (2 * order)
    rest = (4 * powers - quarters * order) / (4 * order)
    return np.exp(-2j * np.pi * rest) * np.array([1, -1j, -1, 1j])[quarters % 4]


def _radices(length: int) -> list[int]:
    """Their product falls short of a length that has a large prime factor."""
    found = []
    for radix in _RADICES:
        while length % radix == 0:
            found.append(radix)
            length //= radix
    return found


def _fitted(x: Tensor, sizes: Dims) -> Tensor:
    """`x`, cut short or extended with zeros along its last axes."""
    shape = (*dims(x)[: -len(sizes)], *sizes)
    layout = {"starts": (0,) * rank(x), "steps": (1,) * rank(x), "sizes": shape}
    return raw._Pad(x, convert(0, x.dtype), **layout)


def _stockham(rows: Tensor) -> Tensor:
    """Joins the transforms of interleaved subsequences, `radix` at a time, with no reordering."""
    count, length = dims(rows)
    x, done = rows, 1
    for radix in _radices(length):
        x = raw.Reshape(x, (count, 1, done, radix, length // (done * radix)))
        turns = np.arange(radix)
        if done > 1:
            twiddles = _roots(np.outer(np.arange(done), turns), done * radix)
            x = x * convert(twiddles[..., None], x.dtype)
        terms = [raw.Tile(part(x, 3, 0, 1), (1, radix, 1, 1, 1))]
        for at in range(1, radix):
            weights = _roots(at * turns, radix).reshape(radix, 1, 1, 1)
            terms.append(part(x, 3, at, 1) * convert(weights, x.dtype))
        x, done = reduce(raw.AddV2, terms), done * radix
    return raw.Reshape(x, (count, length))


def _bluestein(rows: Tensor) -> Tensor:
    """A transform of any length, as a convolution of a length that is a power of two."""
    length = dims(rows)[1]
    size = 1 << (2 * length - 2).bit_length()
    places = np.arange(length)
    chirp = _roots(places * places % (2 * length), 2 * length)
    response = np.zeros(size, complex)
    response[places] = response[-places] = chirp.conj()
    weights = convert(chirp, rows.dtype)
    spectrum = _stockham(_fitted(rows * weights, (size,)))
    filtered = spectrum * convert(np.fft.fft(response) / size, rows.dtype)
    convolved = raw.Conj(_stockham(raw.Conj(filtered)))
    return part(convolved, 1, 0, length) * weights


def _along(x: Tensor, axis: int) -> Tensor:
    order = list(range(rank(x)))
    order[axis], order[-1] = order[-1], order[axis]
    swapped = raw.Transpose(x, order)
    length = exact(dims(x)[axis])
    rows = raw.Reshape(swapped, (product(dims(swapped)[:-1]), length))
    method = _stockham if product(_radices(length)) == length else _bluestein
    return raw.Transpose(raw.Reshape(method(rows), dims(swapped)), order)


def forward(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce(_along, axes, x)


def inverse(x: Tensor, axes: Sequence[int]) -> Tensor:
    size = product(dims(x)[axis] for axis in axes)
    turned = forward(raw.Conj(x), axes)
    return raw.Complex(raw.Real(turned) / size, -raw.Imag(turned) / size)


def real_forward(signal: Tensor, lengths: Dims) -> Tensor:
    x = cast(_fitted(signal, lengths), complex_type(signal.dtype))
    half = _fitted(forward(x, [-1]), (lengths[-1] // 2 + 1,))
    return forward(half, range(-len(lengths), -1))


def real_inverse(spectrum: Tensor, lengths: Dims) -> Tensor:
    """A bin and its mirror image add up to twice the real part of either."""
    length = exact(lengths[-1])
    bins = np.arange(length // 2 + 1)
    half = _fitted(spectrum, (*lengths[:-1], len(bins)))
    half = inverse(half, range(-len(lengths), -1))
    is_mirrored = convert((bins > 0) & (2 * bins < length))
    real = raw.SelectV2(is_mirrored, 2 * raw.Real(half), raw.Real(half))
    imag = raw.SelectV2(is_mirrored, 2 * raw.Imag(half), 0)
    return raw.Real(inverse(_fitted(raw.Complex(real, imag), (length,)), [-1]))
