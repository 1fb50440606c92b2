"""Gathers one call's arrays for a cluster, while its variables are locked.

A model has hundreds of variables, and merely visiting them costs as much as a small model's
kernels. So the last call's arrays are kept, until a variable reports that its own is replaced.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from thalweg._core.cache import BoundedCache
from thalweg._core.graph import Values
from thalweg._core.resident import Resident, held, on_host
from thalweg._core.symbolic import Symbol
from thalweg._core.tensor import Array, Tensor, unwrap
from thalweg._ops.state import Storage
from thalweg._runtime import placement
from thalweg._runtime.forms import Forms
from thalweg._runtime.launcher import Launcher
from thalweg._runtime.signature import Arguments, Matcher, Role, read_arguments

_REMEMBERED_SIZES = 256
# The outputs, or False if a check failed, or None if the arguments do not fit.
Result = list[Array] | bool | None


class _Call(NamedTuple):
    lasting: list[Tensor]
    shapes: list[tuple[int, ...]]
    sizes: dict[Symbol, int]
    arrays: list[Array]
    written: list[Storage]


class _Locks:
    """The locks of some variables, which must be given in the order of their ids."""

    def __init__(self, storages: Sequence[Storage]) -> None:
        self._wanted = storages
        self._held: list[Storage] = []

    def __enter__(self) -> _Locks:
        try:
            for storage in self._wanted:
                storage.lock.acquire()
                self._held.append(storage)
        except BaseException:
            self.keep_only(())
            raise
        return self

    def keep_only(self, storages: Collection[Storage]) -> None:
        held, self._held = self._held, [storage for storage in self._held if storage in storages]
        for storage in held:
            if storage not in storages:
                storage.lock.release()

    def __exit__(self, *error: object) -> None:
        self.keep_only(())


def _send_home(storage: Storage) -> None:
    """The work is done by now, so a home that is full must not make the call fail."""
    home = placement.remote(storage.device)
    with suppress(MemoryError):
        storage.array = home.moved_here(storage.array) if home else on_host(storage.array)


class Feeder:
    """
    Args:
        places: For each source that is one array, its place among the arrays.
        written: The sources that are variables which the program writes.
    """

    def __init__(
        self,
        matcher: Matcher,
        places: Mapping[int, int],
        written: Sequence[int],
        forms: Forms,
        launcher: Launcher,
    ) -> None:
        self._matcher, self._places, self._written = matcher, places, written
        self._forms, self._launcher = forms, launcher
        self._bindings: BoundedCache[dict[Symbol, int]] = BoundedCache(_REMEMBERED_SIZES)
        roles = dict(matcher.sources)
        self._variables = [source for source, role in roles.items() if role is Role.VARIABLE]
        converted = [source for source, at in places.items() if at in forms.places]
        self._converted = [source for source in converted if roles[source] is Role.VARIABLE]
        used = set(launcher.used)
        self._plain = [source for source in self._variables if places.get(source) in used]
        self._lasting = list(dict.fromkeys(self._variables + converted))
        self._passing = [x for x in roles if roles[x] is Role.ARRAY and x not in converted]
        # A tensor keeps its copy on the host, so the CPU need not fetch it for each call.
        is_fetched = not launcher.backend.is_remote
        self._fetched = {x for x in self._passing if is_fetched and places.get(x) in used}
        self._can_remember = {Role.LIST, Role.SIZES}.isdisjoint(roles.values())
        self._last: _Call | None = None

    def forget(self) -> None:
        self._last = None

    def fits(self, values: Values) -> bool:
        return self._bind(read_arguments(self._matcher.sources, values)) is not None

    def run(self, values: Values) -> Result:
        last = self._last
        if last is not None:
            with _Locks(last.written):
                result = self._run_again(last, values)
            if result is not None:
                return result
        storages = [unwrap(values[source]) for source in self._variables]
        with _Locks(sorted(storages, key=id)) as locks:
            return self._run_anew(values, locks)

    def _run_again(self, last: _Call, values: Values) -> Result:
        lasting = map(values.__getitem__, self._lasting)
        if last is not self._last or not all(map(operator.is_, lasting, last.lasting)):
            return None
        arrays = last.arrays.copy()
        for source, shape in zip(self._passing, last.shapes, strict=True):
            array = self._array(source, values)
            if array.shape != shape:
                return None
            arrays[self._places[source]] = array
        return self._launch(arrays, last.sizes)

    def _array(self, source: int, values: Values) -> Any:
        return values[source]._value if source in self._fetched else held(values[source])

    def _run_anew(self, values: Values, locks: _Locks) -> Result:
        arguments = read_arguments(self._matcher.sources, values)
        sizes = self._bind(arguments)
        if sizes is None:
            return None
        arrays, backend = arguments.arrays, self._launcher.backend
        written: list[Storage] = [unwrap(values[source]) for source in self._written]
        for source in self._fetched:
            arrays[self._places[source]] = self._array(source, values)
        visitors = self._bring_variables(values, arrays)
        for storage, source in zip(written, self._written, strict=True):
            at = self._places[source]
            if storage in visitors and arrays[at] is not storage.held:
                storage.array, storage.is_shared = arrays[at], False
            elif storage.is_shared or arrays[at] is not storage.held:
                storage.array = backend.private_copy(storage.array)
                storage.is_shared, arrays[at] = False, storage.array
        converted = {self._places[source]: unwrap(values[source]) for source in self._converted}
        for storage in converted.values():
            storage.is_shared = True
        spare = {at: converted[at] for at in converted.keys() - self._launcher.used}
        arrays += self._forms.make(arrays, backend.private_copy, spare)
        if self._can_remember and not visitors:
            self._remember(values, sizes, arrays, written)
        locks.keep_only(set(written))
        try:
            return self._launch(arrays, sizes)
        finally:
            for storage in visitors.intersection(written):
                _send_home(storage)

    def _bring_variables(self, values: Values, arrays: list[Array]) -> set[Storage]:
        """Moves them to the cluster's device. Those that must stay on another are only copied."""
        backend, visitors = self._launcher.backend, set()
        here = backend if backend.is_remote else None
        for source in self._plain:
            storage = unwrap(values[source])
            array = arrays[self._places[source]] = backend.moved_here(storage.array)
            if storage.device is not None and placement.remote(storage.device) is not here:
                visitors.add(storage)
            elif array is not storage.held:
                storage.array, storage.is_shared = array, False
        for source in self._converted:
            storage = unwrap(values[source])
            if isinstance(storage.held, Resident):
                storage.array = arrays[self._places[source]] = on_host(storage.held)
        for source in self._lasting[len(self._variables) :]:
            arrays[self._places[source]] = values[source]._value  # type: ignore[assignment]
        return visitors

    def _remember(
        self, values: Values, sizes: dict[Symbol, int], arrays: list[Array], written: list[Storage]
    ) -> None:
        passing = {self._places[source]: None for source in self._passing}
        kept = [None if at in passing else array for at, array in enumerate(arrays)]
        lasting = [values[source] for source in self._lasting]
        shapes = [arrays[at].shape for at in passing]
        for source in self._variables:
            unwrap(values[source]).readers.add(self)
        self._last = _Call(lasting, shapes, sizes, kept, sorted(written, key=id))  # type: ignore[arg-type]

    def _launch(self, arrays: list[Array], sizes: dict[Symbol, int]) -> Result:
        self._forms.observe(arrays)
        outputs = self._launcher.run(arrays, sizes)
        return False if outputs is None else outputs

    def _bind(self, arguments: Arguments) -> dict[Symbol, int] | None:
        if arguments.structure != self._matcher.structure:
            return None
        bound = self._bindings.get(arguments.sizes)
        if bound is None:
            bound = self._matcher.bind(arguments.sizes)
            if bound is not None:
                self._bindings.put(arguments.sizes, bound)
        return bound
