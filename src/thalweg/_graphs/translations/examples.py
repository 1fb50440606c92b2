"""The older ops that parse examples, which take their keys in other ways."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thalweg._core.convert import convert
from thalweg._core.dtypes import DType, bool_, string
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._graphs.operations import translates

Keys = Sequence[Any]
Types = Sequence[DType]


def _vector(keys: Keys) -> Tensor:
    return convert(list(keys), string)


@translates("ParseExample")
def parse_example(
    serialized: Tensor,
    names: Any,
    sparse_keys: Keys,
    dense_keys: Keys,
    dense_defaults: list[Tensor],
    *,
    sparse_types: Types,
    dense_shapes: Any,
) -> Any:
    return raw.ParseExampleV2(
        serialized,
        names,
        *map(_vector, (sparse_keys, dense_keys, ())),
        dense_defaults,
        num_sparse=len(sparse_types),
        sparse_types=sparse_types,
        ragged_value_types=(),
        ragged_split_types=(),
        dense_shapes=dense_shapes,
    )


@translates("ParseSingleExample")
def parse_single_example(
    serialized: Tensor,
    dense_defaults: list[Tensor],
    *,
    sparse_keys: Keys,
    dense_keys: Keys,
    sparse_types: Types,
    dense_shapes: Any,
) -> Any:
    inputs = serialized, _vector(()), sparse_keys, dense_keys, dense_defaults
    return parse_example(*inputs, sparse_types=sparse_types, dense_shapes=dense_shapes)


def _parse_sequences(
    serialized: Tensor,
    names: Tensor,
    keys: Sequence[Keys],
    may_be_missing: Tensor,
    defaults: list[Tensor],
    **attrs: Any,
) -> list[Tensor]:
    """`keys` are the context's sparse and dense ones, and then those of the feature lists."""
    sparse, dense, sparse_steps, dense_steps = map(_vector, keys)
    matches = raw.Equal(raw.ExpandDims(dense_steps, 1), raw.Reshape(may_be_missing, [1, -1]))
    is_optional = raw.Any(matches, 1) if keys[3] else convert([], bool_)
    no_keys = _vector(())
    return raw.ParseSequenceExampleV2(
        *(serialized, names, sparse, dense, no_keys, sparse_steps, dense_steps, no_keys),
        is_optional,
        defaults,
        Ncontext_sparse=len(keys[0]),
        Nfeature_list_sparse=len(keys[2]),
        Nfeature_list_dense=len(keys[3]),
        **attrs,
    )


@translates("ParseSequenceExample")
def parse_sequence_example(
    serialized: Tensor,
    debug_name: Tensor,
    defaults: list[Tensor],
    *,
    feature_list_dense_missing_assumed_empty: Keys,
    Ncontext_dense: int,
    context_sparse_types: Types,
    feature_list_sparse_types: Types,
    feature_list_dense_types: Types,
    **attrs: Any,
) -> Any:
    parts = "context_sparse", "context_dense", "feature_list_sparse", "feature_list_dense"
    keys = [attrs.pop(f"{part}_keys") for part in parts]
    return _parse_sequences(
        *(serialized, debug_name, keys, _vector(feature_list_dense_missing_assumed_empty)),
        defaults,
        context_sparse_types=context_sparse_types,
        feature_list_sparse_types=feature_list_sparse_types,
        feature_list_dense_types=feature_list_dense_types,
        **attrs,
    )


@translates("ParseSingleSequenceExample")
def parse_single_sequence_example(
    serialized: Tensor,
    may_be_missing: Tensor,
    *inputs: Any,
    context_sparse_types: Types,
    feature_list_sparse_types: Types,
    feature_list_dense_types: Types,
    **shapes: Any,
) -> Any:
    *keys, defaults, debug_name = inputs
    results = _parse_sequences(
        *(serialized, debug_name, keys, may_be_missing, defaults),
        context_sparse_types=context_sparse_types,
        feature_list_sparse_types=feature_list_sparse_types,
        feature_list_dense_types=feature_list_dense_types,
        **shapes,
    )
    # This form does not give the lists' lengths.
    return results[: len(results) - len(feature_list_dense_types)]
