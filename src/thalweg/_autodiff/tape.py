"""Records ops, and runs their gradients in reverse."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from thalweg._autodiff.slices import SLICE_RULES, Slices, dense, summed
from thalweg._core import dtypes
from thalweg._core.context import attributed_to, entered, state
from thalweg._core.errors import NotStatic
from thalweg._core.inference import results
from thalweg._core.registry import Call, raw
from thalweg._core.tensor import EagerTensor, Spec, SymbolicTensor, Tensor, spec_of, unwrap
from thalweg._ops.state import value_of

Gradient = Tensor | None


def is_differentiable(tensor: Tensor) -> bool:
    spec: Spec | None = spec_of(tensor)
    while spec is not None and not spec.dtype.is_numpy_compatible:
        spec = spec.content
    return spec is not None and spec.dtype in dtypes.INEXACT


def zero_gradient(tensor: Tensor) -> Tensor:
    return raw.ZerosLike(value_of(tensor) if tensor.dtype is dtypes.resource else tensor)


def or_zeros(gradients: Sequence[Gradient], tensors: Sequence[Tensor]) -> list[Tensor]:
    pairs = zip(gradients, tensors, strict=True)
    return [zero_gradient(tensor) if g is None else g for g, tensor in pairs]


class Tape:
    """The calls that depend on watched tensors. A variable is watched through its handle."""

    # A forward-mode recorder differentiates each call at once.
    is_forward = False

    def __init__(self, *, watches_variables: bool = False, is_persistent: bool = False) -> None:
        self.watches_variables = watches_variables
        self.is_persistent = is_persistent
        self.calls: list[Call] = []
        # Holding each tensor keeps its id from being reused.
        self.tracked: dict[int, Tensor] = {}

    def watch(self, tensor: Tensor) -> None:
        if is_differentiable(tensor):
            self.tracked[id(tensor)] = tensor

    def tracks(self, value: Any) -> bool:
        is_handle = isinstance(value, EagerTensor) and value.dtype is dtypes.resource
        if is_handle and self.watches_variables and unwrap(value).trainable:
            self.watch(value)
        return id(value) in self.tracked

    def variables(self) -> list[Any]:
        handles = [t for t in self.tracked.values() if t.dtype is dtypes.resource]
        owners = [unwrap(t).variable() for t in handles if isinstance(t, EagerTensor)]
        return [owner for owner in owners if owner is not None]

    def record(self, call: Call) -> None:
        # Every input is asked about, since that is what watches a variable.
        if call.op.is_differentiable and sum(map(self.tracks, call.inputs)):
            outputs = list(filter(is_differentiable, call.outputs))
            if outputs:
                self.calls.append(call)
                self.tracked.update((id(output), output) for output in outputs)

    def gradients(
        self,
        targets: Sequence[Tensor],
        seeds: Sequence[Gradient],
        sources: Sequence[Tensor],
        *,
        keep_slices: bool = False,
        stops: Collection[int] = (),
    ) -> list[Any]:
        """The gradient of each source, or None where no target depends on it.

        Args:
            keep_slices: Gradients may be `Slices`.
            stops: The ids of tensors that count as constants.
        """
        kept = {id(source) for source in sources if id(source) in self.tracked}
        wanted = set(kept)
        calls = []
        for call in self.calls:
            if not wanted.isdisjoint(map(id, call.inputs)):
                wanted.update(id(output) for output in call.outputs if id(output) in self.tracked)
                calls.append(call)
        parts: dict[int, list[Tensor | Slices]] = defaultdict(list)
        for target, seed in zip(targets, seeds, strict=True):
            if seed is not None and id(target) in wanted:
                parts[id(target)].append(seed)

        def total(tensor: Tensor) -> Any:
            if id(tensor) not in parts:
                return None
            gradient = summed(parts.pop(id(tensor)))
            if id(tensor) in kept:
                parts[id(tensor)] = [gradient]
            return gradient

        for call in reversed(calls):
            upstream = [None if id(output) in stops else total(output) for output in call.outputs]
            if all(g is None for g in upstream):
                continue
            with attributed_to(_source_of(call)):
                found = input_gradients(call, upstream, keep_slices=keep_slices)
                for tensor, g in zip(call.inputs, found, strict=False):
                    if g is not None and id(tensor) in wanted:
                        parts[id(tensor)].append(_shaped(g() if callable(g) else g, tensor))
        totals = map(total, sources)
        return list(totals if keep_slices else map(_shaped, map(dense, totals), sources))


class VariableWatcher(Tape):
    """Notes the trainable variables that are used, and records nothing."""

    def __init__(self) -> None:
        super().__init__(watches_variables=True)

    def tracks(self, value: Any) -> bool:
        super().tracks(value)
        return False


def _source_of(call: Call) -> Any:
    output = call.output
    return output.op._source if isinstance(output, SymbolicTensor) and output._node else None


def _shaped(gradient: Any, tensor: Tensor) -> Any:
    """A gradient has its tensor's shape, even where its ops could not tell."""
    if isinstance(gradient, SymbolicTensor):
        is_variable = tensor.dtype is dtypes.resource and tensor._content is not None
        gradient.set_shape(tensor._content.dims if is_variable else tensor._dims)  # type: ignore[union-attr]
    return gradient


def input_gradients(call: Call, upstream: list[Any], *, keep_slices: bool = False) -> Sequence[Any]:
    """For each input a gradient, None, or a function that computes the gradient."""
    op = call.op
    try:
        if (
            keep_slices
            and op.name in SLICE_RULES
            and (rows := SLICE_RULES[op.name](call, *upstream))
        ):
            return [rows]
        upstream = list(map(_shaped, map(dense, upstream), call.outputs))
        if op.gradient_rule is not None:
            return list(op.gradient_rule(call, *upstream))
        if op.kind != "composite":
            raise LookupError(f"No gradient is defined for the op {op.name}. Use tf.stop_gradient.")
        return _composite_gradients(call, upstream)
    except NotStatic:
        raise ValueError(
            f"The gradient of {op.name} needs the ranks of its inputs, and any axes, while it is "
            "traced. Use tf.ensure_shape, or give the function a fuller input_signature."
        ) from None


def _composite_gradients(call: Call, upstream: list[Gradient]) -> list[Gradient]:
    """Runs the composite again under a tape of its own. The compiler removes the repeat."""
    op, tape = call.op, Tape()
    # Separate copies keep the gradients apart when one tensor is passed twice.
    inputs = [
        raw.Identity(x) if isinstance(x, Tensor) and is_differentiable(x) else x
        for x in op.resolve(call.inputs)
    ]
    for value in inputs:
        if isinstance(value, Tensor):
            tape.watch(value)
    with entered(state.context, (*state.tapes, tape)):
        outputs = results(op, op.function(*op.group(inputs), **call.attrs))
    return tape.gradients(outputs, upstream, inputs)
