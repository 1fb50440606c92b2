"""Indexing by a mask. Only the mask is read, and what it selects stays on the device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from thalweg._core.dtypes import bool_
from thalweg._core.tensor import EagerTensor
from thalweg._ops.gather_scatter import nonzero
from thalweg._torch import private
from thalweg._torch.crossing import array_of, tensor_over
from thalweg._torch.device.kernels import kernel_of
from thalweg._torch.device.storage import uploaded


def _nonzero(x: Tensor) -> Tensor:
    places = nonzero.function(EagerTensor(array_of(x.bool().cpu()), bool_))
    return uploaded(tensor_over(np.ascontiguousarray(places._value)))


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _without_masks(x: Tensor, indices: Sequence[Any]) -> list[Tensor | None]:
    plain: list[Tensor | None] = []
    for index in indices:
        if not _is_mask(index):
            plain.append(index)
        elif index.shape != x.shape[len(plain) : len(plain) + index.ndim]:
            raise IndexError(
                f"The shape of the mask {list(index.shape)} does not match the shape of the "
                f"indexed tensor {list(x.shape)} at index {len(plain)}."
            )
        else:
            plain += _nonzero(index).unbind(1)
    return plain


def _indexed(name: str, x: Tensor, indices: Sequence[Any], *rest: Any) -> Tensor:
    given = [index for index in indices if index is not None]
    # To put one value wherever one mask says is a selection, and need not wait for the mask.
    is_selection = len(given) == 1 and given[0] is indices[-1] and rest and rest[0].numel() == 1
    op: Any = private.aten_op(name)
    return kernel_of(op)(x, list(indices) if is_selection else _without_masks(x, indices), *rest)


def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    if mask.dtype is not torch.bool:
        raise RuntimeError(f"masked_select: expected BoolTensor for mask, but got {mask.dtype}.")
    x, mask = torch.broadcast_tensors(x, mask)
    return x.reshape(-1)[mask.reshape(-1)]


_INDEXING = ("index.Tensor", "index_put", "index_put_", "_index_put_impl_")
KERNELS: dict[str, Callable[..., Any]] = {
    "nonzero": _nonzero,
    "masked_select": _masked_select,
    **{name: partial(_indexed, name) for name in _INDEXING},
}
