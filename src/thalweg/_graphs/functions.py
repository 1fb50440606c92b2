"""A loaded graph as a concrete function, which is traced when it is first called."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from thalweg._core import nest
from thalweg._core.context import eagerly
from thalweg._core.convert import convert
from thalweg._core.errors import invalid
from thalweg._core.graph import Graph
from thalweg._core.registry import raw
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Spec, Tensor, TensorLike
from thalweg._runtime.executor import Executor
from thalweg._tracing.function import ConcreteFunction
from thalweg._tracing.specs import CompositeTensor, TensorSpec, TypeSpec

_ANYTHING = inspect.signature(lambda *args, **kwargs: None)


# For results that are whatever tensors the body gives.
ANY_LIST = object()


class Mismatch(Exception):
    """Arguments do not fit a trace."""


def component_specs(structure: Any) -> list[Spec]:
    leaves = (leaf for leaf in nest.flatten(structure) if isinstance(leaf, TypeSpec))
    return [spec for leaf in leaves for spec in leaf._component_specs()]


def matched(expected: Any, given: Any, *, converts: bool = True) -> list[Any]:
    """The tensors in `given`. Whatever else it holds must equal what was traced."""
    if isinstance(expected, TypeSpec):
        return _components(expected, given, converts)
    if not nest.is_nested(expected):
        is_traced = isinstance(given, TensorLike | TypeSpec) or hasattr(given, "__array__")
        if is_traced or nest.is_nested(given) or given != expected:
            raise Mismatch
        return []
    if not nest.is_nested(given) or nest.outline(given)[1] != nest.outline(expected)[1]:
        raise Mismatch
    pairs = zip(nest.children(expected), nest.children(given), strict=True)
    return [tensor for pair in pairs for tensor in matched(*pair, converts=converts)]


def _components(spec: TypeSpec, given: Any, converts: bool) -> list[Any]:
    if not isinstance(given, TypeSpec | CompositeTensor):
        if not converts and not isinstance(given, TensorLike):
            raise Mismatch
        try:
            given = convert(given, hint=getattr(spec, "dtype", None))
        except (TypeError, ValueError):
            raise Mismatch from None
    if not spec.is_compatible_with(given):
        raise Mismatch
    return given._components() if isinstance(given, CompositeTensor) else [given]


def _fitted(tensor: Tensor, spec: Spec) -> Tensor:
    """A result, with the shape that was saved for it where less can be inferred."""
    if tensor.dtype is not spec.dtype and spec.dtype.is_numpy_compatible:
        raise invalid(f"a result is {tensor.dtype.name}, but was saved as {spec.dtype.name}.")
    shape = TensorShape(spec.dims)
    if tensor.shape.is_compatible_with(shape) and not tensor.shape.is_subtype_of(shape):
        tensor = raw.Identity(tensor)
        tensor.set_shape(shape)
    return tensor


class LoadedFunction(ConcreteFunction):
    """
    Args:
        body: Applies the graph to the tensors of `inputs`, and gives those of `outputs`.
        outputs: A structure of specs, or ANY_LIST.
        keywords: A name for each of those tensors, by which it can be passed alone.
        captured: The handles and constants that the body uses, if they are known beforehand.
    """

    def __init__(
        self,
        name: str,
        body: Callable[[list[Tensor]], Sequence[Tensor]],
        inputs: tuple[Any, Any],
        outputs: Any,
        *,
        keywords: Sequence[str] = (),
        signature: inspect.Signature | None = None,
        captured: Sequence[Tensor] | None = None,
    ) -> None:
        self._name, self._body, self._captured = name, body, captured
        self.structured_input_signature, self.structured_outputs = inputs, outputs
        self._keywords, self._is_flat = list(keywords), False
        self._signature = signature or _ANYTHING

    @cached_property
    def graph(self) -> Graph:  # type: ignore[override]
        with eagerly():
            graph = Graph(self._name)
        specs = component_specs(self.structured_input_signature)
        with graph.as_default():
            parameters = list(map(graph.add_parameter, specs))
            for parameter, keyword in zip(parameters, self._keywords, strict=False):
                parameter.op.name = graph.unique_name(keyword)  # type: ignore[attr-defined]
            results = self._body(parameters)
            if self.structured_outputs is ANY_LIST:
                self.structured_outputs = list(map(TensorSpec.from_tensor, results))
                self._is_flat = True
            saved = component_specs(self.structured_outputs)
            if len(results) != len(saved):
                raise invalid(f"{self._name} has {len(results)} results, not {len(saved)}.")
            graph.finish(list(map(_fitted, results, saved)))
        graph.derived[Executor] = Executor(graph, may_run_once=True)
        return graph

    @property
    def name(self) -> bytes:
        return self._name.encode()

    @property
    def inputs(self) -> list[Tensor]:
        """The arguments and the handles. To a program, the other captures are constants."""
        captured = self.graph.inputs[len(self.graph.parameters) :]
        return self.graph.parameters + [x for x in captured if not x.dtype.is_numpy_compatible]

    @property
    def captured_inputs(self) -> list[Tensor]:
        return self.graph.captured if self._captured is None else list(self._captured)

    def _packed(self, outputs: list[Tensor]) -> Any:
        if self._is_flat:
            return outputs
        tensors = iter(outputs)
        return nest.map_structure(
            lambda leaf: leaf._from_components(tensors) if isinstance(leaf, TypeSpec) else leaf,
            self.structured_outputs,
        )

    def _flat(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Tensor]:
        specs = component_specs(self.structured_input_signature)
        rest = self._keywords[len(args) :]
        if set(rest) != kwargs.keys():
            raise Mismatch
        expected = [TensorSpec(TensorShape(spec.dims), spec.dtype) for spec in specs]
        return matched(expected, [*args, *(kwargs[name] for name in rest)])

    def _structured(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Tensor]:
        try:
            bound, given = self._bound(), self._signature.bind_partial(*args, **kwargs)
        except TypeError:
            raise Mismatch from None
        bound.arguments.update(given.arguments)
        tensors = matched(self.structured_input_signature, (bound.args, bound.kwargs))
        if not all(isinstance(tensor, Tensor) for tensor in tensors):
            raise Mismatch
        return tensors

    def _prepared(self, args: Any, kwargs: Any) -> tuple[ConcreteFunction, list[Tensor]]:
        for read in (self._flat, self._structured):
            try:
                return self, read(args, kwargs)
            except Mismatch:
                continue
        raise TypeError(
            f"{self._name} takes {self.structured_input_signature}, but was given "
            f"{described((args, kwargs))}."
        )


def described(arguments: Any) -> Any:
    """Arguments for an error message, without their elements."""

    def brief(leaf: Any) -> Any:
        is_array = hasattr(leaf, "shape") and hasattr(leaf, "dtype")
        return f"<{getattr(leaf.dtype, 'name', '')} of shape {leaf.shape}>" if is_array else leaf

    return nest.map_structure(brief, arguments)
