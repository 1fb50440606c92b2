"""Values and gradients through ragged and sparse tensors, which are compared by components."""

import tensorflow as tf
from op_cases import a, f, i

LENGTHS, PLACES = a([2, 0, 3], "int64"), a([[0, 1], [0, 3], [2, 0], [2, 1], [2, 2]], "int64")


def _flat(result):
    return tf.nest.flatten(result, expand_composites=True)


def ragged(function, *others, inner=()):
    def case(values, lengths, *rest):
        return _flat(function(tf.RaggedTensor.from_row_lengths(values, lengths), *rest))

    return case, f(5, *inner), LENGTHS, *others


def sparse(function, *others):
    def case(values, indices, *rest):
        return _flat(function(tf.SparseTensor(indices, values, [3, 4]), *rest))

    return case, f(5), PLACES, *others


SMOOTH = {
    "to_tensor": ragged(lambda x: x.to_tensor(shape=[4, 2, None]), inner=[2]),
    "from_tensor": (lambda x, n: _flat(tf.RaggedTensor.from_tensor(x, n)), f(3, 4), LENGTHS),
    "broadcast": ragged(lambda x, y: x * y, f(3, 1)),
    "slice": ragged(lambda x: x[::2, :0:-1]),
    "concat": ragged(lambda x: tf.concat([x, x * x], 1)),
    "gather": ragged(tf.gather, i([2, 2, 0])),
    "reduce": ragged(lambda x: [tf.reduce_max(x[::2], 1), tf.reduce_mean(x, 0)]),
    "softmax": ragged(tf.nn.softmax),
    "map_fn": ragged(lambda x: tf.map_fn(lambda row: row * tf.reduce_sum(row), x)),
    "sparse_to_dense": sparse(lambda x: tf.sparse.to_dense(tf.sparse.transpose(x))),
    "sparse_add": sparse(lambda x: tf.sparse.add(x, tf.sparse.eye(3, 4, x.dtype))),
    "sparse_multiply": sparse(lambda x, y: x * y, f(4)),
    "sparse_matmul": sparse(tf.sparse.sparse_dense_matmul, f(4, 2)),
    "sparse_sum": sparse(lambda x: tf.sparse.reduce_sum(x, 0)),
    "sparse_softmax": sparse(tf.sparse.softmax),
    "sparse_fill": sparse(lambda x: tf.sparse.fill_empty_rows(x, 7)),
    "sparse_slice": sparse(lambda x: tf.sparse.slice(x, [0, 1], [3, 2])),
    "sparse_segments": (tf.sparse.segment_sqrt_n, f(4, 2), i([3, 0, 3]), i([0, 0, 2])),
}

KINKS = {
    "range": (lambda *bounds: _flat(tf.ragged.range(*bounds)), i([5, 0]), i([0, 3]), i([-2, 2])),
    "sparse_reshape": sparse(lambda x: tf.sparse.reshape(x, [2, -1, 2])),
    "sets": (
        lambda x, y: _flat(tf.sets.difference(x, y)),
        i([[3, 1, 3], [2, 5, 4]]),
        i([[1], [0]]),
    ),
}
