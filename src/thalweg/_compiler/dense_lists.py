"""Tensor lists inside compiled code: a length, and the elements stacked in one tensor.

The stack's first dimension is the list's capacity. For a list that grows, that is a symbol which
the runtime enlarges when a `_Reserve` asks for it. A list of lists stacks the inner lengths and
the inner stacks.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from thalweg._compiler.blocks import Builder, identity_of, is_constant, reserve
from thalweg._core import dtypes
from thalweg._core.context import state
from thalweg._core.convert import convert
from thalweg._core.errors import NotStatic
from thalweg._core.registry import known, raw
from thalweg._core.sizes import UNKNOWN, Dim, differ, less
from thalweg._core.symbolic import Symbol
from thalweg._core.tensor import Spec, SymbolicTensor, Tensor, dims, spec_of
from thalweg._ops import lists
from thalweg._ops.casting import cast
from thalweg._ops.checks import in_range
from thalweg._ops.creation import zeros
from thalweg._ops.slicing import part
from thalweg._ops.state import content


class DenseList(SymbolicTensor):
    """A list whose `items` are None until the first write tells their shape."""

    def __init__(
        self,
        element: Spec,
        size: Tensor,
        capacity: Dim | Symbol,
        items: Tensor | None = None,
        has_shrunk: bool = False,
        uniform: Tensor | None = None,
    ) -> None:
        super().__init__(lists.list_spec(element))
        self.size = size
        self.capacity = capacity
        self.items = items
        # Until the list shrinks, everything past its end is zero.
        self.has_shrunk = has_shrunk
        # What every element is, if that is known. TensorFlow's loops push shapes for a gradient.
        self.uniform = uniform

    @property
    def grows(self) -> bool:
        return isinstance(self.capacity, Symbol)

    @property
    def room(self) -> Dim:
        return self.capacity.value if self.grows else self.capacity

    def changed(self, **fields: Any) -> DenseList:
        """The elements are no longer `uniform`, unless that is given."""
        own = {name: getattr(self, name) for name in ("size", "capacity", "items", "has_shrunk")}
        return DenseList(content(self), **own | fields)


def leaves(value: Tensor | None) -> list[Tensor]:
    if isinstance(value, DenseList):
        return [value.size, *leaves(value.items)]
    return [] if value is None else [value]


def with_leaves(value: Any, new: Iterator[Tensor]) -> Any:
    if isinstance(value, DenseList):
        size = next(new)
        return value.changed(size=size, items=with_leaves(value.items, new), uniform=value.uniform)
    return None if value is None else next(new)


def _map_leaves(function: Callable[..., Tensor], *values: Any) -> Any:
    return with_leaves(values[0], map(function, *map(leaves, values)))


def widened(value: Any, like: Any) -> Any:
    """`value`, with zeros for any items that only `like` has. Their layouts must agree."""
    if like is None:
        return value
    if value is None:
        return _map_leaves(raw.ZerosLike, like)
    if not isinstance(value, DenseList):
        if len(dims(value)) != len(dims(like)) or any(map(differ, dims(value), dims(like))):
            raise NotStatic
        return value
    capacity = value.capacity
    if capacity != like.capacity:
        if value.items is None and like.items is not None and _is_empty(value):
            capacity = like.capacity
        elif (like.items is not None or not _is_empty(like)) and (
            value.grows or like.grows or differ(capacity, like.capacity)
        ):
            raise NotStatic
    items, has_shrunk = widened(value.items, like.items), value.has_shrunk or like.has_shrunk
    is_blank = like.items is None and _is_empty(like)
    uniform = value.uniform if is_blank else _uniform_with(value, like.uniform)
    is_same = items is value.items and uniform is value.uniform
    if is_same and (capacity, has_shrunk) == (value.capacity, value.has_shrunk):
        return value
    return value.changed(capacity=capacity, items=items, has_shrunk=has_shrunk, uniform=uniform)


def _uniform_with(handle: DenseList, item: Tensor | None) -> Tensor | None:
    """The known integers that all of a list's elements and `item` are, if there are any."""
    if item is None or not is_constant(item) or not item.dtype.is_integer:
        return None
    if handle.items is None and _is_empty(handle):
        return item
    is_equal = handle.uniform is not None and identity_of(handle.uniform) == identity_of(item)
    return handle.uniform if is_equal else None


def _is_empty(handle: DenseList) -> bool:
    return identity_of(handle.size) == identity_of(convert(0))


def _builder() -> Builder:
    assert isinstance(state.context, Builder)
    return state.context


def _with_room_for(handle: DenseList, size: Tensor) -> Tensor:
    if handle.grows:
        return reserve(size, capacity=handle.capacity)
    _builder().check(size <= handle.capacity)
    return size


def _read(handle: DenseList, index: Tensor, element_shape: Any = -1) -> Tensor:
    if handle.items is None:
        shape = lists.element_spec(handle, element_shape).dims
        if shape is None or UNKNOWN in shape or content(handle).dtype is dtypes.variant:
            raise NotStatic
        return zeros(shape, content(handle).dtype)

    def row(stack: Tensor) -> Tensor:
        return _builder().emit(raw.GatherV2, [stack, index, 0], {"batch_dims": 0})

    return _map_leaves(row, handle.items)


def _written(handle: DenseList, index: Tensor, item: Tensor) -> Any:
    """The list's items after a write."""
    lists.check_item(handle, item)
    blank = _map_leaves(lambda leaf: zeros((handle.room, *dims(leaf)), leaf.dtype), item)
    items = widened(handle.items, blank)
    item = widened(item, _read(handle.changed(items=items), index))

    def write(stack: Tensor, row: Tensor) -> Tensor:
        return raw._Scatter(stack, index, row, axis=0, combine=None)

    return _map_leaves(write, items, item)


def _checked(handle: DenseList, index: Tensor) -> Tensor:
    _builder().check(in_range(index, cast(handle.size, dtypes.int64)))
    return index


def _set_item(
    handle: DenseList, index: Tensor, item: Tensor, *, resize_if_index_out_of_bounds: bool
) -> Tensor:
    if not resize_if_index_out_of_bounds:
        return handle.changed(items=_written(handle, _checked(handle, index), item))
    if not handle.grows or handle.has_shrunk:
        raise NotStatic
    _builder().check(in_range(index, dtypes.int32.max))
    end = _with_room_for(handle, cast(index, dtypes.int32) + 1)
    return handle.changed(size=raw.Maximum(handle.size, end), items=_written(handle, end - 1, item))


def _resize(handle: DenseList, size: Tensor) -> Tensor:
    size = cast(size, dtypes.int32)
    if _is_empty(handle) and not handle.has_shrunk:
        _builder().check(size >= 0)
        is_zero = identity_of(size) == identity_of(handle.size)
        return handle if is_zero else handle.changed(size=_with_room_for(handle, size))
    # Growing would expose old elements. The failed check hands that rare case to the host.
    _builder().check((size >= 0) & (size <= handle.size))
    return handle.changed(size=size, has_shrunk=True)


def _push(handle: DenseList, tensor: Tensor) -> Tensor:
    size = handle.size + 1
    items = _written(handle, _with_room_for(handle, size) - 1, tensor)
    return handle.changed(size=size, items=items, uniform=_uniform_with(handle, tensor))


def _pop(handle: DenseList) -> list[Tensor]:
    size = handle.size - 1
    rest = handle.changed(size=size, has_shrunk=True, uniform=handle.uniform)
    if handle.uniform is None:
        return [rest, _read(handle, size)]
    _builder().check(size >= 0)
    return [rest, handle.uniform]


def _reserved(size: Tensor, *, element: Spec) -> Tensor:
    if less(known(size), 0):
        raise NotStatic
    return DenseList(element, cast(size, dtypes.int32), known(size))


def _from_tensor(tensor: Tensor) -> Tensor:
    element = spec_of(tensor)._replace(dims=dims(tensor)[1:])
    return DenseList(element, convert(dims(tensor)[0], dtypes.int32), dims(tensor)[0], tensor)


def _stack(handle: DenseList, element_shape: Any, *, num_elements: int) -> Tensor:
    count = known(handle.size)
    if handle.grows or (num_elements != -1 and differ(count, num_elements)):
        raise NotStatic
    if handle.items is None:
        nothing = _read(handle, handle.size, element_shape)
        return zeros((count, *dims(nothing)), nothing.dtype)
    return part(handle.items, 0, 0, count)


def _zeros(handle: Any) -> Any:
    if isinstance(handle, DenseList):
        return handle.changed(items=_zeros(handle.items))
    return None if handle is None else raw.ZerosLike(handle)


def _add(first: Any, second: Any) -> Any:
    if isinstance(first, DenseList):
        first, second = widened(first, second), widened(second, first)
        return first.changed(items=_add(first.items, second.items))
    return None if first is None else first + second


# Each list op, as a function of the same arguments. The specialiser makes the empty ones.
RULES: dict[Any, Callable[..., Any]] = {
    lists.reserve: _reserved,
    lists.length: lambda handle: handle.size,
    lists.get_item: lambda handle, index, shape: _read(handle, _checked(handle, index), shape),
    lists.set_item: _set_item,
    lists.resize: _resize,
    lists.push: _push,
    lists.pop: _pop,
    lists.from_tensor: _from_tensor,
    lists.stack: _stack,
    lists.list_zeros: _zeros,
    lists.list_add: _add,
}
