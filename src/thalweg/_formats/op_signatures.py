"""What a file leaves unsaid about an op: how its inputs and outputs are grouped, and defaults."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.message import Message

from thalweg._core.dtypes import DType, as_dtype
from thalweg._core.errors import UnimplementedError, invalid
from thalweg._core.shapes import TensorShape
from thalweg._formats import messages
from thalweg._formats.tensors import array_from, dtype_from, shape_from, shape_proto, tensor_proto

Attrs = Mapping[str, Any]
# A list of tensors is never this long, so a larger claim is refused before any work is done.
MAX_LIST_LENGTH = 1 << 16
_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}


class Argument(NamedTuple):
    name: str
    # An attribute's name, or a dtype's.
    type: str
    # The attribute that says how many tensors of that type there are.
    number: str
    is_reference: bool
    is_list: bool

    def length(self, attrs: Attrs) -> int:
        if not self.number:
            return len(attrs[self.type]) if self.is_list else 1
        if not 0 <= attrs[self.number] <= MAX_LIST_LENGTH:
            raise invalid(f"`{self.number}` must be from 0 to {MAX_LIST_LENGTH}.")
        return attrs[self.number]

    def dtypes(self, attrs: Attrs) -> list[DType]:
        if self.is_list and not self.number:
            return list(attrs[self.type])
        return [as_dtype(attrs.get(self.type, self.type))] * self.length(attrs)


class Signature:
    """
    Attributes:
        kinds: Each attribute's type, such as "list(int)".
        implied: The attributes that only give the types and numbers of inputs or outputs.
    """

    def __init__(self, line: str) -> None:
        heading, inputs, outputs, attributes = f"{line} ".split(" | ")
        self.name, self.is_stateful = (
            heading.removesuffix(" stateful"),
            heading.endswith(" stateful"),
        )
        self.kinds: dict[str, str] = {}
        self.defaults: dict[str, Any] = {}
        for word in attributes.split():
            declaration, _, default = word.partition("=")
            name, kind = declaration.split(":")
            self.kinds[name] = kind
            if default:
                self.defaults[name] = _default(json.loads(default), kind)
        self.inputs = [self._argument(word) for word in inputs.split()]
        self.outputs = [self._argument(word) for word in outputs.split()]
        self.function_attributes = [name for name, kind in self.kinds.items() if "func" in kind]
        arguments = self.inputs + self.outputs
        self.implied = {name for arg in arguments for name in (arg.type, arg.number)}

    def _argument(self, word: str) -> Argument:
        name, text = word.split(":")
        number, _, kind = text.removeprefix("&").rpartition("*")
        is_list = bool(number) or self.kinds.get(kind) == "list(type)"
        return Argument(name, kind, number, text[0] == "&", is_list)

    def attrs_of(self, node: Any) -> dict[str, Any]:
        """A NodeDef's attributes as Python values, with the defaults."""
        attrs = dict(self.defaults)
        for name, value in node.attr.items():
            if name in self.kinds:
                attrs[name] = attr_from(value, self.kinds[name])
        if len(attrs) < len(self.kinds):
            raise invalid(f"it lacks the attributes {sorted(self.kinds.keys() - attrs.keys())}.")
        return attrs

    def grouped(self, inputs: Sequence[Any], attrs: Attrs) -> list[Any]:
        """One entry for each argument, which is a list if the argument is."""
        groups, start = [], 0
        lengths = [argument.length(attrs) for argument in self.inputs]
        if sum(lengths) != len(inputs):
            raise invalid(f"it has {len(inputs)} inputs, but should have {sum(lengths)}.")
        for argument, length in zip(self.inputs, lengths, strict=True):
            groups.append(
                list(inputs[start : start + length]) if argument.is_list else inputs[start]
            )
            start += length
        return groups

    def output_dtypes(self, attrs: Attrs) -> list[DType]:
        return [dtype for argument in self.outputs for dtype in argument.dtypes(attrs)]


@cache
def _lines() -> dict[str, str]:
    lines = Path(__file__).with_suffix(".txt").read_text().splitlines()
    return {line.partition(" ")[0]: line for line in lines if line[0] != "#"}


@cache
def _parsed(line: str) -> Signature:
    return Signature(line)


def op_names() -> list[str]:
    return list(_lines())


def define(line: str) -> Signature:
    """Adds an op that a plugin defines."""
    _lines()[_parsed(line).name] = line
    return _parsed(line)


def signature_of(op_name: str) -> Signature | None:
    return _parsed(_lines()[op_name]) if op_name in _lines() else None


def element_kind(kind: str) -> str:
    return kind.removeprefix("list(").removesuffix(")")


def field_of(element: str) -> str:
    """Where an AttrValue, or its list, holds values of this kind."""
    return _FIELDS.get(element, element)


def _default(value: Any, kind: str) -> Any:
    if kind.startswith("list"):
        return tuple(_default(item, element_kind(kind)) for item in value)
    if kind == "shape":
        return TensorShape(value and [None if size < 0 else size for size in value])
    if kind == "type":
        # An op whose default is a quantized dtype must still be known, to be named as missing.
        with suppress(UnimplementedError):
            return _type(value)
        return None
    return value.encode() if kind == "string" else value


def _type(number: int) -> DType | None:
    return dtype_from(number) if number else None


_READERS: dict[str, Any] = {
    "type": _type,
    "shape": shape_from,
    "tensor": array_from,
    "func": lambda function: function.name,
}


def attr_from(proto: Any, kind: str) -> Any:
    """An AttrValue's value. A list is a tuple, and a function is its name."""
    element = element_kind(kind)
    field, read = field_of(element), _READERS.get(element)
    if element != kind:
        items = getattr(proto.list, field)
        return tuple(map(read, items) if read else items)
    return read(getattr(proto, field)) if read else getattr(proto, field)


_WRITERS: dict[str, Any] = {
    "string": lambda text: text.encode() if isinstance(text, str) else text,
    "int": int,
    "float": float,
    "bool": bool,
    # A number may stand for a dtype that Thalweg lacks.
    "type": lambda dtype: dtype if isinstance(dtype, int) else as_dtype(dtype)._enum,
    "shape": shape_proto,
    "tensor": lambda array: tensor_proto(array, as_dtype(array.dtype)),
    "func": lambda name: {"name": name},
    "placeholder": str,
}


def set_attr(holder: Any, name: str, value: Any, kind: str) -> None:
    """Gives a NodeDef or the like an attribute. A value that is a message is taken as it is."""
    element = element_kind(kind)
    given = [value] if element == kind else value
    items = [x if isinstance(x, Message) else _WRITERS[element](x) for x in given]
    field = field_of(element)
    fields = {field: items[0]} if element == kind else {"list": {field: items}}
    holder.attr[name].CopyFrom(messages.AttrValue(**fields))
