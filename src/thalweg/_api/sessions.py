"""The part of `tf.compat.v1` that builds and runs graphs."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from typing import Any

from thalweg._api.exports import EXPORTS, export, export_all
from thalweg._core.context import eagerly, state
from thalweg._core.convert import convert
from thalweg._core.dtypes import as_dtype, float32, int64
from thalweg._core.errors import refuse
from thalweg._core.graph import Graph
from thalweg._core.shapes import TensorShape, as_dims
from thalweg._core.tensor import Spec, Tensor
from thalweg._formats import messages
from thalweg._formats.files import local_path
from thalweg._graphs import freezing, graph_defs, meta_graphs, open_graph, session, wrapping
from thalweg._graphs.open_graph import OpenGraph, default_graph
from thalweg._graphs.variables import GLOBAL, LOCAL, TRAINABLE
from thalweg._state.names import name_scope, scoped_name
from thalweg._state.variables import Variable

for _name in """
    AttrValue ConfigProto GPUOptions GraphDef MetaGraphDef NameAttrList NodeDef TensorInfo
    """.split():
    export(f"compat.v1.{_name}")(getattr(messages, _name))
export("Graph")(OpenGraph)
export("import_graph_def", "graph_util.import_graph_def")(graph_defs.import_graph_def)
export_all(
    {
        "compat.v1.InteractiveSession": session.InteractiveSession,
        "compat.v1.Session": session.Session,
        "compat.v1.SparseTensorValue": session.SparseTensorValue,
        "compat.v1.get_default_graph": default_graph,
        "compat.v1.reset_default_graph": open_graph.reset_default_graph,
        "compat.v1.train.export_meta_graph": meta_graphs.export_meta_graph,
        "compat.v1.wrap_function": wrapping.WrappedFunction,
        "python.framework.convert_to_constants.convert_variables_to_constants_v2": (
            freezing.convert_variables_to_constants_v2
        ),
        "core.framework.graph_pb2.GraphDef": messages.GraphDef,
        "core.protobuf.meta_graph_pb2.MetaGraphDef": messages.MetaGraphDef,
        "core.protobuf.saved_model_pb2.SavedModel": messages.SavedModel,
    }
)


@export("compat.v1.GraphKeys")
class GraphKeys:
    GLOBAL_VARIABLES, LOCAL_VARIABLES, TRAINABLE_VARIABLES = GLOBAL, LOCAL, TRAINABLE
    GLOBAL_STEP = "global_step"
    INIT_OP = "init_op"
    LOSSES = "losses"
    MODEL_VARIABLES = "model_variables"
    MOVING_AVERAGE_VARIABLES = "moving_average_variables"
    REGULARIZATION_LOSSES = "regularization_losses"
    SUMMARIES = "summaries"
    TABLE_INITIALIZERS = "table_initializer"
    TRAIN_OP = "train_op"
    UPDATE_OPS = "update_ops"


@export("compat.v1.disable_eager_execution")
def disable_eager_execution() -> None:
    """From now on, this thread's ops go into the default graph."""
    state.context = default_graph()


@export("compat.v1.disable_v2_behavior")
def disable_v2_behavior() -> None:
    """Ops go into the default graph. Shapes, variables and loops stay those of version 2."""
    disable_eager_execution()


@export(
    *(
        f"compat.v1.{verb}_{feature}"
        for verb in ("enable", "disable")
        for feature in ("control_flow_v2", "resource_variables")
    )
)
def choose_form() -> None:
    """A hint. It changes no result, and a graph built here always has version 2's forms."""


@export("compat.v1.enable_eager_execution")
def enable_eager_execution(
    config: Any = None, device_policy: Any = None, execution_mode: Any = None
) -> None:
    options = {"config": config, "device_policy": device_policy, "execution_mode": execution_mode}
    refuse("tf.compat.v1.enable_eager_execution", **options)
    with eagerly():
        eager = state.context
    if state.context.is_open:
        state.context = eager


@export("compat.v1.get_default_session")
def get_default_session() -> Any:
    return open_graph.defaults.sessions[-1] if open_graph.defaults.sessions else None


@export("compat.v1.placeholder")
def placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> Tensor:
    graph: Any = state.context
    if not isinstance(graph, Graph):
        raise RuntimeError("tf.placeholder() is not compatible with eager execution.")
    spec = Spec(as_dtype(dtype), as_dims(shape))
    return graph.placeholder(spec, name) if graph.is_open else graph.add_parameter(spec)  # type: ignore[call-arg]


@export("compat.v1.placeholder_with_default")
def placeholder_with_default(input: Any, shape: Any, name: str | None = None) -> Tensor:
    graph: Any = state.context
    value = convert(input)
    if not graph.is_open:
        return value
    attrs = {"dtype": value.dtype, "shape": TensorShape(shape)}
    return graph.store("PlaceholderWithDefault", [value], name, **attrs).outputs[0]


@export("compat.v1.add_to_collection")
def add_to_collection(name: str, value: Any) -> None:
    default_graph().add_to_collection(name, value)


@export("compat.v1.get_collection")
def get_collection(key: str, scope: str | None = None) -> list[Any]:
    return default_graph().get_collection(key, scope)


@export("compat.v1.get_collection_ref")
def get_collection_ref(key: str) -> list[Any]:
    return default_graph().get_collection_ref(key)


@export("compat.v1.variables_initializer")
def variables_initializer(var_list: Any, name: str = "init") -> Any:
    return EXPORTS["group"]([variable.initializer for variable in var_list], name=name)


@export("compat.v1.tables_initializer")
def tables_initializer(name: str = "init_all_tables") -> Any:
    """A table that the program made is full already. Imported ones are filled by this."""
    return EXPORTS["group"](get_collection(GraphKeys.TABLE_INITIALIZERS), name=name)


def _export_collection(kind: str, key: str) -> None:
    def variables(scope: str | None = None) -> list[Any]:
        return get_collection(key, scope)

    export(f"compat.v1.{kind}_variables")(variables)
    if key != TRAINABLE:
        export(f"compat.v1.{kind}_variables_initializer")(
            lambda: variables_initializer(variables())
        )


for _kind, _key in {"global": GLOBAL, "local": LOCAL, "trainable": TRAINABLE}.items():
    _export_collection(_kind, _key)


@export("compat.v1.get_variable")
def get_variable(
    name: str,
    shape: Any = None,
    dtype: Any = None,
    initializer: Callable[..., Any] | Any = None,
    *,
    trainable: bool | None = None,
    use_resource: bool | None = None,
    **unbuilt: Any,
) -> Variable:
    """Always makes a new resource variable: there are no variable scopes to find one in."""
    refuse("tf.compat.v1.get_variable", **unbuilt)
    if state.context.is_open and scoped_name(name) in default_graph().body.nodes:
        raise ValueError(f"Variable {scoped_name(name)} already exists.")
    if initializer is None:
        initializer = (
            _glorot_uniform if as_dtype(dtype or float32).is_floating else EXPORTS["zeros"]
        )
    if isinstance(initializer, type):
        initializer = initializer()
    if shape is not None and not callable(initializer):
        raise ValueError("`shape` cannot be given with an `initializer` that is a value.")
    if callable(initializer):
        dtype = as_dtype(dtype or float32)
        initializer = initializer(list(TensorShape(shape)), dtype=dtype)
    return Variable(initializer, trainable=trainable, name=name, dtype=dtype)


@export("compat.v1.train.get_global_step")
def get_global_step(graph: Any = None) -> Any:
    graph = graph or default_graph()
    counters = graph.get_collection(GraphKeys.GLOBAL_STEP)
    named = (x for x in graph.get_collection(GLOBAL) if x.name == "global_step:0")
    return counters[0] if counters else next(named, None)


@export("compat.v1.train.get_or_create_global_step")
def get_or_create_global_step(graph: Any = None) -> Any:
    if graph is not None and graph is not default_graph():
        with graph.as_default():
            return get_or_create_global_step()
    if get_global_step() is None:
        with name_scope("") if state.context.is_open else eagerly():
            counter = Variable(0, trainable=False, name="global_step", dtype=int64)
        add_to_collection(GraphKeys.GLOBAL_STEP, counter)
    return get_global_step()


def _glorot_uniform(shape: list[int], dtype: Any) -> Tensor:
    fan_in, fan_out = ([1, 1, *shape] if len(shape) != 1 else shape * 2)[-2:]
    limit = math.sqrt(6 / max(math.prod(shape[:-2]) * (fan_in + fan_out), 1))
    return EXPORTS["random.uniform"](shape, -limit, limit, dtype)


@export("io.write_graph", "compat.v1.io.write_graph", "compat.v1.train.write_graph")
def write_graph(graph_or_graph_def: Any, logdir: Any, name: str, as_text: bool = True) -> str:
    is_graph = isinstance(graph_or_graph_def, Graph)
    graph_def = graph_or_graph_def.as_graph_def() if is_graph else graph_or_graph_def
    path = os.path.join(local_path(logdir), name)
    meta_graphs.write_message(graph_def, path, as_text=as_text)
    return path
