"""Random numbers that are TensorFlow's own for a seed."""

import tensorflow as tf
from op_cases import a, f, i, inf

SMOOTH, KINKS = {}, {}
r = tf.random
SEED = i([3, 4])

KINKS["whole_range"] = (
    lambda seed: [
        r.stateless_uniform([3], seed, None, None, t) for t in ("int32", "int64", "uint32")
    ],
    SEED,
)
KINKS["truncated_normal"] = (
    lambda seed: [r.stateless_truncated_normal([3, 15], seed, dtype=t) for t in ("half", "double")],
    SEED,
)
KINKS["new_seeds"] = (lambda seed: [r.split(tf.reshape(seed, [2]), 3), r.fold_in(seed, 7)]), SEED
KINKS["shuffle"] = (lambda x, seed: r.experimental.stateless_shuffle(x, seed)), i(range(11)), SEED
KINKS["index_shuffle"] = (
    lambda x, seed: r.experimental.index_shuffle(x, seed, 100_000),
    i([0, 5, 99_999]),
    SEED,
)
KINKS["categorical"] = (
    lambda x, seed: r.stateless_categorical(x, 6, seed),
    f(2, 4) + a([0, -inf, 0, 1000]) * a([[1], [1e-3]]),
    SEED,
)
KINKS["gamma_slope"] = (
    lambda alpha, x: tf.stop_gradient(tf.raw_ops.RandomGammaGrad(alpha=alpha, sample=x)),
    a([0.1, 1, 5, 100]),
    a([1e-6, 2, 3, 110]),
)
