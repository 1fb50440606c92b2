"""Tensor lists, which hold a `TensorArray` and the values that a loop saves for its gradient.

On the host a list is a tuple in a variant tensor, with None for an element not yet written.
The compiler keeps the same list in one dense buffer.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from thalweg._core.convert import convert
from thalweg._core.dtypes import INDICES, int32, int64, variant
from thalweg._core.errors import invalid
from thalweg._core.registry import Call, host, raw
from thalweg._core.sizes import UNKNOWN, Dims, merge, show
from thalweg._core.tensor import EagerTensor, Spec, Tensor, dims, spec_of, unwrap, wrap
from thalweg._ops.creation import zeros
from thalweg._ops.elementwise import filled_in
from thalweg._ops.state import content

_LIST: dict[str, Any] = {"input_handle": {variant}, "index": INDICES, "size": INDICES}


def list_spec(element: Spec) -> Spec:
    return Spec(variant, (), None, element)


def _make(items: Any, element: Spec) -> Tensor:
    return wrap(tuple(items), variant, element)


def element_dims(shape: Any) -> Dims | None:
    """An `element_shape` input, in which -1 stands for an unknown rank or dimension."""
    if not isinstance(shape, tuple):
        return None
    return tuple(UNKNOWN if size == -1 else size for size in shape)


def _refined(element: Spec, shape: Dims | None) -> Spec:
    if element.dims is None or shape is None:
        return element._replace(dims=shape if element.dims is None else element.dims)
    return element._replace(dims=merge(element.dims, shape, "the shapes of the list's elements"))


def _check_dtype(handle: Tensor, item: Tensor) -> None:
    if item.dtype is not content(handle).dtype:
        raise invalid(f"cannot put {item.dtype.name} in a list of {content(handle).dtype.name}.")


def check_item(handle: Tensor, item: Tensor) -> None:
    _check_dtype(handle, item)
    _refined(content(handle), item._dims)


def _unchanged_spec(input_handle: Tensor, *inputs: Any, **attrs: Any) -> Spec:
    return spec_of(input_handle)


def element_spec(input_handle: Tensor, element_shape: Any) -> Spec:
    return _refined(content(input_handle), element_dims(element_shape))


def _whole_dims(element: Spec) -> Dims | None:
    return None if element.dims is None or UNKNOWN in element.dims else element.dims


def _blank(handle: Tensor, element_shape: Any) -> Tensor:
    """An element that was never written reads as zeros, if any shape for it is known."""
    element = element_spec(handle, element_shape)
    if _whole_dims(element) is None:
        written = (item._dims for item in unwrap(handle) if item is not None)
        element = _refined(element, next(written, None))
    if _whole_dims(element) is None:
        raise invalid(f"an element was never written, and its shape is {show(element.dims)}.")
    return zeros(element.dims, element.dtype)


def _all_items(handle: Tensor, element_shape: Any) -> list[Tensor]:
    items = unwrap(handle)
    if all(item is not None for item in items):
        return list(items)
    blank = _blank(handle, element_shape)
    return [blank if item is None else item for item in items]


def _position(handle: Tensor, index: Any, *, may_grow: bool = False) -> int:
    length = len(unwrap(handle))
    if int(index) < 0 or (int(index) >= length and not may_grow):
        raise invalid(f"index {int(index)} is out of range for a list with {length} elements.")
    return int(index)


def _length(size: Any) -> int:
    if int(size) < 0:
        raise invalid(f"a list cannot have {int(size)} elements.")
    return int(size)


@host("EmptyTensorList", returns=variant)
def empty(*, element: Spec) -> Tensor:
    return _make((), element)


@host("TensorListReserve", own=_LIST, returns=variant)
def reserve(size: Tensor, *, element: Spec) -> Tensor:
    return _make([None] * _length(size), element)


empty.shape(lambda element: list_spec(element))
reserve.shape(lambda size, element: list_spec(element))


@host("TensorListLength", own=_LIST, returns=int32)
def length(input_handle: Tensor) -> Tensor:
    return convert(len(unwrap(input_handle)), int32)


length.shape(lambda input_handle: ())


@host("TensorListGetItem", own=_LIST, static=("element_shape",))
def get_item(input_handle: Tensor, index: Tensor, element_shape: Any) -> Tensor:
    item = unwrap(input_handle)[_position(input_handle, index)]
    return _blank(input_handle, element_shape) if item is None else item


get_item.shape(lambda input_handle, index, shape: element_spec(input_handle, shape))


@get_item.gradient
def _get_item_gradient(call: Call, g: Tensor) -> list[Tensor]:
    return [set_item(raw.ZerosLike(call.inputs[0]), call.inputs[1], g)]


@host("TensorListSetItem", own=_LIST, returns=variant)
def set_item(
    input_handle: Tensor,
    index: Tensor,
    item: Tensor,
    *,
    resize_if_index_out_of_bounds: bool = False,
) -> Tensor:
    check_item(input_handle, item)
    at = _position(input_handle, index, may_grow=resize_if_index_out_of_bounds)
    items = list(unwrap(input_handle))
    items += [None] * (at + 1 - len(items))
    items[at] = item
    return _make(items, content(input_handle))


@set_item.shape
def _set_item_spec(input_handle: Tensor, index: Tensor, item: Tensor, **_: bool) -> Spec:
    check_item(input_handle, item)
    return spec_of(input_handle)


@set_item.gradient
def _set_item_gradient(call: Call, g: Tensor) -> list[Any]:
    handle, index, item = call.inputs

    def for_list() -> Tensor:
        rest = set_item(g, index, raw.ZerosLike(item))
        return resize(rest, length(handle)) if call.attrs["resize_if_index_out_of_bounds"] else rest

    return [for_list, None, lambda: get_item(g, index, _shape_argument(item))]


def _shape_argument(item: Tensor) -> Any:
    return -1 if item.dtype is variant else raw.Shape(item)


@host("TensorListResize", own=_LIST, returns=variant)
def resize(input_handle: Tensor, size: Tensor) -> Tensor:
    items = unwrap(input_handle)[: _length(size)]
    return _make(items + (None,) * (_length(size) - len(items)), content(input_handle))


resize.shape(_unchanged_spec)
resize.gradient(lambda call, g: [resize(g, length(call.inputs[0]))])


@host("TensorListPushBack", own=_LIST, returns=variant)
def push(input_handle: Tensor, tensor: Tensor) -> Tensor:
    _check_dtype(input_handle, tensor)
    return _make((*unwrap(input_handle), tensor), content(input_handle))


push.shape(_unchanged_spec)
push.gradient(lambda call, g: raw.TensorListPopBack(g))


@host("TensorListPopBack", own=_LIST, returns=(variant, None))
def pop(input_handle: Tensor) -> list[Tensor]:
    _position(input_handle, 0)
    *items, last = unwrap(input_handle)
    return [_make(items, content(input_handle)), _blank(input_handle, -1) if last is None else last]


pop.shape(lambda input_handle: [spec_of(input_handle), content(input_handle)])


@pop.gradient
def _pop_gradient(call: Call, *gradients: Tensor | None) -> list[Tensor]:
    return [push(*filled_in(gradients, call.outputs))]


@host("TensorListFromTensor", returns=variant)
def from_tensor(tensor: EagerTensor) -> Tensor:
    element = _from_tensor_spec(tensor).content
    assert element is not None
    rows = [EagerTensor(tensor._value[at, ...], tensor.dtype) for at in range(len(tensor))]
    return _make(rows, element)


@from_tensor.shape
def _from_tensor_spec(tensor: Tensor) -> Spec:
    if tensor._dims == ():
        raise invalid("cannot unstack a scalar.")
    return list_spec(Spec(tensor.dtype, tensor._dims and tensor._dims[1:]))


from_tensor.gradient(lambda call, g: [raw.TensorListStack(g, raw.Shape(call.inputs[0])[1:])])


@host("TensorListStack", own=_LIST, static=("element_shape",))
def stack(input_handle: Tensor, element_shape: Any, *, num_elements: int = -1) -> Tensor:
    items = _all_items(input_handle, element_shape)
    if num_elements not in (-1, len(items)):
        raise invalid(f"expected a list of {num_elements} elements, but it has {len(items)}.")
    if not items:
        nothing = _blank(input_handle, element_shape)
        return zeros((0, *dims(nothing)), nothing.dtype)
    for item in items:
        merge(dims(items[0]), dims(item), "the shapes of the list's elements")
    return EagerTensor(np.stack(list(map(np.asarray, items))), items[0].dtype)


@stack.shape
def _stack_spec(input_handle: Tensor, element_shape: Any, *, num_elements: int) -> Spec:
    element = element_spec(input_handle, element_shape)
    count = UNKNOWN if num_elements < 0 else num_elements
    return Spec(element.dtype, None if element.dims is None else (count, *element.dims))


stack.gradient(lambda call, g: [from_tensor(g)])


@host("_ListZeros", own=_LIST, returns=variant)
def list_zeros(input_handle: Tensor) -> Tensor:
    items = [None if item is None else raw.ZerosLike(item) for item in unwrap(input_handle)]
    return _make(items, content(input_handle))


@host("_ListAdd", types={variant})
def list_add(input_handle: Tensor, other: Tensor) -> Tensor:
    def add(first: Tensor | None, second: Tensor | None) -> Tensor | None:
        if first is None or second is None:
            return second if first is None else first
        return raw.AddN([first, second])

    return _make(map(add, unwrap(input_handle), unwrap(other)), content(input_handle))


list_zeros.shape(_unchanged_spec)
list_add.shape(_unchanged_spec)


@host("TensorListConcat", own=_LIST, static=("element_shape",), returns=(None, int64))
def concat(input_handle: Tensor, element_shape: Any) -> list[Tensor]:
    """The elements joined along their first axis, and their lengths."""
    items = _all_items(input_handle, element_shape)
    spec, _ = _concat_specs(input_handle, element_shape)
    row = (spec.dims or ())[1:]
    if not items and UNKNOWN in row:
        raise invalid(f"an empty list needs the shape of its rows, but that is {show(row)}.")
    joined = raw.ConcatV2(items, 0) if items else zeros((0, *row), spec.dtype)
    return [joined, convert([dims(item)[0] for item in items], int64)]


@concat.shape
def _concat_specs(input_handle: Tensor, element_shape: Any) -> list[Spec]:
    element = element_spec(input_handle, element_shape)
    joined = element._replace(dims=element.dims and (UNKNOWN, *element.dims[1:]))
    return [joined, Spec(int64, (UNKNOWN,))]


@concat.gradient
def _concat_gradient(call: Call, g: Tensor, _: None) -> list[Tensor]:
    return [split(g, call.outputs[1])]


@host("TensorListSplit", own={"lengths": INDICES}, returns=variant)
def split(tensor: Tensor, lengths: Tensor) -> Tensor:
    pieces = raw.SplitV(tensor, lengths, 0, num_split=dims(lengths)[0])
    return _make(pieces, _piece_spec(tensor))


def _piece_spec(tensor: Tensor) -> Spec:
    return Spec(tensor.dtype, tensor._dims and (UNKNOWN, *tensor._dims[1:]))


split.shape(lambda tensor, lengths: list_spec(_piece_spec(tensor)))
split.gradient(lambda call, g: [concat(g, -1)[0]])
