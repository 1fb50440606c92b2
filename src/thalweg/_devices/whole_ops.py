"""A device that compiles nothing, and has kernels of its own for some of TensorFlow's ops."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from thalweg._core.dtypes import DType
from thalweg._core.graph import Graph
from thalweg._core.registry import Op
from thalweg._core.tensor import Tensor
from thalweg._devices.interface import Compiled, Device

# Takes the logical device, and the op's inputs.
WholeOp = Callable[[Any, Sequence[Any]], list[Tensor]]


class WholeOpDevice(Device):
    def supports(self, dtype: DType) -> bool:
        return False

    def compile(self, kernel: Any) -> Compiled:
        raise AssertionError("It supports no dtype, so no kernel is made for it.")

    @abstractmethod
    def kernel_for(
        self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]
    ) -> WholeOp | None: ...

    @abstractmethod
    def optimised(self, graph: Graph, name: str) -> Graph:
        """The graph itself, or one whose parameters are its inputs. `name` is the device's."""
