"""Turns primitives into kernels. A tensor that is not stored is recomputed inside its users.

A primitive lowers to a function from an index to a value, so fusing is composing functions.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from thalweg._compiler.blocks import AnyStep, Block, Loop, Step, identity_of, is_constant, reserve
from thalweg._compiler.forms import blank, mix, multiply_add, pack
from thalweg._compiler.tasks import ControlTask, OpaqueTask, Region, Task
from thalweg._compiler.vendor import vendor
from thalweg._core import kernel
from thalweg._core.dtypes import HALVES, float32
from thalweg._core.kernel import Expr, Load
from thalweg._core.program import Buffer
from thalweg._core.registry import raw
from thalweg._core.sizes import exact, example, product
from thalweg._core.symbolic import Size, quotients, symbols
from thalweg._core.tensor import Array, Tensor, constant_value, dims
from thalweg._ops.reduction import REDUCTIONS, reduced_axes

# A reduction over this few elements is written out, and then fuses like any other formula.
_UNROLLED_REDUCTION = 9
_CHEAP = 1
_CHEAP_ON_MANY_THREADS = 12
# Small operands, such as a bias, may add this much to what a formula reads.
_LEEWAY = 1.1
_MAX_COST = 150
_MAX_DEPTH = 32


@dataclass
class _Uses:
    """How a tensor is read, looking through views."""

    readers: set[AnyStep] = field(default_factory=set)
    # How many elements the readers take between them.
    elements: int = 0
    is_repeated: bool = False
    needs_memory: bool = False

    def overlap(self, tensor: Tensor) -> bool:
        """Reductions that divide a tensor among them, as the stages of a long one do, do not."""
        are_reductions = all(getattr(step, "op", None) in REDUCTIONS for step in self.readers)
        is_divided = are_reductions and self.elements <= example(_size(tensor))
        return len(self.readers) > 1 and not is_divided


@dataclass
class _Formula:
    """A tensor that is not stored, with the cost and depth of computing one element."""

    step: Step
    region: Region
    cost: int
    depth: int
    # By id, the bytes of each stored tensor that it reads.
    sources: dict[int, int]


def _size(tensor: Tensor) -> Size:
    return product(dims(tensor))


def _bytes(tensor: Tensor) -> int:
    return example(_size(tensor)) * tensor.dtype.size


def _reduced_count(step: Step) -> int | None:
    """How many elements a short reduction combines."""
    if step.op not in REDUCTIONS:
        return None
    shape = dims(step.operands[0])
    count = product(shape[axis] for axis in reduced_axes(step.inputs[1], len(shape)))
    return count if isinstance(count, int) and count <= _UNROLLED_REDUCTION else None


def _is_view(step: AnyStep, *, is_wide: bool) -> bool:
    """A device whose products read halves as they are has no use for a widened copy."""
    if not isinstance(step, Step):
        return False
    if is_wide and step.op is raw.Cast and step.operands[0].dtype in HALVES:
        return step.outputs[0].dtype is float32
    return step.op.cost == 0 and step.op not in _WRITTEN_WHOLE


_WRITTEN_WHOLE = (
    raw._Check,
    raw._Scatter,
    raw._Scan,
    raw._ArgSort,
    raw._RandomBits,
    reserve,
    pack,
    mix,
    blank,
    vendor,
)


def _only_guards(step: Step) -> bool:
    """Whether the step pads whole rows, which costs its readers only a guard on each load."""
    if step.op is not raw._Pad or set(step.attrs["steps"]) != {1}:
        return False
    return bool(step.attrs["sizes"][-1] == dims(step.operands[0])[-1])


def _find_uses(block: Block, uses: dict[int, _Uses], is_view: Callable[[AnyStep], bool]) -> None:
    for result in block.results:
        uses[id(result)].needs_memory = True
    for step in reversed(block.steps):
        for inner in step.blocks:
            _find_uses(inner, uses, is_view)
        for operand in step.operands:
            use = uses[id(operand)]
            if not isinstance(step, Step):
                use.needs_memory = True
                continue
            if step.outputs and (is_view(step) or step.op.elementwise):
                use.is_repeated |= _repeats(step, operand)
            if is_view(step):
                onward = uses[id(step.outputs[0])]
                use.readers |= onward.readers or {step}
                use.elements += onward.elements
                use.is_repeated |= onward.is_repeated
                use.needs_memory |= onward.needs_memory and step.op is raw.Reshape
            else:
                use.readers.add(step)
                use.elements += example(_size(operand))
                use.is_repeated |= _only_guards(step) and uses[id(step.outputs[0])].is_repeated


def _repeats(step: Step, operand: Tensor) -> bool:
    if step.op is raw._Windows:
        return bool(step.attrs["sizes"] != step.attrs["strides"])
    return step.op is not raw._Slice and _size(operand) != _size(step.outputs[0])


class Lowering:
    def __init__(
        self, block: Block, inputs: Sequence[Tensor], *, fuse: bool, is_wide: bool
    ) -> None:
        self.fuse = fuse
        self.is_wide = is_wide
        self._is_view = partial(_is_view, is_wide=is_wide)
        self.buffers: dict[Any, Buffer] = {id(x): Buffer(x.dtype, dims(x)) for x in inputs}
        self.inputs = list(self.buffers.values())
        self.constants: dict[Buffer, Array] = {}
        self.formulas: dict[int, _Formula] = {}
        self.uses: dict[int, _Uses] = defaultdict(_Uses)
        self.region = Region()
        self._labels: list[str] = []
        self._products: set[int] = set()
        _find_uses(block, self.uses, self._is_view)
        self._lower_block(block, self.region)

    def _lower_block(self, block: Block, region: Region) -> Region:
        steps = set(block.steps)
        for step in block.steps:
            if not isinstance(step, Step):
                self._lower_control(step, region)
            elif step.op is raw._Check:
                axes, index = kernel.new_axes(dims(step.operands[0]))
                failure = kernel.compute("LogicalNot", self.element(step.operands[0], index, None))
                code = kernel.Kernel(axes, (), fails=failure)
                region.tasks.append(Task(code, ("check",), source=step.source))
            else:
                self._lower_step(step, region, steps)
        region.results = list(map(self.buffer, block.results))
        return region

    def _lower_control(self, step: Any, region: Region) -> None:
        operands = list(map(self.buffer, step.operands))
        outputs = [Buffer(output.dtype, dims(output)) for output in step.outputs]
        for tensors in (step.outputs, getattr(step, "parameters", ())):
            self.buffers.update(zip(map(id, tensors), outputs, strict=False))
        regions = tuple(self._lower_block(inner, Region()) for inner in step.blocks)
        trips = step.trips if isinstance(step, Loop) else None
        region.tasks.append(ControlTask(isinstance(step, Loop), operands, regions, outputs, trips))

    def _lower_step(self, step: Step, region: Region, neighbours: set[AnyStep]) -> None:
        output = step.outputs[0]
        inlined = [self.formulas[id(x)] for x in step.operands if id(x) in self.formulas]
        count = _reduced_count(step)
        cost = (step.op.cost + sum(formula.cost for formula in inlined)) * (count or 1)
        depth = 1 + max((formula.depth for formula in inlined), default=0)
        sources = {id(x): _bytes(x) for x in step.operands if id(x) not in self.formulas}
        for formula in inlined:
            sources |= formula.sources
        self.formulas[id(output)] = _Formula(step, region, cost, depth, sources)
        use = self.uses[id(output)]
        is_recomputed = use.overlap(output) or use.is_repeated or not use.readers <= neighbours
        feeds_product = any(getattr(reader, "op", None) is raw._Contract for reader in use.readers)
        has_loop = step.op is raw._Contract or (step.op in REDUCTIONS and count is None)
        cheap = _CHEAP + 2 * step.op.cost if _only_guards(step) else _CHEAP
        # Memory is all that costs on many threads, so what counts is which way moves fewer bytes.
        is_lighter = sum(sources.values()) <= _bytes(output) * _LEEWAY
        if self.is_wide and is_recomputed and use.readers <= neighbours and not use.is_repeated:
            cheap = _CHEAP_ON_MANY_THREADS if is_lighter else 0
        if step.op is raw._Contract and self.is_wide:
            self._products.add(id(output))
        is_narrowed = step.op is raw.Cast and not is_lighter
        limit = 0 if feeds_product else cheap if is_recomputed else _MAX_COST
        if (
            not self.fuse
            or step.op in _WRITTEN_WHOLE
            or has_loop
            or (is_narrowed and id(step.operands[0]) in self._products)
            or use.needs_memory
            or depth > _MAX_DEPTH
            # What a view shows has passed this test already, for the same readers.
            or (cost > limit and not self._is_view(step))
        ):
            self.buffer(output)

    def buffer(self, tensor: Tensor) -> Buffer:
        """The buffer that holds `tensor`, which is computed now if need be."""
        key = identity_of(tensor)
        if key not in self.buffers:
            saved, self._labels = self._labels, []
            self.buffers[key] = self._store(tensor)
            self._labels = saved
            self.formulas.pop(id(tensor), None)
        return self.buffers[key]

    def _store(self, tensor: Tensor) -> Buffer:
        buffer = Buffer(tensor.dtype, dims(tensor))
        value = constant_value(tensor)
        if value is not None:
            self.constants[buffer] = value
            return buffer
        formula = self.formulas.get(id(tensor))
        if formula is not None and formula.step.op is raw.Reshape:
            return self.buffer(formula.step.operands[0])
        region = self.region if formula is None else formula.region
        if _size(tensor) == 0:
            self.constants[buffer] = np.empty(0, tensor.dtype._numpy)
            return buffer
        axes, index = kernel.new_axes(buffer.dims)
        lowered = self._compute(tensor, index, None)
        address = partial(Load, buffer.dtype, buffer)
        line = formula.step.source if formula else None
        if isinstance(lowered, Expr):
            store = kernel.Store(address(kernel.flatten(index, buffer.dims)), lowered)
            code = kernel.Kernel(axes, (store,))
            region.tasks.append(Task(code, self._label(), is_dense=True, source=line))
            return buffer
        assert formula is not None
        operands = formula.step.operands
        if isinstance(lowered, kernel.Update):
            start = {buffer: self.buffer(operands[0])} if lowered.starts_from_input else {}
            built = lowered.build(address)
            grows = formula.step.attrs.get("capacity")
            region.tasks.append(Task(built, self._label(), lowered.is_dense, start, grows, line))
        elif isinstance(lowered, kernel.SortKernel):
            rows = (product(buffer.dims[:-1]), buffer.dims[-1])
            keys, writes = [self.buffer(operands[0])], [buffer, replace(buffer)]
            region.tasks.append(OpaqueTask(lowered, "ArgSort", keys, writes, rows, line))
        else:
            sizes = tuple(size for each in (*operands, tensor) for size in dims(each))
            reads = list(map(self.buffer, operands))
            region.tasks.append(OpaqueTask(lowered, lowered.op, reads, [buffer], sizes, line))
        return buffer

    def _label(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self._labels))

    def element(self, tensor: Tensor, index: Sequence[Size], guard: Expr | None) -> Expr:
        """The value at `index`. No memory is read unless `guard` holds."""
        if _size(tensor) == 0:
            return kernel.constant(0, tensor.dtype)
        value = constant_value(tensor)
        if value is not None and _is_uniform(value):
            return kernel.constant(value.flat[0], tensor.dtype)
        if id(tensor) in self.formulas or (value is None and is_constant(tensor)):
            return self._compute(tensor, index, guard)
        return Load(
            tensor.dtype, self.buffer(tensor), kernel.flatten(index, dims(tensor)), None, guard
        )

    def _compute(self, tensor: Tensor, index: Sequence[Size], guard: Expr | None) -> Any:
        if id(tensor) not in self.formulas:
            return _choose_size(tensor, index)
        step = self.formulas[id(tensor)].step
        made = {id(x): _Operand(self, x, guard, step.op is raw._Contract) for x in step.operands}
        operands = [made.get(id(value), value) for value in step.inputs]
        assert step.op.lowering_rule is not None
        at = kernel.Element(tuple(index), dims(tensor), tensor.dtype)
        lowered = step.op.lowering_rule(at, *step.op.group(operands), **step.attrs)
        if not self._is_view(step):
            self._labels.append(step.op.name.lstrip("_"))
        return lowered if _reduced_count(step) is None else _unrolled(lowered)


class _Operand:
    def __init__(self, lowering: Lowering, tensor: Tensor, guard: Expr | None, plain: bool) -> None:
        self.dtype = tensor.dtype
        self.dims = dims(tensor)
        self._lowering = lowering
        self._tensor = tensor
        self._guard = guard
        self._must_be_plain = plain
        self._elements: dict[Any, Expr] = {}

    def __call__(self, index: Sequence[Size], when: Expr | None = None) -> Expr:
        key = (*index, when)
        if key not in self._elements:
            value = self._lowering.element(self._tensor, index, kernel.both(self._guard, when))
            load = kernel.before_widening(value) if self._lowering.is_wide else value
            if self._must_be_plain and not _is_plain_load(load):
                value = self.stored(kernel.flatten(index, self.dims))
            self._elements[key] = value
        return self._elements[key]

    def stored(self, index: Size, offset: Expr | None = None, when: Expr | None = None) -> Load:
        buffer = self._lowering.buffer(self._tensor)
        return Load(self.dtype, buffer, index, offset, kernel.both(self._guard, when))


def _is_plain_load(value: Expr) -> bool:
    """Whether each axis moves the address independently, as tiled products require."""
    if not isinstance(value, Load) or value.guard is not None or value.offset is not None:
        return False
    axes = [symbols(quotient.numerator) for quotient in quotients(value.index)]
    return all(sum(symbol.extent is not None for symbol in group) <= 1 for group in axes)


def _is_uniform(value: Array) -> bool:
    if not any(value.strides):
        return True
    return value.size <= 256 and value.tobytes() == value.flat[:1].tobytes() * value.size


def _choose_size(tensor: Tensor, index: Sequence[Size]) -> Expr:
    """An element of a small tensor of symbolic sizes."""
    assert tensor._value is not None
    position = kernel.flatten(index, dims(tensor))
    result, *others = map(kernel.index_value, tensor._value.flat)
    for place, entry in enumerate(others, 1):
        result = kernel.select(kernel.within(position - place, 1), entry, result)
    return kernel.cast(result, tensor.dtype)


def _unrolled(value: Expr) -> Expr:
    """Writes out a short reduction, which may be under a cast."""
    if isinstance(value, kernel.Apply):
        return replace(value, operands=(_unrolled(value.operands[0]),))
    assert isinstance(value, kernel.Reduce)
    points = itertools.product(*(range(exact(kernel.extent(axis))) for axis in value.axes))
    terms = [
        kernel.moved(value.body, dict(zip(value.axes, point, strict=True))) for point in points
    ]
    if not terms:
        return kernel.constant(kernel.identity(value.op, value.dtype), value.dtype)

    def combine(total: Expr, term: Expr) -> Expr:
        if value.op == "AddV2" and (factors := kernel.factors(term)):
            return kernel.compute(multiply_add.name, *factors, total)
        return kernel.compute(value.op, total, term)

    return reduce(combine, terms)
