"""The ops by which workers add up and gather tensors, and their place in a traced step."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thalweg._cluster import wire
from thalweg._cluster.group import Group
from thalweg._core.context import state
from thalweg._core.dtypes import NUMBERS, variant
from thalweg._core.graph import Graph, Node
from thalweg._core.registry import host
from thalweg._core.sizes import UNKNOWN, axis_index, show
from thalweg._core.tensor import Array, EagerTensor, Spec, Tensor, dims, spec_of, unwrap, wrap
from thalweg._distribute.options import CommunicationOptions

# Each bucket but the last divides the compiled step in two, which a smaller one would not repay.
_BUCKET_BYTES = 1 << 24
_SUMMANDS: dict[str, Any] = {"many": "inputs", "own": {"inputs": NUMBERS}, "stateful": "writes"}


def _summing(inputs: Sequence[EagerTensor], group: Group) -> tuple[str, Callable[[], list[Tensor]]]:
    """What the workers must agree on, and the work. MPI has no floats narrower than 32 bits."""

    def widened(tensor: EagerTensor) -> Array:
        is_narrow = tensor.dtype.is_floating and tensor.dtype.size < 4
        return tensor._value.astype(np.float32) if is_narrow else tensor._value

    def work() -> list[Tensor]:
        pairs = zip(group.sum(arrays), inputs, strict=True)
        return [EagerTensor(x.astype(y.dtype._numpy, copy=False), y.dtype) for x, y in pairs]

    arrays = list(map(widened, inputs))
    return f"a sum of {', '.join(f'{x.dtype.name} {x._dims}' for x in inputs)}", work


@host("_AllReduce", count=lambda attrs: attrs["N"], **_SUMMANDS)
def all_reduce(inputs: list[EagerTensor], *, N: int, group: Group, seconds: float | None) -> Any:
    what, work = _summing(inputs, group)
    return group.run(what, seconds, work)


@host("_AllReduceStart", returns=variant, **_SUMMANDS)
def start_all_reduce(inputs: list[EagerTensor], *, group: Group, seconds: float | None) -> Tensor:
    what, work = _summing(inputs, group)
    return wrap(group.begin(what, seconds, work))


@host("_AllReduceDone", types={variant}, stateful="writes", count=lambda attrs: len(attrs["specs"]))
def finish_all_reduce(pending: Tensor, *, specs: tuple[Spec, ...]) -> Any:
    return unwrap(pending).result()


all_reduce.shape(lambda inputs, **attrs: list(map(spec_of, inputs)))
start_all_reduce.shape(lambda inputs, **attrs: ())
finish_all_reduce.shape(lambda pending, specs: specs)


@host("_AllGather", stateful="writes")
def all_gather(input: EagerTensor, *, axis: int, group: Group, seconds: float | None) -> Tensor:
    what = f"a gathering of {input.dtype.name} {show(_gathered_shape(input, axis=axis))}"
    parts = group.run(what, seconds, lambda: group.gather(wire.Writer().written(input._value)))
    return EagerTensor(np.concatenate(list(map(wire.read, parts)), axis), input.dtype)


@all_gather.shape
def _gathered_shape(input: Tensor, *, axis: int, **attrs: Any) -> Any:
    joined = axis_index(axis, len(dims(input)))
    return tuple(UNKNOWN if at == joined else size for at, size in enumerate(dims(input)))


def first_workers_value(value: EagerTensor, group: Group, seconds: float | None) -> EagerTensor:
    what = f"a new variable of {value.dtype.name} {value._dims}"
    own = wire.Writer().written(value._value) if group.rank == 0 else b""
    message = group.run(what, seconds, lambda: group.broadcast(own))
    return value if group.rank == 0 else EagerTensor(wire.read(message).copy(), value.dtype)


def _buckets(tensors: Sequence[Tensor], order: Sequence[int], limit: float) -> list[list[int]]:
    buckets: list[list[int]] = [[]]
    size = 0
    for at in order:
        if size >= limit:
            buckets.append([])
            size = 0
        buckets[-1].append(at)
        size += (tensors[at].shape.num_elements() or 0) * tensors[at].dtype.size
    return buckets


def summed(tensors: Sequence[Tensor], group: Group, options: CommunicationOptions) -> list[Tensor]:
    """Sums over the workers.

    In a trace, each bucket's sum is moved up to where its last tensor is made. So the last layers'
    gradients are on their way while the backward pass computes those of the first.
    """
    attrs = {"group": group, "seconds": options.timeout_seconds}
    graph = state.context
    if not isinstance(graph, Graph):
        return all_reduce(tensors, N=len(tensors), **attrs)
    positions = {id(x): at for at, node in enumerate(graph.nodes) for x in node.outputs}
    ready = [positions.get(id(tensor), -1) for tensor in tensors]
    order = sorted(range(len(tensors)), key=ready.__getitem__)
    # Within one machine there is no wait to hide: a sum takes the processors from the step.
    usual = _BUCKET_BYTES if group.spans_machines else math.inf
    *early, last = _buckets(tensors, order, options.bytes_per_pack or usual)
    moved: dict[int, list[Node]] = defaultdict(list)
    pending = []
    for bucket in early:
        length = len(graph.nodes)
        pending.append(start_all_reduce([tensors[at] for at in bucket], **attrs))
        moved[ready[bucket[-1]]] += graph.nodes[length:]
        del graph.nodes[length:]
    if moved:
        followed = (x for at, node in enumerate(graph.nodes) for x in (node, *moved.get(at, ())))
        graph.nodes[:] = [*moved[-1], *followed]
    sums = dict(
        zip(last, all_reduce([tensors[x] for x in last], N=len(last), **attrs), strict=True)
    )
    for bucket, handle in zip(early, pending, strict=True):
        specs = tuple(spec_of(tensors[at]) for at in bucket)
        sums.update(zip(bucket, finish_all_reduce(handle, specs=specs), strict=True))
    return [sums[at] for at in range(len(tensors))]
