"""The variables, tables and queues of a loaded graph, which it refers to by name."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any

from thalweg._core.context import eagerly
from thalweg._core.dtypes import DType
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Tensor
from thalweg._formats.tensors import check_size
from thalweg._ops.handles import blank, least_sizes
from thalweg._ops.state import value_of
from thalweg._state.variables import Variable

MAX_VARIABLE_BYTES = 1 << 40


class Ref:
    """A version 1 variable on an edge. It is read when an op needs its value, and no sooner."""

    def __init__(self, handle: Tensor, *, is_snapshot: bool = False) -> None:
        self.handle = handle
        self.is_snapshot = is_snapshot

    def read(self) -> Tensor:
        return value_of(self.handle)


def as_tensor(value: Any) -> Any:
    return value.read() if isinstance(value, Ref) else value


class Resources:
    """
    Attributes:
        unset: The names of the variables that have no value yet, by the `id` of their handles.
    """

    def __init__(self) -> None:
        self.variables: dict[Hashable, Variable] = {}
        self.unset: dict[int, str] = {}
        self._others: dict[Hashable, Any] = {}

    def variable(self, key: Hashable, name: str, dtype: DType, shape: TensorShape) -> Tensor:
        if key not in self.variables:
            sizes = least_sizes(shape)
            check_size(sizes, dtype, f"The variable {name!r}", MAX_VARIABLE_BYTES)
            made = new_variable(blank(sizes, dtype), name, shape=shape)
            self.unset[id(made.handle)] = name
            # Another thread may have been quicker.
            if self.variables.setdefault(key, made) is not made:
                del self.unset[id(made.handle)]
        return self.variables[key].handle

    def mark_set(self, handle_ids: Iterable[int]) -> None:
        for key in handle_ids:
            self.unset.pop(key, None)

    def discard(self, handle: Tensor) -> None:
        """Frees a variable's name. It lasts as long as its handle."""
        self.variables = {key: x for key, x in self.variables.items() if x.handle is not handle}
        self.mark_set([id(handle)])

    def shared(self, key: Hashable, create: Callable[[], Any]) -> Any:
        """Threads that ask at the same time all get the one that was finished first."""
        if key not in self._others:
            with eagerly():
                self._others.setdefault(key, create())
        return self._others[key]


def new_variable(value: Tensor, name: str, **options: Any) -> Variable:
    """A variable with exactly this name, whatever is being traced and whatever scope is open."""
    with eagerly():
        variable = Variable(value, **options)
    variable._shared_name = name
    return variable
