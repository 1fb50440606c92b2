"""Tensor lists, and version 1's TensorArray, whose flow stands for a list here."""

from __future__ import annotations

from typing import Any, NamedTuple

from thalweg._core.convert import convert
from thalweg._core.dtypes import DType
from thalweg._core.errors import NotStatic
from thalweg._core.registry import known, raw
from thalweg._core.shapes import TensorShape, as_dims
from thalweg._core.tensor import Spec, Tensor, constant_value, spec_of
from thalweg._graphs.operations import translates
from thalweg._graphs.structured import learn_elements, relaxing_loop
from thalweg._ops import lists
from thalweg._ops.state import content


def _element(shape: Tensor, dtype: DType) -> Spec:
    try:
        return Spec(dtype, lists.element_dims(known(shape, partial=True)))
    except NotStatic:
        return Spec(dtype, None)


def _shape_argument(shape: TensorShape) -> Any:
    return -1 if shape.rank is None else [-1 if size is None else size for size in shape]


def _typed(handle: Tensor, dtype: DType) -> Tensor:
    """A list that has come through an optional has lost its type."""
    if handle._content is None:
        handle._content = Spec(dtype, None)
    return handle


@translates("EmptyTensorList")
def empty(element_shape: Tensor, max_num_elements: Tensor, *, element_dtype: DType) -> Tensor:
    """The limit on its length is there only for XLA."""
    return lists.empty(element=_element(element_shape, element_dtype))


@translates("TensorListReserve")
def reserve(element_shape: Tensor, num_elements: Tensor, *, element_dtype: DType) -> Tensor:
    return lists.reserve(num_elements, element=_element(element_shape, element_dtype))


@translates("TensorListFromTensor")
def from_tensor(tensor: Tensor, element_shape: Tensor) -> Tensor:
    return lists.from_tensor(tensor)


@translates("TensorListPopBack")
def pop(input_handle: Tensor, element_shape: Tensor, *, element_dtype: DType) -> Any:
    """Compiled code trusts a pop, since a gradient pops only what was pushed for it."""
    handle = _typed(input_handle, element_dtype)
    raw.Assert(lists.length(handle) > 0, ["TensorListPopBack: the list is empty."])
    return lists.pop(handle)


@translates("TensorListGetItem")
def get_item(input_handle: Tensor, index: Tensor, shape: Tensor, *, element_dtype: DType) -> Tensor:
    return lists.get_item(_typed(input_handle, element_dtype), index, shape)


@translates("TensorListSetItem")
def set_item(input_handle: Tensor, index: Tensor, item: Tensor, **growth: bool) -> Tensor:
    learn_elements(_typed(input_handle, item.dtype), spec_of(item))
    return lists.set_item(input_handle, index, item, **growth)


@translates("TensorListPushBack")
def push(input_handle: Tensor, tensor: Tensor) -> Tensor:
    learn_elements(_typed(input_handle, tensor.dtype), spec_of(tensor))
    return lists.push(input_handle, tensor)


@translates("TensorListStack")
def stack(
    input_handle: Tensor, shape: Tensor, *, element_dtype: DType, num_elements: int
) -> Tensor:
    return lists.stack(_typed(input_handle, element_dtype), shape, num_elements=num_elements)


@translates("TensorListElementShape")
def element_shape(input_handle: Tensor, *, shape_type: DType) -> Tensor:
    sizes = input_handle._content and input_handle._content.dims
    return convert(_shape_argument(TensorShape(sizes)), shape_type)


@translates("TensorListConcat")
def concat(input_handle: Tensor, *, element_shape: TensorShape) -> Any:
    return lists.concat(input_handle, _shape_argument(element_shape))


@translates("TensorListConcatV2")
def concat_with_lengths(input_handle: Tensor, element_shape: Tensor, leading_dims: Tensor) -> Any:
    """`leading_dims` matters only for elements that were never written, which then are an error."""
    return lists.concat(input_handle, element_shape)


@translates("TensorListSplit")
def split(tensor: Tensor, element_shape: Tensor, lengths: Tensor) -> Tensor:
    return lists.split(tensor, lengths)


def _filled(handle: Tensor, count: Tensor, entry: Any, *, grows: bool = False) -> Tensor:
    """The list, after writing `entry(at)`, an index and an item, for each number below `count`."""

    def write(at: Tensor, current: Tensor) -> list[Tensor]:
        return [at + 1, lists.set_item(current, *entry(at), resize_if_index_out_of_bounds=grows)]

    return relaxing_loop(lambda at, _: [at < count], write, [convert(0), handle])[1]


@translates("TensorListGather")
def gather(input_handle: Tensor, indices: Tensor, element_shape: Any) -> Tensor:
    count = raw.Size(indices)
    chosen = _filled(
        lists.reserve(count, element=content(input_handle)),
        count,
        lambda at: (at, lists.get_item(input_handle, indices[at], element_shape)),
    )
    return lists.stack(chosen, element_shape)


@translates("TensorListScatterIntoExistingList")
def scatter_into(input_handle: Tensor, tensor: Tensor, indices: Tensor) -> Tensor:
    needed = raw.Maximum(raw.Max(indices, 0), -1) + 1
    longer = lists.resize(input_handle, raw.Maximum(lists.length(input_handle), needed))
    return _filled(longer, raw.Size(indices), lambda at: (indices[at], tensor[at]))


@translates("TensorListScatter", "TensorListScatterV2")
def scatter(tensor: Tensor, indices: Tensor, element_shape: Tensor, count: Any = 0) -> Tensor:
    blank = lists.reserve(raw.Maximum(count, 0), element=_element(element_shape, tensor.dtype))
    return scatter_into(blank, tensor, indices)


class _Array(NamedTuple):
    grows: bool


@translates("TensorArrayV3")
def array(size: Tensor, *, dtype: DType, element_shape: TensorShape, dynamic_size: bool) -> Any:
    element = Spec(dtype, as_dims(element_shape))
    if dynamic_size:
        return [_Array(True), lists.resize(lists.empty(element=element), size)]
    return [_Array(False), lists.reserve(size, element=element)]


@translates("TensorArrayWriteV3")
def write(handle: _Array, index: Tensor, value: Tensor, flow_in: Tensor) -> Tensor:
    return lists.set_item(flow_in, index, value, resize_if_index_out_of_bounds=handle.grows)


@translates("TensorArrayReadV3")
def read(handle: _Array, index: Tensor, flow_in: Tensor) -> Tensor:
    return lists.get_item(flow_in, index, -1)


@translates("TensorArraySizeV3")
def size(handle: _Array, flow_in: Tensor) -> Tensor:
    return lists.length(flow_in)


def _counts_from_zero(indices: Tensor) -> bool:
    """Whether these are 0, 1, 2 and so on, as they are for `stack` and `unstack`."""
    if (value := constant_value(indices)) is not None:
        return value.tolist() == list(range(value.size))
    node = getattr(indices, "op", None)
    if node is None or node.type != "Range":
        return False
    return bool(constant_value(node.inputs[0]) == 0 and constant_value(node.inputs[2]) == 1)


@translates("TensorArrayGatherV3")
def gather_rows(
    handle: _Array, indices: Tensor, flow_in: Tensor, *, element_shape: TensorShape
) -> Tensor:
    if not _counts_from_zero(indices):
        return gather(flow_in, indices, _shape_argument(element_shape))
    return raw.GatherV2(lists.stack(flow_in, _shape_argument(element_shape)), indices, 0)


@translates("TensorArrayScatterV3")
def scatter_rows(handle: _Array, indices: Tensor, value: Tensor, flow_in: Tensor) -> Tensor:
    is_new = getattr(getattr(flow_in, "op", None), "type", None) == "TensorListReserve"
    if not (is_new and _counts_from_zero(indices)):
        return scatter_into(flow_in, value, indices)
    length = raw.Maximum(lists.length(flow_in), raw.Size(indices))
    return lists.resize(lists.from_tensor(value), length)


@translates("TensorArrayConcatV3")
def concat_rows(handle: _Array, flow_in: Tensor, *, element_shape_except0: TensorShape) -> Any:
    return lists.concat(flow_in, _shape_argument(TensorShape([None]) + element_shape_except0))


@translates("TensorArraySplitV3")
def split_rows(handle: _Array, value: Tensor, lengths: Tensor, flow_in: Tensor) -> Tensor:
    return lists.split(value, lengths)


@translates("TensorArrayCloseV3")
def close(handle: _Array) -> None:
    return None
