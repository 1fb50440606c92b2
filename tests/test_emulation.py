"""Complex numbers, Fourier transforms and 8-bit floats, on devices that know none of them."""

import itertools

import numpy as np
import pytest
from helpers import assert_close, counting, random, with_unknown_sizes

import thalweg as tf
from thalweg._core.registry import raw
from thalweg._runtime.executor import Executor

COMPLEX = ["complex64", "complex128"]
FUNCTIONS = """sqrt exp log sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh abs"""


def forbid_the_host(monkeypatch):
    def interpret(self, start, stop, values):
        pytest.fail(f"{[node.type for node in self.nodes[start:stop]]} ran on the host")

    monkeypatch.setattr(Executor, "interpret", interpret)


@pytest.fixture(params=["reference", "cpu"])
def device(request, monkeypatch):
    forbid_the_host(monkeypatch)
    with tf.options(compile="always", device=request.param):
        yield


@pytest.fixture
def reference(monkeypatch):
    """The CPU leaves transforms to NumPy."""
    forbid_the_host(monkeypatch)
    with tf.options(compile="always", device="reference"):
        yield


def numbers(*shape, dtype="complex64", seed=0):
    parts = random(*shape, 2, dtype="float64", seed=seed)
    return (parts[..., 0] + 1j * parts[..., 1]).astype(dtype)


def grid(sizes, dtype):
    parts = [sign * float(size) for size in sizes for sign in (1, -1)]
    return np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)


def awkward(dtype):
    """Branch cuts, poles, and sizes whose squares or exponentials are out of range."""
    limits = np.finfo(dtype)
    extremes = [limits.tiny, np.log(limits.max) + 0.2, limits.max**0.6, limits.max * 0.6]
    return grid([0, 1e-9, 1e-3, 0.6, 0.8, 1, 1.001, 2, 19, 25, np.inf, np.nan, *extremes], dtype)


def assert_precise(actual, expected):
    """The same NaNs and infinities, and an error of a few units of the larger finite part."""
    actual, limits = np.asarray(actual), np.finfo(expected.dtype)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    ours, theirs = np.stack([actual.real, actual.imag]), np.stack([expected.real, expected.imag])
    is_finite = np.isfinite(theirs)
    np.testing.assert_array_equal(ours[~is_finite], theirs[~is_finite])
    ours, theirs = np.where(is_finite, ours, 0), np.where(is_finite, theirs, 0)
    # A device may flush subnormal numbers to zero.
    allowed = 8 * limits.eps * np.abs(theirs).max(0) + limits.tiny
    assert (np.abs(ours - theirs) <= allowed).all()


def assert_matches_eager(function, *arrays, scale=1):
    expected = function(*map(tf.constant, arrays))
    assert_close(tf.function(function)(*arrays), expected, scale)


@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_functions_match_numpy_at_awkward_points(name, dtype, device):
    function, z = getattr(tf.math, name), awkward(dtype)
    # Where the argument is not finite, C leaves signs open and tells NaN from infinity in detail.
    has_limit = np.isfinite(z) | (~np.isnan(z) & np.isfinite(function(z)))
    z = z if name in ("sqrt", "log", "abs") else z[has_limit]
    z = z[~np.isnan(z)] if name == "sqrt" else z
    assert_precise(tf.function(function)(z), function(z).numpy())


@pytest.mark.parametrize("dtype", COMPLEX)
def test_expm1_and_log1p_are_precise_near_zero(dtype, device):
    small = grid([1e-20, 3e-9], dtype)
    assert_precise(tf.function(tf.math.expm1)(small), small + small * small / 2)
    assert_precise(tf.function(tf.math.log1p)(small), small - small * small / 2)
    assert_matches_eager(lambda z: [tf.math.expm1(z), tf.math.log1p(z)], numbers(50, dtype=dtype))


@pytest.mark.parametrize("dtype", COMPLEX)
def test_division_does_not_square_the_divisor(dtype, device):
    z = grid([0, np.finfo(dtype).max ** -0.6, 1, 3, np.finfo(dtype).max ** 0.6], dtype)
    pairs = np.array([1 + 2j, 0, -3], dtype)[:, None], z
    assert_precise(tf.function(tf.divide)(*pairs), tf.divide(*pairs).numpy())
    assert_precise(tf.function(tf.divide)(z, z), tf.divide(z, z).numpy())


def test_powers(device):
    z = np.complex64([0, 1, -2, 1j, 1 - 2j, 0.5 + 0.25j])
    assert_matches_eager(tf.pow, z[:, None], z)
    exact = tf.function(lambda z: [z**0, z**5, z**-4])(z[1:4])
    assert np.array_equal(exact, [[1, 1, 1], [1, -32, 1j], [1, 1 / 16, 1]])


@pytest.mark.parametrize("other", ["bool", "int8", "int64", "bfloat16", "float64", "complex128"])
def test_casts(other, device):
    def there_and_back(z):
        return tf.cast(z, other), tf.cast(tf.cast(z, other), z.dtype)

    assert_matches_eager(there_and_back, np.complex64([0, 2j, -3.5 + 1j, 100.25]))


MOVES = {
    "parts": lambda z: [tf.math.conj(z), tf.math.angle(z), tf.sign(z), z == z[0], -z],
    "bits": lambda z: tf.bitcast(tf.bitcast(z, tf.int32) + 1, z.dtype),
    "views": lambda z: tf.pad(tf.concat([z[::-1], tf.tile(z, [2, 1])], 0), [[1, 0], [0, 2]]),
    "select": lambda z: tf.where(tf.math.real(z) > 0, z, 2 - 1j),
    "gather": lambda z: tf.gather(tf.transpose(z), [3, 0, 3], axis=1),
    "scatter": lambda z: tf.tensor_scatter_nd_add(z, [[1], [1]], z[2:4]),
    "segments": lambda z: tf.math.unsorted_segment_prod(z[:4], [1, 0, 1, 1], 3),
    "sums": lambda z: [tf.reduce_sum(z), tf.reduce_mean(z, 0), tf.reduce_sum(z[:0], 0)],
    "products": lambda z: [tf.reduce_prod(z, axis, True) for axis in (0, 1, None, [])],
    "empty product": lambda z: tf.reduce_prod(z[:0], 0),
    "scans": lambda z: [tf.cumsum(z, 1), tf.math.cumprod(z, exclusive=True, reverse=True)],
    "matrices": lambda z: tf.tanh(0.01 * tf.matmul(z, z, adjoint_a=True)) + z[0],
    "weights": lambda z: z @ tf.tile(tf.constant(numbers(2, 160), z.dtype), [10, 1]),
}


@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("name", MOVES)
def test_other_primitives_at_fixed_and_varying_sizes(name, dtype, device):
    function = MOVES[name]
    traced = tf.function(function, input_signature=[tf.TensorSpec([None, 20], dtype)])
    for rows in (7, 9):
        z = numbers(rows, 20, dtype=dtype)
        assert_close(traced(z), function(tf.constant(z)), 5)


@pytest.mark.parametrize("disabled", ["", "simplify", "fuse", "in_place"])
def test_rows_are_normalised_with_any_pass_off(disabled, device):
    def normalised(z):
        powers = tf.exp(z - tf.reduce_mean(z, 1, keepdims=True))
        return powers / tf.reduce_sum(powers, 1, keepdims=True)

    z = numbers(64, 2048, dtype="complex128")
    expected = normalised(tf.constant(z))
    with tf.options(disable=disabled.split()):
        assert_close(tf.function(normalised)(z), expected)


def test_a_long_chain_compiles(device):
    def chain(z):
        for _ in range(120):
            z = 1j / z
        return z

    assert_matches_eager(chain, numbers(5))


@pytest.mark.parametrize("dtype", COMPLEX)
def test_loops_branches_and_growing_lists(dtype, device):
    def orbit(c):
        z, seen = c * 0, tf.TensorArray(c.dtype, 0, dynamic_size=True)
        while tf.reduce_max(tf.abs(z)) < 4:
            z = z * z + c if seen.size() % 3 > 0 else z + c / 8
            seen = seen.write(seen.size(), z)
        return z, seen.read(0), seen.read(seen.size() - 2)

    assert_matches_eager(orbit, np.array([0.3 + 0.01j, 0.25j], dtype))


def test_gradient_through_a_counted_loop(device):
    def gradient(weights, inputs):
        with tf.GradientTape() as tape:
            tape.watch(weights)
            state = inputs[0]
            for at in tf.range(4):
                state = tf.sin((state + inputs[at]) @ weights / 20)
            loss = tf.reduce_sum(tf.abs(state))
        return tape.gradient(loss, weights)

    assert_matches_eager(gradient, numbers(20, 20), numbers(4, 3, 20), scale=5)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_variables_are_updated_in_one_cluster(dtype, device):
    def step(variable, z):
        variable.assign(variable[::-1] * z)
        variable.assign(variable * variable)
        variable.scatter_mul(tf.IndexedSlices(z[:2], [1, 1]))
        variable.scatter_div(tf.IndexedSlices(z[2:4], [0, 4]))

    z = numbers(40, dtype=dtype)
    ours, theirs = tf.Variable(z), tf.Variable(z)
    step(theirs, z)
    with counting() as counts:
        tf.function(step)(ours, z)
    assert counts["compiles"] == 1
    assert_close(ours, theirs)


def assert_near_in_norm(actual, expected):
    actual = np.asarray(actual)
    assert actual.shape == expected.shape
    allowed = 5 * np.finfo(actual.dtype).eps * np.linalg.norm(expected)
    assert np.linalg.norm(actual - expected) <= allowed


@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("length", [1, 2, 3, 16, 17, 60, 143, 2 * 97, 1009, 4096])
def test_transforms_of_any_length_are_precise(length, dtype, reference):
    def transforms(z):
        real = tf.signal.rfft(tf.math.real(z))
        return tf.signal.fft(z), tf.signal.ifft(z), real, tf.signal.irfft(z, [length])

    z = numbers(2, length, dtype=dtype)
    wide = z.astype(complex)
    expected = [np.fft.fft(wide), np.fft.ifft(wide), np.fft.rfft(wide.real)]
    expected.append(np.fft.irfft(wide, length))
    for ours, theirs in zip(tf.function(transforms)(z), expected, strict=True):
        assert_near_in_norm(ours, theirs)


@pytest.mark.parametrize("shape", [(2, 4, 17, 6), (5, 1, 9), (0, 3, 4, 5)])
@pytest.mark.parametrize("count", [2, 3])
def test_transforms_over_several_axes(count, shape, reference):
    def transforms(z):
        lengths = [max(size - 1, 1) for size in shape[-count:]]
        complex_pair = [getattr(raw, f"{name}{count}D")(z) for name in ("FFT", "IFFT")]
        real = getattr(raw, f"RFFT{count}D")(tf.math.real(z), lengths)
        return *complex_pair, real, getattr(raw, f"IRFFT{count}D")(z, lengths)

    assert_matches_eager(transforms, numbers(*shape), scale=2)


def test_transforms_share_code_between_batch_sizes_but_not_lengths(reference):
    traced = with_unknown_sizes(tf.signal.fft, numbers(1, 1))
    with counting() as counts:
        for shape in [(2, 12), (3, 12), (4, 12), (4, 10), (4, 19)]:
            assert_close(traced(numbers(*shape)), tf.signal.fft(numbers(*shape)))
    assert counts["compiles"] == 4


def assert_same_floats(actual, expected):
    ours, theirs = (np.asarray(x).astype("float32") for x in (actual, expected))
    assert actual.dtype is expected.dtype
    np.testing.assert_array_equal(ours, theirs)
    assert (np.signbit(ours) == np.signbit(theirs))[~np.isnan(theirs)].all()


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_eight_bit_floats_convert_as_in_numpy(name, device):
    dtype = getattr(tf.experimental, name)
    every = tf.constant(np.arange(256, dtype="uint8").view(dtype.as_numpy_dtype))
    cast = tf.function(tf.cast)
    assert_same_floats(cast(every, tf.float32), tf.cast(every, tf.float32))
    # These include every tie, which also has a neighbour on either side.
    ties = np.arange(2**13, dtype="uint32") << 19
    x = np.concatenate([ties - 1, ties, ties + 1]).view("float32")
    wide = x[np.isfinite(x)].astype("float64") * (1 + 1e-12)
    for source in (x, wide, np.arange(-600, 600), np.complex64([1.1 + 5j])):
        assert_same_floats(cast(source, dtype), tf.cast(source, dtype))

    def moved(x):
        return tf.pad(tf.where(x == x[::-1], x[1], tf.gather(x, tf.range(256) // 2)), [[1, 1]])

    assert_same_floats(tf.function(moved)(every), moved(every))
