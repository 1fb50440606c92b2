"""Keeps the forms that the compiler asks for, such as packed weights, from one call to the next.

A form lasts as long as the arrays that it was made from. An array that is shared is never written
again, so a write to a variable gives it a new array, and drops the old one's forms.
"""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from thalweg._compiler.blocks import identity_of
from thalweg._compiler.steady import Form
from thalweg._core.inference import run_reference
from thalweg._core.settings import counters
from thalweg._core.tensor import Array, Tensor
from thalweg._runtime import profiler

# How many calls show whether an input lasts.
_PATIENCE = 8


class _Made:
    def __init__(self, array: Array, sources: Sequence[Array]) -> None:
        self.array: Array | None = array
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


def _compute(form: Form, sources: Sequence[Array]) -> Array:
    values = dict(zip(map(id, form.sources), sources, strict=True))
    for step in form.steps:
        arrays = [values.get(id(x), x._value) if isinstance(x, Tensor) else x for x in step.inputs]
        (output,) = step.outputs
        values[id(output)] = run_reference(step.op, arrays, step.attrs, output.dtype)
    return values[id(form.tensor)]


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

    def make(self, arguments: Sequence[Array], copy: Callable[[Array], Array]) -> list[Array]:
        """`copy` puts an array in the device's memory."""
        made, arrays, changed = [], [], set[int]()
        for form, recipe, places in self._forms:
            sources = [arguments[at] for at in places]
            key = recipe, *map(id, sources)
            each = _made.get(key)
            array = None if each is None else each.array
            if each is None or array is None:
                counters["conversions"] += 1
                changed.update(places)
                with profiler.timed("host", "converting to the device's form"):
                    array = copy(_compute(form, sources))
                constants = [x._value for step in form.steps for x in step.operands]
                each = _made[key] = _Made(array, sources + [x for x in constants if x is not None])
            made.append(each)
            arrays.append(array)
        self._in_use = made
        self._changes.update(changed)
        for at in changed:
            if self._changes[at] >= max(_PATIENCE, self._calls / 4):
                self.surprises[at] = False
        return arrays
