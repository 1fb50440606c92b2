"""Keeps the forms that the compiler asks for, such as packed weights, from one call to the next.

A form lasts as long as the arrays that it was made from. An array that is shared is never written
again, so a write to a variable gives it a new array, and drops the old one's forms. A large
variable that is read only as a packed matrix gives up its plain array, until that is asked for.
"""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from thalweg._compiler.blocks import identity_of
from thalweg._compiler.forms import pack, unpack
from thalweg._compiler.steady import Form
from thalweg._core.inference import run_reference
from thalweg._core.registry import raw
from thalweg._core.settings import counters
from thalweg._core.tensor import Array, Tensor, dims
from thalweg._ops.state import Storage, Stowed
from thalweg._runtime import profiler

# How many calls show whether an input lasts.
_PATIENCE = 8
_MIN_STOWED_BYTES = 1 << 18


class _Made:
    def __init__(self, array: Array) -> None:
        self.array: Array | None = array

    def depend_on(self, sources: Sequence[Array | Stowed]) -> None:
        itself = weakref.ref(self)

        def drop(_: object) -> None:
            if (made := itself()) is not None:
                made.array = None

        self._watches = [weakref.ref(source, drop) for source in sources]


# Functions that want the same form of the same arrays share it.
_made: weakref.WeakValueDictionary[Hashable, _Made] = weakref.WeakValueDictionary()


def _recipe(form: Form) -> Hashable:
    numbers = {id(tensor): at for at, tensor in enumerate(form.sources)}

    def name(value: Any) -> Hashable:
        if not isinstance(value, Tensor):
            return (value,)
        return numbers.get(id(value), identity_of(value))

    lines = []
    for step in form.steps:
        lines.append((step.op, *map(name, step.inputs), *sorted(step.attrs.items())))
        numbers[id(step.outputs[0])] = len(numbers)
    return tuple(lines)


def compute(form: Form, sources: Sequence[Array | Stowed]) -> Array:
    plain = [x.restore() if isinstance(x, Stowed) else x for x in sources]
    values = dict(zip(map(id, form.sources), plain, strict=True))
    for step in form.steps:
        arrays = [values.get(id(x), x._value) if isinstance(x, Tensor) else x for x in step.inputs]
        (output,) = step.outputs
        values[id(output)] = run_reference(step.op, arrays, step.attrs, output.dtype)
    return values[id(form.tensor)]


def _is_rearrangement(form: Form) -> bool:
    return all(step.op in (raw.Reshape, raw.Transpose, pack) for step in form.steps)


def _restore(form: Form, made: _Made) -> Array:
    """The source of a rearrangement."""
    counters["conversions"] += 1
    array: Any = made.array
    for step in reversed(form.steps):
        shape = dims(step.inputs[0])
        if step.op is pack:
            array = unpack.function(array, axis=step.attrs["axis"], columns=shape[-1])
        elif step.op is raw.Transpose:
            array = array.transpose(np.argsort(np.mod(step.inputs[1], len(shape))))
        array = array.reshape(shape)
    return array.copy()


def _stow(storage: Storage, form: Form, made: _Made) -> None:
    array = storage.held
    is_large = isinstance(array, np.ndarray) and array.nbytes >= _MIN_STOWED_BYTES
    if is_large and storage.may_stow and _is_rearrangement(form):
        storage.held = Stowed(array.shape, partial(_restore, form, made))


class Forms:
    """The forms that one cluster takes after its own arguments.

    Args:
        watched: The places of arguments that would have a form too, if they were known to last.
    """

    def __init__(
        self, forms: Sequence[Form], parameters: Sequence[Tensor], watched: Sequence[int]
    ) -> None:
        places = {id(parameter): at for at, parameter in enumerate(parameters)}
        self._forms = [
            (form, _recipe(form), [places[id(x)] for x in form.sources]) for form in forms
        ]
        self.places = {at for *_, own in self._forms for at in own}
        self._in_use: list[_Made] = []
        self._watched: dict[int, Callable[[], Any]] = dict.fromkeys(watched, lambda: None)
        self._calls = 0
        self._changes: Counter[int] = Counter()
        self._repeats: Counter[int] = Counter()
        # Arguments that turned out to be steady, or not to be, against what was compiled.
        self.surprises: dict[int, bool] = {}

    def observe(self, arguments: Sequence[Array]) -> None:
        self._calls += 1
        for at, previous in self._watched.items():
            self._repeats[at] = self._repeats[at] + 1 if previous() is arguments[at] else 0
            self._watched[at] = weakref.ref(arguments[at])
            if self._repeats[at] >= _PATIENCE:
                self.surprises[at] = True

    def make(
        self, arguments: list[Any], copy: Callable[[Array], Array], spare: Mapping[int, Storage]
    ) -> list[Array]:
        """
        Args:
            copy: Puts an array in the device's memory.
            spare: By place, the variables that the cluster reads only through forms. Each that
                is stowed is replaced in `arguments` at once, so the next form can have its memory.
        """
        made, arrays, changed = [], [], set[int]()
        for form, recipe, places in self._forms:
            sources = [arguments[at] for at in places]
            each = _made.get((recipe, *map(id, sources)))
            array = None if each is None else each.array
            if each is None or array is None:
                counters["conversions"] += 1
                changed.update(places)
                with profiler.timed("host", "converting to the device's form"):
                    array = copy(compute(form, sources))
                each = _Made(array)
                if len(places) == 1 and places[0] in spare:
                    _stow(spare[places[0]], form, each)
                    sources[0] = arguments[places[0]] = spare[places[0]].held
                constants = [x._value for step in form.steps for x in step.operands]
                each.depend_on(sources + [x for x in constants if x is not None])
                _made[recipe, *map(id, sources)] = each
            made.append(each)
            arrays.append(array)
        self._in_use = made
        self._changes.update(changed)
        for at in changed:
            if self._changes[at] >= max(_PATIENCE, self._calls / 4):
                self.surprises[at] = False
        return arrays
