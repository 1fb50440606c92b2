"""Forward-mode differentiation."""

from __future__ import annotations

import weakref
from typing import Any

from thalweg._autodiff.slices import dense
from thalweg._autodiff.tape import Tape, input_gradients, is_differentiable
from thalweg._core import dtypes, nest
from thalweg._core.context import entered, state
from thalweg._core.convert import convert
from thalweg._core.registry import Call, raw
from thalweg._core.tensor import Tensor
from thalweg._ops.elementwise import shape_of
from thalweg._ops.state import value_of
from thalweg._transforms.sources import UnconnectedGradients, gradients_like, source_tensors


def _any_gradient(tensor: Tensor) -> Tensor:
    """A rule that scales or takes logarithms for accuracy is not smooth at zero, so this is one."""
    return raw.ZerosLike(tensor) if tensor.dtype is dtypes.variant else raw.OnesLike(tensor)


class _Tangents(Tape):
    """Gives each call's results their tangents as it is made, and keeps no call.

    No op has a rule for this. A gradient rule is linear in the results' gradients, so the gradient
    of the rule itself, which is its transpose, takes the inputs' tangents to the results'.
    """

    is_forward = True

    def __init__(self) -> None:
        super().__init__()
        # A missing gradient is kept in a tangent's place: it is an error only if it is asked for.
        self._tangents: dict[int, tuple[weakref.ref[Tensor], Tensor | LookupError]] = {}

    def put(self, tensor: Tensor, tangent: Tensor | LookupError) -> None:
        """The tangent lives no longer than its tensor."""
        key, owner = id(tensor), weakref.ref(self)

        def forget(_: Any) -> None:
            if (tangents := owner()) is not None:
                tangents._tangents.pop(key, None)

        self._tangents[key] = weakref.ref(tensor, forget), tangent

    def get(self, value: Any) -> Tensor | None:
        tangent = self._tangents[id(value)][1] if self.tracks(value) else None
        if isinstance(tangent, LookupError):
            raise tangent
        return tangent

    def tracks(self, value: Any) -> bool:
        return id(value) in self._tangents

    def record(self, call: Call) -> None:
        outputs = list(filter(is_differentiable, call.outputs))
        if not call.op.is_differentiable or not outputs or not any(map(self.tracks, call.inputs)):
            return
        found: list[Any]
        try:
            found = self._pushed_forward(call, outputs)
        except LookupError as error:
            found = [error] * len(outputs)
        for output, tangent in zip(outputs, found, strict=True):
            if tangent is not None:
                self.put(output, tangent)

    def _pushed_forward(self, call: Call, outputs: list[Tensor]) -> list[Tensor | None]:
        # Recorders further out see this work, and so can differentiate a tangent again.
        outer, rule = state.tapes[: state.tapes.index(self)], Tape()
        with entered(state.context):
            stand_ins = {id(output): _any_gradient(output) for output in outputs}
        for stand_in in stand_ins.values():
            rule.watch(stand_in)
        with entered(state.context, (*outer, rule)):
            found = input_gradients(call, [stand_ins.get(id(output)) for output in call.outputs])
            pairs = zip(call.inputs, found, strict=False)
            moving = [(x, g) for x, g in pairs if g is not None and self.tracks(x)]
            gradients = [dense(g() if callable(g) else g) for _, g in moving]
        with entered(state.context, outer):
            tangents = [self.get(x) for x, _ in moving]
            return rule.gradients(gradients, tangents, list(stand_ins.values()))


class ForwardAccumulator:
    """Computes derivatives along `tangents` together with the values, in constant memory.

    >>> x = tf.constant([1.0, 2.0])
    >>> with tf.autodiff.ForwardAccumulator(x, tf.constant([1.0, 0.5])) as accumulator:
    ...     y = x * x
    >>> accumulator.jvp(y).numpy().tolist()
    [2.0, 2.0]
    """

    def __init__(self, primals: Any, tangents: Any) -> None:
        nest.assert_same_structure(primals, tangents, check_types=False)
        self._tangents = _Tangents()
        for primal, given in zip(source_tensors(primals), nest.flatten(tangents), strict=True):
            if self._tangents.tracks(primal):
                raise ValueError("A tensor is among `primals` twice. Add its tangents instead.")
            value = value_of(primal) if primal.dtype is dtypes.resource else primal
            if is_differentiable(primal):
                tangent = raw.BroadcastTo(convert(given, value.dtype), shape_of(value))
                self._tangents.put(primal, tangent)

    def __enter__(self) -> ForwardAccumulator:
        if self._tangents in state.tapes:
            raise ValueError("This accumulator is already recording.")
        state.tapes += (self._tangents,)
        return self

    def __exit__(self, *exception: Any) -> None:
        state.tapes = tuple(tape for tape in state.tapes if tape is not self._tangents)

    def jvp(
        self,
        primals: Any,
        unconnected_gradients: UnconnectedGradients | str = UnconnectedGradients.NONE,
    ) -> Any:
        """The tangents of tensors that were computed inside the block."""
        found = list(map(self._tangents.get, source_tensors(primals)))
        return gradients_like(primals, found, UnconnectedGradients(unconnected_gradients))
