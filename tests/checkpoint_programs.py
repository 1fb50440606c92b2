"""Checkpoints that cross between TensorFlow and Thalweg. Either can run this file.

`write FOLDER` makes the fixtures, and `check FOLDER` reads what either has written.
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

IS_THALWEG = not hasattr(tf.train.experimental, "MaxShardSizePolicy")
WORDS = [b"ebb", b"flow", b"a longer word than eight bytes", b"\xff\x00", b"silt"]
NUMBERS = np.array([0, 8, 16, 24, 32, -7, 2**40], np.int64)
GRID = np.arange(60, dtype=np.float32).reshape(6, 10)


class Note(tf.train.experimental.PythonState):
    text = b""

    def serialize(self):
        return self.text

    def deserialize(self, string_value):
        self.text = string_value


def objects():
    tables = tf.lookup.experimental
    module = tf.Module()
    module.kinds = {
        "half": tf.Variable(tf.zeros([2], tf.bfloat16)),
        "a/b.c": tf.Variable([False, False]),
        "text": tf.Variable(["", ""]),
        "complex": tf.Variable(0j),
    }
    module.pair = [None, (tf.Variable(np.zeros([0, 3])), tf.Variable(0))]
    return tf.train.Checkpoint(
        module=module,
        table=tables.MutableHashTable(tf.string, tf.int64, [-1, -1]),
        words=tables.DenseHashTable(tf.string, tf.int64, -1, "", "gone", 8),
        numbers=tables.DenseHashTable(tf.int64, tf.float32, [0.0, 0.0], -1, -2, 8),
        pairs=tables.DenseHashTable(tf.int64, tf.int64, -1, [-1, -1], [-2, -2], 8),
        generator=tf.random.Generator.from_seed(0),
        note=Note(),
    )


def write_objects(folder):
    saved = objects()
    for name, value in {"half": [1.5, 2], "a/b.c": [True, False], "text": WORDS[2:4]}.items():
        saved.module.kinds[name].assign(value)
    saved.module.kinds["complex"].assign(1 - 2j)
    saved.table.insert(WORDS[:2], [[1, 2], [3, 4]])
    saved.words.insert(WORDS, np.arange(5))
    saved.words.remove(tf.constant(["silt"]))
    saved.numbers.insert(NUMBERS, GRID.reshape(-1, 2)[:7])
    saved.pairs.insert(np.stack([NUMBERS, NUMBERS[::-1]], 1), np.arange(7))
    saved.generator.reset_from_seed(5)
    saved.note.text = b"high water"
    manager = tf.train.CheckpointManager(saved, folder, max_to_keep=1)
    for step in (1, 2):
        saved.module.pair[1][1].assign(step)
        manager.save()


def check_objects(folder):
    found = objects()
    found.restore(tf.train.latest_checkpoint(folder)).assert_consumed()
    kinds = {name: x.numpy().tolist() for name, x in found.module.kinds.items()}
    assert kinds == {
        "half": [1.5, 2],
        "a/b.c": [True, False],
        "text": WORDS[2:4],
        "complex": 1 - 2j,
    }
    assert int(found.module.pair[1][1]) == int(found.save_counter) == 2
    words = tf.constant(WORDS)
    assert found.table.lookup(words[:3]).numpy().tolist() == [[1, 2], [3, 4], [-1, -1]]
    assert found.words.lookup(words).numpy().tolist() == [0, 1, 2, 3, -1]
    assert int(found.words.size()) == 4
    assert (found.numbers.lookup(tf.constant(NUMBERS)).numpy() == GRID.reshape(-1, 2)[:7]).all()
    pairs = tf.constant(np.stack([NUMBERS, NUMBERS[::-1]], 1))
    assert found.pairs.lookup(pairs).numpy().tolist() == list(range(7))
    expected = tf.random.Generator.from_seed(5).uniform_full_int([3])
    assert (found.generator.uniform_full_int([3]).numpy() == expected.numpy()).all()
    assert found.note.text == b"high water"


def training():
    """A model and an optimizer that are not built yet, and a step that builds them."""
    import keras

    class Network(keras.Model):
        def __init__(self):
            super().__init__(name="network")
            self.body = keras.Sequential([keras.layers.Dense(3), keras.layers.BatchNormalization()])
            self.head = keras.layers.Dense(1)

        def call(self, x):
            return self.head(self.body(x, training=True) ** 2)

    model, optimizer = Network(), keras.optimizers.Adam(0.1)

    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(tf.sin(GRID[:, :2])) ** 2)
        variables = model.trainable_variables
        optimizer.apply(tape.gradient(loss, variables), variables)
        return float(loss)

    return tf.train.Checkpoint(model=model, optimizer=optimizer), step


def write_training(folder):
    saved, step = training()
    step()
    saved.write(f"{folder}/model")
    np.save(f"{folder}/losses.npy", [step() for _ in range(3)])


def check_training(folder):
    found, step = training()
    if not IS_THALWEG:
        # TensorFlow cannot restore a Keras 3 layer that is built afterwards.
        step()
    status = found.read(f"{folder}/model")
    losses = [step() for _ in range(3)]
    status.assert_consumed()
    np.testing.assert_allclose(losses, np.load(f"{folder}/losses.npy"), rtol=1e-3)


def write_slices(folder):
    """Two shards, each with a block of rows of one tensor and of columns of another."""
    shards = [
        tf.raw_ops.ShardedFilename(basename=f"{folder}/t/p", shard=n, num_shards=2) for n in (0, 1)
    ]
    for n, shard in enumerate(shards):
        tf.raw_ops.SaveV2(
            prefix=shard,
            tensor_names=["rows", "columns", "words"],
            shape_and_slices=[f"6 10 {3 * n},3:-", f"6 10 -:{5 * n},5", f"4 {2 * n},2"],
            tensors=[GRID[3 * n :][:3], GRID[:, 5 * n :][:, :5], WORDS[2 * n :][:2]],
        )
    tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=shards, destination_prefix=f"{folder}/parts")
    if not IS_THALWEG:
        policy = tf.train.experimental.MaxShardSizePolicy(200)
        options = tf.train.CheckpointOptions(experimental_sharding_callback=policy)
        tf.train.Checkpoint(grid=tf.Variable(GRID)).write(f"{folder}/policy", options)


def check_slices(folder):
    reader = tf.train.load_checkpoint(f"{folder}/parts")
    assert reader.get_variable_to_shape_map() == {"rows": [6, 10], "columns": [6, 10], "words": [4]}
    assert (reader.get_tensor("rows") == GRID).all()
    assert (reader.get_tensor("columns") == GRID).all()
    # TensorFlow cannot join slices of strings.
    assert not IS_THALWEG or reader.get_tensor("words").tolist() == WORDS[:4]
    if Path(folder, "policy.index").exists():
        grid = tf.Variable(0 * GRID)
        tf.train.Checkpoint(grid=grid).read(f"{folder}/policy").assert_consumed()
        assert (grid.numpy() == GRID).all()


def shuffled():
    return iter(
        tf.data.Dataset.range(10).shuffle(4, seed=1).repeat(2).map(lambda x: x * x).batch(3)
    )


def write_iterator(folder):
    iterator = shuffled()
    next(iterator), next(iterator)
    tf.train.Checkpoint(iterator=iterator, step=tf.Variable(2)).write(f"{folder}/position")
    np.save(f"{folder}/rest.npy", np.concatenate(list(iterator)))


def check_iterator(folder):
    """Neither can use the other's position, but both read what is saved beside it."""
    step, iterator = tf.Variable(0), shuffled()
    tf.train.Checkpoint(step=step).read(f"{folder}/position").expect_partial()
    assert int(step) == 2
    dtypes = tf.train.load_checkpoint(f"{folder}/position").get_variable_to_dtype_map()
    is_own = (tf.variant in dtypes.values()) != IS_THALWEG
    try:
        tf.train.Checkpoint(iterator=iterator).read(f"{folder}/position").expect_partial()
    except (tf.errors.OpError, ValueError):
        assert not is_own
    else:
        assert is_own
        assert (np.concatenate(list(iterator)) == np.load(f"{folder}/rest.npy")).all()


PROGRAMS = ["objects", "training", "slices", "iterator"]

if __name__ == "__main__":
    for program in PROGRAMS:
        path = Path(sys.argv[2], f"checkpoint_{program}")
        path.mkdir(parents=True, exist_ok=True)
        globals()[f"{sys.argv[1]}_{program}"](str(path))
