"""The table from ATen's ops to rules, which are functions of Thalweg's tensors.

A rule takes all of the op's arguments in order, except those that say where a result is stored.
Its `dtype` is that of the result, even if the caller left it out. A number may be Python's or a
scalar tensor. A rule uses only ops that TensorFlow has, so that what it traces can be saved. It
may give results that PyTorch leaves out, such as gradients that are not wanted. Those are dropped.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

import torch

from thalweg._core.dtypes import DType
from thalweg._core.errors import NotStatic, OpError
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._torch import private
from thalweg._torch.crossing import DTYPES, Order, stored_order

_Function = TypeVar("_Function", bound=Callable[..., Any])
_PLACEMENT = frozenset("layout device pin_memory memory_format non_blocking".split())


class Unsupported(Exception):
    """There is no rule for the op, or none for these arguments. The message says which."""


# What may be raised by a rule that cannot do its op. The engine checks dtypes and ranks itself.
REFUSALS = (Unsupported, OpError, NotStatic, TypeError)


class Rule(NamedTuple):
    """
    Attributes:
        fixed: The names or the values of numbers that choose a shape or a formula. The lazy
            device passes any other as a tensor, so that it may change.
        is_typed: The function also takes the `Types` of the call, as its first argument.
    """

    function: Callable[..., Any]
    fixed: Collection[Any]
    is_typed: bool


class Types(NamedTuple):
    """What PyTorch has worked out about a call. A result that it leaves out has no dtype."""

    results: tuple[DType | None, ...]
    ranks: tuple[int, ...]
    # What the first two arguments promote to, for an op that compares them.
    compared: DType | None
    # How the first argument lies in its storage, if that is densely and from the start.
    order: Order | None


RULES: dict[str, Rule] = {}


def lowers(
    names: str, *, fixed: Collection[Any] = (), is_typed: bool = False
) -> Callable[[_Function], _Function]:
    """Registers a rule for overloads such as "add.Tensor", or "relu" for a default one."""

    def register(function: _Function) -> _Function:
        for name in names.split():
            assert name not in RULES, f"{name} has two rules"
            RULES[name] = Rule(function, fixed, is_typed)
        return function

    return register


def rule_for(op: Any) -> Rule | None:
    return RULES.get(op.name().removeprefix("aten::")) if isinstance(op, private.Op) else None


@cache
def parameters(op: private.Op) -> list[Any]:
    """The part of the op's schema that its rule takes."""
    return [each for each in private.schema(op).arguments if each.name not in _PLACEMENT]


def in_order(op: private.Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The arguments for the op's rule, with the defaults filled in."""
    names = (each.name for each in private.schema(op).arguments)
    given = dict(zip(names, args, strict=False)) | dict(kwargs)
    return [given.get(each.name, each.default_value) for each in parameters(op)]


def types_of(arguments: Sequence[Any], returned: Any) -> Types:
    """From a call on tensors that need have no elements."""
    results = returned if isinstance(returned, list | tuple) else [returned]
    for value in private.leaves([arguments, results]):
        is_tensor = isinstance(value, torch.Tensor)
        if is_tensor and (value.dtype not in DTYPES or value.dtype.is_complex):
            raise Unsupported(f"no rule takes {value.dtype}")
        if isinstance(value, complex):
            raise Unsupported("no rule takes complex numbers")
        if is_tensor and value.layout is not torch.strided:
            raise Unsupported(f"no rule takes {value.layout}")
    pair = [private.example_of(value) for value in arguments[:2]]
    is_pair = len(pair) == 2 and all(isinstance(x, torch.Tensor | int | float) for x in pair)
    is_test = is_pair and getattr(results[0], "dtype", None) is torch.bool
    return Types(
        tuple(None if x is None else DTYPES[x.dtype] for x in results),
        tuple(0 if x is None else x.ndim for x in results),
        DTYPES[torch.result_type(*pair)] if is_test else None,
        stored_order(arguments[0]) if isinstance(arguments[0], torch.Tensor) else None,
    )


def lower(op: private.Op, arguments: Sequence[Any], types: Types) -> list[Tensor | None]:
    """Applies the op's rule in the current context."""
    rule = rule_for(op)
    if rule is None:
        raise Unsupported("it has no rule")
    pairs = zip(parameters(op), arguments, strict=True)
    given = [types.results[0] if each.name == "dtype" else value for each, value in pairs]
    returned = rule.function(*[types] * rule.is_typed, *given)
    results = returned if isinstance(returned, list | tuple) else [returned]
    return list(map(_conformed, results, types.results, types.ranks))


def _conformed(result: Tensor | None, dtype: DType | None, rank: int) -> Tensor | None:
    """A rule may compute in a wider type, and may treat a scalar as a vector."""
    if result is None or dtype is None:
        return None
    return cast(raw.Reshape(result, ()) if result.ndim and not rank else result, dtype)


def reason_of(refusal: Exception) -> str:
    if isinstance(refusal, NotStatic):
        return "the shape of a result depends on the data"
    return getattr(refusal, "message", None) or str(refusal)
