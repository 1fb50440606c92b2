"""Applies the nodes of a graph of ATen ops, by their rules."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.fx import Node, map_arg

from thalweg._core.inference import specs_of
from thalweg._core.sizes import UNKNOWN
from thalweg._core.tensor import Spec, SymbolicTensor, Tensor
from thalweg._torch import private
from thalweg._torch.crossing import DTYPES, scalar_dtype
from thalweg._torch.decompositions import is_random
from thalweg._torch.lowering import shapes
from thalweg._torch.lowering.table import (
    REFUSALS,
    Unsupported,
    in_order,
    lower,
    reason_of,
    rule_for,
    types_of,
)

aten = torch.ops.aten
_OPERATORS = (
    operator.add,
    operator.sub,
    operator.mul,
    operator.floordiv,
    operator.mod,
    operator.neg,
)
ON_SIZES: dict[Any, Callable[..., Any]] = {each: each for each in _OPERATORS} | {
    torch.sym_max: shapes.at_least,
    torch.sym_min: shapes.at_most,
}
ON_SHAPES: dict[Any, Callable[..., Any]] = {
    aten.sym_size.int: shapes.size,
    aten.sym_numel.default: lambda x: math.prod(shapes.sizes(x)),
}


def example(node: Node) -> Any:
    """What the node gives, as tensors with no elements and as symbolic numbers."""
    return node.meta.get("val")


def is_size(node: Node) -> bool:
    return isinstance(example(node), torch.SymInt) or type(example(node)) is int


def is_arithmetic(node: Node) -> bool:
    """Whether the node works out a size from others."""
    has_floats = any(isinstance(each, float) for each in node.args)
    return node.target in ON_SIZES and not has_floats and all(map(is_size, node.all_input_nodes))


def is_bookkeeping(node: Node) -> bool:
    """Whether the node only picks one of several results, or works on sizes."""
    return node.target is operator.getitem or node.target in ON_SHAPES or is_arithmetic(node)


def spec_for(node: Node) -> Spec:
    """For a tensor or a number that enters a graph."""
    value = example(node)
    if not isinstance(value, torch.Tensor):
        results = private.leaves([example(user) for user in node.users])
        is_precise = any(getattr(each, "dtype", None) is torch.float64 for each in results)
        return Spec(scalar_dtype(value, is_precise=is_precise), ())
    return Spec(
        DTYPES[value.dtype], tuple(n if isinstance(n, int) else UNKNOWN for n in value.shape)
    )


def _arguments(node: Node, value_of: Callable[[Node], Any]) -> list[Any]:
    return in_order(node.target, *map_arg((node.args, node.kwargs), value_of))


def _lowered(node: Node, value_of: Callable[[Node], Any]) -> list[Tensor | None]:
    types = types_of(_arguments(node, example), example(node))
    return lower(node.target, _arguments(node, value_of), types)


def refusal(node: Node) -> str | None:
    """Why the node cannot be compiled, if it cannot. Its rule is tried on the traced sizes."""
    if rule_for(node.target) is None:
        return "it draws random numbers" if is_random(node.target) else "it has no rule"

    def stand_in(source: Node) -> Any:
        value = example(source)
        is_tensor = isinstance(value, torch.Tensor)
        numbers = tuple(map(private.example_of, value.shape if is_tensor else [value]))
        if None in numbers and (is_tensor or is_size(source)):
            raise Unsupported("a size depends on the data")
        if is_size(source):
            return numbers[0]
        return SymbolicTensor(Spec(spec_for(source).dtype, numbers if is_tensor else ()))

    values = private.leaves(list(map(example, [node, *node.all_input_nodes])))
    if any(isinstance(value, torch.Tensor) and not value.is_cpu for value in values):
        return "its tensors are on another of PyTorch's devices"
    try:
        specs_of(lambda: [x for x in _lowered(node, stand_in) if x is not None], [])
    except REFUSALS as error:
        return reason_of(error)
    return None


class Translation:
    """Thalweg's value for each node, in the current context."""

    def __init__(self, inputs: dict[Node, Any]) -> None:
        self._values = dict(inputs)
        self._axes = {formula: (inputs[node], axis) for formula, node, axis in varying_axes(inputs)}

    def __getitem__(self, node: Node) -> Any:
        if node not in self._values:
            self._values[node] = self._computed(node)
        return self._values[node]

    def apply(self, nodes: Iterable[Node]) -> None:
        """Taking them in order keeps a long chain from recursing."""
        for node in nodes:
            self._values[node] = self[node]

    def _computed(self, node: Node) -> Any:
        if node.target is operator.getitem and node.args[0] in self._values:
            return self[node.all_input_nodes[0]][node.args[1]]
        if is_size(node):
            return self._size(node)
        results = _lowered(node, self.__getitem__)
        is_several = isinstance(example(node), list | tuple)
        for result, value in zip(
            results, example(node) if is_several else [example(node)], strict=True
        ):
            # PyTorch may know more sizes than the rule's ops could tell.
            if result is not None and (result._dims is None or UNKNOWN in result._dims):
                result.set_shape([n if isinstance(n, int) else None for n in value.shape])
        return results if is_several else results[0]

    def _size(self, node: Node) -> Any:
        if isinstance(example(node), int):
            return example(node)
        formula = private.formula_of(example(node))
        if not is_arithmetic(node) and formula in self._axes:
            return shapes.size(*self._axes[formula])
        return (ON_SIZES | ON_SHAPES)[node.target](*map_arg(node.args, self.__getitem__))


def varying_axes(nodes: Iterable[Node]) -> list[tuple[Any, Node, int]]:
    """Each symbolic size that a tensor's shape gives, with that tensor and the axis."""
    return [
        (private.formula_of(size), node, axis)
        for node in nodes
        for axis, size in enumerate(getattr(example(node), "shape", ()))
        if isinstance(size, torch.SymInt)
    ]
