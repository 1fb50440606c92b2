"""`tf.cond` and `tf.while_loop`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from thalweg._autodiff.slices import Slices
from thalweg._core import dtypes, nest
from thalweg._core.context import state
from thalweg._core.convert import convert
from thalweg._core.dtypes import as_dtype
from thalweg._core.graph import Graph
from thalweg._core.registry import apply, raw
from thalweg._core.shapes import TensorShape, as_dims
from thalweg._core.tensor import Spec, Tensor, TensorLike, spec_of
from thalweg._ops import control
from thalweg._tracing.specs import (
    CompositeTensor,
    TensorSpec,
    TypeSpec,
    as_value,
    components,
    with_components,
)


class LoopOptions(NamedTuple):
    maximum_iterations: Any = None
    shape_invariants: Sequence[tuple[Any, Any]] = ()


def _as_condition(value: Any) -> Tensor:
    condition = convert(value)
    if not condition.dtype.is_bool:
        raise TypeError(f"A condition must have dtype bool, but has {condition.dtype.name}.")
    if condition.shape.num_elements() not in (None, 1):
        raise ValueError(f"A condition must be a scalar, but has shape {condition.shape}.")
    return condition


def _check_alike(first: Any, second: Any, what: str) -> None:
    """Two values that one tensor must be able to stand for."""
    kinds = [Tensor if isinstance(value, Tensor) else type(value) for value in (first, second)]
    if kinds[0] is not kinds[1]:
        raise TypeError(f"{what} must be of one type, but are {first!r} and {second!r}.")
    for one, other in zip(components(first), components(second), strict=True):
        if one.dtype is not other.dtype:
            raise TypeError(
                f"{what} must have one dtype, not {one.dtype.name} and {other.dtype.name}."
            )


def _in_common_form(rows: Slices, pair: Sequence[Any]) -> Any:
    """Slices become dense beside a tensor, and widen their indices beside other slices."""
    if not all(isinstance(other, Slices) for other in pair):
        return rows._dense()
    if pair[0].indices.dtype is pair[1].indices.dtype:
        return rows
    return type(rows)(rows.values, raw.Cast(rows.indices, DstT=dtypes.int64), rows.dense_shape)


def _either(first: Any, second: Any) -> Any:
    return first._merged(second) if isinstance(first, CompositeTensor) else first


class Branches:
    """Two traced functions, whose results are then paired up as the outputs of one `If`."""

    def __init__(self, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> None:
        self.graphs = Graph("cond_true"), Graph("cond_false")
        self.returned = []
        for graph, function in zip(self.graphs, (true_fn, false_fn), strict=True):
            with graph.as_default():
                self.returned.append(function())
        self._outputs: tuple[list[Tensor], list[Tensor]] = [], []

    def join(self, pairs: Iterable[tuple[Any, Any]], what: str) -> list[Any]:
        """Makes each pair of leaves an output, or none of them. Returns templates for them."""
        converted = [self._converted(pair) for pair in pairs]
        for first, second in converted:
            _check_alike(first, second, what)
        for side, outputs in enumerate(self._outputs):
            outputs += components([pair[side] for pair in converted])
        return [_either(*pair) for pair in converted]

    def _converted(self, pair: tuple[Any, Any]) -> list[Any]:
        """A Python number takes the dtype of the other branch's tensor."""
        tensors: list[Any] = [leaf for leaf in pair if isinstance(leaf, TensorLike)]
        values = []
        for graph, leaf in zip(self.graphs, pair, strict=True):
            with graph.as_default():
                value = as_value(leaf, as_dtype(tensors[0].dtype) if tensors else None)
                values.append(_in_common_form(value, pair) if isinstance(value, Slices) else value)
        return values

    def run(self, condition: Any) -> list[Tensor]:
        for graph, outputs in zip(self.graphs, self._outputs, strict=True):
            graph.finish(outputs)
        return apply(
            control.branch, *control.branch_arguments(_as_condition(condition), *self.graphs)
        )

    def merge(self, condition: Any) -> Any:
        """The result of whichever function `condition` chooses."""
        first, second = self.returned
        nest.assert_same_structure(first, second, check_types=False)
        pairs = zip(nest.flatten(first), nest.flatten(second), strict=True)
        template = nest.pack_sequence_as(first, self.join(pairs, "The branches' results"))
        return with_components(template, self.run(condition))


def unwrapped(result: Any) -> Any:
    return result[0] if isinstance(result, list | tuple) and len(result) == 1 else result


def cond(pred: Any, true_fn: Any = None, false_fn: Any = None, name: str | None = None) -> Any:
    """Returns `true_fn()` if `pred` holds, and otherwise `false_fn()`."""
    if not callable(true_fn) or not callable(false_fn):
        raise TypeError("`true_fn` and `false_fn` must both be callable.")
    return choose(pred, true_fn, false_fn)


def choose(condition: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    if state.context.is_eager:
        return true_fn() if condition else false_fn()
    return Branches(true_fn, false_fn).merge(condition)


def without_gradient(structure: Any) -> Any:
    return with_components(structure, list(map(raw.StopGradient, components(structure))))


def settled_body(body: control.Body, specs: list[Spec], names: Sequence[str]) -> Graph:
    """Traces `body` until its first results fit the `specs` of its parameters."""
    while True:
        graph = Graph.trace("while_body", body, specs)
        relaxed = list(map(_relaxed, specs, graph.outputs, names))
        if relaxed == specs:
            return graph
        specs = relaxed


def trace_loop(
    test: Callable[..., Any],
    body: Callable[..., Sequence[Any]],
    variables: Sequence[Any],
    invariants: Sequence[Any],
    names: Sequence[str],
) -> list[Any]:
    """Adds a `While` to the current graph. An invariant of None means the initial shape."""
    initial = [nest.map_structure(as_value, variable) for variable in variables]
    assumed = _stand_ins(initial, list(map(_declared, initial, invariants)))
    owners = [name for value, name in zip(initial, names, strict=True) for _ in components(value)]
    final: list[Any] = []

    def traced_body(*tensors: Tensor) -> list[Tensor]:
        results = body(*with_components(assumed, tensors))
        final[:] = map(_next_value, initial, results, names)
        return components(final)

    while True:
        described = zip(assumed, invariants, names, strict=True)
        specs = [spec for each in described for spec in _invariant_specs(*each)]
        body_graph = settled_body(traced_body, specs, owners)
        wider = _stand_ins(assumed, final)
        if all(map(operator.is_, nest.flatten(wider), nest.flatten(assumed))):
            break
        assumed = wider
    test_graph = Graph.trace(
        "while_cond",
        lambda *tensors: [_as_condition(test(*with_components(assumed, tensors)))],
        list(map(spec_of, body_graph.parameters)),
    )
    outputs = apply(
        control.loop, *control.loop_arguments(components(initial), test_graph, body_graph)
    )
    merged = map(_either, nest.flatten(final), nest.flatten(initial))
    return list(with_components(nest.fill(initial, merged), outputs))


def _declared(value: Any, invariant: Any) -> Any:
    """`value`, with an example of its declared type in place of each composite that has one."""
    if nest.is_nested(value) and nest.is_nested(invariant):
        return nest.like(
            value, list(map(_declared, nest.children(value), nest.children(invariant)))
        )
    is_declared = isinstance(value, CompositeTensor) and isinstance(invariant, TypeSpec)
    return invariant._example() if is_declared else value


def _stand_ins(before: list[Any], after: list[Any]) -> list[Any]:
    pairs = zip(nest.flatten(before), nest.flatten(after), strict=True)
    leaves = (old._stand_in(new) if isinstance(old, CompositeTensor) else old for old, new in pairs)
    return list(nest.fill(before, leaves))


def _invariant_specs(value: Any, invariant: Any, name: str) -> list[Spec]:
    leaves = nest.flatten(value)
    is_whole = invariant is None or not nest.is_nested(value)
    specs: list[Spec] = []
    for leaf, shape in zip(
        leaves, [invariant] * len(leaves) if is_whole else nest.flatten(invariant), strict=True
    ):
        if shape is None or not isinstance(leaf, Tensor):
            specs += map(spec_of, components(leaf))
            continue
        shape = shape.shape if isinstance(shape, TensorSpec) else TensorShape(shape)
        if not shape.is_compatible_with(leaf.shape):
            raise ValueError(
                f"{name} starts with shape {leaf.shape}, outside its invariant {shape}."
            )
        specs.append(Spec(leaf.dtype, as_dims(shape)))
    return specs


def _next_value(before: Any, after: Any, name: str) -> Any:
    nest.assert_same_structure(before, after, check_types=False)
    leaves = []
    for old, new in zip(nest.flatten(before), nest.flatten(after), strict=True):
        leaves.append(as_value(new, old.dtype if isinstance(old, Tensor) else None))
        _check_alike(old, leaves[-1], f"The values of {name} before and after an iteration")
    return nest.pack_sequence_as(before, leaves)


def _relaxed(spec: Spec, result: Tensor, name: str) -> Spec:
    """A shape that is merely less well known after an iteration is no error."""
    if not result.shape.is_compatible_with(TensorShape(spec.dims)):
        raise ValueError(
            f"{name} has shape {TensorShape(spec.dims)} before the loop, but {result.shape} after "
            "one iteration. Allow for that with `shape_invariants`, in tf.while_loop or "
            "tf.autograph.experimental.set_loop_options."
        )
    return control.either(spec, spec_of(result))


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    maximum_iterations: Any = None,
    name: str | None = None,
) -> Any:
    """Repeats `body` while `cond` holds. `parallel_iterations` and `swap_memory` are hints."""
    if not callable(cond) or not callable(body):
        raise TypeError("`cond` and `body` must both be callable.")
    is_sequence = isinstance(loop_vars, list | tuple)
    variables = list(loop_vars) if is_sequence else [loop_vars]

    def step(*values: Any) -> list[Any]:
        results = body(*values)
        is_bare = not isinstance(results, list | tuple) or (
            len(values) == 1 and nest.is_nested(values[0]) and len(results) != 1
        )
        listed = [results] if is_bare else list(results)
        if len(listed) != len(values):
            raise ValueError(
                f"The loop has {len(values)} variables, but its body returns {len(listed)}."
            )
        return listed

    if state.context.is_eager:
        trips = 0
        while (maximum_iterations is None or trips < maximum_iterations) and cond(*variables):
            variables = step(*variables)
            trips += 1
        variables = nest.map_structure(as_value, variables)
    else:
        given = shape_invariants if is_sequence else [shape_invariants]
        invariants = [None] * len(variables) if shape_invariants is None else list(given)
        if len(invariants) != len(variables):
            raise ValueError(
                f"The loop has {len(variables)} variables, but {len(invariants)} "
                "`shape_invariants`."
            )
        names = [f"loop variable {at}" for at in range(len(variables))]
        variables = limited_loop(cond, step, variables, invariants, names, maximum_iterations)
    if not back_prop:
        variables = without_gradient(variables)
    if not is_sequence:
        return variables[0]
    return (
        type(loop_vars)(*variables) if hasattr(loop_vars, "_fields") else type(loop_vars)(variables)
    )


def limited_loop(
    test: Callable[..., Any],
    body: Callable[..., Sequence[Any]],
    variables: Sequence[Any],
    invariants: Sequence[Any],
    names: Sequence[str],
    limit: Any,
) -> list[Any]:
    """`trace_loop`, with at most `limit` iterations unless that is None."""
    if limit is None:
        return trace_loop(test, body, variables, invariants, names)
    most = convert(limit, hint=dtypes.int32)
    return trace_loop(
        lambda trips, *values: (trips < most) & _as_condition(test(*values)),
        lambda trips, *values: [trips + 1, *body(*values)],
        [convert(0, most.dtype), *variables],
        [None, *invariants],
        ["the number of iterations", *names],
    )[1:]
