"""Variables whose rows are divided among tasks.

To the rest of the program such a variable is one resource. A graph that uses it is rewritten just
before it is partitioned, so that lookups and updates move only the rows that they name, and
element-wise arithmetic stays with the shards.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any

from thalweg._cluster import wire
from thalweg._cluster.remote import reference_in
from thalweg._core.context import eagerly, placed_on
from thalweg._core.convert import convert
from thalweg._core.dtypes import int64, resource
from thalweg._core.graph import Graph, Values, replay_node, subgraphs
from thalweg._core.inference import results
from thalweg._core.registry import Op, known, raw
from thalweg._core.tensor import (
    Array,
    EagerTensor,
    Spec,
    SymbolicTensor,
    Tensor,
    dims,
    spec_of,
    unwrap,
    wrap,
)
from thalweg._ops import state
from thalweg._ops.casting import cast
from thalweg._ops.partitions import rows_of_shards, shard_numbers

# Each shard's first row, last row and task.
Layout = tuple[tuple[int, int, str], ...]
_ALSO_ELEMENTWISE = frozenset(
    "AddN Cast DivNoNan Identity Reciprocal Rsqrt Sign Square StopGradient ZerosLike".split()
)
_ROW_UPDATES = frozenset(f"ResourceScatter{x}" for x in "Add Div Max Min Mul Sub Update".split())


@wire.builder
class Shards:
    """What the handle of a sharded variable points to."""

    trainable = False

    def __init__(self, handles: Sequence[Tensor]) -> None:
        self.handles = list(handles)
        self.variable: Callable[[], Any] = lambda: None
        self.lock = threading.RLock()
        references: list[Any] = list(map(reference_in, handles))
        dtype, shape = state.content(handles[0])[:2]
        ends = [0, *itertools.accumulate(each.spec.content.dims[0] for each in references)]
        bounds = zip(itertools.pairwise(ends), references, strict=True)
        self.layout: Layout = tuple((*rows, each.task.name) for rows, each in bounds)
        self.content = Spec(dtype, (ends[-1], *shape[1:]))  # type: ignore[index]
        self.device_name = references[0].device_name

    def recipe(self) -> wire.Recipe:
        return Shards, (self.handles,)

    @property
    def array(self) -> Array:
        with eagerly():
            return state.value_of(wrap(self, resource, self.content))._value  # type: ignore[return-value]


def shards_in(value: Any) -> Shards | None:
    is_handle = isinstance(value, EagerTensor) and value.dtype is resource
    return unwrap(value) if is_handle and isinstance(unwrap(value), Shards) else None


def _is_elementwise(op: Op) -> bool:
    return op.elementwise or op.name in _ALSO_ELEMENTWISE


class _Expansion(Graph):
    """Every whole value is recorded too. Those that nothing needs are never computed."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.tables: dict[int, tuple[Layout, list[Tensor]]] = {}
        self._layouts: dict[int, Layout] = {}
        self._parts: dict[tuple[int, Layout], list[Tensor]] = {}

    def execute(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor]:
        if op is not raw.IdentityN and not subgraphs(attrs):
            if any(id(each) in self.tables for each in inputs):
                return self._on_table(op, inputs, attrs)
            if op is raw.GatherV2 and id(inputs[0]) in self._layouts and _takes_rows(inputs, attrs):
                return [self._lookup(inputs[0], inputs[1])]
        outputs = super().execute(op, inputs, attrs)
        for each in inputs if _is_elementwise(op) else ():
            if id(each) in self._layouts and each._dims == outputs[0]._dims:
                self._layouts[id(outputs[0])] = self._layouts[id(each)]
        return outputs

    def _on_table(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor]:
        layout, handles = self.tables.get(id(inputs[0]), ((), []))
        if op is state.read:
            parts = list(map(state.value_of, handles))
            whole = raw.ConcatV2(parts, 0)
            self._layouts[id(whole)], self._parts[id(whole), layout] = layout, parts
            return [whole]
        if op is state.assign:
            value = raw.EnsureShape(inputs[1], shape=state.value_of(inputs[0]).shape)
            source = inputs[1] if inputs[1]._dims == value._dims else value
            for handle, part in zip(handles, self._split(source, layout), strict=True):
                op(handle, part)
            return []
        if op.name in _ROW_UPDATES:
            for handle, rows in zip(handles, _dealt(inputs[1], inputs[2], layout), strict=True):
                op(handle, *rows)
            return []
        if op.kind == "composite":
            return results(op, op.function(*op.group(op.resolve(inputs)), **attrs))
        raise NotImplementedError(f"{op.name} cannot be applied to a sharded variable.")

    def _lookup(self, table: Tensor, ids: Tensor) -> Tensor:
        layout = self._layouts[id(table)]
        distinct, places = raw.Unique(raw.Reshape(ids, [-1]))
        rows = rows_of_shards(self._split(table, layout), [x[0] for x in layout], distinct)
        rows.set_shape([None, *table.shape[1:]])
        shape = raw.ConcatV2([raw.Shape(ids), convert(list(dims(table)[1:]), hint=places.dtype)], 0)
        return raw.Reshape(raw.GatherV2(rows, places, 0), shape)

    def _split(self, whole: Tensor, layout: Layout) -> list[Tensor]:
        """The rows of each shard, computed by its task where that saves sending them."""
        if (id(whole), layout) not in self._parts:
            self._parts[id(whole), layout] = self._computed_apart(whole, layout) or [
                whole[start:stop] for start, stop, _ in layout
            ]
        return self._parts[id(whole), layout]

    def _computed_apart(self, whole: Tensor, layout: Layout) -> list[Tensor] | None:
        assert isinstance(whole, SymbolicTensor)
        op, inputs, attrs = whole.op._op, whole.op.inputs, whole.op._attrs
        arguments: Any
        if op is raw.UnsortedSegmentSum and inputs[1].ndim == 1:
            pairs = zip(_dealt(inputs[1], inputs[0], layout), layout, strict=True)
            arguments = [(rows, ids, stop - start) for (ids, rows), (start, stop, _) in pairs]
        elif _is_elementwise(op) and all(x.shape.is_fully_defined() for x in inputs):
            columns = [
                self._split(x, layout) if _has_rows_of(x, whole) else [x] * len(layout)
                for x in inputs
            ]
            arguments = zip(*columns, strict=True)
        else:
            return None
        parts = []
        for given, (start, stop, task) in zip(arguments, layout, strict=True):
            with placed_on(None, task):
                parts.append(self.execute(op, given, attrs)[0])
            parts[-1].set_shape([stop - start, *whole.shape[1:]])
        return parts


def _has_rows_of(tensor: Tensor, whole: Tensor) -> bool:
    return tensor.ndim == whole.ndim and dims(tensor)[0] == dims(whole)[0]


def _takes_rows(inputs: Sequence[Any], attrs: dict[str, Any]) -> bool:
    return known(inputs[2], partial=True) == 0 and not attrs["batch_dims"]


def _dealt(ids: Tensor, rows: Tensor, layout: Layout) -> list[tuple[Tensor, Tensor]]:
    """For each shard, the ids that fall in it, counted from its start, and their rows."""
    wide, count = cast(ids, int64), len(layout)
    owners = shard_numbers([start for start, _, _ in layout], wide)
    own_ids = raw.DynamicPartition(wide, owners, num_partitions=count)
    is_scalar = rows.ndim == 0
    own_rows = (
        [rows] * count if is_scalar else raw.DynamicPartition(rows, owners, num_partitions=count)
    )
    return [(x - shard[0], y) for x, y, shard in zip(own_ids, own_rows, layout, strict=True)]


def expanded(graph: Graph, shards: Sequence[Shards | None]) -> Graph:
    """The same function. After its own inputs, it takes the handles of all their shards."""
    expansion = _Expansion(graph.name)
    with expansion.as_default():
        parameters = [expansion.add_parameter(spec_of(tensor)) for tensor in graph.inputs]
        for parameter, each in zip(parameters, shards, strict=True):
            if each is not None:
                handles = [expansion.add_parameter(spec_of(handle)) for handle in each.handles]
                expansion.tables[id(parameter)] = each.layout, handles
        values: Values = dict(zip(map(id, graph.inputs), parameters, strict=True))
        for node in graph.live_nodes:
            replay_node(node, values)
        expansion.finish([values[id(tensor)] for tensor in graph.outputs])
    return expansion


def is_expanded(graph: Graph) -> bool:
    return isinstance(graph, _Expansion)
