"""`tf.Variable`."""

from __future__ import annotations

import enum
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from thalweg._autodiff.slices import Slices
from thalweg._core import dtypes, nest
from thalweg._core.context import eagerly, entered, state
from thalweg._core.convert import convert
from thalweg._core.dtypes import DType, as_dtype
from thalweg._core.errors import NotBuiltError
from thalweg._core.registry import raw
from thalweg._core.resident import Resident, tensor_of
from thalweg._core.shapes import TensorShape, as_dims
from thalweg._core.tensor import (
    Array,
    EagerTensor,
    Operators,
    Reference,
    Spec,
    Tensor,
    TensorLike,
    wrap,
)
from thalweg._ops import state as state_ops
from thalweg._ops.operators import slice_arguments
from thalweg._ops.state import Storage
from thalweg._runtime import placement, routing
from thalweg._state.lifting import lifted, note_new_variable
from thalweg._state.names import scoped_name
from thalweg._state.trackable import Trackable, catch_up, watches

_serial_numbers = itertools.count()
_UNPICKLED = ("_storage", "handle", "_distribute_strategy", "_distributed_container")
_creators: ContextVar[tuple[Callable[..., Any], ...]] = ContextVar("creators", default=())


class VariableSynchronization(enum.Enum):
    AUTO = 0
    NONE = 1
    ON_WRITE = 2
    ON_READ = 3


class VariableAggregation(enum.Enum):
    NONE = 0
    SUM = 1
    MEAN = 2
    ONLY_FIRST_REPLICA = 3


@contextmanager
def variable_creator_scope(variable_creator: Callable[..., Any]) -> Iterator[None]:
    """In the block, `tf.Variable(...)` returns `variable_creator(next_creator, **arguments)`."""
    token = _creators.set((*_creators.get(), variable_creator))
    try:
        yield
    finally:
        _creators.reset(token)


@contextmanager
def plain_variables() -> Iterator[None]:
    """For the engine's own state, which no creator or strategy may take over."""
    token, scope, state.scope = _creators.set(()), state.scope, None
    try:
        yield
    finally:
        _creators.reset(token)
        state.scope = scope


class _Created(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        create = super().__call__
        if cls is Variable and state.context.is_open:
            create = state.context.new_variable  # type: ignore[attr-defined]
        if cls is not Variable or not (_creators.get() or state.scope):
            return create(*args, **kwargs)
        bound = inspect.signature(Variable.__init__).bind_partial(None, *args, **kwargs)
        bound.apply_defaults()
        del bound.arguments["self"]
        if state.scope:
            create = functools.partial(state.scope.new_variable, create)
        for creator in _creators.get():
            create = functools.partial(creator, create)
        return create(**bound.arguments)


def _scatter_rows(name: str) -> Callable[..., Variable]:
    def scatter(
        self: Variable, sparse_delta: Any, use_locking: Any = False, name: Any = None
    ) -> Any:
        """Combines each slice with the row that it names, in order. Other rows are not touched."""
        if not isinstance(sparse_delta, Slices):
            raise TypeError(f"`sparse_delta` must be a tf.IndexedSlices, not {sparse_delta!r}.")
        return self._scatter(op_name, sparse_delta.indices, sparse_delta.values)

    op_name = f"ResourceScatter{name}"
    return scatter


def _scatter_nd(name: str) -> Callable[..., Variable]:
    def scatter(self: Variable, indices: Any, updates: Any, name: Any = None) -> Any:
        """Combines each update with the element or slice at its coordinates, in order."""
        return self._scatter(op_name, indices, updates)

    op_name = f"ResourceScatterNd{name}"
    return scatter


class Variable(Operators, TensorLike, Trackable, metaclass=_Created):
    """A tensor whose value can be replaced. Tensors read from it earlier never change.

    `caching_device`, `use_locking` and `experimental_enable_variable_lifting` are hints, and
    have no effect. Every update is atomic.
    """

    _should_act_as_resource_variable = True
    # A variable has its value as soon as it is made.
    initializer = None

    def __init__(
        self,
        initial_value: Any = None,
        trainable: bool | None = None,
        validate_shape: bool = True,
        caching_device: Any = None,
        name: str | None = None,
        variable_def: Any = None,
        dtype: Any = None,
        import_scope: Any = None,
        constraint: Any = None,
        synchronization: Any = VariableSynchronization.AUTO,
        aggregation: Any = VariableAggregation.NONE,
        shape: Any = None,
        experimental_enable_variable_lifting: bool = True,
    ) -> None:
        if variable_def is not None or import_scope is not None:
            raise NotBuiltError("tf.Variable with `variable_def` or `import_scope`")
        if initial_value is None:
            raise ValueError("`initial_value` must be specified.")
        if constraint is not None and not callable(constraint):
            raise ValueError(f"`constraint` must be callable, but is {constraint!r}.")
        with eagerly():
            given = initial_value() if callable(initial_value) else initial_value
            if isinstance(given, list | tuple):
                given = nest.map_structure(
                    lambda x: lifted(x) if isinstance(x, Tensor) else x, given
                )
            value = lifted(convert(given, dtype and as_dtype(dtype)))
        assert isinstance(value, EagerTensor)
        if shape is None:
            shape = value.shape if validate_shape else TensorShape(None)
        self._shape = TensorShape(shape)
        if not self._shape.is_compatible_with(value.shape):
            raise ValueError(f"The initial value's shape {value.shape} does not fit shape={shape}.")
        self.dtype: DType = value.dtype
        self.constraint = constraint
        self.synchronization = VariableSynchronization(synchronization)
        self.aggregation = VariableAggregation(aggregation)
        if trainable is None:
            trainable = self.synchronization is not VariableSynchronization.ON_READ
        self._shared_name = scoped_name(name or "Variable")
        self._attach(value, trainable)
        note_new_variable()

    def _attach(self, value: EagerTensor, trainable: bool) -> None:
        new_storage = routing.router.new_storage if routing.router and state.task else Storage
        self._storage: Any = new_storage(value, self, trainable=trainable)
        self._unique_id = f"{self._shared_name}_{next(_serial_numbers)}"
        self.handle = wrap(self._storage, dtypes.resource, Spec(self.dtype, as_dims(self._shape)))

    @property
    def name(self) -> str:
        return f"{self._shared_name}:0"

    @property
    def device(self) -> str:
        if not isinstance(self._storage, Storage):
            return self._storage.device_name
        array, request = self._storage.held, self._storage.device
        is_settled = request is None and isinstance(array, Resident)
        return array.home.name if is_settled else placement.name_of(request)  # type: ignore[union-attr]

    @property
    def trainable(self) -> bool:
        return self._storage.trainable

    @property
    def shape(self) -> TensorShape:
        return self._shape

    def get_shape(self) -> TensorShape:
        return self._shape

    def ref(self) -> Reference:
        return Reference(self)

    experimental_ref = ref

    def set_shape(self, shape: Any) -> None:
        self._shape = self._shape.merge_with(shape)
        self.handle._content = Spec(self.dtype, as_dims(self._shape))

    def value(self) -> Tensor:
        if watches:
            catch_up()
        return state_ops.read(self.handle, dtype=self.dtype)

    read_value = initialized_value = value

    def __tf_tensor__(self, dtype: DType | None = None, name: str | None = None) -> Tensor:
        return self.value()

    def numpy(self) -> Any:
        if not state.context.is_eager:
            raise NotImplementedError("numpy() is only available when eager execution is enabled.")
        if watches:
            catch_up()
        with self._storage.lock:
            return tensor_of(self._storage.array, self.dtype).numpy()

    def _update(self, op: Any, value: Any, read_value: bool) -> Variable | None:
        if watches:
            catch_up()
        tensor = convert(value, self.dtype)
        if op is state_ops.assign and not self._shape.is_compatible_with(tensor.shape):
            raise ValueError(
                f"Cannot assign a value of shape {tensor.shape} to the variable '{self.name}', "
                f"whose shape is {self._shape}."
            )
        with self._storage.lock:
            op(self.handle, tensor)
        return self if read_value else None

    def assign(
        self, value: Any, use_locking: Any = None, name: Any = None, read_value: bool = True
    ) -> Any:
        return self._update(state_ops.assign, value, read_value)

    def assign_add(
        self, delta: Any, use_locking: Any = None, name: Any = None, read_value: bool = True
    ) -> Any:
        return self._update(state_ops.assign_add, delta, read_value)

    def assign_sub(
        self, delta: Any, use_locking: Any = None, name: Any = None, read_value: bool = True
    ) -> Any:
        return self._update(state_ops.assign_sub, delta, read_value)

    def _scatter(self, op_name: str, indices: Any, updates: Any) -> Variable:
        if watches:
            catch_up()
        places, values = convert(indices, hint=dtypes.int64), convert(updates, self.dtype)
        with entered(state.context):
            getattr(raw, op_name)(self.handle, places, values)
        return self

    scatter_update = _scatter_rows("Update")
    scatter_add = _scatter_rows("Add")
    scatter_sub = _scatter_rows("Sub")
    scatter_mul = _scatter_rows("Mul")
    scatter_div = _scatter_rows("Div")
    scatter_max = _scatter_rows("Max")
    scatter_min = _scatter_rows("Min")
    scatter_nd_update = _scatter_nd("Update")
    scatter_nd_add = _scatter_nd("Add")
    scatter_nd_sub = _scatter_nd("Sub")
    scatter_nd_max = _scatter_nd("Max")
    scatter_nd_min = _scatter_nd("Min")

    def batch_scatter_update(
        self, sparse_delta: Any, use_locking: Any = False, name: Any = None
    ) -> Variable:
        """Like `scatter_update`, but all axes of the indices except the last are batch axes."""
        indices = raw.Cast(sparse_delta.indices, DstT=dtypes.int64)
        batch = raw.Where(raw.Equal(indices, indices))[:, :-1]
        places = raw.ConcatV2([batch, raw.Reshape(indices, [-1, 1])], 1)
        shape = raw.ConcatV2([raw.Shape(indices), [len(indices.shape)]], 0)
        return self.scatter_nd_update(raw.Reshape(places, shape), sparse_delta.values)

    def sparse_read(self, indices: Any, name: Any = None) -> Tensor:
        return raw.GatherV2(self, convert(indices, hint=dtypes.int32), 0)

    def gather_nd(self, indices: Any, name: Any = None) -> Tensor:
        return raw.GatherNd(self, convert(indices, hint=dtypes.int32))

    def count_up_to(self, limit: int) -> Tensor:
        """Adds 1, and returns the value before that. At `limit` it raises OutOfRangeError."""
        return state_ops.count_up_to(self.handle, limit=limit, T=self.dtype)

    def _serialize_to_tensors(self) -> dict[str, Any]:
        return {"VARIABLE_VALUE": self}

    def _restore_from_tensors(self, restored_tensors: dict[str, Tensor]) -> None:
        self.assign(restored_tensors["VARIABLE_VALUE"])

    def __getitem__(self, key: Any) -> Tensor:
        """The slice has an `assign` method, which writes to this variable."""

        def assign(value: Any, name: Any = None) -> Variable:
            bounds, masks = slice_arguments(key)
            with self._storage.lock, entered(state.context):
                return self.assign(raw.TensorStridedSliceUpdate(self, *bounds, value, **masks))

        part = self.value()[key]
        part.assign = assign
        return part

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype)

    def __bool__(self) -> bool:
        return bool(self.value())

    def __int__(self) -> int:
        return int(self.numpy().item())

    def __float__(self) -> float:
        return float(self.numpy().item())

    def __complex__(self) -> complex:
        return complex(self.numpy().item())

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.value())

    def __hash__(self) -> int:
        raise TypeError("Variable is unhashable. Use variable.ref() as the key instead.")

    def _refuse_in_place(self, other: Any) -> Variable:
        raise RuntimeError(
            "In-place operators do not update a tf.Variable. Use assign_add or assign."
        )

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = _refuse_in_place

    def __getstate__(self) -> Any:
        fields = {k: v for k, v in vars(self).items() if k not in _UNPICKLED}
        with eagerly():
            return fields, np.asarray(self), self.trainable

    def __setstate__(self, saved: Any) -> None:
        vars(self).update(saved[0])
        self._attach(EagerTensor(np.asarray(saved[1], self.dtype._numpy), self.dtype), saved[2])

    def __repr__(self) -> str:
        text = f"<tf.Variable '{self.name}' shape={self._shape} dtype={self.dtype.name}"
        if not state.context.is_eager:
            return f"{text}>"
        return f"{text}, numpy={tensor_of(self._storage.array, self.dtype)._text(repr)}>"
