"""Pipelines. Each case gives its elements, its cardinality and its elements' static shapes."""

import tensorflow as tf
from op_cases import f, i

Dataset = tf.data.Dataset
experimental = tf.data.experimental


def numbers(*bounds):
    return Dataset.range(*bounds)


def growing(count=5):
    return numbers(count).map(lambda n: tf.fill([n], n))


def pipeline(build, *arrays):
    def outcome(*tensors):
        dataset = build(*tensors)
        # Padding hides the elements' own shapes, so those go along.
        described = dataset.map(lambda *x: tuple((t, tf.shape(t)) for t in tf.nest.flatten(x)))
        elements = described.take(40).padded_batch(40).get_single_element()
        if tensors:
            return elements, dataset.cardinality()
        shapes = str([spec.shape.as_list() for spec in tf.nest.flatten(dataset.element_spec)])
        return elements, dataset.cardinality(), tf.constant(shapes)

    return outcome, *arrays


def interleaved(**options):
    return numbers(1, 7).interleave(lambda n: numbers(10 * n, 10 * n + n % 4), **options)


def in_buckets(**options):
    lengths = Dataset.from_tensor_slices([1, 5, 2, 6, 3, 3, 7])
    rows = lengths.map(lambda n: (tf.range(n), [n, n]))
    return rows.bucket_by_sequence_length(lambda x, _: tf.size(x), [4, 8], [2, 3, 1], **options)


def chosen(stops):
    choices = Dataset.from_tensor_slices(tf.constant([0, 1, 0, 0, 1, 0, 1, 1], tf.int64))
    return Dataset.choose_from_datasets([numbers(2), numbers(10, 13)], choices, stops)


def densified(build):
    """Ragged and sparse elements are compared as dense ones, with -1 where they have no entry."""

    def dense(x):
        return tf.sparse.to_dense(x, -1) if isinstance(x, tf.SparseTensor) else x.to_tensor(-1)

    return pipeline(lambda: build().map(dense))


def ragged_rows():
    return Dataset.from_tensor_slices(tf.ragged.constant([[[1], []], [], [[2, 3], [4], [5]]]))


def sparse_rows():
    return Dataset.from_tensor_slices(tf.SparseTensor([[0, 1], [2, 0], [2, 2]], [1, 2, 3], [3, 4]))


SUM = experimental.Reducer(lambda key: 100 * key, lambda total, x: total + x, lambda total: -total)

SMOOTH = {}
KINKS = {
    "slices": pipeline(
        lambda x, y: Dataset.from_tensor_slices({"x": x, "y": y}).skip(1).repeat(2).batch(4),
        i([[1, 2], [3, 4], [5, 6], [7, 8]]),
        i([9, 8, 7, 6]),
    ),
    "strings": pipeline(
        lambda: Dataset.from_tensor_slices(["é", "", "b"]).map(lambda x: x).batch(2)
    ),
    "traced_sizes": pipeline(lambda n: numbers(tf.cast(n, tf.int64)).shard(3, 1).batch(2), i(9)),
    "range": pipeline(lambda: Dataset.range(9, -2, -4, output_type=tf.float32)),
    "counter": pipeline(lambda: Dataset.zip(Dataset.counter(5, -2), numbers(3)).enumerate(7)),
    "concatenate": pipeline(
        lambda: numbers(5).batch(2, True).concatenate(numbers(3).batch(3, True))
    ),
    "filter": pipeline(lambda: numbers(20).filter(lambda x: x % 3 > 0).take_while(lambda x: x < 9)),
    "unique": pipeline(lambda: numbers(9).map(lambda x: x * x % 7, 2).unique().prefetch(1)),
    "unbatch": pipeline(lambda: numbers(7).batch(3, True).unbatch()),
    "rebatch": pipeline(lambda: numbers(12).batch(4, True).rebatch(2)),
    "rebatch_in_turn": pipeline(lambda: numbers(11).batch(4).rebatch([3, 1], drop_remainder=True)),
    "padded": pipeline(lambda: growing().padded_batch(2, padding_values=tf.constant(-1, tf.int64))),
    "padded_to_shape": pipeline(lambda: growing().padded_batch(2, [6], drop_remainder=True)),
    "window": pipeline(lambda: numbers(9).window(3, 2, 2).flat_map(lambda w: w.batch(3))),
    "window_with_gaps": pipeline(
        lambda: numbers(12).window(2, 5, 1, True).map(Dataset.cardinality)
    ),
    "interleave": pipeline(lambda: interleaved(cycle_length=3, block_length=2)),
    "parallel_interleave": pipeline(lambda: interleaved(cycle_length=2, num_parallel_calls=2)),
    "scan": pipeline(
        lambda: numbers(4).scan(
            tf.zeros([0], tf.int64), lambda seen, x: (tf.concat([seen, [x]], 0), seen)
        )
    ),
    "group_by_window": pipeline(
        lambda: numbers(11).group_by_window(lambda x: -(x % 3), lambda key, w: w.batch(3), 3)
    ),
    "group_by_reducer": pipeline(
        lambda: numbers(7).apply(experimental.group_by_reducer(lambda x: x % 3, SUM))
    ),
    "buckets": pipeline(in_buckets),
    "buckets_to_boundary": pipeline(lambda: in_buckets(pad_to_bucket_boundary=True)),
    "choose_until_one_ends": pipeline(lambda: chosen(True)),
    "choose_until_all_end": pipeline(lambda: chosen(False)),
    "ignore_errors": pipeline(
        lambda: numbers(9).map(lambda x: tf.range(8)[x * 3 % 9 + x % 4]).batch(2).ignore_errors()
    ),
    "pad_to_cardinality": pipeline(
        lambda: Dataset.from_tensor_slices({"a": [1, 2]}).apply(experimental.pad_to_cardinality(4))
    ),
    "ragged_slices": densified(lambda: ragged_rows().repeat(2).batch(4)),
    "ragged_unbatch": densified(lambda: ragged_rows().unbatch().batch(2)),
    "ragged_batch": densified(lambda: growing().ragged_batch(2)),
    "ragged_matrices": densified(lambda: growing().map(lambda x: x[:, None] + x).ragged_batch(3)),
    "sparse_slices": densified(lambda: sparse_rows().batch(2).unbatch().batch(3)),
    "sparse_batch": densified(lambda: growing().sparse_batch(2, [6])),
    "reduce": (
        lambda x: tf.stop_gradient(
            Dataset.from_tensor_slices(x).reduce(0.0, lambda total, row: total + tf.reduce_max(row))
        ),
        f(4, 3),
    ),
}
