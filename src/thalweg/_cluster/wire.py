"""Tensors, graphs and datasets as bytes.

The format is pickle's, but a message can name only the builders that are listed here. So reading
one runs none of the sender's Python.
"""

from __future__ import annotations

import io
import pickle
import random
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from thalweg._cluster import graphs
from thalweg._core.dtypes import DType, as_dtype, uint64
from thalweg._core.errors import invalid
from thalweg._core.graph import Graph
from thalweg._core.registry import Op, raw
from thalweg._core.shapes import TensorShape
from thalweg._core.sizes import UNKNOWN
from thalweg._core.source import Source
from thalweg._core.tensor import Array, EagerTensor, Spec, unwrap
from thalweg._data.stage import Stage
from thalweg._ops.state import Storage
from thalweg._ops.tables import Table
from thalweg._state import seeds
from thalweg._tracing.specs import TypeSpec

_Builder = TypeVar("_Builder", bound=Callable[..., Any])
# A builder, and its arguments.
Recipe = tuple[Callable[..., Any], tuple[Any, ...]]
_BUILDERS: dict[tuple[str, str], Any] = {}
_ADVICE = {
    "Storage": "a variable of this process. Create it under `strategy.scope()`",
    "Cursor": "an iterator of this process. Use `coordinator.create_per_worker_dataset`",
    "Table": "a table that can change, or is not filled. Use a static one",
    "function": "a Python function, as tf.py_function and `from_generator` hold. Use ops",
}


def builder(function: _Builder) -> _Builder:
    _BUILDERS[function.__module__, function.__qualname__] = function
    return function


for _plain in (Spec, Source, TensorShape, as_dtype, complex, graphs.rebuilt):
    builder(_plain)


@builder
def _numbers(dtype: DType, shape: tuple[int, ...], data: bytes) -> Array:
    return np.frombuffer(data, dtype._numpy).reshape(shape)


@builder
def _objects(shape: tuple[int, ...], items: list[Any]) -> Array:
    return np.fromiter(items, object, len(items)).reshape(shape)


@builder
def _scalar(array: Array) -> Any:
    return array[()]


@builder
def _tensor(array: Array, dtype: DType, content: Spec | None) -> EagerTensor:
    tensor = EagerTensor(array, dtype)
    tensor._content = content
    return tensor


@builder
def _unknown() -> Any:
    return UNKNOWN


@builder
def _op(name: str) -> Op:
    return getattr(raw, name)


@builder
def _type_spec(name: str, fields: tuple[Any, ...]) -> TypeSpec:
    kinds = [TypeSpec]
    for kind in kinds:
        kinds += kind.__subclasses__()
    own = (kind for kind in kinds if kind.__module__.startswith("thalweg."))
    return next(kind for kind in own if kind.__name__ == name)._deserialize(fields)


@builder
def _stage(name: str, arguments: tuple[Any, ...], attrs: dict[str, Any]) -> Stage:
    return unwrap(_op(name).function(*arguments, **attrs))


@builder
def _table(key: Spec, value: Spec, entries: dict[Any, Any]) -> Table:
    table = Table(key, value, is_static=True)
    table.entries, table.is_ready = entries, True
    return table


@builder
def _stream(pair: tuple[int, int]) -> Storage:
    """Each task draws from a stretch of its own, or all workers would draw the same numbers."""
    start = np.array(random.SystemRandom().getrandbits(62), np.uint64)
    storage = Storage(EagerTensor(start, uint64), None, trainable=False)
    seeds.traced_streams[storage] = pair
    return storage


def _array_recipe(array: Array) -> Recipe:
    if array.dtype.hasobject:
        return _objects, (array.shape, list(array.flat))
    data = pickle.PickleBuffer(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return _numbers, (as_dtype(array.dtype), array.shape, data)


def _value_recipe(value: Any) -> Recipe | None:
    if isinstance(value, np.ndarray):
        return _array_recipe(value)
    if isinstance(value, EagerTensor):
        return _tensor, (value._value, value.dtype, value._content)
    if isinstance(value, DType):
        return as_dtype, (value.name,)
    if isinstance(value, Spec | Source):
        return type(value), tuple(value)
    if isinstance(value, Op):
        return _op, (value.name,)
    if isinstance(value, TensorShape):
        return TensorShape, (None if value.rank is None else value.as_list(),)
    if isinstance(value, np.generic):
        return _scalar, (np.asarray(value),)
    if isinstance(value, complex):
        return complex, (value.real, value.imag)
    if isinstance(value, TypeSpec):
        return _type_spec, (type(value).__name__, value._serialize())
    return (_unknown, ()) if value is UNKNOWN else None


def lasting_recipe(value: Any, task: str) -> Recipe:
    """For what has an identity: a task builds it once, and keeps it."""
    if isinstance(value, Graph):
        return graphs.rebuilt, graphs.described(value, task)
    if isinstance(value, Stage) and value.origin is not None:
        return _stage, value.origin
    if isinstance(value, Table) and value.is_static and value.is_ready:
        return _table, (value.key, value.value, value.entries)
    if isinstance(value, Storage) and value in seeds.traced_streams:
        return _stream, (seeds.traced_streams[value],)
    if hasattr(value, "recipe"):
        return value.recipe()
    kind = type(value).__name__
    raise invalid(f"{task} cannot be sent {_ADVICE.get(kind, f'a {kind}')}.")


class Writer(pickle.Pickler):
    def __init__(self, task: str = "Another task") -> None:
        self._task, self._file = task, io.BytesIO()
        super().__init__(self._file, protocol=5)

    def written(self, value: Any) -> bytes:
        self.dump(value)
        return self._file.getvalue()

    def reducer_override(self, value: Any) -> Any:
        name = getattr(value, "__module__", ""), getattr(value, "__qualname__", "")
        if _BUILDERS.get(name) is value:
            return NotImplemented
        return _value_recipe(value) or self.lasting(value)

    def lasting(self, value: Any) -> Recipe:
        return lasting_recipe(value, self._task)


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _BUILDERS:
            raise invalid(
                f"A message names {module}.{name}. Run one version of Thalweg everywhere."
            )
        return _BUILDERS[module, name]


def read(message: bytes | memoryview) -> Any:
    return _Reader(io.BytesIO(message)).load()
