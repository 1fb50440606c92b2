"""Runs an op in PyTorch on the CPU, on copies of the device's storages."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from thalweg._torch import private, report
from thalweg._torch.decompositions import is_random
from thalweg._torch.device.storage import NAME, Cell, cell_of, over, uploaded
from thalweg._torch.device.views import Layout


def is_ours(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.device.type == NAME


def written(op: private.Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The arguments that the op writes to."""
    arguments = private.schema(op).arguments
    given = dict(zip((each.name for each in arguments), args, strict=False)) | dict(kwargs)
    names = [each.name for each in arguments if each.alias_info and each.alias_info.is_write]
    return private.leaves([given[name] for name in names if given.get(name) is not None])


def _with_tensors(op: private.Op, args: Sequence[Any]) -> tuple[Any, ...]:
    """PyTorch hands over a number where it had made a tensor of one, but wants a tensor back."""
    other = next(filter(is_ours, args), 0)

    def tensor(parameter: Any, value: Any) -> Any:
        if str(parameter.type) != "Tensor" or not isinstance(value, int | float | complex):
            return value
        return torch.tensor(value, dtype=torch.result_type(other, value), device="cpu")

    return tuple(map(tensor, private.schema(op).arguments, args))


def on_cpu(op: private.Op, *args: Any, **kwargs: Any) -> Any:
    """Tensors that share a storage on the device share one on the CPU too."""
    args = _with_tensors(op, args)
    targets = list(filter(is_ours, written(op, args, kwargs)))
    images: dict[Cell, torch.Tensor] = {cell_of(x): cell_of(x).on_cpu().clone() for x in targets}
    twins: dict[int, torch.Tensor] = {}

    def twin(value: Any) -> Any:
        if isinstance(value, torch.device) and value.type == NAME:
            return torch.device("cpu")
        if is_ours(value) and id(value) not in twins:
            cell = cell_of(value)
            if cell not in images:
                images[cell] = cell.on_cpu()
            plain = over(images[cell].untyped_storage(), Layout.of(value))
            twins[id(value)] = private.with_sign_bits(plain, value)
        return twins.get(id(value), value)

    returned = op(*private.map_leaves(twin, args), **private.map_leaves(twin, kwargs))
    for target in targets:
        result = twins[id(target)]
        if result.shape == target.shape:
            cell_of(target).take_bytes(images[cell_of(target)])
            if result.stride() != target.stride():
                private.repoint(target, target.untyped_storage(), *Layout.of(result)[1:])
        else:
            resized = uploaded(result)
            private.repoint(target, resized.untyped_storage(), *Layout.of(resized)[1:])
    originals = {id(twin(x)): x for x in written(op, args, kwargs)}

    def back(value: Any) -> Any:
        if id(value) in originals:
            return originals[id(value)]
        return uploaded(value) if isinstance(value, torch.Tensor) else value

    return private.map_leaves(back, returned)


def fall_back(op: private.Op, reason: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A call that is simply wrong comes here too, and raises PyTorch's own error."""
    returned = on_cpu(op, *args, **kwargs)
    if is_random(op):
        report.note_draw(op)
    elif private.schema(op).is_mutable or any(map(is_ours, private.leaves(returned))):
        report.note_fallback(op, reason)
    return returned
