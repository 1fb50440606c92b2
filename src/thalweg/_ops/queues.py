"""Queues of tensors that threads share. Graphs reach a queue through a variant handle."""

from __future__ import annotations

import heapq
import itertools
import random
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thalweg._core.dtypes import DType, bool_, int32, int64, string, variant
from thalweg._core.errors import CancelledError, OutOfRangeError, invalid
from thalweg._core.registry import Op, Rule, host
from thalweg._core.shapes import TensorShape
from thalweg._core.sizes import show
from thalweg._core.tensor import Array, EagerTensor, Spec, Tensor, unwrap, wrap
from thalweg._ops.text.elements import tensor_of

Element = Sequence[Array]


class Queue:
    """First in, first out. Subclasses change the order with `_push` and `_pop`."""

    # How many elements stay behind until the queue is closed.
    reserve = 0

    def __init__(self, types: Sequence[DType], shapes: Sequence[Any], capacity: int) -> None:
        self.types = list(types)
        self.shapes = [TensorShape(shape) for shape in shapes or [None] * len(types)]
        self.capacity = capacity if capacity >= 0 else int32.max
        self.is_closed = self._is_cancelled = False
        self.elements: Any = deque()
        self._changed = threading.Condition()
        self._pending_puts = 0
        # One producer and one consumer work at a time, which keeps each batch together.
        self._putting, self._taking = threading.Lock(), threading.Lock()

    def _push(self, element: Element) -> None:
        self.elements.append(element)

    def _pop(self) -> Element:
        return self.elements.popleft()

    def _restore(self, element: Element) -> None:
        self.elements.appendleft(element)

    def _check(self, element: Element) -> None:
        if len(element) != len(self.types):
            raise invalid(f"the queue holds {len(self.types)} components, but got {len(element)}.")
        for array, dtype, shape in zip(element, self.types, self.shapes, strict=True):
            if array.dtype != dtype._numpy or not shape.is_compatible_with(array.shape):
                found = f"{array.dtype} {show(array.shape)}"
                raise invalid(f"the queue holds {dtype.name} of shape {shape}, but got {found}.")

    def put(self, elements: Sequence[Element]) -> None:
        if elements:
            self._check(elements[0])
        with self._changed:
            if self.is_closed:
                raise CancelledError(None, None, "the queue is closed.")
            self._pending_puts += 1
        try:
            with self._putting, self._changed:
                for element in elements:
                    self._changed.wait_for(self._can_put)
                    if self._is_cancelled:
                        raise CancelledError(None, None, "the queue was closed while it was full.")
                    self._push(element)
                    self._changed.notify_all()
        finally:
            with self._changed:
                self._pending_puts -= 1
                self._changed.notify_all()

    def _can_put(self) -> bool:
        return self._is_cancelled or len(self.elements) < self.capacity

    def take(self, count: int, *, least: int) -> list[Element]:
        """Waits for `count` elements. A closed queue gives what it has, if that is `least`."""
        taken: list[Element] = []
        with self._taking, self._changed:
            while len(taken) < count:
                is_final = self.is_closed and not self._pending_puts
                spare = len(self.elements) - (0 if is_final else self.reserve)
                wanted = count - len(taken)
                if spare >= wanted or is_final or (spare > 0 and not self._can_put()):
                    taken += [self._pop() for _ in range(min(wanted, spare))]
                    self._changed.notify_all()
                    if is_final:
                        break
                else:
                    self._changed.wait()
            if len(taken) < least:
                for element in reversed(taken):
                    self._restore(element)
                sizes = f"(requested {count}, current size {len(taken)})"
                reason = f"the queue is closed and has insufficient elements {sizes}."
                raise OutOfRangeError(None, None, reason)
        return taken

    def close(self, *, cancel: bool) -> None:
        with self._changed:
            self.is_closed = True
            self._is_cancelled |= cancel
            self._changed.notify_all()

    def take_batch(self, count: Any, *, least: int) -> list[Tensor]:
        """Each component is stacked, and padded with zeros where its shape varies."""
        if any(shape.rank is None for shape in self.shapes):
            raise invalid("taking a batch needs the queue to have been made with `shapes`.")
        if isinstance(count, tuple) or count < 0:
            raise invalid(f"`n` must be a scalar of at least 0, but is {count}.")
        taken = self.take(count, least=min(least, count))
        batches: list[Tensor] = []
        for at, (dtype, shape) in enumerate(zip(self.types, self.shapes, strict=True)):
            arrays = [element[at] for element in taken]
            sizes = np.max([[x or 0 for x in shape], *(x.shape for x in arrays)], axis=0).tolist()
            batch = np.full((len(arrays), *sizes), b"" if dtype is string else 0, dtype._numpy)
            for row, array in enumerate(arrays):
                corner: Any = (row, *map(slice, array.shape), ...)
                batch[corner] = array
            batches.append(EagerTensor(batch, dtype))
        return batches


class _PriorityQueue(Queue):
    """The element with the least first component leaves first."""

    def __init__(self, types: Sequence[DType], shapes: Sequence[Any], capacity: int) -> None:
        super().__init__(types, shapes, capacity)
        self.elements = []
        self._arrivals = itertools.count()

    def _push(self, element: Element) -> None:
        heapq.heappush(self.elements, (int(element[0]), next(self._arrivals), element))

    def _pop(self) -> Element:
        return heapq.heappop(self.elements)[-1]

    def _restore(self, element: Element) -> None:
        heapq.heappush(self.elements, (int(element[0]), -next(self._arrivals), element))


class _ShuffleQueue(Queue):
    choices: random.Random

    def _pop(self) -> Element:
        at = self.choices.randrange(len(self.elements))
        self.elements[at], self.elements[-1] = self.elements[-1], self.elements[at]
        return self.elements.pop()

    def _restore(self, element: Element) -> None:
        self._push(element)


def _queue_op(name: str, **options: Any) -> Callable[[Rule], Op]:
    return host(name, own={"handle": {variant}, "components": None}, stateful="writes", **options)


@_queue_op("FIFOQueueV2", returns=variant)
def fifo_queue(*, component_types: Any, shapes: Any = (), capacity: int = -1) -> Tensor:
    return wrap(Queue(component_types, shapes, capacity))


@_queue_op("PaddingFIFOQueueV2", returns=variant)
def padding_queue(*, component_types: Any, shapes: Any = (), capacity: int = -1) -> Tensor:
    return wrap(Queue(component_types, shapes, capacity))


@_queue_op("PriorityQueueV2", returns=variant)
def priority_queue(*, shapes: Any, component_types: Any = (), capacity: int = -1) -> Tensor:
    """The types and shapes leave out the priority, which is an int64 scalar."""
    shapes = [(), *(shapes or [None] * len(component_types))]
    return wrap(_PriorityQueue([int64, *component_types], shapes, capacity))


@_queue_op("RandomShuffleQueueV2", returns=variant)
def shuffle_queue(
    *,
    component_types: Any,
    shapes: Any = (),
    capacity: int = -1,
    min_after_dequeue: int = 0,
    seed: int = 0,
    seed2: int = 0,
) -> Tensor:
    queue = _ShuffleQueue(component_types, shapes, capacity)
    if not 0 <= min_after_dequeue < queue.capacity:
        raise invalid(f"`min_after_dequeue` is {min_after_dequeue}, not in [0, {queue.capacity}).")
    queue.elements, queue.reserve = [], min_after_dequeue
    queue.choices = random.Random(f"{seed} {seed2}" if seed or seed2 else None)
    return wrap(queue)


@_queue_op("QueueEnqueueV2", many="components", returns=())
def enqueue(handle: Tensor, components: list[EagerTensor]) -> None:
    unwrap(handle).put([[x._value for x in components]])


@_queue_op("QueueEnqueueManyV2", many="components", returns=())
def enqueue_many(handle: Tensor, components: list[EagerTensor]) -> None:
    arrays = [x._value for x in components]
    if len({array.shape[:1] for array in arrays}) != 1 or not arrays[0].ndim:
        shapes = ", ".join(show(array.shape) for array in arrays)
        raise invalid(f"the components must share their first dimension, but are {shapes}.")
    unwrap(handle).put([[array[at, ...] for array in arrays] for at in range(len(arrays[0]))])


def _component_count(attrs: dict[str, Any]) -> int:
    return len(attrs["component_types"])


@_queue_op("QueueDequeueV2", count=_component_count)
def dequeue(handle: Tensor, *, component_types: Any) -> Any:
    queue = unwrap(handle)
    return list(map(EagerTensor, queue.take(1, least=1)[0], queue.types))


@_queue_op("QueueDequeueManyV2", static=["n"], count=_component_count)
def dequeue_many(handle: Tensor, n: Any, *, component_types: Any) -> Any:
    return unwrap(handle).take_batch(n, least=n)


@_queue_op("QueueDequeueUpToV2", static=["n"], count=_component_count)
def dequeue_up_to(handle: Tensor, n: Any, *, component_types: Any) -> Any:
    return unwrap(handle).take_batch(n, least=1)


@_queue_op("QueueCloseV2", returns=())
def close(handle: Tensor, *, cancel_pending_enqueues: bool = False) -> None:
    unwrap(handle).close(cancel=cancel_pending_enqueues)


@host("QueueSizeV2", types={variant}, returns=int32, stateful="reads")
def size(handle: Tensor) -> Tensor:
    return tensor_of([len(unwrap(handle).elements)], int32, ())


@host("QueueIsClosedV2", types={variant}, returns=bool_, stateful="reads")
def is_closed(handle: Tensor) -> Tensor:
    return tensor_of([unwrap(handle).is_closed], bool_, ())


for _op in (fifo_queue, padding_queue, priority_queue, shuffle_queue, size, is_closed):
    _op.shape(lambda *inputs, **attrs: ())
for _op in (enqueue, enqueue_many, close):
    _op.without_gradient().shape(lambda *inputs, **attrs: [])
for _op in (dequeue, dequeue_many, dequeue_up_to):
    _op.shape(lambda *inputs, component_types: [Spec(dtype, None) for dtype in component_types])
