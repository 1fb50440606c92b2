"""Decides which calls can share a trace."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from thalweg._core import nest
from thalweg._core.convert import convert
from thalweg._core.tensor import Reference, Spec, Tensor, TensorLike, spec_of
from thalweg._tracing.specs import CompositeTensor, TensorSpec


class Arguments:
    """A call's arguments, split into tensors and a key for everything else.

    A `TensorSpec` counts as a tensor that has no value.
    """

    def __init__(self, structure: Any, *, accept_specs: bool = False) -> None:
        self.tensors: list[Any] = []
        self._structure = structure
        self._accept_specs = accept_specs
        self.key = self._key(structure)

    def _is_tensor(self, value: Any) -> bool:
        is_spec = self._accept_specs and isinstance(value, TensorSpec)
        return is_spec or isinstance(value, Tensor | np.ndarray | np.generic)

    def _key(self, value: Any) -> Any:
        if self._is_tensor(value):
            self.tensors.append(value if isinstance(value, Tensor | TensorSpec) else convert(value))
            return self.tensors[-1].dtype
        if isinstance(value, CompositeTensor):
            self.tensors += value._components()
            return CompositeTensor, value._trace_key()
        if nest.is_nested(value):
            keys = tuple(sorted(value)) if isinstance(value, Mapping) else None
            return type(value), keys, *map(self._key, nest.children(value))
        if isinstance(value, float):
            return float, repr(value)
        is_comparable = isinstance(value, Hashable) and not isinstance(value, TensorLike)
        return type(value), value if is_comparable else Reference(value)

    @property
    def specs(self) -> tuple[Spec, ...]:
        return tuple(
            x._as_spec() if isinstance(x, TensorSpec) else spec_of(x) for x in self.tensors
        )

    def with_tensors(self, tensors: list[Tensor]) -> Any:
        remaining = iter(tensors)

        def replaced(leaf: Any) -> Any:
            if isinstance(leaf, CompositeTensor):
                return leaf._with_components(remaining)
            return next(remaining) if self._is_tensor(leaf) else leaf

        return nest.fill(self._structure, map(replaced, nest.flatten(self._structure)))
