"""What C asks about an op's definition, and the check of a node against it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thalweg._capi.attributes import add_defaults, kind_of
from thalweg._capi.binding import implements
from thalweg._capi.foreign import Pointer, new_buffer
from thalweg._core import dtypes
from thalweg._core.dtypes import DType, as_dtype
from thalweg._core.errors import NotBuiltError, NotFoundError, invalid, wrong_type
from thalweg._formats import messages
from thalweg._formats.op_signatures import Argument, Signature, op_names, set_attr, signature_of
from thalweg._graphs.definitions import Library


def signature_in(library: Library | None, name: str) -> Signature:
    """That of an op, or of one of the library's functions."""
    if library is not None and name in library:
        return library[name].signature
    if signature := signature_of(name):
        return signature
    reason = f"Op type not registered '{name}': it is neither an op nor a function that was added."
    raise NotFoundError(None, None, reason)


def _argument_fields(signature: Signature, argument: Argument) -> dict[str, Any]:
    field = {"type": "type_attr", "list(type)": "type_list_attr"}.get(
        signature.kinds.get(argument.type, "")
    )
    kind = {field: argument.type} if field else {"type": _number_of(argument.type)}
    names = {"name": argument.name, "number_attr": argument.number}
    return {**names, "is_ref": argument.is_reference, **kind}


def _number_of(dtype_name: str) -> int:
    """The signatures name quantized types too."""
    if dtype_name.startswith("q"):
        numbers = messages.NodeDef.DESCRIPTOR.file.enum_types_by_name["DataType"].values_by_name
        return numbers[f"DT_{dtype_name.upper()}"].number
    return as_dtype(dtype_name)._enum


def op_def(library: Library | None, name: str) -> Any:
    if library is not None and name in library:
        return library.definitions[name].signature
    signature, defaults = signature_in(None, name), messages.NodeDef(op=name)
    add_defaults(defaults)
    return messages.OpDef(
        name=name,
        input_arg=[_argument_fields(signature, each) for each in signature.inputs],
        output_arg=[_argument_fields(signature, each) for each in signature.outputs],
        attr=[
            {"name": key, "type": kind, "default_value": defaults.attr.get(key)}
            for key, kind in signature.kinds.items()
        ],
        is_stateful=signature.is_stateful,
    )


@implements("TF_GetAllOpList")
def all_ops() -> Pointer:
    return new_buffer(messages.OpList(op=[op_def(None, name) for name in op_names()]))


@implements("TF_OpIsStateful")
def is_stateful(name: str) -> int:
    return signature_in(None, name).is_stateful


def _regrouped(signature: Signature, groups: Sequence[Sequence[DType]]) -> Sequence[Any]:
    """The members of a list may have been added one by one."""
    lists = [at for at, argument in enumerate(signature.inputs) if argument.is_list]
    extra = len(groups) - len(signature.inputs)
    if extra <= 0 or not lists:
        return groups
    start, stop = lists[0], lists[0] + extra + 1
    members = [dtype for group in groups[start:stop] for dtype in group]
    return [*groups[:start], members, *groups[stop:]] if len(lists) == 1 else groups[:start]


def imply(definition: Any, signature: Signature, groups: Sequence[Sequence[DType]]) -> None:
    """Sets the attributes that follow from the dtypes of each argument's inputs."""
    for argument, group in zip(signature.inputs, _regrouped(signature, groups), strict=False):
        kind = signature.kinds.get(argument.type)
        if argument.number and argument.number not in definition.attr:
            set_attr(definition, argument.number, len(group), "int")
        if kind and argument.type not in definition.attr and (group or kind != "type"):
            set_attr(definition, argument.type, group[0] if kind == "type" else group, kind)


def checked_attrs(definition: Any, signature: Signature, given: Sequence[DType]) -> dict[str, Any]:
    """The attributes as Python values, if they and the inputs' dtypes fit the signature."""
    for name, value in definition.attr.items():
        declared = signature.kinds.get(name)
        if value.placeholder:
            raise NotBuiltError(f"A placeholder for the attribute `{name}`", "Give it a value.")
        if declared is None and not name.startswith("_"):
            raise invalid(f"{signature.name} has no attribute `{name}`.")
        if declared is not None and kind_of(value, declared) != declared:
            raise invalid(f"`{name}` of {signature.name} is {declared}, not {kind_of(value)}.")
    if missing := signature.kinds.keys() - {*definition.attr, *signature.defaults}:
        raise invalid(f"{signature.name} needs the attributes {sorted(missing)}.")
    attrs = signature.attrs_of(definition)
    wanted = [(x, dtype) for x in signature.inputs for dtype in x.dtypes(attrs)]
    if len(wanted) != len(given):
        raise invalid(f"{signature.name} takes {len(wanted)} inputs, but has {len(given)}.")
    for (argument, dtype), found in zip(wanted, given, strict=True):
        # A table is a variant here, and a resource in TensorFlow.
        if found is not dtype and not (found is dtypes.variant and dtype is dtypes.resource):
            what = f"input `{argument.name}` of {signature.name}"
            raise wrong_type(f"{what} has dtype {found.name}, but must be {dtype.name}")
    return attrs


def list_length(arguments: Sequence[Argument], name: str, attrs: Any) -> int:
    for argument in arguments:
        if argument.name == name:
            return argument.length(attrs)
    raise invalid(f"there is no argument '{name}', only {[each.name for each in arguments]}.")
