import pickle

import numpy as np
import pytest
from structure_cases import arguments_for, check_eager_and_traced

import thalweg as tf
from thalweg._api.exports import EXPORTS, OVERLOADS

Invalid = tf.errors.InvalidArgumentError
Ragged = tf.RaggedTensor
VALUES = {
    "x": tf.ragged.constant([[1.0, 2], [], [3, 4, 5]]),
    "ids": tf.ragged.constant([[1, 0], [], [3, 5, 1]]),
    "nested": tf.ragged.constant([[[1, 2], [3]], [], [[4], [], [5, 6, 7]]]),
    "pairs": tf.ragged.constant([[[1.0, 2], [3, 4]], [], [[5, 6], [7, 8], [9, 0]]], ragged_rank=1),
    "uniform": Ragged.from_uniform_row_length(tf.ragged.constant([[1], [2, 3], [], [4, 5, 6]]), 2),
    "words": tf.ragged.constant([["ab", "c"], [], ["def"]]),
    "dense": tf.constant([[1.0, 2, 3], [4, 5, 6]]),
}
RESULTS = [
    (lambda x: x[1:], [[], [3, 4, 5]]),
    (lambda x: x[::-1], [[3, 4, 5], [], [1, 2]]),
    (lambda x: x[-1], [3, 4, 5]),
    (lambda x: x[:, -2:], [[1, 2], [], [4, 5]]),
    (lambda x: x[:, ::-2], [[2], [], [5, 3]]),
    (lambda x: x[:, None], [[[1, 2]], [[]], [[3, 4, 5]]]),
    (lambda x: x[2, 1], 4),
    (lambda x: x[2:1], []),
    (lambda nested: nested[2, :, ::-1], [[4], [], [7, 6, 5]]),
    (lambda uniform: uniform[:, 1], [[2, 3], [4, 5, 6]]),
    (lambda uniform: uniform[:, -1, :1], [[2], [4]]),
    (lambda pairs: pairs[:, :, 0], [[1, 3], [], [5, 7, 9]]),
    (lambda x: x[:, 9:-9:-1], [[2, 1], [], [5, 4, 3]]),
    (lambda x: 2 - x, [[1, 0], [], [-1, -2, -3]]),
    (lambda ids: ids / 2, [[0.5, 0], [], [1.5, 2.5, 0.5]]),
    (lambda x: (x > 1) & (x < 4), [[False, True], [], [True, False, False]]),
    (lambda x: tf.constant([[1.0], [2], [3]]) * x, [[1, 2], [], [9, 12, 15]]),
    (lambda pairs: tf.add(pairs, [1.0, 2]), [[[2, 4], [4, 6]], [], [[6, 8], [8, 10], [10, 2]]]),
    (lambda x: x[:1] + tf.ones([2, 1]), [[2, 3], [2, 3]]),
    (lambda x: tf.add(x=x, y=x), [[2, 4], [], [6, 8, 10]]),
    (lambda x: tf.nn.leaky_relu(x - 2, alpha=0.5), [[-0.5, 0], [], [1, 2, 3]]),
    (lambda x: tf.clip_by_value(x, 2, 4), [[2, 2], [], [3, 4, 4]]),
    (lambda x: tf.add_n([x, x, x]), [[3, 6], [], [9, 12, 15]]),
    (lambda words: tf.strings.length(words), [[2, 1], [], [3]]),
    (lambda x: tf.concat([x, x], 0), [[1, 2], [], [3, 4, 5], [1, 2], [], [3, 4, 5]]),
    (lambda x: tf.concat([x, [[9.0], [8], [7]]], 1), [[1, 2, 9], [8], [3, 4, 5, 7]]),
    (lambda x: tf.stack([x, x[:2]]), [[[1, 2], [], [3, 4, 5]], [[1, 2], []]]),
    (lambda x: tf.stack([x, x], 2), [[[1, 1], [2, 2]], [], [[3, 3], [4, 4], [5, 5]]]),
    (lambda: tf.ragged.stack([[1, 2], [3]]), [[1, 2], [3]]),
    (lambda dense: tf.ragged.stack([dense, dense[:1, :2]]), [[[1, 2, 3], [4, 5, 6]], [[1, 2]]]),
    (lambda x: tf.tile(x, [1, 0]), [[], [], []]),
    (
        lambda uniform: tf.tile(uniform, [1, 2, 1]),
        [[[1], [2, 3], [1], [2, 3]], [[], [4, 5, 6], [], [4, 5, 6]]],
    ),
    (lambda nested: tf.reverse(nested, [0, -1]), [[[4], [], [7, 6, 5]], [], [[2, 1], [3]]]),
    (lambda x: tf.expand_dims(x, -1), [[[1], [2]], [], [[3], [4], [5]]]),
    (lambda x: tf.squeeze(x[::2, :1], 1), [1, 3]),
    (lambda x: tf.split(x, 3), [[[1, 2]], [[]], [[3, 4, 5]]]),
    (lambda x: tf.size(x), 5),
    (lambda pairs: tf.rank(pairs), 3),
    (lambda pairs: tf.shape(pairs)[2], 2),
    (lambda x: tf.reshape(tf.range(5), tf.shape(x)), [[0, 1], [], [2, 3, 4]]),
    (lambda x: tf.broadcast_to([[1], [2], [3]], tf.shape(x)), [[1, 1], [], [3, 3, 3]]),
    (lambda x: tf.gather(x, [[2, 0], [1, 1]]), [[[3, 4, 5], [1, 2]], [[], []]]),
    (lambda x: tf.gather(x[::2], [1, 0], axis=1), [[2, 1], [4, 3]]),
    (lambda x, ids: tf.gather(x, ids % 2, batch_dims=1), [[2, 1], [], [4, 4, 4]]),
    (
        lambda ids, dense: tf.gather(dense, ids % 3, axis=1),
        [[[2, 1], [], [1, 3, 2]], [[5, 4], [], [4, 6, 5]]],
    ),
    (
        lambda nested: tf.gather(nested, nested * 0, batch_dims=2),
        [[[1, 1], [3]], [], [[4], [], [5, 5, 5]]],
    ),
    (lambda x: tf.gather_nd(x, [[2, 1], [0, 0]]), [4, 1]),
    (lambda nested: tf.gather_nd(nested, [2, 2]), [5, 6, 7]),
    (
        lambda ids, dense: tf.nn.embedding_lookup(dense, ids % 2),
        [[[4, 5, 6], [1, 2, 3]], [], [[4, 5, 6], [4, 5, 6], [4, 5, 6]]],
    ),
    (lambda x: tf.where(x > 2), [[2, 0], [2, 1], [2, 2]]),
    (lambda x: tf.where(x > 2, x, -x), [[-1, -2], [], [3, 4, 5]]),
    (
        lambda nested: tf.ragged.boolean_mask(nested, nested > 2),
        [[[], [3]], [], [[4], [], [5, 6, 7]]],
    ),
    (lambda dense: tf.ragged.boolean_mask(dense, dense > 2), [[3], [4, 5, 6]]),
    (lambda x, ids: tf.ragged.stack_dynamic_partitions(x, ids % 2, 2), [[2], [1, 3, 4, 5]]),
    (lambda x: tf.dynamic_partition(x, [1, 0, 1], 2), [[[]], [[1, 2], [3, 4, 5]]]),
    (lambda x: tf.reduce_sum(x), 15),
    (lambda nested: tf.reduce_sum(nested, 1), [[4, 2], [], [9, 6, 7]]),
    (lambda nested: tf.reduce_sum(nested, [0, 2]), [7, 3, 18]),
    (lambda nested: tf.reduce_sum(nested, [0, 1, 2]), 28),
    (lambda pairs: tf.reduce_sum(pairs, [0, 1]), [25, 20]),
    (lambda pairs: tf.reduce_sum(pairs, 2), [[3, 7], [], [11, 15, 9]]),
    (lambda x: tf.reduce_sum(x, 1, True), [[3], [0], [12]]),
    (lambda x: tf.reduce_prod(x, 0), [3, 8, 5]),
    (lambda x: tf.reduce_mean(x, 1), [1.5, np.nan, 4]),
    (lambda ids: tf.reduce_mean(ids, 0), [2, 2.5, 1]),
    (lambda x: tf.math.reduce_variance(x, 1), [0.25, np.nan, 0.66667]),
    (lambda x: tf.reduce_all(x > 2, 1), [False, True, True]),
    (lambda x: tf.math.unsorted_segment_mean(x, [0, 0, 0], 2), [[2, 3, 5], []]),
    (lambda x: tf.cumsum(x, 0, exclusive=True), [[0, 0], [], [1, 2, 0]]),
    (lambda nested: tf.cumsum(nested, 1, reverse=True), [[[4, 2], [3]], [], [[9], [], [5, 6, 7]]]),
    (
        lambda pairs: tf.matmul(pairs, pairs, transpose_a=True),
        [[[10, 14], [14, 20]], [[0, 0], [0, 0]], [[155, 86], [86, 100]]],
    ),
    (
        lambda x, ids: tf.math.bincount(ids, x, axis=-1, maxlength=3),
        [[2, 1, 0], [0, 0, 0], [0, 5, 0]],
    ),
    (
        lambda nested: tf.map_fn(lambda r: r[::-1], nested),
        [[[3], [1, 2]], [], [[5, 6, 7], [], [4]]],
    ),
    (lambda x: tf.map_fn(lambda r: r, x[:0]), []),
    (lambda x: tf.cond(tf.size(x) > 2, lambda: x[1:], lambda: x), [[], [3, 4, 5]]),
    (lambda x: x.to_tensor(9, shape=[4, 2]), [[1, 2], [9, 9], [3, 4], [9, 9]]),
    (
        lambda pairs: pairs.to_tensor([7, 8]),
        [[[1, 2], [3, 4], [7, 8]], [[7, 8], [7, 8], [7, 8]], [[5, 6], [7, 8], [9, 0]]],
    ),
    (lambda words: words.to_tensor("z"), [[b"ab", b"c"], [b"z", b"z"], [b"def", b"z"]]),
    (lambda nested: nested.merge_dims(0, 1), [[1, 2], [3], [4], [], [5, 6, 7]]),
    (lambda pairs: pairs.merge_dims(1, 2), [[1, 2, 3, 4], [], [5, 6, 7, 8, 9, 0]]),
    (lambda pairs: pairs.row_lengths(2), [[2, 2], [], [2, 2, 2]]),
    (lambda nested: nested.bounding_shape(), [3, 3, 3]),
    (
        lambda nested: tf.reduce_sum(nested.with_row_splits_dtype(tf.int32), 0),
        [[5, 2], [3], [5, 6, 7]],
    ),
    (lambda dense: Ragged.from_tensor(dense, [-1, 2]), [[], [4, 5]]),
    (
        lambda nested: Ragged.from_tensor(nested.to_tensor(), padding=0, ragged_rank=2),
        [[[1, 2], [3], []], [[], [], []], [[4], [], [5, 6, 7]]],
    ),
    (lambda x: Ragged.from_sparse(x.to_sparse()), [[1, 2], [], [3, 4, 5]]),
    (lambda: Ragged.from_value_rowids([1, 2], [0, 1], 4), [[1], [2], [], []]),
    (lambda: Ragged.from_row_starts([1, 2], [0, 0, 2]), [[], [1, 2], []]),
    (lambda: Ragged.from_row_limits([1, 2], [0, 2]), [[], [1, 2]]),
    (lambda: Ragged.from_uniform_row_length([], 0, 2), [[], []]),
    (lambda: tf.ragged.range([0.0, 1], [1, 2], 0.4), [[0, 0.4, 0.8], [1, 1.4, 1.8]]),
    (lambda: tf.ragged.segment_ids_to_row_splits([0, 0, 2], 4), [0, 2, 2, 3, 3]),
    (lambda: tf.ragged.constant([[[]], []]), [[[]], []]),
]
MISTAKES = [
    (lambda x: x[5], IndexError),
    (lambda x: x[:, 1], ValueError),
    (lambda x: x + x[:2], Invalid),
    (lambda x: tf.add(x, [1.0, 2, 3]), Invalid),
    (lambda ids: ids + 1.5, Invalid),
    (lambda x: tf.transpose(x), ValueError),
    (lambda x: tf.concat([x, x[:2]], 1), Invalid),
    (lambda x: tf.squeeze(x, 1), Invalid),
    (lambda x: tf.squeeze(x), ValueError),
    (lambda x: tf.split(x, 2, 1), ValueError),
    (lambda x: tf.shape(x)[1], ValueError),
    (lambda x: tf.gather(x, [3]), Invalid),
    (lambda: Ragged.from_row_splits([1, 2], [0, 3]), Invalid),
    (lambda: Ragged.from_row_splits([1, 2], [1, 2]), Invalid),
    (lambda: Ragged.from_row_splits([1, 2], [0, 2, 1, 2]), Invalid),
    (lambda: Ragged.from_row_lengths([1, 2], [3, -1]), Invalid),
    (lambda: Ragged.from_value_rowids([1, 2], [1, 0]), Invalid),
    (lambda: Ragged.from_value_rowids([1, 2], [0, 3], 2), ValueError),
    (lambda: Ragged.from_uniform_row_length([1, 2, 3], 2), ValueError),
    (lambda: Ragged.from_row_splits([1.0], [0.0, 1.0]), ValueError),
    (lambda: tf.ragged.range([1], [2], 0), Invalid),
    (lambda: tf.ragged.range([1, 2], [2, 3, 4]), Invalid),
    (lambda: tf.ragged.constant([[1, 2], 3]), ValueError),
    (lambda: tf.ragged.constant([[[1], [2, 3]]], ragged_rank=1), ValueError),
]


@pytest.mark.parametrize(("function", "expected"), RESULTS)
def test_result_is_tensorflows(function, expected):
    check_eager_and_traced(function, VALUES, expected)


@pytest.mark.parametrize(("function", "error"), MISTAKES)
def test_mistake_raises_tensorflows_error(function, error):
    with pytest.raises(error):
        function(*arguments_for(function, VALUES))


def test_every_overload_extends_a_function_that_exists():
    assert "ragged" in dir(tf)
    assert OVERLOADS.keys() - EXPORTS.keys() == set()


def test_slices_agree_with_python():
    x, bounds = VALUES["x"], (None, -9, -2, 0, 1, 9)
    for key in (slice(a, b, step) for a in bounds for b in bounds for step in (None, 2, -1)):
        assert x[key].to_list() == x.to_list()[key]
        assert x[:, key].to_list() == [row[key] for row in x.to_list()]


def test_an_index_past_the_end_of_its_row_does_not_read_the_next_row():
    with pytest.raises(Invalid, match="out of range for its row"):
        tf.gather_nd(VALUES["x"], [[0, 2]])
    with pytest.raises(Invalid, match="out of range for its row"):
        tf.gather(VALUES["x"], [0], axis=1)


def test_rows_do_not_disturb_each_other():
    x = tf.ragged.constant([[np.inf, 1], [1e6 + 1, 1e6 - 1], [0, 0]])
    assert tf.cumsum(x, 1).to_list()[2] == [0, 0]
    assert tf.math.reduce_variance(x, 1)[1] == 1
    np.testing.assert_allclose(tf.nn.log_softmax(x)[2], np.log([0.5, 0.5]), 1e-6)


def test_checks_run_in_graphs(tier):
    make = tf.function(lambda splits: Ragged.from_row_splits([1, 2, 3], splits) + 1)
    assert make(tf.constant([0, 1, 3])).to_list() == [[2], [3, 4]]
    with pytest.raises(Invalid, match="must be sorted"):
        make(tf.constant([0, 4, 3]))


def test_one_trace_serves_all_row_lengths(tier):
    means = tf.function(lambda x: tf.reduce_mean(x, 1))
    assert means(tf.ragged.constant([[1.0, 3], [4]])).numpy().tolist() == [2, 4]
    assert means(tf.ragged.constant([[1.0], [2, 4, 6]])).numpy().tolist() == [1, 4]
    assert means.experimental_get_tracing_count() == 1


def test_a_loop_forgets_what_an_iteration_changes():
    @tf.function
    def grow(x, axis, spec=None):
        def step(trips, x):
            return trips + 1, tf.concat([x, x[:, :1]], axis)

        return tf.while_loop(lambda trips, x: trips < 2, step, [0, x], [[], spec])[1]

    square = Ragged.from_tensor([[1, 2], [3, 4]])
    assert grow(square, 1).to_list() == [[1, 2, 1, 1], [3, 4, 3, 3]]
    assert grow(square, 0, tf.RaggedTensorSpec([None, None], tf.int32)).shape == (8, None)


def test_the_gradient_of_a_ragged_tensor_is_ragged():
    x = VALUES["x"]
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = x * x
    assert tape.gradient(y, x).to_list() == [[2, 4], [], [6, 8, 10]]


def test_images_of_different_sizes_resize_to_one_batch():
    images = tf.ragged.stack([tf.ones([2, 1, 1]), 2 * tf.ones([3, 4, 1])])
    assert tf.image.resize(images, [1, 2])[..., 0].numpy().tolist() == [[[1, 1]], [[2, 2]]]


def test_text_numpy_and_pickle():
    x = pickle.loads(pickle.dumps(VALUES["ids"]))
    assert repr(x) == "<tf.RaggedTensor [[1, 0], [], [3, 5, 1]]>"
    assert [row.tolist() for row in x.numpy()] == x.to_list()
    assert x[:, :0].numpy().shape == (3, 0)


def test_specs_stack_and_compare():
    spec = tf.type_spec_from_value(VALUES["pairs"])
    assert spec == tf.RaggedTensorSpec([3, None, 2], tf.float32, 1)
    assert spec.is_subtype_of(tf.RaggedTensorSpec(None, tf.float32, 1))
    assert not spec.is_compatible_with(tf.RaggedTensorSpec([3, None, 2], tf.float32, 2))
    assert spec._batch(2).is_compatible_with(spec._stack([VALUES["pairs"]] * 2))


def test_dynamic_shapes():
    shape = tf.experimental.DynamicRaggedShape.from_lengths([2, (1, 2), 3])
    assert shape.static_lengths() == tf.shape(tf.ones(shape)).static_lengths() == [2, (1, 2), 3]
    assert shape[:2].static_lengths() == [2, (1, 2)]
    assert tf.function(tf.zeros)(shape[:2]).to_list() == [[0], [0, 0]]


def test_a_declared_row_length_is_checked():
    padded = tf.function(Ragged.to_tensor, [tf.RaggedTensorSpec([None, 2], ragged_rank=1)])
    assert padded(tf.ragged.constant([[1.0, 2]])).shape == (1, 2)
    with pytest.raises(Invalid, match="Every row along axis 1"):
        padded(VALUES["x"])


def test_mapping_may_not_change_the_number_of_values():
    with pytest.raises(Invalid, match="one result for each"):
        tf.function(lambda x: tf.ragged.map_flat_values(lambda v: v[1:], x))(VALUES["x"])
