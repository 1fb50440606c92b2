"""Says why a node cannot be compiled. The JIT would leave it to Python, which a library lacks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from thalweg._compiler.blocks import AnyStep, Step, reserve
from thalweg._compiler.preferences import Preferences
from thalweg._compiler.specialise import Specialiser
from thalweg._core import dtypes
from thalweg._core.errors import NotStatic, OpError, UnimplementedError, locate
from thalweg._core.graph import Graph, Node, Values, subgraphs
from thalweg._core.program import Program
from thalweg._core.registry import Op
from thalweg._core.sizes import Assumptions
from thalweg._core.symbolic import Symbol
from thalweg._core.tensor import Tensor, constant_value

# The compiler takes any symbolic size to be at least this.
_LEAST_CAPACITY = 2


def refusal(reason: str) -> UnimplementedError:
    return UnimplementedError(None, None, reason)


def _unfit(node: Node, reason: str) -> OpError:
    """A loaded node goes by the name that it has in its file."""
    source = node._source
    name = (source and source.node) or node.name
    error = refusal(f"the node {name!r} cannot be compiled ahead of time, since {reason}")
    locate(error, node.type, None if source is None or source.node else source)
    return error


class _Culprit(NamedTuple):
    node: Node
    # The node's op, or the part of it that failed.
    op: Op
    inputs: Sequence[Any]


class WholeSpecialiser(Specialiser):
    """Specialises all of a graph, or else blames the innermost node that stands in the way."""

    def __init__(self, device: Preferences) -> None:
        super().__init__(device, Assumptions(), lambda node: True)
        self._node: Node | None = None
        self._culprits: dict[Exception, _Culprit] = {}
        # For a list that can grow: the most that it holds, or a node that leaves that unknown.
        self._bounds: dict[Symbol, int] = {}
        self._growers: dict[Symbol, Node] = {}

    def replay(self, graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
        try:
            return graph.replay(inputs)
        except NotStatic as obstacle:
            culprit = self._culprits[obstacle]
            raise _unfit(culprit.node, self._reason(obstacle, culprit)) from None
        except OpError as error:
            if error._source is None and error in self._culprits:
                node = self._culprits[error].node
                locate(error, node.type, node._source)
            raise

    def fixed_capacities(self, program: Program) -> dict[Symbol, int]:
        """Only the finished program shows whether a list without a bound is needed at all."""
        for launch in program.launches:
            if launch.grows in self._growers:
                reason = (
                    "its list may grow without limit, and a library allocates nothing. Give the "
                    "TensorArray a constant size, or the loop a constant count."
                )
                raise _unfit(self._growers[launch.grows], reason)
        return dict.fromkeys(self.capacities.values(), _LEAST_CAPACITY) | self._bounds

    def append(self, step: AnyStep) -> None:
        if isinstance(step, Step) and step.op is reserve and self._node is not None:
            capacity, size = step.attrs["capacity"], constant_value(step.operands[0])
            if size is None:
                self._growers[capacity] = self._node
            else:
                self._bounds[capacity] = max(self._bounds.get(capacity, _LEAST_CAPACITY), int(size))
        super().append(step)

    def substitute(self, node: Node, values: Values) -> None:
        self._node = node

    def execute(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor]:
        node = self._node
        try:
            return super().execute(op, inputs, attrs)
        except (NotStatic, OpError) as error:
            if node is not None:
                self._culprits.setdefault(error, _Culprit(node, op, inputs))
            raise
        finally:
            self._node = node

    def _reason(self, obstacle: NotStatic, culprit: _Culprit) -> str:
        kinds = {x.dtype for x in culprit.inputs if isinstance(x, Tensor)}
        if not self.handles(culprit.op):
            return (
                "only Python runs it, as it does any op on text, tables or files, or whose shape "
                "depends on data. Move it out of the model, or compile the part after it."
            )
        if subgraphs(culprit.node._attrs):
            return "its results differ in shape from one trip or branch to another. Pad them."
        if obstacle.tensor is not None:
            return "a shape or an axis depends on the value of a tensor. Make that a constant."
        if dtypes.variant in kinds:
            return "the size of its list is not known. Give the TensorArray a constant size."
        if lacking := sorted(kind.name for kind in kinds if not self.supports(kind)):
            return f"a library cannot compute with {lacking[0]}. Move that out of the model."
        return "the shape of its result is not fixed. Pad it to a constant size."
