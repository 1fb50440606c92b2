"""Every private name of PyTorch's that the bridge uses, so that a new release changes one file."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeAlias

import torch
from torch.utils import _pytree

Op: TypeAlias = torch._ops.OpOverload
map_leaves = _pytree.tree_map
leaves = _pytree.tree_leaves
rebuilt = _pytree.tree_unflatten

_C: Any = torch._C
_SET = torch.ops.aten.set_.source_Storage_storage_offset
_CPU = _C.DispatchKey.CPU
# Libraries tell storages apart by address. These lie where no process has memory.
_addresses = itertools.count(1 << 62, 64)


def native_library() -> str:
    return _C.__file__


def schema(op: Op) -> Any:
    return op._schema


def aten_op(name: str) -> Op | None:
    """The op for a name such as "add.Tensor" or "relu", if this release has it."""
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet, None), overload or "default", None)


def aten_names() -> Iterator[str]:
    names = _C._dispatch_get_all_op_names()
    return (name.removeprefix("aten::") for name in names if name.startswith("aten::"))


def has_kernel(name: str, key: str) -> bool:
    return _C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", key)


def cpu_kernel(op: Op) -> Callable[..., Any]:
    """For an op that only rearranges sizes and strides, which is alike on every device."""
    return lambda *args, **kwargs: op._op_dk(_CPU, *args, **kwargs)


def version_of(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def with_sign_bits(tensor: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """A view that is lazily conjugated or negated if `like` is."""
    tensor = tensor.conj() if like.is_conj() else tensor
    return torch._neg_view(tensor) if like.is_neg() else tensor


def register_device(name: str, module: Any) -> None:
    from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

    taken = _C._get_privateuse1_backend_name()
    if taken != "privateuseone":
        raise RuntimeError(f"PyTorch has room for one outside device, and {taken!r} has taken it.")
    _setup_privateuseone_for_python_backend(name, module)


@cache
def _first_of(kind: str) -> torch.device:
    return torch.device(kind, 0)


def new_storage(device: str, size: int) -> torch.UntypedStorage:
    """Has a size and an address, but no memory."""
    return _C._construct_storage_from_data_pointer(next(_addresses), _first_of(device), size)


def tensor_over(storage: torch.UntypedStorage, dtype: torch.dtype, *layout: Any) -> torch.Tensor:
    tensor = _C._acc.create_empty_tensor((0,), dtype)
    repoint(tensor, storage, *layout)
    return tensor


def repoint(
    tensor: torch.Tensor,
    storage: torch.UntypedStorage,
    shape: Sequence[int],
    strides: Sequence[int],
    offset: int,
) -> None:
    _SET._op_dk(_CPU, tensor, storage, offset, shape, strides)


@contextmanager
def without_elements() -> Iterator[None]:
    """Ops work out only their results' dtypes, shapes and strides. One that fails is not logged."""
    from torch._subclasses import fake_tensor

    was_silent, fake_tensor.log.disabled = fake_tensor.log.disabled, True
    try:
        with fake_tensor.FakeTensorMode():
            yield
    finally:
        fake_tensor.log.disabled = was_silent


def mark_unwritten(tensor: torch.Tensor) -> None:
    """Makes the storage copy-on-write, with nothing to share it with.

    Whatever next asks for a pointer to write through ends that state, and copies nothing.
    """
    torch._lazy_clone(tensor.detach())


is_unwritten: Callable[[torch.Tensor], bool] = _C._is_cow_tensor


def swap_memory(first: torch.UntypedStorage, second: torch.UntypedStorage) -> bool:
    """False in a release that cannot, such as 2.10."""
    swap = getattr(first, "_swap_data_ptr_", None)
    if swap is not None:
        swap(second)
    return swap is not None


@cache
def decompositions(extras: tuple[str, ...]) -> dict[Op, Callable[..., Any]]:
    """PyTorch's own into its core ops, and those that it has for the named ops."""
    from torch import _decomp

    named = [op for op in map(aten_op, extras) if op is not None]
    return _decomp._core_aten_decompositions_post_autograd() | _decomp.get_decompositions(named)


def trace_recurrent_layers() -> None:
    """Otherwise Dynamo leaves `nn.LSTM` and its kin out of the graph."""
    torch._dynamo.config.allow_rnn = True


def with_autograd(**options: Any) -> Callable[..., Any]:
    """A back end that hands the compilers in `options` functional graphs of ATen ops."""
    from torch._dynamo.backends.common import aot_autograd

    return aot_autograd(**options)


def partition(joint: Any, inputs: Any, **options: Any) -> tuple[Any, Any]:
    from torch._functorch.partitioners import min_cut_rematerialization_partition

    return min_cut_rematerialization_partition(joint, inputs, **options)


def lasting_inputs() -> set[int]:
    """The places of the parameters and buffers that the graph being compiled only reads."""
    context = torch._guards.TracingContext.try_get()
    facts = context and context.fw_metadata
    return {*facts.static_input_indices} - {*facts.mutated_inp_runtime_indices} if facts else set()


def boxed(function: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    """Marks a function as taking its arguments in one list, which it may empty."""
    vars(function)["_boxed_call"] = True
    return function


def formula_of(size: Any) -> Any:
    """Equal for symbolic sizes that always have the same value."""
    return size.node.expr


def example_of(value: Any) -> Any:
    """A symbolic number's value in the call being traced. None if that depends on data."""
    is_symbolic = isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)
    return value.node.hint if is_symbolic else value


def paths(tree: Any) -> list[Any]:
    """For each leaf, the keys that lead to it."""
    return [path for path, _ in _pytree.tree_leaves_with_path(tree)]
