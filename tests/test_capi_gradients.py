"""TF_AddGradients on the ops' cases, through the functions that the library's entry points call."""

import os

import pytest
from helpers import assert_close
from op_cases import weighted_total
from test_ops import CASES

import thalweg as tf
from thalweg._capi import gradients, graphs, importing, sessions
from thalweg._capi.foreign import ffi

STORABLE = [name for name in CASES if "py_function" not in name]
NAMES = STORABLE[:: 1 if os.environ.get("ALL_CASES") else 9]


def gradients_in_c(graph_def, feeds, wanted):
    """The placeholders lose their shapes, as those of C programs often have none."""
    for node in graph_def.node:
        node.attr.pop("_output_shapes", None)
        if node.op == "Placeholder":
            del node.attr["shape"]
    graph = graphs.Graph()
    nodes = importing.add_graph_def(graph, graph_def, importing.Options())
    sources, results = [nodes[name].outputs[0] for name in wanted], ffi.new("TF_Output[]", 20)
    gradients.add_gradients(graph, None, nodes["Identity"].outputs, sources, None, results)
    edges = tuple(graphs.output_of(each).edge for each in results[0 : len(wanted)])
    return sessions.Session(graph, None).values({(k, 0): v for k, v in feeds.items()}, edges, ())


@pytest.mark.parametrize("name", NAMES)
def test_it_gives_what_a_tape_does(name):
    function, *arrays = CASES[name]
    tensors = list(map(tf.constant, arrays))
    total = tf.function(lambda *xs: weighted_total(tf.nest.flatten(function(*xs))))
    trace = total.get_concrete_function(*tensors)
    feeds = {x.op.name: tensor for x, tensor in zip(trace.graph.parameters, tensors, strict=True)}
    inexact = {key: x for key, x in feeds.items() if x.dtype.is_floating or x.dtype.is_complex}
    with tf.GradientTape() as tape:
        tape.watch(inexact)
        value = total(*tensors)
    expected = {key: g for key, g in tape.gradient(value, inexact).items() if g is not None}
    if expected:
        found = gradients_in_c(trace.graph.as_graph_def(), feeds, list(expected))
        assert_close(found, list(map(tf.convert_to_tensor, expected.values())))


def test_what_cannot_be_differentiated_is_refused():
    def refusal(function):
        trace = tf.function(function).get_concrete_function(tf.TensorSpec([2]))
        gradients_in_c(trace.graph.as_graph_def(), {"x": tf.ones([2])}, ["x"])

    with pytest.raises(tf.errors.InvalidArgumentError, match="unreachable"):
        refusal(lambda x: tf.cast(tf.argmax(x), "float32"))
    with pytest.raises(NotImplementedError, match="random numbers"):
        refusal(lambda x: tf.cond(x[0] > 0, lambda: x * tf.random.normal([2]), lambda: x))
