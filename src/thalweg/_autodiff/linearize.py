"""Splits a graph into a forward graph that saves values, and a backward graph that uses them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress, islice
from typing import Any

from thalweg._autodiff.slices import Slices
from thalweg._autodiff.tape import Gradient, Tape, is_differentiable, or_zeros
from thalweg._core.context import entered
from thalweg._core.graph import Graph, writes_state
from thalweg._core.registry import Op, raw
from thalweg._core.tensor import SymbolicTensor, Tensor, spec_of


class _Backward(Graph):
    """Repeats constants and shape arithmetic. If saved, the compiler could not fold them."""

    def capture(self, tensor: Tensor) -> Tensor:
        is_forward = isinstance(tensor, SymbolicTensor) and tensor.graph is self.parent
        if is_forward and id(tensor) not in self._stand_ins:
            assert isinstance(tensor, SymbolicTensor)
            node = tensor.op
            on_integers = all(x.dtype.is_integer for x in (*node.inputs, *node.outputs))
            is_repeatable = node._op.kind != "host" and not node._op.stateful and on_integers
            if is_repeatable or node._op in (raw.Const, raw.Shape, raw.Size, raw.Rank):
                copies = self.execute(node._op, node.inputs, node._attrs)
                self._stand_ins[id(tensor)] = copies[tensor.value_index]
        return super().capture(tensor)

    def execute(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor]:
        # Saving a whole list on each trip of a loop, for its length, would take quadratic time.
        if op is raw.TensorListLength and getattr(inputs[0], "graph", None) is self.parent:
            return list(map(self.capture, self.parent.execute(op, inputs, attrs)))  # type: ignore[union-attr]
        return super().execute(op, inputs, attrs)


class Linearization:
    """The two graphs for the gradients of the inputs that `needs` marks.

    Attributes:
        forward: Takes the original's inputs. Gives its outputs, then the `saved` values.
        saved: The tensors of `forward` that `backward` uses, other than those in `passed`.
        connected: For each input, whether it gets a gradient.
    """

    def __init__(
        self,
        graph: Graph,
        needs: Sequence[bool],
        *,
        passed_from: int = 0,
        hoist_reads: bool = False,
        keep_slices: bool = False,
    ) -> None:
        """Inputs from position `passed_from` on reach `backward` directly, and are not saved."""
        forward = self.forward = Graph(f"{graph.name}_forward")
        inputs = [forward.add_parameter(spec_of(x)._replace(value=x._value)) for x in graph.inputs]
        tape = Tape()
        for tensor in compress(inputs, needs):
            tape.watch(tensor)
        with entered(forward, (tape,)):
            outputs = graph.replay(inputs)

        self.seeded = [is_differentiable(output) for output in outputs]
        targets = list(compress(outputs, self.seeded))
        backward = self.backward = _Backward(f"{graph.name}_backward", forward)
        with backward.as_default():
            seeds = [backward.add_parameter(spec_of(target)) for target in targets]
            gradients = tape.gradients(targets, seeds, inputs, keep_slices=keep_slices)
            # What a loop carries always needs a gradient, to carry backwards.
            for at in compress(range(passed_from), needs):
                (gradients[at],) = or_zeros([gradients[at]], [inputs[at]])
            backward.finish([part for g in gradients for part in _parts(g)])
        self._gradients = gradients
        self.connected = [g is not None for g in gradients]

        self.passed = {id(inputs[at]): at for at in range(passed_from, len(inputs))}
        own = [x for x in backward.captured if isinstance(x, SymbolicTensor) and x.graph is forward]
        self.reads = self._steady_reads(own) if hoist_reads else {}
        self.saved = [x for x in own if id(x) not in self.passed and id(x) not in self.reads]
        forward.finish([*outputs, *self.saved])

    def _steady_reads(self, tensors: Sequence[SymbolicTensor]) -> dict[int, int]:
        """Reads of variables that the graph never writes, with the positions of their handles."""
        writers = [node for node in self.forward.nodes if writes_state(node._op, node._attrs)]
        steady = self.passed.keys() - {id(x) for node in writers for x in node.inputs}
        reads = [x for x in tensors if x.op._op is raw.ReadVariableOp]
        handles = {id(x): id(x.op.inputs[0]) for x in reads}
        return {read: self.passed[handle] for read, handle in handles.items() if handle in steady}

    def pull_back(
        self,
        run: Callable[[Graph, list[Tensor]], Sequence[Tensor]],
        seeds: Sequence[Tensor],
        inputs: Sequence[Tensor],
        saved: Sequence[Tensor],
        reads: dict[int, Tensor] | None = None,
    ) -> list[Gradient]:
        """Runs `backward`, given a seed for each differentiable output."""
        values = {key: inputs[at] for key, at in self.passed.items()} | (reads or {})
        values |= dict(zip(map(id, self.saved), saved, strict=True))
        captured = [values.get(id(tensor), tensor) for tensor in self.backward.captured]
        outputs = iter(run(self.backward, [*seeds, *captured]))

        def rebuilt(like: Any) -> Any:
            parts = list(islice(outputs, len(_parts(like))))
            return Slices(*parts) if isinstance(like, Slices) else next(iter(parts), None)

        return list(map(rebuilt, self._gradients))


def _parts(gradient: Gradient | Slices) -> list[Tensor]:
    if isinstance(gradient, Slices):
        return gradient._components()
    return [] if gradient is None else [gradient]
