"""Combines the replicas' values: first those of this process, and then the workers' results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from thalweg._autodiff.slices import Slices, summed
from thalweg._cluster.group import Group
from thalweg._core.convert import convert
from thalweg._core.dtypes import int64
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._distribute import collectives
from thalweg._distribute.options import CommunicationOptions, ReduceOp
from thalweg._ops.casting import cast
from thalweg._transforms.indexed_slices import IndexedSlices

# One value's parts, for the replicas of this process.
Column = Sequence[Any]


def as_summand(value: Any) -> Any:
    return value if isinstance(value, Slices) else convert(value)


class Exchange(NamedTuple):
    """`group` is None if there is only this process."""

    group: Group | None = None
    options: CommunicationOptions = CommunicationOptions()

    def using(self, options: CommunicationOptions | None) -> Exchange:
        return Exchange(self.group, self.options.merge(options))

    @property
    def workers(self) -> int:
        return self.group.size if self.group else 1

    @property
    def rank(self) -> int:
        return self.group.rank if self.group else 0

    def reduced(self, op: ReduceOp, columns: Sequence[Column]) -> list[Any]:
        """Slices stay slices, so only the rows that were used are sent."""
        totals = [summed(list(map(as_summand, column))) for column in columns]
        dense = [total for total in totals if not isinstance(total, Slices)]
        if self.group and dense:
            sums = iter(collectives.summed(dense, self.group, self.options))
            totals = [total if isinstance(total, Slices) else next(sums) for total in totals]
        totals = [self._joined(x) if isinstance(x, Slices) else x for x in totals]
        if op is ReduceOp.SUM or not columns or len(columns[0]) * self.workers == 1:
            return totals
        count = len(columns[0]) * self.workers
        return [
            x._with_values(x.values / count) if isinstance(x, Slices) else x / count for x in totals
        ]

    def _joined(self, rows: Slices) -> IndexedSlices:
        values, indices = (self.gathered([part], 0) for part in (rows.values, rows.indices))
        return IndexedSlices(values, indices, rows.dense_shape)

    def reduced_along(self, op: ReduceOp, columns: Sequence[Column], axis: Any) -> list[Any]:
        """Also over axes of each part, whose lengths may differ.

        Keras asks for axis 0 of its scalar metrics, so a scalar counts as one row.
        """
        parts = [[_with_rows(convert(part), axis) for part in column] for column in columns]
        sums = [[raw.Sum(part, axis) for part in column] for column in parts]
        if op is ReduceOp.SUM:
            return self.reduced(op, sums)
        counts = [[_count(part, axis) for part in column] for column in parts]
        totals = self.reduced(ReduceOp.SUM, sums + counts)
        return [x / cast(n, x.dtype) for x, n in zip(totals, totals[len(sums) :], strict=False)]

    def gathered(self, column: Column, axis: int) -> Tensor:
        if any(isinstance(part, Slices) for part in column):
            raise NotImplementedError("`gather` does not take IndexedSlices. Convert them first.")
        parts = list(map(convert, column))
        own = raw.ConcatV2(parts, axis) if len(parts) > 1 else parts[0]
        if self.group is None:
            return own
        seconds = self.options.timeout_seconds
        return collectives.all_gather(own, axis=int(axis), group=self.group, seconds=seconds)


def _with_rows(part: Tensor, axis: Any) -> Tensor:
    return part[None] if part.ndim == 0 and isinstance(axis, int) and axis == 0 else part


def _count(part: Tensor, axis: Any) -> Tensor:
    shape = raw.Shape(part, out_type=int64)
    axes = raw.Reshape(cast(convert(axis), int64), [-1]) % raw.Size(shape, out_type=int64)
    return raw.Prod(raw.GatherV2(shape, axes, 0), 0)
