"""Runs the JIT's passes over a whole graph, and sorts the program's buffers by who owns them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thalweg._aot.obstacles import WholeSpecialiser, refusal
from thalweg._compiler import pipeline
from thalweg._compiler.specialise import VariableCell
from thalweg._core import dtypes, settings
from thalweg._core.context import entered
from thalweg._core.dtypes import DType
from thalweg._core.graph import Graph
from thalweg._core.program import Buffer, Program
from thalweg._core.resident import on_host
from thalweg._core.symbolic import Symbol
from thalweg._core.tensor import Array, Spec, SymbolicTensor, Tensor, spec_of, unwrap
from thalweg._devices.backend import UsualPreferences
from thalweg._devices.cpu.product_plan import panel_shape
from thalweg._devices.cpu.target import Target
from thalweg._ops.state import Storage, content
from thalweg._runtime import forms


class _Preferences(UsualPreferences):
    """Those of the JIT on `target`, except that nothing can be left to NumPy."""

    def __init__(self, target: Target) -> None:
        self._target = target

    def panel_width(self, dtype: DType, columns: int) -> int:
        return panel_shape(dtype, columns, self._target).width


class State(NamedTuple):
    """A variable that the program writes."""

    name: str
    buffer: Buffer
    initial: Array


class Plan(NamedTuple):
    program: Program
    sizes: dict[Symbol, int]
    # What the caller passes, in the order of the specs.
    inputs: list[Buffer]
    state: list[State]
    # What is only read: constants, the other variables, and forms such as packed matrices.
    weights: dict[Buffer, Array]


class _Sources:
    """The graph's inputs as the compiler sees them, and the values of those that have any."""

    def __init__(self) -> None:
        self.parameters: list[Tensor] = []
        self.arguments: list[Tensor] = []
        self.values: dict[int, Array] = {}
        self.cells: dict[Storage, VariableCell] = {}

    def _parameter(self, spec: Spec) -> Tensor:
        self.parameters.append(SymbolicTensor(spec))
        return self.parameters[-1]

    def _weight(self, dtype: DType, array: Array) -> Tensor:
        parameter = self._parameter(Spec(dtype, array.shape))
        self.values[id(parameter)] = array
        return parameter

    def stand_in(self, source: Spec | Tensor) -> Tensor:
        if isinstance(source, Spec):
            self.arguments.append(self._parameter(source))
            return self.arguments[-1]
        if source.dtype.is_numpy_compatible:
            return self._weight(source.dtype, np.asarray(source))
        storage = unwrap(source)
        if not isinstance(storage, Storage):
            # A table, say. The first op that uses it is refused.
            return SymbolicTensor(spec_of(source))
        if storage not in self.cells:
            value = self._weight(content(source).dtype, on_host(storage.array))
            self.cells[storage] = VariableCell(content(source), value)
        return self.cells[storage]


def _check_passable(kind: str, tensors: Sequence[Tensor], device: _Preferences) -> None:
    for at, tensor in enumerate(tensors):
        if not device.supports(dtypes.stored_type(tensor.dtype)):
            raise refusal(
                f"{kind} {at} is a {tensor.dtype.name} tensor, but a library takes and gives only "
                "numbers and booleans. Leave it out of the function."
            )


def _name_of(storage: Storage) -> str:
    return getattr(storage.variable(), "name", "").removesuffix(":0")


def make_plan(graph: Graph, inputs: Sequence[Spec | Tensor], target: Target) -> Plan:
    """Each of `inputs` is the spec of a tensor that the caller will pass, or a variable."""
    device, sources = _Preferences(target), _Sources()
    specialiser, disabled = WholeSpecialiser(device), settings.current().disable
    stand_ins = list(map(sources.stand_in, [*inputs, *graph.captured]))
    with specialiser.assumptions.in_force(), entered(specialiser):
        results = specialiser.replay(graph, stand_ins)
    _check_passable("Input", sources.arguments, device)
    _check_passable("Output", results, device)

    written = {key: cell for key, cell in sources.cells.items() if cell.value is not cell.initial}
    places = {id(parameter): at for at, parameter in enumerate(sources.parameters)}
    updated = [places[id(cell.initial)] for cell in written.values()]
    steady = [
        parameter
        for at, parameter in enumerate(sources.parameters)
        if id(parameter) in sources.values and at not in updated
    ]
    block = specialiser.blocks[0]
    block.results = [*(cell.value for cell in written.values()), *results]
    with specialiser.assumptions.in_force():
        block, wanted = pipeline.optimise(block, device, steady, disabled)
        parameters = [*sources.parameters, *(form.tensor for form in wanted)]
        program = pipeline.generate(block, device, parameters, updated, disabled)
    sizes = specialiser.fixed_capacities(program)

    buffers, values = dict(zip(map(id, parameters), program.inputs, strict=True)), sources.values
    weights = {buffers[id(x)]: values[id(x)] for x in steady} | program.constants
    for form in wanted:
        arrays = [values[id(source)] for source in form.sources]
        weights[buffers[id(form.tensor)]] = forms.compute(form, arrays)
    used = program.used_buffers
    return Plan(
        program,
        sizes,
        [buffers[id(argument)] for argument in sources.arguments],
        [
            State(_name_of(storage), buffers[id(cell.initial)], values[id(cell.initial)])
            for storage, cell in written.items()
        ],
        {buffer: array for buffer, array in weights.items() if buffer in used},
    )
