"""Iterators and optional values, and the host ops through which graphs use them."""

from __future__ import annotations

import copy
import threading
from collections.abc import Hashable, Iterator
from typing import Any

from thalweg._core import nest
from thalweg._core.context import eagerly
from thalweg._core.convert import convert
from thalweg._core.dtypes import bool_, variant
from thalweg._core.errors import OutOfRangeError, invalid
from thalweg._core.registry import host
from thalweg._core.tensor import Spec, Tensor, unwrap, wrap
from thalweg._tracing.specs import CompositeTensor, TensorSpec, as_value, components


def specs_of(element: Any) -> Any:
    return nest.map_structure(lambda x: None if x is None else TensorSpec.from_tensor(x), element)


def flat_specs(element_spec: Any) -> tuple[Spec, ...]:
    return tuple(spec._as_spec() for spec in nest.flatten(element_spec) if spec is not None)


def as_element(element_spec: Any, tensors: Any) -> Any:
    remaining = iter(tensors)
    return nest.fill(
        element_spec, (spec and next(remaining) for spec in nest.flatten(element_spec))
    )


class _Cursor:
    """A pass over a dataset's elements, which threads may share."""

    def __init__(self, elements: Iterator[Any]) -> None:
        self._elements = elements
        self._lock = threading.Lock()

    def advance(self) -> list[Tensor] | None:
        with self._lock, eagerly():
            element = next(self._elements, self)
        return None if element is self else components(element)


@host("MakeIterator", types={variant}, stateful="writes")
def make_iterator(dataset: Tensor) -> Tensor:
    return wrap(_Cursor(unwrap(dataset)()))


@host("IteratorGetNextAsOptional", types={variant}, stateful="writes")
def next_optional(iterator: Tensor) -> Tensor:
    return wrap(unwrap(iterator).advance())


@host(
    "IteratorGetNext", types={variant}, stateful="writes", count=lambda attrs: len(attrs["specs"])
)
def next_element(iterator: Tensor, *, specs: tuple[Spec, ...]) -> Any:
    tensors = unwrap(iterator).advance()
    if tensors is None:
        raise OutOfRangeError(None, None, "End of sequence.")
    return tensors


@host("OptionalNone", returns=variant)
def optional_none() -> Tensor:
    return wrap(None)


@host("OptionalFromValue", many="components", own={"components": None}, returns=variant)
def optional_from_value(components: list[Tensor]) -> Tensor:
    return wrap(components)


@host("OptionalHasValue", types={variant}, returns=bool_)
def optional_has_value(optional: Tensor) -> Tensor:
    return convert(unwrap(optional) is not None)


@host("OptionalGetValue", types={variant}, count=lambda attrs: len(attrs["specs"]))
def optional_get_value(optional: Tensor, *, specs: tuple[Spec, ...]) -> Any:
    if unwrap(optional) is None:
        raise invalid("the optional has no value.")
    return unwrap(optional)


for _op in (make_iterator, next_optional, optional_none, optional_from_value, optional_has_value):
    _op.shape(lambda *inputs: ())
for _op in (next_element, optional_get_value):
    _op.shape(lambda handle, specs: specs)


class Handle(CompositeTensor):
    """A variant tensor, and the structure of the elements that can be had from it."""

    def __init__(self, handle: Tensor, element_spec: Any) -> None:
        self._handle = handle
        self._element_spec = element_spec

    @property
    def element_spec(self) -> Any:
        return self._element_spec

    def _components(self) -> list[Tensor]:
        return [self._handle]

    def _with_components(self, components: Iterator[Tensor]) -> Any:
        other = copy.copy(self)
        other._handle = next(components)
        return other

    def _trace_key(self) -> Hashable:
        return type(self).__name__, repr(self._element_spec)


class Optional(Handle):
    """A value that may be absent."""

    @staticmethod
    def empty(element_spec: Any) -> Optional:
        return Optional(optional_none(), element_spec)

    @staticmethod
    def from_value(value: Any) -> Optional:
        element = nest.map_structure(as_value, value)
        return Optional(optional_from_value(components(element)), specs_of(element))

    def has_value(self, name: str | None = None) -> Tensor:
        return optional_has_value(self._handle)

    def get_value(self, name: str | None = None) -> Any:
        tensors = optional_get_value(self._handle, specs=flat_specs(self._element_spec))
        return as_element(self._element_spec, tensors)


class DatasetIterator(Handle):
    def __iter__(self) -> DatasetIterator:
        return self

    def _traced_iterator(self) -> DatasetIterator:
        return self

    def __next__(self) -> Any:
        try:
            return self.get_next()
        except OutOfRangeError:
            raise StopIteration from None

    next = __next__

    def get_next(self) -> Any:
        tensors = next_element(self._handle, specs=flat_specs(self._element_spec))
        return as_element(self._element_spec, tensors)

    def get_next_as_optional(self) -> Optional:
        return Optional(next_optional(self._handle), self._element_spec)
