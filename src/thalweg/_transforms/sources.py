"""From the structures that users differentiate to flat tensors, and from their gradients back."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

from thalweg._autodiff.slices import Slices, dense
from thalweg._autodiff.tape import zero_gradient
from thalweg._core import nest
from thalweg._core.convert import convert
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._transforms.indexed_slices import IndexedSlices


class UnconnectedGradients(enum.Enum):
    NONE = "none"
    ZERO = "zero"


def _is_structure(value: Any) -> bool:
    """A ragged or sparse tensor is differentiated through the tensor that holds its elements."""
    return hasattr(type(value), "_gradient_part")


def _source_tensor(value: Any) -> Tensor:
    if hasattr(value, "_should_act_as_resource_variable"):
        return value.handle
    if _is_structure(value):
        return value._gradient_part()
    if not isinstance(value, Tensor):
        raise ValueError(f"Expected a tf.Tensor or a tf.Variable, but got {value!r}.")
    return value


def source_tensors(sources: Any) -> list[Tensor]:
    return list(map(_source_tensor, nest.flatten(sources)))


def _target_tensor(value: Any, dtype: Any = None) -> Tensor:
    return convert(value._gradient_part() if _is_structure(value) else value, dtype)


def target_tensors(target: Any) -> list[Tensor]:
    if target is None:
        raise TypeError("`target` must be a tensor or a structure of tensors, but is None.")
    return list(map(_target_tensor, nest.flatten(target)))


def with_seeds(targets: Sequence[Tensor], given: Any) -> list[Tensor]:
    """The gradients that the targets start with: those given, or else ones."""
    seeds = [None] * len(targets) if given is None else nest.flatten(given)
    if len(seeds) != len(targets):
        raise ValueError(f"{len(targets)} targets need as many output gradients: {len(seeds)}.")
    return [
        raw.OnesLike(target) if seed is None else _target_tensor(seed, target.dtype)
        for target, seed in zip(targets, seeds, strict=True)
    ]


def gradients_like(
    sources: Any, gradients: Sequence[Any], unconnected: UnconnectedGradients
) -> Any:
    def presented(source: Any, gradient: Any) -> Any:
        if gradient is None:
            if unconnected is UnconnectedGradients.NONE:
                return None
            gradient = zero_gradient(_source_tensor(source))
        if _is_structure(source):
            return source._with_gradient(dense(gradient))
        return IndexedSlices(*gradient._components()) if isinstance(gradient, Slices) else gradient

    return nest.fill(sources, map(presented, nest.flatten(sources), gradients))
