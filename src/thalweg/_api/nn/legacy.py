"""Functions of `tf.compat.v1.nn` that have options which their successors lack."""

from __future__ import annotations

from typing import Any

from thalweg._api import windows
from thalweg._api.compat_v1 import renamed
from thalweg._api.exports import export
from thalweg._api.nn import ctc
from thalweg._core.convert import convert
from thalweg._core.dtypes import float32
from thalweg._core.errors import refuse
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor


@export("compat.v1.nn.conv2d")
def conv2d(
    input: Any,
    filter: Any = None,
    strides: Any = None,
    padding: Any = None,
    use_cudnn_on_gpu: bool = True,
    data_format: str = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: Any = None,
    filters: Any = None,
) -> Tensor:
    return windows.conv2d(input, renamed(filter, filters), strides, padding, data_format, dilations)


@export("compat.v1.nn.fused_batch_norm")
def fused_batch_norm(
    x: Any,
    scale: Any,
    offset: Any,
    mean: Any = None,
    variance: Any = None,
    epsilon: float = 0.001,
    data_format: str = "NHWC",
    is_training: bool = True,
    name: Any = None,
    exponential_avg_factor: float = 1.0,
) -> tuple[Tensor, ...]:
    if (mean is None or variance is None) and not (is_training and exponential_avg_factor == 1):
        raise ValueError("Inference and running averages need a `mean` and a `variance`.")
    results = raw.FusedBatchNormV3(
        x,
        *(
            convert([] if each is None else each, float32)
            for each in (scale, offset, mean, variance)
        ),
        epsilon=epsilon,
        exponential_avg_factor=exponential_avg_factor,
        data_format=data_format,
        is_training=is_training,
    )
    return tuple(results[:3])


@export("compat.v1.nn.ctc_loss")
def ctc_loss(
    labels: Any,
    inputs: Any = None,
    sequence_length: Any = None,
    preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True,
    ignore_longer_outputs_than_inputs: bool = False,
    time_major: bool = True,
    logits: Any = None,
) -> Tensor:
    """The labels are sparse, and the last class is the blank."""
    refuse(
        "tf.compat.v1.nn.ctc_loss",
        preprocess_collapse_repeated=preprocess_collapse_repeated,
        ctc_merge_repeated=not ctc_merge_repeated,
    )
    x = ctc.time_major(renamed(inputs, logits), time_major)
    loss, fits = ctc.checked_loss(labels, x, None, sequence_length, -1)
    if not ignore_longer_outputs_than_inputs:
        ctc.require_fit(fits)
    return raw.SelectV2(fits, loss, 0)
