"""Gives objects their stored tensors, once all of those are known to be sound and to fit."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from thalweg._checkpoints.object_graph import stored_tensor
from thalweg._core.context import eagerly
from thalweg._core.dtypes import DType, string, variant
from thalweg._core.errors import UnimplementedError, invalid
from thalweg._formats import bundle
from thalweg._ops.state import Storage
from thalweg._state.variables import Variable

VALUE = "VARIABLE_VALUE"
# A variable of this size lets go of its old value before the new one is read.
_LARGE_BYTES = 1 << 24


class Assignment(NamedTuple):
    target: Any
    keys: Mapping[str, str]


def has_state(value: Any) -> bool:
    return hasattr(value, "_restore_from_tensors")


def is_variable(value: Any) -> bool:
    return getattr(value, "_should_act_as_resource_variable", False)


def holder_of(value: Any) -> Any:
    """A Keras variable wraps a tf.Variable. That is None until the layer's build has ended."""
    return getattr(value, "_value", value) if is_variable(value) else value


def _check(reader: bundle.Reader, target: Any, keys: Mapping[str, str]) -> None:
    for key in keys.values():
        if reader.describe(key)[0] is variant:
            reason = (
                f"{key!r} in {reader.prefix} is TensorFlow's private record of an iterator or the "
                "like. Leave that object out of the Checkpoint to restore the others."
            )
            raise UnimplementedError(None, None, reason)
    expected: dict[str, DType] = getattr(target, "_stored_dtypes", {})
    for name, dtype in ({VALUE: target.dtype} if is_variable(target) else expected).items():
        if name not in keys:
            raise ValueError(
                f"{reader.prefix} has {sorted(keys.values())} in the place of a "
                f"{type(target).__name__}. Give the objects the names that they were saved under."
            )
        stored, shape = reader.describe(keys[name])
        place = f"{keys[name]!r} in {reader.prefix}"
        if stored is not dtype:
            raise invalid(f"{place} is {stored.name}, but is to be restored as {dtype.name}.")
        if is_variable(target) and not target.shape.is_compatible_with(shape):
            raise ValueError(
                f"Received incompatible tensor with shape {shape} when attempting to restore the "
                f"variable {target.name!r} with shape {target.shape}, from {place}."
            )


def _release(variable: Variable, shape: tuple[int, ...]) -> None:
    is_here = isinstance(variable._storage, Storage)
    if (
        is_here
        and variable.dtype is not string
        and math.prod(shape) * variable.dtype.size >= _LARGE_BYTES
    ):
        with variable._storage.lock:
            # Zeros that are never touched take no memory.
            variable._storage.array = np.zeros(shape, variable.dtype._numpy)


def assign_all(reader: bundle.Reader, assignments: Sequence[Assignment]) -> None:
    """The data is read twice, because holding it all between check and use would be a copy."""
    for target, keys in assignments:
        _check(reader, target, keys)
    for _, keys in assignments:
        for key in keys.values():
            reader.verify(key)
    # Variables come last, since other objects may still object to what they are given.
    with eagerly():
        for target, keys in sorted(assignments, key=lambda each: is_variable(each.target)):
            if isinstance(target, Variable):
                _release(target, reader.describe(keys[VALUE])[1])
            target._restore_from_tensors({name: stored_tensor(reader, keys[name]) for name in keys})
