"""Ops that only stored graphs hold."""

from __future__ import annotations

from typing import Any

import thalweg as tf
from thalweg._conformance.case import WIDE, Row, Table, exact
from thalweg._conformance.inputs import FEW, Input, fixed, indices, positive, values
from thalweg._core.loading import import_package
from thalweg._core.registry import OPS, raw

import_package("thalweg._ops")
_IMAGE, _CHANNELS, _SEED = values(3, 6, 7, 5), positive(5), indices(2, below=2**31)
_ELEMENTWISE = """
    Sigmoid Tanh Sqrt Rsqrt Reciprocal Inv Relu Relu6 LeakyRelu Elu Selu Softplus Softsign
    """.split()
_GENERATOR = indices(3, below=2**31).of(tf.int64).in_variable()


def _op(name: str, *inputs: Input, gradient: bool = False, **attrs: Any) -> Row:
    return Row(lambda *xs: getattr(raw, name)(*xs, **attrs), *inputs, gradient=gradient)


def _optimizer(name: str) -> Row:
    op = OPS[name]
    special = {
        "grad": values(33, 5),
        "indices": indices(33, below=33),
        "global_step": fixed(3, tf.int64),
        "lr_power": fixed(-0.5),
        # Its square is taken from the mean square, which must stay positive.
        "mg": values(33, 5, low=-0.1, high=0.1).in_variable(),
    }

    def input_for(parameter: str) -> Input:
        if op.own.get(parameter) == {tf.resource}:
            return special.get(parameter, positive(33, 5).in_variable())
        return special.get(parameter, values(low=0.5, high=0.9))

    def step(*inputs: Any) -> Any:
        op(*(getattr(x, "handle", x) for x in inputs))
        return inputs[0].read_value()

    return Row(step, *map(input_for, op.parameters), gradient=False, slack=4)


def _seeded(seed: Any, logits: Any) -> list[Any]:
    names = "RandomUniform RandomNormal TruncatedNormal RandomUniformFullInt".split()
    return [
        *(getattr(raw, f"Stateless{name}")([3, 43], seed) for name in names),
        raw.StatelessRandomUniformInt([3, 43], seed, -5, 1000),
        *raw.StatelessRandomGetKeyCounterAlg(seed),
        raw.StatelessMultinomial(logits, 33, seed),
    ]


def _generated(state: Any) -> list[Any]:
    start = state.handle, 1, [3, 43]
    raw.RngSkip(state.handle, 1, tf.constant(5, tf.int64))
    names = "Uniform StandardNormalV2 TruncatedNormal".split()
    return [
        *(getattr(raw, f"Stateful{name}")(*start, dtype=tf.float32) for name in names),
        raw.StatefulUniformFullInt(*start, dtype=tf.uint64),
        raw.StatefulUniformInt(*start, -5, 1000),
    ]


def _speech(samples: Any) -> Any:
    power = raw.AudioSpectrogram(samples, window_size=50, stride=20, magnitude_squared=True)
    return power, raw.Mfcc(power, 8000, filterbank_channel_count=7, dct_coefficient_count=5)


def _least_squares(matrix: Any, rhs: Any) -> Any:
    return [raw.MatrixSolveLs(matrix, rhs, 0.5, fast=fast) for fast in (True, False)]


TABLE: Table = {
    **{
        name: _optimizer(name)
        for name in OPS
        if name.startswith(("ResourceApply", "ResourceSparseApply"))
    },
    **{
        f"{name}Grad": _op(f"{name}Grad", positive(FEW, 67), values(FEW, 67))
        for name in _ELEMENTWISE
    },
    **{
        name: _op(name, _IMAGE, _IMAGE, *[_CHANNELS] * count)
        for name, count in {
            "FusedBatchNormGrad": 3,
            "FusedBatchNormGradV2": 3,
            "FusedBatchNormGradV3": 4,
        }.items()
    },
    "global_normalisation": _op(
        "BatchNormWithGlobalNormalization",
        _IMAGE,
        *[_CHANNELS] * 4,
        variance_epsilon=0.1,
        scale_after_normalization=True,
        gradient=True,
    ),
    "MaxPoolGradWithArgmax": _op(
        "MaxPoolGradWithArgmax", _IMAGE, values(3, 2, 2, 5), indices(3, 2, 2, 5, below=210)
    ),
    "CholeskyGrad": _op("CholeskyGrad", values(3, 3, 3, low=1), values(3, 3, 3)),
    "ConcatOffset": exact(
        lambda x, y: raw.ConcatOffset(1, [x, y], N=2),
        fixed([2, 3], tf.int32),
        fixed([2, 5], tf.int32),
    ),
    "ApproxTopK": _op("ApproxTopK", values(5, 67), k=3),
    "TridiagonalMatMul": _op(
        "TridiagonalMatMul", *[values(3, 1, 7)] * 3, values(3, 7, 5), gradient=True
    ),
    "MatrixSolveLs": Row(
        _least_squares, values(9, 3), values(9, 2), types=WIDE, gradient=False, slack=10
    ),
    "seeded": Row(_seeded, _SEED, values(5, 7), gradient=False),
    "generated": Row(_generated, _GENERATOR, gradient=False),
    "speech": Row(_speech, values(200, 2), gradient=False),
}
