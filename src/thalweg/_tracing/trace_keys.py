"""Decides which calls can share a trace."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from thalweg._core import nest
from thalweg._core.convert import convert
from thalweg._core.graph import Graph
from thalweg._core.registry import raw
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Reference, Spec, SymbolicTensor, Tensor, TensorLike, spec_of
from thalweg._ops import control
from thalweg._runtime.borrowing import borrow
from thalweg._tracing.specs import CompositeTensor, TensorSpec, TypeSpec
from thalweg._tracing.trace_type import TraceType

# Tensors are described in the engine's form, which is quicker to make and to hash.
LeafSpec: TypeAlias = Spec | TraceType
_TRACED = (Tensor, np.ndarray, np.generic, CompositeTensor)


@functools.lru_cache(maxsize=512)
def _has_trace_type(kind: type) -> bool:
    return hasattr(kind, "__tf_tracing_type__")


def leaf_spec(spec: TypeSpec) -> LeafSpec:
    return spec._as_spec() if isinstance(spec, TensorSpec) else spec


def placeholder(spec: LeafSpec, graph: Graph) -> Any:
    return graph.add_parameter(spec) if isinstance(spec, Spec) else spec.placeholder_value(graph)


def common_specs(firsts: Sequence[LeafSpec], seconds: Sequence[Any]) -> tuple[LeafSpec, ...] | None:
    """The narrowest specs that two calls with one key both fit, if there are any."""
    common: list[Any] = [
        control.either(a, b) if isinstance(a, Spec) else a.most_specific_common_supertype([b])
        for a, b in zip(firsts, seconds, strict=True)
    ]
    return None if any(spec is None for spec in common) else tuple(common)


def fits(specs: Sequence[LeafSpec], general: Sequence[Any]) -> bool:
    return all(
        control.either(own, other) == other if isinstance(own, Spec) else own.is_subtype_of(other)
        for own, other in zip(specs, general, strict=True)
    )


class Arguments:
    """A call's arguments, split into tensors, their specs, and a key for everything else.

    With `accept_specs`, a `TypeSpec` counts as an argument of that type that has no value.
    """

    def __init__(self, structure: Any, *, accept_specs: bool = False) -> None:
        self.tensors: list[Any] = []
        self._specs: list[LeafSpec] = []
        self._structure = structure
        self._accept_specs = accept_specs
        self.key = self._key(structure)
        self.specs = tuple(self._specs)

    def _is_traced(self, value: Any) -> bool:
        if isinstance(value, _TRACED) or (self._accept_specs and isinstance(value, TypeSpec)):
            return True
        return _has_trace_type(type(value))  # type: ignore[arg-type]

    def _add(self, value: Any) -> Any:
        spec: LeafSpec
        if isinstance(value, TypeSpec):
            spec = leaf_spec(value)
            self.tensors += value._component_specs()
        elif isinstance(value, CompositeTensor):
            spec = value._type_spec
            self.tensors += value._components()
        elif not isinstance(value, _TRACED):
            spec = value.__tf_tracing_type__(None)
            if not isinstance(spec, TraceType):
                raise TypeError(f"__tf_tracing_type__ must return a TraceType, not {spec!r}.")
            self.tensors += spec.to_tensors(value)
        else:
            self.tensors.append(value if isinstance(value, Tensor) else borrow(value))
            spec = spec_of(self.tensors[-1])
        self._specs.append(spec)
        return spec.dtype if isinstance(spec, Spec) else (CompositeTensor, type(spec))

    def _key(self, value: Any) -> Any:
        if self._is_traced(value):
            return self._add(value)
        if nest.is_nested(value):
            keys = tuple(sorted(value)) if isinstance(value, Mapping) else None
            if hasattr(value, "__tf_flatten__"):
                keys = self._metadata_key(value.__tf_flatten__()[0])
            return type(value), keys, *map(self._key, nest.children(value))
        if isinstance(value, float):
            return float, repr(value)
        is_comparable = isinstance(value, Hashable) and not isinstance(value, TensorLike)
        return type(value), value if is_comparable else Reference(value)

    @staticmethod
    def _metadata_key(metadata: Any) -> Any:
        """What a custom container keeps beside its children is part of the trace, not an input."""
        fixed = Arguments(metadata)
        return fixed.key, *map(Reference, fixed.tensors)

    def with_leaves(self, leaves: Iterable[Any]) -> Any:
        """The arguments, with their tensors and composites replaced."""
        remaining = iter(leaves)
        return self._mapped(self._structure, lambda _: next(remaining))

    def as_tensors(self) -> Any:
        """The arguments, with tensors in place of NumPy's values."""
        return self._mapped(
            self._structure, lambda x: convert(x) if isinstance(x, np.ndarray | np.generic) else x
        )

    def _mapped(self, value: Any, replace: Callable[[Any], Any]) -> Any:
        if self._is_traced(value):
            return replace(value)
        if not nest.is_nested(value):
            return value
        return nest.like(value, [self._mapped(child, replace) for child in nest.children(value)])

    def described(self, specs: Sequence[LeafSpec]) -> Any:
        """The arguments, with public specs in place of tensors and composites."""
        remaining = iter(specs)
        return self._mapped(self._structure, lambda given: _public_spec(next(remaining), given))


def _public_spec(spec: LeafSpec, given: Any) -> TraceType:
    if not isinstance(spec, Spec):
        return spec
    name = given.name if isinstance(given, TensorSpec) else None
    return TensorSpec(TensorShape(spec.dims), spec.dtype, name)


def conformed(value: Any, specs: Any, name: str) -> Any:
    """An argument as the structure of values that `specs` describes."""
    if isinstance(specs, TensorSpec):
        return _conformed_tensor(value, specs, name)
    if isinstance(specs, TypeSpec):
        if not specs.is_compatible_with(value):
            raise TypeError(f"The argument `{name}` is {value!r}, and does not match {specs}.")
        is_spec = isinstance(value, TypeSpec)
        return specs if is_spec else specs._cast(value)
    if not nest.is_nested(specs):
        return value
    is_alike = nest.is_nested(value) and nest.outline(value)[1] == nest.outline(specs)[1]
    if not is_alike:
        raise TypeError(f"The argument `{name}` does not have the structure of {specs}.")
    pairs = zip(nest.children(value), nest.children(specs), strict=True)
    return nest.like(specs, [conformed(*pair, name) for pair in pairs])


def _conformed_tensor(value: Any, spec: TensorSpec, name: str) -> Any:
    try:
        tensor = value if isinstance(value, TensorSpec) else convert(value, spec.dtype)
    except ValueError as error:
        raise TypeError(f"The argument `{name}` does not match {spec}: {error}") from None
    if not spec.is_compatible_with(tensor):
        raise TypeError(
            f"The argument `{name}` has shape {tensor.shape}, and does not match {spec}."
        )
    if isinstance(tensor, SymbolicTensor) and not tensor.shape.is_subtype_of(spec.shape):
        return raw.EnsureShape(tensor, shape=spec.shape)
    return tensor
