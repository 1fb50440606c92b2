"""Finds ROCm's libraries. All come from one folder, so that their versions agree."""

from __future__ import annotations

import ctypes
import os
from functools import cache
from pathlib import Path

from thalweg._devices.interface import Unavailable

_USUAL_ROOT = "/opt/rocm"
_RUNTIME_NAMES = [f"libamdhip64.so{version}" for version in ("", ".7", ".6", ".5")]
_RTLD_DI_ORIGIN, _LONGEST_PATH = 6, 4096


def _within(folder: Path, name: str) -> Path | None:
    # The shortest name is the link to the version that the system prefers.
    return min(folder.glob(f"lib{name}.so*"), key=lambda path: len(path.name), default=None)


def _on_loader_path() -> Path | None:
    for name in _RUNTIME_NAMES:
        try:
            loaded = ctypes.CDLL(name)
        except OSError:
            continue
        folder = ctypes.create_string_buffer(_LONGEST_PATH)
        ctypes.CDLL(None).dlinfo(ctypes.c_void_p(loaded._handle), _RTLD_DI_ORIGIN, folder)
        return Path(os.fsdecode(folder.value), name)
    return None


@cache
def runtime() -> Path:
    roots = filter(None, (os.environ.get("ROCM_PATH"), _USUAL_ROOT))
    installed = (_within(Path(root, "lib"), "amdhip64") for root in roots)
    found = next(filter(None, installed), None) or _on_loader_path()
    if found is None:
        raise Unavailable(
            "HIP's runtime, libamdhip64, was not found. Install ROCm or set ROCM_PATH."
        )
    return found


def compiler() -> Path:
    # In early versions of ROCm 5, hipRTC is part of the runtime.
    return _within(runtime().parent, "hiprtc") or runtime()


def blas_for(processor: str) -> Path | None:
    """rocBLAS, if it has kernels for a processor such as "gfx90a". Without them it would abort."""
    folder = runtime().parent
    kernels = Path(os.environ.get("ROCBLAS_TENSILE_LIBPATH") or folder / "rocblas")
    has_kernels = any(kernels.rglob(f"*{processor}[.-]*"))
    return _within(folder, "rocblas") if has_kernels else None
