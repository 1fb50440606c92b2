import numpy as np
import pytest
from structure_cases import arguments_for, check_eager_and_traced

import thalweg as tf

Invalid = tf.errors.InvalidArgumentError
_PLACES = [[0, 1], [0, 3], [2, 0], [2, 1]]
VALUES = {
    "x": tf.SparseTensor(_PLACES, [1.0, -2, 3, 4], [3, 4]),
    "y": tf.SparseTensor([[0, 1], [1, 1], [2, 1]], [-1.0, 5, 6], [3, 4]),
    "ids": tf.SparseTensor(_PLACES, [1, 5, 4, 4], [3, 4]),
    "unsorted": tf.SparseTensor([[1, 1], [0, 1], [0, 0]], [1.0, 2, 3], [2, 2]),
    "empty": tf.SparseTensor(np.zeros((0, 2)), np.zeros(0, "float32"), [2, 3]),
    "dense": tf.constant([[1.0, 2, 3], [4, 5, 6]]),
    "table": tf.reshape(tf.range(12.0), [6, 2]),
}
RESULTS = [
    (lambda x: tf.sparse.to_dense(x, 7), [[7, 1, 7, -2], [7, 7, 7, 7], [3, 4, 7, 7]]),
    (lambda unsorted: tf.sparse.to_dense(unsorted, validate_indices=False), [[3, 2], [0, 1]]),
    (lambda empty: tf.sparse.to_dense(empty), [[0, 0, 0], [0, 0, 0]]),
    (lambda dense: tf.sparse.from_dense(dense - 2), [[-1, 0, 1], [2, 3, 4]]),
    (lambda unsorted: tf.sparse.reorder(unsorted), [[3, 2], [0, 1]]),
    (lambda empty: tf.sparse.reshape(empty, [6]), [0, 0, 0, 0, 0, 0]),
    (lambda x: tf.sparse.transpose(x), [[0, 0, 3], [1, 0, 4], [0, 0, 0], [-2, 0, 0]]),
    (lambda x: tf.sparse.expand_dims(x, 0), [[[0, 1, 0, -2], [0, 0, 0, 0], [3, 4, 0, 0]]]),
    (
        lambda x, empty: tf.sparse.concat(0, [x, empty], True),
        [[0, 1, 0, -2], [0, 0, 0, 0], [3, 4, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]],
    ),
    (lambda x: tf.sparse.slice(x, [5, 1], [2, 2]), []),
    (
        lambda x: tf.sparse.split(x, 3, 1),
        [[[0, 1], [0, 0], [3, 4]], [[0], [0], [0]], [[-2], [0], [0]]],
    ),
    (
        lambda x: tf.sparse.retain(x, [True, False, True, True]),
        [[0, 1, 0, 0], [0, 0, 0, 0], [3, 4, 0, 0]],
    ),
    (lambda x: tf.sparse.reset_shape(x), [[0, 1, 0, -2], [0, 0, 0, 0], [3, 4, 0, 0]]),
    (lambda empty: tf.sparse.fill_empty_rows(empty, 9), [[[9, 0, 0], [9, 0, 0]], [True, True]]),
    (lambda: tf.sparse.eye(2, 3), [[1, 0, 0], [0, 1, 0]]),
    (lambda x: tf.shape(x), [3, 4]),
    (lambda x: tf.size(x), 12),
    (lambda x: tf.abs(x), [[0, 1, 0, 2], [0, 0, 0, 0], [3, 4, 0, 0]]),
    (lambda x: x / [[1.0], [2], [4]], [[0, 1, 0, -2], [0, 0, 0, 0], [0.75, 1, 0, 0]]),
    (lambda ids: ids / 2, [[0, 0.5, 0, 2.5], [0, 0, 0, 0], [2, 2, 0, 0]]),
    (lambda x, y: tf.sparse.add(x, y), [[0, 0, 0, -2], [0, 5, 0, 0], [3, 10, 0, 0]]),
    (lambda x: tf.sparse.add(tf.ones([3, 4]), x), [[1, 2, 1, -1], [1, 1, 1, 1], [4, 5, 1, 1]]),
    (lambda x, y: tf.sparse.maximum(x, y), [[0, 1, 0, 0], [0, 5, 0, 0], [3, 6, 0, 0]]),
    (lambda x, y: tf.sparse.minimum(x, y), [[0, -1, 0, -2], [0, 0, 0, 0], [0, 4, 0, 0]]),
    (lambda x: tf.sparse.reduce_sum(x), 6),
    (lambda x: tf.sparse.reduce_sum(x, -1, True), [[-1], [0], [7]]),
    (lambda x: tf.sparse.reduce_sum(x, 1, output_is_sparse=True), [-1, 0, 7]),
    (lambda x: tf.sparse.reduce_max(x, 0), [3, 4, 0, -2]),
    (lambda empty: tf.sparse.reduce_max(empty, 1), [0, 0]),
    (
        lambda dense, x: tf.sparse.sparse_dense_matmul(x, dense, True, True),
        [[9, 18], [13, 28], [0, 0], [-2, -8]],
    ),
    (lambda dense, x: tf.sparse.sparse_dense_matmul(dense, x), [[9, 13, 0, -2], [18, 28, 0, -8]]),
    (lambda x: tf.sparse.map_values(tf.add, x, x), [[0, 2, 0, -4], [0, 0, 0, 0], [6, 8, 0, 0]]),
    (
        lambda dense: tf.sparse.segment_sum(dense, [1, 0, 1], [0, 2, 2]),
        [[4, 5, 6], [0, 0, 0], [5, 7, 9]],
    ),
    (
        lambda dense: tf.sparse.segment_mean(dense, [1, 0, 1], [0, 0, 1], 4),
        [[2.5, 3.5, 4.5], [4, 5, 6], [0, 0, 0], [0, 0, 0]],
    ),
    (
        lambda: tf.sparse.bincount([[1, 1], [0, 4]], axis=-1, minlength=6),
        [[0, 2, 0, 0, 0, 0], [1, 0, 0, 0, 1, 0]],
    ),
    (lambda ids: tf.math.bincount(ids), [0, 1, 0, 0, 2, 1]),
    (lambda x: tf.map_fn(lambda r: r * 2.0, x), [[0, 2, 0, -4], [0, 0, 0, 0], [6, 8, 0, 0]]),
    (lambda table, ids: tf.nn.embedding_lookup_sparse(table, ids, None), [[6, 7], [0, 0], [8, 9]]),
    (
        lambda table, x, ids: tf.nn.embedding_lookup_sparse(table, ids, x, "sqrtn"),
        [[-8.0498, -8.4971], [0, 0], [11.2, 12.6]],
    ),
    (
        lambda table, x, ids: tf.nn.safe_embedding_lookup_sparse(table, ids, x),
        [[2, 3], [0, 0], [8, 9]],
    ),
    (lambda: tf.sets.union([[1, 2, 2], [5, 4, 3]], [[2, 0], [9, 9]]), [[0, 1, 2, 0], [3, 4, 5, 9]]),
    (lambda ids: tf.sets.intersection([[1, 2], [3, 4], [5, 1]], ids), [[1], [0], [0]]),
    (lambda ids: tf.sets.difference(ids, [[1], [3], [4]]), [[5], [0], [0]]),
    (lambda ids: tf.sets.difference(ids, ids), [[], [], []]),
    (lambda ids: tf.sets.size(ids), [2, 0, 1]),
]
MISTAKES = [
    (lambda unsorted: tf.sparse.to_dense(unsorted), Invalid),
    (lambda: tf.sparse.to_dense(tf.SparseTensor([[0], [0]], [1, 2], [2])), Invalid),
    (lambda: tf.sparse.to_dense(tf.SparseTensor([[2]], [1], [2]), validate_indices=False), Invalid),
    (lambda x: tf.sparse.reshape(x, [5, -1]), Invalid),
    (lambda x, empty: tf.sparse.concat(0, [x, empty]), Invalid),
    (lambda x: tf.sparse.reset_shape(x, [2, 4]), ValueError),
    (lambda x: tf.exp(x), ValueError),
    (lambda x: x * [1.0, 2], Invalid),
    (lambda x, empty: tf.sparse.add(x, empty), Invalid),
    (lambda x: tf.sparse.reduce_sum(x, 2), Invalid),
    (lambda dense, x: tf.sparse.sparse_dense_matmul(x, dense), Invalid),
    (lambda x, y: tf.sparse.map_values(tf.add, x, y), Invalid),
    (lambda dense: tf.sparse.segment_sum(dense, [1, 0], [1, 0]), Invalid),
    (lambda dense: tf.sparse.segment_sum(dense, [2], [0]), Invalid),
    (lambda: tf.sparse.bincount([-1, 1]), Invalid),
    (lambda: tf.sets.union([1], [2]), Invalid),
    (lambda: tf.sets.union([[1.0]], [[2.0]]), TypeError),
    (lambda: tf.sets.union([[1], [2]], [[1]]), Invalid),
]


@pytest.mark.parametrize(("function", "expected"), RESULTS)
def test_result_is_tensorflows(function, expected):
    check_eager_and_traced(function, VALUES, expected)


@pytest.mark.parametrize(("function", "error"), MISTAKES)
def test_mistake_raises_tensorflows_error(function, error):
    with pytest.raises(error):
        function(*arguments_for(function, VALUES))


def test_parts_must_agree():
    with pytest.raises(ValueError, match="must match"):
        tf.SparseTensor([[0, 0]], [1, 2], [2, 2])


def test_an_error_names_the_entry_and_the_way_out():
    with pytest.raises(Invalid, match=r"indices\[1\] = \[0,1\] is out of order.*sparse.reorder"):
        tf.sparse.to_dense(VALUES["unsorted"])


def test_a_threshold_drops_small_sums_but_never_nan():
    x = tf.SparseTensor([[0], [1], [2]], [1.0, np.nan, 0.1], [3])
    y = tf.SparseTensor([[0], [1]], [-1.0, 1], [3])
    assert tf.sparse.add(x, y, 0.5).indices.numpy().tolist() == [[1], [2]]


def test_huge_shapes_cost_nothing():
    x = tf.SparseTensor([[2**61, 1], [3, 2**61]], [1, 2], [2**62, 2**62])
    assert tf.sparse.add(x, tf.sparse.transpose(x)).values.numpy().tolist() == [1, 2, 1, 2]


def test_static_shapes_survive_tracing():
    def function(x):
        joined = tf.sparse.concat(1, [x, x])
        product = tf.sparse.sparse_dense_matmul(x, tf.ones([4, 5]))
        column_sums = tf.sparse.reduce_sum(x, 0)
        return [tf.sparse.to_dense(joined), tf.sparse.transpose(x), column_sums, product]

    traced = tf.function(function).get_concrete_function(tf.SparseTensorSpec([None, 4]))
    assert traced.output_shapes == [(None, 8), (4, None), (4,), (None, 5)]


def test_branches_and_loops_may_change_the_shape(tier):
    @tf.function
    def function(x, trips):
        for _ in tf.range(trips):
            x = tf.sparse.concat(0, [x, x])
        return tf.sparse.to_dense(tf.sparse.transpose(x) if trips > 1 else x)

    assert function(VALUES["x"], tf.constant(1)).shape == (6, 4)
    assert function(VALUES["x"], tf.constant(2)).shape == (4, 12)


def test_masking_indexed_slices():
    slices = tf.IndexedSlices(VALUES["dense"], tf.constant([7, 2]), tf.constant([9, 3]))
    assert tf.sparse.mask(slices, [7, 8]).values.numpy().tolist() == [[4, 5, 6]]


def test_sampled_products():
    dense = VALUES["dense"]
    result = tf.sparse.sampled_addmm([[0, 1]], [4.0], [2, 2], dense, tf.transpose(dense), 0.5, 2)
    assert result[1].numpy().tolist() == [66]


def test_positions_that_overflow_are_refused():
    x = tf.SparseTensor([[2**39, 1]], [1], [2**40, 2**40])
    for function in (tf.sparse.to_dense, lambda x: tf.sparse.reshape(x, [2**41, 2**39])):
        with pytest.raises(Invalid, match="too many elements"):
            function(x)


def test_raw_ops_take_lists_and_name_their_results():
    result = tf.raw_ops.SparseReorder(
        input_indices=[[1], [0]], input_values=[7, 8], input_shape=[2]
    )
    assert result.output_values.numpy().tolist() == [8, 7]
