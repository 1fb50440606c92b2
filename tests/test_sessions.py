import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import version_1_graphs
from google.protobuf import text_format
from helpers import assert_close, counting, random
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from thalweg._graphs.resources import Resources

v1 = tf.compat.v1
STORED = Path(__file__).with_name("fixtures") / "tensorflow" / "version_1"
FLOAT = "attr { key: 'T' value { type: DT_FLOAT } }"
GRAPH = f"""
    node {{ name: 'x' op: 'Placeholder' attr {{ key: 'dtype' value {{ type: DT_FLOAT }} }}
        attr {{ key: 'shape' value {{ shape {{ dim {{ size: -1 }} dim {{ size: 2 }} }} }} }} }}
    node {{ name: 'square' op: 'Square' input: 'x' {FLOAT} }}
    node {{ name: 'odd' op: 'VendorOp' input: 'square' {FLOAT} }}
    node {{ name: 'odder' op: 'OtherVendorOp' input: 'odd' {FLOAT} }}
    node {{ name: 'y' op: 'Neg' input: 'odder' {FLOAT} }}
"""


def parsed(text=GRAPH):
    return text_format.Parse(text, v1.GraphDef())


@pytest.fixture
def session():
    with v1.Session(graph=tf.Graph()) as session:
        yield session


def check_stored_runs(prefix):
    with v1.Session(graph=tf.Graph()) as session, np.load(STORED / "results.npz") as expected:
        v1.train.import_meta_graph(f"{prefix}.meta").restore(session, prefix)
        assert_close(version_1_graphs.results(session), list(expected.values()))


def test_tensorflows_switches_merges_and_references_give_its_results(tier):
    check_stored_runs(STORED / "model")


def test_an_imported_metagraph_can_be_saved_again(tmp_path):
    with v1.Session(graph=tf.Graph()) as session:
        saver = v1.train.import_meta_graph(STORED / "model.meta")
        saver.restore(session, STORED / "model")
        assert [w.name for w in v1.trainable_variables()] == ["count:0", "w:0"]
        assert session.graph.get_tensor_by_name("nested:0").shape == [None, 3]
        prefix = saver.save(session, tmp_path / "again", global_step=7)
    assert tf.train.latest_checkpoint(tmp_path) == prefix == str(tmp_path / "again-7")
    check_stored_runs(prefix)


def test_a_graph_is_pruned_before_its_missing_ops_are_named_together(session):
    tf.import_graph_def(parsed(), name="")
    assert session.run("square:0", {"x:0": [[2, 3]]}).tolist() == [[4, 9]]
    assert session.run("y:0", {"odder:0": 3}) == -3
    with pytest.raises(tf.errors.NotFoundError, match="OtherVendorOp, VendorOp"):
        session.run("y:0", {"x:0": [[2, 3]]})


def test_bad_feeds_and_fetches_say_what_is_wrong(session):
    tf.import_graph_def(parsed(), name="")
    with pytest.raises(
        tf.errors.InvalidArgumentError, match="feed a value for the placeholder 'x'"
    ):
        session.run("square:0")
    with pytest.raises(ValueError, match=r"Cannot feed value of shape \(3,\)"):
        session.run("square:0", {"x:0": [1, 2, 3]})
    with pytest.raises(ValueError, match="cube"):
        session.run("cube:0")
    session.close()
    with pytest.raises(RuntimeError, match="closed"):
        session.run("square:0")


def test_an_import_takes_a_scope_and_inputs_and_returns_elements(session):
    x = v1.placeholder(tf.float32, [1, 2])
    (once,) = tf.import_graph_def(parsed(), {"x:0": x + 1}, ["square:0"])
    twice, node = tf.import_graph_def(parsed(), {"x": once}, ["square:0", "square"])
    assert (once.name, twice.name, node.type) == ("import/square:0", "import_1/square:0", "Square")
    assert twice.shape == [1, 2]
    assert session.run({"a": [twice * 2]}, {x: [[0, 1]]})["a"][0].tolist() == [[2, 32]]


def test_a_graph_def_runs_inside_a_function_and_as_a_pruned_one():
    x = tf.constant([[2.0, 3.0]])
    inside = tf.function(lambda x: tf.import_graph_def(parsed(), {"x:0": x}, ["square:0"])[0])
    wrapped = v1.wrap_function(lambda: tf.import_graph_def(parsed(), name=""), [])
    pruned = wrapped.prune("x:0", [wrapped.graph.as_graph_element("square:0")])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = inside(x) + pruned(x)[0]
    assert_close([y, tape.gradient(y, x)], [2 * x * x, 4 * x])


def test_each_session_has_its_own_variables_and_runs_only_what_is_fetched():
    with tf.Graph().as_default() as graph:
        total = tf.Variable([1.0, 2.0], name="total")
        step = v1.placeholder_with_default(1.0, [], name="step")
        grow, reset = total.assign_add([step, step]), v1.assign(total, [0.0, 0.0])
        with tf.control_dependencies([reset]):
            after_reset = total + 5
        initialize = v1.global_variables_initializer()
    first, second = v1.Session(graph=graph), v1.Session(graph=graph)
    with pytest.raises(tf.errors.FailedPreconditionError, match="total"):
        first.run(grow)
    for session in (first, second):
        assert session.run(initialize) is None
    assert first.run(grow).tolist() == [2, 3]
    assert first.run(grow, {"step:0": 10}).tolist() == [12, 13]
    assert second.run(total).tolist() == [1, 2]
    assert first.run(after_reset).tolist() == [5, 5]
    first.run(initialize)
    assert total.eval(first).tolist() == [1, 2]


def test_the_effects_inside_a_function_run_when_its_result_is_fetched(session):
    x = v1.placeholder(tf.float32, [])
    noise = tf.random.uniform([4], name="noise")
    with tf.control_dependencies([tf.debugging.assert_positive(x)]):
        checked = tf.identity(x)
    assert not np.array_equal(session.run("noise:0"), noise.eval())
    assert session.run(x * 2, {x: -1}) == -2
    with pytest.raises(tf.errors.InvalidArgumentError):
        session.run(checked, {x: -1})


def test_a_program_trains_saves_and_is_restored_in_another_graph(tmp_path):
    inputs = random(32, 3)
    with v1.Session(graph=tf.Graph()) as session:
        x = v1.placeholder(tf.float32, [None, 3], name="x")
        w = v1.get_variable("w", [3, 1])
        doubled = tf.while_loop(lambda at, y: at < 1, lambda at, y: (at + 1, 2 * y), (0, x))[1]
        y = tf.matmul(doubled, w, name="y")
        train = tf.group(
            w.assign_sub(0.05 * tf.gradients(tf.reduce_mean((y - x[:, :1]) ** 2), w)[0])
        )
        session.run(v1.global_variables_initializer())
        with counting() as during:
            for _ in range(200):
                session.run(train, {x: inputs})
        assert during["compiles"] == 1
        saver = v1.train.Saver(max_to_keep=2)
        prefixes = [saver.save(session, tmp_path / "model", step) for step in range(3)]
    assert saver.last_checkpoints == prefixes[1:]
    assert not list(tmp_path.glob("model-0*"))
    with v1.Session(graph=tf.Graph()) as session:
        v1.train.import_meta_graph(f"{prefixes[-1]}.meta").restore(session, prefixes[-1])
        assert_close(session.run("y:0", {"x:0": inputs}), inputs[:, :1], scale=10)


@pytest.mark.parametrize("as_text", [False, True])
def test_a_concrete_functions_graph_is_written_and_read(tmp_path, as_text):
    w = tf.constant(random(300, 2))
    function = tf.function(lambda x: tf.cond(x[0, 0] > 0, lambda: x @ w, lambda: x[:, :2]))
    graph = function.get_concrete_function(tf.TensorSpec([None, 300])).graph
    data = Path(tf.io.write_graph(graph, tmp_path, "graph", as_text)).read_bytes()
    with v1.Session(graph=tf.Graph()) as session:
        tf.import_graph_def(parsed(data) if as_text else v1.GraphDef.FromString(data), name="")
        found = [session.run("Identity:0", {"x:0": np.full((1, 300), sign)}) for sign in (1, -1)]
    assert_close(found, [function(tf.fill((1, 300), sign)) for sign in (1.0, -1.0)])


def test_sparse_results_come_back_as_their_parts(session):
    text = v1.placeholder(tf.string, [None])
    found = session.run(tf.strings.split(text).to_sparse(), {text: ["a b", "c"]})
    assert (found.values.tolist(), found.dense_shape.tolist()) == ([b"a", b"b", b"c"], [2, 2])


def test_each_session_starts_a_seeded_stream_again():
    with tf.Graph().as_default() as graph:
        noise = tf.random.uniform([3], seed=1)
    first, second = (
        [session.run(noise).tolist() for _ in range(2)]
        for session in (v1.Session(graph=graph), v1.Session(graph=graph))
    )
    assert first == second and first[0] != first[1]


def test_a_frozen_function_keeps_the_values_that_its_variables_had(tmp_path):
    w = tf.Variable(3.0)

    @tf.function(input_signature=[tf.TensorSpec([])])
    def grown(x):
        while x < 10:
            x = x * w if x > 1 else x + w
        return x

    frozen = convert_variables_to_constants_v2(grown.get_concrete_function())
    w.assign(100)
    path = tf.io.write_graph(frozen.graph, tmp_path, "frozen.pb", as_text=False)
    with v1.Session(graph=tf.Graph()) as session, v1.gfile.GFile(path, "rb") as file:
        tf.import_graph_def(v1.GraphDef.FromString(file.read()), name="")
        (x,), (y,) = frozen.inputs, frozen.outputs
        assert session.run(y.name, {x.name: 1}) == 12
    assert frozen(tf.constant(1.0)) == [12]
    with pytest.raises(ValueError, match="changes a variable"):
        convert_variables_to_constants_v2(tf.function(lambda: w.assign(1)).get_concrete_function())


def test_a_sessions_graph_is_saved_for_serving(tmp_path):
    with v1.Session(graph=tf.Graph()) as session:
        x, w = v1.placeholder(tf.float32, [None]), tf.Variable(2.0, name="w")
        session.run(w.initializer)
        v1.saved_model.simple_save(session, tmp_path, {"x": x}, {"y": x * w})
    loaded = tf.saved_model.load(tmp_path)
    assert loaded.signatures["serving_default"](x=[3.0])["y"] == [6]
    assert [(w.name, w.trainable) for w in loaded.variables] == [("w:0", True)]
    assert loaded.prune(x.name, "w/ReadVariableOp:0")([1.0]) == 2


@pytest.mark.parametrize(("taken", "name"), [("import2", "import/x"), ("import", "import_1/x")])
def test_an_imports_scope_is_numbered_only_if_it_is_taken(session, taken, name):
    v1.placeholder(tf.float32, name=taken)
    assert tf.import_graph_def(parsed(), return_elements=["x"])[0].name == name


def test_a_metagraphs_input_map_must_name_its_nodes(session):
    meta_graph = v1.MetaGraphDef(graph_def=parsed())
    with pytest.raises(ValueError, match="no node named 'typo'"):
        v1.train.import_meta_graph(meta_graph, input_map={"typo:0": tf.constant(1.0)})
    v1.train.import_meta_graph(meta_graph, input_map={"x:0": np.float32([[2, 3]])})
    assert session.run("square:0").tolist() == [[4, 9]]


def test_a_session_that_is_entered_again_gives_way_to_the_one_between(session):
    with v1.Session().as_default() as other:
        with session.as_default():
            pass
        assert v1.get_default_session() is other


def test_a_feeds_key_may_be_a_nested_tuple_of_tensors_and_names(session):
    a, b, c = (v1.placeholder(tf.float32, name=name) for name in "abc")
    assert session.run(a + b * c, {(a, ("b:0", c)): (1, (2, 3))}) == 7


def test_a_wrapped_function_takes_python_values_and_runs_only_what_it_returns():
    def accumulate(x, factor):
        total = tf.Variable(5.0)
        total.assign(0.0)
        return total.assign_add(factor * x)

    wrapped = v1.wrap_function(accumulate, [tf.TensorSpec([]), 2])
    assert [float(wrapped(1.0)), float(wrapped(1.0))] == [7, 9]


def test_a_variable_in_a_graph_has_the_parameters_of_an_eager_one(session):
    assert tf.Variable(1.0, True, True, None, "named").name == "named:0"
    reading, adding = tf.VariableSynchronization.ON_READ, tf.VariableAggregation.SUM
    total = tf.Variable(1.0, synchronization=reading, aggregation=adding)
    assert (total.trainable, total.synchronization, total.aggregation) == (False, reading, adding)
    session.run(total.initializer)
    assert session.run(total.assign_add(2.0, read_value=False)) is None
    assert session.run(total) == 3


def test_threads_that_first_use_a_resource_together_get_the_same_one():
    resources, both_inside = Resources(), threading.Barrier(2, timeout=60)

    def create():
        both_inside.wait()
        return object()

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: resources.shared("queue", create), range(2))
    assert first is second


def test_a_custom_gradient_leaves_no_variable_in_a_frozen_function():
    factor = tf.Variable(2.0)
    scale = tf.custom_gradient(lambda x: (x * factor, lambda g, variables: (g, [None])))
    trace = tf.function(lambda x: scale(x)).get_concrete_function(tf.TensorSpec([]))
    frozen = convert_variables_to_constants_v2(trace)
    assert len(frozen.inputs) == 1
    assert float(frozen(tf.constant(3.0))[0]) == 6


def test_a_graph_as_text_may_name_a_dtype_that_is_not_built(session):
    unused = "node { name: 'q' op: 'Placeholder' attr { key: 'dtype' value { type: DT_INT4 } } }"
    tf.import_graph_def(parsed(GRAPH + unused), name="")
    assert session.run("square:0", {"x:0": [[2, 3]]}).tolist() == [[4, 9]]


def test_a_stored_override_of_a_gradient_is_followed_or_refused():
    def gradient(name):
        label = f"attr {{ key: '_gradient_op_type' value {{ s: '{name}' }} }}"
        text = f"{GRAPH} node {{ name: 'whole' op: 'Round' input: 'square' {FLOAT} {label} }}"
        wrapped = v1.wrap_function(lambda: tf.import_graph_def(parsed(text), name=""), [])
        x = tf.constant([[1.25, 2.0]])
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = wrapped.prune("x:0", "whole:0")(x)
        assert_close(y, np.float32([[2, 4]]))
        return tape.gradient(y, x)

    assert_close(gradient("Identity"), np.float32([[2.5, 4]]))
    with pytest.raises(LookupError, match="overridden by 'Guided'"):
        gradient("Guided")


def test_a_feed_that_overflows_names_its_tensor(session):
    count = v1.placeholder(tf.int32, name="count")
    with pytest.raises(TypeError, match="count:0 does not fit"):
        session.run(count, {count: 2**40})


def test_a_graph_has_one_global_step():
    graph, v1 = tf.Graph(), tf.compat.v1
    assert v1.train.get_global_step(graph) is None
    step = v1.train.get_or_create_global_step(graph)
    with graph.as_default(), v1.Session() as session:
        assert v1.train.get_or_create_global_step() is step
        assert (step.name, step.dtype, v1.trainable_variables()) == ("global_step:0", tf.int64, [])
        session.run(v1.global_variables_initializer())
        assert session.run(v1.assign_add(step, 2)) == 2
