"""Writes `fixtures/tensorflow/version_1` with real TensorFlow: Switch and Merge, and references.

The file beside the metagraph has what each of `RUNS` gave, in order, in one session.
"""

import sys

import numpy as np
import tensorflow as tf

X = np.random.RandomState(0).uniform(-1, 1, (4, 3)).astype("float32")
# Each is fetches, and feeds.
RUNS = [
    *((["nested:0", "chosen:0"], {"x:0": X, "n:0": n}) for n in (0, 1, 2, 5)),
    *((["rows:0", "triangle:0", "grown:0"], {"x:0": X[:n], "n:0": n}) for n in (1, 4)),
    *((["counted:0"], {"n:0": n}) for n in (0, 3, 4)),
    (["count:0"], {}),
    *((["slope:0", "loss:0", "train"], {"x:0": X, "training:0": t}) for t in (True, False, True)),
    (["loss:0", "w:0"], {"x:0": X}),
    (["ids:0"], {"words:0": ["ebb", "reed"]}),
]


def build(v1):
    x, n = v1.placeholder(tf.float32, [None, 3], "x"), v1.placeholder(tf.int32, [], "n")
    count, w = v1.Variable(0, name="count"), v1.Variable(X[:3], name="w")

    def inner():
        return tf.cond(n > 1, lambda: x * 2, lambda: x[::-1] + w[0])

    tf.identity(tf.cond(n > 0, inner, lambda: -x), "nested")
    cases = [(tf.equal(n, 1), lambda: tf.constant(10)), (n > 3, lambda: n * n)]
    tf.identity(tf.case(cases, lambda: n - 7), "chosen")
    tf.identity(tf.scan(lambda total, row: tf.tanh(total + tf.linalg.matvec(w, row)), x), "rows")

    def add_row(at, total):
        row = tf.while_loop(lambda k, _: k <= at, lambda k, s: (k + 1, s + k), (0, 0))[1]
        return at + 1, total + tf.cond(at % 2 > 0, lambda: row, lambda: 100 * row)

    tf.identity(tf.while_loop(lambda at, _: at < n, add_row, (0, 0))[1], "triangle")
    invariants = [tf.TensorShape([None, 3])]
    doubled = tf.while_loop(
        lambda y: tf.size(y) < 30, lambda y: [tf.concat([y, y], 0)], [x], invariants
    )
    tf.identity(doubled[0], "grown")

    def count_one(at):
        with tf.control_dependencies([v1.assign_add(count, at)]):
            return [at + 1]

    counted = tf.while_loop(lambda at: at < n, count_one, [0], parallel_iterations=1)[0]
    tf.identity(tf.cond(n > 3, lambda: v1.assign_add(count, counted), lambda: counted), "counted")

    training = v1.placeholder_with_default(False, [], "training")
    hidden = tf.cond(training, lambda: tf.tanh(x @ w) * tf.exp(x), lambda: tf.nn.relu(x @ w))
    loss = tf.reduce_mean(tf.square(hidden - 1), name="loss")
    tf.identity(tf.gradients(loss, x)[0], "slope")
    with tf.control_dependencies([v1.get_default_graph().get_tensor_by_name("slope:0")]):
        v1.train.AdamOptimizer(0.1).minimize(loss, var_list=[w], name="train")

    table = v1.lookup.StaticHashTable(v1.lookup.KeyValueTensorInitializer(["ebb"], [4]), -1)
    tf.identity(table.lookup(v1.placeholder(tf.string, [None], "words")), "ids")


def results(session):
    session.run(tf.compat.v1.tables_initializer())
    return [x for run in RUNS for x in session.run(*run) if x is not None]


if __name__ == "__main__":
    tf.compat.v1.disable_v2_behavior()
    build(tf.compat.v1)
    with tf.compat.v1.Session() as session:
        session.run(tf.compat.v1.global_variables_initializer())
        tf.compat.v1.train.Saver().save(session, f"{sys.argv[1]}/model", write_state=False)
        np.savez_compressed(f"{sys.argv[1]}/results.npz", *results(session))
