"""Takes out of a block what follows from inputs that seldom change, such as a model's weights.

Packed matrices and the scales of batch normalisation are such forms. They become further inputs,
which the runtime makes when their sources change.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from thalweg._compiler.blocks import AnyStep, Block, Step, all_steps, reserve
from thalweg._compiler.forms import blank
from thalweg._compiler.prune import prune
from thalweg._core.registry import raw
from thalweg._core.sizes import product
from thalweg._core.symbolic import Polynomial
from thalweg._core.tensor import Tensor, constant_value, dims

# A form is at most this many times as large as what it is made from, or small anyway.
_MAX_GROWTH = 4
_SMALL = 4096


class Form(NamedTuple):
    """The last step's result is the form. The steps read only `sources` and constants."""

    sources: list[Tensor]
    steps: list[Step]

    @property
    def tensor(self) -> Tensor:
        return self.steps[-1].outputs[0]


def _is_static(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_static, value))
    return not isinstance(value, Polynomial)


def is_steady(step: AnyStep, steady: Collection[int]) -> bool:
    """Whether NumPy can cheaply compute the step's result from steady tensors alone."""
    if not isinstance(step, Step) or step.op in (raw._Check, raw._Contract, reserve, blank):
        return False
    if not all(id(x) in steady or constant_value(x) is not None for x in step.operands):
        return False
    shape = dims(step.outputs[0])
    # An op that can fail must do so in its turn.
    if step.op.precondition_rule and not (
        step.op.elementwise and step.outputs[0].dtype.is_floating
    ):
        return False
    if not _is_static([shape, *map(dims, step.operands), step.inputs, *step.attrs.values()]):
        return False
    largest = max((product(dims(x)) for x in step.operands), default=0)
    return product(shape) <= max(_MAX_GROWTH * largest, _SMALL)


def extract_forms(block: Block, inputs: Sequence[Tensor]) -> tuple[Block, list[Form]]:
    """The block without the steps that make the forms, given its steady `inputs`."""
    steady = {id(x) for x in inputs}
    made: dict[int, Step] = {}
    for step in all_steps(block):
        if is_steady(step, steady):
            assert isinstance(step, Step)
            steady.add(id(step.outputs[0]))
            made[id(step.outputs[0])] = step
    order = {step: at for at, step in enumerate(made.values())}

    wanted: dict[int, Step] = {}

    def want(tensor: Tensor) -> None:
        """Views are free, so they stay in the block."""
        step = made.get(id(tensor))
        if step is not None and step.op.cost:
            wanted[id(tensor)] = step
        elif step is not None:
            for operand in step.operands:
                want(operand)

    for step in all_steps(block):
        for operand in () if step in order else step.operands:
            want(operand)

    forms = []
    for last in wanted.values():
        steps, sources, pending = {last}, {}, list(last.operands)
        while pending:
            tensor = pending.pop()
            earlier = made.get(id(tensor))
            if earlier is None and constant_value(tensor) is None:
                sources[id(tensor)] = tensor
            elif earlier is not None and earlier not in steps:
                steps.add(earlier)
                pending += earlier.operands
        # Arithmetic on scalars, such as a learning rate, is not worth keeping.
        if any(product(dims(x)) > 1 for step in steps for x in step.operands):
            forms.append(Form(list(sources.values()), sorted(steps, key=order.__getitem__)))
    _remove(block, {form.steps[-1] for form in forms})
    return prune(block), forms


def matrices(block: Block) -> set[int]:
    """The ids of the tensors that products read as their second operand, through any view."""
    steps = [step for step in all_steps(block) if isinstance(step, Step)]
    found = {id(step.inputs[1]) for step in steps if step.op is raw._Contract}
    for step in reversed(steps):
        if step.op in (raw.Reshape, raw.Transpose) and id(step.outputs[0]) in found:
            found.add(id(step.inputs[0]))
    return found


def _remove(block: Block, steps: set[Step]) -> None:
    block.steps = [step for step in block.steps if step not in steps]
    for step in block.steps:
        for inner in step.blocks:
            _remove(inner, steps)
