"""Products and decompositions: hard inputs, unknown ranks and errors."""

import numpy as np
import pytest
from helpers import assert_close, random, with_unknown_sizes

import thalweg as tf

la = tf.linalg
Invalid = tf.errors.InvalidArgumentError


def test_einsum_multiplies_the_cheapest_pair_first():
    a, b, v = random(50, 50), random(50, 50, seed=1), random(50)
    chain = tf.function(lambda *xs: tf.einsum("ij,jk,k", *xs))
    nodes = chain.get_concrete_function(a, b, v).graph.get_operations()
    assert [node.outputs[0].shape for node in nodes if node.type == "Einsum"] == [[50], [50]]
    assert_close(chain(a, b, v), a @ (b @ v), 10)


@pytest.mark.parametrize("equation", ["i->ii", "i->j", "0->0", "i,j"])
def test_einsum_refuses_bad_equations(equation):
    with pytest.raises(ValueError, match=equation):
        tf.einsum(equation, [1.0])


@pytest.mark.parametrize("axes", [0, 1, [[0, -1], [1, 0]]])
def test_tensordot_needs_no_ranks(axes, tier):
    a, b = random(2, 3, 4), random(4, 2)
    specs = [tf.TensorSpec(None)] * 2
    traced = tf.function(lambda a, b: tf.tensordot(a, b, axes), input_signature=specs)
    assert_close(traced(a, b), np.tensordot(a, b, axes))


@pytest.mark.parametrize("axes", [-1, 3, [[0, 0], [0, 1]], [[0], [0, 1]], [0, 1, 1]])
def test_tensordot_refuses_bad_axes(axes):
    with pytest.raises(ValueError, match="axes"):
        tf.tensordot(tf.eye(2), tf.eye(2), axes)


@pytest.mark.parametrize("function", [la.inv, la.eigh, la.eigvalsh, la.eig])
def test_nan_never_gives_a_finite_answer(function):
    with pytest.raises(Invalid, match="NaN"):
        function([[np.nan, 2], [2, 1]])


def test_one_bad_matrix_spoils_only_its_own_result():
    batch = np.float32([np.eye(2), [[np.nan, 2], [2, 1]]])
    for function in (la.cholesky, la.expm, la.sqrtm, la.det, la.pinv):
        good, bad = function(batch).numpy()
        assert np.isfinite(good).all()
        assert np.isnan(bad).any()


def test_singular_systems_name_the_way_out():
    with pytest.raises(Invalid, match=r"not invertible.*pinv"):
        la.solve([[1.0, 2], [2, 4]], [[1.0], [1]])


def test_functions_of_large_and_defective_matrices():
    assert_close(
        la.expm(np.float32([[20, 5], [10, 15]])) / np.exp(25), np.float32([[2, 1]] * 2) / 3
    )
    jordan = np.array([[4.0, 0], [1, 4]])
    assert_close(la.sqrtm(jordan), np.array([[2, 0], [0.25, 2]]))
    assert_close(la.expm(la.logm(jordan + 0j)), jordan + 0j)


def test_repeated_singular_values_have_a_finite_gradient():
    x = tf.Variable(tf.eye(3))
    with tf.GradientTape() as tape:
        parts = la.svd(x)
    assert np.isfinite(tape.gradient(parts, x)).all()


@pytest.mark.parametrize("shape", [(0, 0), (0, 2, 2)])
def test_empty_matrices_keep_their_shape(shape):
    empty = tf.zeros(shape)
    results = [la.inv(empty), la.cholesky(empty), *la.qr(empty), la.lu(empty).lu, la.expm(empty)]
    assert [result.shape for result in results] == [shape] * 6
    assert_close(la.det(empty), np.ones(shape[:-2], "float32"))


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_the_square_root_of_a_singular_matrix(dtype):
    for size in range(2, 12):
        for seed in range(12):
            factor = np.round(2 * random(size, 1 + seed % (size - 1), dtype="float64", seed=seed))
            left, values, _ = np.linalg.svd(factor, full_matrices=False)
            root = la.sqrtm((factor @ factor.T).astype(dtype))
            np.testing.assert_allclose(root, left * values @ left.T, atol=1e-5)
    np.testing.assert_allclose(la.sqrtm(np.full((8, 8), 3, dtype)), (3 / 8) ** 0.5, atol=1e-6)
    assert not np.isfinite(la.sqrtm(np.array([[0, 1], [0, 0]], dtype))).all()


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("shape", [(4, 2), (2, 4)])
def test_the_raw_least_squares_gradient_with_unknown_sizes(shape, fast, tier):
    def slopes(matrix, rhs):
        with tf.GradientTape() as tape:
            tape.watch([matrix, rhs])
            x = tf.raw_ops.MatrixSolveLs(matrix=matrix, rhs=rhs, l2_regularizer=0.25, fast=fast)
            loss = tf.reduce_sum(x * x)
        return tape.gradient(loss, [matrix, rhs])

    given = [tf.constant(random(2, *sizes, dtype="float64")) for sizes in (shape, (shape[0], 3))]
    assert_close(with_unknown_sizes(slopes, *given)(*given), slopes(*given))


def test_the_determinant_of_a_matrix_with_nan_is_nan():
    matrices = np.float32([[[np.nan, 1], [1, 1]], [[2, 0], [0, 1]]])
    assert_close(la.det(matrices), np.float32([np.nan, 2]))
    assert_close([*la.slogdet(matrices)], [*np.float32([[np.nan, 1], [np.nan, np.log(2)]])])


def test_an_empty_diagonal_beside_the_main_one():
    for k in (-1, 1):
        assert_close(la.diag(tf.zeros([0]), k=k), np.zeros((1, 1), "float32"))
