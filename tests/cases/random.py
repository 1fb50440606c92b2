"""Random numbers that are TensorFlow's own for a seed."""

import tensorflow as tf
from op_cases import i

SMOOTH, KINKS = {}, {}
r = tf.random
SEED = i([3, 4])

KINKS["whole_range"] = (
    lambda seed: [
        r.stateless_uniform([3], seed, None, None, t) for t in ("int32", "int64", "uint32")
    ],
    SEED,
)
KINKS["new_seeds"] = (lambda seed: [r.split(tf.reshape(seed, [2]), 3), r.fold_in(seed, 7)]), SEED
KINKS["shuffle"] = (lambda x, seed: r.experimental.stateless_shuffle(x, seed)), i(range(11)), SEED
KINKS["index_shuffle"] = (
    lambda x, seed: r.experimental.index_shuffle(x, seed, 100_000),
    i([0, 5, 99_999]),
    SEED,
)
