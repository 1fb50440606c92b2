"""Graphs for TensorBoard's page of them."""

from __future__ import annotations

import warnings
from typing import Any

from thalweg._api.exports import export
from thalweg._api.profiler import start as start_profiler
from thalweg._api.profiler import stop as stop_profiler
from thalweg._api.summaries.kinds import metadata_for
from thalweg._api.summaries.writers import current, should_record_summaries, summary_scope, write
from thalweg._core.context import state
from thalweg._core.errors import NotBuiltError
from thalweg._core.graph import Graph
from thalweg._core.registry import raw
from thalweg._formats import messages
from thalweg._formats.op_signatures import set_attr
from thalweg._graphs.graph_defs import as_graph_def
from thalweg._graphs.writer import new_graph_def
from thalweg._tracing.function import CALL_WATCHERS


def _outline(graph: Graph) -> Any:
    """Only the nodes, edges and shapes, which is enough to draw."""
    proto = new_graph_def()
    inputs: Any = graph.inputs
    nodes: list[Any] = [*(x.op for x in inputs), *graph.nodes]
    for node in dict.fromkeys(nodes):
        edges = [f"{x.op.name}:{x.value_index}" for x in node.inputs]
        written = proto.node.add(name=node.name, op=node.type, input=edges)
        set_attr(written, "_output_shapes", [x.shape for x in node.outputs], "list(shape)")
    return proto


def drawable(graph_data: Any) -> Any:
    """A GraphDef, even of a graph that could not be saved because it calls Python."""
    if isinstance(graph_data, Graph):
        try:
            return as_graph_def(graph_data)
        except NotBuiltError:
            return _outline(graph_data)
    if type(graph_data).__name__ != "GraphDef":
        raise ValueError(f"Expected a tf.Graph or a GraphDef, but got {graph_data!r}.")
    return graph_data


def _require_eager(function: str) -> None:
    if not state.context.is_eager:
        raise ValueError(f"tf.summary.{function} must be called eagerly, outside any tf.function.")


@export("summary.graph")
def graph(graph_data: Any) -> bool:
    """Writes a graph, such as a concrete function's. Returns whether anything was written."""
    _require_eager("graph")
    if not should_record_summaries():
        return False
    raw.WriteGraphSummary(current.writer, 0, messages.serialize(drawable(graph_data)))
    return True


class _Trace:
    """The functions that were called since `trace_on`, each once."""

    def __init__(self, *, keeps_graphs: bool, has_profiler: bool) -> None:
        self.keeps_graphs, self.has_profiler = keeps_graphs, has_profiler
        self.graphs: dict[Graph, None] = {}

    def __call__(self, called: Graph) -> None:
        if self.keeps_graphs:
            self.graphs[called] = None


def _running() -> _Trace | None:
    return next((each for each in CALL_WATCHERS if isinstance(each, _Trace)), None)


@export("summary.trace_on")
def trace_on(graph: bool = True, profiler: bool = False, profiler_outdir: Any = None) -> None:
    """Starts to collect the graphs of the functions that are called, and perhaps to time them."""
    _require_eager("trace_on")
    if _running() is not None:
        warnings.warn("A trace is already on, and stays as it is.", stacklevel=3)
        return
    if profiler and profiler_outdir is None:
        warnings.warn("Nothing is profiled without a `profiler_outdir`.", stacklevel=3)
    elif profiler:
        start_profiler(profiler_outdir)
    has_profiler = profiler and profiler_outdir is not None
    CALL_WATCHERS.append(_Trace(keeps_graphs=graph, has_profiler=has_profiler))


@export("summary.trace_off")
def trace_off() -> None:
    if trace := _running():
        CALL_WATCHERS.remove(trace)
        if trace.has_profiler:
            stop_profiler()


@export("summary.trace_export")
def trace_export(name: str, step: Any = None, profiler_outdir: Any = None) -> None:
    """Writes what was collected with the default writer, and ends the trace."""
    _require_eager("trace_export")
    if (trace := _running()) is None:
        raise ValueError("No trace is on. Call tf.summary.trace_on first.")
    if profiler_outdir is not None and not trace.has_profiler:
        warnings.warn("`profiler_outdir` takes effect only in trace_on.", stacklevel=3)

    def serialized() -> bytes:
        graphs = [{"pre_optimization_graph": drawable(each)} for each in trace.graphs]
        return messages.serialize(messages.RunMetadata(function_graphs=graphs))

    if trace.keeps_graphs:
        with summary_scope(name, "graph_run_metadata_graph_summary") as (tag, _):
            write(tag, serialized, step, metadata_for("graph_run_metadata_graph", content=b"1"))
    trace_off()
