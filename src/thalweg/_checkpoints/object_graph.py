"""The objects that can be reached from a root, and the names under which their state is stored."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from thalweg._core.convert import convert
from thalweg._core.dtypes import string
from thalweg._core.tensor import Array, EagerTensor, Tensor, wrap
from thalweg._formats import bundle, messages
from thalweg._runtime.trackable import children_of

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

    def _state(self, number: int) -> Iterator[tuple[str, str, Any]]:
        """Each name, key and value of an object's own state."""
        serialize = getattr(self.objects[number], "_serialize_to_tensors", dict)
        for name, value in serialize().items():
            yield name, f"{self.paths[number]}/.ATTRIBUTES/{_escaped(name)}", value

    def described(self) -> Any:
        proto = messages.TrackableObjectGraph()
        for number, children in enumerate(self.children):
            node = proto.nodes.add(children=references(children))
            full_name = getattr(self.objects[number], "_shared_name", "")
            for name, key, _ in self._state(number):
                node.attributes.add(name=name, full_name=full_name, checkpoint_key=key)
        return proto

    def tensors(self) -> Iterator[tuple[str, Array]]:
        """Everything that a checkpoint holds, one tensor at a time, and then the graph itself."""
        for number in range(len(self.objects)):
            for _, key, value in self._state(number):
                yield key, np.asarray(convert(value))
        yield GRAPH_KEY, wrap(messages.serialize(self.described()), string)._value


def references(children: Mapping[str, int]) -> list[dict[str, Any]]:
    return [{"node_id": number, "local_name": name} for name, number in children.items()]


def stored_graph(reader: bundle.Reader) -> Any:
    place = f"{reader.prefix}, at {GRAPH_KEY},"
    return messages.parse(messages.TrackableObjectGraph, reader.read(GRAPH_KEY).item(), place)


def stored_state(reader: bundle.Reader, node: Any) -> dict[str, Tensor]:
    """One object's tensors. An older table has one attribute, whose key starts each of theirs."""
    keys = {}
    for attribute in node.attributes:
        key = attribute.checkpoint_key
        if key in reader:
            keys[attribute.name] = key
        else:
            keys |= {name.removeprefix(key): name for name in reader.names if name.startswith(key)}
    return {
        name: EagerTensor(reader.read(key), reader.describe(key)[0]) for name, key in keys.items()
    }
