"""The Python objects that a loaded SavedModel is made of."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

from thalweg._core import nest
from thalweg._graphs.functions import LoadedFunction, Mismatch, described, matched
from thalweg._state.resources import TrackableResource
from thalweg._state.trackable import AutoTrackable, Trackable
from thalweg._tracing.function import ConcreteFunction, Function
from thalweg._tracing.specs import TensorSpec


class UserObject(AutoTrackable):
    """An object of a class that the file cannot hold. It has the attributes that were saved."""


class CallableUserObject(UserObject):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return vars(self)["__call__"](*args, **kwargs)


class RestoredResource(TrackableResource):
    """Its methods are functions from the file."""


class Signatures(Mapping[str, ConcreteFunction], Trackable):
    """The functions that a server offers, by name. It cannot be changed."""

    def __init__(self, functions: dict[str, Any]) -> None:
        self._functions = functions

    def __getitem__(self, name: str) -> ConcreteFunction:
        return self._functions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __len__(self) -> int:
        return len(self._functions)

    def __repr__(self) -> str:
        return f"_SignatureMap({self._functions})"

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return {} if save_type == "checkpoint" else dict(self._functions)


class RestoredFunction(Function):
    """A `tf.function` that has only the traces that were saved. They are decoded on first use."""

    def __init__(
        self, name: str, decode: Callable[[], tuple[Any, Any, list[LoadedFunction]]]
    ) -> None:
        self.__name__ = name
        self._decode = decode

    @cached_property
    def _parts(self) -> tuple[inspect.Signature, Any, list[LoadedFunction]]:
        return self._decode()

    @property
    def _signature(self) -> inspect.Signature:  # type: ignore[override]
        return self._parts[0]

    __signature__ = _signature

    @property
    def input_signature(self) -> Any:  # type: ignore[override]
        return self._parts[1]

    @property
    def concrete_functions(self) -> list[LoadedFunction]:
        return list(self._parts[2])

    def _list_all_concrete_functions(self) -> Any:
        return self.concrete_functions

    def _prepared(self, args: Any, kwargs: Any) -> tuple[LoadedFunction, list[Any]]:
        """A trace for exactly these values comes before one that takes them as tensors."""
        bound = self._signature.bind(*args, **kwargs)
        as_given = bound.args, bound.kwargs
        bound.apply_defaults()
        traces = sorted(self._parts[2], key=_generality)
        for converts in (False, True):
            for trace in traces:
                for given in ((bound.args, bound.kwargs), as_given):
                    try:
                        expected = trace.structured_input_signature
                        return trace, matched(expected, given, converts=converts)
                    except Mismatch:
                        continue
        options = "".join(f"\n  {trace.structured_input_signature}" for trace in traces)
        raise ValueError(
            f"Could not find matching concrete function to call loaded from the SavedModel. "
            f"{self.__name__} was given {described(as_given)}, "
            f"and was saved for:{options or ' nothing'}"
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        trace, tensors = self._prepared(args, kwargs)
        return trace._run(tensors)

    def get_concrete_function(self, *args: Any, **kwargs: Any) -> ConcreteFunction:
        if not args and not kwargs and self.input_signature is not None:
            args = self.input_signature
        return self._prepared(args, kwargs)[0]

    def pretty_printed_concrete_signatures(self, verbose: bool = True) -> str:
        return "\n\n".join(trace.pretty_printed_signature(verbose) for trace in self._parts[2])

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self

    def __deepcopy__(self, memo: Any) -> Function:
        return self


def _generality(trace: LoadedFunction) -> tuple[int, int]:
    """Of two traces that fit, the one that knows more of the shapes is taken."""
    leaves = nest.flatten(trace.structured_input_signature)
    shapes = [leaf.shape for leaf in leaves if isinstance(leaf, TensorSpec)]
    unknown_sizes = sum(list(shape).count(None) for shape in shapes if shape.rank is not None)
    return sum(shape.rank is None for shape in shapes), unknown_sizes
