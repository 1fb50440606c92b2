"""Branches with several cases, and the ops that order effects."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

from thalweg._api.exports import export, export_all
from thalweg._core import dtypes
from thalweg._core.context import state
from thalweg._core.convert import convert
from thalweg._core.registry import raw
from thalweg._tracing import control_flow
from thalweg._tracing.specs import as_value

export_all({"cond": control_flow.cond, "while_loop": control_flow.while_loop})


def _first_that_holds(
    cases: Sequence[tuple[Any, Callable[[], Any]]], default: Callable[[], Any]
) -> Any:
    """Halves the cases, so that branches nest only as deep as the logarithm of their number."""
    if not cases:
        return default()
    middle = (len(cases) + 1) // 2
    early, late = cases[:middle], cases[middle:]
    return control_flow.choose(
        functools.reduce(raw.LogicalOr, (condition for condition, _ in early)),
        lambda: _first_that_holds(early[:-1], early[-1][1]),
        lambda: _first_that_holds(late, default),
    )


@export("case")
def case(
    pred_fn_pairs: Any,
    default: Any = None,
    exclusive: bool = False,
    strict: bool = False,
    name: Any = "case",
) -> Any:
    """Runs the first function whose condition holds. Without a `default`, one has to."""
    cases = [(convert(condition), function) for condition, function in pred_fn_pairs]
    if not all(condition.dtype.is_bool and callable(function) for condition, function in cases):
        raise TypeError("`pred_fn_pairs` must hold pairs of a boolean tensor and a callable.")
    if not cases and default is None:
        raise ValueError("tf.case needs at least one pair in `pred_fn_pairs`, or a `default`.")
    holding = sum(raw.Cast(condition, DstT=dtypes.int32) for condition, _ in cases)
    if exclusive:
        raw.Assert(holding <= 1, ["With exclusive=True, one condition may hold, not", holding])
    if default is None:
        raw.Assert(holding >= 1, ["None of the conditions holds, and there is no default."])
        default = cases.pop()[1]
    result = _first_that_holds(cases, default)
    return result if strict else control_flow.unwrapped(result)


@export("switch_case")
def switch_case(branch_index: Any, branch_fns: Any, default: Any = None, name: Any = None) -> Any:
    """Runs the branch with this index, or else `default`, or else the last one."""
    if not branch_fns:
        raise ValueError("tf.switch_case needs at least one function in `branch_fns`.")
    is_keyed = isinstance(branch_fns, dict) or not callable(branch_fns[0])
    table = dict(branch_fns if is_keyed else enumerate(branch_fns))
    if sorted(table) != list(range(len(branch_fns))):
        raise ValueError(f"The branches must be numbered from 0, but are {sorted(table)}.")
    index, fallback = convert(branch_index), default or table.pop(len(table) - 1)
    if not index.dtype.is_integer:
        raise TypeError(f"`branch_index` must be an integer, but has dtype {index.dtype.name}.")
    return _first_that_holds([(raw.Equal(index, at), table[at]) for at in sorted(table)], fallback)


# Only a `tf.Graph` needs these. Elsewhere effects always run, and in program order.


@export("control_dependencies")
def control_dependencies(control_inputs: Any) -> Any:
    graph: Any = state.context
    return graph.control_dependencies(control_inputs) if graph.is_open else contextlib.nullcontext()


@export("no_op")
def no_op(name: Any = None) -> Any:
    return group(name=name)


@export("group")
def group(*inputs: Any, name: Any = None) -> Any:
    graph: Any = state.context
    return graph.group(inputs, name) if graph.is_open else None


@export("tuple")
def as_tuple(tensors: Any, control_inputs: Any = None, name: Any = None) -> list[Any]:
    values = list(map(as_value, tensors))
    if not state.context.is_open:
        return values
    with control_dependencies([*values, *(control_inputs or ())]):
        return [value if value is None else raw.Identity(value) for value in values]
