"""Applies a stored graph's nodes in the current context, which usually traces them."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from thalweg._autodiff.custom import with_gradient
from thalweg._core import dtypes, nest
from thalweg._core.context import attributed_to, state
from thalweg._core.convert import convert
from thalweg._core.errors import FailedPreconditionError, NotBuiltError, OpError, invalid, locate
from thalweg._core.graph import Node, replay_node
from thalweg._core.registry import raw
from thalweg._core.source import Source, user_source
from thalweg._core.tensor import Tensor, constant_value
from thalweg._formats.op_signatures import signature_of
from thalweg._graphs import dataflow
from thalweg._graphs.definitions import (
    Body,
    Edge,
    Library,
    Step,
    StoredFunction,
    closure,
    predecessors,
    trusting,
)
from thalweg._graphs.operations import apply_as, implementation
from thalweg._graphs.resources import Ref, Resources, as_tensor
from thalweg._graphs.structured import Escaped, joined, relaxing_loop
from thalweg._graphs.survey import Survey, role, roots
from thalweg._runtime.device_scopes import DeviceScope
from thalweg._tracing.control_flow import Branches

Values = MutableMapping[Edge, Any]
# For each step, the users of each of its outputs. None is a user further out.
_Users = dict[str, dict[Edge, set[Step | None]]]
_SETS_VARIABLE = ("Assign", "AssignVariableOp")
_LOOKS_AT_HANDLE = ("IsVariableInitialized", "VarIsInitializedOp", "Identity", "DisableCopyOnRead")


class Run:
    """One evaluation of a graph, with the functions that it calls.

    Attributes:
        assigned: The variables, of those that were unset, that some step has given a value.
        calls: Each function that is being applied, with its values. The innermost is last.
    """

    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self.assigned: set[int] = set()
        self.calls: list[tuple[StoredFunction, Values]] = []
        self.source = state.source or user_source() or Source("", 0)

    def fetch(
        self, body: Body, given: Mapping[Edge, Any], edges: Sequence[Edge], names: Iterable[str]
    ) -> list[Tensor]:
        """The values of `edges`. The steps in `names` run as well."""
        targets = [edge[0] for edge in edges if edge not in given]
        targets += [name for name in names if (name, 0) not in given]
        with trusting(body.library.place):
            steps = closure(body, targets, lambda step: predecessors(step, given))
            survey = Survey()
            survey.add(steps)
            survey.check(body.library.place)
            frames = dataflow.find_frames(body, steps, given)
            found = _Level(self, body, frames, dict(given)).evaluate(edges, targets)
        for value in found:
            self.check_set(value)
        return list(map(as_tensor, found))

    def enter(self, library: Library, name: str, arguments: Sequence[Any]) -> list[Tensor]:
        """Calls a function that no survey has covered."""
        with trusting(library.place):
            survey = Survey()
            survey.add_call(library, name)
            survey.check(library.place)
            return self.call(library[name], arguments)

    def call(self, function: StoredFunction, arguments: Sequence[Any]) -> list[Any]:
        if len(arguments) != len(function.arguments):
            reason = f"{function.name!r} takes {len(function.arguments)}, not {len(arguments)}."
            raise function.library.damage(f"the number of arguments is wrong: {reason}")
        values = dict(zip(function.arguments, arguments, strict=True))
        self.calls.append((function, values))
        try:
            steps = list(map(function.__getitem__, function.nodes))
            frames = dataflow.find_frames(function, steps, values)
            level = _Level(self, function, frames, values)
            return level.evaluate(function.results, roots(function))
        finally:
            self.calls.pop()

    def is_set(self, value: Any) -> bool:
        key = id(value.handle if isinstance(value, Ref) else value)
        return key not in self.resources.unset or key in self.assigned

    def check_set(self, value: Any) -> None:
        if not self.is_set(value):
            name = self.resources.unset[id(value.handle if isinstance(value, Ref) else value)]
            reason = f"Attempting to use uninitialized value {name}. Run its initializer first."
            raise FailedPreconditionError(None, None, reason)

    def apply(self, step: Step, inputs: list[Any]) -> list[Any]:
        source = self.source._replace(node=step.name)
        try:
            self._note_variables(step, inputs)
            if isinstance(step.node, Node):
                return _replayed(step.node, inputs)
            device = step.library.keeps_devices and step.node.device
            with attributed_to(source), DeviceScope(device) if device else nullcontext():
                return self._translated(step, inputs)
        except OpError as error:
            if error._source is None:
                locate(error, error._op_name or step.op, source)
            raise
        except (NotBuiltError, MemoryError):
            raise
        except Exception as error:
            # A file can hold any attributes at all, and no op's rules expect that.
            refusal = invalid(str(error).partition("\n  File ")[0].removeprefix(f"{step.op}: "))
            locate(refusal, step.op, source)
            raise refusal from error

    def _note_variables(self, step: Step, inputs: Sequence[Any]) -> None:
        if not self.resources.unset or step.op in _LOOKS_AT_HANDLE:
            return
        if step.op in _SETS_VARIABLE:
            self.check_set(inputs[1])
            self.assigned.add(id(inputs[0].handle if isinstance(inputs[0], Ref) else inputs[0]))
        elif isinstance(step.node, Node) or not step.functions:
            for value in inputs:
                self.check_set(value)

    def _translated(self, step: Step, inputs: list[Any]) -> list[Any]:
        signature, target = signature_of(step.op), implementation(step.op)
        if signature is None or target is None:
            return self.call(step.library[step.op], list(map(as_tensor, inputs)))
        groups = signature.grouped(inputs, step.attrs)
        for at, (argument, group) in enumerate(zip(signature.inputs, groups, strict=True)):
            if not argument.is_reference and step.op != "Identity":
                groups[at] = list(map(as_tensor, group)) if argument.is_list else as_tensor(group)
        results = apply_as(target, signature, groups, step.attrs, run=self, step=step)
        # A call and an IdentityN use this attribute for gradients that are in the file.
        if "_gradient_op_type" in step.node.attr and not step.functions and step.op != "IdentityN":
            return _with_other_gradient(step, groups, results)
        return results


def _with_other_gradient(step: Step, inputs: list[Any], results: list[Any]) -> list[Any]:
    """`gradient_override_map` leaves only a name, whose function was in the writer's program."""
    name = step.node.attr["_gradient_op_type"].s.decode()
    sources = [x for x in nest.flatten(inputs) if isinstance(x, Tensor)]
    if name == step.op or not any(getattr(x, "dtype", None) in dtypes.INEXACT for x in results):
        return results
    if (
        name == "Identity"
        and len(sources) == 1
        and [sources[0].dtype] == [x.dtype for x in results]
    ):
        return with_gradient(results, sources, list)
    # A tape would not follow an op that has no gradient of its own, and so never meet the error.
    linked = with_gradient(results, sources, lambda seeds: [None] * len(sources))
    reason = f"The gradient of {step.name!r} was overridden by {name!r}, which no file holds."
    return [raw.PreventGradient(x, message=reason) for x in linked]


def _replayed(node: Node, inputs: Sequence[Any]) -> list[Tensor]:
    values = dict(zip(map(id, node.inputs), map(as_tensor, inputs), strict=True))
    replay_node(node, values)
    return [values[id(output)] for output in node.outputs]


class _Level:
    """The steps of a graph that are outside all of its loops, or those in one loop's body."""

    def __init__(
        self, run: Run, body: Body, frames: Mapping[Step, dataflow.Frame], values: Values
    ) -> None:
        self._run, self._body, self._frames, self._values = run, body, frames, values
        self._given = set(values)
        self._behind = dataflow.skipping_loops(frames, self._given)

    def evaluate(self, edges: Sequence[Edge], names: Iterable[str] = ()) -> list[Any]:
        targets = [*(edge[0] for edge in edges if edge not in self._given), *names]
        steps = closure(self._body, targets, self._behind)
        self._conditions = dataflow.Conditions(self._body, steps, self._frames, self._given)
        self._apply_all(steps, {}, self._values, set(edges))
        return [self._value(edge, self._values) for edge in edges]

    def _value(self, edge: Edge, values: Values) -> Any:
        if edge not in values:
            raise invalid(f"'{edge[0]}:{edge[1]}' does not exist, or its branch was not taken.")
        value = values[edge]
        return value.read() if isinstance(value, Escaped) else value

    def _apply_all(
        self, steps: Sequence[Step], taken: dict[Edge, bool], values: Values, wanted: set[Edge]
    ) -> None:
        """`wanted` are the edges that are used after these steps."""

        def predicate_of(step: Step) -> Edge | None:
            guards = self._conditions.of_step(step)
            return next((edge for edge, _ in guards if edge not in taken), None)

        users: _Users = {}
        for predicate, group in dataflow.in_groups(steps, self._behind, predicate_of):
            if predicate is None:
                for step in group:
                    self._apply(step, taken, values)
                continue
            users, inside = users or self._users(steps, wanted), set(group)
            made = (pair for step in group for pair in users[step.name].items())
            leaving = [edge for edge, own in made if not own <= inside]
            self._branch(predicate, group, taken, values, leaving)

    def _users(self, steps: Sequence[Step], wanted: set[Edge]) -> _Users:
        users: _Users = defaultdict(lambda: defaultdict(set))
        for edge in sorted(wanted):
            users[edge[0]][edge].add(None)
        for step in steps:
            entries = self._frames[step].enters if step in self._frames else [step]
            guards = (edge for edge, _ in self._conditions.of_step(step))
            for edge in (*(edge for entry in entries for edge in entry.inputs), *guards):
                users[edge[0]][edge].add(step)
        return users

    def _apply(self, step: Step, taken: Mapping[Edge, bool], values: Values) -> None:
        if step in self._frames:
            if (step.name, 0) not in values:
                self._loop(self._frames[step], values)
            return
        if role(step) == "Merge":
            guards = map(self._conditions.of_edge, step.inputs)
            live = next((at for at, g in enumerate(guards) if dataflow.allows(taken, g)), 0)
            outputs = [self._value(step.inputs[live], values), convert(live, dtypes.int32)]
        else:
            inputs = [self._value(edge, values) for edge in step.inputs]
            is_switch = role(step) == "Switch"
            outputs = inputs[:1] * 2 if is_switch else self._run.apply(step, inputs)
        for at, output in enumerate(outputs):
            values.setdefault((step.name, at), output)

    def _branch(
        self,
        predicate: Edge,
        group: Sequence[Step],
        taken: dict[Edge, bool],
        values: Values,
        leaving: list[Edge],
    ) -> None:
        def take(side: bool, own: Values) -> Values:
            assumed = taken | {predicate: side}
            live = [s for s in group if dataflow.allows(assumed, self._conditions.of_step(s))]
            self._apply_all(live, assumed, own, set(leaving))
            return own

        condition = as_tensor(self._value(predicate, values))
        if (known := constant_value(condition)) is not None:
            take(bool(known), values)
            return
        branches = Branches(*(partial(take, side, ChainMap({}, values)) for side in (True, False)))
        found = {edge: [own.maps[0].get(edge) for own in branches.returned] for edge in leaving}
        values.update(joined(branches, condition, found))

    def _loop(self, frame: dataflow.Frame, values: Values) -> None:
        entered = {(step.name, 0): self._value(step.inputs[0], values) for step in frame.enters}
        first, following = [], []
        for merge in frame.merges:
            first += [as_tensor(entered[edge]) for edge in merge.inputs if edge in entered]
            following += [self._body[edge[0]] for edge in merge.inputs if edge not in entered]
        assert frame.condition is not None

        def inputs_of(steps: Sequence[Step], *carried: Tensor) -> list[Tensor]:
            current = dict(zip(frame.merges, carried, strict=True))
            given = entered | {(merge.name, 0): value for merge, value in current.items()}
            for switch, merge in frame.switches.items():
                given |= dict.fromkeys([(switch.name, 0), (switch.name, 1)], current[merge])
            given[frame.condition.name, 0] = convert(True)  # type: ignore[union-attr]
            controls = [name for step in steps for name in step.controls if (name, 0) not in given]
            level = _Level(self._run, self._body, self._frames, given)
            return list(map(as_tensor, level.evaluate([s.inputs[0] for s in steps], controls)))

        test, body = partial(inputs_of, [frame.condition]), partial(inputs_of, following)
        final = dict(zip(frame.merges, relaxing_loop(test, body, first), strict=True))
        values.update({(step.name, 0): final[merge] for step, merge in frame.exits.items()})
