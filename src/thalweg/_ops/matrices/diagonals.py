"""Reading and writing bands of diagonals.

A band is packed as one row for each diagonal, from the uppermost down. `align` says at which end
of its row a short diagonal sits: first for those above the main one, then for those below.
"""

from __future__ import annotations

from typing import Any

from thalweg._core.dtypes import INDICES, int64
from thalweg._core.errors import invalid
from thalweg._core.registry import Call, composite, raw
from thalweg._core.sizes import Dim, Dims, exact, larger, less, merge, product, same, show, smaller
from thalweg._core.tensor import Tensor, dims, rank
from thalweg._ops.casting import cast
from thalweg._ops.creation import positions, zero
from thalweg._ops.elementwise import dim_of
from thalweg._ops.matrices.common import matrix_dims

_ALIGNMENTS = ("RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT")


def _limits(k: Any) -> tuple[int, int]:
    """The lowest and the highest diagonal."""
    limits = k if isinstance(k, tuple) else (k,)
    if len(limits) not in (1, 2) or any(isinstance(limit, tuple) for limit in limits):
        raise invalid(f"`k` must be one diagonal or a pair of them, but is {k}.")
    low, high = exact(limits[0]), exact(limits[-1])
    if low > high:
        raise invalid(f"`k` must give the lower diagonal first, but is {k}.")
    return low, high


class _Band:
    """Some of the diagonals of a matrix of a given size."""

    def __init__(self, k: Any, rows: Dim, columns: Dim, align: str, *, least: int = 1) -> None:
        """Every diagonal but the main one must have `least` elements."""
        if align not in _ALIGNMENTS:
            raise invalid(f"`align` must be one of {', '.join(_ALIGNMENTS)}, but is {align!r}.")
        self.low, self.high = _limits(k)
        for limit in (self.low, self.high):
            if limit and (less(rows, least - limit) or less(columns, limit + least)):
                raise invalid(f"a matrix of shape {show((rows, columns))} has no diagonal {limit}.")
        self.rows, self.columns, self.align = rows, columns, align
        self.count = self.high - self.low + 1
        self.length = smaller(rows + min(self.high, 0), columns - max(self.low, 0))
        self.packed_dims = (self.length,) if self.count == 1 else (self.count, self.length)

    def _start(self, diagonal: Tensor) -> Any:
        """Where in its packed row each diagonal begins."""
        if self.count == 1:
            return 0
        above, below = (int(side == "RIGHT") for side in self.align.split("_"))
        own_length = raw.Minimum(
            raw.Minimum(diagonal, 0) + self.rows, -raw.Maximum(diagonal, 0) + self.columns
        )
        is_right = cast(raw.SelectV2(diagonal > 0, above, below), int64)
        return (-own_length + self.length) * is_right

    def pack(self, matrices: Tensor, padding: Tensor) -> Tensor:
        shape = (self.count, self.length)
        diagonal = self.high - positions(shape, 0, int64)
        step = positions(shape, 1, int64) - self._start(diagonal)
        row, column = step - raw.Minimum(diagonal, 0), step + raw.Maximum(diagonal, 0)
        is_inside = (step >= 0) & (row < self.rows) & (column < self.columns)
        packed = _picked(matrices, 2, row * self.columns + column, is_inside, padding)
        return raw.Reshape(packed, (*dims(matrices)[:-2], *self.packed_dims))

    def unpack(self, packed: Tensor, outside: Tensor) -> Tensor:
        row, column = (positions((self.rows, self.columns), axis, int64) for axis in (0, 1))
        diagonal = column - row
        step = raw.Minimum(row, column) + self._start(diagonal)
        is_inside = (diagonal >= self.low) & (diagonal <= self.high)
        places = (self.high - diagonal) * self.length + step
        return _picked(packed, len(self.packed_dims), places, is_inside, outside)


def _picked(x: Tensor, axes: int, places: Tensor, is_inside: Tensor, outside: Tensor) -> Tensor:
    """Elements at flat `places` in the last few axes of `x`, or else those of `outside`."""
    batch, size = dims(x)[:-axes], product(dims(x)[-axes:])
    if same(size, 0):
        return raw.BroadcastTo(outside, (*batch, *dims(places)))
    found = raw.GatherV2(raw.Reshape(x, (*batch, size)), raw.SelectV2(is_inside, places, 0), -1)
    return raw.SelectV2(is_inside, found, outside)


def _scalar(padding_value: Tensor) -> Tensor:
    merge(dims(padding_value), (), "the shape of `padding_value` and a scalar's")
    return padding_value


@composite("MatrixDiagPartV3", static=("k",))
def diag_part(input: Tensor, k: Any, padding_value: Tensor, *, align: str = "RIGHT_LEFT") -> Tensor:
    _, rows, columns = matrix_dims(input)
    return _Band(k, rows, columns, align).pack(input, _scalar(padding_value))


@diag_part.gradient
def _diag_part_gradient(call: Call, g: Tensor) -> list[Tensor]:
    x, k, _ = call.inputs
    return [diag(g, k, dim_of(x, -2), dim_of(x, -1), zero(g.dtype), **call.attrs)]


def _matrix_size(length: Dim, k: Any, rows: Dim, columns: Dim) -> Dims:
    """Fills in the sizes that are -1. With neither given, the matrix is square."""
    low, high = _limits(k)
    least_rows, least_columns = length - min(high, 0), length + max(low, 0)
    if same(rows, -1) and same(columns, -1):
        return (larger(least_rows, least_columns),) * 2
    rows = least_rows if same(rows, -1) else rows
    return rows, least_columns if same(columns, -1) else columns


@composite("MatrixDiagV3", static=("k", "num_rows", "num_cols"))
def diag(
    diagonal: Tensor,
    k: Any,
    num_rows: Dim,
    num_cols: Dim,
    padding_value: Tensor,
    *,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    if not rank(diagonal):
        raise invalid("the diagonal must have at least one axis, but is a scalar.")
    rows, columns = _matrix_size(dims(diagonal)[-1], k, num_rows, num_cols)
    band = _Band(k, rows, columns, align, least=0 if same(dims(diagonal)[-1], 0) else 1)
    given = dims(diagonal)[-len(band.packed_dims) :]
    merge(given, band.packed_dims, "the diagonals' shape and the one that k and the size imply")
    return band.unpack(diagonal, _scalar(padding_value))


diag.gradient(lambda call, g: [diag_part(g, call.inputs[1], zero(g.dtype), **call.attrs)])


@composite("MatrixSetDiagV3", static=("k",))
def set_diag(input: Tensor, diagonal: Tensor, k: Any, *, align: str = "RIGHT_LEFT") -> Tensor:
    batch, rows, columns = matrix_dims(input)
    band = _Band(k, rows, columns, align)
    merge(dims(diagonal), (*batch, *band.packed_dims), "the diagonals' shape and the expected one")
    return band.unpack(diagonal, input)


@set_diag.gradient
def _set_diag_gradient(call: Call, g: Tensor) -> list[Any]:
    _, diagonal, k = call.inputs
    return [
        lambda: set_diag(g, raw.ZerosLike(diagonal), k, **call.attrs),
        lambda: diag_part(g, k, zero(g.dtype), **call.attrs),
    ]


@composite("MatrixBandPart", own={"num_lower": INDICES, "num_upper": INDICES})
def band_part(input: Tensor, num_lower: Tensor, num_upper: Tensor) -> Tensor:
    """Zeroes what lies outside a band around the diagonal. A negative width keeps that side."""
    size = matrix_dims(input)[1:]
    lower, upper = (cast(raw.Reshape(width, ()), int64) for width in (num_lower, num_upper))
    below = positions(size, 0, int64) - positions(size, 1, int64)
    is_inside = ((lower < 0) | (below <= lower)) & ((upper < 0) | (-below <= upper))
    return raw.SelectV2(is_inside, input, zero(input.dtype))


band_part.gradient(lambda call, g: [band_part(g, *call.inputs[1:])])


@composite("Diag")
def tensor_diag(diagonal: Tensor) -> Tensor:
    flat = raw.Reshape(diagonal, (product(dims(diagonal)),))
    return raw.Reshape(diag(flat, 0, -1, -1, zero(flat.dtype)), dims(diagonal) * 2)


@composite("DiagPart")
def tensor_diag_part(input: Tensor) -> Tensor:
    half = rank(input) // 2
    shape = merge(dims(input)[:half], dims(input)[half:], "the two halves of the shape")
    square = raw.Reshape(input, (product(shape),) * 2)
    return raw.Reshape(diag_part(square, 0, zero(input.dtype)), shape)


tensor_diag.gradient(lambda call, g: [tensor_diag_part(g)])
tensor_diag_part.gradient(lambda call, g: [tensor_diag(g)])
