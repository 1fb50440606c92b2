"""Matrix products."""

from __future__ import annotations

from functools import partial
from typing import Any

import thalweg as tf
from thalweg._conformance.case import SINGLE, SOME_NUMBERS, Row, Table
from thalweg._conformance.inputs import FEW, MANY, Extent, positive, spoiled, values
from thalweg._core.dtypes import COMPLEX, FLOATS, HALVES, NUMBERS

# Rows, terms and columns.
_SIZES: dict[str, tuple[Extent, Extent, Extent]] = {
    "one": (1, 1, 1),
    "no_rows": (0, 5, 3),
    "no_terms": (5, 0, 3),
    "small": (3, 5, 7),
    "row": (1, 259, 67),
    "column": (259, 67, 1),
    "outer": (67, 1, 259),
    "deep": (3, 20_011, 5),
    "tall": (4099, 9, 10),
    "whole_tiles": (256, 128, 256),
    "over_tiles": (257, 129, 513),
    "unknown_rows": (MANY, 67, 33),
    "unknown_terms": (33, MANY, 67),
    "unknown": (MANY, (33, 67), (130, 9)),
}
_EQUATIONS: dict[str, list[tuple[Extent, ...]]] = {
    "bqhd,bkhd->bhqk": [(2, 37, 3, 17), (2, 41, 3, 17)],
    "bhqk,bkhd->bqhd": [(2, 3, 37, 41), (2, 41, 3, 17)],
    "abc,cde->abde": [(3, 43, 67), (67, 5, 13)],
    "abcd,cde->abe": [(3, 43, 5, 13), (5, 13, 67)],
    "ij,jk,kl->li": [(9, 33), (33, 17), (17, 5)],
    "bi,bi->b": [(67, 259), (67, 259)],
    "...ij,...j->...i": [(FEW, 33, 17), (FEW, 17)],
    "ii->i": [(33, 33)],
}


def _transposed(first: bool, second: bool) -> Row:
    left = values(67, 130) if first else values(130, 67)
    right = values(259, 67) if second else values(67, 259)
    product = partial(tf.matmul, transpose_a=first, transpose_b=second)
    return Row(product, left, right, types=FLOATS)


def _dense(x: Any, weights: Any, bias: Any) -> Any:
    return tf.tanh(tf.nn.bias_add(x @ weights / 8, bias))


TABLE: Table = {
    **{
        f"MatMul.{name}": Row(
            tf.matmul, positive(rows, terms), positive(terms, columns), types=SINGLE | {tf.float16}
        )
        for name, (rows, terms, columns) in _SIZES.items()
    },
    "MatMul.plain": _transposed(False, False),
    "MatMul.transpose_a": _transposed(True, False),
    "MatMul.transpose_b": _transposed(False, True),
    "MatMul.transpose_both": _transposed(True, True),
    "MatMul": Row(tf.matmul, values(33, 19), values(19, 35), types=NUMBERS - FLOATS),
    "MatMul.nan": Row(tf.matmul, spoiled(values(67, 19)), spoiled(values(19, 35))),
    "MatMul.itself": Row(lambda x: tf.matmul(x, x, transpose_b=True), values(67, 130)),
    "MatMul.sliced": Row(lambda x, y: x[1:, 3:] @ y[::2, 1:], values(66, 70), values(134, 66)),
    "dense": Row(
        _dense, values(130, 67), values(67, 259), values(259), types=SINGLE | HALVES, slack=2
    ),
    "dense.variables": Row(
        _dense, values(130, 67), values(67, 259).in_variable(), values(259).in_variable(), slack=2
    ),
    "BatchMatMul": Row(
        tf.matmul, values(3, 65, 33), values(3, 33, 67), types=SOME_NUMBERS | FLOATS
    ),
    "BatchMatMul.tiny": Row(tf.matmul, values(1025, 2, 3), values(1025, 3, 2)),
    "BatchMatMul.broadcast": Row(tf.matmul, values(2, 1, 35, 17), values(3, 17, 33)),
    "BatchMatMul.shared": Row(tf.matmul, values(5, 35, 67), values(67, 33)),
    "BatchMatMul.unknown": Row(tf.matmul, values(FEW, MANY, 17), values(FEW, 17, 33)),
    "BatchMatMul.adjoint": Row(
        partial(tf.matmul, adjoint_a=True, adjoint_b=True),
        values(3, 17, 35),
        values(3, 33, 17),
        types=SINGLE | COMPLEX,
    ),
    **{
        f"Einsum.{equation}": Row(partial(tf.einsum, equation), *(values(*s) for s in shapes))
        for equation, shapes in _EQUATIONS.items()
    },
    "Cross": Row(tf.linalg.cross, values(257, 3), values(257, 3), types=SINGLE | {tf.int32}),
}
