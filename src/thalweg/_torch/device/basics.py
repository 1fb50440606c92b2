"""The ops that no rule can stand for: making, moving and resizing a tensor, and reading it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from thalweg._torch import private
from thalweg._torch.device.fallback import is_ours, on_cpu
from thalweg._torch.device.kernels import kernel_of
from thalweg._torch.device.storage import NAME, blank, cell_of, over, span, uploaded
from thalweg._torch.device.views import Layout

aten = torch.ops.aten
_copy_within, _convert_within = kernel_of(aten.copy_.default), kernel_of(aten._to_copy.default)


def _empty_strided(shape: Sequence[int], strides: Sequence[int], **options: Any) -> Tensor:
    if options.get("layout") not in (None, torch.strided):
        raise TypeError(f"The {NAME} device cannot hold tensors of {options['layout']}.")
    if getattr(options.get("device"), "index", None):
        raise RuntimeError(f"There is no device {options['device']}, only {NAME}:0.")
    return blank(options.get("dtype") or torch.get_default_dtype(), shape, strides)


def _empty(shape: Sequence[int], memory_format: Any = None, **options: Any) -> Tensor:
    strides = torch.empty(shape, device="meta", memory_format=memory_format).stride()
    return _empty_strided(shape, strides, **options)


def _seen_from_cpu(tensor: Tensor) -> Tensor:
    plain = over(cell_of(tensor).on_cpu().untyped_storage(), Layout.of(tensor))
    return private.with_sign_bits(plain, tensor)


def _copy(target: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    if not is_ours(target):
        return target.copy_(_seen_from_cpu(source))
    is_plain = not any(x.is_complex() or x.is_neg() for x in (target, source))
    if is_plain and is_ours(source):
        return _copy_within(target, source)
    cell, layout = cell_of(target), Layout.of(target)
    if layout == cell.layout and not (is_ours(source) or target.is_conj() or target.is_neg()):
        data = torch.empty_strided(layout.shape, layout.strides, dtype=layout.dtype, device="cpu")
        cell.take(data.copy_(source))
        return target
    if is_plain:
        return _copy_within(target, uploaded(source.cpu()))
    return on_cpu(aten.copy_.default, target, source)


def _convert(x: Tensor, non_blocking: bool = False, **options: Any) -> Tensor:
    stays = is_ours(x) and (options.get("device") or x.device).type == NAME
    if stays and not x.is_complex() and not (options.get("dtype") or x.dtype).is_complex:
        return _convert_within(x, **options)
    return aten.empty_like(x, **options).copy_(x)


def _resize(x: Tensor, shape: Sequence[int], memory_format: Any = None) -> Tensor:
    if tuple(shape) == x.shape and memory_format is None:
        return x
    strides = torch.empty(shape, device="meta", memory_format=memory_format).stride()
    storage, offset = x.untyped_storage(), int(x.storage_offset())
    held, needed = storage.nbytes() // x.itemsize, offset + span(shape, strides)
    if needed > held:
        larger = blank(x.dtype, shape, strides) if not offset else blank(x.dtype, [needed], [1])
        if held:
            larger.as_strided([held], [1]).copy_(x.as_strided([held], [1], 0))
        storage = larger.untyped_storage()
    private.repoint(x, storage, shape, strides, offset)
    return x


def _forget(x: Tensor) -> Tensor:
    private.repoint(x, blank(x.dtype, [0], [1]).untyped_storage(), [0], [1], 0)
    return x


_REARRANGING = """is_set_to set_.source_Storage set_.source_Storage_storage_offset
set_.source_Tensor"""
KERNELS: dict[str, Callable[..., Any]] = {
    "empty.memory_format": _empty,
    "empty_strided": _empty_strided,
    "copy_": _copy,
    "_to_copy": _convert,
    "resize_": _resize,
    "set_": _forget,
    "_local_scalar_dense": lambda x: _seen_from_cpu(x).item(),
    # The device has no nested tensors, and this answer keeps `nn.TransformerEncoder` from them.
    "_nested_tensor_from_mask_left_aligned": lambda x, mask: False,
    "record_stream": lambda x, stream: None,
    **{name: private.cpu_kernel(private.aten_op(name)) for name in _REARRANGING.split()},
}
