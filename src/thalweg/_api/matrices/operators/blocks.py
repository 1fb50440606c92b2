"""Operators that are a grid of operators. Their last arguments are the usual hints."""

from __future__ import annotations

from typing import Any

from thalweg._api.matrices.operators.base import Layout, LinearOperator, Method, with_batch
from thalweg._api.matrices.operators.combined import Combination
from thalweg._core.convert import convert
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor


def _joined(pieces: list[Tensor], axis: int, axes: int = 2) -> Tensor:
    """Concatenates matrices or vectors whose batches broadcast."""
    batch = raw.Shape(pieces[0])[:-axes]
    for piece in pieces[1:]:
        batch = raw.BroadcastArgs(batch, raw.Shape(piece)[:-axes])
    return raw.ConcatV2([with_batch(piece, batch, axes) for piece in pieces], axis)


class _Blocks(Combination):
    """No block is above the diagonal. An argument may be a list, with a piece for each block."""

    def __init__(
        self, blocks: dict[tuple[int, int], LinearOperator], *hints: Any, **named_hints: Any
    ) -> None:
        self._blocks = blocks
        self._diagonal = [block for (row, column), block in blocks.items() if row == column]
        super().__init__(list(blocks.values()), *hints, **named_hints)
        self._imply(is_non_singular=all(block.is_non_singular for block in self._diagonal))

    def _sizes(self, axis: int) -> Tensor:
        return raw.Pack([block.shape_tensor()[axis] for block in self._diagonal])

    def _shape_tensor(self) -> Tensor:
        return self._shape_with(raw.Sum(self._sizes(-2), 0), raw.Sum(self._sizes(-1), 0))

    def _split(self, x: Tensor, axis: int, *, like_rows: bool) -> list[Tensor]:
        sizes = self._sizes(-2 if like_rows else -1)
        return list(raw.SplitV(x, sizes, axis, num_split=len(self._diagonal)))

    def _apply(self, method: Method, x: Any, adjoint: bool, layout: Layout) -> Any:
        axes = 1 if layout == "vectors" else 2
        is_list = isinstance(x, list | tuple) and len(x) == len(self._diagonal)
        pieces = [convert(piece, hint=self.dtype) for piece in x] if is_list else []
        axis = -2 if layout == "columns" else -1
        size = self.shape[-2 if adjoint else -1]
        if not pieces or any(p.ndim is not None and p.ndim < axes for p in pieces):
            return super()._apply(method, x, adjoint, layout)
        # A list of whole arguments is a batch.
        if len(pieces) > 1 and size is not None and pieces[0].shape[axis] == size:
            return super()._apply(method, x, adjoint, layout)
        result = super()._apply(method, _joined(pieces, axis, axes), adjoint, layout)
        return self._split(result, -axes, like_rows=not adjoint)

    def _beside_diagonal(self, row: int, pieces: list[Tensor], adjoint: bool) -> list[Tensor]:
        """What the other blocks of one row add to a product."""
        places = [(column, row) if adjoint else (row, column) for column in range(len(pieces))]
        return [
            self._blocks[place].matmul(piece, adjoint)
            for place, piece in zip(places, pieces, strict=True)
            if place in self._blocks and place != (row, row)
        ]

    def _times(self, x: Tensor, adjoint: bool) -> Tensor:
        pieces = self._split(x, -2, like_rows=adjoint)
        rows = [
            sum(self._beside_diagonal(row, pieces, adjoint), block.matmul(pieces[row], adjoint))
            for row, block in enumerate(self._diagonal)
        ]
        return _joined(rows, -2)

    def _inverse_times(self, x: Tensor, adjoint: bool) -> Tensor:
        pieces = self._split(x, -2, like_rows=True)
        for row in sorted(range(len(pieces)), reverse=adjoint):
            rest = pieces[row] - sum(self._beside_diagonal(row, pieces, adjoint))
            pieces[row] = self._diagonal[row].solve(rest, adjoint)
        return _joined(pieces, -2)

    def _over_diagonal(self, reduction: Any, values: list[Tensor]) -> Tensor:
        stacked = _joined([value[..., None] for value in values], -1, 1)
        return reduction(with_batch(stacked, self.batch_shape_tensor(), 1), -1)

    def _determinant(self) -> Tensor:
        return self._over_diagonal(raw.Prod, [block.determinant() for block in self._diagonal])

    def _log_abs_determinant(self) -> Tensor:
        logarithms = [block.log_abs_determinant() for block in self._diagonal]
        return self._over_diagonal(raw.Sum, logarithms)


class LinearOperatorBlockDiag(_Blocks):
    def __init__(self, operators: Any, *hints: Any, **named_hints: Any) -> None:
        self.operators = list(operators)
        blocks = {(at, at): block for at, block in enumerate(self.operators)}
        super().__init__(blocks, *hints, **named_hints)

    def _eigvals(self) -> Tensor:
        if not all(block.is_self_adjoint for block in self._diagonal):
            return super()._eigvals()
        return _joined([block.eigvals() for block in self._diagonal], -1, 1)


class LinearOperatorBlockLowerTriangular(_Blocks):
    _inherited = ()

    def __init__(self, operators: Any, *hints: Any, **named_hints: Any) -> None:
        self.operators = rows = [list(row) for row in operators]
        if [len(row) for row in rows] != list(range(1, len(rows) + 1)):
            raise ValueError("Each row of `operators` must have one more block than the last.")
        blocks = {(at, to): block for at, row in enumerate(rows) for to, block in enumerate(row)}
        for (row, column), block in blocks.items():
            expected = [blocks[row, row].shape[-1], blocks[column, column].shape[-2]]
            block.shape[-2:].assert_is_compatible_with(expected)
        super().__init__(blocks, *hints, **named_hints)
