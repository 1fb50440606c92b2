"""`tf.queue`. A queue is made once, even inside a traced function, and threads may share it."""

from __future__ import annotations

import weakref
from typing import Any

from thalweg._api.exports import export
from thalweg._core.context import eagerly
from thalweg._core.convert import convert
from thalweg._core.dtypes import DType, as_dtype, int64
from thalweg._core.errors import invalid
from thalweg._core.registry import raw
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Tensor, constant_value, unwrap, wrap
from thalweg._state.seeds import seed_pair

_shared: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _shape_list(shapes: Any, count: int) -> list[TensorShape]:
    """One shape may stand alone, without a list around it."""
    if shapes is None:
        return [TensorShape(None)] * count
    is_single = isinstance(shapes, TensorShape) or all(
        entry is None or isinstance(entry, int) for entry in shapes
    )
    listed = [TensorShape(shape) for shape in ([shapes] if is_single else shapes)]
    if len(listed) != count:
        raise ValueError(f"The queue has {count} dtypes, but {len(listed)} shapes.")
    return listed


def _fixed_shapes(shapes: Any, count: int) -> list[TensorShape]:
    listed = _shape_list(shapes, count)
    if shapes is not None and not all(shape.is_fully_defined() for shape in listed):
        raise ValueError(f"All shapes must be fully defined: {shapes}. Or use PaddingFIFOQueue.")
    return listed


def _create(op: Any, shared_name: str | None, **attrs: Any) -> Tensor:
    """Queues that have the same `shared_name` are one queue."""
    with eagerly():
        fresh = unwrap(op(**attrs))
    queue = _shared.setdefault(shared_name, fresh) if shared_name else fresh
    if (type(queue), queue.types, queue.capacity) != (type(fresh), fresh.types, fresh.capacity):
        raise invalid(f"the shared queue {shared_name!r} has another kind, dtypes or capacity.")
    return wrap(queue)


@export("queue.QueueBase")
class QueueBase:
    """An element is a tensor, a list of them, or a dict of them if the queue has `names`."""

    name = "queue"

    def __init__(self, dtypes: Any, shapes: Any, names: Any, queue_ref: Tensor) -> None:
        self.dtypes: list[DType] = list(map(as_dtype, dtypes))
        self.shapes = _shape_list(shapes, len(self.dtypes))
        self.names = None if names is None else _listed(names)
        self.queue_ref = queue_ref
        if self.names is not None and len(self.names) != len(self.dtypes):
            raise ValueError(f"The queue has {len(self.dtypes)} dtypes, but the names {names}.")

    @staticmethod
    def from_list(index: Any, queues: list[QueueBase]) -> QueueBase:
        """Stands for `queues[index]`, where the index may be a tensor."""
        if not queues or not all(isinstance(queue, QueueBase) for queue in queues):
            raise TypeError("`queues` must be a list of queues.")
        first = queues[0]
        if any((queue.dtypes, queue.names) != (first.dtypes, first.names) for queue in queues):
            raise TypeError("The queues must have the same dtypes and names.")
        shapes = first.shapes
        for queue in queues:
            shapes = list(map(TensorShape.most_specific_compatible_shape, shapes, queue.shapes))
        chosen = raw.GatherV2(raw.Pack([queue.queue_ref for queue in queues]), index, 0)
        return QueueBase(first.dtypes, shapes, first.names, chosen)

    def _components(self, vals: Any) -> list[Tensor]:
        if isinstance(vals, dict) or self.names:
            if not isinstance(vals, dict) or sorted(vals) != sorted(self.names or ()):
                raise ValueError(
                    f"A dict goes with a queue that has its keys as `names`: {self.names}."
                )
            vals = [vals[name] for name in self.names or ()]
        listed = _listed(vals)
        if len(listed) != len(self.dtypes):
            raise ValueError(f"The queue has {len(self.dtypes)} components, but got {len(listed)}.")
        return list(map(convert, listed, self.dtypes))

    def enqueue(self, vals: Any, name: Any = None) -> None:
        """Waits while the queue is full."""
        components = self._components(vals)
        for component, shape in zip(components, self.shapes, strict=True):
            component.shape.assert_is_compatible_with(shape)
        raw.QueueEnqueueV2(self.queue_ref, components)

    def enqueue_many(self, vals: Any, name: Any = None) -> None:
        components = self._components(vals)
        count = TensorShape([None])
        for component, shape in zip(components, self.shapes, strict=True):
            count = count.merge_with(component.shape.with_rank_at_least(1)[:1])
            component.shape[1:].assert_is_compatible_with(shape)
        raw.QueueEnqueueManyV2(self.queue_ref, components)

    def _element(self, components: list[Tensor], leading: list[int | None]) -> Any:
        for component, shape in zip(components, self.shapes, strict=True):
            component.set_shape(TensorShape(leading).concatenate(shape))
        if self.names:
            return dict(zip(self.names, components, strict=True))
        return components[0] if len(components) == 1 else components

    def dequeue(self, name: Any = None) -> Any:
        """Waits while the queue is empty. Raises OutOfRangeError once it is also closed."""
        return self._element(raw.QueueDequeueV2(self.queue_ref, component_types=self.dtypes), [])

    def dequeue_many(self, n: Any, name: Any = None) -> Any:
        count = constant_value(convert(n))
        components = raw.QueueDequeueManyV2(self.queue_ref, n, component_types=self.dtypes)
        return self._element(components, [None if count is None else int(count)])

    def dequeue_up_to(self, n: Any, name: Any = None) -> Any:
        """Gives fewer than `n` elements only when the queue is closed."""
        components = raw.QueueDequeueUpToV2(self.queue_ref, n, component_types=self.dtypes)
        return self._element(components, [None])

    def close(self, cancel_pending_enqueues: bool = False, name: Any = None) -> None:
        raw.QueueCloseV2(self.queue_ref, cancel_pending_enqueues=cancel_pending_enqueues)

    def is_closed(self, name: Any = None) -> Tensor:
        return raw.QueueIsClosedV2(self.queue_ref)

    def size(self, name: Any = None) -> Tensor:
        return raw.QueueSizeV2(self.queue_ref)


@export("queue.FIFOQueue")
class FIFOQueue(QueueBase):
    def __init__(
        self,
        capacity: int,
        dtypes: Any,
        shapes: Any = None,
        names: Any = None,
        shared_name: str | None = None,
        name: str = "fifo_queue",
    ) -> None:
        types = list(map(as_dtype, _listed(dtypes)))
        shapes = _fixed_shapes(shapes, len(types))
        handle = _create(
            raw.FIFOQueueV2, shared_name, component_types=types, shapes=shapes, capacity=capacity
        )
        super().__init__(types, shapes, names, handle)
        self.name = name


@export("queue.PaddingFIFOQueue")
class PaddingFIFOQueue(QueueBase):
    """Its shapes may have unknown dimensions, along which a batch is padded with zeros."""

    def __init__(
        self,
        capacity: int,
        dtypes: Any,
        shapes: Any,
        names: Any = None,
        shared_name: str | None = None,
        name: str = "padding_fifo_queue",
    ) -> None:
        types = list(map(as_dtype, _listed(dtypes)))
        shapes = _shape_list(shapes, len(types))
        if any(shape.rank is None for shape in shapes):
            raise ValueError(f"All shapes must have a known rank: {shapes}.")
        op = raw.PaddingFIFOQueueV2
        handle = _create(op, shared_name, component_types=types, shapes=shapes, capacity=capacity)
        super().__init__(types, shapes, names, handle)
        self.name = name


@export("queue.PriorityQueue")
class PriorityQueue(QueueBase):
    """Each element starts with an int64 priority, and the least leaves first."""

    def __init__(
        self,
        capacity: int,
        types: Any,
        shapes: Any = None,
        names: Any = None,
        shared_name: str | None = None,
        name: str = "priority_queue",
    ) -> None:
        types = list(map(as_dtype, _listed(types)))
        shapes = _fixed_shapes(shapes, len(types))
        op = raw.PriorityQueueV2
        handle = _create(op, shared_name, component_types=types, shapes=shapes, capacity=capacity)
        super().__init__([int64, *types], [(), *shapes], names, handle)
        self.name = name


@export("queue.RandomShuffleQueue")
class RandomShuffleQueue(QueueBase):
    """Until it is closed, it keeps `min_after_dequeue` elements back to choose among."""

    def __init__(
        self,
        capacity: int,
        min_after_dequeue: int,
        dtypes: Any,
        shapes: Any = None,
        names: Any = None,
        seed: int | None = None,
        shared_name: str | None = None,
        name: str = "random_shuffle_queue",
    ) -> None:
        types = list(map(as_dtype, _listed(dtypes)))
        shapes = _fixed_shapes(shapes, len(types))
        key, stream = seed_pair(seed)
        handle = _create(
            raw.RandomShuffleQueueV2,
            shared_name,
            component_types=types,
            shapes=shapes,
            capacity=capacity,
            min_after_dequeue=min_after_dequeue,
            seed=key,
            seed2=stream,
        )
        super().__init__(types, shapes, names, handle)
        self.name = name
