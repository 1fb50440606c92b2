"""A run of nodes compiled into one program, and the code that feeds it and collects its results."""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING

from thalweg._compiler import pipeline
from thalweg._compiler.blocks import render
from thalweg._compiler.dense_lists import leaves
from thalweg._compiler.specialise import Specialiser
from thalweg._compiler.steady import matrices
from thalweg._core.cache import BoundedCache
from thalweg._core.graph import Values
from thalweg._core.settings import counters
from thalweg._core.sizes import product
from thalweg._core.symbolic import Symbol
from thalweg._core.tensor import Array, Tensor, constant_value, dims, unwrap
from thalweg._ops.state import Storage
from thalweg._runtime.arguments import unpack
from thalweg._runtime.forms import Forms
from thalweg._runtime.launcher import Launcher
from thalweg._runtime.signature import Arguments, Signature, read_arguments

if TYPE_CHECKING:
    from thalweg._runtime.site import Site

_REMEMBERED_SIZES = 256
# An argument with this many elements is packed once it has come again and again.
_LARGE_MATRIX = 1 << 16


def _is_large(tensor: Tensor) -> bool:
    size = product(dims(tensor))
    return isinstance(size, int) and size >= _LARGE_MATRIX


class Cluster:
    def __init__(
        self, site: Site, stop: int, signature: Signature, specialiser: Specialiser, staged: Values
    ) -> None:
        self.start, self.stop = site.start, stop
        self._matcher = signature.freeze()
        self._bindings: BoundedCache[dict[Symbol, int]] = BoundedCache(_REMEMBERED_SIZES)

        last_use = site.executor.last_use
        made = [x for node in site.executor.nodes[self.start : stop] for x in node.outputs]
        kept = {id(x): staged[id(x)] for x in made if last_use.get(id(x), 0) >= stop}
        sources = {id(staged[source]): source for source, _ in signature.sources}
        self._passed = {key: sources[id(x)] for key, x in kept.items() if id(x) in sources}
        self._computed = {key: x for key, x in kept.items() if key not in self._passed}
        self._released = [source for source, _ in signature.sources if last_use[source] < stop]

        parameters = signature.parameters
        places = {id(parameter): at for at, parameter in enumerate(parameters)}
        changed = [
            pair for pair in signature.cells.values() if pair[1].value is not pair[1].initial
        ]
        self._written = {source: places[id(cell.initial)] for source, cell in changed}
        self._leaves = [leaf for value in self._computed.values() for leaf in leaves(value)]
        block = specialiser.blocks[0]
        block.results = [cell.value for _, cell in changed]
        block.results += [leaf for leaf in self._leaves if constant_value(leaf) is None]

        self._site = site
        self._origins = {places[id(x)]: key for key, x in signature.stand_ins.items()}
        variables = {places[id(cell.initial)]: key for key, cell in signature.cells.values()}
        updated = list(self._written.values())
        verdicts = {
            at: site.is_steady(source, is_variable=at in variables)
            for at, source in self._origins.items()
            if at not in updated
        }
        steady = [parameters[at] for at, verdict in verdicts.items() if verdict]
        disabled = site.options.disable
        with signature.assumptions.in_force():
            self._block, forms = pipeline.optimise(block, site, steady, disabled)
            self._parameters = [*parameters, *(form.tensor for form in forms)]
            program = pipeline.generate(self._block, self._parameters, updated, disabled)
            packable = matrices(self._block)
        undecided = [at for at, verdict in verdicts.items() if verdict is None]
        watched = [at for at in undecided if id(parameters[at]) in packable]
        self._forms = Forms(forms, parameters, [at for at in watched if _is_large(parameters[at])])
        self._converted = [variables[at] for at in self._forms.places if at in variables]
        self.launcher = Launcher(program, site.options.device, specialiser.capacities.values())
        counters["compiles"] += bool(program.commands)

    def primitives(self) -> str:
        return render(self._block, self._parameters)

    def run(self, values: Values, *, may_convert: bool = False) -> bool | None:
        """None if the arguments do not fit. False if the nodes must run on the host instead."""
        storages: list[Storage] = [unwrap(values[source]) for source in self._written]
        converted = [unwrap(values[source]) for source in self._converted] if may_convert else []
        with ExitStack() as held:
            for storage in sorted(storages + converted, key=id):
                held.enter_context(storage.lock)
            arguments = read_arguments(self._matcher.sources, values)
            sizes = self._bind(arguments)
            if sizes is None:
                return None
            if self.stop == self.start:
                return False
            arrays = arguments.arrays
            forms: list[Array] | None
            if may_convert:
                for storage in converted:
                    storage.is_shared = True
                forms = self._forms.make(arrays, self.launcher.private_copy)
            elif (forms := self._forms.current(arrays)) is None:
                # Locks are taken in one order, so those that converting needs mean starting again.
                held.close()
                return self.run(values, may_convert=True)
            for storage, place in zip(storages, self._written.values(), strict=True):
                if storage.is_shared:
                    storage.array = arrays[place] = self.launcher.private_copy(storage.array)
                    storage.is_shared = False
            outputs = self.launcher.run(arrays + forms, sizes)
        if self._forms.surprises:
            surprises = self._forms.surprises.copy().items()
            self._site.revise(self, {self._origins[at]: verdict for at, verdict in surprises})
        if outputs is not None:
            self._deliver(outputs, values)
        return outputs is not None

    def _bind(self, arguments: Arguments) -> dict[Symbol, int] | None:
        if arguments.structure != self._matcher.structure:
            return None
        bound = self._bindings.get(arguments.sizes)
        if bound is None:
            bound = self._matcher.bind(arguments.sizes)
            if bound is not None:
                self._bindings.put(arguments.sizes, bound)
        return bound

    def _deliver(self, outputs: list[Array], values: Values) -> None:
        computed = iter(outputs)
        known = map(constant_value, self._leaves)
        arrays = (next(computed) if array is None else array for array in known)
        for key, template in self._computed.items():
            values[key] = unpack(template, arrays)
        for key, source in self._passed.items():
            values[key] = values[source]
        for source in self._released:
            del values[source]
