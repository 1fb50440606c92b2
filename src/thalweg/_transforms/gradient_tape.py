"""`tf.GradientTape`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from thalweg._autodiff.tape import Tape
from thalweg._core import nest
from thalweg._core.context import entered, state
from thalweg._core.tensor import Tensor
from thalweg._transforms.sources import (
    UnconnectedGradients,
    gradients_like,
    source_tensors,
    target_tensors,
    with_seeds,
)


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
        state.tapes = self._other_tapes()

    def _other_tapes(self) -> tuple[Tape, ...]:
        return tuple(tape for tape in state.tapes if tape is not self._tape)

    def watch(self, tensor: Any) -> None:
        for source in source_tensors(tensor):
            self._tape.watch(source)

    def watched_variables(self) -> tuple[Any, ...]:
        return tuple(self._tape.variables())

    @contextmanager
    def stop_recording(self) -> Iterator[None]:
        with entered(state.context, self._other_tapes()):
            yield

    def reset(self) -> None:
        self._tape.calls.clear()
        self._tape.tracked.clear()

    @contextmanager
    def _differentiating(self, target: Any) -> Iterator[list[Tensor]]:
        """Gives the target's tensors. Afterwards, a tape that is not persistent lets go of all."""
        if self._is_spent:
            raise RuntimeError(
                "A non-persistent GradientTape can only be used to compute one set of gradients. "
                "Make it with persistent=True."
            )
        # Reading a variable that is itself the target must be recorded.
        with entered(state.context, (*self._other_tapes(), self._tape)):
            targets = target_tensors(target)
        if not self._tape.is_persistent:
            self.__exit__()
        yield targets
        if not self._tape.is_persistent:
            self._is_spent = True
            self._tape.calls.clear()
            handles = [variable.handle for variable in self._tape.variables()]
            self._tape.tracked = {id(handle): handle for handle in handles}

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: UnconnectedGradients | str = UnconnectedGradients.NONE,
    ) -> Any:
        """The gradient of the sum of `target`, in the structure of `sources`."""
        unconnected = UnconnectedGradients(unconnected_gradients)
        with self._differentiating(target) as targets:
            seeds = with_seeds(targets, output_gradients)
            found = self._tape.gradients(targets, seeds, source_tensors(sources), keep_slices=True)
        return gradients_like(sources, found, unconnected)

    def jacobian(
        self,
        target: Any,
        sources: Any,
        unconnected_gradients: UnconnectedGradients | str = UnconnectedGradients.NONE,
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """For each source, the derivatives of the target's elements. The target's axes come first.

        >>> x = tf.Variable([1.0, 2.0])
        >>> with tf.GradientTape() as tape:
        ...     y = x * x
        >>> tape.jacobian(y, x).numpy().tolist()
        [[2.0, 0.0], [0.0, 4.0]]
        """
        options = unconnected_gradients, parallel_iterations, experimental_use_pfor
        return nest.pack_sequence_as(sources, self._jacobians(target, sources, 0, *options))

    def batch_jacobian(
        self,
        target: Any,
        source: Any,
        unconnected_gradients: UnconnectedGradients | str = UnconnectedGradients.NONE,
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """The Jacobian of each row of the target by the same row of the source.

        No row of the target may depend on another row of the source. Unconnected, it gives zeros.
        """
        shapes = target.shape.with_rank_at_least(2), source.shape.with_rank_at_least(2)
        if not shapes[0][:1].is_compatible_with(shapes[1][:1]):
            raise ValueError(f"The first dimensions of {shapes[0]} and {shapes[1]} must be equal.")
        UnconnectedGradients(unconnected_gradients)
        options = UnconnectedGradients.ZERO, parallel_iterations, experimental_use_pfor
        return self._jacobians(target, source, 1, *options)[0]

    def _jacobians(
        self, target: Any, sources: Any, batch_rank: int, unconnected: Any, at_once: Any, pfor: bool
    ) -> list[Tensor | None]:
        from thalweg._transforms.jacobian import jacobians

        if nest.is_nested(target):
            raise ValueError("A Jacobian's `target` must be one tensor, not a structure.")
        with self._differentiating(target) as (tensor,):
            return jacobians(
                self._tape,
                tensor,
                source_tensors(sources),
                batch_rank=batch_rank,
                wants_zeros=UnconnectedGradients(unconnected) is UnconnectedGradients.ZERO,
                at_once=at_once if pfor else 1,
            )
