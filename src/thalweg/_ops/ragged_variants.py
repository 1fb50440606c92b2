"""Ragged tensors inside variant tensors, which is how TensorFlow's graphs loop over their rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from thalweg._core.context import entered, state
from thalweg._core.dtypes import INDICES, DType, int64, variant
from thalweg._core.errors import NotBuiltError, invalid
from thalweg._core.registry import Op, host, raw
from thalweg._core.sizes import UNKNOWN, Dims, product, show
from thalweg._core.tensor import Array, EagerTensor, Spec, Tensor, dims
from thalweg._ops.creation import zeros
from thalweg._ops.text.elements import checked_splits


@dataclass(frozen=True)
class _Ragged:
    nested_splits: Sequence[Array]
    values: Array

    def __len__(self) -> int:
        return len(self.nested_splits[0]) - 1 if self.nested_splits else len(self.values)

    def rows(self, start: int, stop: int) -> _Ragged:
        nested = []
        for splits in self.nested_splits:
            nested.append(splits[start : stop + 1] - splits[start])
            start, stop = splits[start], splits[stop]
        return _Ragged(nested, self.values[start:stop])


def _as_variants(items: Sequence[_Ragged], shape: Dims) -> Tensor:
    array = np.empty(len(items), object)
    for at, item in enumerate(items):
        array[at] = item
    return EagerTensor(array.reshape(shape), variant)


@host(
    "RaggedTensorToVariant",
    many="rt_nested_splits",
    own={"rt_nested_splits": INDICES},
    returns=variant,
)
def encode(
    rt_nested_splits: list[EagerTensor], rt_dense_values: EagerTensor, *, batched_input: bool
) -> Tensor:
    """The whole tensor as a scalar, or with `batched_input` a vector of its rows."""
    whole = _Ragged([], rt_dense_values._value)
    if not whole.values.ndim and (batched_input or rt_nested_splits):
        raise invalid("the values must have at least one dimension.")
    for splits in reversed(rt_nested_splits):
        bounds = np.array(checked_splits(splits, len(whole)))
        whole = _Ragged([bounds, *whole.nested_splits], whole.values)
    if not batched_input:
        return _as_variants([whole], ())
    if not rt_nested_splits:
        rows = [_Ragged([], whole.values[at, ...]) for at in range(len(whole))]
    else:
        inner = _Ragged(whole.nested_splits[1:], whole.values)
        rows = [inner.rows(*bounds) for bounds in pairwise(whole.nested_splits[0])]
    return _as_variants(rows, (len(rows),))


encode.shape(lambda splits, values, batched_input: (UNKNOWN,) if batched_input else ())


def _under_tape(op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> list[Tensor]:
    """A tape cannot follow values into a variant, and would leave their gradient out unnoticed."""
    if any(tape.tracks(inputs[-1]) for tape in state.tapes):
        # Not a LookupError, which a loop holds back until a gradient arrives. None would.
        raise NotBuiltError(f"The gradient of {op.name}")
    with entered(state.context):
        return [op(inputs[:-1], inputs[-1], **attrs)]


encode.under_tape = _under_tape


def _splits_of(lengths: Any) -> Array:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def _stacked(items: Sequence[_Ragged], shape: Dims, ragged_rank: int, dtype: DType) -> _Ragged:
    if len({item.values.shape[1:] for item in items}) > 1 or not all(x.values.ndim for x in items):
        raise invalid("the rows' values must have the same shape after their first axis.")
    nested = [np.arange(product(shape[:axis]) + 1) * shape[axis] for axis in range(1, len(shape))]
    nested.append(_splits_of([len(item) for item in items]))
    for level in range(ragged_rank - len(shape)):
        nested.append(_splits_of([n for x in items for n in np.diff(x.nested_splits[level])]))
    return _Ragged(nested, np.concatenate([x.values for x in items] or [np.empty(0, dtype._numpy)]))


@host(
    "RaggedTensorFromVariant", types={variant}, count=lambda attrs: attrs["output_ragged_rank"] + 1
)
def decode(
    encoded_ragged: EagerTensor,
    *,
    input_ragged_rank: int,
    output_ragged_rank: int,
    Tvalues: DType,
    Tsplits: DType = int64,
) -> list[Tensor]:
    """Each axis of the variant tensor becomes an outer axis of the ragged one."""
    shape, items = dims(encoded_ragged), list(encoded_ragged._value.flat)
    # A dense row is stacked without a ragged axis, if none is asked for.
    is_dense = output_ragged_rank == 0 and len(shape) == 1 and input_ragged_rank <= 0
    own_rank = 0 if is_dense else output_ragged_rank - len(shape)
    if own_rank < 0 or input_ragged_rank not in (-1, own_rank):
        raise invalid(
            f"the ragged ranks {input_ragged_rank} and {output_ragged_rank} do not fit "
            f"the shape {show(shape)}."
        )
    for item in items:
        is_right = isinstance(item, _Ragged) and len(item.nested_splits) == own_rank
        if not is_right or item.values.dtype != Tvalues._numpy:
            raise invalid(f"an element is no {Tvalues.name} tensor of the ragged rank {own_rank}.")
    if is_dense:
        rows = [EagerTensor(item.values, Tvalues) for item in items]
        return [raw.Pack(rows) if rows else zeros((0,), Tvalues)]
    whole = _stacked(items, shape, output_ragged_rank, Tvalues) if shape else items[0]
    nested = [EagerTensor(splits.astype(Tsplits._numpy), Tsplits) for splits in whole.nested_splits]
    return [*nested, EagerTensor(whole.values, Tvalues)]


@decode.shape
def _decoded_specs(encoded_ragged: Tensor, **attrs: Any) -> list[Spec]:
    splits = Spec(attrs["Tsplits"], (UNKNOWN,))
    return [*[splits] * attrs["output_ragged_rank"], Spec(attrs["Tvalues"], None)]
