"""Tells PyTorch about the device and its kernels."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from thalweg._torch import private
from thalweg._torch.device import autocast, basics, layers, masks
from thalweg._torch.device.kernels import kernel_of
from thalweg._torch.device.recording import sync
from thalweg._torch.device.storage import NAME, Cell, flat_layout, new_storage, over
from thalweg._torch.lowering.table import RULES

_KEY = "PrivateUse1"
# These have rules for graphs, but on the device they only lay out a storage.
_LEFT_ALONE = ("_unsafe_view", "empty_permuted", "new_empty_strided", "as_strided_scatter")


class _Module:
    """`torch.thalweg`. Random numbers come from the CPU's generator, which it seeds and saves."""

    is_available = is_initialized = staticmethod(lambda: True)
    _is_in_bad_fork = staticmethod(lambda: False)
    device_count = staticmethod(lambda: 1)
    current_device = staticmethod(lambda: 0)
    manual_seed_all = manual_seed = staticmethod(torch.default_generator.manual_seed)

    def device(self, device: Any) -> AbstractContextManager[None]:
        return nullcontext()

    def synchronize(self, device: Any = None) -> None:
        sync()

    def get_rng_state(self, device: Any = None) -> torch.Tensor:
        return torch.get_rng_state()

    def set_rng_state(self, state: torch.Tensor, device: Any = None) -> None:
        torch.set_rng_state(state)

    def get_amp_supported_dtype(self) -> list[torch.dtype]:
        return [torch.float16, torch.bfloat16]


def _loaded(storage: torch.UntypedStorage, location: str) -> torch.UntypedStorage | None:
    if location.partition(":")[0] != NAME:
        return None
    cell = Cell(flat_layout(torch.uint8, storage.nbytes()), None)
    cell.take(over(storage, cell.layout).clone())
    return new_storage(cell, storage.nbytes())


_call = torch.compiler.disable(lambda function, /, *args, **kwargs: function(*args, **kwargs))


def _untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo would try to compile any Python that runs under a compiled function."""
    return partial(_call, function)


def _after_step(*_: Any) -> None:
    """A step ends a graph, so that every step is the same graph although nothing is read."""
    _call(sync)


def _kernel_for(name: str) -> Callable[..., Any] | None:
    """None for an op that PyTorch makes of others, on any device."""
    has_own = private.has_kernel(name, "CPU")
    packet, dot, overload = name.partition(".")
    has_rule = f"{packet.removesuffix('_')}{dot}{overload}" in RULES
    if not (has_own or has_rule) or (op := private.aten_op(name)) is None:
        return None
    if op.is_view or torch.Tag.inplace_view in op.tags or name in _LEFT_ALONE:
        return private.cpu_kernel(op) if has_own else None
    is_composite = private.has_kernel(name, "CompositeImplicitAutograd")
    return kernel_of(op) if has_own or not is_composite else None


@cache
def register() -> list[torch.library.Library]:
    """The kernels last as long as the libraries do."""
    private.register_device(NAME, _Module())
    aten, others = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    kernels = {name: _kernel_for(name) for name in private.aten_names()}
    for name, kernel in (kernels | basics.KERNELS | masks.KERNELS | layers.KERNELS).items():
        if kernel is not None:
            aten.impl(name, _untraced(kernel), _KEY)
    for name, kernel in layers.KERNELS.items():
        aten.impl(name, _untraced(kernel), f"Autograd{_KEY}")
    for name, kernel in autocast.KERNELS.items():
        aten.impl(name, _untraced(kernel), f"Autocast{_KEY}")
    others.fallback(torch.library.fallthrough_kernel, f"Autocast{_KEY}")
    # PyTorch now asks this device to pin memory, as for a `DataLoader`. Any memory will do.
    aten.impl("_pin_memory", lambda x, device=None: x.clone(), "CPU")
    others.fallback(_untraced(lambda op, *args, **kwargs: kernel_of(op)(*args, **kwargs)), _KEY)
    torch.serialization.register_package(0, lambda storage: None, _loaded)
    # Autograd starts its threads once, so it has none for a device that came after a backward pass.
    torch.autograd.set_multithreading_enabled(False)
    register_optimizer_step_post_hook(_after_step)
    return [aten, others]
