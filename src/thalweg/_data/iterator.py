"""Iterators, and the host ops through which graphs use them."""

from __future__ import annotations

import threading
from functools import cached_property
from typing import Any, ClassVar

from thalweg._core import nest
from thalweg._core.context import eagerly, state
from thalweg._core.dtypes import DType, string, variant
from thalweg._core.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    OperatorNotAllowedInGraphError,
    OpError,
    OutOfRangeError,
)
from thalweg._core.registry import host
from thalweg._core.tensor import Spec, Tensor, unwrap, wrap
from thalweg._data import positions
from thalweg._data.handle import Handle, HandleSpec
from thalweg._data.optional import Optional
from thalweg._data.stage import Element, Run, Stage
from thalweg._data.structure import flat_specs, leaf_specs, structured
from thalweg._state.trackable import Trackable, catch_up

_MOST_TRACED_STEPS = 10_000


class Cursor:
    """A pass over a dataset's elements, which threads may share."""

    def __init__(self, stage: Stage) -> None:
        self._stage, self._run, self._taken = stage, Run(), 0
        with eagerly():
            self._items = stage.elements(self._run)
        self._lock = threading.RLock()
        self._is_interrupted = False

    def advance(self) -> Element | None:
        catch_up()
        with self._lock, eagerly():
            # An exception ends the generators that it passes through, which must not look like
            # the end of the data.
            if self._is_interrupted:
                reason = "the iterator was interrupted by an exception. Make a new one."
                raise FailedPreconditionError(None, None, reason)
            self._is_interrupted = True
            item = next(self._items, None)
            self._is_interrupted = False
            self._taken += item is not None
        if isinstance(item, OpError):
            raise for_consumer(item) from item.__cause__
        return item

    def position(self) -> bytes:
        with self._lock:
            return positions.describe(self._stage, self._run, self._taken)

    def move_to(self, position: bytes) -> None:
        with self._lock, eagerly():
            self._run, self._taken, self._items = positions.replay(self._stage, position)
            self._is_interrupted = False


def for_consumer(error: OpError) -> OpError:
    """A copy that keeps the failed op's name and line, and cannot pass for the end of the data."""
    kind = InvalidArgumentError if isinstance(error, OutOfRangeError) else type(error)
    return kind(None, None, error.message)


@host("MakeIterator", types={variant}, stateful="writes")
def make_iterator(dataset: Tensor) -> Tensor:
    return wrap(Cursor(unwrap(dataset)))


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


make_iterator.shape(lambda dataset: ())
next_optional.shape(lambda iterator: ())
next_element.shape(lambda iterator, specs: specs)


class _Resumable(Trackable):
    """An iterator whose position a checkpoint holds."""

    _handle: Tensor
    _is_exported = False
    _attribute_name = "ITERATOR"
    _stored_dtypes: ClassVar[dict[str, DType]] = {"_STATE": string}

    def _serialize_to_tensors(self) -> dict[str, Tensor]:
        return {"_STATE": wrap(unwrap(self._handle).position(), string)}

    def _restore_from_tensors(self, restored_tensors: dict[str, Tensor]) -> None:
        unwrap(self._handle).move_to(unwrap(restored_tensors["_STATE"]))


class DatasetIterator(Handle, _Resumable):
    """A position in a dataset. It may be passed to a `tf.function`, or made in one."""

    _traced_steps = 0, 0

    @cached_property
    def _type_spec(self) -> IteratorSpec:
        return IteratorSpec(self._element_spec)

    @cached_property
    def _flat_specs(self) -> tuple[Spec, ...]:
        return flat_specs(self._element_spec)

    def __iter__(self) -> DatasetIterator:
        return self

    _traced_iterator = __iter__

    def __next__(self) -> Any:
        if not state.context.is_eager:
            self._count_traced_step()
        try:
            return self.get_next()
        except OutOfRangeError:
            raise StopIteration from None

    next = __next__

    def _count_traced_step(self) -> None:
        """A traced iterator never ends, so Python's own `for` would fill the memory with nodes."""
        graph, steps = self._traced_steps
        steps = steps + 1 if graph == id(state.context) else 1
        self._traced_steps = id(state.context), steps
        if steps > _MOST_TRACED_STEPS:
            raise OperatorNotAllowedInGraphError(
                "Python cannot loop over a dataset while it is traced. Use a `for` statement that "
                "AutoGraph converts, not a comprehension or `list`, or use `Dataset.reduce`."
            )

    def get_next(self) -> Any:
        return structured(self._element_spec, next_element(self._handle, specs=self._flat_specs))

    def get_next_as_optional(self) -> Optional:
        return Optional(next_optional(self._handle), self._element_spec)


class IteratorSpec(HandleSpec):
    """The type of an iterator."""

    value_type = DatasetIterator


class NumpyIterator(_Resumable):
    """Gives a dataset's elements with NumPy arrays in place of tensors."""

    def __init__(self, dataset: Any) -> None:
        if not state.context.is_eager:
            raise RuntimeError("`as_numpy_iterator` cannot be used inside a tf.function.")
        for spec in leaf_specs(dataset.element_spec):
            if isinstance(spec, HandleSpec):
                raise TypeError(f"`as_numpy_iterator` cannot turn {spec} into arrays.")
        self._iterator = iter(dataset)
        self._handle = self._iterator._handle

    def __iter__(self) -> NumpyIterator:
        return self

    def __next__(self) -> Any:
        return nest.map_structure(
            lambda leaf: leaf.numpy() if hasattr(leaf, "numpy") else leaf, next(self._iterator)
        )

    next = __next__
