"""The host for PluggableDevice libraries. Each test is a process of its own."""

import os
import shutil
import textwrap

import pytest
from c_programs import SOURCES, THALWEG, build, output_of
from helpers import run_python

from thalweg._capi import building

pytestmark = pytest.mark.usefixtures("c_compilers")
PRELUDE = """
import ctypes, os
import numpy as np, pytest, thalweg as tf
tf.config.list_physical_devices()
library = ctypes.CDLL(os.environ["TF_PLUGGABLE_DEVICE_LIBRARY_PATH"])
count = lambda name: library.sim_count(name.encode())
x = tf.constant([[1.0, 2.0], [3.0, 4.0]])
"""


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    """It links to nothing."""
    folder = tmp_path_factory.mktemp("plugin")
    building.write_headers(folder)
    return str(build("plugin.cc", folder / "sim.so", "-shared", "-fPIC", f"-I{folder}"))


def using(plugin, **settings):
    return {"TF_PLUGGABLE_DEVICE_LIBRARY_PATH": plugin, "THALWEG_PLUGINS": "sim", **settings}


def run_with(plugin, code, **settings):
    ending = '\nassert not count("stray pointers")'
    return run_python(PRELUDE + textwrap.dedent(code) + ending, **using(plugin, **settings))


@pytest.mark.parametrize("kind", ["SIM_PLAIN", "SIM_POOL", "SIM_OLD"])
def test_a_program_prints_what_it_does_on_tensorflow(plugin, kind):
    said = output_of(*THALWEG, "run", SOURCES / "plugin_user.py", **using(plugin, **{kind: "1"}))
    assert said == (SOURCES / "plugin_user.txt").read_text()


def test_an_op_with_no_kernel_is_decomposed_or_else_runs_on_the_cpu(plugin):
    run_with(
        plugin,
        """
        y = tf.reshape(tf.math.squared_difference(tf.nn.bias_add(x, [1.0, 2.0]), x), [4])
        assert (count("AddV2"), count("Sub"), count("Mul"), count("downloads")) == (1, 1, 1, 0)
        assert tf.shape(y).numpy().tolist() == [4] and count("downloads") == 0
        assert y.numpy().tolist() == [1, 4, 1, 4] and not tf.statistics()["fallbacks"]
        assert tf.nn.softmax(y).device.endswith("CPU:0") and tf.statistics()["fallbacks"] == 1
        tf.config.set_soft_device_placement(False)
        with tf.device("SIM"), pytest.raises(tf.errors.InvalidArgumentError, match="Sin.*SIM:0"):
            tf.sin(x)
        with pytest.raises(tf.errors.InvalidArgumentError, match="MatMul"):
            x @ tf.ones([3, 1])
        assert count("MatMul") == 0
    """,
    )


def test_a_kernel_that_writes_a_variable_leaves_earlier_reads_alone(plugin):
    run_with(
        plugin,
        """
        v = tf.Variable(x)
        v.assign(x + x)
        reads = []
        for _ in range(3):
            reads.append(v.read_value())
            for _ in range(2):
                tf.raw_ops.ResourceApplyGradientDescent(var=v.handle, alpha=0.5, delta=x)
        v.assign_add(x)
        assert [float(each[1, 1]) for each in (*reads, v)] == [8, 4, 0, 0]
        assert count("ResourceApplyGradientDescent") == 6 and count("AssignVariableOp") == 2
    """,
    )


def test_large_copies_and_freed_memory(plugin):
    run_with(
        plugin,
        """
        large = np.arange(3 << 20, dtype="float32")
        np.testing.assert_array_equal(tf.constant(large) * 2, large * 2)
        for _ in range(300):
            x = x * 1
        assert count("blocks") < 10 and count("events") < 10
        assert x.numpy().tolist() == [[1, 2], [3, 4]]
    """,
    )


def test_loops_lazy_mode_and_keras(plugin):
    run_with(
        plugin,
        """
        @tf.function
        def doubled(y, times):
            return tf.while_loop(lambda n, _: n < times, lambda n, y: (n + 1, y + y), (0, y))[1]

        assert float(doubled(x, tf.constant(5))[0, 0]) == 32 and count("AddV2") == 5
        with tf.experimental.async_scope():
            assert float((tf.cos(x - x) + x)[0, 0]) == 2

        def trained():
            tf.keras.utils.set_random_seed(0)
            layers = tf.keras.layers
            model = tf.keras.Sequential([layers.Dense(4, "tanh"), layers.Dense(2)])
            model.compile("adam", "mse")
            return model.fit(x.numpy(), x.numpy(), epochs=4, verbose=0).history["loss"]

        losses = trained()
        assert count("MatMul") >= 20
        with tf.device("CPU"):
            np.testing.assert_allclose(losses, trained(), 1e-5)
    """,
    )


def test_custom_ops_graph_properties_and_timers(plugin, tmp_path):
    run_with(
        plugin,
        f"""
        ops = tf.load_op_library(os.environ["TF_PLUGGABLE_DEVICE_LIBRARY_PATH"])
        assert float(ops.opp(x, 3)[1, 1]) == 12 and count("Opp") == 1
        with tf.device("CPU"):
            traced = tf.function(ops.opp).get_concrete_function(tf.TensorSpec([None, 2]))
            assert traced.outputs[0].shape == [None, 2] and float(traced(x)[0, 0]) == -1
        assert count("Opp on the CPU") == 1
        with pytest.raises(tf.errors.InvalidArgumentError, match="the factor is zero"):
            ops.opp(x, factor=0)
        with pytest.raises(tf.errors.InvalidArgumentError, match="must be among"):
            ops.opp(tf.constant([1]))
        with pytest.raises(tf.errors.NotFoundError, match="no kernel"):
            ops.opp(tf.cast(x, "float64"))
        assert float(tf.function(tf.negative)(x)[0, 0]) == -1 and count("outputs of Neg") == 1
        with tf.profiler.experimental.Profile({str(tmp_path)!r}):
            x @ x
    """,
    )
    (table,) = tmp_path.rglob("kernels.txt")
    assert table.read_text().splitlines()[1].split()[3:5] == ["7.0", "MatMul"]


def test_it_is_found_under_site_packages(plugin, tmp_path):
    folder = tmp_path / "site-packages" / "tensorflow-plugins"
    folder.mkdir(parents=True)
    shutil.copy(plugin, folder)
    path = os.pathsep.join([str(folder.parent), os.environ.get("PYTHONPATH", "")])
    said = output_of(*THALWEG, "devices", PYTHONPATH=path, THALWEG_PLUGINS="sim")
    assert said.splitlines()[2].split()[:2] == ["SIM:0", "SIMULATED"]


def test_a_plugin_that_cannot_load_is_named_and_skipped(plugin, tmp_path):
    (tmp_path / "vendor.cc").write_text(
        "namespace tensorflow { void Inner(); } void use() { tensorflow::Inner(); }"
    )
    build(str(tmp_path / "vendor.cc"), tmp_path / "libvendor.so", "-shared", "-fPIC")
    (tmp_path / "text.so").write_text("not a library")
    settings = using(f"{tmp_path}:{plugin}", SIM_BROKEN="1", THALWEG_PLUGINS="sim,libvendor,text")
    done = run_python("import thalweg as tf; print(int(tf.constant(1) + 1))", **settings)
    assert done.stdout == "2\n"
    assert "libvendor.so imports TensorFlow's C++ symbols" in done.stderr
    assert "'text' is skipped" in done.stderr
    assert "'memcpy_dtoh' field in SP_StreamExecutor must be set" in done.stderr
