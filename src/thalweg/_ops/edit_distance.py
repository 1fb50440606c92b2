"""The Levenshtein distance between sequences that are stored as sparse tensors."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from thalweg._core.dtypes import float32, int64
from thalweg._core.errors import invalid
from thalweg._core.registry import host, known
from thalweg._core.sizes import Dims, larger, show
from thalweg._core.tensor import EagerTensor, Tensor

_LAYOUT = {
    f"{side}_{part}": {int64} for side in ("hypothesis", "truth") for part in ("indices", "shape")
}


def _levenshtein(first: list[Any], second: list[Any]) -> int:
    others, steps = np.array(second, object), np.arange(len(second) + 1)
    costs = steps
    for done, item in enumerate(first, 1):
        matched = costs[:-1] + (others != np.array(item, object))
        costs = np.concatenate([[done], np.minimum(costs[1:] + 1, matched)])
        # Any number of insertions may follow, at a cost of one each.
        costs = np.minimum.accumulate(costs - steps) + steps
    return int(costs[-1])


def _sequences(indices: EagerTensor, values: EagerTensor, batch: Dims) -> dict[Any, list[Any]]:
    places = indices._value
    if values.ndim != 1 or places.shape != (len(values), len(batch) + 1):
        raise invalid(f"indices of shape {indices.shape} do not fit values of {values.shape}.")
    if ((places[:, :-1] < 0) | (places[:, :-1] >= batch)).any():
        raise invalid(f"an index lies outside the batch's shape, {show(batch)}.")
    sequences = defaultdict(list)
    order = np.lexsort(places.T[::-1])
    for place, value in zip(places[order].tolist(), values._value[order].tolist(), strict=True):
        sequences[tuple(place[:-1])].append(value)
    return sequences


def _batch_shape(hypothesis_shape: Tensor, truth_shape: Tensor) -> Dims:
    first, second = known(hypothesis_shape, partial=True), known(truth_shape, partial=True)
    if np.ndim(first) != 1 or np.shape(first) != np.shape(second) or len(first) < 2:
        raise invalid(f"expected two shapes of one rank above 1, but got {first} and {second}.")
    return tuple(map(larger, first[:-1], second[:-1]))


@host("EditDistance", own=_LAYOUT, returns=float32)
def edit_distance(
    hypothesis_indices: EagerTensor,
    hypothesis_values: EagerTensor,
    hypothesis_shape: EagerTensor,
    truth_indices: EagerTensor,
    truth_values: EagerTensor,
    truth_shape: EagerTensor,
    *,
    normalize: bool = True,
) -> Tensor:
    """Normalising divides by the truth's length, so any edit of an empty truth is infinite."""
    batch = _batch_shape(hypothesis_shape, truth_shape)
    guesses = _sequences(hypothesis_indices, hypothesis_values, batch)
    truths = _sequences(truth_indices, truth_values, batch)
    distances = np.zeros(batch, np.float32)
    for place in guesses.keys() | truths.keys():
        distance, length = _levenshtein(guesses[place], truths[place]), len(truths[place])
        distances[place] = (distance / length if length else np.inf) if normalize else distance
    return EagerTensor(distances, float32)


edit_distance.shape(lambda *inputs, normalize: _batch_shape(inputs[2], inputs[5]))
