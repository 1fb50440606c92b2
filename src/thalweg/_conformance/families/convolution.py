"""Convolutions, pooling, and other ops over sliding windows."""

from __future__ import annotations

from functools import partial
from typing import Any

import thalweg as tf
from thalweg._conformance.case import SINGLE, SOME_FLOATS, SOME_REALS, Row, Table, exact
from thalweg._conformance.inputs import FEW, Extent, spoiled, ties, values
from thalweg._core.dtypes import FLOATS

_UNEVEN = [[0, 0], [2, 0], [1, 3], [0, 0]]
_IMAGE = (2, 13, 11, 5)
_VOLUME = (2, 7, 6, 5, 3)
_PATCH = [1, 3, 2, 1]
_STEP = [1, 2, 1, 1]
_ONES = [1, 1, 1, 1]


def _conv(
    image: tuple[Extent, ...], filter: tuple[int, ...], types: Any = SINGLE, **options: Any
) -> Row:
    function = {3: tf.nn.conv1d, 4: tf.nn.conv2d, 5: tf.nn.conv3d}[len(image)]
    strides, padding = options.pop("strides", 1), options.pop("padding", "SAME")
    return Row(
        lambda x, w: function(x, w, strides, padding, **options),
        values(*image),
        values(*filter),
        types=types,
    )


def _depthwise(multiplier: int, strides: list[int], types: Any = SINGLE, **options: Any) -> Row:
    function = partial(tf.nn.depthwise_conv2d, strides=strides, padding="SAME", **options)
    return Row(function, values(2, 13, 11, 33), values(3, 3, 33, multiplier), types=types)


def _pool(function: Any, size: Any, strides: Any, padding: Any, **options: Any) -> Any:
    return lambda x: function(x, size, strides, padding, **options)


def _slope(function: Any) -> Any:
    """A gradient as a result, so that the gradient's own gradient is compared."""

    def slope(x: Any) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.square(function(x))
        return tape.gradient(y, x)

    return slope


def _block(x: Any, filter: Any, bias: Any) -> Any:
    return tf.nn.avg_pool2d(tf.nn.elu(tf.nn.conv2d(x, filter, 1, "SAME") + bias), 2, 2, "VALID")


_max_pool = _pool(tf.nn.max_pool2d, 3, 2, "SAME")
_max_pool_3d = _pool(tf.nn.max_pool3d, 2, 2, "SAME")

TABLE: Table = {
    "Conv2D": _conv(_IMAGE, (3, 3, 5, 7), FLOATS | {tf.int32}),
    "Conv2D.valid": _conv(_IMAGE, (4, 2, 5, 7), padding="VALID"),
    "Conv2D.pointwise": _conv((3, 9, 7, 67), (1, 1, 67, 33), SOME_FLOATS),
    "Conv2D.first_layer": _conv((3, 28, 28, 1), (5, 5, 1, 32)),
    "Conv2D.wide": _conv((3, 17, 15, 64), (3, 3, 64, 96), SOME_FLOATS),
    "Conv2D.odd_channels": _conv((2, 9, 9, 67), (3, 3, 67, 130)),
    "Conv2D.strided": _conv((2, 17, 16, 19), (3, 3, 19, 33), SOME_FLOATS, strides=2),
    "Conv2D.uneven_strides": _conv(_IMAGE, (5, 2, 5, 7), strides=[2, 3], padding="VALID"),
    "Conv2D.dilated": _conv(_IMAGE, (3, 3, 5, 7), dilations=[2, 3]),
    "Conv2D.groups": _conv((2, 9, 11, 12), (3, 3, 4, 15)),
    "Conv2D.strided_groups": _conv((2, 9, 11, 34), (3, 3, 17, 66), strides=2),
    "Conv2D.uneven_padding": _conv(_IMAGE, (3, 3, 5, 7), padding=_UNEVEN, strides=[1, 2]),
    "Conv2D.channels_first": _conv((2, 5, 13, 11), (3, 3, 5, 7), data_format="NCHW"),
    "Conv2D.filter_over_image": _conv((1, 2, 1, 3), (5, 5, 3, 2)),
    "Conv2D.empty": _conv((0, 5, 5, 3), (3, 3, 3, 2)),
    "Conv2D.unknown_batch": _conv((FEW, 13, 11, 17), (3, 3, 17, 33)),
    "Conv2D.unknown_size": _conv((2, (9, 14), (12, 7), 5), (3, 3, 5, 7), strides=2),
    "Conv2D.nan": Row(
        lambda x, w: tf.nn.conv2d(x, w, 1, "VALID"),
        spoiled(values(2, 13, 11, 2)),
        values(3, 3, 2, 7),
    ),
    "Conv2D.block": Row(
        _block,
        values(3, 14, 14, 32),
        values(3, 3, 32, 64, low=-0.1, high=0.1).in_variable(),
        values(64),
        slack=2,
    ),
    "Conv2D.transposed": Row(
        lambda x, w: tf.nn.conv2d_transpose(x, w, [2, 13, 12, 7], 2),
        values(2, 7, 6, 19),
        values(3, 4, 7, 19),
        types=SOME_FLOATS,
    ),
    "Conv1D": _conv((3, 257, 9), (5, 9, 17), strides=2),
    "Conv3D": _conv(_VOLUME, (3, 2, 3, 3, 5), SOME_FLOATS, strides=[1] * 5),
    "Conv3D.strided": _conv(_VOLUME, (3, 2, 3, 3, 5), strides=[1, 2, 1, 2, 1], padding="VALID"),
    "Depthwise": _depthwise(1, _ONES, SOME_FLOATS),
    "Depthwise.strided": _depthwise(2, [1, 2, 2, 1]),
    "Depthwise.dilated": _depthwise(3, _ONES, dilations=[2, 2]),
    "MaxPool": exact(_max_pool, values(*_IMAGE), types=SOME_REALS | FLOATS),
    "MaxPool.ties": exact(_pool(tf.nn.max_pool2d, 2, 2, "VALID"), ties(3, 17, 16, 33)),
    "MaxPool.nan": exact(_max_pool, spoiled(ties(*_IMAGE))),
    "MaxPool.uneven_padding": exact(_pool(tf.nn.max_pool2d, 4, 1, _UNEVEN), values(*_IMAGE)),
    "MaxPool.unknown": exact(_max_pool, values(FEW, (9, 14), 11, 5)),
    "MaxPool.second_order": Row(_slope(_max_pool), values(*_IMAGE)),
    "MaxPool3D": exact(_max_pool_3d, ties(*_VOLUME)),
    "MaxPool3D.second_order": Row(_slope(_max_pool_3d), values(*_VOLUME)),
    "MaxPoolWithArgmax": exact(_pool(tf.nn.max_pool_with_argmax, 3, 2, "SAME"), ties(*_IMAGE)),
    "AvgPool": Row(_pool(tf.nn.avg_pool2d, 3, 2, "SAME"), values(*_IMAGE), types=FLOATS),
    "AvgPool.channels_first": Row(
        _pool(tf.nn.avg_pool2d, 2, 1, "VALID", data_format="NCHW"), values(*_IMAGE)
    ),
    "AvgPool3D": Row(_pool(tf.nn.avg_pool3d, 3, 2, "SAME"), values(*_VOLUME)),
    "Dilation2D": Row(
        lambda x, w: tf.nn.dilation2d(x, w, _STEP, "SAME", "NHWC", [1, 1, 2, 1]),
        values(*_IMAGE),
        values(3, 2, 5),
    ),
    "ExtractImagePatches": exact(
        lambda x: tf.image.extract_patches(x, _PATCH, _STEP, [1, 1, 2, 1], "SAME"),
        values(*_IMAGE),
        types=SOME_REALS,
    ),
    "ExtractVolumePatches": exact(
        lambda x: tf.extract_volume_patches(x, [1, 2, 3, 2, 1], [1, 2, 1, 1, 1], "VALID"),
        values(*_VOLUME),
    ),
}
