"""The objects that can be reached from a root, and the names under which their state is stored."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from thalweg._core.convert import convert
from thalweg._core.dtypes import string
from thalweg._core.errors import damaged
from thalweg._core.tensor import Array, EagerTensor, Tensor, wrap
from thalweg._formats import bundle, messages
from thalweg._state.trackable import children_of

GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"


def _escaped(name: str) -> str:
    return name.replace(".", "..").replace("/", ".S")


class ObjectGraph:
    """Objects in breadth-first order, so that each has its shortest path.

    Attributes:
        children: For each object, the numbers of its children by name.
    """

    def __init__(self, root: Any, named: Callable[[Any], Mapping[str, Any]] = children_of) -> None:
        self.objects: list[Any] = []
        self.children: list[dict[str, int]] = []
        self.paths: list[str] = []
        self._numbers: dict[int, int] = {}
        self._named = named
        self.add(root)

    def _number(self, value: Any, path: str) -> int:
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self.objects)
            self.objects.append(value)
            self.paths.append(path)
        return self._numbers[id(value)]

    def add(self, value: Any, name: str = "") -> int:
        """An object's number. Given a name, one that is new becomes a child of the root."""
        if name and id(value) not in self._numbers:
            self.children[0][name] = len(self.objects)
        number = self._number(value, _escaped(name))
        while len(self.children) < len(self.objects):
            at = len(self.children)
            prefix = self.paths[at] and f"{self.paths[at]}/"
            found = self._named(self.objects[at]).items()
            self.children.append({key: self._number(x, prefix + _escaped(key)) for key, x in found})
        return number

    def _state(self, number: int, node: Any) -> dict[str, Any]:
        """An object's own state by key. The keys are noted in `node`."""
        owner, start = self.objects[number], f"{self.paths[number]}/.ATTRIBUTES/"
        state: dict[str, Any] = getattr(owner, "_serialize_to_tensors", dict)()
        # A table or an iterator has one attribute, whose key each of its tensors extends.
        shared = getattr(owner, "_attribute_name", "")
        full_name = getattr(owner, "_shared_name", "")
        for name in [shared] if shared else state:
            node.attributes.add(
                name=name, full_name=full_name, checkpoint_key=start + _escaped(name)
            )
        return {start + _escaped(shared + name): value for name, value in state.items()}

    def _states(self, proto: Any) -> Iterator[tuple[str, Any]]:
        for number, children in enumerate(self.children):
            yield from self._state(number, proto.nodes.add(children=references(children))).items()
        useful = leading_to_state(proto.nodes)
        for number, node in enumerate(proto.nodes):
            node.has_checkpoint_values.value = number in useful

    def described(self) -> Any:
        proto = messages.TrackableObjectGraph()
        for _ in self._states(proto):
            pass
        return proto

    def tensors(self) -> Iterator[tuple[str, Array]]:
        """Everything that a checkpoint holds, one tensor at a time, and then the graph itself."""
        proto = messages.TrackableObjectGraph()
        for key, value in self._states(proto):
            yield key, np.asarray(convert(value))
        yield GRAPH_KEY, wrap(messages.serialize(proto), string)._value


def attributes_of(node: Any) -> list[Any]:
    """Keras 2 stored each layer's config too, which nothing restores."""
    return [each for each in node.attributes if each.name != "OBJECT_CONFIG_JSON"]


def leading_to_state(nodes: Any) -> set[int]:
    """The stored objects that have tensors, or have a descendant that does."""
    parents: dict[int, list[int]] = {}
    for number, node in enumerate(nodes):
        for child in node.children:
            parents.setdefault(child.node_id, []).append(number)
    found = [number for number, node in enumerate(nodes) if attributes_of(node)]
    for number in found:
        found.extend(parents.pop(number, ()))
    return set(found)


def references(children: Mapping[str, int]) -> list[dict[str, Any]]:
    return [{"node_id": number, "local_name": name} for name, number in children.items()]


def stored_graph(reader: bundle.Reader) -> Any:
    place = f"{reader.prefix}, at {GRAPH_KEY},"
    if reader.describe(GRAPH_KEY) != (string, ()):
        raise damaged(place, "the graph of objects is not one string.")
    graph = messages.parse(messages.TrackableObjectGraph, reader.read(GRAPH_KEY).item(), place)
    numbers = [0, *(child.node_id for node in graph.nodes for child in node.children)]
    if min(numbers) < 0 or max(numbers) >= len(graph.nodes):
        raise damaged(place, "it refers to an object that it does not hold.")
    return graph


def counterparts(nodes: Any, stored: Any) -> dict[int, Any]:
    """The stored object for each of `nodes`, by following equal names from the two roots."""
    numbers, queue = {0: 0}, [0]
    for parent in queue:
        theirs = {child.local_name: child.node_id for child in stored[numbers[parent]].children}
        for child in nodes[parent].children:
            if child.local_name in theirs and child.node_id not in numbers:
                numbers[child.node_id] = theirs[child.local_name]
                queue.append(child.node_id)
    # A slot of a legacy optimizer is nobody's child. It goes by its variable and its name.
    for optimizer in queue:
        slots = {
            (slot.original_variable_node_id, slot.slot_name): slot.slot_variable_node_id
            for slot in stored[numbers[optimizer]].slot_variables
        }
        for slot in nodes[optimizer].slot_variables:
            if (key := (numbers.get(slot.original_variable_node_id), slot.slot_name)) in slots:
                numbers[slot.slot_variable_node_id] = slots[key]
    return {own: stored[other] for own, other in numbers.items()}


def stored_keys(reader: bundle.Reader, node: Any) -> dict[str, str]:
    """The keys of one object's tensors, by the names that the object knows them under."""
    keys = {}
    for attribute in attributes_of(node):
        key = attribute.checkpoint_key
        if key in reader:
            keys[attribute.name] = key
        else:
            keys |= {name.removeprefix(key): name for name in reader.names if name.startswith(key)}
    return keys


def stored_tensor(reader: bundle.Reader, key: str) -> Tensor:
    return EagerTensor(reader.read(key), reader.describe(key)[0])


def stored_state(reader: bundle.Reader, node: Any) -> dict[str, Tensor]:
    return {name: stored_tensor(reader, key) for name, key in stored_keys(reader, node).items()}
