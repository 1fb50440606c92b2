"""Tells for certain whether a parameter has changed, so that its packed form can be kept.

A tensor's version misses writes through `.data`, fused optimizers and batch normalisation. But
everything that writes must first ask the storage for its memory, and that clears a mark.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from thalweg._core.resident import tensor_of
from thalweg._core.tensor import Array, Tensor
from thalweg._runtime import placement
from thalweg._torch import private
from thalweg._torch.crossing import DTYPES, Order, dense_array

_MAPS = Path("/proc/self/maps")


class _Contents:
    """Stays on a storage for as long as that is not written."""

    def __init__(self) -> None:
        self.tensors: weakref.WeakValueDictionary[Hashable, Tensor] = weakref.WeakValueDictionary()


def array_to_read(tensor: torch.Tensor, order: Order | None) -> Array:
    """DLPack clears the mark, which a frozen weight must keep when a gradient reads it."""
    was_unwritten = private.is_unwritten(tensor)
    array = dense_array(tensor, order)
    if was_unwritten and not private.is_unwritten(tensor):
        private.mark_unwritten(tensor)
    return array


class Weights:
    """Finds the tensors for one call."""

    def __init__(self) -> None:
        self._backend = placement.remote(None)

    def tensor(self, weight: torch.Tensor, order: Order | None) -> Tensor:
        """The very same tensor as last time, if nothing can have written to the weight since."""
        storage: Any = weight.untyped_storage()
        contents = getattr(storage, "thalweg_contents", None)
        if contents is None or not private.is_unwritten(weight):
            contents = storage.thalweg_contents = _Contents()
        layout = weight.dtype, weight.shape, weight.stride(), weight.storage_offset()
        key = self._backend, *layout, private.version_of(weight)
        found = contents.tensors.get(key)
        if found is None:
            can_mark = self.can_watch(weight)
            array = dense_array(weight, order)
            here = self._backend.moved_here(array) if self._backend else array
            found = contents.tensors[key] = tensor_of(here, DTYPES[weight.dtype])
            if can_mark:
                private.mark_unwritten(weight)
            else:
                del storage.thalweg_contents
        return found

    def can_watch(self, weight: torch.Tensor) -> bool:
        """Not if NumPy or another process shares the memory, as they write without asking."""
        storage: Any = weight.untyped_storage()
        if storage.is_shared() or weight.is_pinned():
            return False
        if not storage.resizable() and any(storage.data_ptr() in span for span in self._files):
            # Weights that were mapped from a file have no mark, until they move to plain memory.
            spare = storage.clone()
            if private.swap_memory(storage, spare):
                storage.thalweg_mapping = spare
        return storage.resizable()

    @cached_property
    def _files(self) -> list[range]:
        """Where this process has its own private copy of some file."""
        lines = (line.split() for line in _MAPS.read_text().splitlines()) if _MAPS.exists() else ()
        spans = (span for span, access, _, _, inode, *_ in lines if "p" in access and inode != "0")
        return [range(*(int(bound, 16) for bound in span.split("-"))) for span in spans]
