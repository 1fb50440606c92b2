"""What a dataset is when it runs: a recipe for an iterator over flat elements.

An element that could not be made travels down the pipeline as its `OpError`. That keeps its place,
so that zipped datasets stay aligned, and lets iteration go on after it.
"""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from thalweg._core.dtypes import variant
from thalweg._core.errors import OpError, invalid
from thalweg._core.registry import Op, Rule
from thalweg._core.tensor import Tensor, unwrap, wrap

AUTOTUNE = -1
INFINITE_CARDINALITY = -1
UNKNOWN_CARDINALITY = -2

# The eager tensors that an element is made of.
Element: TypeAlias = Sequence[Any]
Items: TypeAlias = Iterator[Any]
# A number of elements: an int, infinity, or NaN if it is not known.
Count: TypeAlias = Any
Start: TypeAlias = tuple[int, ...]
END: Any = object()


class Run:
    """The life of one iterator, in which a stage may be passed over many times.

    Each source of randomness has a *start* in a run, which settles all that it gives there.
    """

    def __init__(self, starts: Iterable[tuple[Any, Start]] = ()) -> None:
        self._passes = weakref.WeakKeyDictionary({owner: (start, 0) for owner, start in starts})
        self._lock = threading.Lock()

    def number_pass(
        self, owner: Any, draw: Callable[[], Start], passes: int = 1
    ) -> tuple[Start, int]:
        """`owner`'s start in this run, drawn on first use, and how many passes it has made.

        One running count would depend on how far ahead an abandoned iterator had read.
        """
        with self._lock:
            start, repeats = self._passes.get(owner) or (draw(), 0)
            self._passes[owner] = start, repeats + passes
        return start, repeats


class Stage:
    """
    Args:
        items: Begins a pass. It gives elements, or row numbers if there is a `rows`.
        rows: Makes an element from a row number, or a whole batch from an array of them. Shuffling
            and batching numbers costs far less than doing so to elements.
    """

    # The op that made this stage, with its arguments and attributes.
    origin: tuple[Any, ...] | None = None
    fingerprint: int | None = None
    # Its RandomWords, if it has any.
    words: Any = None

    def __init__(
        self,
        items: Callable[[Run], Items],
        count: Count = math.nan,
        rows: Callable[[Any], Element] | None = None,
    ) -> None:
        self.items = items
        self.count = count
        self.rows = rows

    @classmethod
    def of(cls, elements: Sequence[Element]) -> Stage:
        return cls(lambda run: iter(elements), len(elements))

    def elements(self, run: Run) -> Items:
        return self.items(run) if self.rows is None else map(self.rows, self.items(run))

    def reordered(self, change: Callable[[Items], Items], count: Count) -> Stage:
        """A stage that picks among the items, and never looks inside one."""
        return Stage(lambda run: change(self.items(run)), count, self.rows)

    def transformed(self, change: Callable[[Items], Items], count: Count = math.nan) -> Stage:
        return Stage(lambda run: change(self.elements(run)), count)


def if_finite(count: Count, rule: Callable[[int], Count]) -> Count:
    return rule(count) if math.isfinite(count) else count


def attempt(make: Callable[..., Any], *arguments: Any) -> Any:
    """What `make` returns, or the error that takes its place."""
    try:
        return make(*arguments)
    except OpError as error:
        return error


def expanded(items: Iterable[Any], expand: Callable[[Any], Iterable[Any]]) -> Items:
    """Everything that `expand` gives for each item. Errors, old and new, are passed along."""
    for item in items:
        if isinstance(item, OpError):
            yield item
            continue
        try:
            yield from expand(item)
        except OpError as error:
            yield error


def first_error(items: Iterable[Any]) -> OpError | None:
    for item in items:
        if isinstance(item, OpError):
            return item
    return None


def at_least(least: int, name: str, value: Any) -> int:
    """Checks a static input that must be one integer."""
    if not isinstance(value, int) or value < least:
        raise invalid(f"`{name}` must be an integer of at least {least}, but is {value}.")
    return value


def dataset_op(
    name: str, *, static: Collection[str] = (), many: str | None = None
) -> Callable[[Rule], Op]:
    """Defines an op by a function that returns a stage.

    The function gets stages for the inputs whose names end in `dataset` or `datasets`.
    """

    def define(build: Rule) -> Op:
        op = Op(name, "host", build, static=static, many=many, returns=variant)
        op.own = dict.fromkeys(op.parameters)

        def run(*arguments: Any, **attrs: Any) -> Tensor:
            stage = build(*map(_unwrapped, op.parameters, arguments), **attrs)
            stage.origin = name, arguments, attrs
            return wrap(stage)

        op.function = run
        op.shape(lambda *inputs, **attrs: ())
        return op.without_gradient()

    return define


def _unwrapped(name: str, argument: Any) -> Any:
    if name.endswith("datasets"):
        return list(map(unwrap, argument))
    return unwrap(argument) if name.endswith("dataset") else argument
