"""Remembers the NumPy calls that a small eager op comes to, for the shapes that it keeps meeting.

Checking types and shapes, and expanding composites, cost several times what NumPy then does.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from thalweg._core.context import Context, entered
from thalweg._core.errors import NotStatic, OpError
from thalweg._core.inference import infer, results
from thalweg._core.quick import SMALL, silently
from thalweg._core.registry import Op, are_simple, raw
from thalweg._core.sizes import UNKNOWN, product
from thalweg._core.tensor import (
    Array,
    EagerTensor,
    Spec,
    SymbolicTensor,
    Tensor,
    constant_value,
    dims,
)
from thalweg._runtime.placement import is_portable

# Writing a recipe costs about as much as this many runs without one.
_SIGHTINGS = 4
_REMEMBERED = 4096


def _require(condition: Array) -> bool:
    if not condition.all():
        raise ValueError
    return True


class _Recipe(Context):
    """Its places are the op's inputs, then a constant or a step's result each."""

    def __init__(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> None:
        symbols = [
            SymbolicTensor(Spec(x.dtype, dims(x))) if isinstance(x, Tensor) else x for x in inputs
        ]
        self._inputs = len(symbols)
        # These also keep the tensors alive, and with them their ids.
        self._places = {id(x): (at, x) for at, x in enumerate(symbols) if isinstance(x, Tensor)}
        self._others: list[Any] = []
        self._steps: list[tuple[Callable[..., Any], list[int], Any, int]] = []
        with entered(self):
            outputs = self.execute(op, symbols, attrs)
        self._outputs = [(self._place(output), output.dtype) for output in outputs]

    def _new_place(self, content: Any) -> int:
        self._others.append(content)
        return self._inputs + len(self._others) - 1

    def _place(self, value: Any) -> int:
        if not isinstance(value, Tensor):
            return self._new_place(value)
        if id(value) in self._places:
            return self._places[id(value)][0]
        if constant_value(value) is None:
            raise NotStatic
        return self._new_place(value._value)

    def _add(self, function: Callable[..., Any], inputs: Sequence[Any], output: Tensor) -> None:
        sources, place = list(map(self._place, inputs)), self._new_place(None)
        self._places[id(output)] = place, output
        self._steps.append((function, sources, output.dtype._numpy, place))

    def execute(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor]:
        tensors = [x for x in inputs if isinstance(x, Tensor)]
        is_small = sum(product(dims(x)) for x in tensors) < SMALL
        if not is_small or not all(is_portable(x.dtype) for x in tensors):
            raise NotStatic
        if op is raw._Check:
            self._add(_require, inputs, SymbolicTensor(Spec(inputs[0].dtype, ())))
            return []
        if op.kind == "host":
            raise NotStatic
        op.check_types(inputs)
        inputs = op.resolve(inputs)
        if op.kind == "composite":
            return results(op, op.function(*op.group(inputs), **attrs))
        (spec,) = infer(op, inputs, attrs)
        if spec.dims is None or UNKNOWN in spec.dims:
            raise NotStatic
        output = SymbolicTensor(spec)
        if constant_value(output) is None:
            output._value = None
            function = partial(op.function, **attrs)
            grouped = function if op.many is None else lambda *flat: function(*op.group(flat))
            self._add(grouped, inputs, output)
        return [output]

    def follow(self, values: list[Any]) -> list[Tensor]:
        values += self._others
        for function, sources, dtype, place in self._steps:
            values[place] = np.asarray(function(*map(values.__getitem__, sources)), dtype)
        return [EagerTensor(values[place], dtype) for place, dtype in self._outputs]


# For each op and signature: its recipe, how often it has been seen, or None if it can have none.
_known: dict[Any, _Recipe | int | None] = {}


def run_by_recipe(op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor] | None:
    """The results of an op without effects, or None. An error is left to the long way."""
    signature: list[Any] = [op, *attrs.items()]
    values: list[Any] = []
    try:
        for value in op.resolve(inputs) if op.static else inputs:
            if type(value) is EagerTensor:
                signature += value.dtype._enum, value._dims
                values.append(value._value)
            elif isinstance(value, Tensor):
                return None
            else:
                signature.append(value)
                values.append(None)
        key = tuple(signature)
        recipe = _known.get(key, 0)
        if type(recipe) is int:
            recipe = _sighted(key, recipe + 1, op, inputs, attrs)
        return silently().run(recipe.follow, values) if type(recipe) is _Recipe else None
    except (OpError, NotStatic, TypeError, ValueError, MemoryError):
        return None


def _sighted(
    key: Any, count: int, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]
) -> _Recipe | None:
    if not are_simple(attrs):
        return None
    if len(_known) >= _REMEMBERED:
        _known.clear()
    if count < _SIGHTINGS:
        _known[key] = count
        return None
    _known[key] = None
    op.check_types(inputs)
    recipe = _known[key] = _Recipe(op, op.resolve(inputs), attrs)
    return recipe
