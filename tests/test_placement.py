"""Where ops, functions and variables go, and what is copied."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import assert_close, counting, random
from plugins import Dirty, Lazy

import thalweg as tf

LARGE = random(512, 512)


class SinglePrecision(Dirty):
    def supports(self, dtype):
        return dtype != tf.float64


@pytest.fixture(autouse=True)
def two_gpus(plug):
    plug(Lazy(), SinglePrecision())


def place(value):
    return value.device.split("device:")[-1]


def on(device, function, *arguments):
    with tf.device(device):
        return function(*arguments)


def copies(counts):
    return counts["uploads"], counts["downloads"]


def test_only_large_or_hot_work_leaves_the_cpu_unasked():
    x, square = tf.constant([1.0, 2.0]), tf.function(lambda x: x * x)
    assert place(x * x) == "CPU:0"
    assert [place(square(x)) for _ in range(10)] == ["CPU:0"] * 8 + ["GPU:0"] * 2
    assert place(tf.matmul(LARGE, LARGE)) == place(square(LARGE)) == "GPU:0"
    assert place(on("CPU", square, LARGE)) == "CPU:0"
    with tf.options(device="GPU:1"):
        assert place(square(LARGE)) == "GPU:1"


def test_a_device_that_is_no_accelerator_must_be_asked_for(plug):
    plug(Dirty(is_accelerator=False))
    assert place(tf.matmul(LARGE, LARGE)) == "CPU:0"
    assert place(on("GPU", tf.square, 2.0)) == "GPU:0"


@pytest.mark.parametrize(
    "make",
    [
        lambda: tf.constant(1.0),
        lambda: tf.constant([True]),
        lambda: tf.zeros([2]),
        lambda: tf.range(3) + 1,
        lambda: tf.random.normal([2]),
        lambda: tf.identity(np.ones(2)),
        lambda: tf.Variable(1.0),
        lambda: tf.function(lambda: tf.ones([2]))(),
    ],
)
def test_whatever_is_made_under_a_device_belongs_to_it(make):
    assert place(on("GPU:1", make)) == "GPU:1"


def test_a_scope_can_be_entered_again_and_fills_in_what_it_leaves_out():
    def here():
        return place(tf.constant(0))

    scope, any_gpu, anything = tf.device("GPU:1"), tf.device("gpu"), tf.device("/job:localhost")
    for _ in range(2):
        with scope, scope:
            with any_gpu, anything:
                assert here() == "GPU:1"
            assert on(None, here) == "CPU:0"
            assert ThreadPoolExecutor(1).submit(here).result() == "CPU:0"
        assert here() == "CPU:0"
    with any_gpu:
        assert here() == "GPU:0"


def test_tensors_move_by_identity_cpu_and_gpu():
    x = tf.constant(random(3, 5))
    with counting() as counts, tf.GradientTape() as tape:
        tape.watch(x)
        first = on("GPU", tf.identity, x)
        second = first.gpu(1)
        back = second.cpu()
    assert [y.backing_device[-5:] for y in (first, second, back)] == ["GPU:0", "GPU:1", "CPU:0"]
    assert copies(counts) == (2, 2)
    assert_close([back, tape.gradient(back, x)], [x, tf.ones_like(x)])
    with counting() as counts:
        assert place(tf.identity(first)) == place(tf.constant(first)) == "GPU:0"
    assert copies(counts) == (0, 0)
    with pytest.raises(RuntimeError, match="There is no device 'GPU:2'"):
        x.gpu(2)


def test_tensors_and_variables_on_a_device_can_be_pickled_and_copied():
    x = tf.constant(random(3, 5)).gpu()
    variable = on("GPU", tf.Variable, x)
    clones = [pickle.loads(pickle.dumps(variable)), copy.deepcopy(variable)]
    on("GPU", tf.function(lambda: variable.assign_add(x)))
    assert_close([*clones, pickle.loads(pickle.dumps(x)), copy.deepcopy(x)], [random(3, 5)] * 4)
    assert_close(variable, 2 * random(3, 5))


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
@pytest.mark.parametrize(
    ("function", "dtype"), [(tf.exp, "float64"), (lambda x: tf.unique(x).y, "float32")]
)
def test_soft_placement_falls_back_and_strict_placement_refuses(wrap, function, dtype):
    x = tf.constant([1, 1, 2], dtype)
    with counting() as counts:
        assert_close(on("GPU:1", wrap(function), x), function(x))
    assert counts["fallbacks"]
    tf.config.set_soft_device_placement(False)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"cannot run on GPU:1 .* soft"):
        on("GPU:1", wrap(function), x)


def test_strict_placement_allows_text_and_refuses_a_missing_device():
    assert on("GPU:7", tf.square, 2) == 4
    tf.config.set_soft_device_placement(False)
    assert on("GPU", tf.strings.length, "abc") == 3
    with pytest.raises(tf.errors.InvalidArgumentError, match="only CPU:0, GPU:0, GPU:1"):
        on("GPU:7", tf.square, 2)


def relay(x):
    y = on("GPU:0", lambda: tf.tanh(x @ x))
    y = on("CPU", lambda: tf.sin(y) + 1)
    return on("GPU:1", lambda: y * y)


def test_a_function_is_partitioned_with_a_copy_at_each_border():
    x, function = random(5, 5), tf.function(relay)
    function(x)
    with counting() as counts:
        y = function(x)
    assert (copies(counts), counts["device_calls"], place(y)) == ((2, 1), 3, "GPU:1")
    assert_close(y, (np.sin(np.tanh(x @ x)) + 1) ** 2)


def test_a_loop_may_span_devices():
    @tf.function
    def repeated(x):
        for _ in tf.range(3):
            x = relay(x)
        return x

    x = tf.constant(random(3, 3) / 4)
    assert_close(repeated(x), relay(relay(relay(x))))


@pytest.mark.parametrize("inner", [relay, tf.function(relay)], ids=["eager", "traced"])
@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["outside", "inside"])
def test_gradients_cross_devices(inner, wrap):
    def gradient(function, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, x)

    x = tf.constant(random(5, 5) / 2)
    expected = gradient(lambda x: (tf.sin(tf.tanh(x @ x)) + 1) ** 2, x)
    assert_close(wrap(gradient)(inner, x), expected)


def test_the_log_names_the_device_of_each_op_in_a_function(capsys):
    x, function = tf.constant(random(2, 2)), tf.function(relay)
    tf.debugging.set_log_device_placement(True)
    try:
        function(x)
    finally:
        tf.debugging.set_log_device_placement(False)
    logged = {line.split()[2]: line[-5:] for line in capsys.readouterr().out.splitlines()}
    assert [logged[op] for op in ("Tanh", "Sin", "Mul")] == ["GPU:0", "CPU:0", "GPU:1"]


@pytest.mark.parametrize("home", [None, "CPU:0", "GPU:0", "GPU:1"])
def test_a_variable_keeps_its_home_or_else_follows_its_use(home):
    expected = random(3, 5)
    variable = on(home, tf.Variable, tf.constant(expected).gpu())
    double = tf.function(lambda: variable.assign(variable * 2) + 0, jit_compile=True)
    earlier = []
    for device in ["GPU:0", "GPU:0", "CPU:0", "CPU:0", "GPU:1", "GPU:0", "GPU:1", "CPU:0"]:
        earlier.append((variable.value(), expected))
        expected = expected * 2
        assert_close(on(device, double), expected)
        assert place(variable.value()) == (home or device)
    assert_close(*zip(*earlier, strict=True))


def test_a_variable_of_the_cpu_takes_values_from_a_device():
    variable = on("CPU", tf.Variable, tf.ones([3]).gpu())
    assert place(variable.value()) == "CPU:0"
    variable.assign(tf.zeros([3]).gpu())
    assert place(variable.value()) == "CPU:0"


def test_a_variable_from_elsewhere_is_copied_once_each_way():
    variable = on("CPU", tf.Variable, [1.0, 2.0])
    step = tf.function(lambda: variable.assign_add(variable, read_value=False))
    with counting() as counts:
        on("GPU", step)
    assert copies(counts) == (1, 1)
    assert variable.numpy().tolist() == [2, 4]


@pytest.mark.parametrize("device", [None, "GPU:1"])
def test_eager_updates_leave_a_large_variable_on_its_device(device):
    table, expected = tf.Variable(tf.constant(LARGE).gpu(1)), LARGE.copy()
    rows = tf.IndexedSlices(tf.ones([3, 512]), tf.constant([7, 9, 7]))
    with counting() as counts, tf.device(device):
        table.scatter_add(rows)
        table.scatter_nd_update([[0, 1]], [5.0])
    assert not counts["downloads"] and counts["bytes_uploaded"] < 10_000
    assert place(table.value()) == "GPU:1"
    with pytest.raises(tf.errors.InvalidArgumentError, match="512"), tf.device(device):
        table.scatter_nd_update([[512, 1]], [5.0])
    np.add.at(expected, [7, 9, 7], 1)
    expected[0, 1] = 5
    assert_close(table, expected)


def test_a_variable_passed_twice_is_one():
    @tf.function
    def step(first, second):
        first.assign_add(second)
        return second * 1

    variable = tf.Variable([[1.0, 2.0]])
    results = [on("GPU", step, variable, variable).numpy().tolist() for _ in range(3)]
    assert results == [[[2, 4]], [[4, 8]], [[8, 16]]]


def test_a_device_sees_what_the_host_has_written_in_place():
    variable, array = tf.Variable(tf.zeros([4])), LARGE.copy()
    bump = tf.function(lambda: variable.assign_add(tf.ones([4])), jit_compile=True)
    largest = tf.function(tf.reduce_max)
    for number in range(1, 4):
        on("CPU", bump)
        assert on("GPU", tf.reduce_min, variable.value()) == number
        variable.scatter_nd_update([[0]], [10.0 * number])
        assert on("GPU", tf.reduce_max, variable.value()) == 10 * number
        array[0, 0] = 100 * number
        assert largest(array) == 100 * number


def test_an_array_may_be_written_as_soon_as_the_call_returns():
    array = LARGE.copy()
    results = tf.function(lambda x: (x + 0.5, x))(array)
    array[:] = 0
    assert_close(results, (LARGE + 0.5, LARGE))


def test_a_tensor_crosses_to_another_device_once():
    here, there = tf.constant(LARGE), tf.constant(LARGE).gpu()
    total = tf.function(tf.reduce_sum)
    with counting() as counts:
        for _ in range(3):
            on("GPU", total, here)
            on("CPU", total, there)
    assert copies(counts) == (1, 1)


def test_input_pipelines_stay_on_the_cpu():
    with counting() as counts, tf.device("GPU"):
        data = tf.data.Dataset.from_tensor_slices(np.stack([LARGE] * 4))
        data = data.map(lambda x: x * 2, num_parallel_calls=2).batch(2).prefetch(1)
        batches = list(data)
    assert copies(counts) == (0, 0)
    assert_close(batches[1][1], LARGE * 2)


def test_a_random_function_serves_both_a_device_and_an_input_pipeline():
    noise = tf.function(lambda x: x + tf.random.uniform([512, 512]))
    on("GPU", noise, LARGE)
    data = tf.data.Dataset.from_tensors(LARGE).repeat(3).map(noise)
    with counting() as counts:
        batches = on("GPU", list, data)
    assert not counts["uploads"]
    assert len({float(np.sum(batch)) for batch in batches}) == 3


def test_threads_share_devices_and_a_variable():
    total = tf.Variable(tf.zeros([5, 5]))

    @tf.function(jit_compile=True)
    def step(x):
        total.assign_add(tf.ones([5, 5]))
        return tf.nn.softmax(x @ x) @ x

    def work(number):
        x = tf.constant(random(5, 5, seed=number))
        for turn in range(25):
            device = ["GPU:0", "GPU:0", "GPU:1", "CPU"][(number + turn) % 4]
            assert_close(on(device, step, x), tf.nn.softmax(x @ x) @ x)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert_close(total, np.full((5, 5), 100, np.float32))


def test_a_device_spec_is_a_name_in_parts():
    spec = tf.DeviceSpec.from_string("/job:ps/replica:1/task:2/device:GPU:*")
    assert spec == tf.DeviceSpec("ps", 1, 2, "gpu")
    assert spec.to_string() == "/job:ps/replica:1/task:2/device:GPU:*"
    merged = spec.make_merged_spec(tf.DeviceSpec(task=0, device_index=0))
    assert merged.to_string() == "/job:ps/replica:1/task:0/device:GPU:0"
    assert tf.DeviceSpec().parse_from_string("").to_string() == ""
    with tf.device(tf.DeviceSpec(device_type="CPU", device_index=0)):
        assert tf.ones(1).device.endswith("CPU:0")
