"""Programs for the tasks of a cluster. The first argument names one."""

import os
import signal
import subprocess
import sys
import time
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import thalweg

BATCH = 12


def own_index():
    return tf.distribute.cluster_resolver.TFConfigClusterResolver().task_id or 0


def values(tensor):
    return tensor.numpy().tolist()


def examples(count):
    random = np.random.default_rng(0)
    x = random.integers(0, 9, (count, 3)).astype("int32")
    return x, random.normal(size=(count, 2)).astype("float32")


def keras_model():
    """Only the first worker's seed matters, since the others take its initial values."""
    tf.keras.utils.set_random_seed(own_index())
    layers = tf.keras.layers
    hidden = [layers.Dense(8, "tanh"), layers.BatchNormalization(synchronized=True)]
    start = [tf.keras.Input((3,), dtype="int32"), layers.Embedding(9, 4), layers.Flatten()]
    return tf.keras.Sequential([*start, *hidden, layers.Dense(2)])


def train(folder):
    """By `fit`, and then by a custom loop whose last batch leaves some workers nothing."""
    options = tf.distribute.experimental.CommunicationOptions(bytes_per_pack=64)
    strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    with strategy.scope():
        model, optimizer = keras_model(), tf.keras.optimizers.SGD(0.1, momentum=0.5)
        model.compile(tf.keras.optimizers.Adam(0.01, epsilon=1e-3), "mse", metrics=["mae"])
    x, y = examples(40)
    history = model.fit(x, y, BATCH, epochs=2, shuffle=False, verbose=0).history

    def step(x, y):
        with tf.GradientTape() as tape:
            losses = tf.keras.losses.mse(y, model(x, training=True))
            loss = tf.nn.compute_average_loss(losses, global_batch_size=BATCH)
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        return loss

    run = tf.function(lambda batch: strategy.reduce("SUM", strategy.run(step, batch), None))
    dataset = tf.data.Dataset.from_tensor_slices(examples(26)).batch(BATCH)
    losses = list(map(run, strategy.experimental_distribute_dataset(dataset)))
    predictions = model.predict(x[:13], BATCH, verbose=0)
    results = [history["loss"], history["mae"], losses, predictions, *model.get_weights()]
    np.savez(Path(folder, str(own_index())), *results)


def _check_collectives(strategy, rank):
    for dtype in (tf.float16, tf.bfloat16, tf.float64, tf.int32, tf.int64, tf.complex64):
        total = strategy.reduce("SUM", tf.cast([rank, 1], dtype), None)
        assert total.dtype == dtype and values(total) == [3, 3]
    mixed = [tf.range(700_001.0) * rank, tf.zeros((0, 2)), tf.ones((3, 2))[::2], tf.constant(rank)]
    sums = strategy.reduce("SUM", mixed, None)
    assert np.array_equal(sums[0], np.arange(700_001) * 3) and sums[1].shape == (0, 2)
    assert (values(sums[2]), values(sums[3])) == ([[3, 3], [3, 3]], 3)
    square = np.arange(2**20, dtype="float32").reshape(1024, 1024)
    assert np.array_equal(strategy.reduce("SUM", tf.transpose(square), None), 3 * square.T)
    assert values(strategy.reduce("MEAN", float(rank), axis=0)) == 1
    assert values(strategy.gather(tf.fill([rank], str(rank)), 0)) == [b"1", b"2", b"2"]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"\(1,\).*task:2 is at.*\(2,\)"):
        strategy.reduce("SUM", tf.ones(1 + rank // 2), None)
    with strategy.scope():
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"'kernel:0'.*task:1 .*\(2, 4\)"):
            tf.Variable(tf.ones((2, 3 + rank)), name="kernel")
        assert tf.Variable(f"worker {rank}").numpy() == b"worker 0"


def _check_overlap(strategy):
    with strategy.scope():
        weights = [tf.Variable(tf.eye(4)) for _ in range(3)]

    def step(x):
        with tf.GradientTape() as tape:
            for weight in weights:
                x = x @ weight
        options = tf.distribute.experimental.CommunicationOptions(bytes_per_pack=64)
        gradients = tape.gradient(x, weights)
        return tf.distribute.get_replica_context().all_reduce("SUM", gradients, options)

    trace = tf.function(lambda x: strategy.run(step, (x,))).get_concrete_function(tf.ones((1, 4)))
    kinds = [node.type for node in trace.graph.get_operations()]
    starts = [at for at, kind in enumerate(kinds) if kind == "_AllReduceStart"]
    assert len(starts) == 2 and "MatMul" in kinds[starts[0] : starts[1]]
    assert "MatMul" in kinds[starts[1] :]
    for _ in range(12):
        assert np.array_equal(trace(tf.ones((1, 4))), np.full((3, 4, 4), 3))


def _check_datasets(strategy, rank, folder):
    def steps(dataset):
        return [values(strategy.gather(step, 0)) for step in dataset]

    names = tf.data.Dataset.list_files(f"{folder}/*.txt")
    lines = tf.data.TextLineDataset(names).map(tf.strings.to_number).batch(4)
    assert sorted(chain(*steps(strategy.experimental_distribute_dataset(lines)))) == [*range(10)]
    few = tf.data.TextLineDataset(f"{folder}/3.txt").map(tf.strings.to_number).batch(3)
    assert steps(strategy.experimental_distribute_dataset(few)) == [[6, 7, 8], [9]]
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    whole = tf.data.Dataset.range(4).batch(4).with_options(options)
    found = steps(strategy.experimental_distribute_dataset(whole))
    assert list(map(len, found)) == [4, 4, 4] and sorted(chain(*found)) == sorted([0, 1, 2, 3] * 3)
    uneven = strategy.distribute_datasets_from_function(
        lambda context: tf.data.Dataset.range(context.input_pipeline_id).batch(1)
    )
    assert steps(uneven) == [[0, 0], [1]]


def _check_coordination(rank):
    together = thalweg.coordination
    together.set(f"ranks/{rank}", bytes([rank, 255]))
    assert [together.get(f"ranks/{at}") for at in range(3)] == [b"\0\xff", b"\1\xff", b"\2\xff"]
    with pytest.raises(tf.errors.AlreadyExistsError, match="ranks/0"):
        together.set("ranks/0", "again")
    for _ in range(2):
        together.barrier("twice")
        together.delete("ranks")
    with pytest.raises(tf.errors.DeadlineExceededError, match=r"'ranks/1' in 0\.1 s"):
        together.get("ranks/1", timeout=0.1)
    if rank < 2:
        together.barrier("pair", tasks=["/job:worker/task:0", "/job:worker/task:1"])
    if rank == 1:
        with pytest.raises(tf.errors.DeadlineExceededError, match=r"task:0 at .*task:2 at"):
            together.barrier("alone", timeout=0.1)
    assert set(together.task_states().values()) == {"running"}
    together.barrier("end")
    if rank == 1:
        # The leader's program is over by now, but it still serves.
        time.sleep(1)
        together.set("late", "yes")
        assert set(together.task_states().values()) == {"running", "finished"}


def three_workers(folder):
    strategy, rank = tf.distribute.MultiWorkerMirroredStrategy(), own_index()
    _check_collectives(strategy, rank)
    _check_overlap(strategy)
    _check_datasets(strategy, rank, folder)
    _check_coordination(rank)


def faulty(victim, fault):
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    strategy.reduce("SUM", 1.0, None)
    if own_index() == int(victim):
        if fault == "finishes":
            return
        if fault != "sleeps":
            os.kill(os.getpid(), signal.Signals[fault])
        time.sleep(60)
    start = time.monotonic()
    try:
        strategy.reduce("SUM", tf.ones(1 << 20), None)
    finally:
        print(f"waited {time.monotonic() - start:.0f} s")


def resumable(folder, fatal_step):
    """Two epochs of five steps, on shuffled data. In the first attempt, one worker is killed."""
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with strategy.scope():
        table, done = tf.Variable(tf.zeros((9, 2))), tf.Variable(0)

    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((tf.reduce_sum(tf.gather(table, x), 1) - y) ** 2) / 100
        rows = tf.distribute.get_replica_context().all_reduce("SUM", tape.gradient(loss, table))
        table.scatter_sub(rows)

    dataset = tf.data.Dataset.from_tensor_slices(examples(60)).shuffle(60, seed=1)
    steps = iter(strategy.experimental_distribute_dataset(dataset.batch(BATCH).repeat(2)))
    state = tf.train.Checkpoint(table=table, done=done, steps=steps)
    manager = tf.train.CheckpointManager(state, folder, 2)
    manager.restore_or_initialize()
    print(f"starting at step {int(done)}")
    run = tf.function(lambda batch: strategy.run(step, batch))
    for batch in steps:
        run(batch)
        done.assign_add(1)
        if (own_index(), os.environ.get("THALWEG_RESTARTS"), int(done)) == (
            1,
            "0",
            int(fatal_step),
        ):
            os.kill(os.getpid(), signal.SIGKILL)
        if strategy.extended.should_checkpoint and int(done) % 2 == 0:
            manager.save()
    np.save(Path(folder, f"table{own_index()}"), table.numpy())


def idle():
    tf.distribute.MultiWorkerMirroredStrategy()
    child = subprocess.Popen(["sleep", "120"])
    print("ready")
    child.wait()


def serve():
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    tf.distribute.Server(resolver.cluster_spec(), resolver.task_type, resolver.task_id).join()


def count_on_servers():
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    if resolver.task_type != "chief":
        serve()
    strategy = tf.distribute.ParameterServerStrategy(resolver)
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    with strategy.scope():
        count = tf.Variable(0)
    add = tf.function(lambda: count.assign_add(1))
    for _ in range(20):
        coordinator.schedule(add)
    coordinator.join()
    print(f"counted {int(count)} on {count.device}")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
