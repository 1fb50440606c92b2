"""`tf.TensorArray`."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

from thalweg._core import dtypes
from thalweg._core.context import state
from thalweg._core.convert import convert
from thalweg._core.dtypes import DType, as_dtype
from thalweg._core.errors import NotBuiltError, OutOfRangeError, invalid
from thalweg._core.registry import raw
from thalweg._core.shapes import TensorShape, as_dims
from thalweg._core.tensor import Spec, Tensor, constant_value
from thalweg._ops import lists
from thalweg._ops.creation import zeros
from thalweg._ops.index_math import as_index
from thalweg._tracing.control_flow import while_loop
from thalweg._tracing.specs import CompositeTensor, TypeSpec

Items = list[Tensor | None]


class TensorArray(CompositeTensor):
    """A list of tensors of one dtype that loops can read and write.

    Run eagerly it is a Python list, and in a graph a tensor list, its `flow`. Reading leaves an
    element in place: `clear_after_read` and `colocate_with_first_write_call` are hints.

    >>> squares = tf.TensorArray(tf.int32, size=0, dynamic_size=True)
    >>> for n in range(3):
    ...     squares = squares.write(n, n * n)
    >>> squares.stack().numpy().tolist()
    [0, 1, 4]
    """

    handle = None

    def __init__(
        self,
        dtype: Any,
        size: Any = None,
        dynamic_size: bool | None = None,
        clear_after_read: bool | None = None,
        tensor_array_name: str | None = None,
        handle: Any = None,
        flow: Tensor | None = None,
        infer_shape: bool = True,
        element_shape: Any = None,
        colocate_with_first_write_call: bool = True,
        name: str | None = None,
    ) -> None:
        if handle is not None:
            raise NotBuiltError("tf.TensorArray with `handle`")
        if (size is None) == (flow is None):
            raise ValueError("A TensorArray needs exactly one of `size` and `flow`.")
        self.dtype: DType = as_dtype(dtype)
        self.dynamic_size = bool(dynamic_size)
        self.element_shape = TensorShape(element_shape)
        self._infers_shape = infer_shape
        self._fixed_size = -1
        self._contents: Tensor | Items = [] if flow is None else flow
        if size is not None:
            count: Any = as_index(size, dtypes.int32)
            self._note_size(constant_value(count))
            if not state.context.is_eager:
                self._contents = self._reserved(count)
            elif count < 0:
                raise invalid(f"A TensorArray cannot have {int(count)} elements.")
            else:
                self._contents = [None] * int(count)

    def _note_size(self, size: Any) -> None:
        self._fixed_size = -1 if size is None or self.dynamic_size else int(size)

    def _reserved(self, count: Any) -> Tensor:
        element = Spec(self.dtype, as_dims(self.element_shape))
        if self.dynamic_size:
            return lists.resize(lists.empty(element=element), count)
        return lists.reserve(count, element=element)

    @property
    def flow(self) -> Tensor:
        if isinstance(self._contents, Tensor):
            return self._contents
        flow = self._reserved(len(self._contents))
        for index, item in enumerate(self._contents):
            if item is not None:
                flow = lists.set_item(flow, index, item)
        return flow

    @property
    def _items(self) -> Items | None:
        """The Python list, while it can be used."""
        is_usable = isinstance(self._contents, list) and state.context.is_eager
        return self._contents if is_usable else None  # type: ignore[return-value]

    def _components(self) -> list[Tensor]:
        return [self.flow]

    def _with_components(self, components: Iterator[Tensor]) -> TensorArray:
        other = copy.copy(self)
        other._contents = next(components)
        return other

    @property
    def _type_spec(self) -> TensorArraySpec:
        return TensorArraySpec.from_value(self)

    def _merged(self, other: Any) -> TensorArray:
        if self.dtype is not other.dtype:
            raise TypeError(
                f"A TensorArray cannot hold both {self.dtype.name} and {other.dtype.name}."
            )
        merged = copy.copy(self)
        # An array of unknown rank has not been written to yet.
        shapes = [x.element_shape for x in (self, other) if x.element_shape] or [self.element_shape]
        merged.element_shape = shapes[0].most_specific_compatible_shape(shapes[-1])
        merged._fixed_size = self._fixed_size if self._fixed_size == other._fixed_size else -1
        return merged

    def _after_writing(self, shape: TensorShape) -> TensorArray:
        """The array that a write goes to. Eagerly that is this one, as in TensorFlow."""
        if not self.element_shape.is_compatible_with(shape):
            raise ValueError(
                f"Cannot write shape {shape} to a TensorArray of {self.element_shape}."
            )
        target = self if state.context.is_eager else copy.copy(self)
        if self._infers_shape:
            target.element_shape = self.element_shape.merge_with(shape)
        return target

    def _shape_argument(self) -> Any:
        shape = self.element_shape
        return [-1 if size is None else size for size in shape] if shape else -1

    def _checked(self, index: Any, *, may_grow: bool) -> Any:
        if not state.context.is_eager:
            return index
        size: Any = self.size() if self._items is None else len(self._items)
        given: Any = index if type(index) is int else as_index(index)
        at = int(given)
        if at < 0 or (at >= size and not may_grow):
            reason = f"Index {at} is outside a TensorArray of size {int(size)}."
            raise OutOfRangeError(None, None, reason)
        return at

    def _written(self) -> list[Tensor]:
        """All of the Python list, with zeros for what was never written. Else nothing."""
        return [self.read(index) for index in range(len(self._items or ()))]

    def size(self, name: str | None = None) -> Tensor:
        size = self._fixed_size if self._items is None else len(self._items)
        return lists.length(self.flow) if size < 0 else convert(size)

    def read(self, index: Any, name: str | None = None) -> Tensor:
        index = self._checked(index, may_grow=False)
        if self._items is not None:
            if (item := self._items[index]) is not None:
                return item
            if self.element_shape.is_fully_defined():
                return zeros(tuple(self.element_shape), self.dtype)
        return lists.get_item(self.flow, index, self._shape_argument())

    def write(self, index: Any, value: Any, name: str | None = None) -> TensorArray:
        item = convert(value, self.dtype)
        index = self._checked(index, may_grow=self.dynamic_size)
        target = self._after_writing(item.shape)
        if (items := self._items) is not None:
            items += [None] * (index + 1 - len(items))
            items[index] = item
        else:
            grows = self.dynamic_size
            target._contents = lists.set_item(
                self.flow, index, item, resize_if_index_out_of_bounds=grows
            )
        return target

    def stack(self, name: str | None = None) -> Tensor:
        if items := self._written():
            return raw.Pack(items)
        shape = self._shape_argument()
        if self._items == [] and not self.element_shape.is_fully_defined():
            return zeros((0,), self.dtype)
        return lists.stack(self.flow, shape, num_elements=self._fixed_size)

    def unstack(self, value: Any, name: str | None = None) -> TensorArray:
        rows = convert(value, self.dtype)
        count = rows.shape.with_rank_at_least(1)[0]
        if count is not None and 0 <= self._fixed_size < count:
            raise ValueError(f"A TensorArray of size {self._fixed_size} cannot take {count} rows.")
        target = self._after_writing(rows.shape[1:])
        if count is not None:
            target._note_size(count)
        is_eager = state.context.is_eager
        target._contents = (
            list(raw.Unpack(rows, num=count)) if is_eager else lists.from_tensor(rows)
        )
        return target

    def gather(self, indices: Any, name: str | None = None) -> Tensor:
        places = convert(indices, hint=dtypes.int32)
        if self._items is None and self._infers_shape:
            return raw.GatherV2(self.stack(), places, 0)
        # Only the elements that are asked for need to have one shape.
        chosen = TensorArray(self.dtype, raw.Size(places), element_shape=self.element_shape)
        return chosen._filled(raw.Size(places), lambda at: (at, self.read(places[at]))).stack()

    def scatter(self, indices: Any, value: Any, name: str | None = None) -> TensorArray:
        places, rows = convert(indices, hint=dtypes.int32), convert(value, self.dtype)
        places.shape.assert_is_compatible_with(rows.shape[:1])
        return self._filled(raw.Size(places), lambda at: (places[at], rows[at]))

    def _filled(self, count: Tensor, entry: Any) -> TensorArray:
        """After `count` writes, each of the index and value that `entry` gives for its number."""
        return while_loop(
            lambda at, _: at < count, lambda at, array: (at + 1, array.write(*entry(at))), (0, self)
        )[1]

    def concat(self, name: str | None = None) -> Tensor:
        if items := self._written():
            return raw.ConcatV2(items, 0)
        return lists.concat(self.flow, self._shape_argument())[0]

    def split(self, value: Any, lengths: Any, name: str | None = None) -> TensorArray:
        whole, sizes = convert(value, self.dtype), convert(lengths, hint=dtypes.int64)
        count = sizes.shape.with_rank(1)[0]
        if count is not None and self._fixed_size not in (-1, count):
            raise ValueError(
                f"A TensorArray of size {self._fixed_size} cannot take {count} pieces."
            )
        target = self._after_writing(TensorShape([None]) + whole.shape[1:])
        target._contents, target._infers_shape = lists.split(whole, sizes), False
        return target

    def identity(self) -> TensorArray:
        other = copy.copy(self)
        other._contents = copy.copy(self._contents)
        return other

    def close(self, name: str | None = None) -> None:
        """Does nothing: the elements are freed with the array."""

    def mark_used(self) -> TensorArray:
        return self


class TensorArraySpec(TypeSpec):
    """The type of a `TensorArray`."""

    value_type = TensorArray

    def __init__(
        self,
        element_shape: Any = None,
        dtype: Any = dtypes.float32,
        dynamic_size: bool = False,
        infer_shape: bool = True,
    ) -> None:
        self._element_shape = TensorShape(element_shape)
        self._dtype = as_dtype(dtype)
        self._dynamic_size = dynamic_size
        self._infers_shape = infer_shape

    @staticmethod
    def from_value(value: Any) -> TensorArraySpec:
        if not isinstance(value, TensorArray):
            raise TypeError(f"Expected a tf.TensorArray, but got {value!r}.")
        return TensorArraySpec(
            value.element_shape, value.dtype, value.dynamic_size, value._infers_shape
        )

    def _serialize(self) -> tuple[Any, ...]:
        return self._element_shape, self._dtype, self._dynamic_size, self._infers_shape

    def _component_specs(self) -> list[Spec]:
        return [lists.list_spec(Spec(self._dtype, as_dims(self._element_shape)))]

    def _from_components(self, components: Iterator[Tensor]) -> TensorArray:
        return TensorArray(
            self._dtype,
            flow=next(components),
            dynamic_size=self._dynamic_size,
            infer_shape=self._infers_shape,
            element_shape=self._element_shape,
        )
