"""Blocks of primitives, in which every shape is known and variables have become values.

A nested block uses the tensors of the blocks around it directly.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from thalweg._compiler.emulation.reductions import COMPLEX_REDUCTIONS
from thalweg._core import dtypes, kernel
from thalweg._core.context import Context, state
from thalweg._core.dtypes import DType
from thalweg._core.errors import NotStatic
from thalweg._core.inference import infer, results
from thalweg._core.registry import Op, primitive, raw
from thalweg._core.sizes import UNKNOWN, Dim, exact, less, show
from thalweg._core.source import Source
from thalweg._core.symbolic import Size, Symbol
from thalweg._core.tensor import Array, Spec, SymbolicTensor, Tensor, constant_value, dims


@dataclass(eq=False)
class Block:
    steps: list[AnyStep] = field(default_factory=list)
    results: list[Tensor] = field(default_factory=list)


@dataclass(eq=False)
class Step:
    """A primitive or a check. Its static inputs are Python values."""

    op: Op
    inputs: Sequence[Any]
    attrs: dict[str, Any]
    outputs: list[Tensor]
    blocks: tuple[Block, ...] = ()
    source: Source | None = field(default_factory=lambda: state.source)

    @property
    def operands(self) -> list[Tensor]:
        return [value for value in self.inputs if isinstance(value, Tensor)]


@dataclass(eq=False)
class Branch:
    """Runs the first block if its one operand is true, and otherwise the second."""

    operands: list[Tensor]
    blocks: tuple[Block, Block]
    outputs: list[Tensor]


@dataclass(eq=False)
class Loop:
    """While the first block gives true, the second gives new values for `parameters`."""

    operands: list[Tensor]
    parameters: list[Tensor]
    blocks: tuple[Block, Block]
    outputs: list[Tensor]
    # How many times the second block runs, if that is known beforehand.
    trips: Size | None = None


AnyStep: TypeAlias = Step | Branch | Loop


@primitive("_Reserve", types={dtypes.int32})
def reserve(size: Array, *, capacity: Symbol) -> Array:
    """Gives `size` back once a growing list has room for that many elements."""
    return size


reserve.shape(lambda size, capacity: ())


@reserve.lowering
def _lower_reserve(at: kernel.Element, size: kernel.Operand, *, capacity: Symbol) -> kernel.Update:
    def build(result: Callable[..., kernel.Load]) -> kernel.Kernel:
        room, needed = kernel.index_value(capacity.value), kernel.cast(size(()), dtypes.int64)
        is_full = kernel.compute("Less", room, needed, dtype=dtypes.bool_)
        return kernel.Kernel((), (kernel.Store(result(0), size(())),), fails=is_full)

    return kernel.Update(build)


def is_constant(tensor: Tensor) -> bool:
    """Whether every element is a number or a symbolic size, so that no step computes it."""
    value = tensor._value
    if value is None:
        return False
    return constant_value(tensor) is not None or all(x is not UNKNOWN for x in value.flat)


def identity_of(tensor: Tensor) -> Any:
    """Equal for tensors that surely have the same value."""
    value = tensor._value
    if value is None or value.size > 256 or not is_constant(tensor):
        return id(tensor)
    content = tuple(value.flat) if value.dtype == object else value.tobytes()
    return tensor.dtype, value.shape, content


def fresh(like: Tensor) -> Tensor:
    return SymbolicTensor(Spec(like.dtype, like._dims))


def all_steps(block: Block) -> Iterator[AnyStep]:
    for step in block.steps:
        for inner in step.blocks:
            yield from all_steps(inner)
        yield step


def has_checks(block: Block) -> bool:
    return any(isinstance(step, Step) and step.op is raw._Check for step in all_steps(block))


def _settled(size: Dim) -> Dim:
    """Keeps the promise that a symbolic dimension is at least 2."""
    return size if isinstance(size, int) or less(1, size) else exact(size)


class Builder(Context):
    """A context that decomposes composites, folds constants and appends primitives to a block."""

    def __init__(self, supports: Callable[[DType], bool]) -> None:
        self._device_supports = supports
        self.blocks = [Block()]
        self.producers: dict[int, Step] = {}

    def supports(self, dtype: DType) -> bool:
        return self._device_supports(dtypes.stored_type(dtype))

    @contextmanager
    def nested(self, block: Block | None = None) -> Iterator[Block]:
        self.blocks.append(block or Block())
        try:
            yield self.blocks[-1]
        finally:
            self.blocks.pop()

    def execute(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor]:
        if op is raw._Check:
            self.check(inputs[0])
            return []
        if op.kind == "host":
            raise NotStatic
        op.check_types(inputs)
        inputs = op.resolve(inputs)
        if op.kind == "composite":
            return results(op, op.function(*op.group(inputs), **attrs))
        output = self.emit(op, inputs, attrs)
        if op.precondition_rule is not None and not is_constant(output):
            condition = op.precondition_rule(*op.group(inputs), **attrs)
            if condition is not None:
                self.check(condition)
        return [output]

    def check(self, condition: Tensor) -> None:
        value = constant_value(condition)
        if value is None or not np.all(value):
            self.append(Step(raw._Check, [condition], {}, []))

    def emit(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> Tensor:
        """Adds a primitive, without its precondition."""
        (spec,) = infer(op, inputs, attrs)
        if spec.dims is None or UNKNOWN in spec.dims:
            raise NotStatic
        if spec.dtype.is_complex and op in COMPLEX_REDUCTIONS:
            return COMPLEX_REDUCTIONS[op](*inputs, **attrs)
        spec = spec._replace(dims=tuple(map(_settled, spec.dims)))
        output = SymbolicTensor(spec._replace(value=None) if op is reserve else spec)
        if not is_constant(output):
            step = self.producers[id(output)] = Step(op, inputs, attrs, [output])
            if not all(self.supports(tensor.dtype) for tensor in (*step.operands, output)):
                raise NotStatic
            self.append(step)
        return output

    def append(self, step: AnyStep) -> None:
        self.blocks[-1].steps.append(step)


def render(block: Block, inputs: Sequence[Tensor]) -> str:
    """The block as text, for people."""
    names = {id(tensor): f"in{number}" for number, tensor in enumerate(inputs)}
    lines: list[str] = []

    def name(value: Any) -> str:
        if not isinstance(value, Tensor):
            return str(value)
        if is_constant(value) and value._value is not None:
            return (
                str(value._value.tolist())
                if value._value.size <= 8
                else f"const{show(dims(value))}"
            )
        return names.setdefault(id(value), f"t{len(names) - len(inputs)}")

    def typed(tensors: Sequence[Tensor]) -> str:
        return ", ".join(f"{name(x)}: {x.dtype.name}{show(dims(x))}" for x in tensors)

    def write(current: Block, indent: str) -> None:
        for step in current.steps:
            target = f"{typed(step.outputs)} = " if step.outputs else ""
            if isinstance(step, Step):
                arguments = [
                    *map(name, step.inputs),
                    *(f"{k}={v!r}" for k, v in step.attrs.items()),
                ]
                lines.append(f"{indent}{target}{step.op.name}({', '.join(arguments)})")
                continue
            kind = f"loop over ({typed(step.parameters)}) from" if isinstance(step, Loop) else "if"
            lines.append(f"{indent}{target}{kind} {', '.join(map(name, step.operands))}")
            for inner in step.blocks:
                write(inner, indent + "    ")
        lines.append(f"{indent}give {', '.join(map(name, current.results))}")

    lines.append(f"take {typed(inputs)}")
    write(block, "")
    return "\n".join(lines)
