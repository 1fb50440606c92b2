"""Stored graphs and functions, as steps that are joined by name."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from thalweg._core.errors import NotBuiltError, NotFoundError, OpError, damaged, invalid
from thalweg._formats.op_signatures import Signature, signature_of
from thalweg._formats.tensors import dtype_from

# A node's name, and the number of one of its outputs.
Edge = tuple[str, int]
_TENSOR_NAME = re.compile(r"(.*):([0-9]{1,9})", re.DOTALL)
# Before this version of the format, a placeholder's empty shape meant any shape.
_SCALAR_PLACEHOLDERS = 22


@contextmanager
def trusting(place: str) -> Iterator[None]:
    """The parts of a file refer to each other by number and by name, and any may be wrong."""
    try:
        yield
    except NotBuiltError:
        raise
    except (
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
        AssertionError,
        RecursionError,
    ) as error:
        raise damaged(place, f"its parts do not fit together ({error!r}).") from error


def edge_of(tensor_name: str) -> Edge:
    match = _TENSOR_NAME.fullmatch(tensor_name)
    return (match[1], int(match[2])) if match else (tensor_name, 0)


@dataclass(eq=False)
class Step:
    """
    Attributes:
        controls: The steps that must run first, although nothing of theirs is used.
        node: A NodeDef, or a `Node` that the program itself put in a `tf.Graph`.
    """

    name: str
    op: str
    inputs: list[Edge]
    controls: list[str]
    position: int
    node: Any
    library: Library

    @cached_property
    def attrs(self) -> dict[str, Any]:
        signature = signature_of(self.op)
        return signature.attrs_of(self.node) if signature else {}

    @cached_property
    def functions(self) -> list[str]:
        """The names of the stored functions that it calls."""
        signature = signature_of(self.op)
        if signature is None:
            return [self.op] if self.op in self.library else []
        values = [self.node.attr.get(name) for name in signature.function_attributes]
        found = (f for value in values if value for f in (value.func, *value.list.func))
        return [function.name for function in found if function.name]


class Body:
    """Steps by name. Each is made when it is first needed, since most of a file never runs."""

    def __init__(self, nodes: Iterable[Any], library: Library) -> None:
        self.library = library
        self.nodes = {node.name: (position, node) for position, node in enumerate(nodes)}
        self._steps: dict[str, Step] = {}

    def __getitem__(self, name: str) -> Step:
        if name not in self._steps:
            self._steps[name] = self._step(name)
        return self._steps[name]

    def _find(self, name: str) -> tuple[int, Any]:
        if name not in self.nodes:
            raise self.library.damage(f"it refers to the node {name!r}, which it lacks.")
        return self.nodes[name]

    def _step(self, name: str) -> Step:
        position, node = self._find(name)
        texts = node.input[:]
        inputs = [self.edge(text) for text in texts if not text.startswith("^")]
        controls = [text[1:] for text in texts if text.startswith("^")]
        return Step(name, node.op, inputs, controls, position, node, self.library)

    def edge(self, text: str) -> Edge:
        return edge_of(text)

    def source(self, edge: Edge, stops: Collection[Edge], ops: Collection[str]) -> Edge:
        """Where a value comes from, before any `ops` that only pass it on."""
        for _ in range(len(self.nodes)):
            if edge in stops or self[edge[0]].op not in ops or not self[edge[0]].inputs:
                break
            edge = self[edge[0]].inputs[0]
        return edge


def predecessors(step: Step, given: Collection[Edge]) -> list[str]:
    controls = [name for name in step.controls if (name, 0) not in given]
    return [edge[0] for edge in step.inputs if edge not in given] + controls


def closure(body: Body, names: Iterable[str], behind: Callable[[Step], list[str]]) -> list[Step]:
    """The named steps, and all that they need."""
    found: dict[str, Step] = {}
    pending = list(names)
    while pending:
        if (name := pending.pop()) not in found:
            found[name] = body[name]
            pending += behind(found[name])
    return list(found.values())


class StoredFunction(Body):
    """A FunctionDef. Each of its arguments stands as a node that is fed."""

    def __init__(self, definition: Any, library: Library) -> None:
        super().__init__(definition.node_def, library)
        self.definition = definition
        self.name: str = definition.signature.name
        self.arguments = [(argument.name, 0) for argument in definition.signature.input_arg]
        names = [argument.name for argument in definition.signature.output_arg]
        # The nodes whose values a custom gradient will need.
        self.kept: list[str] = []
        self.results = [self.edge(definition.ret.get(name, "")) for name in names]

    def edge(self, text: str) -> Edge:
        """Here a tensor is "node:group:number", and counts within its group of outputs."""
        name, _, rest = text.partition(":")
        if not rest:
            return name, 0
        group, index = edge_of(rest)
        node = self._find(name)[1]
        if node.op in self.library:
            outputs = self.library.definitions[node.op].signature.output_arg
            return name, next((at for at, arg in enumerate(outputs) if arg.name == group), index)
        signature = signature_of(node.op)
        for argument in signature.outputs if signature else ():
            if argument.name == group:
                break
            index += argument.length(signature.attrs_of(node))  # type: ignore[union-attr]
        return name, index

    @cached_property
    def signature(self) -> Signature:
        """As if it were an op."""
        declared = self.definition.signature
        inputs, outputs = (
            " ".join(
                f"{re.sub(r'[^A-Za-z0-9]', '_', x.name)}:{dtype_from(x.type).name}" for x in side
            )
            for side in (declared.input_arg, declared.output_arg)
        )
        made = Signature(f"function | {inputs} | {outputs} |")
        made.name, made.is_stateful = self.name, declared.is_stateful
        return made

    def passes_through(self, position: int) -> bool:
        source = self.source(self.results[position], set(self.arguments), ("Identity",))
        return source == self.arguments[position]


class SavedGradient(NamedTuple):
    function: str
    # Its last arguments: tensors, and CapturedTensors that name values of the forward pass.
    captures: list[Any]
    # For each input of the IdentityN, whether the function has a result for it.
    reaches: list[bool]


class Library:
    """The functions that come with a graph.

    Attributes:
        place: What to call the graph in an error, such as its file.
        gradients: The custom gradients, by the label that an IdentityN has for one.
    """

    # Whether its nodes run on the devices that they name. A file's are those of another machine.
    keeps_devices = False

    def __init__(self, proto: Any, place: str) -> None:
        self.proto = proto
        self.place = place
        self.definitions = {function.signature.name: function for function in proto.function}
        self.gradients: dict[bytes, SavedGradient] = {}
        self._functions: dict[str, StoredFunction] = {}
        # A node with such a name would be surveyed as the op, and then run as the function.
        if name := next(filter(signature_of, self.definitions), None):
            raise self.damage(f"its function {name!r} has the name of an op.")

    def __contains__(self, name: str) -> bool:
        return name in self.definitions

    def __getitem__(self, name: str) -> StoredFunction:
        if name not in self._functions:
            if name not in self.definitions:
                raise self.damage(f"it calls the function {name!r}, which it lacks.")
            self._functions[name] = StoredFunction(self.definitions[name], self)
        return self._functions[name]

    def add(self, definition: Any) -> None:
        name = definition.signature.name
        if definition.signature.attr:
            raise NotBuiltError(f"A function with attributes, as {name!r} has,")
        if signature_of(name) or self.definitions.setdefault(name, definition) != definition:
            raise invalid(f"there is another function or op with the name '{name}'.")

    def remove(self, name: str) -> None:
        if self.definitions.pop(name, None) is None:
            raise NotFoundError(None, None, f"there is no function '{name}' to remove.")
        self._functions.pop(name, None)

    def damage(self, reason: str) -> OpError:
        return damaged(self.place, reason)


def body_of(graph_def: Any, place: str) -> Body:
    for node in graph_def.node if graph_def.versions.producer < _SCALAR_PLACEHOLDERS else ():
        if node.op == "Placeholder" and "shape" in node.attr and not node.attr["shape"].shape.dim:
            node.attr["shape"].shape.unknown_rank = True
    return Body(graph_def.node, Library(graph_def.library, place))
