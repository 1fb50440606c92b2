"""Ops that make, reshape, slice and rearrange tensors."""

from __future__ import annotations

from functools import partial
from typing import Any

import thalweg as tf
from thalweg._conformance.case import EVERY_TYPE, SINGLE, SOME_NUMBERS, SOME_REALS, Table, exact
from thalweg._conformance.inputs import FEW, MANY, fixed, indices, values
from thalweg._core.registry import raw

_MATRIX = values(33, 67)
_CUBE = values(5, 7, 33)
_IMAGE = values(2, 6, 10, 12)
_UNKNOWN = values(FEW, MANY)
_MARGINS = [[1, 2], [0, 3], [4, 0]]


def _shapes(x: Any) -> list[Any]:
    shapes = raw.ShapeN([x, x[0]], N=2)
    return [raw.Size(x), raw.Rank(x), raw.BroadcastArgs(*shapes), tf.reshape(x, shapes[0][::-1])]


def _identities(x: Any) -> Any:
    first, second = tf.identity_n([tf.identity(x), tf.stop_gradient(x)])
    return tf.ensure_shape(tf.squeeze(tf.expand_dims(first + second, 1), 1), x.shape)


def _filled(x: Any) -> list[Any]:
    return [tf.fill([3, 257], x[0, 0]), raw.ZerosLike(x), raw.OnesLike(x)]


def _range(x: Any) -> Any:
    return x + tf.range(3, 3 + 2 * 257, 2, dtype=x.dtype)


def _overwritten(x: Any, part: Any) -> Any:
    return raw.TensorStridedSliceUpdate(x, [1, 60], [8, 0], [2, -7], part)


def _moved(function: Any, *inputs: Any) -> Any:
    return exact(function, *inputs, types=SOME_NUMBERS)


TABLE: Table = {
    "Transpose": exact(tf.transpose, _MATRIX, types=EVERY_TYPE),
    "Transpose.large": exact(tf.transpose, values(257, 1025)),
    "Transpose.narrow": exact(tf.transpose, values(4099, 3)),
    "Transpose.batched": exact(partial(tf.transpose, perm=[0, 2, 1]), values(3, 65, 67)),
    "Transpose.rank_5": exact(partial(tf.transpose, perm=[3, 0, 4, 2, 1]), values(2, 3, 5, 7, 11)),
    "Transpose.empty": exact(tf.transpose, values(0, 3)),
    "Transpose.unknown": exact(tf.transpose, _UNKNOWN),
    "Transpose.reshaped": exact(
        lambda x: tf.transpose(tf.reshape(tf.transpose(x), [35, 33])), _CUBE
    ),
    "ConjugateTranspose": _moved(lambda x: raw.ConjugateTranspose(x, [1, 0]), _MATRIX),
    "shapes.unknown": exact(_shapes, _UNKNOWN),
    "identities": exact(_identities, _MATRIX),
    "Fill": exact(_filled, _MATRIX, types=SOME_NUMBERS | {tf.bool}),
    "Range": exact(_range, values(257), types=SINGLE | {tf.float64, tf.int32, tf.int64}),
    "Range.unknown": exact(lambda x: tf.range(tf.size(x)), _UNKNOWN),
    "OneHot": _moved(
        lambda i, on: tf.one_hot(i, 33, on, on * 0), indices(67, low=-1, below=35), values()
    ),
    "OneHot.axis": exact(lambda i: tf.one_hot(i, 7, axis=1), indices(5, 33, below=7)),
    "BroadcastTo": _moved(lambda x: tf.broadcast_to(x, [3, 33, 5]), values(33, 1)),
    "Tile": _moved(lambda x: tf.tile(x, [2, 1, 3]), _CUBE),
    "Tile.unknown": exact(lambda x: tf.tile(x, [2, 3]), _UNKNOWN),
    "ConcatV2": exact(
        lambda *xs: tf.concat(xs, 1), _MATRIX, values(33, 0), values(33, 1), types=EVERY_TYPE
    ),
    "ConcatV2.many": exact(lambda *xs: tf.concat(xs, 0), *(values(n, 5) for n in range(1, 41))),
    "ConcatV2.unknown": exact(lambda *xs: tf.concat(xs, 1), _UNKNOWN, values(FEW, FEW)),
    "Concat": exact(lambda *xs: raw.Concat(0, xs), _MATRIX, _MATRIX),
    "Pack": _moved(lambda *xs: tf.stack(xs, 1), _MATRIX, _MATRIX, _MATRIX),
    "Pack.scalars": exact(lambda *xs: tf.stack(xs), values(), values()),
    "Unpack": exact(partial(tf.unstack, axis=1), _CUBE),
    "Split": exact(lambda x: tf.split(x, 3, 2), _CUBE),
    "SplitV": _moved(lambda x: tf.split(x, [1, 0, -1, 7], 1), _MATRIX),
    "Slice": _moved(lambda x: tf.slice(x, [1, 2, 3], [3, -1, 17]), _CUBE),
    "Slice.computed_start": exact(
        lambda x, at: tf.slice(x, at * 2, [5, 33]), _MATRIX, indices(2, below=9)
    ),
    "StridedSlice": _moved(lambda x: x[::-2, None, 3, 1:30:7], _CUBE),
    "StridedSlice.empty": exact(lambda x: x[3:3], _CUBE),
    "StridedSlice.computed_index": exact(lambda x, at: x[at], _CUBE, fixed(-2, tf.int32)),
    "StridedSlice.unknown": exact(lambda x: x[1:, ::-3], _UNKNOWN),
    "TensorStridedSliceUpdate": exact(_overwritten, _MATRIX, values(4, 9)),
    "Pad": _moved(lambda x: raw.Pad(x, _MARGINS), _CUBE),
    "PadV2": exact(lambda x, fill: raw.PadV2(x, _MARGINS, fill), _CUBE, values(), slack=8),
    "Pad.empty": exact(lambda x: tf.pad(x, [[1, 2], [0, 1]]), values(0, 3)),
    "Pad.unknown": exact(lambda x: tf.pad(x, [[1, 2], [3, 0]]), _UNKNOWN),
    "MirrorPad.reflect": exact(lambda x: tf.pad(x, _MARGINS, "REFLECT"), _CUBE, types=SOME_REALS),
    "MirrorPad.symmetric": exact(lambda x: tf.pad(x, _MARGINS, "SYMMETRIC"), _CUBE),
    "ReverseV2": _moved(lambda x: tf.reverse(x, [0, 2]), _CUBE),
    "ReverseSequence": exact(
        lambda x, n: tf.reverse_sequence(x, n, 1, 0), _CUBE, indices(5, below=8)
    ),
    "Roll": exact(lambda x, by: tf.roll(x, by, [0, 2]), _CUBE, fixed([-7, 40], tf.int32)),
    "SpaceToDepth": exact(lambda x: tf.nn.space_to_depth(x, 2), _IMAGE),
    "DepthToSpace": exact(lambda x: tf.nn.depth_to_space(x, 2), _IMAGE),
    "SpaceToBatchND": exact(lambda x: tf.space_to_batch(x, [2, 3], [[1, 1], [2, 0]]), _IMAGE),
    "BatchToSpaceND": exact(lambda x: tf.batch_to_space(x, [2, 1], [[1, 0], [0, 3]]), _IMAGE),
    "Diag": exact(tf.linalg.tensor_diag, values(3, 5)),
    "DiagPart": exact(tf.linalg.tensor_diag_part, values(33, 33)),
    "MatrixDiagV3": exact(partial(tf.linalg.diag, k=(-1, 1)), values(5, 3, 17), types=SOME_REALS),
    "MatrixDiagPartV3": exact(partial(tf.linalg.diag_part, k=(-2, 1)), _CUBE),
    "MatrixSetDiagV3": exact(partial(tf.linalg.set_diag, k=2), _CUBE, values(5, 7)),
    "MatrixBandPart": _moved(lambda x: tf.linalg.band_part(x, 2, 5), _CUBE),
}
