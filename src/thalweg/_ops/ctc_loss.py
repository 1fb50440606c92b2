"""The op for the CTC loss of sparse labels, which gives its gradient as a second result."""

from __future__ import annotations

from typing import Any

import numpy as np

from thalweg._core.dtypes import float32, float64, int32, int64
from thalweg._core.errors import invalid
from thalweg._core.registry import Call, host, raw
from thalweg._core.sizes import UNKNOWN, Dims, show
from thalweg._core.tensor import Array, EagerTensor, Tensor, dims
from thalweg._ops.arguments import checked_dims

_OWN = {"labels_indices": {int64}, "labels_values": {int32}, "sequence_length": {int32}}


def _arrivals(emissions: Array, states: Array, blank: int, merges: bool) -> Array:
    """The log probability of reaching each state at each time, before it emits its class."""
    may_stay = merges | (states == blank)
    may_skip = (states != blank) & (not merges or states != np.roll(states, 2))
    arrivals = np.full(emissions.shape, -np.inf)
    arrivals[0, :2] = 0
    for time in range(1, len(emissions)):
        last = np.concatenate([[-np.inf] * 2, arrivals[time - 1] + emissions[time - 1]])
        ways = (
            np.where(may_stay, last[2:], -np.inf),
            last[1:-1],
            np.where(may_skip, last[:-2], -np.inf),
        )
        arrivals[time] = np.logaddexp.reduce(ways)
    return arrivals


@np.errstate(all="ignore")
def _row_loss(logits: Array, labels: Array, blank: int, merges: bool) -> tuple[float, Array]:
    """The forward and backward passes, over states that put a blank around every label."""
    scores = logits - np.logaddexp.reduce(logits, 1, keepdims=True)
    states = np.full(2 * len(labels) + 1, blank)
    states[1::2] = labels
    emissions = scores[:, states]
    before = _arrivals(emissions, states, blank, merges)
    after = _arrivals(emissions[::-1, ::-1], states[::-1], blank, merges)[::-1, ::-1]
    through = before + emissions + after
    total, gradient = np.logaddexp.reduce(through[0]), np.exp(scores)
    if total > -np.inf:
        np.subtract.at(gradient.T, states, np.exp(through - total).T)
    return -total, gradient


def _define(name: str, blank_index: int) -> None:
    @host(name, own=_OWN, types={float32, float64}, returns=(None, None))
    def loss(
        inputs: EagerTensor,
        labels_indices: EagerTensor,
        labels_values: EagerTensor,
        sequence_length: EagerTensor,
        *,
        preprocess_collapse_repeated: bool = False,
        ctc_merge_repeated: bool = True,
        ignore_longer_outputs_than_inputs: bool = False,
    ) -> list[Tensor]:
        _, (steps, batch, classes) = _shapes(inputs, labels_indices, labels_values, sequence_length)
        rows, values, lengths = (
            labels_indices._value[:, 0],
            labels_values._value,
            sequence_length._value,
        )
        if (
            not classes
            or ((rows < 0) | (rows >= batch)).any()
            or ((lengths < 0) | (lengths > steps)).any()
        ):
            raise invalid(f"a label's row or a length does not fit {show(dims(inputs))}.")
        blank = blank_index % classes
        if ((values < 0) | (values >= classes) | (values == blank)).any():
            raise invalid(f"labels must be in [0, {classes}), and not the blank {blank}.")
        losses, gradients = np.zeros(batch), np.zeros(dims(inputs))
        for row, size in enumerate(lengths):
            labels = values[rows == row]
            if len(labels) > size and not ignore_longer_outputs_than_inputs:
                raise invalid(f"Not enough time for target transition sequence, in row {row}.")
            if size and len(labels) <= size:
                if preprocess_collapse_repeated:
                    labels = labels[np.diff(labels, prepend=-1) != 0]
                logits = inputs._value[:size, row].astype(float)
                losses[row], gradients[:size, row] = _row_loss(
                    logits, labels, blank, ctc_merge_repeated
                )
        return [
            EagerTensor(x.astype(inputs.dtype._numpy), inputs.dtype) for x in (losses, gradients)
        ]

    loss.shape(_shapes)
    loss.gradient(_gradient)


def _shapes(
    inputs: Tensor, indices: Tensor, values: Tensor, lengths: Tensor, **attrs: Any
) -> list[Dims]:
    shape = checked_dims(inputs, "inputs", (UNKNOWN,) * 3)
    checked_dims(indices, "labels_indices", (*checked_dims(values, "labels_values", (UNKNOWN,)), 2))
    return [checked_dims(lengths, "sequence_length", shape[1:2]), shape]


def _gradient(call: Call, g: Tensor | None, _: Tensor | None) -> list[Tensor | None]:
    slopes = raw.PreventGradient(call.outputs[1], message="CTCLoss has no second derivative.")
    return [None if g is None else slopes * raw.ExpandDims(g, -1)]


_define("CTCLoss", blank_index=-1)
_define("CTCLossV2", blank_index=0)
