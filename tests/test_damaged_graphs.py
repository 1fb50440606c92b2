"""A file may hold anything at all. It gets a quick error of TensorFlow's, or else it runs."""

import random
import shutil
from pathlib import Path

import pytest
import tensorflow as tf
from helpers import run_python

from thalweg._formats import messages

v1 = tf.compat.v1
FIXTURES = Path(__file__).with_name("fixtures")
FLOAT = {"T": {"type": 1}}
REFUSALS = (tf.errors.OpError, NotImplementedError)
ROUNDS = 40


def fields_of(message):
    for field, value in message.ListFields():
        if field.message_type is None:
            yield message, field
        elif field.message_type.GetOptions().map_entry:
            for key in sorted(value):
                yield from fields_of(value[key]) if hasattr(value[key], "ListFields") else ()
        else:
            for item in value if hasattr(value, "add") else [value]:
                yield from fields_of(item)


def mutate(message, source):
    """Drops one field, or gives it the value of another of its kind, or an extreme one."""
    fields = list(fields_of(message))
    owner, field = source.choice(fields)
    other = source.choice([each for each, its_field in fields if its_field is field])
    value = getattr(other, field.name)
    if type(value) is int and source.random() < 0.5:
        value = source.choice([1, 7, 2**31 - 1] if "dtype" in field.name else [-2, 3, 2**31 - 1])
    value = value[:] if hasattr(value, "extend") else value
    owner.ClearField(field.name)
    if source.random() < 0.8 and not (value == -2 and field.type == field.TYPE_UINT32):
        owner.MergeFrom(type(owner)(**{field.name: value}))


def run_graph(nodes, fetch, functions=()):
    with v1.Session(graph=tf.Graph()) as session:
        tf.import_graph_def(v1.GraphDef(node=nodes, library={"function": functions}), name="")
        return session.run(fetch)


def constant(name="one", shape=(), **fields):
    dims = [{"size": size} for size in shape]
    tensor = {"dtype": 1, "tensor_shape": {"dim": dims}, "float_val": [1.0]} | fields
    attrs = {"dtype": {"type": 1}, "value": {"tensor": tensor}}
    return messages.NodeDef(name=name, op="Const", attr=attrs)


@pytest.mark.parametrize("name", ["loop_and_table", "polymorphic", "convolutional"])
def test_a_mutated_model_loads_or_raises_an_error_of_tensorflows(name, tmp_path):
    folder, source = tmp_path / name, random.Random(name)
    shutil.copytree(FIXTURES / "thalweg-0.1" / name, folder)
    whole, refused = (folder / "saved_model.pb").read_bytes(), 0
    for _ in range(ROUNDS):
        model = messages.SavedModel.FromString(whole)
        mutate(model, source)
        (folder / "saved_model.pb").write_bytes(model.SerializeToString())
        try:
            loaded = tf.saved_model.load(folder)
            traces = tf.nest.flatten(dict(getattr(loaded, "signatures", None) or {}))
            assert all(trace.graph for trace in traces if hasattr(type(trace), "graph"))
        except REFUSALS:
            refused += 1
    assert 0 < refused < ROUNDS


def test_a_mutated_version_1_graph_is_traced_or_raises_an_error_of_tensorflows():
    source, refused = random.Random(0), 0
    prefix = FIXTURES / "tensorflow" / "version_1" / "model"
    for _ in range(ROUNDS):
        graph_def = messages.read(messages.MetaGraphDef, f"{prefix}.meta").graph_def
        kept = [node for node in graph_def.node if node.op in ("Merge", "Switch", "Enter", "Exit")]
        source.choice(kept).input[-1] = source.choice(kept).input[0]
        try:
            wrapped = v1.wrap_function(lambda g=graph_def: tf.import_graph_def(g, name=""), [])
            assert wrapped.prune(["x:0", "n:0"], ["chosen:0", "triangle:0", "grown:0"]).graph
        except REFUSALS:
            refused += 1
    assert 0 < refused < ROUNDS


def test_a_file_cut_anywhere_is_named_as_damaged(tmp_path):
    whole = (FIXTURES / "tensorflow" / "polymorphic" / "saved_model.pb").read_bytes()
    for length in (0, 1, 2, 3, 100, len(whole) // 2, len(whole) - 1):
        (tmp_path / "saved_model.pb").write_bytes(whole[:length])
        with pytest.raises(tf.errors.DataLossError, match=r"saved_model\.pb"):
            tf.saved_model.load(tmp_path)


@pytest.mark.parametrize(
    "node, reason",
    [
        (constant(shape=[1 << 20, 1 << 20]), "limit of 2 GB"),
        (constant(shape=[1] * 100), "100 dimensions"),
        (constant(shape=[5], tensor_content=b"1234"), "4 bytes"),
    ],
)
def test_a_constant_that_claims_too_much_is_refused(node, reason):
    with pytest.raises(tf.errors.DataLossError, match=reason):
        run_graph([node], "one:0")


def calls(name, *callees):
    nodes = [{"name": f"n{at}", "op": op, "input": ["x"]} for at, op in enumerate(callees)]
    signature = {"name": name, "input_arg": [{"name": "x", "type": 1}]}
    return {"signature": signature, "node_def": nodes}


@pytest.mark.parametrize(
    "functions, reason",
    [
        ([calls("f0", "f0")], "calls itself"),
        ([*(calls(f"f{n}", f"f{n + 1}", f"f{n + 1}") for n in range(35)), calls("f35")], "add up"),
    ],
)
def test_calls_without_end_are_refused(functions, reason):
    with pytest.raises(tf.errors.DataLossError, match=reason):
        run_graph([constant(), {"name": "y", "op": "f0", "input": ["one"]}], "y", functions)


def test_a_cycle_is_refused():
    pairs = ["ab", "ba"]
    nodes = [messages.NodeDef(name=x, op="Neg", input=[y], attr=FLOAT) for x, y in pairs]
    with pytest.raises(tf.errors.DataLossError, match="cycle"):
        run_graph(nodes, "a:0")


def test_a_long_chain_needs_no_deep_recursion():
    names = ["one", *(f"n{at}" for at in range(3001))]
    pairs = zip(names[1:], names, strict=False)
    nodes = [messages.NodeDef(name=x, op="Neg", input=[y], attr=FLOAT) for x, y in pairs]
    assert run_graph([constant(), *nodes], "n3000:0") == -1


def test_deep_nesting_and_huge_variables_are_refused_under_a_memory_cap(tmp_path):
    (tmp_path / "saved_model.pbtxt").write_text(
        "meta_graphs { graph_def { node { " + "attr { key: 'f' value { func { " * 5000
    )
    run_python(f"""
        import resource, pytest, thalweg as tf
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        with pytest.raises(tf.errors.DataLossError, match="nested too deeply"):
            tf.saved_model.load({str(tmp_path)!r})
        attrs = {{"dtype": {{"type": 1}}, "shape": {{"shape": {{"dim": [{{"size": 1 << 50}}]}}}}}}
        node = {{"name": "v", "op": "VariableV2", "attr": attrs}}
        tf.import_graph_def(tf.compat.v1.GraphDef(node=[node]), name="")
        with pytest.raises(tf.errors.DataLossError, match="limit"):
            tf.compat.v1.Session().run("v:0")
    """)


def test_a_function_cannot_hide_what_it_does_under_the_name_of_an_op(tmp_path):
    path = constant("path", dtype=7, float_val=[], string_val=[bytes(tmp_path / "written")])
    write = messages.NodeDef(name="write", op="WriteFile", input=["path:output:0"] * 2)
    function = messages.FunctionDef(signature={"name": "Abort"}, node_def=[path, write])
    with pytest.raises(tf.errors.DataLossError, match="'Abort' has the name of an op"):
        run_graph([messages.NodeDef(name="call", op="Abort")], "call", [function])
    assert not (tmp_path / "written").exists()
