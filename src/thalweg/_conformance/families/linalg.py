"""Solvers and factorisations. Where signs are a convention, the factors are multiplied back."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

import thalweg as tf
from thalweg._conformance.case import SINGLE, WIDE, Row, Table
from thalweg._conformance.inputs import FEW, Extent, Input, values
from thalweg._core.dtypes import COMPLEX
from thalweg._core.tensor import Array

_TYPES = WIDE | COMPLEX
_SHAPES: dict[str, tuple[Extent, ...]] = {
    "one": (1, 1),
    "empty": (0, 3, 3),
    "many": (257, 3, 3),
    "large": (67, 67),
    "unknown_batch": (FEW, 5, 5),
}


def _dominant(x: Array) -> Array:
    """Well conditioned, with eigenvalues that lie apart."""
    size = x.shape[-1]
    return x / (4 * size) + np.diag(np.linspace(1, 3, size))


def _hermitian(x: Array) -> Array:
    return _dominant((x + x.conj().swapaxes(-1, -2)) / 2)


def _needs_pivots(x: Array) -> Array:
    return np.roll(_dominant(x), 1, -2)


def _row(function: Any, *inputs: Input, types: Any = _TYPES, **options: Any) -> Row:
    # Errors grow with a matrix's size and condition.
    return Row(function, *inputs, types=types, slack=options.pop("slack", 16), **options)


def _qr(x: Any, full: bool = False) -> list[Any]:
    q, r = tf.linalg.qr(x, full_matrices=full)
    return [q @ r, tf.abs(tf.linalg.diag_part(r)), _lengths(q)]


def _eigh(x: Any) -> list[Any]:
    e, v = tf.linalg.eigh(x)
    return [e, tf.matmul(v * tf.square(e)[..., None, :], v, adjoint_b=True)]


def _svd(x: Any) -> list[Any]:
    s, u, v = tf.linalg.svd(x)
    return [s, tf.matmul(u, v, adjoint_b=True)]


def _lengths(columns: Any) -> Any:
    """Ones, if the columns are orthonormal."""
    return tf.reduce_sum(tf.matmul(columns, columns, adjoint_a=True), -1)


def _tridiagonal(x: Array) -> Array:
    return x + np.array([[0], [7], [0]])


_SQUARE = values(3, 7, 7)
_GENERAL = _SQUARE.then(_needs_pivots)
_RIGHT = values(3, 7, 5)
_OF_ONE_MATRIX = {
    "Cholesky": (tf.linalg.cholesky, _hermitian),
    "MatrixInverse": (tf.linalg.inv, _needs_pivots),
    "MatrixDeterminant": (tf.linalg.det, _needs_pivots),
    "Qr": (_qr, _needs_pivots),
    "SelfAdjointEigV2": (_eigh, _hermitian),
    "Svd": (_svd, _needs_pivots),
}
# The gradients of these divide by the gaps between eigenvalues.
_SLACKS = {"SelfAdjointEigV2": 64}
# Reflections and rotations spread the rounding of the large elements over the small ones.
_SLACKS.update(Qr=64, Svd=256)

TABLE: Table = {
    **{
        name: _row(function, _SQUARE.then(prepare), slack=_SLACKS.get(name, 16))
        for name, (function, prepare) in _OF_ONE_MATRIX.items()
    },
    **{
        f"{name}.{label}": _row(
            function,
            values(*shape).then(prepare),
            types=SINGLE,
            gradient=False,
            slack=_SLACKS.get(name, 16),
        )
        for name, (function, prepare) in _OF_ONE_MATRIX.items()
        for label, shape in _SHAPES.items()
    },
    **{
        f"MatrixTriangularSolve.{side}{'.adjoint' * adjoint}": _row(
            partial(tf.linalg.triangular_solve, lower=side == "lower", adjoint=adjoint),
            _SQUARE.then(_dominant),
            _RIGHT,
            types=_TYPES if side == "lower" else SINGLE,
        )
        for side in ("lower", "upper")
        for adjoint in (False, True)
    },
    "MatrixTriangularSolve.broadcast": _row(
        tf.linalg.triangular_solve, values(67, 67).then(_dominant), values(2, 67, 33), types=SINGLE
    ),
    "MatrixSolve": _row(tf.linalg.solve, _GENERAL, _RIGHT),
    "MatrixSolve.adjoint": _row(
        partial(tf.linalg.solve, adjoint=True), _GENERAL, _RIGHT, types=SINGLE
    ),
    "LogMatrixDeterminant": _row(lambda x: tuple(tf.linalg.slogdet(x)), _GENERAL, gradient=False),
    "Lu": _row(lambda x: tuple(tf.linalg.lu(x)), _GENERAL, gradient=False),
    "Qr.tall": _row(partial(_qr, full=True), values(2, 19, 5), types=SINGLE, gradient=False),
    "Qr.wide": _row(_qr, values(2, 5, 19), types=SINGLE, gradient=False),
    "Svd.tall": _row(_svd, values(2, 19, 5), types=SINGLE, gradient=False),
    "Svd.wide": _row(partial(tf.linalg.svd, compute_uv=False), values(2, 5, 19), types=SINGLE),
    "eigvalsh": _row(tf.linalg.eigvalsh, _SQUARE.then(_hermitian), types=SINGLE),
    "MatrixSquareRoot": _row(tf.linalg.sqrtm, _SQUARE.then(_dominant)),
    "TridiagonalSolve": _row(
        tf.linalg.tridiagonal_solve, values(2, 3, 33).then(_tridiagonal), values(2, 33, 5)
    ),
    "BandedTriangularSolve": _row(
        tf.linalg.banded_triangular_solve,
        values(2, 3, 33).then(lambda x: x + np.array([[7], [0], [0]])),
        values(2, 33, 5),
        types=WIDE,
    ),
}
