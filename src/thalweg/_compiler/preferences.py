"""What the compiler asks of a device."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol

from thalweg._core.dtypes import DType
from thalweg._core.graph import Node
from thalweg._core.tensor import Spec, Tensor
from thalweg._core.tiles import Tiles


class Preferences(Protocol):
    # Whether host ops that have a decomposition are better left to NumPy.
    prefers_numpy: bool
    # Whether kernels run on thousands of threads, in groups.
    is_wide: bool
    vendor_ops: Mapping[str, Collection[str]]

    def supports(self, dtype: DType) -> bool: ...

    def panel_width(self, dtype: DType, columns: int) -> int: ...

    def representation(self, dtype: DType, rank: int) -> Tiles | None: ...

    def takes(self, op: str, buffers: Sequence[Spec], attrs: Mapping[str, Any]) -> bool: ...

    def rewrite(self, node: Node, value_of: Callable[[Tensor], Tensor]) -> Any: ...
