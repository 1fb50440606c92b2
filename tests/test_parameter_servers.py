import pickle
import signal
import time

import keras
import numpy as np
import pytest
from clusters import ending, free_addresses, start

import thalweg as tf
from thalweg._cluster import wire
from thalweg._runtime import routing

PS0, PS1 = "/job:ps/task:0", "/job:ps/task:1"
partitioners = tf.distribute.experimental.partitioners


def servers(cluster):
    tasks = [(job, at) for job in cluster for at in range(len(cluster[job]))]
    return ending([start(cluster, *task, "serve") for task in tasks])


@pytest.fixture(scope="module")
def cluster():
    addresses = free_addresses(worker=2, ps=2)
    with servers(addresses):
        yield addresses


@pytest.fixture(autouse=True)
def disconnected_afterwards(monkeypatch):
    monkeypatch.setattr(routing, "router", None)


@pytest.fixture
def connected(cluster):
    tf.config.experimental_connect_to_cluster(tf.train.ClusterSpec(cluster))


def strategy_for(cluster, partitioner=None):
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(tf.train.ClusterSpec(cluster))
    strategy = tf.distribute.ParameterServerStrategy(resolver, partitioner)
    return strategy, tf.distribute.coordinator.ClusterCoordinator(strategy)


def traffic(work):
    before = tf.statistics()
    work()
    used = tf.statistics() - before
    return used["task_calls"], used["task_bytes"]


def test_variables_and_eager_ops_go_to_the_task_that_is_named(connected):
    with tf.device(PS1):
        v = tf.Variable([1.0, 2.0])
        words = tf.strings.upper(["é", "b"])
    assert v.device == words.device == "/job:ps/replica:0/task:1/device:CPU:0"
    v.assign_add([1, 1])
    v.scatter_nd_add([[1]], [5.0])
    assert v.numpy().tolist() == [2, 8] and words.numpy()[1] == b"B"
    with tf.GradientTape() as tape, tf.device(PS0):
        y = v * v
    assert tape.gradient(y, v).numpy().tolist() == [4, 16]
    with pytest.raises(tf.errors.InvalidArgumentError, match="no task /job:ps/replica:0/task:2"):
        tf.device("/job:ps/task:2").__enter__()
    with (
        pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)GatherV2.*by /job:ps.*tf.gather"),
        tf.device(PS0),
    ):
        tf.gather(v, 2)


def test_a_tensor_between_two_tasks_does_not_pass_through_the_caller(connected):
    @tf.function
    def relay(x):
        with tf.device(PS0):
            large = tf.fill((1000, 1000), x)
        with tf.device(PS1):
            return tf.reduce_max(large) + 1

    assert float(relay(tf.constant(1.0))) == 2
    calls, size = traffic(lambda: relay(tf.constant(2.0)))
    assert calls == 2 and size < 2000


def test_loops_branches_and_effects_keep_their_order_across_tasks(connected, tier):
    def made(first, second):
        with tf.device(first):
            a = tf.Variable(1.0)
        with tf.device(second):
            b = tf.Variable(2.0)
        local = tf.Variable(0.0)

        @tf.function
        def mix(count, alias):
            before = a + 0
            for at in tf.range(count):
                alias.assign_add(b)
                if at % 2 == 0:
                    b.assign(a * 2 + local)
                local.assign_add(tf.numpy_function(lambda x: x % 3, [a], tf.float32))
            with tf.device(second):
                for _ in tf.range(count):
                    b.assign_add(1.0)
            alias.assign_sub(0.5)
            tf.debugging.assert_less(count, 5)
            a.assign_add(100.0)
            return before, a + b

        results = [float(x) for count in (3, 4) for x in mix(tf.constant(count), a)]
        with pytest.raises(tf.errors.InvalidArgumentError):
            mix(tf.constant(5), a)
        return results, float(a), float(b), float(local)

    assert made(PS0, PS1) == made(None, None)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_a_sharded_embedding_trains_like_a_plain_one_and_moves_only_its_rows(
    cluster, optimizer, tmp_path
):
    strategy, _ = strategy_for(cluster, partitioners.MinSizePartitioner(1 << 16, 3))
    ids = tf.constant([[0, 9999, 3333], [3334, 0, 6667]])

    def trained(strategy):
        keras.utils.set_random_seed(0)
        with strategy.scope():
            layers = [keras.layers.Embedding(10_000, 16), keras.layers.Dense(1)]
            model, updater = keras.Sequential(layers), keras.optimizers.get(optimizer)
            model.build((None, 3))
            updater.build(model.trainable_weights)

        def step():
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum((model(ids) - 1) ** 2)
            updater.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)

        run = tf.function(lambda: strategy.run(step))
        return model, [traffic(run) for _ in range(3)][-1]

    (model, (calls, size)), (plain, _) = trained(strategy), trained(tf.distribute.get_strategy())
    table = model.weights[0].value
    assert [shard.shape[0] for shard in table.variables] == [3334, 3333, 3333]
    assert {shard.device[:24] for shard in table.variables} == {
        f"/job:ps/replica:0/task:{x}" for x in (0, 1)
    }
    assert calls <= 12 and size < 20_000
    for found, expected in zip(model.get_weights(), plain.get_weights(), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
    tf.train.Checkpoint(table=table).read(
        tf.train.Checkpoint(table=tf.Variable(tf.ones((10_000, 16)))).write(tmp_path / "ones")
    )
    assert table.numpy().min() == 1
    with pytest.raises(tf.errors.InvalidArgumentError):
        tf.function(lambda: tf.gather(table, [10_000]))()


def test_scheduled_steps_train_on_each_workers_own_data(cluster):
    strategy, coordinator = strategy_for(cluster, partitioners.FixedShardsPartitioner(2))
    words = tf.lookup.KeyValueTensorInitializer(["a", "b", "c", "d"], tf.range(4))
    with strategy.scope():
        numbers, counts = tf.lookup.StaticHashTable(words, -1), tf.Variable(tf.zeros(4))
        mean = keras.metrics.Mean()

    def dataset(context):
        return tf.data.Dataset.from_tensor_slices(list("abd")).shuffle(3).repeat().batch(3)

    def step(batch):
        counts.scatter_add(tf.IndexedSlices(tf.ones(3), numbers.lookup(batch)))
        mean.update_state(2.0)
        return {"noise": tf.random.uniform((), dtype=tf.float64)}

    run = tf.function(lambda batches: strategy.run(step, (next(batches),)))
    datasets = coordinator.create_per_worker_dataset(
        lambda: strategy.distribute_datasets_from_function(dataset)
    )
    batches = iter(datasets)
    results = [coordinator.schedule(run, (batches,)) for _ in range(30)]
    coordinator.join()
    assert coordinator.done() and counts.numpy().tolist() == [30, 30, 0, 30]
    assert float(mean.result()) == 2 and float(mean.count) == 30
    assert len({result["noise"] for result in coordinator.fetch(results)}) == 30


def test_an_error_in_a_step_is_raised_once(cluster):
    _, coordinator = strategy_for(cluster)
    local = tf.Variable(1.0)
    failures = {
        "GatherV2": lambda: tf.gather([1], tf.random.uniform((), 5, 9, tf.int32)),
        "under `strategy.scope": lambda: local + 1,
        "Python function": lambda: tf.py_function(lambda: 1, [], tf.int32),
    }
    for message, function in failures.items():
        result = coordinator.schedule(tf.function(function))
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            coordinator.join()
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            result.fetch()
        assert coordinator.schedule(tf.function(lambda: 3)).fetch() == 3
    with pytest.raises(TypeError, match="only accepts a `tf"):
        coordinator.schedule(print)


def test_steps_outlive_their_worker_but_not_their_server(monkeypatch):
    monkeypatch.setenv("THALWEG_TIMEOUT", "10")
    addresses = free_addresses(worker=2, ps=1)
    with servers(addresses) as tasks:
        strategy, coordinator = strategy_for(addresses)
        with strategy.scope():
            marks = tf.Variable(tf.zeros(300))
        ones = iter(
            coordinator.create_per_worker_dataset(tf.data.Dataset.from_tensors(1.0).repeat())
        )
        mark = tf.function(lambda at, ones: marks.scatter_nd_update([[at]], [next(ones)]))

        def survives(fault):
            marks.assign(tf.zeros(300))
            results = [coordinator.schedule(mark, (tf.constant(at), ones)) for at in range(300)]
            results[40].get()
            fault()
            coordinator.join()
            return marks.numpy().min() == 1

        assert survives(tasks[0].kill)
        tasks[0].wait()
        tasks.append(start(addresses, "worker", 0, "serve"))
        assert survives(lambda: tasks[1].send_signal(signal.SIGSTOP))
        tasks[2].kill()
        begun = time.monotonic()
        with pytest.raises(tf.errors.UnavailableError, match=f"/job:ps.* at {addresses['ps'][0]}"):
            survives(lambda: None)
        assert time.monotonic() - begun < 10


def test_a_message_can_name_nothing_but_builders():
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"builtins\.print"):
        wire.read(pickle.dumps(print))
