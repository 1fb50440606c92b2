"""Ops that a library defines. Each becomes an op of the registry, which only its kernels run."""

from __future__ import annotations

import inspect
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from google.protobuf import text_format

from thalweg._capi import handles
from thalweg._capi.binding import implements
from thalweg._capi.plugins import kernels, shapes
from thalweg._core.errors import AlreadyExistsError, NotBuiltError, NotFoundError, invalid
from thalweg._core.registry import OPS, Op
from thalweg._core.tensor import Spec, Tensor
from thalweg._formats import messages, op_signatures
from thalweg._formats.op_signatures import Signature, attr_from, field_of, signature_of

_ARGUMENT = re.compile(r"(\w+)\s*:\s*(?:(\w+)\s*\*\s*)?(\w+)")
_ATTRIBUTE = re.compile(
    r"(?P<name>\w+)\s*:\s*(?P<list>list\s*\()?\s*(?P<kind>\w+|\{[^}]*\})\s*\)?"
    r"\s*(>=\s*(?P<least>-?\d+))?\s*(=\s*(?P<default>.*))?",
    re.DOTALL,
)
_DTYPES = {"float": "float32", "double": "float64", "half": "float16"}


class _Attribute(NamedTuple):
    name: str
    kind: str
    choices: list[str]
    least: int | None
    default: Any

    def check(self, value: Any) -> None:
        entries = value if isinstance(value, tuple) else [value]
        names = [x.decode() if isinstance(x, bytes) else getattr(x, "name", x) for x in entries]
        if self.choices and not set(names) <= set(self.choices):
            raise invalid(f"`{self.name}` is {value!r}, but must be among {self.choices}.")
        if self.least is not None and (value if self.kind == "int" else len(value)) < self.least:
            raise invalid(f"`{self.name}` is {value!r}, but its minimum is {self.least}.")


def _attribute(text: str) -> _Attribute:
    if not (parts := _ATTRIBUTE.fullmatch(text.strip())):
        raise invalid(f"'{text}' does not declare an attribute.")
    element, choices = parts["kind"], re.findall(r"""['"]([^'"]*)['"]""", parts["kind"])
    if choices:
        element = "string"
    elif element[0] == "{" or element.endswith("type"):
        listed = re.findall(r"\w+", element)
        is_open = any(each.endswith("type") for each in listed)
        element, choices = "type", [] if is_open else [_DTYPES.get(x, x) for x in listed]
    kind, default = f"list({element})" if parts["list"] else element, None
    if parts["default"]:
        field = f"{field_of(element)}: {parts['default']}"
        try:
            value = text_format.Parse(
                f"list {{{field}}}" if parts["list"] else field, messages.AttrValue()
            )
        except text_format.ParseError as error:
            raise invalid(f"'{text}' has a bad default: {error}") from None
        default = attr_from(value, kind)
    least = None if parts["least"] is None else int(parts["least"])
    return _Attribute(parts["name"], kind, choices, least, default)


def _argument(text: str) -> str:
    if not (parts := _ARGUMENT.fullmatch(text.strip())):
        raise invalid(f"'{text}' does not declare an input or output that is passed by value.")
    name, number, kind = parts.groups()
    return f"{name}:{f'{number}*' if number else ''}{_DTYPES.get(kind, kind)}"


@handles.opaque("TF_OpDefinitionBuilder")
class Builder:
    def __init__(self, name: str) -> None:
        self.name, self.is_stateful, self.shape_function = name, False, None
        self.texts: dict[str, list[str]] = {"Input": [], "Output": [], "Attr": []}


def _collect(part: str) -> None:
    @implements(f"TF_OpDefinitionBuilderAdd{part}")
    def add(builder: Builder, text: str) -> None:
        builder.texts[part].append(text)


implements("TF_NewOpDefinitionBuilder")(Builder)
for _part in ("Input", "Output", "Attr"):
    _collect(_part)
implements("TF_OpDefinitionBuilderSetIsStateful")(lambda x, on: setattr(x, "is_stateful", on))
implements("TF_OpDefinitionBuilderSetShapeInferenceFunction")(
    lambda builder, function: setattr(builder, "shape_function", function)
)
# These are hints to TensorFlow's own passes.
for _hint in ("SetIsCommutative", "SetIsAggregate", "SetAllowsUninitializedInput", "Deprecated"):
    implements(f"TF_OpDefinitionBuilder{_hint}")(lambda builder: None)


def _flat(groups: Sequence[Any]) -> list[Tensor]:
    return [x for group in groups for x in (group if isinstance(group, list) else [group])]


def _define(builder: Builder, signature: Signature, attributes: list[_Attribute]) -> None:
    def specs(*groups: Any, **attrs: Any) -> list[Spec]:
        for attribute in attributes:
            attribute.check(attrs[attribute.name])
        types = signature.output_dtypes(attrs)
        found = shapes.infer(builder.shape_function, _flat(groups), attrs, len(types))
        return list(map(Spec, types, found))

    def on_cpu(*groups: Any, **attrs: Any) -> list[Tensor]:
        specs(*groups, **attrs)
        if kernel := kernels.kernel_for("CPU", op, _flat(groups), attrs):
            return kernel(None, _flat(groups))
        raise NotFoundError(
            None, None, "its library has no kernel for this device and these dtypes."
        )

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [inspect.Parameter(name, keyword, annotation="bytes") for name in signature.kinds]
    on_cpu.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    names = tuple(argument.name for argument in signature.inputs)
    op = Op(
        builder.name,
        "host",
        on_cpu,
        inputs=names,
        own=dict.fromkeys(names),
        many=next((argument.name for argument in signature.inputs if argument.is_list), None),
        count=lambda attrs: len(signature.output_dtypes(attrs)),
        stateful="writes" if builder.is_stateful else None,
    )
    op.shape(specs)


@implements("TF_RegisterOpDefinition")
def register(builder: Builder) -> None:
    handles.release(builder)
    if not re.fullmatch(r"_?[A-Z]\w*", builder.name):
        raise invalid(f"'{builder.name}' cannot be an op's name.")
    if signature_of(builder.name) or builder.name in OPS:
        raise AlreadyExistsError(None, None, f"Op with name {builder.name} exists.")
    attributes = list(map(_attribute, builder.texts["Attr"]))
    sides = (" ".join(map(_argument, builder.texts[side])) for side in ("Input", "Output"))
    kinds = " ".join(f"{each.name}:{each.kind}" for each in attributes)
    line = " | ".join([builder.name + " stateful" * builder.is_stateful, *sides, kinds])
    if sum(argument.is_list for argument in Signature(line).inputs) > 1:
        raise NotBuiltError(f"An op with several lists of inputs, as {builder.name} has,")
    signature = op_signatures.define(line)
    signature.defaults |= {x.name: x.default for x in attributes if x.default is not None}
    _define(builder, signature, attributes)
    kernels.custom.append(builder.name)
