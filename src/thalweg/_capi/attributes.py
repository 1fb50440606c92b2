"""Setting and getting attributes. Nodes, eager ops and kernels all keep theirs in a NodeDef."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from thalweg._capi import tensors
from thalweg._capi.binding import STRUCTS, Registration, implements
from thalweg._capi.foreign import (
    Pointer,
    ffi,
    fill,
    fill_buffer,
    fill_texts,
    items,
    new_buffer,
    parsed,
    read_bytes,
)
from thalweg._core.errors import NotFoundError, invalid
from thalweg._formats import messages
from thalweg._formats.op_signatures import element_kind, field_of, set_attr, signature_of
from thalweg._formats.tensors import shape_proto, tensor_proto

# In the order of TF_AttrType.
KINDS = ("string", "int", "float", "bool", "type", "shape", "tensor", "placeholder", "func")
_FIELDS = tuple(map(field_of, KINDS))
STRUCTS["TF_AttrMetadata"] = (tuple, tuple)


def _setter(suffix: str) -> Registration:
    return implements(f"TF_SetAttr{suffix}", f"TFE_OpSetAttr{suffix}")


def _getter(*suffixes: str) -> Registration:
    prefixes = ("TF_OperationGetAttr", "TF_OpKernelConstruction_GetAttr")
    return implements(*(prefix + suffix for prefix in prefixes for suffix in suffixes))


def _shape(dims: Pointer, rank: int) -> Any:
    return shape_proto(None if rank < 0 else [None if n < 0 else n for n in items(dims, rank)])


def _tensor(tensor: Pointer) -> Any:
    value = tensors.from_c(tensor)
    return tensor_proto(value._value, value.dtype)


def _texts(starts: Pointer, lengths: Pointer, count: int) -> list[bytes]:
    return list(map(read_bytes, items(starts, count), items(lengths, count)))


def _function(op: Any) -> Any:
    return messages.NameAttrList(name=op.definition.op, attr=op.definition.attr)


def _plain_setters(suffix: str, kind: str, convert: Callable[[Any], Any]) -> None:
    @_setter(suffix)
    def set_one(holder: Any, name: str, value: Any) -> None:
        set_attr(holder.definition, name, convert(value), kind)

    @_setter(f"{suffix}List")
    def set_list(holder: Any, name: str, values: list[Any]) -> None:
        set_attr(holder.definition, name, map(convert, values), f"list({kind})")


_plain_setters("Int", "int", int)
_plain_setters("Float", "float", float)
_plain_setters("Bool", "bool", bool)
_plain_setters("Type", "type", int)
_plain_setters("Tensor", "tensor", _tensor)
_plain_setters("Function", "func", _function)


@_setter("String")
def set_string(holder: Any, name: str, value: bytes) -> None:
    set_attr(holder.definition, name, value, "string")


@_setter("StringList")
def set_strings(holder: Any, name: str, starts: Any | None, sizes: Any | None, count: int) -> None:
    set_attr(holder.definition, name, _texts(starts, sizes, count), "list(string)")


@_setter("Shape")
def set_shape(holder: Any, name: str, dims: Any | None, rank: int) -> None:
    set_attr(holder.definition, name, _shape(dims, rank), "shape")


@_setter("ShapeList")
def set_shapes(holder: Any, name: str, dims: Any | None, ranks: list[int]) -> None:
    set_attr(holder.definition, name, map(_shape, items(dims, len(ranks)), ranks), "list(shape)")


@_setter("TensorShapeProto")
def set_shape_proto(holder: Any, name: str, data: bytes) -> None:
    set_attr(holder.definition, name, parsed(messages.TensorShapeProto, data), "shape")


@_setter("TensorShapeProtoList")
def set_shape_protos(holder: Any, name: str, data: Any | None, sizes: list[int]) -> None:
    shapes = [parsed(messages.TensorShapeProto, x) for x in _texts(data, sizes, len(sizes))]
    set_attr(holder.definition, name, shapes, "list(shape)")


@implements("TF_SetAttrFuncName", "TFE_OpSetAttrFunctionName")
def set_function_name(holder: Any, name: str, value: bytes) -> None:
    set_attr(holder.definition, name, value.decode(), "func")


@_setter("Placeholder")
def set_placeholder(holder: Any, name: str, value: str) -> None:
    set_attr(holder.definition, name, value, "placeholder")


@implements("TF_SetAttrValueProto", "TFE_OpSetAttrValueProto", "TF_FunctionSetAttrValueProto")
def set_proto(holder: Any, name: str, data: bytes) -> None:
    holder.definition.attr[name].CopyFrom(parsed(messages.AttrValue, data))


def kind_of(value: Any, declared: str = "") -> str:
    """Such as "list(int)". An empty list is of whatever kind was `declared`."""
    field = value.WhichOneof("value")
    if field != "list":
        return KINDS[_FIELDS.index(field)] if field else "nothing"
    present = [KINDS[_FIELDS.index(each.name)] for each, _ in value.list.ListFields()]
    return f"list({present[0]})" if present else declared if "list" in declared else "list(int)"


def add_defaults(definition: Any) -> None:
    signature = signature_of(definition.op)
    for name, default in signature.defaults.items() if signature else ():
        # A default that is no dtype or no tensor is left to the signature.
        if name not in definition.attr and default is not None:
            set_attr(definition, name, default, signature.kinds[name])  # type: ignore[union-attr]


def _found(holder: Any, name: str) -> Any:
    if name not in holder.definition.attr:
        raise invalid(f"Operation '{holder.name}' has no attr named '{name}'.")
    return holder.definition.attr[name]


def _value(holder: Any, name: str, kind: str) -> Any:
    if name not in holder.definition.attr:
        raise NotFoundError(None, None, f"No attr named '{name}' in '{holder.name}'.")
    value = holder.definition.attr[name]
    if kind_of(value, kind) != kind:
        raise invalid(f"the attribute `{name}` is {kind_of(value)}, not {kind}.")
    element = element_kind(kind)
    return getattr(value if element == kind else value.list, field_of(element))


def _plain_getters(kind: str, *suffixes: str, convert: Callable[[Any], Any] = lambda x: x) -> None:
    @_getter(*suffixes)
    def get_one(holder: Any, name: str, result: Pointer) -> None:
        result[0] = convert(_value(holder, name, kind))

    @_getter(*(f"{suffix}List" for suffix in suffixes))
    def get_list(holder: Any, name: str, results: Any | None, room: int) -> None:
        fill(results, map(convert, _value(holder, name, f"list({kind})")[: max(room, 0)]), room)


_plain_getters("int", "Int", "Int32", "Int64")
_plain_getters("float", "Float")
_plain_getters("bool", "Bool")
_plain_getters("type", "Type")
_plain_getters("tensor", "Tensor", convert=tensors.proto_to_c)


@_getter("String")
def get_string(holder: Any, name: str, result: Any | None, room: int) -> None:
    if text := _value(holder, name, "string")[: room if result else 0]:
        ffi.memmove(result, text, len(text))


@_getter("StringList")
def get_strings(
    holder: Any,
    name: str,
    starts: Any | None,
    lengths: Any | None,
    count: int,
    storage: Any | None,
    room: int,
) -> None:
    fill_texts(
        _value(holder, name, "list(string)")[: max(count, 0)], starts, lengths, storage, room
    )


def _sizes(shape: Any) -> list[int]:
    return [dim.size for dim in shape.dim]


@implements("TF_OperationGetAttrShape", "TF_OpKernelConstruction_GetAttrTensorShape")
def get_shape(holder: Any, name: str, dims: Any | None, room: int) -> None:
    fill(dims, _sizes(_value(holder, name, "shape")), room)


@_getter("ShapeList")
def get_shapes(
    holder: Any, name: str, dims: Any, ranks: Any, count: int, storage: Any | None, room: int
) -> None:
    for at, shape in enumerate(_value(holder, name, "list(shape)")[: max(count, 0)]):
        if fill(storage, _sizes(shape), room) < len(shape.dim):
            raise invalid("the shapes need more storage.")
        dims[at], ranks[at] = storage or ffi.NULL, -1 if shape.unknown_rank else len(shape.dim)
        storage, room = storage and storage + len(shape.dim), room - len(shape.dim)


@_getter("TensorShapeProto")
def get_shape_proto(holder: Any, name: str, buffer: Pointer) -> None:
    fill_buffer(buffer, _value(holder, name, "shape"))


@_getter("TensorShapeProtoList")
def get_shape_protos(holder: Any, name: str, buffers: Any | None, room: int) -> None:
    fill(buffers, map(new_buffer, _value(holder, name, "list(shape)")[: max(room, 0)]), room)


@implements("TF_OperationGetAttrValueProto", "TF_FunctionGetAttrValueProto")
def get_proto(holder: Any, name: str, buffer: Pointer) -> None:
    fill_buffer(buffer, _found(holder, name))


@_getter("Function")
def get_function(holder: Any, name: str) -> Pointer:
    return new_buffer(_value(holder, name, "func"))


def _total_size(element: str, values: Sequence[Any], *, is_list: bool) -> int:
    if element == "string":
        return sum(map(len, values))
    if element != "shape" or (not is_list and values[0].unknown_rank):
        return -1
    return sum(len(shape.dim) for shape in values)


@_getter("Metadata")
def get_metadata(holder: Any, name: str) -> tuple[bool, int, int, int]:
    signature = signature_of(holder.definition.op)
    kind = kind_of(_found(holder, name), signature.kinds.get(name, "") if signature else "")
    element, value = element_kind(kind), _value(holder, name, kind)
    is_list = element != kind
    total = _total_size(element, value if is_list else [value], is_list=is_list)
    return is_list, len(value) if is_list else -1, KINDS.index(element), total


@_getter("Size")
def get_size(holder: Any, name: str, list_size: Pointer, total_size: Pointer) -> None:
    list_size[0] = total_size[0] = -1
    _, list_size[0], _, total_size[0] = get_metadata(holder, name)


@implements("TF_OpKernelConstruction_HasAttr")
def has(holder: Any, name: str) -> bool:
    return name in holder.definition.attr


@implements("TF_OperationGetNumAttrs")
def count(holder: Any) -> int:
    return len(holder.definition.attr)


def _name_at(holder: Any, index: int) -> bytes:
    return sorted(holder.definition.attr)[index if index >= 0 else count(holder)].encode()


@implements("TF_OperationGetAttrNameLength")
def name_length(holder: Any, index: int) -> int:
    return len(_name_at(holder, index))


@implements("TF_OperationGetAttrName")
def get_name(holder: Any, index: int, result: Pointer) -> None:
    ffi.memmove(result, _name_at(holder, index), name_length(holder, index))
