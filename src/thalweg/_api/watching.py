"""Watching every op that a thread runs, for values that are not finite and for its device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from thalweg._api.exports import export
from thalweg._core.context import Context, eagerly, state
from thalweg._core.errors import invalid, locate
from thalweg._core.graph import subgraphs
from thalweg._core.registry import Op, apply
from thalweg._core.source import user_source
from thalweg._core.tensor import CPU_NAME, Tensor

# These only pass values on, such as the infinity in a mask.
_MOVING = frozenset(
    """BroadcastTo ConcatV2 Const ExpandDims Fill Identity Pack Reshape SelectV2 Slice Split SplitV
    Squeeze StopGradient StridedSlice Transpose Unpack""".split()
)


def _check_finite(op: Op, inputs: Sequence[Any], outputs: list[Tensor]) -> None:
    for position, output in enumerate(outputs):
        values = np.asarray(output) if output.dtype.is_floating else np.zeros(())
        if np.isfinite(values).all():
            continue
        shapes = ", ".join(str(x.shape) for x in inputs if isinstance(x, Tensor))
        error = invalid(
            f"Detected Infinity or NaN in output {position}, of shape {output.shape}: "
            f"{np.isinf(values).sum()} infinite and {np.isnan(values).sum()} NaN elements. "
            f"The inputs have the shapes {shapes}."
        )
        locate(error, op.name, state.source or user_source())
        raise error


@dataclass
class _Watching(Context):
    """Runs ops one at a time, those of traced functions too, so nothing is compiled together."""

    checks_numerics: bool = False
    logs_placement: bool = False
    is_eager = True

    def execute(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor]:
        if op.kind == "host" and subgraphs(attrs):
            return _usual_context().execute(op, inputs, attrs)
        # The parts of a composite are its own business.
        with eagerly():
            outputs = apply(op, inputs, attrs)
        if self.logs_placement:
            where = next((getattr(x, "device", "") for x in outputs), CPU_NAME)
            print(f"Executing op {op.name} in device {where}")
        if self.checks_numerics and op.name not in _MOVING:
            _check_finite(op, inputs, outputs)
        return outputs


def _usual_context() -> Context:
    with eagerly():
        return state.context


def _current() -> _Watching:
    return state.context if isinstance(state.context, _Watching) else _Watching()


def _watch(**changes: bool) -> None:
    if not state.context.is_eager:
        raise RuntimeError("Switch this on or off outside of any tf.function.")
    watching = replace(_current(), **changes)
    state.context = _usual_context() if watching == _Watching() else watching


@export("debugging.enable_check_numerics")
def enable_check_numerics(stack_height_limit: int = 30, path_length_limit: int = 50) -> None:
    """The error shows one line of the program, so the limits on its stack are never reached."""
    _watch(checks_numerics=True)


@export("debugging.disable_check_numerics")
def disable_check_numerics() -> None:
    _watch(checks_numerics=False)


@export("debugging.set_log_device_placement")
def set_log_device_placement(enabled: bool) -> None:
    _watch(logs_placement=bool(enabled))


@export("debugging.get_log_device_placement")
def get_log_device_placement() -> bool:
    return _current().logs_placement


@export("debugging.is_traceback_filtering_enabled")
def is_traceback_filtering_enabled() -> bool:
    return False


@export("debugging.disable_traceback_filtering")
def disable_traceback_filtering() -> None:
    """Tracebacks are never filtered."""
