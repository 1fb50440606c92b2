"""Connectionist temporal classification: a loss for labels that are not aligned with time."""

from __future__ import annotations

import math
from typing import Any

from thalweg._api.exports import EXPORTS, export
from thalweg._core.convert import convert
from thalweg._core.dtypes import int32, int64
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.arguments import with_rank
from thalweg._ops.casting import cast, widen
from thalweg._ops.elementwise import dim_of, shape_of
from thalweg._structures.sparse import SparseTensor

# The logarithm of 0 has to be finite, or a gradient would be NaN.
_NEVER = -1e30
# What TensorFlow charges a path for ending before the last label.
_WRONG_END = math.log(1e-307)


def _places(matrix: Tensor) -> Tensor:
    return raw.Range(0, dim_of(matrix, 1), 1)


def _shifted(matrix: Tensor, count: int, fill: Any) -> Tensor:
    """Each row moved `count` places to the right."""
    return raw.Slice(raw.PadV2(matrix, [[0, 0], [count, 0]], fill), [0, 0], shape_of(matrix))


def _log_sum(terms: Tensor, axis: int) -> Tensor:
    greatest = raw.StopGradient(raw.Max(terms, axis))
    return greatest + raw.Log(raw.Sum(raw.Exp(terms - raw.ExpandDims(greatest, axis)), axis))


def _fits(labels: Tensor, label_length: Tensor, logit_length: Tensor) -> Tensor:
    """Whether there is time for every label, and for a blank between equal ones."""
    repeats = raw.Equal(labels, _shifted(labels, 1, -1)) & (_places(labels) < label_length[:, None])
    return label_length + raw.Sum(cast(repeats, int32), 1) <= logit_length


def _path_loss(
    labels: Tensor, logits: Tensor, label_length: Tensor, logit_length: Tensor, blank: Any
) -> Tensor:
    """Graves's forward algorithm. A path's states are the labels, each between two blanks."""
    batch, longest = dim_of(labels, 0), dim_of(labels, 1)
    is_padding = _places(labels) >= label_length[:, None]
    labels = raw.SelectV2(
        is_padding & ((labels < 0) | (labels >= dim_of(logits, 2))), blank, labels
    )
    pairs = raw.Pack([raw.ZerosLike(labels) + blank, labels], axis=2)
    states = raw.PadV2(raw.Reshape(pairs, [batch, 2 * longest]), [[0, 0], [0, 1]], blank)
    may_skip = raw.NotEqual(states, _shifted(states, 2, -1)) & raw.Equal(_places(states) % 2, 1)
    by_row = raw.Transpose(raw.LogSoftmax(logits), (1, 0, 2))
    emissions = raw.Transpose(raw.GatherV2(by_row, states, 2, batch_dims=1), (1, 0, 2))
    # Labels that cannot fit get TensorFlow's large finite loss, so that training goes on.
    fits = _fits(labels, label_length, logit_length)[:, None]
    wrong_end = raw.SelectV2(fits, convert(_NEVER, logits.dtype), _WRONG_END)

    def advance(so_far: Tensor, step: Any) -> Tensor:
        emitted, time = step
        skipping = raw.SelectV2(may_skip, _shifted(so_far, 2, _NEVER), _NEVER)
        arriving = _log_sum(raw.Pack([so_far, _shifted(so_far, 1, _NEVER), skipping]), 0)
        return raw.SelectV2(time < logit_length[:, None], arriving + emitted, so_far)

    start = raw.OneHot(raw.Fill([batch], 0), 2 * longest + 1, convert(0, logits.dtype), _NEVER)
    end = EXPORTS["foldl"](advance, (emissions, raw.Range(0, dim_of(logits, 0), 1)), start)
    to_go = 2 * label_length[:, None] - _places(states)
    return -_log_sum(end + raw.SelectV2((to_go >= 0) & (to_go <= 1), 0, wrong_end), 1)


def _densified(labels: SparseTensor, batch: Any) -> tuple[Tensor, Tensor]:
    """Padded rows of labels, and their lengths."""
    rows = labels.indices[:, 0]
    lengths = raw.UnsortedSegmentSum(cast(raw.OnesLike(rows), int32), rows, batch)
    places = raw.Range(0, dim_of(rows, 0), 1) - raw.GatherV2(
        raw.Cumsum(lengths, 0, exclusive=True), rows, 0
    )
    indices = raw.Pack([cast(rows, int32), places], axis=1)
    shape = [batch, cast(labels.dense_shape[1], int32)]
    return raw.ScatterNd(indices, cast(labels.values, int32), shape), lengths


def checked_loss(
    labels: Any, logits: Tensor, label_length: Any, logit_length: Any, blank_index: Any
) -> tuple[Tensor, Tensor]:
    """Each row's loss, from logits whose first axis is time, and whether its labels fit."""
    steps, batch, classes = (dim_of(logits, axis) for axis in range(3))
    if isinstance(labels, SparseTensor):
        labels, label_length = _densified(labels, batch)
    labels, label_length, logit_length, blank = (
        cast(convert(x), int32) for x in (labels, label_length, logit_length, blank_index)
    )
    for tensor, rank in ((labels, 2), (label_length, 1), (logit_length, 1)):
        tensor.shape.assert_is_compatible_with([logits.shape[1], None][:rank])
    for name, lengths, most in (
        ("label_length", label_length, dim_of(labels, 1)),
        ("logit_length", logit_length, steps),
    ):
        raw.Assert((lengths >= 0) & (lengths <= most), [f"`{name}`", lengths, "exceeds", most])
    blank = raw.SelectV2(blank < 0, blank + classes, blank)
    loss = _path_loss(labels, widen(logits), label_length, logit_length, blank)
    return cast(loss, logits.dtype), _fits(labels, label_length, logit_length)


def time_major(logits: Any, is_time_major: bool) -> Tensor:
    x = with_rank(convert(logits), 3)
    x.shape.assert_has_rank(3)
    return x if is_time_major else raw.Transpose(x, (1, 0, 2))


def require_fit(fits: Tensor) -> None:
    raw.Assert(fits, ["Not enough time for target transition sequence. Rows that fit:", fits])


@export("nn.ctc_loss")
def ctc_loss(
    labels: Any,
    logits: Any,
    label_length: Any,
    logit_length: Any,
    logits_time_major: bool = True,
    unique: Any = None,
    blank_index: Any = None,
    name: Any = None,
) -> Tensor:
    """The negative log probability of each row's labels. `unique` is a hint that is not needed."""
    is_sparse = isinstance(labels, SparseTensor)
    if is_sparse and blank_index is None:
        raise ValueError("Sparse labels need a `blank_index`.")
    x, blank = time_major(logits, logits_time_major), 0 if blank_index is None else blank_index
    loss, fits = checked_loss(labels, x, label_length, logit_length, blank)
    if is_sparse:
        require_fit(fits)
    return loss


@export("nn.ctc_greedy_decoder")
def ctc_greedy_decoder(
    inputs: Any, sequence_length: Any, merge_repeated: bool = True, blank_index: int | None = None
) -> tuple[list[SparseTensor], Tensor]:
    *parts, scores = raw.CTCGreedyDecoder(
        inputs,
        convert(sequence_length, int32),
        merge_repeated=merge_repeated,
        blank_index=-1 if blank_index is None else blank_index,
    )
    return [SparseTensor(*parts)], scores


@export("compat.v1.nn.ctc_beam_search_decoder")
def beam_search(
    inputs: Any,
    sequence_length: Any,
    beam_width: int = 100,
    top_paths: int = 1,
    merge_repeated: bool = True,
) -> tuple[list[SparseTensor], Tensor]:
    *parts, scores = raw.CTCBeamSearchDecoder(
        inputs,
        convert(sequence_length, int32),
        beam_width=beam_width,
        top_paths=top_paths,
        merge_repeated=merge_repeated,
    )
    return [SparseTensor(*parts[path::top_paths]) for path in range(top_paths)], scores


@export("nn.ctc_beam_search_decoder")
def ctc_beam_search_decoder(
    inputs: Any, sequence_length: Any, beam_width: int = 100, top_paths: int = 1
) -> tuple[list[SparseTensor], Tensor]:
    """The likeliest labels and their log probabilities. The last class is the blank."""
    return beam_search(inputs, sequence_length, beam_width, top_paths, merge_repeated=False)


def _packed(labels: Tensor, is_kept: Tensor, width: Any) -> Tensor:
    """The kept labels of each row, moved to its start and followed by zeros."""
    rows = dim_of(labels, 0)
    places = raw.Cumsum(cast(is_kept, int32), 1, exclusive=True)
    targets = raw.SelectV2(is_kept, raw.Range(0, rows, 1)[:, None] * width + places, -1)
    return raw.Reshape(raw.UnsortedSegmentSum(labels, targets, rows * width), [rows, width])


@export("nn.collapse_repeated")
def collapse_repeated(labels: Any, seq_length: Any, name: Any = None) -> tuple[Tensor, Tensor]:
    """Each run of equal labels as one label, and the new lengths."""
    labels, lengths = convert(labels), convert(seq_length)
    is_new = raw.NotEqual(labels, _shifted(labels, 1, 0)) | raw.Equal(_places(labels), 0)
    is_kept = is_new & (_places(labels) < cast(lengths, int32)[:, None])
    counts = raw.Sum(cast(is_kept, int32), 1)
    return _packed(labels, is_kept, raw.Maximum(raw.Max(counts, 0), 0)), cast(counts, lengths.dtype)


@export("nn.ctc_unique_labels")
def ctc_unique_labels(labels: Any, name: Any = None) -> list[Tensor]:
    """Each row's distinct labels in order, and where each of its labels is among them."""
    labels = cast(convert(labels), int64)
    firsts = raw.ArgMax(raw.Equal(labels[:, :, None], labels[:, None]), 2, output_type=int32)
    is_first = raw.Equal(firsts, _places(labels))
    numbers = raw.Cumsum(cast(is_first, int32), 1, exclusive=True)
    return [
        _packed(labels, is_first, dim_of(labels, 1)),
        raw.GatherV2(numbers, firsts, 1, batch_dims=1),
    ]
