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


def test_branches_may_be_many():
    branches = [lambda at=at: tf.constant(at) for at in range(800)]
    assert int(tf.switch_case(tf.constant(700), branches)) == 700
    pick = tf.function(lambda index: tf.switch_case(index, branches[:150]))
    assert [int(pick(tf.constant(at))) for at in (0, 74, 75, 140, 150, -1)] == [
        0,
        74,
        75,
        140,
        149,
        149,
    ]
    first = tf.function(
        lambda x: tf.case([(x <= at, branches[at]) for at in range(7)], branches[9])
    )
    assert [int(first(tf.constant(at))) for at in range(8)] == [*range(7), 9]


@pytest.mark.parametrize(
    ("call", "error", "match"),
    [
        (lambda: tf.switch_case(0, []), ValueError, "at least one"),
        (lambda: tf.nn.bias_add([[1.0]], [1.0], "channels_first"), ValueError, "data_format"),
        (lambda: tf.nn.dropout([1.0], np.float32(1.5)), ValueError, "rate"),
        (lambda: tf.nn.dropout([1.0, 1.0], tf.constant([0.1, 0.2])), ValueError, "rate"),
        (lambda: tf.matmul([[1.5]], [[1.5]], output_type=tf.int32), TypeError, "output_type"),
        (lambda: tf.norm([1, 1]), tf.errors.InvalidArgumentError, "needs floats"),
        (
            lambda: tf.image.total_variation(np.uint8([[[5], [3]]])),
            tf.errors.InvalidArgumentError,
            "signed",
        ),
        (
            lambda: tf.nn.softmax_cross_entropy_with_logits([1.0], [1.0], 3),
            tf.errors.InvalidArgumentError,
            "axis 3",
        ),
        (
            lambda: tf.nn.separable_conv2d(*[tf.ones([2, 2, 1, 1])] * 3, 1, "SAME"),
            ValueError,
            "1 by 1",
        ),
        (lambda: tf.signal.hann_window(2.5), TypeError, "integer"),
        (
            lambda: tf.debugging.assert_near(1.0, np.inf),
            tf.errors.InvalidArgumentError,
            "tolerance",
        ),
        (lambda: tf.debugging.assert_shapes([([1, 2], [-1])]), ValueError, "size -1"),
        (lambda: tf.strings.join("ab", "-"), TypeError, "list"),
        (lambda: tf.linalg.LinearOperatorScaledIdentity(2.5, 1.0), TypeError, "integer"),
        (
            lambda: tf.linalg.LinearOperatorInversion(
                tf.linalg.LinearOperatorFullMatrix([[1.0, 2.0]])
            ),
            ValueError,
            "no inverse",
        ),
        (lambda: tf.compat.v1.get_variable("v", [3], initializer=[1.0]), ValueError, "shape"),
        (
            lambda: tf.config.experimental.set_device_policy("explicit"),
            NotImplementedError,
            "device_policy",
        ),
    ],
)
def test_an_argument_that_cannot_take_effect_is_refused(call, error, match):
    with pytest.raises(error, match=match):
        call()


def test_rare_forms_of_arguments():
    assert_close(tf.clip_by_norm([3.0, 4.0], -1.0), tf.zeros(2))
    assert tf.random.Generator.from_seed(np.int64(5)).state.numpy().tolist() == [0, 0, 5]
    assert tf.nn.dropout(tf.ones([2, 3]), 0.5, noise_shape=[None]).shape == [2, 3]
    assert_close(tf.compat.v1.get_variable("v", [2], initializer=tf.ones_initializer), tf.ones(2))
    (state,) = tf.compat.v1.while_loop(
        lambda x: x["n"] < 3, lambda x: [{"n": x["n"] + 1}], [{"n": 0}]
    )
    assert int(state["n"]) == 3
    kept = tf.sparse.mask(tf.IndexedSlices(tf.range(4), tf.constant([6, 5, 6, 4])), [5])
    assert (kept.values.numpy().tolist(), kept.indices.numpy().tolist()) == ([0, 2, 3], [6, 6, 4])


def test_hints_are_read_back_as_in_tensorflow():
    for enabled, expected in ((True, "autoclustering"), (False, "")):
        tf.config.optimizer.set_jit(enabled=enabled)
        assert tf.config.optimizer.get_jit() == expected
    for count in (2, 0):
        tf.config.threading.set_inter_op_parallelism_threads(num_threads=count)
        assert tf.config.threading.get_inter_op_parallelism_threads() == count


def test_the_horizon_of_forward_compatibility():
    assert tf.compat.forward_compatible(2026, 1, 15)
    with tf.compat.forward_compatibility_horizon(2040, 1, 2):
        assert tf.compat.forward_compatible(2040, 1, 1)
    assert not tf.compat.forward_compatible(2026, 1, 16)


def test_build_flags_point_to_the_c_api():
    with pytest.raises(NotImplementedError, match="thalweg capi"):
        tf.sysconfig.get_include()
