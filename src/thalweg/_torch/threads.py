"""Lends PyTorch's threads to the CPU's kernels, so that the two never compete."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from thalweg._devices.backend import OpenMp, lent_threads
from thalweg._torch import private


@cache
def _openmp() -> OpenMp | None:
    """GNU's, LLVM's and Intel's runtimes all have these functions."""
    library = ctypes.CDLL(private.native_library())
    if not hasattr(library, "GOMP_parallel"):
        return None
    parallel = library.GOMP_parallel
    parallel.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint
    parallel.restype = None
    numbering = ctypes.cast(library.omp_get_thread_num, ctypes.c_void_p).value
    return OpenMp(parallel, numbering or 0, torch.get_num_threads)


@contextmanager
def on_pytorchs_threads() -> Iterator[None]:
    token = lent_threads.set(_openmp())
    try:
        yield
    finally:
        lent_threads.reset(token)
