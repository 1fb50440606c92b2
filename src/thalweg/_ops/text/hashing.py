"""Hashes that never change, since saved models depend on their values."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence

import numpy as np

from thalweg._core.dtypes import BOOLEAN, NUMBERS, int64, string, uint8
from thalweg._core.errors import invalid
from thalweg._core.registry import host
from thalweg._core.sizes import UNKNOWN, Dims, product
from thalweg._core.tensor import Array, EagerTensor, Tensor
from thalweg._ops.arguments import require_choice
from thalweg._ops.text.elements import STRINGS, each_element, mapped, scalar
from thalweg._ops.text.farm_hash import MASK, fingerprint64

DEFAULT_KEY = 0xDECAFCAFFE
_MULTIPLIER = 0xC6A4A7935BD1E995


def murmur_hash(text: bytes) -> int:
    """MurmurHash64A."""
    whole = len(text) // 8 * 8
    state = DEFAULT_KEY ^ (len(text) * _MULTIPLIER & MASK)
    for (word,) in struct.iter_unpack("<Q", text[:whole]):
        word = word * _MULTIPLIER & MASK
        state = (state ^ (word ^ word >> 47) * _MULTIPLIER) * _MULTIPLIER & MASK
    if whole < len(text):
        state = (state ^ int.from_bytes(text[whole:], "little")) * _MULTIPLIER & MASK
    state = (state ^ state >> 47) * _MULTIPLIER & MASK
    return state ^ state >> 47


def combined(first: Array, second: Array) -> Array:
    """One fingerprint for each pair of them, in arrays of uint64."""

    def mixed(words: Array) -> Array:
        return words ^ (words >> 47)

    multiplier = np.uint64(_MULTIPLIER)
    state = first ^ multiplier ^ (mixed(second * multiplier) * multiplier)
    return mixed(mixed(state * multiplier) * multiplier)


def _buckets(hash_of: Callable[[bytes], int], input: Tensor, num_buckets: int) -> Tensor:
    count = int(num_buckets)
    if not 1 <= count <= int64.max:
        raise invalid(f"`num_buckets` must be a positive int64, but is {num_buckets}.")
    return mapped(lambda text: hash_of(text) % count, input, int64)


@each_element("StringToHashBucket", returns=int64)
def to_hash_bucket(string_tensor: Tensor, *, num_buckets: int) -> Tensor:
    return _buckets(murmur_hash, string_tensor, num_buckets)


@each_element("StringToHashBucketFast", returns=int64)
def to_hash_bucket_fast(input: Tensor, *, num_buckets: int) -> Tensor:
    return _buckets(fingerprint64, input, num_buckets)


def strong_hasher(key: Sequence[int]) -> Callable[[bytes], int]:
    from siphash24 import siphash24

    if len(key) != 2:
        raise invalid(f"`key` must have 2 elements, but has {len(key)}.")
    secret = struct.pack("<QQ", *(int(half) & MASK for half in key))
    return lambda text: siphash24(text, key=secret).intdigest() & MASK


@each_element("StringToHashBucketStrong", returns=int64)
def to_hash_bucket_strong(input: Tensor, *, num_buckets: int, key: Sequence[int]) -> Tensor:
    return _buckets(strong_hasher(key), input, num_buckets)


@host("Fingerprint", types=NUMBERS | BOOLEAN | STRINGS, own={"method": STRINGS}, returns=uint8)
def fingerprint(data: EagerTensor, method: Tensor) -> Tensor:
    require_choice("method", scalar(method, "method"), [b"farmhash64"])
    shape = _fingerprint_shape(data, method)

    def digest(text: bytes) -> bytes:
        return fingerprint64(text).to_bytes(8, "little")

    def contents(row: Array) -> bytes:
        if data.dtype is not string:
            return row.tobytes()
        return row[0] if len(row) == 1 else b"".join(map(digest, row))

    rows = data._value.reshape(shape[0], product(data._value.shape[1:]))
    digests = bytearray().join(digest(contents(row)) for row in rows)
    return EagerTensor(np.frombuffer(digests, np.uint8).reshape(shape), uint8)


@fingerprint.shape
def _fingerprint_shape(data: Tensor, method: Tensor) -> Dims:
    if data._dims == ():
        raise invalid("`data` must have at least one dimension, but is a scalar.")
    return (UNKNOWN if data._dims is None else data._dims[0], 8)


fingerprint.without_gradient()
