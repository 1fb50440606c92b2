"""What the device does with an op: records it by its rule, decomposes it, or falls back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, cached_property
from typing import Any

import torch

from thalweg._core.cache import BoundedCache
from thalweg._torch import private
from thalweg._torch.decompositions import decompositions
from thalweg._torch.device.fallback import fall_back, is_ours, written
from thalweg._torch.device.plans import Plan, is_operand
from thalweg._torch.device.recording import queue, sync
from thalweg._torch.device.storage import NAME, cell_of
from thalweg._torch.device.views import Layout
from thalweg._torch.lowering.table import REFUSALS, reason_of, rule_for

# A plan, or the reason why there is none.
_plans: BoundedCache[Plan | str] = BoundedCache(1 << 14)
_under_way: ContextVar[tuple[private.Op, ...]] = ContextVar("decompositions", default=())
_MAX_NESTING = 2


def _inputs(op: private.Op) -> list[tuple[str, bool]]:
    arguments = private.schema(op).arguments
    return [(str(each.type), each.kwarg_only) for each in arguments if not each.is_out]


def pure_twin(op: private.Op) -> private.Op | None:
    """The op that gives what this one writes, such as `add` for `add_` and for `add(out=)`."""
    if not private.schema(op).is_mutable:
        return op
    name = op.name().removeprefix("aten::").partition(".")[0]
    has_out = any(each.is_out for each in private.schema(op).arguments)
    packet = op.namespace == "aten" and getattr(torch.ops.aten, name.removesuffix("_"), None)
    if not packet or not (has_out or name.endswith("_")):
        return None
    twins = (getattr(packet, overload) for overload in packet.overloads())
    found = (x for x in twins if not private.schema(x).is_mutable and _inputs(x) == _inputs(op))
    return next(found, None)


class Kernel:
    def __init__(self, op: private.Op) -> None:
        self.op = op

    @cached_property
    def pure(self) -> Any:
        return pure_twin(self.op)

    @cached_property
    def _outs(self) -> list[str]:
        return [each.name for each in private.schema(self.op).arguments if each.is_out]

    @cached_property
    def _parameters(self) -> dict[str, Any]:
        return {each.name: each for each in private.schema(self.op).arguments}

    @cached_property
    def _route(self) -> Callable[[Sequence[Any], dict[str, Any]], Any]:
        has_rule = rule_for(self.pure) is not None
        if has_rule and not self._outs:
            self._rule: Any = rule_for(self.pure)
            return self._recorded
        if self.pure is not self.op and (has_rule or self.pure in decompositions()):
            return self._copied
        if self.op in decompositions():
            return self._decomposed
        return lambda args, kwargs: fall_back(self.op, "it has no rule", args, kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if queue.error is not None:
            sync()
        return self._route(args, kwargs)

    def _recorded(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        key: list[Any] = [self, torch.get_default_dtype(), *kwargs]
        sources: list[Any] = []
        for name, value in (*zip(self._parameters, args, strict=False), *kwargs.items()):
            self._describe(name, value, key, sources)
        plan = _plans.get(signature := tuple(key))
        try:
            if plan is None:
                is_in_place = self.pure is not self.op
                plan = _plans.put(
                    signature, Plan(self.pure, self._rule, args, kwargs, is_in_place=is_in_place)
                )
            if not isinstance(plan, str):
                return plan(args[0], sources)
        except REFUSALS as error:
            plan = _plans.put(signature, reason_of(error))
        return fall_back(self.op, str(plan), args, kwargs)

    def _describe(self, name: str, value: Any, key: list[Any], sources: list[Any]) -> None:
        """Adds all that a plan depends on to `key`, and the operands to `sources`."""
        if isinstance(value, torch.Tensor):
            layout = value.dtype, value.shape, value.stride(), value.storage_offset()
            if (cell := getattr(value.untyped_storage(), "cell", None)) is None:
                self._admit(name, value)
            elif cell.layout.dtype is not layout[0] and cell.size % layout[0].itemsize == 0:
                cell.reinterpret(Layout(*layout))
            key += layout, cell and cell.layout, value.is_neg()
            sources.append(cell or value)
        elif type(value) is list:
            key.append(len(value))
            for each in value:
                self._describe(name, each, key, sources)
        elif is_operand(self._rule, self._parameters[name], value):
            key.append(type(value))
            sources.append(value)
        else:
            key.append((type(value), value))

    def _admit(self, name: str, tensor: torch.Tensor) -> None:
        """As on a GPU, a scalar or an index may come from the CPU."""
        is_target = name == "self" and self.pure is not self.op
        if is_target or not tensor.is_cpu or (tensor.ndim and name != "indices"):
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but {self.op} got `{name}` on "
                f"{tensor.device} and others on {NAME}."
            )

    def _decomposed(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        returned, outer = NotImplemented, _under_way.get()
        # A few decompositions lead back to their op, for some arguments.
        if outer.count(self.op) < _MAX_NESTING:
            token = _under_way.set((*outer, self.op))
            try:
                with suppress(AssertionError, NotImplementedError):
                    returned = decompositions()[self.op](*args, **kwargs)
            finally:
                _under_way.reset(token)
        if returned is NotImplemented:
            return fall_back(self.op, "it has no rule for these arguments", args, kwargs)
        if private.schema(self.op).is_mutable:
            return returned
        # A decomposition may give back its input or a view, where the op gives a new tensor.
        taken = set(map(cell_of, filter(is_ours, private.leaves((args, kwargs)))))

        def fresh(x: Any) -> Any:
            is_view = is_ours(x) and (cell_of(x) in taken or Layout.of(x) != cell_of(x).layout)
            return x.clone() if is_view else x

        return private.map_leaves(fresh, returned)

    def _copied(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        targets = written(self.op, args, kwargs)
        inputs = {name: value for name, value in kwargs.items() if name not in self._outs}
        results = private.leaves(kernel_of(self.pure)(*args, **inputs))
        for target, result in zip(targets, results, strict=True):
            fits = target.shape == result.shape or self._outs
            # The dtype of `out` may be the one to compute in.
            if not (fits and is_ours(target) and target.dtype is result.dtype):
                return fall_back(self.op, "its result does not fit its target", args, kwargs)
        for target, result in zip(targets, results, strict=True):
            (target if target.shape == result.shape else target.resize_(result.shape)).copy_(result)
        returns = private.schema(self.op).returns
        return tuple(targets) if len(returns) > 1 else targets[0] if returns else None


kernel_of = cache(Kernel)
