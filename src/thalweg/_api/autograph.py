"""`tf.autograph`."""

from __future__ import annotations

import functools
from typing import Any

from thalweg._api.exports import export
from thalweg._core.errors import refuse
from thalweg._tracing.control_flow import LoopOptions


def _check_options(function: str, entity: Any, recursive: bool, features: Any) -> None:
    refuse(function, recursive=not recursive, experimental_optional_features=features)
    if not callable(entity):
        raise ValueError(f"{function} converts functions, but got {entity!r}.")


@export("autograph.to_graph")
def to_graph(
    entity: Any, recursive: bool = True, experimental_optional_features: Any = None
) -> Any:
    """A function that does the same, but whose control flow may depend on traced tensors."""
    from thalweg._tracing.autograph.conversion import converted

    _check_options("tf.autograph.to_graph", entity, recursive, experimental_optional_features)
    return converted(entity)


@export("autograph.to_code")
def to_code(entity: Any, recursive: bool = True, experimental_optional_features: Any = None) -> str:
    """The source of what `to_graph` gives."""
    from thalweg._tracing.autograph.conversion import converted_source

    _check_options("tf.autograph.to_code", entity, recursive, experimental_optional_features)
    return converted_source(getattr(entity, "__func__", entity))


@export("autograph.set_verbosity")
def set_verbosity(level: int, alsologtostdout: bool = False) -> None:
    """AutoGraph keeps no log, so only silence can be asked for. `to_code` shows what it does."""
    refuse("tf.autograph.set_verbosity", level=level > 0, alsologtostdout=alsologtostdout)


@export("autograph.trace")
def trace(*args: Any) -> None:
    """Prints while the function is traced, and not when it runs."""
    print(*args)


@export("autograph.experimental.do_not_convert")
def do_not_convert(func: Any = None) -> Any:
    """Decorates a function that AutoGraph must leave as it is."""
    if func is None:
        return do_not_convert

    # AutoGraph converts no function of this package, and so never sees the call inside.
    @functools.wraps(func)
    def unconverted(*args: Any, **kwargs: Any) -> Any:
        return func(*args, **kwargs)

    return unconverted


@export("autograph.experimental.set_loop_options")
def set_loop_options(
    parallel_iterations: Any = None,
    swap_memory: Any = None,
    maximum_iterations: Any = None,
    shape_invariants: Any = (),
) -> Any:
    """Call this in a loop's body to pass `tf.while_loop` its options."""
    return LoopOptions(maximum_iterations, shape_invariants)
