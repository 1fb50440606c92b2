"""A plan records one op, for arguments of given layouts, as one entry in the queue."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch

from thalweg._core.dtypes import DType, int64
from thalweg._core.errors import NotStatic
from thalweg._core.tensor import EagerTensor, Tensor, dims
from thalweg._ops.casting import cast
from thalweg._runtime.lazy.family import Sized
from thalweg._torch import private
from thalweg._torch.crossing import DTYPES, array_of, dense_order, scalar_dtype
from thalweg._torch.device.recording import queue
from thalweg._torch.device.storage import NAME, Cell, cell_of, dense_tensor
from thalweg._torch.device.views import Layout, Varying, View, Whole, view_of
from thalweg._torch.lowering.table import (
    Rule,
    Types,
    Unsupported,
    in_order,
    lower,
    parameters,
    types_of,
)

Number = bool | int | float
_SCALAR_TYPES = frozenset({"Tensor", "number", "Optional[number]"})


class _Operand(NamedTuple):
    view: View


class _Recipe(NamedTuple):
    """A call with holes for its operands and sizes. If `target` is given, it writes its first."""

    op: private.Op
    arguments: tuple[Any, ...]
    # The types of the numbers, since 1 and 1.0 are equal but do not mean the same.
    kinds: tuple[type, ...]
    types: Types
    target: View | None


def _substituted(value: Any, kind: Any, change: Any) -> Any:
    if isinstance(value, kind):
        return change(value)
    if not isinstance(value, tuple):
        return value
    parts = [_substituted(part, kind, change) for part in value]
    return tuple(parts) if type(value) is tuple else type(value)(*parts)


def _applied(recipe: _Recipe, *tensors: Tensor, sizes: Sequence[Any]) -> list[Tensor]:
    numbers, operands = iter(sizes), iter(tensors)
    op, arguments, _, types, target = _substituted(recipe, Varying, lambda _: next(numbers))
    given = _substituted(arguments, _Operand, lambda hole: hole.view.read(next(operands)))
    results = [each for each in lower(op, given, types) if each is not None]
    if target is None:
        return results
    return [target.write(tensors[0], cast(results[0], tensors[0].dtype))]


@lru_cache(maxsize=1 << 12)
def _family(recipe: _Recipe) -> object:
    """Stands for the recipe, and is quicker to compare."""
    return object()


@lru_cache(maxsize=1)
def _scalar(op: private.Op, text: str, number: Number, dtype: DType) -> EagerTensor:
    """A number that an op gets again and again, such as a learning rate, is one input."""
    with np.errstate(over="ignore"):
        return EagerTensor(np.array(number).astype(dtype._numpy), dtype)


def is_operand(rule: Rule, parameter: Any, value: Any) -> bool:
    """Whether a number enters the graph as a tensor, and so can change at no cost."""
    if not isinstance(value, Number) or parameter.name in rule.fixed or value in rule.fixed:
        return False
    if type(value) is int and value > int64.max:
        return False
    return parameter.name == "momentum" or str(parameter.type) in _SCALAR_TYPES


def _blank(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="cpu")
    return torch.device("cpu") if isinstance(value, torch.device) else value


def _dense(result: torch.Tensor) -> Layout:
    """The layout of a fresh tensor that is as much like `result` as it can be."""
    layout = Layout.of(result)
    is_dense = not layout.offset and dense_order(layout.shape, layout.strides) is not None
    return layout if is_dense else Layout.plain(layout.dtype, layout.shape)


def _tensor(layout: Layout, value: Tensor) -> torch.Tensor:
    # PyTorch leaves open the shapes of a few results that only a gradient reads.
    is_expected = value._dims == layout.shape
    return dense_tensor(layout if is_expected else Layout.plain(layout.dtype, dims(value)), value)


class Plan:
    """
    Args:
        op: Writes to nothing, and has this `rule`.
        is_in_place: The result replaces the first argument.
    """

    def __init__(
        self, op: private.Op, rule: Rule, args: Sequence[Any], kwargs: Any, *, is_in_place: bool
    ) -> None:
        self._op, self._is_in_place = op, is_in_place
        try:
            # The results then have the strides that they would on the CPU.
            with private.without_elements():
                blanks = private.map_leaves(_blank, (args, kwargs))
                returned = op(*blanks[0], **blanks[1])
        except Exception as error:
            raise Unsupported(f"PyTorch cannot tell the shape of its result: {error}") from None
        types = types_of(in_order(op, *blanks), returned)
        self._container = type(returned) if isinstance(returned, list | tuple) else None
        results = returned if self._container else [returned]
        self._layouts = [None if each is None else _dense(each) for each in results]
        values = private.leaves([blanks, results])
        is_precise = any(getattr(each, "dtype", None) is torch.float64 for each in values)
        # A float such as 1e10 may also be on its way to an integer.
        is_whole = getattr(types.results[0], "is_integer", False)
        self._float = scalar_dtype(0.0, is_precise=is_precise or is_whole)

        target = _target(args[0], results[0]) if is_in_place else None
        recipe, sizes = _without_sizes(_Recipe(op, *_holes(op, rule, args, kwargs), types, target))
        self._kind = Sized(_family(recipe), tuple(sizes))
        self._function = partial(_applied, recipe, sizes=sizes)

    def __call__(self, first: Any, sources: Sequence[Cell | torch.Tensor | Number]) -> Any:
        operands = [x.read() if type(x) is Cell else self._from_host(x) for x in sources]
        values = queue.record(self._kind, self._function, operands)
        if values is None:
            raise NotStatic
        if self._is_in_place:
            cell_of(first).replace(values[0])
            return first
        remaining = iter(values)
        results = [layout and _tensor(layout, next(remaining)) for layout in self._layouts]
        return self._container(results) if self._container else results[0]

    def _from_host(self, source: Any) -> Tensor:
        if isinstance(source, torch.Tensor):
            return EagerTensor(array_of(source).copy(), DTYPES[source.dtype])
        dtype = self._float if type(source) is float else scalar_dtype(source, is_precise=False)
        return _scalar(self._op, repr(source), source, dtype)


def _holes(
    op: private.Op, rule: Rule, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], tuple[type, ...]]:
    arguments, kinds = [], []
    passed = {each.name for each in private.schema(op).arguments[: len(args)]} | set(kwargs)
    for parameter, value in zip(parameters(op), in_order(op, args, kwargs), strict=True):
        if parameter.name in passed and is_operand(rule, parameter, value):
            arguments.append(_Operand(Whole()))
        else:
            is_size = _holds_sizes(parameter.real_type) or parameter.name in rule.fixed
            arguments.append(_hole_for(value, is_size=is_size))
        kinds.append(type(value) if isinstance(value, Number) else object)
    return tuple(arguments), tuple(kinds)


def _without_sizes(recipe: _Recipe) -> tuple[_Recipe, list[int]]:
    sizes = []

    def taken(size: Varying) -> Varying:
        sizes.append(int(size))
        return Varying()

    return _substituted(recipe, Varying, taken), sizes


def _holds_sizes(kind: Any) -> bool:
    return kind.kind() == "SymIntType" or any(map(_holds_sizes, kind.containedTypes()))


def _hole_for(value: Any, *, is_size: bool) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_hole_for(each, is_size=is_size) for each in value)
    if not isinstance(value, torch.Tensor):
        # A negative size means something else, such as "whatever fits".
        return Varying(value) if is_size and type(value) is int and value >= 0 else value
    if value.is_neg() or value.is_conj():
        raise Unsupported("no rule takes a view that is lazily negated")
    if value.device.type != NAME:
        return _Operand(Whole())
    return _Operand(view_of(cell_of(value).layout, Layout.of(value)))


def _target(tensor: torch.Tensor, result: torch.Tensor) -> View:
    layout = Layout.of(tensor)
    fits = result.shape == tensor.shape and torch.can_cast(result.dtype, tensor.dtype)
    if not fits or layout.overlaps or tensor.device.type != NAME:
        raise Unsupported("its result does not fit the tensor that it writes to")
    return view_of(cell_of(tensor).layout, layout)
