"""A run of nodes compiled into one program, and the code that feeds it and collects its results."""

from __future__ import annotations

from typing import TYPE_CHECKING

from thalweg._compiler import pipeline
from thalweg._compiler.blocks import render
from thalweg._compiler.dense_lists import leaves
from thalweg._compiler.specialise import Specialiser
from thalweg._compiler.steady import matrices
from thalweg._core.errors import exhausted
from thalweg._core.graph import Values
from thalweg._core.settings import counters
from thalweg._core.sizes import product
from thalweg._core.source import user_source
from thalweg._core.tensor import Array, Tensor, constant_value, dims
from thalweg._runtime.arguments import unpack
from thalweg._runtime.feeder import Feeder
from thalweg._runtime.forms import Forms
from thalweg._runtime.launcher import Launcher
from thalweg._runtime.placement import is_portable
from thalweg._runtime.signature import Role, Signature

if TYPE_CHECKING:
    from thalweg._runtime.site import Site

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

        last_use = site.executor.last_use
        made = [x for node in site.executor.nodes[self.start : stop] for x in node.outputs]
        kept = {id(x): staged[id(x)] for x in made if last_use.get(id(x), 0) >= stop}
        sources = {id(staged[source]): source for source, _ in signature.sources}
        self._passed = {key: sources[id(x)] for key, x in kept.items() if id(x) in sources}
        self._computed = {key: x for key, x in kept.items() if key not in self._passed}
        passing = [source for source, role in signature.sources if role is not Role.VARIABLE]
        self._released = [source for source in passing if last_use[source] < stop]

        parameters = signature.parameters
        places = {id(parameter): at for at, parameter in enumerate(parameters)}
        changed = [
            pair for pair in signature.cells.values() if pair[1].value is not pair[1].initial
        ]
        written = {source: places[id(cell.initial)] for source, cell in changed}
        self._leaves = [leaf for value in self._computed.values() for leaf in leaves(value)]
        block = specialiser.blocks[0]
        block.results = [cell.value for _, cell in changed]
        block.results += [leaf for leaf in self._leaves if constant_value(leaf) is None]

        self._site = site
        self._origins = {places[id(x)]: key for key, x in signature.stand_ins.items()}
        variables = {places[id(cell.initial)] for _, cell in signature.cells.values()}
        updated = list(written.values())
        verdicts = {
            at: site.is_steady(source, is_variable=at in variables)
            for at, source in self._origins.items()
            if at not in updated
        }
        steady = [parameters[at] for at, verdict in verdicts.items() if verdict]
        backend = site.backend
        disabled = site.options.disable | backend.skipped_passes
        with signature.assumptions.in_force():
            self._block, forms = pipeline.optimise(block, backend, steady, disabled)
            self._parameters = [*parameters, *(form.tensor for form in forms)]
            program = pipeline.generate(self._block, backend, self._parameters, updated, disabled)
            packable = set() if "lay_out" in disabled else matrices(self._block)
        undecided = [at for at, verdict in verdicts.items() if verdict is None]
        watched = [at for at in undecided if id(parameters[at]) in packable]
        self._forms = Forms(forms, parameters, [at for at in watched if _is_large(parameters[at])])
        self.launcher = Launcher(program, backend, specialiser.capacities.values())
        by_source = {source: at for at, source in self._origins.items()}
        self._feeder = Feeder(signature.freeze(), by_source, [*written], self._forms, self.launcher)
        counters["compiles"] += bool(program.commands)

    def primitives(self) -> str:
        return render(self._block, self._parameters)

    def run(self, values: Values) -> bool | None:
        """None if the arguments do not fit. False if the nodes must run on the host instead."""
        if self.stop == self.start:
            return False if self._feeder.fits(values) else None
        try:
            outputs = self._feeder.run(values)
        except MemoryError as error:
            raise exhausted(error, "a compiled function", user_source()) from None
        if self._forms.surprises:
            surprises = self._forms.surprises.copy().items()
            self._site.revise(self, {self._origins[at]: verdict for at, verdict in surprises})
        if not isinstance(outputs, list):
            return outputs
        self._deliver(outputs, values)
        return True

    def _deliver(self, outputs: list[Array], values: Values) -> None:
        computed, backend = iter(outputs), self.launcher.backend
        known = map(constant_value, self._leaves)
        arrays = (next(computed) if array is None else array for array in known)
        for key, template in self._computed.items():
            tensor = values[key] = unpack(template, arrays)
            if backend.is_remote and is_portable(tensor.dtype):
                # Even a result that was known without running anything belongs to the device.
                tensor.device = backend.name  # type: ignore[attr-defined]
        for key, source in self._passed.items():
            values[key] = values[source]
        for source in self._released:
            del values[source]
