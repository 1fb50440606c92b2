"""Configuration, the test helpers, version 1 names, and the errors for what is left out."""

import time

import numpy as np
import pytest
from helpers import assert_close, random, run_python

import thalweg as tf

v1 = tf.compat.v1


def test_there_is_one_cpu_and_no_gpu():
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_visible_devices([], "GPU")
    assert tf.config.get_visible_devices("CPU") == [cpu] and not tf.test.is_gpu_available()
    assert len(tf.config.list_logical_devices("CPU")) == 1
    with pytest.raises(RuntimeError, match="after being initialized"):
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * 2
        )
    with pytest.raises(ValueError, match="not a device's name"):
        tf.device("/CPU:first")


def test_a_missing_device_needs_soft_placement():
    with tf.device("/GPU:0"):
        assert tf.ones([]).device.endswith("CPU:0")
    tf.config.set_soft_device_placement(False)
    try:
        with tf.device("/job:localhost/replica:0/task:0/device:CPU:0"):
            assert tf.ones([]).device.endswith("CPU:0")
        with pytest.raises(tf.errors.InvalidArgumentError, match="GPU:0"), tf.device("/GPU:0"):
            tf.ones([])
    finally:
        tf.config.set_soft_device_placement(True)


def test_the_number_of_threads_is_set_before_the_first_kernel():
    result = run_python(
        """
        import threading, thalweg as tf
        tf.config.threading.set_intra_op_parallelism_threads(3)
        tf.function(tf.exp, jit_compile=True)(tf.ones([1 << 20]))
        print(threading.active_count(), tf.config.threading.get_intra_op_parallelism_threads())
        tf.config.threading.set_intra_op_parallelism_threads(2)
        """,
        check=False,
    )
    assert result.stdout == "3 3\n" and "RuntimeError: The number of threads" in result.stderr


def test_the_test_case_passes_and_fails_when_it_should():
    case, x = tf.test.TestCase(), tf.constant([1.0, np.nan])
    rows = tf.ragged.constant([[1], [2, 3]])
    checks = [
        (case.assertAllEqual, (x, [1, np.nan]), (x[:1], 1.0)),
        (case.assertAllEqual, (tf.constant(["é"]), ["é"]), (tf.constant(["é"]), [b"e"])),
        (case.assertAllEqual, (rows, [[1], [2, 3]]), (rows, [[1, 2], [3]])),
        (
            case.assertAllClose,
            ({"a": [x, 2]}, {"a": [x, 2 + 1e-7]}),
            ({"a": [x, 2]}, {"a": [x, 3]}),
        ),
        (case.assertAllClose, ([{"a": 1}], [{"a": 1}]), ({"a": 1}, {"b": 1})),
        (case.assertAllCloseAccordingToType, (np.float16(0.1), 0.1), (0.1001, 0.1)),
        (case.assertNotAllClose, (1, 2), (1, 1)),
        (case.assertAllInRange, (x[:1], 0, 1), (x, 0, 1)),
        (case.assertAllInSet, ([1, 2], {1, 2, 3}), ([1, 4], {1, 2, 3})),
        (case.assertAllGreater, ([1, 2], 0), ([1, 2], 1)),
        (case.assertDTypeEqual, (x, np.float32), (x, tf.float64)),
    ]
    for check, right, wrong in checks:
        check(*right)
        with pytest.raises(AssertionError):
            check(*wrong)
    with case.assertRaisesIncompatibleShapesError():
        tf.ones(2) + tf.ones(3)


def test_compute_gradient_finds_a_wrong_rule():
    arguments = [random(2, 3, dtype="float64"), random(3, 1, dtype="float64")]
    by_rules, by_differences = tf.test.compute_gradient(tf.matmul, arguments)
    assert [jacobian.shape for jacobian in by_rules] == [(2, 6), (2, 3)]
    assert_close(by_rules, by_differences)
    assert_close(*tf.test.compute_gradient(tf.square, [np.complex64([1 + 2j])]), 50)
    wrong = tf.custom_gradient(lambda x: (x * 2, lambda g: g * 3))
    assert np.ravel(tf.test.compute_gradient(wrong, [1.0])).tolist() == [3, 2]


def test_autograph_shows_its_code_and_loops_over_datasets():
    def weighted(first, second):
        total = tf.constant(0, tf.int64)
        for index, (x, y) in enumerate(zip(first, second), start=1):  # noqa: B905
            total += index * x * y
        return total + len(first)

    assert "ag__.run_for" in tf.autograph.to_code(weighted)
    numbers = tf.data.Dataset.range(4)
    traced = tf.function(tf.autograph.to_graph(weighted), autograph=False)
    assert int(traced(numbers, numbers)) == int(weighted(numbers, numbers)) == 54


def test_what_tracing_knows_about_a_tensor():
    seen = []

    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def look(images):
        seen.extend([str(images), tf.get_static_value(tf.shape(images))])
        seen.append(tf.get_static_value(tf.shape(images), partial=True).tolist())
        return tf.timestamp()

    before = time.time()
    assert before <= look(tf.ones([2, 3])) <= look(tf.ones([2, 3])) <= time.time()
    assert seen == ['Tensor("images:0", shape=(None, 3), dtype=float32)', None, [None, 3]]


def test_eight_bit_floats_round_when_cast(tier):
    def rounded(x):
        return tf.cast(tf.cast(x * 2, tf.experimental.float8_e4m3fn), tf.float32) / 2

    assert_close(tf.function(rounded)(np.float32([1.1, 999])), np.float32([1.125, np.nan]))


def test_version_1_functions_that_differ_from_their_successors():
    rows = v1.where([True, False], [[1, 2], [3, 4]], [[5, 6], [7, 8]])
    assert rows.numpy().tolist() == [[1, 2], [7, 8]]
    assert int(v1.while_loop(lambda n: n < 3, lambda n: n + 1, [0])) == 3
    assert v1.math.in_top_k([[0.1, 0.9]], [1], 1).numpy().tolist() == [True]
    assert v1.random_uniform_initializer(2, 3, dtype=tf.float64)([2]).dtype == tf.float64
    assert v1.matmul is tf.compat.v2.matmul is tf.matmul


def test_the_legacy_keras_backend_runs_on_them():
    backend = tf.keras.backend
    image, kernel = random(1, 4, 4, 2), random(2, 2, 2, 3)
    pooled = backend.pool2d(backend.conv2d(tf.constant(image), kernel, padding="same"), (2, 2))
    assert_close(pooled, tf.nn.max_pool2d(tf.nn.conv2d(image, kernel, 1, "SAME"), 2, 1, "VALID"))
    _, sums, _ = backend.rnn(lambda x, s: (x + s[0], [x + s[0]]), image[0], [tf.zeros([4, 2])])
    assert_close(sums, image[0].cumsum(1))
    assert tf.losses.MeanSquaredError is tf.keras.losses.MeanSquaredError


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("lite.TFLiteConverter", "converter"),
        ("tpu.experimental", "get_strategy"),
        ("feature_column.numeric_column", "FeatureSpace"),
        ("estimator.Estimator", "fit"),
        ("compat.v1.train.AdamOptimizer", "Keras optimizer"),
        ("compat.v1.variable_scope", "tf.Module"),
    ],
)
def test_what_is_left_out_names_its_alternative(name, advice):
    owner, _, last = name.rpartition(".")
    namespace = tf
    for part in owner.split("."):
        namespace = getattr(namespace, part)
    with pytest.raises(NotImplementedError, match=f"tf.{name} .*{advice}"):
        getattr(namespace, last)


def test_namespaces_can_be_imported_by_their_usual_paths():
    import tensorflow.compat.v1 as old
    import tensorflow.compat.v2 as new
    from tensorflow.keras.preprocessing.sequence import pad_sequences

    assert old is v1 and new is tf and tf.__name__ == "thalweg"
    assert pad_sequences([[1], [2, 3]]).tolist() == [[0, 1], [2, 3]]
