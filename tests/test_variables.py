"""Variables, their partial updates, and the sparse gradients that feed those."""

import tracemalloc

import numpy as np
import pytest
from helpers import assert_close, random

import thalweg as tf

ROWS = {
    "update": [[5, 6], [3, 4], [1, 2]],
    "add": [[16, 28], [3, 4], [6, 8]],
    "sub": [[4, 12], [3, 4], [4, 4]],
    "mul": [[50, 240], [3, 4], [5, 12]],
    "div": [[2, 1], [3, 4], [5, 3]],
    "max": [[10, 20], [3, 4], [5, 6]],
    "min": [[1, 2], [3, 4], [1, 2]],
}
START, UPDATES = [[10, 20], [3, 4], [5, 6]], [[1, 2], [1, 2], [5, 6]]


@pytest.mark.parametrize("kind", ROWS)
def test_scatters_apply_repeated_indices_in_order(kind, tier):
    by_rows, by_coordinates = tf.Variable(START), tf.Variable(START)
    before = by_rows.read_value()

    @tf.function
    def update(indices):
        getattr(by_rows, f"scatter_{kind}")(tf.IndexedSlices(UPDATES, indices))
        if kind not in ("mul", "div"):
            getattr(by_coordinates, f"scatter_nd_{kind}")(indices[:, None], UPDATES)

    update(tf.constant([2, 0, 0]))
    assert by_rows.numpy().tolist() == ROWS[kind]
    assert by_coordinates.numpy().tolist() == (START if kind in ("mul", "div") else ROWS[kind])
    assert before.numpy().tolist() == START


def test_a_bad_scatter_changes_nothing(tier):
    v = tf.Variable([2.0, 4.0])
    divide = tf.function(lambda i: v.scatter_div(tf.IndexedSlices(2.0, i)))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"2 is not in \[0, 2\)"):
        divide(tf.constant([0, 2]))
    assert divide(tf.constant([1, 1])).numpy().tolist() == [2, 1]
    with pytest.raises(tf.errors.InvalidArgumentError, match="shape of the updates"):
        v.scatter_add(tf.IndexedSlices([1.0, 2.0], [0]))
    with pytest.raises(TypeError, match="IndexedSlices"):
        v.scatter_add([1.0, 2.0])


@pytest.mark.parametrize(
    "keep", [tf.identity, lambda v: v[1:], lambda v: np.asarray(v.value()), tf.Variable]
)
def test_an_update_in_place_is_never_seen_through_an_earlier_read(keep):
    v = tf.Variable([1, 2, 3])
    v.scatter_nd_add([[2]], [1])
    kept = keep(v)
    v.scatter_nd_add([[2]], [1])
    assert (int(kept[-1]), int(v[-1])) == (4, 5)


def test_the_other_methods():
    v = tf.Variable([[1, 2, 3], [4, 5, 6]])
    v.batch_scatter_update(tf.IndexedSlices([[7], [8]], [[2], [0]]))
    v[0, :2].assign([0, 9])
    assert v.numpy().tolist() == [[0, 9, 7], [8, 5, 6]]
    assert (v.sparse_read([1]).numpy().tolist(), int(v.gather_nd([0, 1]))) == ([[8, 5, 6]], 9)
    counter = tf.Variable(0)
    assert [int(counter.count_up_to(2)) for _ in range(2)] == [0, 1]
    with pytest.raises(tf.errors.OutOfRangeError, match="limit of 2"):
        counter.count_up_to(2)


def test_creators_run_from_the_innermost_out():
    def naming(suffix):
        return lambda create, **kwargs: create(**kwargs | {"name": kwargs["name"] + suffix})

    with tf.variable_creator_scope(naming("_outer")), tf.variable_creator_scope(naming("_inner")):
        assert tf.Variable(1, name="v").name == "v_inner_outer:0"


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "function"])
def test_the_gradient_of_lookups_is_their_rows(wrap):
    table = tf.Variable(random(5, 2))

    def lookups():
        half = tf.cast(tf.identity(table), tf.float64)
        return tf.gather(half, [[3, 1]]), tf.nn.embedding_lookup(table, np.array([3]))

    with tf.GradientTape(persistent=True) as tape:
        rows, everything = wrap(lookups)(), table * 2
    gradient = tape.gradient(rows, table)
    assert isinstance(gradient, tf.IndexedSlices) and gradient.shape == (5, 2)
    assert sorted(gradient.indices.numpy()) == [1, 3, 3]
    assert tf.convert_to_tensor(gradient).numpy()[:, 0].tolist() == [0, 1, 0, 2, 0]
    assert tape.gradient([rows, everything], table)[:, 0].numpy().tolist() == [2, 3, 2, 4, 2]


def test_slices_stay_sparse_through_functions_branches_and_scaling():
    @tf.function
    def scaled(rows, flag):
        rows = tf.clip_by_norm(tf.scalar_mul(2.0, tf.cast(rows, tf.float32)), 5)
        wide = tf.IndexedSlices(rows.values, tf.cast(rows.indices, tf.int64), rows.dense_shape)
        return -rows if flag else tf.identity(wide)

    result = scaled(tf.IndexedSlices([[3, 4]], [1], [3, 2]), tf.constant(True))
    assert isinstance(result, tf.IndexedSlices)
    assert np.asarray(result).tolist() == [[0, 0], [-3, -4], [0, 0]]
    with pytest.raises(ValueError, match="dense_shape"):
        tf.convert_to_tensor(tf.IndexedSlices([1], [0]))


@pytest.mark.parametrize("mode", ["eager", "function", "function_under_tape"])
def test_training_an_embedding_never_allocates_a_table(mode):
    table = tf.keras.layers.Embedding(100_000, 16, "zeros")
    table.build()
    optimizer = tf.keras.optimizers.SGD(0.5)
    lookup = tf.function(table) if mode == "function_under_tape" else table

    def step(ids):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(lookup(ids))
        optimizer.apply(tape.gradient(loss, table.weights), table.weights)

    step = tf.function(step) if mode == "function" else step
    ids = tf.constant([[7, 7, 99_999]])
    step(ids), step(ids)
    tracemalloc.start()
    step(ids)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000
    assert tf.gather(table.embeddings, [6, 7, 99_999])[:, 0].numpy().tolist() == [0, -3, -1.5]


def test_a_lookup_in_shards_equals_one_in_the_whole_table():
    whole, ids = random(8, 3), [[7, 0, 3], [2, 6, 5]]
    shards = [tf.Variable(part) for part in np.array_split(whole, 3)]
    norms = np.linalg.norm(whole[ids], axis=-1, keepdims=True)
    assert_close(tf.nn.embedding_lookup(shards, ids, 1.5), whole[ids] * np.minimum(1.5 / norms, 1))
    with pytest.raises(tf.errors.InvalidArgumentError):
        tf.nn.embedding_lookup(shards, [8])


def test_a_trace_that_creates_a_variable_outside_itself_is_not_kept():
    made = []

    @tf.function
    def count():
        before = len(made)
        with tf.init_scope():
            tf.random.normal([], seed=1)
            made[:] = made or [tf.Variable(1.0)]
        return before

    assert int(count()) == 1
