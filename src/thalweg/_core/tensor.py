"""Tensors: immutable values, either computed already or standing for a node's output."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from thalweg._core import dtypes
from thalweg._core.dtypes import DType
from thalweg._core.errors import NotStatic, OperatorNotAllowedInGraphError
from thalweg._core.memory import copy_of
from thalweg._core.shapes import TensorShape, as_dims
from thalweg._core.sizes import Dims

if TYPE_CHECKING:
    from thalweg._core.graph import Graph, Node

Array = np.ndarray[Any, Any]
CPU_NAME = "/job:localhost/replica:0/task:0/device:CPU:0"


class Spec(NamedTuple):
    """What is known of a tensor before it is computed."""

    dtype: DType
    dims: Dims | None
    # For integers this may be an object array that holds symbolic or unknown entries.
    value: Array | None = None
    # What a variable's handle or a tensor list holds.
    content: Spec | None = None


class TensorLike:
    """Base of everything for which `tf.is_tensor` is true."""


class Operators:
    """Python's operators on tensors and variables. `_ops/operators.py` supplies them."""

    __array_priority__ = 100

    __add__: Any
    __radd__: Any
    __sub__: Any
    __rsub__: Any
    __mul__: Any
    __rmul__: Any
    __truediv__: Any
    __rtruediv__: Any
    __floordiv__: Any
    __mod__: Any
    __neg__: Any
    __abs__: Any
    __pow__: Any
    __and__: Any
    __or__: Any
    __xor__: Any
    __invert__: Any
    __lt__: Any
    __le__: Any
    __gt__: Any
    __ge__: Any
    __getitem__: Any


class Reference:
    """A hashable stand-in for a tensor or variable, whose own `==` compares elements."""

    def __init__(self, target: Any) -> None:
        self._target = target

    def deref(self) -> Any:
        return self._target

    def __hash__(self) -> int:
        return id(self._target)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reference) and other._target is self._target


class Tensor(Operators, TensorLike):
    """An immutable array of one dtype."""

    dtype: DType
    _dims: Dims | None
    _value: Array | None
    _content: Spec | None = None

    @property
    def shape(self) -> TensorShape:
        return TensorShape(self._dims)

    @property
    def ndim(self) -> int | None:
        return None if self._dims is None else len(self._dims)

    def get_shape(self) -> TensorShape:
        return self.shape

    def set_shape(self, shape: Any) -> None:
        self._dims = as_dims(self.shape.merge_with(shape))

    def ref(self) -> Reference:
        return Reference(self)

    experimental_ref = ref

    def __hash__(self) -> int:
        raise TypeError("Tensor is unhashable. Use tensor.ref() as the key instead.")

    def __copy__(self) -> Tensor:
        return self

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self


class EagerTensor(Tensor):
    """A tensor whose elements are in an array that nothing writes to."""

    _value: Array
    _resident: Any = None
    # If this is an asset's path, a graph captures it, so that a loaded model can replace it.
    _asset: Any = None
    device = backing_device = CPU_NAME
    # `_runtime/placement.py` supplies these.
    cpu: Any
    gpu: Any

    def __init__(self, array: Array, dtype: DType) -> None:
        self._value = array
        self._dims = array.shape
        self.dtype = dtype

    def numpy(self) -> Any:
        return copy_of(self._value) if self._value.ndim else self._value[()]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        view = self._value.view()
        view.flags.writeable = False
        return np.array(view, dtype=dtype, copy=copy)

    def __bool__(self) -> bool:
        return bool(self._value)

    def __int__(self) -> int:
        return int(self._value.item())

    def __float__(self) -> float:
        return float(self._value.item())

    def __complex__(self) -> complex:
        return complex(self._value.item())

    def __index__(self) -> int:
        return operator.index(self._value[()])

    def __len__(self) -> int:
        if not self._dims:
            raise TypeError("Scalar tensor has no `len()`.")
        return int(self._dims[0])

    def __iter__(self) -> Iterator[Tensor]:
        if not self._dims:
            raise TypeError("Cannot iterate over a scalar tensor.")
        return (self[index] for index in range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return EagerTensor, (self._value, self.dtype)

    def __format__(self, format_spec: str) -> str:
        return format(self.numpy(), format_spec)

    def _text(self, render: Any) -> str:
        if not self.dtype.is_numpy_compatible:
            return f"<{self.dtype.name}>"
        value = self.numpy()
        text = str(value) if isinstance(value, np.generic) else render(value)
        return f"\n{text}" if "\n" in text else str(text)

    def __str__(self) -> str:
        return f"tf.Tensor({self._text(str)}, shape={self.shape}, dtype={self.dtype.name})"

    def __repr__(self) -> str:
        return f"<tf.Tensor: shape={self.shape}, dtype={self.dtype.name}, numpy={self._text(repr)}>"


class SymbolicTensor(Tensor):
    """An input of a graph, or the output of one of its nodes."""

    device = ""

    def __init__(self, spec: Spec, node: Node | None = None, value_index: int = 0) -> None:
        self.dtype, self._dims, self._value, self._content = spec
        self._node = node
        self.value_index = value_index

    @property
    def op(self) -> Node:
        assert self._node is not None
        return self._node

    @property
    def graph(self) -> Graph:
        return self.op.graph

    @property
    def name(self) -> str:
        return f"{self._node.name}:{self.value_index}" if self._node else ""

    def _refuse(self, action: str) -> OperatorNotAllowedInGraphError:
        return OperatorNotAllowedInGraphError(
            f"{action} is not allowed, because {self!r} has no value while it is traced. Use "
            "tf.cond or tf.while_loop, or let AutoGraph convert the statement: it needs "
            "autograph=True and the function's source code."
        )

    def __bool__(self) -> bool:
        raise self._refuse("Using a symbolic tensor as a Python bool")

    def __int__(self) -> int:
        """Programs convert a tensor once `tf.get_static_value` has shown that it is known."""
        value = constant_value(self)
        if value is None:
            raise self._refuse("Converting a symbolic tensor to a Python int")
        return int(value.item())

    def __iter__(self) -> Iterator[Tensor]:
        if self._dims == ():
            raise TypeError("Cannot iterate over a scalar tensor.")
        if self.shape[0] is None:
            raise self._refuse("Iterating over a symbolic tensor")
        return (self[index] for index in range(self.shape[0]))

    def __len__(self) -> int:
        raise TypeError(f"len() is not defined for {self!r}. Use x.shape or tf.shape(x).")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        raise NotImplementedError(
            f"Cannot convert {self!r} to a NumPy array while it is traced. Use TensorFlow's ops."
        )

    def __str__(self) -> str:
        shape = "" if self._dims is None else f"shape={self.shape}, "
        return f'Tensor("{self.name}", {shape}dtype={self.dtype.name})'

    def __repr__(self) -> str:
        return f"<tf.Tensor '{self.name}' shape={self.shape} dtype={self.dtype.name}>"


def dims(tensor: Tensor) -> Dims:
    """The dimensions of a tensor whose rank is known."""
    if tensor._dims is None:
        raise NotStatic(tensor)
    return tensor._dims


def rank(tensor: Tensor) -> int:
    return len(dims(tensor))


def spec_of(tensor: Tensor) -> Spec:
    """The spec of any tensor that could take this one's place."""
    return Spec(tensor.dtype, tensor._dims, None, tensor._content)


def constant_value(tensor: Tensor) -> Array | None:
    """The elements of a tensor, if all of them are known."""
    value = tensor._value
    return value if value is not None and value.dtype == tensor.dtype._numpy else None


def wrap(payload: Any, dtype: DType = dtypes.variant, content: Spec | None = None) -> EagerTensor:
    """A scalar tensor that carries a Python object, such as a variable's storage."""
    array = np.empty((), object)
    array[()] = payload
    tensor = EagerTensor(array, dtype)
    tensor._content = content
    return tensor


def unwrap(tensor: Tensor) -> Any:
    assert tensor._value is not None
    return tensor._value[()]
