"""Recurrent cells and layers that are one op each."""

from __future__ import annotations

from functools import partial
from typing import Any

from thalweg._core.convert import convert
from thalweg._core.dtypes import int32
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._graphs.operations import translates
from thalweg._graphs.translations.pullbacks import pulled_back
from thalweg._ops import lists
from thalweg._ops.arguments import with_rank
from thalweg._ops.casting import cast
from thalweg._ops.creation import zeros
from thalweg._ops.elementwise import dim_of, shape_of
from thalweg._ops.index_math import ensure, take
from thalweg._ops.recurrent import require_cudnn_order
from thalweg._tracing.control_flow import while_loop


def _affine(x: Tensor, h: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    both = raw.ConcatV2([with_rank(x, 2), with_rank(h, 2)], 1)
    return raw.BiasAdd(raw.MatMul(both, with_rank(weights, 2)), with_rank(bias, 1))


@translates("GRUBlockCell")
def gru_cell(
    x: Tensor, h_prev: Tensor, w_ru: Tensor, w_c: Tensor, b_ru: Tensor, b_c: Tensor
) -> list[Tensor]:
    reset, update = raw.Split(1, raw.Sigmoid(_affine(x, h_prev, w_ru, b_ru)), num_split=2)
    new = raw.Tanh(_affine(x, h_prev * reset, w_c, b_c))
    return [reset, update, new, update * (h_prev - new) + new]


@translates("LSTMBlockCell")
def lstm_cell(
    x: Tensor,
    cs_prev: Tensor,
    h_prev: Tensor,
    w: Tensor,
    wci: Tensor,
    wcf: Tensor,
    wco: Tensor,
    b: Tensor,
    *,
    forget_bias: float,
    cell_clip: float,
    use_peephole: bool,
    order: str = "icfo",
) -> list[Tensor]:
    """`order` is that of the gates among the columns of `w`."""
    gates = dict(zip(order, raw.Split(1, _affine(x, h_prev, w, b), num_split=4), strict=True))

    def gate(total: Tensor, cell: Tensor, peephole: Tensor) -> Tensor:
        return raw.Sigmoid(total + cell * peephole if use_peephole else total)

    keep_new = gate(gates["i"], cs_prev, wci)
    keep_old = gate(gates["f"] + forget_bias, cs_prev, wcf)
    new = raw.Tanh(gates["c"])
    cell = new * keep_new + cs_prev * keep_old
    if cell_clip > 0:
        # TensorFlow's gradient passes through the clipping.
        cell += raw.StopGradient(raw.Maximum(raw.Minimum(cell, cell_clip), -cell_clip) - cell)
    emit, squashed = gate(gates["o"], cell, wco), raw.Tanh(cell)
    return [keep_new, cell, keep_old, emit, new, squashed, squashed * emit]


@translates("BlockLSTM")
def lstm_layer(
    seq_len_max: Tensor, x: Tensor, cs_prev: Tensor, h_prev: Tensor, *weights: Tensor, **attrs: Any
) -> list[Tensor]:
    """Each of the cell's results at every time. From `seq_len_max` on they are zero."""
    x, cs_prev, h_prev = with_rank(x, 3), with_rank(cs_prev, 2), with_rank(h_prev, 2)
    steps, count = dim_of(x, 0), cast(seq_len_max, int32)
    ensure((count >= 0) & (count <= steps), "`seq_len_max` must be from 0 to the number of steps.")

    def advance(time: Tensor, cell: Tensor, output: Tensor, *so_far: Tensor) -> list[Tensor]:
        new = lstm_cell(take(x, time), cell, output, *weights, **attrs)
        for each in new:
            each.set_shape(cs_prev.shape.merge_with(h_prev.shape))
        longer = (lists.set_item(old, time, each) for old, each in zip(so_far, new, strict=True))
        return [time + 1, new[1], new[6], *longer]

    blank = lists.from_tensor(zeros([steps, dim_of(h_prev, 0), dim_of(h_prev, 1)], x.dtype))
    end = while_loop(
        lambda time, *_: time < count, advance, [convert(0), cs_prev, h_prev, *[blank] * 7]
    )
    return [lists.stack(each, shape_of(h_prev)) for each in end[3:]]


@translates("BlockLSTMV2")
def lstm_layer_as_in_keras(*inputs: Tensor, **attrs: Any) -> list[Tensor]:
    return lstm_layer(*inputs, forget_bias=0.0, order="ifco", **attrs)


def _cudnn(
    input: Tensor, input_h: Tensor, input_c: Tensor, params: Tensor, **attrs: Any
) -> list[Tensor]:
    """Every sequence has the full length."""
    require_cudnn_order(attrs["rnn_mode"])
    input = with_rank(input, 3)
    lengths = raw.Fill([dim_of(input, 1)], dim_of(input, 0))
    return list(raw.CudnnRNNV3(input, input_h, input_c, params, lengths, **attrs))


translates("CudnnRNNV2")(_cudnn)


@translates("CudnnRNN")
def cudnn_layer(*inputs: Tensor, **attrs: Any) -> list[Tensor]:
    return _cudnn(*inputs, **attrs)[:4]


@translates("CudnnRNNBackprop", "CudnnRNNBackpropV2")
def cudnn_gradients(*inputs: Tensor, **attrs: Any) -> list[Tensor]:
    """Runs the layer again, since its reserve space holds nothing here."""
    upstream = inputs[7:10] if attrs["rnn_mode"] == "lstm" else inputs[7:9]
    return pulled_back(partial(_cudnn, **attrs), inputs[:4], *upstream)


@translates("CudnnRNNV3")
def with_lengths(*inputs: Tensor, **attrs: Any) -> list[Tensor]:
    require_cudnn_order(attrs["rnn_mode"])
    return list(raw.CudnnRNNV3(*inputs, **attrs))
