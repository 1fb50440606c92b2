"""`tf.Module`."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from thalweg._core import nest
from thalweg._state.names import name_scope
from thalweg._state.trackable import AutoTrackable
from thalweg._state.variables import Variable

Path = tuple[Any, ...]


def _leaves(value: Any, path: Path, parents: tuple[int, ...] = ()) -> Iterator[tuple[Path, Any]]:
    if not nest.is_nested(value):
        yield path, value
    elif id(value) not in parents:
        children = nest.children(value)
        keys = sorted(value) if isinstance(value, Mapping) else range(len(children))
        for key, child in zip(getattr(value, "_fields", keys), children, strict=True):
            yield from _leaves(child, (*path, key), (*parents, id(value)))


class Module(AutoTrackable):
    """Finds the variables and modules in its attributes, and in any lists and dicts there.

    >>> class Scale(tf.Module):
    ...     def __init__(self):
    ...         self.factors = [tf.Variable(2.0), tf.Variable(3.0, trainable=False)]
    >>> len(Scale().variables), len(Scale().trainable_variables)
    (2, 1)
    """

    _TF_MODULE_IGNORED_PROPERTIES = frozenset({"_self_children"})

    def __init__(self, name: str | None = None) -> None:
        if name is None:
            word_starts = r"(?<=[a-z0-9])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])"
            name = re.sub(word_starts, "_", type(self).__name__).lower()
        elif not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError(f"{name!r} is not a valid module name: it must be an identifier.")
        self._name = name
        with name_scope(name) as self._scope_name:
            pass

    @property
    def name(self) -> str:
        return self._name

    @property
    def name_scope(self) -> name_scope:
        return name_scope(self._scope_name)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self._variables_that(lambda variable: True)

    @property
    def trainable_variables(self) -> tuple[Variable, ...]:
        return self._variables_that(lambda variable: variable.trainable)

    @property
    def non_trainable_variables(self) -> tuple[Variable, ...]:
        return self._variables_that(lambda variable: not variable.trainable)

    @property
    def submodules(self) -> tuple[Module, ...]:
        return tuple(self._flatten(predicate=lambda leaf: isinstance(leaf, Module)))

    def _variables_that(self, holds: Callable[[Variable], bool]) -> tuple[Variable, ...]:
        return tuple(self._flatten(predicate=lambda x: isinstance(x, Variable) and holds(x)))

    def _flatten(
        self,
        recursive: bool = True,
        predicate: Callable[[Any], bool] | None = None,
        attribute_traversal_key: Callable[[str], Any] | None = None,
        with_path: bool = False,
    ) -> Iterator[Any]:
        """Own attributes by name, then those of each submodule. Only paths repeat a leaf."""
        seen, visited = {id(self)}, set()

        def walk(module: Module, prefix: Path, parents: tuple[int, ...]) -> Iterator[Any]:
            visited.add(id(module))
            inner = []
            names = vars(module).keys() - self._TF_MODULE_IGNORED_PROPERTIES
            for name in sorted(names, key=attribute_traversal_key):
                for path, leaf in _leaves(vars(module)[name], (*prefix, name)):
                    if (with_path or id(leaf) not in seen) and (not predicate or predicate(leaf)):
                        seen.add(id(leaf))
                        yield (path, leaf) if with_path else leaf
                    if recursive and isinstance(leaf, Module):
                        inner.append((path, leaf))
            for path, child in inner:
                if id(child) not in (parents if with_path else visited):
                    yield from walk(child, path, (*parents, id(child)))

        return walk(self, (), (id(self),))

    @classmethod
    def with_name_scope(cls, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def in_scope(self: Module, *args: Any, **kwargs: Any) -> Any:
            with self.name_scope:
                return method(self, *args, **kwargs)

        return in_scope
