"""What a program can ask about the library itself: its version, its build and its log."""

from __future__ import annotations

import logging
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from typing import Any

from thalweg._api.exports import export, export_all, export_function
from thalweg._core.version import GRAPH_VERSION, TENSORFLOW_VERSION
from thalweg._devices import catalog
from thalweg._ops.recurrent import VENDOR_BUILD

_LOGGER = logging.getLogger("tensorflow")
# The first is TensorFlow 2.21's own.
_horizons = [(2026, 1, 16)]

export_all(
    {
        "version.COMPILER_VERSION": platform.python_compiler(),
        "version.GIT_VERSION": "thalweg",
        "version.GRAPH_DEF_VERSION": GRAPH_VERSION,
        "version.GRAPH_DEF_VERSION_MIN_CONSUMER": 0,
        "version.GRAPH_DEF_VERSION_MIN_PRODUCER": 0,
        "version.VERSION": TENSORFLOW_VERSION,
        "compat.v1.logging.get_verbosity": _LOGGER.getEffectiveLevel,
        "compat.v1.logging.set_verbosity": _LOGGER.setLevel,
        "compat.v1.logging.warn": _LOGGER.warning,
    }
)
for _name in ("DEBUG", "INFO", "WARN", "ERROR", "FATAL"):
    export(f"compat.v1.logging.{_name}")(getattr(logging, _name))
for _name in ("debug", "info", "warning", "error", "fatal", "log"):
    export(f"compat.v1.logging.{_name}")(getattr(_LOGGER, _name))


@export("get_logger")
def get_logger() -> logging.Logger:
    return _LOGGER


@export("sysconfig.get_build_info")
def get_build_info() -> dict[str, Any]:
    return {
        "cpu_compiler": f"llvmlite {metadata.version('llvmlite')}",
        **VENDOR_BUILD,
        "is_tensorrt_build": False,
    }


@export("compat.forward_compatible")
def forward_compatible(year: int, month: int, day: int) -> bool:
    """Whether every program that will read a saved graph is newer than this date."""
    return (year, month, day) < _horizons[-1]


@export("compat.forward_compatibility_horizon")
@contextmanager
def forward_compatibility_horizon(year: int, month: int, day: int) -> Iterator[None]:
    """Moves the date that `forward_compatible` compares with. It never moves back."""
    _horizons.append(max((year, month, day), _horizons[0]))
    try:
        yield
    finally:
        _horizons.pop()


def _has_devices(plugin: str) -> bool:
    return any(entry.name == plugin and entry.devices for entry in catalog.entries())


export_function(lambda: _has_devices("cuda"), "test.is_built_with_cuda")
export_function(lambda: _has_devices("rocm"), "test.is_built_with_rocm")
export_function(
    lambda: _has_devices("cuda") or _has_devices("rocm"), "test.is_built_with_gpu_support"
)


@export("test.is_built_with_xla")
def is_built_with_xla() -> bool:
    """Programs ask this to learn whether `jit_compile=True` works, which it does."""
    return True


@export("test.is_cpu_target_available")
def is_cpu_target_available(target: str) -> bool:
    machines = {"x86": ("x86_64", "amd64"), "aarch64": ("aarch64", "arm64")}
    return platform.machine().lower() in machines.get(target, ())
