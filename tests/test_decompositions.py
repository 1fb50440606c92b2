"""The meanings of host ops in other ops, against the NumPy code that the CPU runs."""

from functools import partial

import numpy as np
import pytest
from helpers import assert_close, random, with_unknown_sizes

import thalweg as tf
from thalweg._core.registry import raw
from thalweg._runtime.executor import Executor

la = tf.linalg
Invalid = tf.errors.InvalidArgumentError
NAN, INF = np.nan, np.inf
FLOATS = ["float16", "float32", "float64"]
COMPLEX = ["complex64", "complex128"]


def on_device(function, *arrays, sizes_vary=False):
    """The results on a device that has only kernels, where no op may go to the host."""
    traced = with_unknown_sizes(function, *arrays)
    graph = traced.get_concrete_function().graph
    graph.derived[Executor] = Executor(graph, sizes_vary=sizes_vary)
    with tf.options(compile="always", device="reference"):
        assert "on the host" not in tf.explain(traced, *arrays).kernels
        before = tf.statistics()["device_calls"]
        results = traced(*arrays)
    is_empty = not all(np.size(x) for x in [*arrays, *tf.nest.flatten(results)])
    assert is_empty or tf.statistics()["device_calls"] > before
    return results


def op_by_op(op, *arrays, **attrs):
    return op.decomposition_rule(*map(tf.constant, arrays), **op.defaults | attrs)


def assert_as_on_host(op, *arrays, scale=5, sizes_vary=False, **attrs):
    wanted = op(*arrays, **attrs)
    assert_close(op_by_op(op, *arrays, **attrs), wanted, scale)
    if not any(np.iscomplexobj(x) for x in arrays):
        assert_close(on_device(partial(op, **attrs), *arrays, sizes_vary=sizes_vary), wanted, scale)


def numbers(*shape, dtype="float32", seed=0):
    values = random(*shape, dtype="float64", seed=seed)
    if dtype in COMPLEX:
        values = values + 1j * random(*shape, dtype="float64", seed=seed + 100)
    return values.astype(dtype)


def definite(*shape, dtype="float32"):
    x = numbers(*shape, dtype=dtype)
    return (x @ x.conj().mT + np.eye(shape[-1])).astype(dtype)


def systems(batch, size, dtype):
    """For each op, its attributes and inputs."""
    square, rhs = definite(*batch, size, size, dtype=dtype), numbers(*batch, size, 2, dtype=dtype)
    uneven = np.roll(square + np.triu(square), 1, -2)
    yield raw.Cholesky, {}, [square]
    for op in (raw.Lu, raw.MatrixDeterminant, raw.LogMatrixDeterminant):
        yield op, {}, [uneven]
    for flag in (False, True):
        yield raw.MatrixInverse, {"adjoint": flag}, [uneven]
        yield raw.MatrixSolve, {"adjoint": flag}, [uneven, rhs]
        yield raw.Qr, {"full_matrices": flag}, [rhs]
        yield raw.Qr, {"full_matrices": flag}, [rhs.mT]
        diagonals = numbers(*batch, 3, size, dtype=dtype)
        diagonals[..., 1, :] += 0 if flag else 4
        yield raw.TridiagonalSolve, {"partial_pivoting": flag}, [diagonals, rhs]
        for adjoint in (False, True):
            attrs = {"lower": flag, "adjoint": adjoint}
            yield raw.MatrixTriangularSolve, attrs, [square + np.triu(square), rhs]
            if size:
                yield raw.BandedTriangularSolve, attrs, [diagonals[..., :size, :] + 5, rhs]


@pytest.mark.parametrize("dtype", FLOATS + COMPLEX)
def test_systems_and_factors(dtype):
    for op, attrs, arrays in systems((2,), 4, dtype):
        assert_as_on_host(op, *arrays, **attrs)


@pytest.mark.parametrize(
    ("batch", "size"), [((), 0), ((2,), 0), ((0,), 2), ((), 1), ((), 2), ((2, 1), 3)]
)
def test_systems_of_awkward_and_symbolic_sizes(batch, size):
    for op, attrs, arrays in systems(batch, size, "float64"):
        assert_as_on_host(op, *arrays, sizes_vary=True, **attrs)


def test_loops_do_not_grow_with_the_matrix():
    def lines(size):
        with tf.options(device="reference"):
            explained = tf.explain(tf.function(la.inv), definite(size, size))
        return len(explained.primitives.splitlines())

    assert lines(20) == lines(40)


def test_triangular_systems_broadcast_and_ignore_the_rest():
    lower = definite(2, 1, 3, 3) + np.triu(np.full((3, 3), NAN, "float32"), 1)
    assert_as_on_host(raw.Cholesky, lower)
    assert_as_on_host(raw.MatrixTriangularSolve, lower, numbers(4, 3, 2))
    bands = np.float32([[[2, 3, 4], [NAN, 1, 1]]] * 2)
    for adjoint in (False, True):
        assert_as_on_host(raw.BandedTriangularSolve, bands, numbers(3, 1), adjoint=adjoint)
    corners = np.float32([[1, 2, NAN], [1, 1, 5], [NAN, 3, 4]])
    assert_as_on_host(raw.TridiagonalSolve, corners, numbers(3, 1))


def test_a_bad_matrix_spoils_only_its_own_result():
    batch = np.float32([np.eye(2), [[1, 2], [2, 4]], [[1, 2], [2, 1]], np.zeros((2, 2))])
    for op in (raw.Cholesky, raw.MatrixDeterminant, raw.LogMatrixDeterminant, raw.Qr):
        assert_as_on_host(op, batch)
    assert_as_on_host(raw.MatrixTriangularSolve, batch, numbers(2, 1))
    assert_as_on_host(raw.TridiagonalSolve, np.float32([[1, 0], [1, 1], [0, 1]]), numbers(2, 1))
    spoilt = np.float32([np.eye(2), [[4, 0], [NAN, 1]]])
    for op in (raw.MatrixDeterminant, raw.Lu):
        good, bad = tf.nest.flatten(on_device(op, spoilt))[0].numpy()
        assert np.isfinite(good).all()
        assert np.isnan(bad).any()


def test_extreme_scales_stay_in_range():
    assert_as_on_host(raw.MatrixDeterminant, np.diag(np.float32([1e30, 1e30, 1e-30, 1e-30])))
    for scale in (1e30, 1e-30):
        x = numbers(3, 2) * np.float32(scale)
        assert_close(on_device(la.qr, x)[0], la.qr(x)[0])


@pytest.mark.parametrize(
    ("name", "matrix", "message"),
    [
        ("MatrixInverse", [[1, 2], [2, 4]], "not invertible.*pinv"),
        ("MatrixInverse", [[NAN, 2], [2, 4]], "holds NaN"),
        ("Lu", [[1, 2], [2, 4]], "not invertible"),
        ("Cholesky", [[1, 2]], "square"),
    ],
)
def test_errors(name, matrix, message):
    op, matrix = getattr(raw, name), np.float32(matrix)
    with pytest.raises(Invalid, match=message):
        op_by_op(op, matrix)
    with (
        tf.options(compile="always", device="reference"),
        pytest.raises(Invalid, match=message),
    ):
        with_unknown_sizes(op, matrix)(matrix)


@pytest.mark.parametrize("name", ["Sum", "Prod", "Mean", "Max", "Min"])
def test_segments_with_constant_ids(name):
    op, data, ids = getattr(raw, f"Segment{name}"), numbers(5, 2), np.int32([0, 0, 2, 2, 3])
    assert_close(on_device(lambda x: op(x, ids), data), op(data, ids))
    assert op_by_op(op, data[:0], ids[:0]).shape == (0, 2)
    with pytest.raises(Invalid, match="sorted"):
        op_by_op(op, data, ids[::-1])


def test_stitching_with_constant_indices():
    def stitched(x, y):
        return tf.dynamic_stitch([[0, 3], [3, 1]], [x, y])

    result = on_device(stitched, np.float32([1, 2]), np.float32([3, 4]))
    assert_close(result, np.float32([1, 4, 0, 3]))


def computed(op, x, **attrs):
    """An op's results from its decomposition: op by op, and compiled."""
    yield [np.asarray(y) for y in op_by_op(op, x, **attrs)]
    if not np.iscomplexobj(x):
        yield [np.asarray(y) for y in on_device(partial(op, **attrs), x, sizes_vary=True)]


def assert_orthonormal(vectors):
    identity = np.eye(vectors.shape[-1], dtype=vectors.dtype)
    products = vectors.conj().mT @ vectors
    assert_close(products, np.broadcast_to(identity, products.shape))


def hard_matrices(rows, columns, dtype):
    """A batch: a random one, one of rank 1, zeros, and repeated values."""
    shape = (rows, columns)
    special = [np.ones(shape), np.zeros(shape), np.eye(*shape)]
    return np.stack([numbers(*shape, dtype=dtype), *special]).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize("size", [0, 1, 4, 5])
def test_eigenvalues(size, dtype):
    x = hard_matrices(size, size, dtype)
    whole = x + x.conj().mT
    lower = whole + np.triu(np.full((size, size), NAN, dtype), 1)
    for values, vectors in computed(raw.SelfAdjointEigV2, lower):
        assert_close(values, la.eigvalsh(whole))
        assert_close(vectors * values[:, None] @ vectors.conj().mT, whole)
        assert_orthonormal(vectors)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("full_matrices", [False, True])
@pytest.mark.parametrize("shape", [(0, 2), (1, 1), (5, 3), (2, 4)])
def test_singular_values(shape, full_matrices, dtype):
    x = hard_matrices(*shape, dtype)
    wanted = raw.Svd(x, full_matrices=full_matrices)
    for s, u, v in computed(raw.Svd, x, full_matrices=full_matrices):
        assert [s.shape, u.shape, v.shape] == [y.shape for y in wanted]
        assert_close(s, wanted[0])
        assert_close(u[..., : min(shape)] * s[:, None] @ v[..., : min(shape)].conj().mT, x)
        assert_orthonormal(u)
        assert_orthonormal(v)


def test_spectra_without_vectors_and_of_bad_matrices():
    batch = np.float32([[[1e30, 0], [3e30, 2e30]], [[INF, 0], [1, 1]]])
    assert_as_on_host(raw.Svd, batch, compute_uv=False)
    assert_as_on_host(raw.SelfAdjointEigV2, batch[0], compute_v=False)
    with pytest.raises(Invalid, match="NaN or infinity"):
        op_by_op(raw.SelfAdjointEigV2, batch)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_square_roots(dtype):
    special = [[[4, 0], [1, 4]], [[1, 0], [0, 0]], [[0, 0], [0, 0]], [[-1, 0], [0, 2]]]
    batch = np.array([definite(2, 2, dtype=dtype), [[1, -3], [2, 1]], *special], dtype)
    assert_as_on_host(raw.MatrixSquareRoot, batch, scale=100)
    assert_as_on_host(raw.MatrixSquareRoot, batch[:, :0, :0])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(0,), (), (7, 43)])
def test_truncated_normal_keeps_its_numbers(shape, dtype):
    def draw(key, counter):
        return raw.StatelessTruncatedNormalV2(shape, key, counter, 1, dtype=tf.as_dtype(dtype))

    # The second block of the first run carries into the counter's high word.
    stream = np.uint64([5]), np.uint64([2**64 - 1, 3])
    assert_close(on_device(draw, *stream), draw(*stream))


@pytest.mark.parametrize("count", [0, 2, 300])
def test_shuffle_keeps_its_order(count):
    def shuffle(x, key, counter):
        return raw.StatelessShuffle(x, key, counter, 1)

    arrays = numbers(count, 2), np.uint64([5]), np.uint64([1, 2])
    assert_close(on_device(shuffle, *arrays, sizes_vary=True), shuffle(*arrays))


def test_incomplete_gamma_in_closed_forms_and_at_its_edges():
    x = np.array([0, 1e-3, 1.5, 2.9, 3.5, 40, INF])
    upper = np.append((1 + x[:-1]) * np.exp(-x[:-1]), 0)
    assert_close(on_device(raw.Igammac, np.float64(2), x), upper)
    assert_close(on_device(raw.Igamma, np.float64(2), x), 1 - upper)
    a, x = np.array([[0, NAN, 1, INF, INF, 1e-300], [1, 1, -1, INF, 1, 0.5]])
    assert_close(on_device(raw.Igamma, a, x), np.array([NAN, NAN, NAN, NAN, 0, 1]))


def test_the_slope_of_incomplete_gamma():
    a, x = np.array([[0.01, 2, 2, 300, 300], [0.5, 3 - 1e-12, 7, 290, 320]])
    difference = (raw.Igamma(a + 1e-5, x) - raw.Igamma(a - 1e-5, x)) / 2e-5
    assert_close(on_device(raw.IgammaGradA, a, x), difference, 1000)


def test_incomplete_beta_in_a_closed_form_and_at_its_edges():
    x = np.array([0, 0.2, 0.9, 1, 2, NAN])
    wanted = np.where(x <= 1, 3 * x**2 - 2 * x**3, NAN)
    assert_close(on_device(raw.Betainc, np.float64(2), np.float64(2), x), wanted)
