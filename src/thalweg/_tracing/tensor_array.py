"""`tf.TensorArray`."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterator
from typing import Any

from thalweg._core import dtypes
from thalweg._core.context import state
from thalweg._core.convert import convert
from thalweg._core.dtypes import DType, as_dtype
from thalweg._core.errors import NotBuiltError, OutOfRangeError
from thalweg._core.registry import raw
from thalweg._core.shapes import TensorShape, as_dims
from thalweg._core.tensor import Spec, Tensor, constant_value, unwrap
from thalweg._ops import lists
from thalweg._tracing.control_flow import while_loop
from thalweg._tracing.specs import CompositeTensor


class TensorArray(CompositeTensor):
    """A list of tensors of one dtype that loops can read and write.

    `clear_after_read` and `colocate_with_first_write_call` are hints, and have no effect.
    """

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
        if flow is None:
            count = raw.Cast(size, DstT=dtypes.int32)
            element = Spec(self.dtype, as_dims(self.element_shape))
            if self.dynamic_size:
                flow = lists.resize(lists.empty(element=element), count)
            else:
                flow = lists.reserve(count, element=element)
                self._fixed_size = -1 if constant_value(count) is None else int(count._value)
        self.flow: Tensor = flow

    def _components(self) -> list[Tensor]:
        return [self.flow]

    def _with_components(self, components: Iterator[Tensor]) -> TensorArray:
        other = copy.copy(self)
        other.flow = next(components)
        return other

    def _trace_key(self) -> Hashable:
        return (
            self.dtype,
            self.dynamic_size,
            self.element_shape,
            self._infers_shape,
            self._fixed_size,
        )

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
        if state.context.is_eager:
            size = len(unwrap(self.flow))
            if int(index) < 0 or (int(index) >= size and not may_grow):
                raise OutOfRangeError(
                    None, None, f"Index {index} is outside a TensorArray of size {size}."
                )
        return index

    def size(self, name: str | None = None) -> Tensor:
        return lists.length(self.flow) if self._fixed_size < 0 else convert(self._fixed_size)

    def read(self, index: Any, name: str | None = None) -> Tensor:
        return lists.get_item(
            self.flow, self._checked(index, may_grow=False), self._shape_argument()
        )

    def write(self, index: Any, value: Any, name: str | None = None) -> TensorArray:
        item = convert(value, self.dtype)
        index = self._checked(index, may_grow=self.dynamic_size)
        target = self._after_writing(item.shape)
        target.flow = lists.set_item(
            self.flow, index, item, resize_if_index_out_of_bounds=self.dynamic_size
        )
        return target

    def stack(self, name: str | None = None) -> Tensor:
        return lists.stack(self.flow, self._shape_argument(), num_elements=self._fixed_size)

    def unstack(self, value: Any, name: str | None = None) -> TensorArray:
        rows = convert(value, self.dtype)
        target = self._after_writing(rows.shape[1:])
        if self._fixed_size >= 0 and rows.shape[0] not in (None, self._fixed_size):
            return self.scatter(raw.Range(0, rows.shape[0], 1), rows)
        target.flow = lists.from_tensor(rows)
        return target

    def gather(self, indices: Any, name: str | None = None) -> Tensor:
        return raw.GatherV2(self.stack(), indices, 0)

    def scatter(self, indices: Any, value: Any, name: str | None = None) -> TensorArray:
        places, rows = convert(indices), convert(value, self.dtype)
        _, written = while_loop(
            lambda at, _: at < raw.Size(places),
            lambda at, array: (at + 1, array.write(places[at], rows[at])),
            (0, self),
        )
        assert isinstance(written, TensorArray)
        return written

    def concat(self, name: str | None = None) -> Tensor:
        return lists.concat(self.flow, self._shape_argument())[0]

    def split(self, value: Any, lengths: Any, name: str | None = None) -> TensorArray:
        target = self._after_writing(TensorShape(None))
        target.flow = lists.split(convert(value, self.dtype), lengths)
        return target

    def identity(self) -> TensorArray:
        return copy.copy(self)

    def close(self, name: str | None = None) -> None:
        """Does nothing: the elements are freed with the array."""

    def mark_used(self) -> TensorArray:
        return self
