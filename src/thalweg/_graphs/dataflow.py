"""Finds the branches and loops that version 1 graphs spell out with Switch and Merge."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from thalweg._graphs.definitions import Body, Edge, Step, predecessors
from thalweg._graphs.survey import role, writes_variable

# A predicate, and the value that it must have. A Merge belongs to both sides of its own.
Guard = tuple[Edge, bool | None]
Guards = tuple[Guard, ...]
Behind = Callable[[Step], list[str]]
_FORWARDING = ("Identity", "Switch", "RefSwitch")


@dataclass
class Frame:
    """One loop. Each variable enters, merges with its next value, and is switched in or out."""

    enters: list[Step] = field(default_factory=list)
    merges: list[Step] = field(default_factory=list)
    # Each Switch and each Exit, with the Merge of its variable.
    switches: dict[Step, Step] = field(default_factory=dict)
    exits: dict[Step, Step] = field(default_factory=dict)
    condition: Step | None = None


def find_frames(body: Body, steps: Sequence[Step], given: Collection[Edge]) -> dict[Step, Frame]:
    """The loop of each Exit among the steps."""
    frames: dict[bytes, Frame] = defaultdict(Frame)
    owners: dict[Step, Frame] = {}

    def producer(edge: Edge) -> Step:
        return body[body.source(edge, given, ("Identity",))[0]]

    def with_role(name: str) -> Iterator[Step]:
        return (step for step in steps if role(step) == name and step.inputs)

    for step in with_role("Enter"):
        frames[step.attrs["frame_name"]].enters.append(step)
    for step in with_role("Merge"):
        sources = [body[name] for name, _ in step.inputs]
        if sorted(map(role, sources)) == ["Enter", "NextIteration"]:
            owners[step] = frames[min(sources, key=role).attrs["frame_name"]]
            owners[step].merges.append(step)
    for step in with_role("Switch"):
        merge, test = producer(step.inputs[0]), producer(step.inputs[-1])
        if test.op == "LoopCond" and merge in owners:
            owners[merge].switches[step], owners[merge].condition = merge, test
    switched = {step: frame for frame in frames.values() for step in frame.switches}
    for step in with_role("Exit"):
        if (switch := producer(step.inputs[0])) not in switched:
            raise body.library.damage(f"the Exit {step.name!r} does not follow a loop's Switch.")
        switched[switch].exits[step] = switched[switch].switches[switch]
    return {step: frame for frame in frames.values() for step in frame.exits}


def skipping_loops(frames: Mapping[Step, Frame], given: Collection[Edge]) -> Behind:
    """What comes before a step, when a loop counts as one."""

    def behind(step: Step) -> list[str]:
        if step not in frames:
            return predecessors(step, given)
        return [name for enter in frames[step].enters for name in predecessors(enter, given)]

    return behind


def in_groups(
    steps: Sequence[Step], behind: Behind, predicate_of: Callable[[Step], Edge | None]
) -> Iterator[tuple[Edge | None, list[Step]]]:
    """The steps in an order that their edges allow, in long runs under one predicate.

    Variables are written as late as possible. A graph that leaves the order open then reads the
    old values, as it usually does in TensorFlow.
    """
    names = {step.name for step in steps}
    waiting = {step: names.intersection(behind(step)) for step in steps}
    followers = defaultdict(list)
    for step, earlier in waiting.items():
        for name in earlier:
            followers[name].append(step)
    ready: dict[Edge | None, list[tuple[bool, int, Step]]] = {}

    def release(step: Step) -> None:
        del waiting[step]
        entry = writes_variable(step), step.position, step
        heapq.heappush(ready.setdefault(predicate_of(step), []), entry)

    def drain(key: Edge | None) -> Iterator[Step]:
        queue = ready[key]
        while queue and not (key is None and queue[0][0] and len(ready) > 1):
            step = heapq.heappop(queue)[-1]
            yield step
            for follower in followers[step.name]:
                waiting[follower].remove(step.name)
                if not waiting[follower]:
                    release(follower)
        if not queue:
            del ready[key]

    for step in [step for step in steps if not waiting[step]]:
        release(step)
    while ready:
        if None in ready:
            yield None, list(drain(None))
        if key := next(filter(None, ready), None):
            yield key, list(drain(key))
    if waiting:
        step = next(iter(waiting))
        raise step.library.damage(f"the node {step.name!r} depends on a cycle that is no loop.")


def _is_impossible(guards: Guards) -> bool:
    return len(dict(guards)) < len(guards)


class Conditions:
    """Says under which predicates each step runs. An outer one is listed before an inner one."""

    def __init__(
        self,
        body: Body,
        steps: Sequence[Step],
        frames: Mapping[Step, Frame],
        given: Collection[Edge],
    ) -> None:
        self._body, self._given = body, given
        self._of_step: dict[str, Guards] = {}
        self._selectors: dict[str, Guards] = {}
        if not any(role(step) == "Switch" for step in steps):
            return
        for _, ordered in in_groups(steps, skipping_loops(frames, given), lambda step: None):
            for step in ordered:
                if role(step) == "Merge":
                    self._merge(step)
                else:
                    self._inherit(step, frames[step].enters if step in frames else [step])

    def _inherit(self, step: Step, users: Sequence[Step]) -> None:
        found = [self.of_edge(edge) for user in users for edge in user.inputs]
        found += [self._of_step.get(name, ()) for user in users for name in user.controls]
        self._of_step[step.name] = tuple(dict.fromkeys(g for guards in found for g in guards))

    def _merge(self, step: Step) -> None:
        every = list(map(self.of_edge, step.inputs)) or [()]
        first, *others = [guards for guards in every if not _is_impossible(guards)] or every
        self._of_step[step.name] = tuple(g for g in first if all(g in other for other in others))
        opposed = {(edge, not side) for other in others for edge, side in other}
        self._selectors[step.name] = tuple((g[0], None) for g in first if g in opposed)[:1]

    def of_edge(self, edge: Edge) -> Guards:
        if edge in self._given or edge[0] not in self._of_step:
            return ()
        step, guards = self._body[edge[0]], self._of_step[edge[0]]
        if role(step) != "Switch":
            return guards
        guard = self._body.source(step.inputs[-1], self._given, _FORWARDING), bool(edge[1])
        return guards if guard in guards else (*guards, guard)

    def of_step(self, step: Step) -> Guards:
        return self._of_step.get(step.name, ()) + self._selectors.get(step.name, ())


def allows(taken: Mapping[Edge, bool], guards: Guards) -> bool:
    return all(side is None or taken.get(edge, side) == side for edge, side in guards)
