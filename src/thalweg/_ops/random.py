"""Random numbers as pure functions of a key and a counter, by the Philox 4x32-10 generator."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from thalweg._core import dtypes, kernel
from thalweg._core.convert import convert
from thalweg._core.dtypes import FLOATS, INDICES, DType, float32, float64, uint32, uint64
from thalweg._core.errors import invalid
from thalweg._core.registry import composite, host, primitive, raw
from thalweg._core.sizes import Dim, Dims, ceil_divide, exact, merge, product, same
from thalweg._core.tensor import Array, Tensor, dims
from thalweg._ops.casting import cast
from thalweg._ops.checks import require
from thalweg._ops.creation import positions, zeros
from thalweg._ops.iteration import everywhere, until
from thalweg._ops.shape import as_shape
from thalweg._ops.slicing import part

PHILOX = 1
# TensorFlow's graphs ask for this, which means Philox outside of XLA.
_AUTO_SELECT = 3
# A call reserves this many blocks of the stream for each number that it draws.
BLOCKS_PER_NUMBER = 256
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_SEED_KEY = 0x02461E29_3EC8F720
_WORD = 0xFFFFFFFF
# The stretch of the stream that is set aside for one truncated normal number.
_WORDS_PER_TRUNCATED = 256
_MANTISSA_BITS = {dtypes.float16: 10, dtypes.bfloat16: 7, float32: 23, float64: 52}


def _philox(apply: Callable[..., Any], key: Any, low: Any, high: Any, block: Any) -> list[Any]:
    """The four words of block number `block` after the counter `(low, high)`.

    Everything is uint64. `apply(name, x, y)` is an element-wise primitive, on arrays or on IR.
    """

    def halves(value: Any) -> list[Any]:
        return [apply("BitwiseAnd", value, _WORD), apply("RightShift", value, 32)]

    place = apply("AddV2", low, block)
    words = halves(place) + halves(apply("AddV2", high, apply("Less", place, low)))
    keys = halves(key)
    for _ in range(10):
        low0, high0 = halves(apply("Mul", words[0], _MULTIPLIERS[0]))
        low1, high1 = halves(apply("Mul", words[2], _MULTIPLIERS[1]))
        first = apply("BitwiseXor", apply("BitwiseXor", high1, words[1]), keys[0])
        third = apply("BitwiseXor", apply("BitwiseXor", high0, words[3]), keys[1])
        words = [first, low1, third, low0]
        stepped = [apply("AddV2", *pair) for pair in zip(keys, _KEY_STEPS, strict=True)]
        keys = [apply("BitwiseAnd", half, _WORD) for half in stepped]
    return words


_UFUNCS = {
    "AddV2": np.add,
    "Mul": np.multiply,
    "Less": np.less,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseXor": np.bitwise_xor,
    "RightShift": np.right_shift,
}


def _blocks(key: Array, counter: Array, numbers: Array) -> Array:
    state = key[0], counter[0], counter[1], numbers.astype(np.uint64)
    return np.stack(_philox(lambda name, x, y: _UFUNCS[name](x, y), *state), 1)


@primitive("_RandomBits", types={uint64}, returns=uint32)
def random_bits(key: Array, counter: Array, *, blocks: Dim, stride: int = 1) -> Array:
    return _blocks(key, counter, np.arange(blocks) * stride)


random_bits.shape(lambda key, counter, blocks, stride: (blocks, 4))


@random_bits.lowering
def _lower_random_bits(
    at: kernel.Element, key: kernel.Operand, counter: kernel.Operand, *, blocks: Dim, stride: int
) -> kernel.Update:
    def apply(name: str, x: kernel.Expr, y: Any) -> kernel.Expr:
        y = kernel.constant(y, uint64) if isinstance(y, int) else y
        dtype = dtypes.bool_ if name == "Less" else uint64
        return kernel.cast(kernel.compute(name, x, y, dtype=dtype), uint64)

    def build(result: Callable[..., kernel.Load]) -> kernel.Kernel:
        axes, (block,) = kernel.new_axes([blocks])
        number = kernel.cast(kernel.index_value(block * stride), uint64)
        words = _philox(apply, key([0]), counter([0]), counter([1]), number)
        stores = [
            kernel.Store(result(4 * block + place), kernel.cast(word, uint32))
            for place, word in enumerate(words)
        ]
        return kernel.Kernel(axes, tuple(stores))

    return kernel.Update(build)


def check_algorithm(alg: Dim) -> None:
    if exact(alg) not in (PHILOX, _AUTO_SELECT):
        raise invalid(f"`alg` must be Philox ({PHILOX}), but is {alg}.")


def _check_stream(key: Tensor, counter: Tensor, alg: Dim) -> None:
    check_algorithm(alg)
    merge(dims(key) + dims(counter), (1, 2), "the sizes of the key and counter, and Philox's")


def _bits(count: Dim, key: Tensor, counter: Tensor, alg: Dim, size: int) -> Tensor:
    """A vector of random unsigned integers. Those of under 8 bytes use up 4 each."""
    _check_stream(key, counter, alg)
    words = count * 2 if size == 8 else count
    blocks = ceil_divide(words, 4)
    bits = part(raw.Reshape(random_bits(key, counter, blocks=blocks), [blocks * 4]), 0, 0, words)
    return _joined(bits, count, size)


def _joined(words: Tensor, count: Dim, size: int) -> Tensor:
    if size == 8:
        return raw.Bitcast(raw.Reshape(words, [count, 2]), type=uint64)
    return cast(words, dtypes.integer_type(size, unsigned=True))


def _as_uniform(bits: Tensor, dtype: DType) -> Tensor:
    """A random mantissa under the exponent of 1 is uniform in [1, 2)."""
    if dtype is float64:
        bits = raw.LeftShift(bits, 32) | raw.RightShift(bits, 32)
    one = np.ones((), dtype._numpy).view(bits.dtype._numpy)
    return raw.Bitcast(bits & (2 ** _MANTISSA_BITS[dtype] - 1) | one, type=dtype) - 1


@composite("StatelessRandomGetKeyCounter", types=INDICES, returns=(uint64, uint64))
def key_and_counter(seed: Tensor) -> list[Tensor]:
    """Scrambles a seed, so that similar seeds give unrelated streams."""
    merge(dims(seed), (2,), "the seed's shape and the expected one")
    block = random_bits(convert([_SEED_KEY], uint64), cast(seed, uint64), blocks=1)
    mixed = raw.Bitcast(raw.Reshape(block, [2, 2]), type=uint64)
    return [part(mixed, 0, 0, 1), raw.Pad(part(mixed, 0, 1, 1), [[1, 0]])]


_STATELESS: dict[str, Any] = {"static": ("shape", "alg"), "types": {uint64}, "returns": "dtype"}


def _float_type(dtype: DType) -> DType:
    if dtype not in FLOATS:
        raise invalid(f"`dtype` must be a floating type, but is {dtype.name}.")
    return dtype


@composite("StatelessRandomUniformV2", **_STATELESS)
def uniform(shape: Dims, key: Tensor, counter: Tensor, alg: Dim, *, dtype: DType) -> Tensor:
    bits = _bits(product(as_shape(shape)), key, counter, alg, _float_type(dtype).size)
    return raw.Reshape(_as_uniform(bits, dtype), shape)


@composite("StatelessRandomUniformFullIntV2", **_STATELESS)
def uniform_bits(shape: Dims, key: Tensor, counter: Tensor, alg: Dim, *, dtype: DType) -> Tensor:
    if not dtype.is_integer:
        raise invalid(f"`dtype` must be an integer type, but is {dtype.name}.")
    bits = _bits(product(as_shape(shape)), key, counter, alg, dtype.size)
    return raw.Reshape(cast(bits, dtype), shape)


def _as_normal(numbers: Tensor) -> Tensor:
    """Box and Muller's method: each two uniform numbers are a radius and an angle."""
    first, second = raw.Unpack(raw.Reshape(numbers, [dims(numbers)[0] // 2, 2]), num=2, axis=1)
    radius = raw.Sqrt(-2 * raw.Log(raw.Maximum(first, 1e-7)))
    angle = 2 * math.pi * second
    both = raw.Pack([radius * raw.Sin(angle), radius * raw.Cos(angle)], axis=1)
    return raw.Reshape(both, dims(numbers))


@composite("StatelessRandomNormalV2", **_STATELESS)
def normal(shape: Dims, key: Tensor, counter: Tensor, alg: Dim, *, dtype: DType) -> Tensor:
    count, working = product(as_shape(shape)), dtypes.working_type(_float_type(dtype))
    numbers = uniform([ceil_divide(count, 2) * 2], key, counter, alg, dtype=working)
    return raw.Reshape(cast(part(_as_normal(numbers), 0, 0, count), dtype), shape)


@host("StatelessTruncatedNormalV2", **_STATELESS)
def truncated(shape: Dims, key: Tensor, counter: Tensor, alg: Dim, *, dtype: DType) -> Tensor:
    """Normal within two deviations. Each few results have a run of blocks to draw again from."""
    _check_stream(key, counter, alg)
    count, working = product(as_shape(shape)), dtypes.working_type(_float_type(dtype))
    width = 16 // working.size
    pending = np.arange(ceil_divide(count, width))
    samples, filled = np.empty((len(pending), width), working._numpy), np.zeros_like(pending)
    starts, attempt = pending * width * _WORDS_PER_TRUNCATED // 4, 0
    while len(pending):
        words = _blocks(np.asarray(key), np.asarray(counter), starts[pending] + attempt)
        bits = convert(words.astype(np.uint32).view(f"u{working.size}").ravel())
        drawn = np.asarray(_as_normal(_as_uniform(bits, working))).reshape(-1, width)
        is_kept = np.abs(drawn) < 2
        places = filled[pending, None] + is_kept.cumsum(1) - 1
        is_kept &= places < width
        samples[pending[is_kept.nonzero()[0]], places[is_kept]] = drawn[is_kept]
        filled[pending] += is_kept.sum(1)
        pending, attempt = pending[filled[pending] < width], attempt + 1
    return cast(convert(samples.ravel()[:count].reshape(shape)), dtype)


truncated.shape(lambda shape, key, counter, alg, dtype: as_shape(shape))


def advanced(counter: Tensor, blocks: Tensor) -> Tensor:
    """The counter so many blocks later."""
    low, high = raw.Unpack(counter, num=2)
    moved = low + cast(blocks, uint64)
    return raw.Pack([moved, high + cast(moved < low, uint64)])


@truncated.decomposition
def _truncated_by_ops(
    shape: Dims, key: Tensor, counter: Tensor, alg: Dim, *, dtype: DType
) -> Tensor:
    """Every run draws its next block until all are full, and a full one ignores it."""
    _check_stream(key, counter, alg)
    count, working = product(as_shape(shape)), dtypes.working_type(_float_type(dtype))
    width = 16 // working.size
    runs, stride = ceil_divide(count, width), width * _WORDS_PER_TRUNCATED // 4

    def draw(attempt: Tensor, samples: Tensor, filled: Tensor) -> list[Tensor]:
        words = random_bits(key, advanced(counter, attempt), blocks=runs, stride=stride)
        bits = _joined(raw.Reshape(words, [runs * 4]), runs * width, working.size)
        drawn = raw.Reshape(_as_normal(_as_uniform(bits, working)), (runs, width, 1))
        for candidate in raw.Unpack(drawn, num=width, axis=1):
            is_kept = abs(candidate) < 2
            is_next = raw.Equal(positions((runs, width), 1), filled)
            samples = raw.SelectV2(is_kept & is_next, candidate, samples)
            filled += cast(is_kept, dtypes.int32)
        return [samples, filled]

    start = zeros((runs, width), working), zeros((runs, 1), dtypes.int32)
    samples, _ = until(lambda _, filled: everywhere(filled >= width), draw, *start)
    return raw.Reshape(cast(part(raw.Reshape(samples, [runs * width]), 0, 0, count), dtype), shape)


@composite(
    "StatelessRandomUniformIntV2",
    static=("shape", "alg"),
    own={"key": {uint64}, "counter": {uint64}},
    types=INDICES,
)
def uniform_integers(
    shape: Dims, key: Tensor, counter: Tensor, alg: Dim, minval: Tensor, maxval: Tensor
) -> Tensor:
    count = product(as_shape(shape))
    if same(count, 0):
        return raw.BroadcastTo(minval, shape)
    require(minval < maxval, lambda: f"need minval < maxval, but got {minval} and {maxval}.")
    bits = raw.Reshape(_bits(count, key, counter, alg, minval.dtype.size), shape)
    return minval + cast(bits % cast(maxval - minval, bits.dtype), minval.dtype)
