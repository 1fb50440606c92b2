"""What a `tf.function` tells its user: the signature of a trace, and why it keeps tracing."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from inspect import BoundArguments
from typing import Any, NamedTuple

from thalweg._core import nest
from thalweg._core.tensor import Tensor
from thalweg._tracing.specs import TensorSpec, as_type_spec
from thalweg._tracing.trace_keys import Arguments
from thalweg._tracing.trace_type import TraceType

_TRACES_BEFORE_WARNING = 5


def _type_text(value: Any) -> str:
    if isinstance(value, TraceType):
        return repr(value)
    if isinstance(value, Mapping):
        return f"Dict[{', '.join(f'[{k!r}, {_type_text(v)}]' for k, v in value.items())}]"
    if nest.is_nested(value):
        kind = type(value).__name__
        name = kind.capitalize() if type(value) in (list, tuple) else kind
        return f"{name}[{', '.join(map(_type_text, nest.children(value)))}]"
    return "None" if value is None else f"Literal[{value!r}]"


class Parameter(NamedTuple):
    name: str
    kind: Any
    optional: bool
    type_constraint: Any


class FunctionType:
    """The types of a trace's parameters, of its result, and of the tensors that it captures."""

    def __init__(self, inputs: BoundArguments, outputs: Any, captured: Sequence[Tensor]) -> None:
        self.parameters: dict[str, Parameter] = {}
        for name, value in inputs.arguments.items():
            given = inputs.signature.parameters[name]
            self.parameters[name] = Parameter(
                name, given.kind, given.default is not given.empty, value
            )
        self.output = nest.map_structure(lambda x: x if x is None else as_type_spec(x), outputs)
        self.captures = {id(tensor): TensorSpec.from_tensor(tensor) for tensor in captured}

    def __str__(self) -> str:
        sections = {
            "Input Parameters": [
                f"{each.name} ({each.kind.name}): {_type_text(each.type_constraint)}"
                for each in self.parameters.values()
            ],
            "Output Type": [_type_text(self.output)],
            "Captures": [f"{key}: {spec}" for key, spec in self.captures.items()] or ["None"],
        }
        return "\n".join("\n  ".join([f"{title}:", *lines]) for title, lines in sections.items())

    def __repr__(self) -> str:
        parameters = self.parameters.values()
        typed = ", ".join(f"{p.name}: {_type_text(p.type_constraint)}" for p in parameters)
        return f"({typed}) -> {_type_text(self.output)}"


def _changes(path: str, old: Any, new: Any) -> Iterator[str]:
    """Each part of an argument that differs between two traces, with a remedy."""
    if nest.is_nested(old) and nest.is_nested(new) and nest.outline(old) == nest.outline(new):
        keys = sorted(old) if isinstance(old, Mapping) else range(len(nest.children(old)))
        for key, *pair in zip(keys, nest.children(old), nest.children(new), strict=True):
            yield from _changes(f"{path}[{key!r}]", *pair)
    elif isinstance(old, TraceType) and isinstance(new, TraceType):
        if old != new:
            yield (
                f"`{path}` changed from {old} to {new}. If its shape varies, pass "
                "reduce_retracing=True, or an input_signature with None for those dimensions."
            )
    elif Arguments(old).key != Arguments(new).key:
        yield (
            f"`{path}` changed from {reprlib.repr(old)} to {reprlib.repr(new)}. Each Python value "
            "or object gets a trace of its own, so pass a tensor instead."
        )


class Retraces:
    """Warns, once, when calls have made one function trace again and again."""

    def __init__(self) -> None:
        self._count = 0
        self._previous: dict[str, Any] = {}

    def note(self, function_name: str, inputs: BoundArguments) -> None:
        if self._count >= _TRACES_BEFORE_WARNING:
            return
        previous, self._previous = self._previous, inputs.arguments
        changes = [
            change
            for name, value in inputs.arguments.items()
            for change in _changes(name, previous.get(name, ()), value)
        ]
        self._count += bool(changes)
        if self._count == _TRACES_BEFORE_WARNING:
            import logging

            logging.getLogger("tensorflow").warning(
                "The tf.function %s has been traced %d times, and retracing is slow. %s",
                function_name,
                self._count,
                " ".join(changes),
            )
