"""Decoders for connectionist temporal classification. Logits are `[time, batch, classes]`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from thalweg._core.convert import convert
from thalweg._core.dtypes import FLOATS, int32, int64
from thalweg._core.errors import FailedPreconditionError, invalid
from thalweg._core.registry import host
from thalweg._core.sizes import UNKNOWN, same
from thalweg._core.tensor import Array, Spec, Tensor
from thalweg._ops.arguments import checked_dims

Labels = tuple[int, ...]
_INPUTS: dict[str, Any] = {"own": {"sequence_length": {int32}}, "types": FLOATS}


def _decoded_specs(inputs: Tensor, lengths: Tensor, *, top_paths: int = 1, **_: Any) -> list[Spec]:
    """The indices, the values and the shape of each path's sparse labels, and then the scores."""
    _time, batch, classes = checked_dims(inputs, "inputs", (UNKNOWN,) * 3)
    (batch,) = checked_dims(lengths, "sequence_length", (batch,))
    if same(classes, 0):
        raise invalid("the logits need at least one class, for the blank.")
    parts = [Spec(int64, shape) for shape in ((UNKNOWN, 2), (UNKNOWN,), (2,))]
    scores = Spec(inputs.dtype, (batch, top_paths))
    return [*(part for part in parts for _path in range(top_paths)), scores]


def _sequences(inputs: Tensor, sequence_length: Tensor) -> list[Array]:
    _decoded_specs(inputs, sequence_length)
    logits, lengths = np.asarray(inputs).astype(float), np.asarray(sequence_length)
    if not ((lengths >= 0) & (lengths <= len(logits))).all():
        reason = f"`sequence_length` must be in [0, {len(logits)}], but is {lengths}."
        raise FailedPreconditionError(None, None, reason)
    return [logits[:length, row] for row, length in enumerate(lengths)]


def _sparse(rows: Sequence[Labels]) -> list[Tensor]:
    indices = [(row, place) for row, labels in enumerate(rows) for place in range(len(labels))]
    values = [label for labels in rows for label in labels]
    shape = [len(rows), max(map(len, rows), default=0)]
    return [convert(np.array(x), int64) for x in (np.reshape(indices, (-1, 2)), values, shape)]


def _merged(labels: Labels) -> Labels:
    return tuple(label for at, label in enumerate(labels) if not at or label != labels[at - 1])


@host("CTCGreedyDecoder", returns=(int64, int64, int64, None), **_INPUTS)
def greedy_decoder(
    inputs: Tensor, sequence_length: Tensor, *, merge_repeated: bool = False, blank_index: int = -1
) -> list[Tensor]:
    """The best class at each step. A score is the negated sum of those classes' logits."""
    sequences, classes = _sequences(inputs, sequence_length), inputs.shape[2]
    if not -classes <= blank_index < classes:
        raise invalid(f"`blank_index` must be in [{-classes}, {classes}), but is {blank_index}.")
    rows = []
    for logits in sequences:
        path = tuple(logits.argmax(1).tolist())
        kept = _merged(path) if merge_repeated else path
        rows.append(tuple(label for label in kept if label != blank_index % classes))
    scores = np.reshape([-logits.max(1).sum() for logits in sequences], (-1, 1))
    return [*_sparse(rows), convert(scores, inputs.dtype)]


class _Beam:
    """The likeliest prefixes so far, best first. The last class is the blank.

    Attributes:
        after_blank: For each prefix, the log probability of its paths that end in a blank.
        after_label: The same for its paths that end in its last label.
    """

    def __init__(self, width: int) -> None:
        self.width = width
        self.prefixes: list[Labels] = [()]
        self.after_blank, self.after_label = np.zeros(1), np.full(1, -np.inf)

    @property
    def totals(self) -> Array:
        return np.logaddexp(self.after_blank, self.after_label)

    def advance(self, logits: Array) -> None:
        step = logits - np.logaddexp.reduce(logits)
        totals, rows = self.totals, {prefix: row for row, prefix in enumerate(self.prefixes)}
        extended = totals[:, None] + step[:-1]
        unchanged = np.full(len(rows), -np.inf)
        lasts = [(row, prefix[-1], prefix[:-1]) for prefix, row in rows.items() if prefix]
        for row, label, _ in lasts:
            # A label that comes again is a new one only after a blank.
            unchanged[row] = self.after_label[row] + step[label]
            extended[row, label] = self.after_blank[row] + step[label]
        for row, label, parent in lasts:
            if parent in rows:
                unchanged[row] = np.logaddexp(unchanged[row], extended[rows[parent], label])
                extended[rows[parent], label] = -np.inf
        after_blank = np.concatenate([totals + step[-1], np.full(extended.size, -np.inf)])
        self._keep_best(after_blank, np.concatenate([unchanged, extended.ravel()]), len(step) - 1)

    def _keep_best(self, after_blank: Array, after_label: Array, label_count: int) -> None:
        """The candidates are the prefixes as they are, and then each with each label added."""
        totals = np.logaddexp(after_blank, after_label)
        best = np.argsort(-totals, kind="stable")[: self.width]
        best = best[(totals[best] > -np.inf) | (best < len(self.prefixes))]

        def prefix(candidate: int) -> Labels:
            if candidate < len(self.prefixes):
                return self.prefixes[candidate]
            row, label = divmod(candidate - len(self.prefixes), label_count)
            return (*self.prefixes[row], label)

        self.prefixes = list(map(prefix, best.tolist()))
        self.after_blank, self.after_label = after_blank[best], after_label[best]


@host("CTCBeamSearchDecoder", count=lambda attrs: 3 * attrs["top_paths"] + 1, **_INPUTS)
def beam_search_decoder(
    inputs: Tensor,
    sequence_length: Tensor,
    *,
    beam_width: int,
    top_paths: int,
    merge_repeated: bool = True,
) -> list[Tensor]:
    if not 1 <= top_paths <= beam_width:
        raise invalid(f"need 1 <= top_paths <= beam_width, but got {top_paths} and {beam_width}.")
    paths: list[list[Labels]] = [[] for _ in range(top_paths)]
    scores = []
    for logits in _sequences(inputs, sequence_length):
        beam = _Beam(beam_width)
        with np.errstate(invalid="ignore"):
            for step in logits:
                beam.advance(step)
            scores.append(beam.totals[:top_paths])
        if len(beam.prefixes) < top_paths:
            raise invalid(f"top_paths is {top_paths}, but only {len(beam.prefixes)} paths exist.")
        for rows, labels in zip(paths, beam.prefixes, strict=False):
            rows.append(_merged(labels) if merge_repeated else labels)
    parts = [tensor for kind in zip(*map(_sparse, paths), strict=True) for tensor in kind]
    return [*parts, convert(np.reshape(scores, (-1, top_paths)), inputs.dtype)]


for _op in (greedy_decoder, beam_search_decoder):
    _op.shape(_decoded_specs)
    _op.without_gradient()
