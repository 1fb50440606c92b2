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
from thalweg._core.registry import composite, primitive, raw
from thalweg._core.sizes import Dim, Dims, ceil_divide, exact, merge, product
from thalweg._core.tensor import Array, Tensor, dims
from thalweg._ops.casting import cast
from thalweg._ops.checks import require
from thalweg._ops.shape import as_shape
from thalweg._ops.slicing import part

PHILOX = 1
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_SEED_KEY = 0x02461E29_3EC8F720
_WORD = 0xFFFFFFFF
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


@primitive("_RandomBits", types={uint64}, returns=uint32)
def random_bits(key: Array, counter: Array, *, blocks: Dim) -> Array:
    numbers = np.arange(blocks, dtype=np.uint64)
    words = _philox(lambda name, x, y: _UFUNCS[name](x, y), key[0], counter[0], counter[1], numbers)
    return np.stack(words, 1)


@random_bits.shape
def _random_bits_shape(key: Tensor, counter: Tensor, *, blocks: Dim) -> Dims:
    merge(dims(key) + dims(counter), (1, 2), "the sizes of the key and counter, and Philox's")
    return (blocks, 4)


@random_bits.lowering
def _lower_random_bits(
    at: kernel.Element, key: kernel.Operand, counter: kernel.Operand, *, blocks: Dim
) -> kernel.Update:
    def apply(name: str, x: kernel.Expr, y: Any) -> kernel.Expr:
        y = kernel.constant(y, uint64) if isinstance(y, int) else y
        dtype = dtypes.bool_ if name == "Less" else uint64
        return kernel.cast(kernel.compute(name, x, y, dtype=dtype), uint64)

    def build(result: Callable[..., kernel.Load]) -> kernel.Kernel:
        axes, (block,) = kernel.new_axes([blocks])
        number = kernel.cast(kernel.index_value(block), uint64)
        words = _philox(apply, key([0]), counter([0]), counter([1]), number)
        stores = [
            kernel.Store(result(4 * block + place), kernel.cast(word, uint32))
            for place, word in enumerate(words)
        ]
        return kernel.Kernel(axes, tuple(stores))

    return kernel.Update(build)


def _bits(count: Dim, key: Tensor, counter: Tensor, alg: Dim, size: int) -> Tensor:
    """A vector of random unsigned integers. Those of under 8 bytes use up 4 each."""
    if exact(alg) != PHILOX:
        raise invalid(f"`alg` must be Philox ({PHILOX}), but is {alg}.")
    words = count * 2 if size == 8 else count
    blocks = ceil_divide(words, 4)
    bits = part(raw.Reshape(random_bits(key, counter, blocks=blocks), [blocks * 4]), 0, 0, words)
    if size == 8:
        return raw.Bitcast(raw.Reshape(bits, [count, 2]), type=uint64)
    return cast(bits, dtypes.integer_type(size, unsigned=True))


def _uniform(count: Dim, key: Tensor, counter: Tensor, alg: Dim, dtype: DType) -> Tensor:
    """A random mantissa under the exponent of 1 is uniform in [1, 2)."""
    bits = _bits(count, key, counter, alg, dtype.size)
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
    count = product(as_shape(shape))
    return raw.Reshape(_uniform(count, key, counter, alg, _float_type(dtype)), shape)


@composite("StatelessRandomUniformFullIntV2", **_STATELESS)
def uniform_bits(shape: Dims, key: Tensor, counter: Tensor, alg: Dim, *, dtype: DType) -> Tensor:
    if not dtype.is_integer:
        raise invalid(f"`dtype` must be an integer type, but is {dtype.name}.")
    bits = _bits(product(as_shape(shape)), key, counter, alg, dtype.size)
    return raw.Reshape(cast(bits, dtype), shape)


@composite("StatelessRandomNormalV2", **_STATELESS)
def normal(shape: Dims, key: Tensor, counter: Tensor, alg: Dim, *, dtype: DType) -> Tensor:
    """Box and Muller's method: a radius and an angle give two numbers."""
    count = product(as_shape(shape))
    pairs = ceil_divide(count, 2)
    numbers = _uniform(pairs * 2, key, counter, alg, dtypes.working_type(_float_type(dtype)))
    first, second = raw.Unpack(raw.Reshape(numbers, [pairs, 2]), num=2, axis=1)
    radius = raw.Sqrt(-2 * raw.Log(raw.Maximum(first, 1e-7)))
    angle = 2 * math.pi * second
    both = raw.Pack([radius * raw.Sin(angle), radius * raw.Cos(angle)], axis=1)
    return raw.Reshape(cast(part(raw.Reshape(both, [pairs * 2]), 0, 0, count), dtype), shape)


@composite("StatelessTruncatedNormalV2", **_STATELESS)
def truncated(shape: Dims, key: Tensor, counter: Tensor, alg: Dim, *, dtype: DType) -> Tensor:
    """Normal within two deviations, by solving erf(x) = y with Newton's method."""
    numbers = uniform(shape, key, counter, alg, dtype=dtypes.working_type(_float_type(dtype)))
    y = (2 * numbers - 1) * math.erf(math.sqrt(2))
    x = raw.Sign(y) * raw.Sqrt(-math.pi / 4 * raw.Log1p(-y * y))
    for _ in range(3):
        x = x - (raw.Erf(x) - y) * (math.sqrt(math.pi) / 2) * raw.Exp(x * x)
    return cast(raw.Minimum(raw.Maximum(math.sqrt(2) * x, -2), 2), dtype)


@composite(
    "StatelessRandomUniformIntV2",
    static=("shape", "alg"),
    own={"key": {uint64}, "counter": {uint64}},
    types=INDICES,
)
def uniform_integers(
    shape: Dims, key: Tensor, counter: Tensor, alg: Dim, minval: Tensor, maxval: Tensor
) -> Tensor:
    require(minval < maxval, lambda: f"need minval < maxval, but got {minval} and {maxval}.")
    bits = raw.Reshape(_bits(product(as_shape(shape)), key, counter, alg, minval.dtype.size), shape)
    return minval + cast(bits % cast(maxval - minval, bits.dtype), minval.dtype)
