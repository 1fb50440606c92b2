"""Thalweg's own additions: looking into the compiler, and steering it."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export
from thalweg._core import settings
from thalweg._tracing.function import function

export("options")(settings.options)
export("statistics")(settings.statistics)


@export("explain")
def explain(fn: Any, *args: Any, **kwargs: Any) -> Any:
    """Shows how a call is compiled: its graph, its fused kernels and their code.

    Print the result, or its parts: `graph`, `primitives`, `kernels` and `code`. No variable
    changes. Host ops run, since the shapes after them may depend on their results.
    """
    from thalweg._runtime.explain import explain_graph

    traced = fn if hasattr(fn, "get_concrete_function") else function(fn)
    arguments = traced._arguments(args, kwargs)
    graph = traced._concrete(arguments).graph
    return explain_graph(graph, arguments.tensors + graph.captured)
