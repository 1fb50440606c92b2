"""The shapes of imported tensors, from applying their nodes in a graph that is thrown away."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from thalweg._core.context import eagerly
from thalweg._core.errors import NotBuiltError, OpError, PermissionDeniedError
from thalweg._core.graph import Graph
from thalweg._core.sizes import Dims
from thalweg._core.tensor import Spec, Tensor, spec_of
from thalweg._formats.op_signatures import signature_of
from thalweg._graphs.dataflow import in_groups
from thalweg._graphs.definitions import Body, Edge, Step, closure
from thalweg._graphs.evaluation import Run
from thalweg._graphs.operations import implementation
from thalweg._graphs.resources import Ref, Resources, as_tensor
from thalweg._graphs.survey import CONTROL_FLOW, Survey, role, writes_variable
from thalweg._ops.control import either
from thalweg._runtime.placement import is_portable

_UNKNOWABLE = (OpError, NotBuiltError)


def infer_behind(body: Body, edge: Edge, found: dict[Edge, Spec]) -> Dims | None:
    """`found` keeps what is learnt on the way, for later calls."""

    def tensor_at(at: Edge) -> Any:
        return body.nodes[at[0]][1].outputs[at[1]]

    def is_known(at: Edge) -> bool:
        return at in found or "_dims" in vars(tensor_at(at))

    def spec_at(at: Edge) -> Spec:
        tensor = tensor_at(at)
        if "_dims" in vars(tensor) and at not in found:
            return spec_of(tensor)._replace(value=tensor._value)
        return found.get(at, Spec(tensor.dtype, None))

    def behind(step: Step) -> list[str]:
        ahead = (at for at in step.inputs if role(body[at[0]]) != "NextIteration")
        return [at[0] for at in ahead if not is_known(at)]

    for _, steps in in_groups(closure(body, [edge[0]], behind), behind, lambda step: None):
        for step in steps:
            specs = _results(step, list(map(spec_at, step.inputs)))
            for at, tensor in enumerate(body.nodes[step.name][1].outputs):
                is_usable = at < len(specs) and specs[at].dtype is tensor.dtype
                found[step.name, at] = specs[at] if is_usable else Spec(tensor.dtype, None)
    return found[edge].dims


def _results(step: Step, inputs: Sequence[Spec]) -> list[Spec]:
    if role(step) == "Merge":
        return [functools.reduce(either, inputs)] if inputs else []
    if role(step) in CONTROL_FLOW or writes_variable(step):
        return [spec._replace(value=None) for spec in inputs[:1]] * 2
    try:
        return _applied(step, inputs)
    except _UNKNOWABLE:
        return []


def _applied(step: Step, inputs: Sequence[Spec]) -> list[Spec]:
    survey = Survey()
    survey.add([step])
    survey.check(step.library.place)
    with eagerly(), Graph("shapes").as_default() as graph:
        results = Run(Resources()).apply(step, list(map(graph.add_parameter, inputs)))
        return [_spec(as_tensor(x)) for x in results if isinstance(x, Tensor | Ref)]


def check_shapes(step: Step, inputs: Sequence[Spec]) -> None:
    """Raises what a plain op would, if its inputs are known well enough to tell."""
    is_plain = implementation(step.op) is not None and not step.functions and inputs
    if is_plain and all(x.dims is not None and is_portable(x.dtype) for x in inputs):
        signature = signature_of(step.op)
        if signature and not any(argument.is_reference for argument in signature.inputs):
            with suppress(NotBuiltError, PermissionDeniedError):
                _applied(step, inputs)


def _spec(tensor: Tensor) -> Spec:
    is_plain = tensor.dtype.is_integer or tensor.dtype.is_bool
    return spec_of(tensor)._replace(value=tensor._value if is_plain else None)
