"""FarmHash's 64-bit fingerprint (Geoff Pike, 2014), whose values are fixed for good.

Its bindings on PyPI lack wheels for current Pythons, and Thalweg installs without a C compiler.
Only the low 64 bits of a number count, so sums are masked just before they are shifted right.
"""

from __future__ import annotations

from struct import iter_unpack, unpack, unpack_from

MASK = 2**64 - 1
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_SEED = 81


def _rotated(word: int, bits: int) -> int:
    word &= MASK
    return word >> bits | word << 64 - bits


def _mixed(word: int) -> int:
    word &= MASK
    return word ^ word >> 47


def _pair(first: int, second: int, multiplier: int) -> int:
    inner = _mixed((first ^ second) * multiplier)
    return _mixed((second ^ inner) * multiplier) * multiplier & MASK


def _quad(a: int, b: int, c: int, d: int, offset: int) -> tuple[int, int]:
    """Folds four words into the arguments of `_pair`."""
    return _rotated(a + b, 43) + _rotated(c, 30) + d, a + _rotated(b + offset, 18) + c


def fingerprint64(data: bytes) -> int:
    size = len(data)
    multiplier = _K2 + 2 * size
    if size > 64:
        return _long_fingerprint(data)
    if size > 16:
        return _medium_fingerprint(data, multiplier)
    if size >= 8:
        head, tail = unpack("<QQ", data[:8] + data[-8:])
        head += _K2
        first = _rotated(tail, 37) * multiplier + head
        return _pair(first, (_rotated(head, 25) + tail) * multiplier, multiplier)
    if size >= 4:
        head, tail = unpack("<II", data[:4] + data[-4:])
        return _pair(size + (head << 3), tail, multiplier)
    if size:
        head, tail = data[0] + (data[size // 2] << 8), size + (data[-1] << 2)
        return _mixed(head * _K2 ^ tail * _K0) * _K2 & MASK
    return _K2


def _medium_fingerprint(data: bytes, multiplier: int) -> int:
    a, b, d, c = unpack("<4Q", data[:16] + data[-16:])
    a *= _K1 if len(data) <= 32 else _K2
    y, z = _quad(a, b, c * multiplier, d * _K2, _K2)
    z = _pair(y, z, multiplier)
    if len(data) <= 32:
        return z
    e, f, g, h = unpack("<4Q", data[16:32] + data[-32:-16])
    return _pair(
        *_quad(e * multiplier, f, (y + g) * multiplier, (z + h) * multiplier, a), multiplier
    )


def _weak_pair(words: tuple[int, ...], a: int, b: int) -> tuple[int, int]:
    a += words[0]
    b = _rotated(b + a + words[3], 21)
    total = a + words[1] + words[2]
    return total + words[3], b + _rotated(total, 44) + a


def _long_fingerprint(data: bytes) -> int:
    y = _SEED * _K1 + 113
    z = _mixed(y * _K2 + 113) * _K2
    x = _SEED * _K2 + unpack_from("<Q", data)[0]
    v0 = v1 = w0 = w1 = 0
    multiplier, weight = _K1, 1
    # The last block is the last 64 bytes, which may overlap the block before.
    whole_blocks, rest = divmod(len(data) - 1, 64)
    for at, words in enumerate(iter_unpack("<8Q", data[: 64 * whole_blocks] + data[-64:])):
        if at == whole_blocks:
            multiplier, weight = _K1 + 2 * (z & 0xFF), 9
            v0 += w0 + rest
            w0 += rest + v0
        x = (_rotated(x + y + v0 + words[1], 37) * multiplier ^ w1 * weight) & MASK
        y = (_rotated(y + v1 + words[6], 42) * multiplier + v0 * weight + words[5]) & MASK
        z = _rotated(z + w0, 33) * multiplier & MASK
        v0, v1 = _weak_pair(words[:4], v1 * multiplier & MASK, x + w0)
        w0, w1 = _weak_pair(words[4:], (z + w1) & MASK, y + words[2])
        x, z = z, x
    first = _pair(v0, w0, multiplier) + _mixed(y) * _K0 + z
    return _pair(first, _pair(v1, w1, multiplier) + x, multiplier)
