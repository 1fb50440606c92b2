"""`tf.GradientTape`."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from thalweg._autodiff.tape import Tape, or_zeros
from thalweg._core import nest
from thalweg._core.context import entered, state
from thalweg._core.convert import convert
from thalweg._core.errors import NotBuiltError
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor


class UnconnectedGradients(enum.Enum):
    NONE = "none"
    ZERO = "zero"


def _as_source(value: Any) -> Tensor:
    if hasattr(value, "_should_act_as_resource_variable"):
        return value.handle
    if not isinstance(value, Tensor):
        raise ValueError(f"Expected a tf.Tensor or a tf.Variable, but got {value!r}.")
    return value


class GradientTape:
    """Records ops on watched tensors and trainable variables, to differentiate them.

    >>> x = tf.Variable(3.0)
    >>> with tf.GradientTape() as tape:
    ...     y = x * x
    >>> float(tape.gradient(y, x))
    6.0
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._tape = Tape(watches_variables=watch_accessed_variables, is_persistent=persistent)
        self._is_spent = False

    def __enter__(self) -> GradientTape:
        if self._tape in state.tapes:
            raise ValueError("This tape is already recording.")
        self._is_spent = False
        state.tapes += (self._tape,)
        return self

    def __exit__(self, *exception: Any) -> None:
        state.tapes = tuple(tape for tape in state.tapes if tape is not self._tape)

    def watch(self, tensor: Any) -> None:
        for value in nest.flatten(tensor):
            self._tape.watch(_as_source(value))

    def watched_variables(self) -> tuple[Any, ...]:
        return tuple(self._tape.variables())

    @contextmanager
    def stop_recording(self) -> Iterator[None]:
        with entered(state.context, tuple(t for t in state.tapes if t is not self._tape)):
            yield

    def reset(self) -> None:
        self._tape.calls.clear()
        self._tape.tracked.clear()

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: UnconnectedGradients | str = UnconnectedGradients.NONE,
    ) -> Any:
        """The gradient of the sum of `target`, in the structure of `sources`."""
        wants_zeros = UnconnectedGradients(unconnected_gradients) is UnconnectedGradients.ZERO
        if self._is_spent:
            raise RuntimeError(
                "A non-persistent GradientTape can only be used to compute one set of gradients. "
                "Make it with persistent=True."
            )
        if target is None:
            raise TypeError("`target` must be a tensor or a structure of tensors, but is None.")
        if not self._tape.is_persistent:
            self.__exit__()
        with entered(state.context, tuple({*state.tapes, self._tape})):
            targets = [convert(value) for value in nest.flatten(target)]
        given = (
            [None] * len(targets) if output_gradients is None else nest.flatten(output_gradients)
        )
        if len(given) != len(targets):
            raise ValueError(f"{len(targets)} targets need as many output_gradients: {len(given)}.")
        seeds = [
            raw.OnesLike(tensor) if seed is None else convert(seed, tensor.dtype)
            for tensor, seed in zip(targets, given, strict=True)
        ]
        flat_sources = [_as_source(value) for value in nest.flatten(sources)]
        gradients = self._tape.gradients(targets, seeds, flat_sources)
        if not self._tape.is_persistent:
            self._is_spent = True
            self._tape.calls.clear()
            handles = [variable.handle for variable in self._tape.variables()]
            self._tape.tracked = {id(handle): handle for handle in handles}
        if wants_zeros:
            gradients = list(or_zeros(gradients, flat_sources))
        return nest.pack_sequence_as(sources, gradients)

    def jacobian(self, *args: Any, **kwargs: Any) -> Any:
        raise NotBuiltError("tf.GradientTape.jacobian")

    def batch_jacobian(self, *args: Any, **kwargs: Any) -> Any:
        raise NotBuiltError("tf.GradientTape.batch_jacobian")
