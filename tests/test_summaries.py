"""`tf.summary`, and version 1's summaries."""

import json
import threading
from pathlib import Path

import keras
import numpy as np
import pytest
import record_programs as programs

import thalweg as tf
from thalweg._formats import messages

FIXTURES = Path(__file__).parent / "fixtures"


def events(folder):
    paths = sorted(Path(folder).glob("events.out.tfevents.*"))
    return [event for path in paths for event in tf.compat.v1.train.summary_iterator(path)]


def values(folder):
    return [(event.step, value) for event in events(folder) for value in event.summary.value]


def scalars(folder):
    return [(step, x.tag, tf.make_ndarray(x.tensor).item()) for step, x in values(folder)]


@pytest.fixture
def writer(tmp_path):
    writer = tf.summary.create_file_writer(tmp_path, max_queue=0)
    with writer.as_default():
        yield writer


@pytest.mark.parametrize("origin", ["tensorflow", "thalweg-0.1"])
def test_every_kind_is_written_as_in_the_stored_events(origin):
    programs.read_log(FIXTURES / origin / "records")


def test_every_kind_is_written_alike_inside_a_function(tier):
    programs.read_log(FIXTURES / "tensorflow/records", tf.function(programs.log_everything))


def test_version_1_summaries_agree_with_tensorflow():
    expected = json.loads((FIXTURES / "tensorflow/records/results.json").read_text())
    assert programs.version_1_summaries() == expected["version 1 summaries"]


def test_a_function_follows_its_step_and_its_condition(writer, tmp_path, tier):
    step = tf.Variable(0, dtype=tf.int64)

    @tf.function
    def train(count):
        with writer.as_default(step), tf.summary.record_if(lambda: step % 2 == 0):
            for _ in tf.range(count):
                tf.summary.scalar("square", step * step)
                step.assign_add(1)

    train(tf.constant(3))
    train(tf.constant(2))
    assert scalars(tmp_path) == [(0, "square", 0), (2, "square", 4), (4, "square", 16)]


def test_a_tag_in_a_function_ignores_the_scope_of_its_caller(writer, tmp_path):
    with tf.name_scope("caller"):
        tf.function(lambda: tf.summary.scalar("x", 1, 0))()
    assert scalars(tmp_path) == [(0, "x", 1)]


def test_shapes_may_be_unknown_when_tracing(writer, tmp_path):
    @tf.function(input_signature=[tf.TensorSpec(None)])
    def log(x):
        tf.summary.image("image", x, 0, max_outputs=tf.size(x))
        tf.summary.audio("audio", x[0], 100, 0)
        tf.summary.histogram("histogram", x, 0, buckets=tf.rank(x))

    log(tf.zeros([1, 2, 5, 1]))
    shapes = [tf.make_ndarray(value.tensor).shape for _, value in values(tmp_path)]
    assert shapes == [(3,), (2, 2), (4, 3)]


def test_nothing_is_computed_or_needed_unless_it_is_recorded(tmp_path):
    assert not tf.summary.write("tag", pytest.fail)
    with tf.summary.create_noop_writer().as_default():
        assert not tf.summary.should_record_summaries()
    with tf.summary.create_file_writer(tmp_path).as_default():
        with tf.summary.record_if(False):
            assert not tf.summary.write("tag", pytest.fail)
        with pytest.raises(ValueError, match="No step is set"):
            tf.summary.scalar("loss", 1)
        assert tf.summary.scalar("loss", 1, np.int32(5))
    assert scalars(tmp_path) == [(5, "loss", 1)]


def test_a_lazy_value_is_converted_by_priority_as_tensorboard_expects(writer, tmp_path):
    class Lazy:
        pass

    class Special(Lazy):
        pass

    tf.register_tensor_conversion_function(Lazy, lambda value, **_: tf.constant(1), priority=0)
    tf.register_tensor_conversion_function(Special, lambda value, **_: tf.constant(2))
    tf.summary.write("x", Special(), 0)
    assert scalars(tmp_path) == [(0, "x", 1)]


def test_defaults_belong_to_a_thread(writer, tmp_path):
    def log():
        tf.summary.scalar("unseen", 1, 0)
        writer.set_as_default(step=2)
        tf.summary.scalar("first", 1)
        tf.summary.experimental.set_step(3)
        tf.summary.scalar("second", 1)

    thread = threading.Thread(target=log)
    thread.start()
    thread.join()
    assert tf.summary.experimental.get_step() is None
    assert scalars(tmp_path) == [(2, "first", 1), (3, "second", 1)]


def test_events_reach_the_file_when_the_queue_fills_or_on_request(tmp_path):
    folder = tmp_path / "run [é] 1"
    writer = tf.summary.create_file_writer(folder, max_queue=2, filename_suffix=".mine")
    with writer.as_default(0):
        counts = []
        for _ in range(4):
            tf.summary.scalar("x", 1)
            counts.append(len(values(folder)))
        tf.summary.flush()
        assert (counts, len(values(folder))) == ([0, 0, 3, 3], 4)
    assert [path.suffix for path in folder.iterdir()] == [".mine"]
    writer.close()
    with pytest.raises(RuntimeError, match="closed"):
        writer.set_as_default()


@pytest.mark.parametrize(
    ("log", "error", "words"),
    [
        (lambda: tf.summary.scalar("x", [1, 2], 0), ValueError, "must be a scalar"),
        (lambda: tf.summary.scalar("x", 1, 0.5), TypeError, "must be an integer"),
        (lambda: tf.summary.text("x", 1, 0), TypeError, "must hold strings"),
        (lambda: tf.summary.image("x", tf.zeros([2, 2]), 0), ValueError, "height, width"),
        (lambda: tf.summary.audio("x", [[[0.0]]], 1, 0, encoding="mp3"), ValueError, "encoding"),
        (lambda: tf.summary.graph("graph"), ValueError, "GraphDef"),
        (lambda: tf.summary.trace_export("x", 0), ValueError, "No trace is on"),
        (
            lambda: tf.summary.experimental.write_raw_pb(b"\xff", 0),
            tf.errors.InvalidArgumentError,
            "not a serialized Summary",
        ),
    ],
)
def test_mistakes_are_explained(writer, log, error, words):
    with pytest.raises(error, match=words):
        log()


def test_a_trace_holds_each_function_that_ran_even_one_that_calls_python(writer, tmp_path):
    plain = tf.function(tf.tanh)
    mixed = tf.function(lambda x: tf.numpy_function(np.sin, [x], tf.float32))
    tf.summary.trace_on()
    for function in (plain, plain, mixed):
        function(tf.constant(1.0))
    tf.summary.trace_export("trace", 4)
    ((step, value),) = values(tmp_path)
    assert (step, value.metadata.plugin_data.plugin_name) == (4, "graph_run_metadata_graph")
    graphs = tf.compat.v1.RunMetadata.FromString(value.tensor.string_val[0]).function_graphs
    assert [each.pre_optimization_graph.node[1].op for each in graphs] == ["Tanh", "PyFunc"]


def test_a_trace_can_be_profiled(tmp_path):
    tf.summary.trace_on(graph=False, profiler=True, profiler_outdir=tmp_path)
    with tf.profiler.experimental.Trace("my step"):
        pass
    tf.summary.trace_off()
    (path,) = tmp_path.glob("plugins/profile/*/*.xplane.pb")
    (plane,) = messages.read(messages.XSpace, path).planes
    (event,) = plane.lines[0].events
    assert plane.event_metadata[event.metadata_id].name == "my step"


def test_a_graph_is_written(writer, tmp_path):
    assert tf.summary.graph(tf.function(tf.tanh).get_concrete_function(tf.TensorSpec([])).graph)
    graph = tf.compat.v1.GraphDef.FromString(events(tmp_path)[-1].graph_def)
    assert "Tanh" in [node.op for node in graph.node]


def test_version_1_writes_what_it_is_handed(tmp_path):
    summary = tf.compat.v1.Summary(value=[tf.compat.v1.Summary.Value(tag="x", simple_value=2)])
    with tf.compat.v1.summary.FileWriter(tmp_path, tf.Graph()) as writer:
        writer.add_summary(summary, 5)
    writer.reopen()
    writer.add_summary(summary.SerializeToString(), np.int64(6))
    writer.close()
    assert [(step, value.simple_value) for step, value in values(tmp_path)] == [(5, 2), (6, 2)]
    assert sum(bool(event.graph_def) for event in events(tmp_path)) == 1


def test_a_loaded_graph_logs_only_if_it_is_allowed_to(tmp_path):
    def logging():
        handle = tf.raw_ops.SummaryWriter()
        limits = {"max_queue": 0, "flush_millis": 0, "filename_suffix": ".v2"}
        tf.raw_ops.CreateSummaryFileWriter(writer=handle, logdir=str(tmp_path), **limits)
        tf.raw_ops.WriteScalarSummary(writer=handle, step=3, tag="x", value=1.5)
        return tf.constant(0)

    graph_def = tf.function(logging).get_concrete_function().graph.as_graph_def()
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        with pytest.raises(tf.errors.PermissionDeniedError, match="CreateSummaryFileWriter"):
            session.run("Identity:0")
        assert not events(tmp_path)
        with tf.options(allow_writes=True):
            session.run("Identity:0")
    assert [(step, value.simple_value) for step, value in values(tmp_path)] == [(3, 1.5)]


def test_the_callback_of_keras_logs_training(tmp_path):
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(2)])
    model.compile("sgd", "mse")
    callback = keras.callbacks.TensorBoard(
        tmp_path, histogram_freq=1, write_images=True, update_freq=1
    )
    data = np.ones((4, 3)), np.ones((4, 2))
    model.fit(*data, batch_size=2, validation_data=data, callbacks=[callback], verbose=0)
    pages = {value.metadata.plugin_data.plugin_name for _, value in values(tmp_path / "train")}
    assert pages == {"scalars", "histograms", "images", "graph_keras_model"}
    assert "epoch_loss" in [tag for _, tag, _ in scalars(tmp_path / "validation")]
