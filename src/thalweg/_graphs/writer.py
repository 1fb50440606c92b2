"""Writes NodeDefs and FunctionDefs, and works out the attributes that only state types."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from thalweg._core import dtypes
from thalweg._core.dtypes import DType
from thalweg._core.errors import NotBuiltError
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Spec
from thalweg._core.version import GRAPH_VERSION
from thalweg._formats import messages
from thalweg._formats.op_signatures import Signature, set_attr, signature_of
from thalweg._formats.tensors import shape_proto


class Port(NamedTuple):
    """A tensor of the graph that is being written."""

    # As a GraphDef names it, and as a FunctionDef does.
    name: str
    local_name: str
    dtype: DType

    @property
    def node(self) -> str:
        return self.name.rpartition(":")[0]


class Parameter(NamedTuple):
    name: str
    spec: Spec


class Names:
    """Hands out names that differ, and hold only the characters that TensorFlow allows."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def unique(self, wish: str) -> str:
        name = base = re.sub(r"^(?![A-Za-z0-9.])", "n", re.sub(r"[^A-Za-z0-9_./>-]", "_", wish))
        while name in self._counts:
            self._counts[base] += 1
            name = f"{base}_{self._counts[base]}"
        self._counts[name] = 0
        return name

    def for_argument(self, wish: str) -> str:
        return self.unique(re.sub(r"^(?![a-z])", "a", re.sub(r"[^a-z0-9]", "_", wish.lower())))


class Writer:
    """Adds nodes to a graph, or to a function's body."""

    def __init__(self, nodes: Any, function_name: str = "") -> None:
        self.nodes = nodes
        self.function_name = function_name
        self.names = Names()
        self.is_stateful = False
        # The nodes that must run although nothing uses them.
        self.effects: list[str] = []

    def reference(self, port: Port) -> str:
        return port.local_name if self.function_name else port.name.removesuffix(":0")

    def add(
        self,
        op: str,
        *inputs: Any,
        named: str | None = None,
        after: Iterable[str] = (),
        results: Sequence[DType] = (),
        **attrs: Any,
    ) -> list[Port]:
        """Each input is a port or a list of them. `named` is a name from `self.names`."""
        signature = signature_of(op)
        if signature is None or not attrs.keys() <= signature.kinds.keys():
            raise NotBuiltError(f"Saving the op {op} with the attributes {sorted(attrs)}")
        groups = [list(x) if isinstance(x, list) else [x] for x in inputs]
        ports = self._typed_inputs(signature, groups, attrs)
        _type_outputs(signature, results, attrs)
        name = named or self.names.unique(op)
        node = self.nodes.add(name=name, op=op)
        node.input.extend([*map(self.reference, ports), *(f"^{other}" for other in after)])
        for key, value in attrs.items():
            set_attr(node, key, value, signature.kinds[key])
        if missing := signature.kinds.keys() - attrs.keys() - signature.defaults.keys():
            raise NotBuiltError(f"Saving the op {op} without the attributes {sorted(missing)}")
        every = signature.defaults | attrs
        outputs = [
            (arg, *pair) for arg in signature.outputs for pair in enumerate(arg.dtypes(every))
        ]
        return [
            Port(f"{name}:{flat}", f"{name}:{argument.name}:{at}", dtype)
            for flat, (argument, at, dtype) in enumerate(outputs)
        ]

    def one(self, op: str, *inputs: Any, **options: Any) -> Port:
        return self.add(op, *inputs, **options)[0]

    def constant(self, value: Any, dtype: DType = dtypes.int32, **options: Any) -> Port:
        return self.one("Const", value=np.asarray(value, dtype._numpy), dtype=dtype, **options)

    def cast(self, port: Port, dtype: DType) -> Port:
        """Thalweg's ops take more types of integer than TensorFlow's."""
        is_other = port.dtype is not dtype and port.dtype.is_integer and dtype.is_integer
        return self.one("Cast", port, DstT=dtype) if is_other else port

    def _typed_inputs(
        self, signature: Signature, groups: list[list[Port]], attrs: dict[str, Any]
    ) -> list[Port]:
        pairs = list(zip(signature.inputs, groups, strict=True))
        found: dict[str, set[DType]] = {}
        for argument, group in pairs:
            if argument.number:
                attrs[argument.number] = len(group)
            if signature.kinds.get(argument.type) == "list(type)":
                attrs[argument.type] = [port.dtype for port in group]
            elif argument.type in signature.kinds and group:
                found.setdefault(argument.type, set()).update(port.dtype for port in group)
        for name, types in found.items():
            attrs.setdefault(name, types.pop() if len(types) == 1 else dtypes.int64)
        typed = (
            zip(group, argument.dtypes(attrs), strict=True) for argument, group in pairs if group
        )
        return [self.cast(*pair) for pair in itertools.chain(*typed)]


def _type_outputs(signature: Signature, results: Sequence[DType], attrs: dict[str, Any]) -> None:
    rest = list(results)
    for at, argument in enumerate(signature.outputs if results else ()):
        count = len(rest) - (len(signature.outputs) - at - 1) if argument.is_list else 1
        if argument.number:
            attrs.setdefault(argument.number, count)
        if argument.type in signature.kinds and rest:
            is_several = argument.is_list and not argument.number
            attrs.setdefault(argument.type, rest[:count] if is_several else rest[0])
        rest = rest[argument.length(attrs) :]


Build = Callable[[Writer, list[Port]], Sequence[Port]]


class Functions:
    """The library of the graph that is being written."""

    def __init__(self, proto: Any) -> None:
        self.proto = proto
        self._numbers = itertools.count(len(proto.function))

    def define(self, wish: str, parameters: Sequence[Parameter], build: Build) -> Any:
        """Adds a FunctionDef, whose body `build` writes."""
        name = f"__inference_{re.sub('[^A-Za-z0-9]', '_', wish)}_{next(self._numbers)}"
        function = self.proto.function.add(signature={"name": name})
        writer = Writer(function.node_def, name)
        ports = [_add_parameter(function, writer, parameter) for parameter in parameters]
        shapes = [TensorShape(parameter.spec.dims) for parameter in parameters]
        set_attr(function, "_input_shapes", shapes, "list(shape)")
        results = build(writer, ports)
        for port in results:
            if port.dtype is not dtypes.resource:
                # A caller that prunes by results still waits for the effects.
                port = writer.one("Identity", port, after=writer.effects)
            output = writer.names.for_argument("output")
            function.signature.output_arg.add(name=output, type=port.dtype._enum)
            function.ret[output] = port.local_name
        for effect in writer.effects:
            function.signature.control_output.append(effect)
            function.control_ret[effect] = effect
        function.signature.is_stateful = writer.is_stateful
        return function


def _add_parameter(function: Any, writer: Writer, parameter: Parameter) -> Port:
    name, (dtype, dims, _, content) = writer.names.for_argument(parameter.name), parameter.spec
    attrs = function.arg_attr[len(function.signature.input_arg)]
    argument = function.signature.input_arg.add(name=name, type=dtype._enum)
    set_attr(attrs, "_output_shapes", [TensorShape(dims)], "list(shape)")
    set_attr(attrs, "_user_specified_name", name, "string")
    if content is not None and dtype is dtypes.resource:
        argument.handle_data.add(dtype=content.dtype._enum, shape=shape_proto(content.dims))
    return Port(f"{name}:0", name, dtype)


def new_graph_def() -> Any:
    return messages.GraphDef(versions={"producer": GRAPH_VERSION, "min_consumer": 12})
