"""Every operator does what its dense matrix does."""

import numpy as np
import pytest
from helpers import assert_close, random, with_unknown_sizes
from op_cases import weighted_total
from test_ops import assert_numerically_right

import thalweg as tf

la = tf.linalg
Full, Diag = la.LinearOperatorFullMatrix, la.LinearOperatorDiag
REAL = random(2, 4, 4, dtype="float64") + 4 * np.eye(4)
COMPLEX = REAL + 1j * random(2, 4, 4, dtype="float64", seed=1)


def diagonal(v):
    return v[..., None] * np.eye(v.shape[-1])


def adjoint(m):
    return m.conj().mT


def householder(v):
    return np.eye(4) - 2 * v[:, :, None] * v[:, None].conj() / (abs(v) ** 2).sum(1)[:, None, None]


OFFSETS = np.arange(4)[:, None] - np.arange(4)
CORNERS = np.kron(np.eye(2), np.ones((2, 2)))
# Each operator as a function of a batch of matrices, and its dense form.
OPERATORS = {
    "full": (Full, lambda m: m),
    "lower": (la.LinearOperatorLowerTriangular, np.tril),
    "diag": (lambda m: Diag(m[:, 0]), lambda m: diagonal(m[:, 0])),
    "scaled": (
        lambda m: la.LinearOperatorScaledIdentity(4, m[:, 0, 0]),
        lambda m: m[:, :1, :1] * np.eye(4),
    ),
    "permutation": (
        lambda m: la.LinearOperatorPermutation([1, 2, 0, 3], m.dtype) @ Full(m),
        lambda m: m[:, [1, 2, 0, 3]],
    ),
    "householder": (
        lambda m: la.LinearOperatorHouseholder(m[:, 0]),
        lambda m: householder(m[:, 0]),
    ),
    "tridiag": (lambda m: la.LinearOperatorTridiag(m, "matrix"), lambda m: m * (abs(OFFSETS) < 2)),
    "toeplitz": (
        lambda m: la.LinearOperatorToeplitz(m[:, 0], m[0, 1]),
        lambda m: np.where(OFFSETS >= 0, m[:, 0, OFFSETS], m[0, 1, -OFFSETS]),
    ),
    "circulant": (
        lambda m: la.LinearOperatorCirculant(
            tf.signal.fft(tf.cast(m[:, 0], "complex128")), m.dtype
        ),
        lambda m: m[:, 0, OFFSETS],
    ),
    "adjoint": (lambda m: Full(m).H, adjoint),
    "inverse": (lambda m: Full(m).inverse(), np.linalg.inv),
    "kronecker": (
        lambda m: la.LinearOperatorKronecker([Full(m[:, :2, :2]), Full(m[0, 2:, 2:])]),
        lambda m: np.kron(m[:, :2, :2], m[:1, 2:, 2:]),
    ),
    "update": (
        lambda m: la.LinearOperatorLowRankUpdate(Full(m[0]), m[..., :2], m[0, 0, :2], m[..., 2:]),
        lambda m: m[0] + m[..., :2] * m[0, 0, :2] @ adjoint(m[..., 2:]),
    ),
    "block_diag": (
        lambda m: la.LinearOperatorBlockDiag([Full(m[:, :2, :2]), Full(m[:, 2:, 2:])]),
        lambda m: m * CORNERS,
    ),
    "block_lower": (
        lambda m: la.LinearOperatorBlockLowerTriangular(
            [[Full(m[:, :2, :2])], [Full(m[:, 2:, :2]), Full(m[:, 2:, 2:])]]
        ),
        lambda m: m * (CORNERS + (OFFSETS > 0) > 0),
    ),
}


def results(operator, x):
    return [
        *(
            method(x, flag)
            for method in (operator.matmul, operator.solve)
            for flag in (False, True)
        ),
        operator.matmul(la.adjoint(x), adjoint_arg=True),
        operator.solvevec(x[:, 0]),
        operator.to_dense(),
        operator.trace(),
        operator.determinant(),
        operator.log_abs_determinant(),
    ]


def dense_results(m, x):
    return [
        *(method(y, x) for method in (np.matmul, np.linalg.solve) for y in (m, adjoint(m))),
        m @ x,
        np.linalg.solve(m, x)[..., 0],
        m,
        np.linalg.trace(m),
        np.linalg.det(m),
        np.linalg.slogdet(m).logabsdet.astype(m.dtype),
    ]


@pytest.mark.parametrize("name", OPERATORS)
def test_operators_match_their_matrices(name):
    build, dense = OPERATORS[name]
    x = COMPLEX[0, :, :3]
    assert_close(results(build(tf.constant(COMPLEX)), x), dense_results(dense(COMPLEX), x))
    traced = with_unknown_sizes(lambda m, x: results(build(m), x), REAL, x.real)
    assert_close(traced(REAL, x.real), dense_results(dense(REAL), x.real))


@pytest.mark.parametrize("name", OPERATORS)
def test_operators_have_gradients(name):
    build, x = OPERATORS[name][0], REAL[0, :, :3]
    assert_numerically_right(lambda m: weighted_total(results(build(m), x)), [REAL])


def test_an_operator_follows_its_variable():
    scales = tf.Variable([1.0, 2.0])
    operator = Diag(scales, is_positive_definite=True)
    scales.assign([4.0, 9.0])
    assert_close(operator.cholesky().diag_part(), np.float32([2, 3]))
    assert operator.inverse().trainable_variables[0] is scales


def test_identity_and_zeros_broadcast():
    identity = la.LinearOperatorIdentity(2, [3])
    zeros = la.LinearOperatorZeros(4, 2, is_square=False, is_self_adjoint=False)
    assert (zeros @ identity).shape == [3, 4, 2]
    assert_close((zeros @ identity).matvec([1.0, 2.0]), np.zeros((3, 4), "float32"))
    assert_close(identity.solvevec([1.0, 2.0]), np.float32([[1, 2]] * 3))


def test_blocks_take_and_give_lists():
    operator = la.LinearOperatorBlockDiag([Diag([2.0]), Diag([3.0, 4.0])])
    assert_close(operator.matvec([[1.0], [1.0, 2.0]]), [np.float32([2]), np.float32([3, 8])])
    assert_close(operator.matvec([[1.0] * 3] * 2), np.float32([[2, 3, 4]] * 2))


def test_a_subclass_needs_only_a_shape_and_a_product():
    class Doubling(la.LinearOperator):
        def _shape(self):
            return tf.TensorShape([2, 2])

        def _matmul(self, x, adjoint=False, adjoint_arg=False):
            return 2 * x

    assert_close(Doubling(tf.float32).solvevec([2.0, 4.0]), np.float32([1, 2]))


def test_wrong_uses_are_refused():
    with pytest.raises(ValueError, match="cannot act on"):
        Diag([1.0, 2.0]).matvec([1.0])
    with pytest.raises(NotImplementedError, match="no inverse"):
        Full([[1.0, 2.0]]).solvevec([1.0])
    with pytest.raises(ValueError, match="is_square"):
        Full([[1.0, 2.0]], is_square=True)
    with pytest.raises(tf.errors.InvalidArgumentError, match="not invertible"):
        Full([[1.0, 2.0], [2.0, 4.0]]).assert_non_singular()


def test_conjugate_gradient_solves(tier):
    gram = REAL @ REAL.mT

    @tf.function
    def solve(rhs):
        operator = Full(gram, is_self_adjoint=True, is_positive_definite=True)
        return la.experimental.conjugate_gradient(operator, rhs, tol=1e-12).x

    assert_close(solve(np.ones(4)), np.linalg.solve(gram, np.ones(4)))


def test_the_functions_of_linalg_take_operators():
    m, x = COMPLEX[0], tf.constant(COMPLEX[1])
    assert_close(
        [tf.matmul(Full(m), x), tf.matmul(x, Full(m), adjoint_b=True)],
        [m @ COMPLEX[1], COMPLEX[1] @ adjoint(m)],
    )
    assert_close(la.solve(Full(m), x), la.inv(Full(m)) @ x)
    assert_close(la.trace(Full(m)), np.trace(m))
    with pytest.raises(TypeError, match="to_dense"):
        tf.exp(Full(m))
