import copy
import pickle

import keras
import numpy as np
import pytest
from thalweg_sample import Card

import thalweg as tf

SUM, MEAN = tf.VariableAggregation.SUM, tf.VariableAggregation.MEAN
ON_READ = tf.VariableSynchronization.ON_READ


@pytest.fixture(params=["CPU", "GPU"])
def pair(request, plug):
    """Two replicas, on logical CPUs or on a plugin's devices."""
    plug(*[Card() for _ in range(2 if request.param == "GPU" else 1)])
    if request.param == "CPU":
        parts = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices()[0], parts)
        tf.config.set_visible_devices([], "GPU")
    strategy = tf.distribute.MirroredStrategy()
    assert [name[-5:] for name in strategy.extended.worker_devices] == [
        f"{request.param}:0",
        f"{request.param}:1",
    ]
    return strategy


@pytest.fixture(params=["eager", "traced"])
def call(request):
    return lambda function: tf.function(function)() if request.param == "traced" else function()


def mirrored(count):
    return tf.distribute.MirroredStrategy([f"CPU:{at}" for at in range(count)])


def replica():
    return tf.distribute.get_replica_context()


def own_number():
    return tf.cast(replica().replica_id_in_sync_group, tf.float32)


def parts(strategy, value):
    return [part.numpy().tolist() for part in strategy.experimental_local_results(value)]


def test_contexts_say_where_the_program_is(pair):
    def where():
        return tf.distribute.has_strategy(), tf.distribute.in_cross_replica_context()

    assert where() == (False, False)
    with pair.scope():
        assert where() == (True, True) and tf.distribute.get_strategy() is pair
        assert pair.run(where) == (True, False)
        assert pair.run(lambda: replica().merge_call(lambda _: where())) == (True, True)
        with pytest.raises(RuntimeError, match="Mixing different"), mirrored(1).scope():
            pass
    with pytest.raises(RuntimeError, match="cross-replica"):
        pair.run(lambda: pair.run(own_number))


def test_a_mirrored_variable_is_synchronized_on_write(pair):
    with pair.scope():
        assert tf.Variable(1.0).synchronization is tf.VariableSynchronization.ON_WRITE


def test_a_tensor_that_replicas_share_is_summed_once_for_each(pair, call):
    shared = tf.constant(3.0)
    totals = call(lambda: pair.run(lambda: replica().all_reduce("SUM", shared)))
    assert parts(pair, totals) == [6, 6]


def test_reduce_and_gather_take_parts_of_different_lengths(pair, call):
    def combined():
        rows = pair.run(lambda: {"x": tf.range(own_number() * 2 + 1)[:, None] + [0.0, 10.0]})
        return pair.reduce("SUM", rows, 0), pair.reduce("MEAN", rows, 0), pair.gather(rows, 0)

    total, mean, whole = (result["x"].numpy().tolist() for result in call(combined))
    assert (total, mean) == ([3, 43], [0.75, 10.75])
    assert whole == [[0, 10], [0, 10], [1, 11], [2, 12]]


def test_replicas_meet_also_inside_a_nested_function(pair, call):
    @tf.function
    def meet():
        first = replica().all_reduce("SUM", own_number() + 1)
        return replica().all_gather((first * (own_number() + 1))[None], 0)

    assert parts(pair, call(lambda: pair.run(meet))) == [[3, 6], [3, 6]]


def test_collectives_have_gradients(pair, call):
    def step():
        x = tf.fill([replica().replica_id_in_sync_group + 1], own_number() + 1)
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            summed = replica().all_reduce("MEAN", tf.reduce_sum(x * x)) * (own_number() + 1)
            gathered = replica().all_gather(x, 0) * [1.0, 2.0, 3.0]
        return tape.gradient(summed, x), tape.gradient(gathered, x)

    of_sum, of_gathering = call(lambda: pair.run(step))
    assert parts(pair, of_sum) == [[3], [6, 6]]
    assert parts(pair, of_gathering) == [[2], [4, 6]]


@pytest.mark.parametrize(
    ("aggregation", "expected"),
    [("NONE", [2, 3]), ("SUM", [4, 4]), ("MEAN", [2.5, 2.5]), ("ONLY_FIRST_REPLICA", [2, 2])],
)
def test_a_mirrored_variable_aggregates_its_updates(pair, call, aggregation, expected):
    with pair.scope():
        v = tf.Variable(1.0, aggregation=tf.VariableAggregation[aggregation])
    call(lambda: pair.run(lambda: v.assign_add(own_number() + 1, read_value=False)))
    assert parts(pair, v) == expected
    assert [each.device for each in v.values] == list(pair.extended.worker_devices)
    v.assign(7)
    assert parts(pair, v) == [7, 7]


def test_a_sync_on_read_variable_is_combined_outside_and_in_a_checkpoint(pair, call, tmp_path):
    with pair.scope():
        total = tf.Variable(0, synchronization=ON_READ, aggregation=SUM)
        mean = tf.Variable(0.0, synchronization=ON_READ, aggregation=MEAN)

    def step():
        total.assign_add(replica().replica_id_in_sync_group + 1)
        return mean.assign_add(own_number()) + 0

    assert parts(pair, call(lambda: pair.run(step))) == [0, 1]
    assert (total.numpy(), mean.numpy()) == (3, 0.5)
    path = tf.train.Checkpoint(total=total).save(tmp_path / "state")
    total.assign(0)
    tf.train.Checkpoint(total=total).restore(path).assert_consumed()
    assert int(total) == 3
    with pytest.raises(ValueError, match="takes only `assign`"):
        total.assign_add(1)


def test_a_function_is_traced_for_each_replica_that_calls_it(pair):
    with pair.scope():
        v = tf.Variable(0.0)
    bump = tf.function(lambda by: v.assign_add(by, read_value=False))
    pair.run(lambda: bump(own_number() + 1))
    bump(tf.constant(10.0))
    assert parts(pair, v) == [11, 12]


def test_distributed_variables_can_be_copied_and_pickled():
    strategy = mirrored(2)
    with strategy.scope():
        v = tf.Variable([1.0, 2.0], name="v")
    twin, plain = copy.deepcopy(v), pickle.loads(pickle.dumps(v))
    v.assign_add([1, 1])
    assert parts(strategy, twin) == [[1, 2], [1, 2]] and twin.name == "v:0"
    assert type(plain) is tf.Variable and plain.numpy().tolist() == [1, 2]


def test_replicas_that_part_ways_raise_an_error_and_do_not_hang():
    strategy = mirrored(3)
    for lonely in range(3):
        with pytest.raises(RuntimeError, match="different number of calls"):
            strategy.run(lambda at=lonely: own_number() == at and replica().all_reduce("SUM", 1))
    with pytest.raises(ZeroDivisionError):
        strategy.run(lambda: replica().all_reduce("SUM", 1 / (2 - int(own_number()))))

    def in_a_branch():
        return tf.cond(own_number() >= 0, lambda: replica().all_reduce("SUM", 1), lambda: 0)

    with pytest.raises(RuntimeError, match="Move the branch"):
        tf.function(lambda: strategy.run(in_a_branch))()


@pytest.mark.parametrize(
    ("count", "length", "batch", "expected"),
    [
        (2, 6, 4, [[[0, 1], [2, 3]], [[4], [5]]]),
        (3, 5, 4, [[[0, 1], [2, 3], []], [[4], [], []]]),
        (4, 5, 5, [[[0, 1], [2, 3], [4], []]]),
    ],
)
def test_batches_are_divided_as_in_tensorflow(count, length, batch, expected):
    strategy = mirrored(count)
    dataset = strategy.experimental_distribute_dataset(tf.data.Dataset.range(length).batch(batch))
    assert [parts(strategy, step) for step in dataset] == expected
    assert dataset.cardinality == len(expected)

    @tf.function
    def total(steps):
        result = tf.constant(0, tf.int64)
        for step in steps:
            result += strategy.reduce("SUM", step, axis=0)
        return result

    assert int(total(dataset)) == int(total(iter(dataset))) == sum(range(length))


def test_ragged_and_sparse_batches_are_divided():
    strategy, rows = mirrored(2), tf.ragged.constant([[1], [], [2, 3]])
    batches = tf.data.Dataset.from_tensors({"ragged": rows, "sparse": rows.to_sparse(), "no": None})
    (step,) = strategy.experimental_distribute_dataset(batches)
    assert [part.to_list() for part in step["ragged"].values] == [[[1], []], [[2, 3]]]
    dense = [tf.sparse.to_dense(part).numpy().tolist() for part in step["sparse"].values]
    assert dense == [[[1, 0], [0, 0]], [[2, 3]]]


def test_a_dataset_from_a_function_gives_each_replica_the_next_batch(tmp_path):
    strategy = mirrored(2)
    dataset = strategy.distribute_datasets_from_function(
        lambda context: tf.data.Dataset.range(5).batch(context.get_per_replica_batch_size(4))
    )
    steps = iter(dataset)
    assert parts(strategy, next(steps)) == [[0, 1], [2, 3]]
    path, resumed = tf.train.Checkpoint(steps=steps).write(tmp_path / "at"), iter(dataset)
    tf.train.Checkpoint(steps=resumed).read(path)
    assert [parts(strategy, step) for step in resumed] == [[[4], []]]
    with pytest.raises(ValueError, match="must be batched"):
        strategy.experimental_distribute_dataset(tf.data.Dataset.range(4))


def small_model():
    keras.utils.set_random_seed(1)
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((3,), dtype="int32"),
            layers.Embedding(7, 4),
            layers.Flatten(),
            layers.BatchNormalization(synchronized=True),
            layers.Dense(2),
        ]
    )


def examples(count):
    random = np.random.default_rng(0)
    return random.integers(0, 7, (count, 3)).astype("int32"), random.normal(size=(count, 2))


@pytest.mark.parametrize("steps_per_execution", [1, 2])
def test_fit_with_synchronised_batch_norm_matches_one_device(pair, steps_per_execution):
    x, y = examples(20)
    results = []
    for strategy in (tf.distribute.get_strategy(), pair):
        with strategy.scope():
            model = small_model()
            optimizer = keras.optimizers.SGD(0.1, momentum=0.5, weight_decay=0.1)
            model.compile(optimizer, "mse", steps_per_execution=steps_per_execution)
        losses = model.fit(x, y, 8, epochs=2, shuffle=False, verbose=0).history["loss"]
        results.append([losses, model.predict(x[:17], 8, verbose=0), *model.get_weights()])
    for plain, distributed in zip(*results, strict=True):
        np.testing.assert_allclose(distributed, plain, rtol=1e-4, atol=1e-5)


def test_a_custom_loop_with_an_uneven_last_batch_matches_one_device():
    def trained(strategy):
        with strategy.scope():
            model, optimizer = small_model(), keras.optimizers.SGD(0.1)

        def step(x, y):
            with tf.GradientTape() as tape:
                losses = keras.losses.mean_squared_error(y, model(x, training=True))
                loss = tf.nn.compute_average_loss(losses, global_batch_size=8)
            optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)

        run = tf.function(lambda batch: strategy.run(step, batch))
        for batch in strategy.experimental_distribute_dataset(
            tf.data.Dataset.from_tensor_slices(examples(10)).batch(8)
        ):
            run(batch)
        return model.get_weights()

    for plain, distributed in zip(
        trained(tf.distribute.get_strategy()), trained(mirrored(3)), strict=True
    ):
        np.testing.assert_allclose(distributed, plain, rtol=1e-4, atol=1e-5)


class Scaler(tf.Module):
    def __init__(self):
        self.scale = tf.Variable(2.0)

    @tf.function(input_signature=[tf.TensorSpec(())])
    def __call__(self, x):
        return x * self.scale

    @tf.function(input_signature=[])
    def grow(self):
        self.scale.assign_add(1.0)


def test_a_saved_model_holds_one_copy_and_loads_under_a_strategy(pair, tmp_path):
    with pair.scope():
        scaler = Scaler()
    scaler.grow()
    tf.saved_model.save(scaler, tmp_path)
    plain = tf.saved_model.load(tmp_path)
    plain.grow()
    assert float(plain(1.0)) == 4
    with pair.scope():
        loaded = tf.saved_model.load(tmp_path)

    def gradient():
        with tf.GradientTape() as tape:
            y = loaded(own_number() + 1)
        return tape.gradient(y, loaded.scale)

    assert parts(pair, pair.run(gradient)) == [1, 2]
    assert parts(pair, loaded.scale) == [3, 3]


def test_one_device_strategy_places_variables_and_steps(plug):
    plug(Card(), Card())
    strategy = tf.distribute.OneDeviceStrategy("GPU:1")
    with strategy.scope():
        v = tf.Variable([1.0, 2.0])
    result = strategy.run(lambda: v * 2)
    assert v.device.endswith("GPU:1") and result.device.endswith("GPU:1")
    assert float(strategy.reduce("MEAN", result, 0)) == 3


def test_a_multi_worker_strategy_with_no_cluster_has_one_replica(monkeypatch):
    monkeypatch.delenv("TF_CONFIG", raising=False)
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    assert strategy.num_replicas_in_sync == 1 and strategy.cluster_resolver.task_type is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{'cluster': {}}", "not JSON"),
        ("[]", "JSON object"),
        ("[" * 100_000, "recursion"),
        ('{"clusters": {}, "task": {}}', 'no "cluster"'),
        ('{"cluster": {"worker": "a:1"}}', "list of addresses"),
        ('{"cluster": {"worker": ["a"]}}', "'a' is not an address"),
        ('{"cluster": {"worker": ["a:70000"]}}', "not an address"),
        ('{"cluster": {"worker": ["a:1", "a:1"]}}', "one address"),
        ('{"cluster": {"worker": ["a:1"]}, "task": {"type": "worker", "index": 1}}', "index 1"),
        ('{"cluster": {"worker": ["a:1"]}, "task": {"type": "chief", "index": 0}}', "No such job"),
        ('{"cluster": {"worker": ["a:1"]}, "task": {"type": "worker", "index": "x"}}', "a number"),
    ],
    ids=lambda text: text[:40],
)
def test_a_malformed_tf_config_is_named(monkeypatch, text, cause):
    monkeypatch.setenv("TF_CONFIG", text)
    with pytest.raises(ValueError, match=f"TF_CONFIG is malformed.*{cause}"):
        tf.distribute.MultiWorkerMirroredStrategy()


def test_partitioners_count_as_tensorflows_do():
    made = tf.distribute.experimental.partitioners
    partitioners = [
        made.FixedShardsPartitioner(20),
        made.MaxSizePartitioner(100),
        made.MaxSizePartitioner(10, 4),
        made.MinSizePartitioner(100, 9),
    ]
    counts = [[each([11, 3], x)[0] for x in (tf.float32, tf.string)] for each in partitioners]
    assert counts == [[11, 11], [2, 6], [4, 4], [2, 6]]
