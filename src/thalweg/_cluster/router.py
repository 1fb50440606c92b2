"""Sends each op, and each part of a function, to the task where it belongs."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any

from thalweg._cluster import shards
from thalweg._cluster.partition import (
    CONTROL,
    HOME,
    SEVERAL,
    Place,
    Plan,
    Segment,
    partitioned,
    requests,
    task_for,
)
from thalweg._cluster.remote import (
    HANDLES,
    RemoteTensor,
    Task,
    new_variable,
    reference_in,
    task_at,
)
from thalweg._cluster.spec import ClusterSpec
from thalweg._core.cache import BoundedCache
from thalweg._core.context import eagerly, placed_on, state
from thalweg._core.dtypes import resource
from thalweg._core.errors import OpError, locate
from thalweg._core.graph import Graph, Node, Values, out_of_scope
from thalweg._core.registry import Op, apply, raw
from thalweg._core.source import user_source
from thalweg._core.tensor import (
    EagerTensor,
    SymbolicTensor,
    Tensor,
    constant_value,
    spec_of,
    unwrap,
)
from thalweg._ops import control
from thalweg._runtime import routing
from thalweg._runtime.borrowing import owned
from thalweg._runtime.executor import executor_of

_PLANS_PER_GRAPH = 16


def _task_of(value: Any) -> str:
    if reference := reference_in(value):
        return reference.task.name
    return SEVERAL if shards.shards_in(value) else HOME


def _places(inputs: Sequence[Tensor]) -> tuple[Place, ...]:
    numbers: dict[Any, int] = {}

    def place(tensor: Tensor) -> Place:
        if tensor.dtype is not resource:
            return Place(_task_of(tensor) if tensor.dtype in HANDLES else HOME)
        identity = getattr(unwrap(tensor), "key", None) or id(unwrap(tensor))
        return Place(_task_of(tensor), numbers.setdefault(identity, len(numbers)))

    return tuple(map(place, inputs))


def _derived(graph: Graph, key: Any, make: Callable[[], Any]) -> Any:
    known = graph.derived.setdefault(Router, BoundedCache(_PLANS_PER_GRAPH))
    return known.get(key) or known.put(key, make())


def _value(tensor: Tensor, values: Values) -> Tensor:
    array = constant_value(tensor)
    return values[id(tensor)] if array is None else EagerTensor(array, tensor.dtype)


class Router:
    def __init__(self) -> None:
        self.tasks: dict[str, Task] = {}
        self.own_name: str | None = None

    @property
    def task_names(self) -> Collection[str]:
        return self.tasks

    def _task(self, name: str, inputs: Sequence[Any]) -> Task:
        """A variable of an earlier cluster stays where it was, although its name is used again."""
        held = (reference.task for reference in map(reference_in, inputs) if reference)
        return next((task for task in held if task.name == name), None) or self.tasks[name]

    def new_storage(self, value: EagerTensor, variable: Any, *, trainable: bool) -> Any:
        with eagerly():
            reference = unwrap(new_variable(value, shape=variable.shape))
        reference.variable, reference.trainable = weakref.ref(variable), trainable
        return reference

    def execute(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor] | None:
        tasks = list(map(_task_of, inputs))
        if op in CONTROL or (state.task is None and tasks.count(HOME) == len(tasks)):
            return None
        for value in inputs:
            if isinstance(value, SymbolicTensor):
                raise out_of_scope(value)
        if op is raw.IdentityN:
            return [raw.Identity(tensor) for tensor in inputs[: attrs["N"]]]
        if tasks[:1] == [SEVERAL]:
            return self.run(
                _graph_of(op, inputs, attrs), [x for x in inputs if isinstance(x, Tensor)]
            )
        typed = [(getattr(x, "dtype", None), task) for x, task in zip(inputs, tasks, strict=True)]
        is_followed = bool(inputs) and type(inputs[0]) is RemoteTensor
        name = task_for(op, typed, attrs, state.task or HOME, tasks[0] if is_followed else None)
        if name == HOME:
            if state.task is None:
                return None
            with placed_on(None):
                return state.context.execute(op, inputs, attrs)
        device = state.device if name == state.task else None
        try:
            return self._task(name, inputs).begin(op, inputs, attrs, device)()
        except OpError as error:
            locate(error, error._op_name or "", state.source or user_source())
            raise

    def run(self, graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor] | None:
        places, default = _places(inputs), state.task or HOME
        tasks = tuple(place.task for place in places)
        is_home = requests(graph) | {default, *tasks} == {HOME}
        if is_home or graph.derived.get(Segment) == tasks:
            return None
        if SEVERAL in tasks and not shards.is_expanded(graph):
            found = list(map(shards.shards_in, inputs))
            layouts = tuple(each and each.layout for each in found)
            expansion = _derived(graph, layouts, lambda: shards.expanded(graph, found))
            handles = [handle for each in found if each for handle in each.handles]
            return self.run(expansion, [*inputs, *handles])
        plan = _derived(graph, (places, default), lambda: _planned(graph, places, default))
        values = dict(zip(map(id, graph.inputs), map(owned, inputs), strict=True))
        with eagerly():
            for stage in plan.stages:
                self._run_stage(stage, values)
        return [_value(tensor, values) for tensor in graph.outputs]

    def _run_stage(self, steps: Sequence[Segment | Node], values: Values) -> None:
        away = [step for step in steps if isinstance(step, Segment) and step.task != HOME]
        replies = [self._begin(segment, values) for segment in away]
        for step in steps:
            if isinstance(step, Node):
                with placed_on(step._device or state.device, step._task or state.task):
                    outputs = apply(step._op, [_value(x, values) for x in step.inputs], step._attrs)
                values.update(zip(map(id, step.outputs), outputs, strict=True))
            elif step.task == HOME:
                with placed_on(None if state.task else state.device):
                    outputs = executor_of(step.graph).run([values[id(x)] for x in step.sources])
                values.update(zip(map(id, step.results), outputs, strict=True))
        for segment, reply in zip(away, replies, strict=True):
            values.update(zip(map(id, segment.results), reply(), strict=True))

    def _begin(self, segment: Segment, values: Values) -> Callable[[], list[Tensor]]:
        inputs = [values[id(tensor)] for tensor in segment.sources]
        task, attrs = self._task(segment.task, inputs), {"f": segment.graph}
        device = state.device if segment.task == state.task else None
        return task.begin(control.call, inputs, attrs, device, segment.keeps)


def _planned(graph: Graph, places: Sequence[Place], default: str) -> Plan:
    plan = partitioned(graph, places, default)
    for step in (step for stage in plan.stages for step in stage if isinstance(step, Segment)):
        # With its handles where they are expected, a segment needs no further dividing.
        expected = (plan.tasks[id(x)] if x.dtype in HANDLES else HOME for x in step.sources)
        step.graph.derived[Segment] = tuple(expected)
    return plan


def _graph_of(op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> Graph:
    def body(*parameters: Tensor) -> list[Tensor]:
        remaining = iter(parameters)
        return apply(op, [next(remaining) if isinstance(x, Tensor) else x for x in inputs], attrs)

    return Graph.trace(op.name, body, [spec_of(x) for x in inputs if isinstance(x, Tensor)])


def connect(cluster: ClusterSpec, own_name: str | None = None) -> Router:
    """From now on `tf.device` knows the cluster's tasks."""
    router = routing.router = routing.router or Router()
    assert isinstance(router, Router)
    addresses = cluster._addresses().items()
    router.tasks |= {
        name: task_at(name, address) for name, address in addresses if name != own_name
    }
    router.own_name = own_name or router.own_name
    return router
