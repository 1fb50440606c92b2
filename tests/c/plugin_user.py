"""Prints what the test plugin does. `plugin_user.txt` is its output on real TensorFlow."""

import ctypes
import glob
import os
import tempfile

import numpy as np
import tensorflow as tf

PATH = os.environ["TF_PLUGGABLE_DEVICE_LIBRARY_PATH"]
print([device.name for device in tf.config.list_physical_devices()])
print(tf.config.experimental.get_device_details(tf.config.list_physical_devices("SIM")[0]))
library = ctypes.CDLL(PATH)


def show(what, tensor, *counters):
    counts = {name: library.sim_count(name.encode()) for name in counters}
    print(what, np.round(np.float64(tensor), 4).tolist(), tensor.device[-5:], counts)


x, y = tf.constant([[1.0, 2.0], [3.0, 4.0]]), tf.constant([[0.5, -1.0], [2.0, 0.0]])
show("by default", x + y, "AddV2")
for transposes in (False, True, True, False):
    show("product", tf.matmul(x, y, transpose_b=transposes), "MatMul", "MatMul created")
show("another dtype", tf.cast(x, tf.float64) + 1, "AddV2")
show("no kernel", tf.sin(x * y), "Mul")
show("a shape on the host", tf.fill([2, 3], 1.5), "Fill")
with tf.device("SIM:1"):
    show("second device", (x + y) - x, "Sub")
with tf.device("CPU:0"):
    show("asked for the CPU", x - y, "Sub")

with tf.GradientTape() as tape:
    tape.watch(x)
    loss = tf.reduce_sum(tf.tanh(x @ y))
print("gradient", np.round(np.float64(tape.gradient(loss, x)), 3).tolist())

show("rewritten", tf.function(lambda a: -(a @ a))(x), "Opp")

with tempfile.TemporaryDirectory() as folder:
    with tf.profiler.experimental.Profile(folder):
        show("profiled", x * x, "profiles started")
    (profile,) = glob.glob(f"{folder}/plugins/profile/*/*.xplane.pb")
    with open(profile, "rb") as file:
        print("has its plane", b"/device:SIM:0" in file.read())
print("stray pointers", library.sim_count(b"stray pointers"))
