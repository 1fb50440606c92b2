"""Element-wise ops, in every dtype that the registry says they take."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

import thalweg as tf
from thalweg._conformance.case import EVERY_TYPE, SOME_NUMBERS, Row, Table, exact
from thalweg._conformance.inputs import FEW, MANY, mask, positive, values, with_edges
from thalweg._core import dtypes
from thalweg._core.loading import import_package
from thalweg._core.registry import OPS, Op, raw

import_package("thalweg._ops")

_LENGTH = 1025
# The registry marks only primitives as element-wise.
_COMPOSITES = """
    Angle Ceil Conj DivNoNan Elu Greater GreaterEqual Invert IsFinite IsInf IsNan LeakyRelu
    MulNoNan NextAfter NotEqual PopulationCount Reciprocal Relu Relu6 Round Rsqrt Selu Sigmoid Sign
    Softplus Softsign Square SquaredDifference TruncateDiv Xdivy Xlog1py Xlogy""".split()
# These take an attribute or a condition, and have rows of their own.
_IRREGULAR = {"Cast", "SelectV2"}
_DIVISIONS = {"FloorDiv", "FloorMod", "TruncateDiv", "TruncateMod"}
_WITHOUT_GRADIENT = {"TruncateDiv", "TruncateMod"}
_DOMAINS = {
    **dict.fromkeys(["Acos", "Asin", "Atanh"], (-0.95, 0.95)),
    **dict.fromkeys(["Log", "Rsqrt", "Sqrt", "Xlog1py", "Xlogy"], (0.01, 9)),
    "Acosh": (1.1, 9),
    "Log1p": (-0.9, 4),
    "Pow": (0.1, 4),
}


def _is_regular(op: Op) -> bool:
    """A private primitive is reached through the ops that are made of it."""
    is_elementwise = op.elementwise or op.name in _COMPOSITES
    return is_elementwise and op.name not in _IRREGULAR and not op.name.startswith("_")


def _legal_operand(name: str, array: Any) -> Any:
    """Integers cannot be divided by zero, or raised to a negative power."""
    if array.dtype.kind not in "iu":
        return array
    if name in _DIVISIONS:
        return np.where(array == 0, 3, array)
    return array & 63 if name == "Pow" else array


def _row(op: Op) -> Row:
    low, high = _DOMAINS.get(op.name, (-4, 4))
    ordinary = values(_LENGTH, low=low, high=high)
    inputs = [with_edges(ordinary, place) for place in range(len(op.parameters))]
    inputs[1:] = [each.then(partial(_legal_operand, op.name)) for each in inputs[1:]]
    return Row(
        op,
        *inputs,
        types=EVERY_TYPE.intersection(op.types or EVERY_TYPE),
        gradient=op.name not in _WITHOUT_GRADIENT,
        precision="relative" if op.elementwise else "scaled",
    )


def _casts(x: Any) -> list[Any]:
    return [raw.Cast(x, DstT=dtype) for dtype in sorted(dtypes.REALS | dtypes.BOOLEAN, key=str)]


def _bitcasts(x: Any) -> list[Any]:
    same_size = dtypes.integer_type(x.dtype.size, unsigned=True)
    narrowed = tf.bitcast(x, tf.uint8)
    return [tf.bitcast(x, same_size), narrowed, tf.bitcast(narrowed, x.dtype)]


def _old_names(x: Any, y: Any) -> list[Any]:
    return [raw.Add(x, y), raw.Div(x, y), raw.Inv(y), raw.Select(x < y, x, y)]


def _small_arguments(x: Any) -> list[Any]:
    """Formulas such as exp(x) - 1 lose all their digits here."""
    names = "Asin Asinh Atan Atanh Erf Expm1 Log1p Sin Sinh Tan Tanh".split()
    return [OPS[name](x) for name in names]


def _affine(x: Any, y: Any) -> Any:
    return x * y + y


_VECTOR = values(257)
_EDGES = with_edges(_VECTOR)
_BROADCASTS = {
    "scalars": (positive(), positive()),
    "scalar": (positive(257), positive()),
    "one": (positive(1), positive(1, 1)),
    "empty": (positive(0, 3), positive(3)),
    "rows": (positive(67, 259), positive(259)),
    "columns": (positive(259, 67), positive(259, 1)),
    "outer": (positive(33, 1), positive(1, 31)),
    "rank_6": (positive(2, 1, 3, 1, 5, 7), positive(3, 1, 2, 5, 1)),
    "large": (positive(300_007), positive(300_007)),
    "unknown": (positive(FEW, MANY), positive(MANY)),
    "unknown_outer": (positive(MANY, 1), positive(FEW)),
}

TABLE: Table = {
    **{name: _row(op) for name, op in sorted(OPS.items()) if _is_regular(op)},
    **{f"broadcast.{name}": Row(_affine, *pair) for name, pair in _BROADCASTS.items()},
    "broadcast.types": Row(_affine, positive(5, 1, 7), positive(3, 1), types=SOME_NUMBERS),
    "small_arguments": Row(
        _small_arguments,
        values(257, low=-12, high=-1).then(lambda x: 10**x),
        types={tf.float32, tf.float64},
        precision="relative",
    ),
    "large_angles": Row(lambda x: [tf.sin(x), tf.cos(x)], values(257, low=-1e5, high=1e5)),
    "Cast": exact(_casts, values(257, low=0, high=127), types=EVERY_TYPE, gradient=False),
    "Cast.wrapping": exact(_casts, _EDGES, types={tf.int8, tf.int64, tf.uint32, tf.uint64}),
    "Cast.negative": exact(lambda x: tf.cast(x * 50, tf.int8), _VECTOR),
    "Cast.edges": exact(
        lambda x: [tf.cast(x, dtype) for dtype in (tf.float16, tf.bfloat16, tf.float32, tf.bool)],
        _EDGES,
        types={tf.float32, tf.float64},
    ),
    "Cast.complex": exact(lambda x: tf.cast(x, tf.complex128), _VECTOR, types=SOME_NUMBERS),
    "Cast.saturating": exact(lambda x: tf.saturate_cast(x * 200, tf.uint8), _VECTOR),
    "Bitcast": exact(_bitcasts, _VECTOR, types=SOME_NUMBERS | {tf.float64}, gradient=False),
    "SelectV2": exact(tf.where, mask(257), _EDGES, _VECTOR, types=EVERY_TYPE),
    "SelectV2.broadcast": exact(tf.where, mask(7, 1), values(33), values()),
    "AddN": Row(lambda *xs: tf.add_n(xs), _VECTOR, _VECTOR, _VECTOR, types=SOME_NUMBERS),
    "ClipByValue": exact(lambda x: raw.ClipByValue(x, 0, 1), _EDGES, types=dtypes.REALS),
    "ApproximateEqual": exact(partial(raw.ApproximateEqual, tolerance=0.5), _VECTOR, _VECTOR),
    "Mod": Row(raw.Mod, _VECTOR, positive(257), types={tf.float32, tf.int32}, gradient=False),
    "old_names": Row(_old_names, _VECTOR, positive(257)),
}
