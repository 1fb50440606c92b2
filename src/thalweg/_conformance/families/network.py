"""The layers and losses of networks, as chains that are large enough to be fused and swept."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

import thalweg as tf
from thalweg._conformance.case import SINGLE, SOME_FLOATS, SOME_NUMBERS, WIDE, Row, Table
from thalweg._conformance.inputs import (
    FEW,
    MANY,
    Extent,
    fixed,
    indices,
    mask,
    positive,
    spoiled,
    values,
)
from thalweg._core.dtypes import FLOATS
from thalweg._core.registry import raw

_LOGITS = values(300, 257, low=-4, high=4)
_SHAPES: dict[str, tuple[Extent, ...]] = {
    "one": (1, 1),
    "empty": (0, 5),
    "short": (4099, 10),
    "long": (3, 20_011),
    "rank_4": (3, 5, 67, 65),
    "unknown": (MANY, (259, 33)),
}


def _layer_norm(x: Any, scale: Any, offset: Any) -> Any:
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, offset, scale, 1e-3)


def _rms_norm(x: Any, scale: Any) -> Any:
    return x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + 1e-6) * scale


def _attention(query: Any, key: Any, value: Any) -> Any:
    scores = tf.matmul(query, key, transpose_b=True) / 8
    places = tf.range(tf.shape(query)[-2])
    return tf.nn.softmax(tf.where(places[:, None] >= places, scores, -1e4)) @ value


def _classifier_loss(x: Any, hidden: Any, last: Any, labels: Any) -> Any:
    logits = tf.nn.gelu(x @ hidden / 8) @ last / 8
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))


def _batch_norm(name: str, **attrs: Any) -> Row:
    def normalise(*inputs: Any) -> Any:
        return getattr(raw, name)(*inputs, **attrs)[0]

    channel = positive(19)
    return Row(normalise, values(5, 19, 13, 19), channel, channel, channel, channel, slack=4)


def _quantised(name: str, *shape: int) -> Row:
    limits = fixed(np.full(shape, -1.1)), fixed(np.full(shape, 1.4))
    return Row(getattr(raw, name), values(67, 5), *limits)


TABLE: Table = {
    "Softmax": Row(tf.nn.softmax, _LOGITS, types=FLOATS, slack=2),
    **{
        f"Softmax.{name}": Row(tf.nn.softmax, values(*shape), slack=2)
        for name, shape in _SHAPES.items()
    },
    "Softmax.columns": Row(partial(tf.nn.softmax, axis=0), _LOGITS, slack=8),
    "Softmax.nan": Row(tf.nn.softmax, spoiled(values(300, 33)), slack=2),
    "Softmax.masked": Row(
        lambda x, keep: tf.nn.softmax(tf.where(keep, x, -np.inf)), _LOGITS, mask(300, 257), slack=2
    ),
    "LogSoftmax": Row(tf.nn.log_softmax, _LOGITS, types=FLOATS, slack=2),
    "LogSoftmax.large_logits": Row(tf.nn.log_softmax, values(67, 257, low=-900, high=900), slack=2),
    "SoftmaxCrossEntropy": Row(
        lambda x, labels: raw.SoftmaxCrossEntropyWithLogits(x, labels / 256)[0],
        _LOGITS,
        positive(300, 257),
        types=SOME_FLOATS,
        slack=2,
    ),
    "SparseSoftmaxCrossEntropy": Row(
        tf.nn.sparse_softmax_cross_entropy_with_logits,
        indices(300, below=257),
        _LOGITS,
        types=SOME_FLOATS,
        slack=2,
    ),
    "sigmoid_cross_entropy": Row(
        tf.nn.sigmoid_cross_entropy_with_logits, positive(300, 257), _LOGITS
    ),
    "L2Loss": Row(tf.nn.l2_loss, values(67, 33), types=SOME_FLOATS),
    "BiasAdd": Row(tf.nn.bias_add, values(5, 67, 33), values(33), types=SOME_NUMBERS),
    "BiasAdd.channels_first": Row(
        partial(tf.nn.bias_add, data_format="NCHW"), values(3, 5, 7, 9), values(5)
    ),
    "BiasAddGrad": Row(raw.BiasAddGrad, positive(5, 67, 33)),
    "layer_norm": Row(_layer_norm, _LOGITS, values(257), values(257), types=FLOATS, slack=4),
    "layer_norm.long": Row(_layer_norm, values(33, 4099), values(4099), values(4099), slack=4),
    "layer_norm.unknown": Row(_layer_norm, values(FEW, MANY, 67), values(67), values(67), slack=4),
    "rms_norm": Row(_rms_norm, _LOGITS, values(257), types=SOME_FLOATS, slack=2),
    "l2_normalize": Row(partial(tf.math.l2_normalize, axis=1), _LOGITS),
    "gelu": Row(lambda x: [tf.nn.gelu(x), tf.nn.gelu(x, approximate=True)], _LOGITS, types=WIDE),
    "attention": Row(_attention, *[values(2, 3, 130, 33)] * 3, types=SOME_FLOATS, slack=4),
    "attention.unknown": Row(_attention, *[values(FEW, (19, 67), 16)] * 3, slack=4),
    "classifier": Row(
        _classifier_loss,
        values(300, 67),
        values(67, 257),
        values(257, 10),
        indices(300, below=10),
        slack=4,
    ),
    "FusedBatchNorm": _batch_norm("FusedBatchNorm"),
    "FusedBatchNormV2.inference": _batch_norm("FusedBatchNormV2", is_training=False),
    "FusedBatchNormV3.channels_first": _batch_norm("FusedBatchNormV3", data_format="NCHW"),
    "LRN": Row(
        partial(tf.nn.local_response_normalization, depth_radius=2),
        values(2, 5, 7, 33),
        types=SINGLE,
    ),
    "FakeQuantWithMinMaxArgs": Row(
        partial(raw.FakeQuantWithMinMaxArgs, min=-1.1, max=1.4), values(257)
    ),
    "FakeQuantWithMinMaxVars": _quantised("FakeQuantWithMinMaxVars"),
    "FakeQuantWithMinMaxVarsPerChannel": _quantised("FakeQuantWithMinMaxVarsPerChannel", 5),
}
