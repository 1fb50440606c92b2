"""Ops that hold graphs: calls, branches and loops.

The graphs of one op take the same inputs, and capture nothing further.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from thalweg._core.context import state
from thalweg._core.dtypes import BOOLEAN
from thalweg._core.errors import invalid
from thalweg._core.graph import Graph, share_captures
from thalweg._core.registry import host
from thalweg._core.shapes import TensorShape, as_dims
from thalweg._core.sizes import product, show
from thalweg._core.tensor import Spec, Tensor, dims, spec_of

Body = Callable[..., Sequence[Tensor]]
_INPUTS: dict[str, Any] = {"many": "inputs", "own": {"inputs": None, "condition": BOOLEAN}}


def _results_of(name: str) -> Callable[[dict[str, Any]], int]:
    return lambda attrs: len(attrs[name].outputs)


def _truth(condition: Tensor) -> bool:
    if product(dims(condition)) != 1:
        raise invalid(f"a condition must be a scalar, but has shape {show(dims(condition))}.")
    return bool(condition)


def either(first: Spec, second: Spec) -> Spec:
    """What is known of a tensor that may be one or the other."""
    shape = TensorShape(first.dims).most_specific_compatible_shape(TensorShape(second.dims))
    content = first.content and second.content and either(first.content, second.content)
    return Spec(first.dtype, as_dims(shape), None, content)


@host("StatefulPartitionedCall", count=_results_of("f"), **_INPUTS)
def call(inputs: list[Tensor], *, f: Graph) -> list[Tensor]:
    return state.context.call(f, inputs)


call.shape(lambda inputs, f: [spec_of(output) for output in f.outputs])


@host("If", count=_results_of("then_branch"), **_INPUTS)
def branch(
    condition: Tensor, inputs: list[Tensor], *, then_branch: Graph, else_branch: Graph
) -> list[Tensor]:
    return state.context.call(then_branch if _truth(condition) else else_branch, inputs)


@branch.shape
def _branch_specs(
    condition: Tensor, inputs: list[Tensor], *, then_branch: Graph, else_branch: Graph
) -> list[Spec]:
    pairs = zip(then_branch.outputs, else_branch.outputs, strict=True)
    return [either(spec_of(first), spec_of(second)) for first, second in pairs]


@host("While", count=_results_of("body"), **_INPUTS)
def loop(inputs: list[Tensor], *, cond: Graph, body: Graph) -> list[Tensor]:
    """The body gives new values for the first inputs. The rest stay as they are."""
    carried, fixed = inputs[: len(body.outputs)], inputs[len(body.outputs) :]
    while _truth(state.context.call(cond, carried + fixed)[0]):
        carried = state.context.call(body, carried + fixed)
    return carried


@loop.shape
def _loop_specs(inputs: list[Tensor], *, cond: Graph, body: Graph) -> list[Spec]:
    return [spec_of(tensor) for tensor in body.inputs[: len(body.outputs)]]


def branch_arguments(condition: Tensor, *branches: Graph) -> tuple[list[Tensor], dict[str, Graph]]:
    """The inputs and attributes of an `If`, from two graphs with no parameters."""
    attrs = {"then_branch": branches[0], "else_branch": branches[1]}
    return [condition, *share_captures(*branches)], attrs


def loop_arguments(
    initial: Sequence[Tensor], cond: Graph, body: Graph
) -> tuple[list[Tensor], dict[str, Graph]]:
    """The inputs and attributes of a `While`, from graphs whose parameters are its variables."""
    return [*initial, *share_captures(cond, body)], {"cond": cond, "body": body}
