"""Describes each stage of compiling a graph for one call."""

from __future__ import annotations

import copy
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from thalweg._core import dtypes, settings
from thalweg._core.graph import Graph, Node, subgraphs
from thalweg._core.program import Buffer, Jump, Sweep, launches_of
from thalweg._core.sizes import show
from thalweg._core.tensor import SymbolicTensor, Tensor, unwrap, wrap
from thalweg._runtime.cluster import Cluster
from thalweg._runtime.executor import Executor, executor_of


@dataclass(frozen=True, repr=False)
class Explanation:
    graph: str
    primitives: str
    kernels: str
    code: str

    def __repr__(self) -> str:
        return "\n\n".join(f"== {title} ==\n{text}" for title, text in vars(self).items())


def explain_graph(graph: Graph, inputs: Sequence[Tensor]) -> Explanation:
    executor = Executor(graph, sizes_vary=executor_of(graph).sizes_vary)
    copies = {id(x): _scratch_variable(x) for x in inputs if x.dtype is dtypes.resource}
    values = graph.bind([copies.get(id(tensor), tensor) for tensor in inputs])
    primitives: list[str] = []
    kernels: list[str] = []
    code: dict[str, int] = {}
    position = 0
    while position < len(executor.nodes):
        site = executor.site(position, settings.current())
        cluster = site.compile(values)
        if cluster.stop == position:
            primitives.append(f"on the host: {executor.nodes[position].name}")
            kernels.append(primitives[-1])
        else:
            primitives.append(cluster.primitives())
            kernels.extend(_commands(cluster, code))
        if cluster.stop == len(executor.nodes):
            break
        site.clusters = (cluster,)
        position = site.run(values)
    sources = (f"; kernel {number}\n{source}" for source, number in code.items())
    parts = _graph_lines(graph, ""), primitives, kernels, sources
    return Explanation(*map("\n".join, parts))


def _scratch_variable(handle: Tensor) -> Tensor:
    storage = unwrap(handle)
    with storage.lock:
        storage.is_shared = True
        return wrap(copy.copy(storage), dtypes.resource, handle._content)


def _graph_lines(graph: Graph, indent: str) -> Iterator[str]:
    def named(tensor: Tensor) -> str:
        assert isinstance(tensor, SymbolicTensor)
        return tensor.name.removesuffix(":0")

    def typed(tensors: Sequence[Tensor]) -> str:
        return ", ".join(f"{named(x)}: {x.dtype.name}{show(x._dims)}" for x in tensors)

    def details(node: Node) -> list[str]:
        if node.type == "Const":
            return [np.array2string(node._attrs["value"], threshold=8).replace("\n", "")]
        return [f"{k}={v!r}" for k, v in node._attrs.items() if not isinstance(v, Graph)]

    yield f"{indent}{graph.name}({typed(graph.inputs)})"
    for node in graph.live_nodes:
        target = f"{typed(node.outputs)} = " if node.outputs else ""
        arguments = ", ".join([*map(named, node.inputs), *details(node)])
        yield f"{indent}  {target}{node.type}({arguments})"
        for inner in subgraphs(node._attrs):
            yield from _graph_lines(inner, indent + "    ")
    yield f"{indent}  return {', '.join(map(named, graph.outputs))}"


def _commands(cluster: Cluster, code: dict[str, int]) -> Iterator[str]:
    """The cluster's program. Each kernel's source is added to `code`, with a number."""
    program = cluster.launcher.program
    groups = {
        "in": program.inputs,
        "out": program.outputs,
        "const": program.constants,
        "tmp": program.lifetimes,
    }
    names: dict[Buffer | None, str] = {
        buffer: f"{prefix}{at}"
        for prefix, group in groups.items()
        for at, buffer in enumerate(group)
    }
    for at, command in enumerate(program.commands):
        if isinstance(command, Jump):
            yield f"{at}: go to {command.target}" + (
                f" unless {names[command.unless]}" if command.unless else ""
            )
            continue
        if isinstance(command, Sweep):
            names |= {buffer: f"slice{number}" for number, buffer in enumerate(command.lifetimes)}
            yield f"{at}: for each of {command.slices} slices"
        for launch in launches_of(command):
            number = code.setdefault(cluster.launcher.kernels[launch].source, len(code))
            arguments = [*(names[buffer] for buffer in launch.buffers), *map(str, launch.sizes)]
            start = f"{at}:" if launch is command else " "
            yield f"{start} kernel {number} [{launch.label}] on {', '.join(arguments)}"
            yield textwrap.indent(str(launch.kernel), "    ")
