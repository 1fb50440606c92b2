"""Python's operators and indexing, on ragged tensors."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from thalweg._core.context import state
from thalweg._core.errors import InvalidArgumentError
from thalweg._structures.ragged.broadcast import elementwise
from thalweg._structures.ragged.indexing import get_item
from thalweg._structures.ragged.tensor import RaggedTensor

Method = Callable[..., Any]


def _unary(function: Method) -> Method:
    return lambda self: self.with_flat_values(function(self.flat_values))


def _binary(function: Method) -> Method:
    return lambda self, other: elementwise(function, self, other)


def _reflected(function: Method) -> Method:
    return lambda self, other: elementwise(function, other, self)


def _equality(function: Method, when_unrelated: bool) -> Method:
    """As for dense tensors, shapes that do not broadcast are unequal, and no error."""

    def compare(self: RaggedTensor, other: Any) -> Any:
        if other is None:
            return when_unrelated
        try:
            return elementwise(function, self, other)
        except InvalidArgumentError:
            if not state.context.is_eager:
                raise
            return when_unrelated

    return compare


_METHODS: dict[str, Any] = {
    "getitem": get_item,
    "eq": _equality(operator.eq, when_unrelated=False),
    "ne": _equality(operator.ne, when_unrelated=True),
    "hash": None,
}
for _name in ("neg", "abs", "invert"):
    _METHODS[_name] = _unary(getattr(operator, _name))
for _name in "add sub mul truediv floordiv mod pow and or xor".split():
    _METHODS[_name] = _binary(getattr(operator, f"__{_name}__"))
    _METHODS[f"r{_name}"] = _reflected(getattr(operator, f"__{_name}__"))
for _name in ("lt", "le", "gt", "ge"):
    _METHODS[_name] = _binary(getattr(operator, _name))
for _name, _method in _METHODS.items():
    setattr(RaggedTensor, f"__{_name}__", _method)
