"""The compiler's passes, in order, from a specialised block to a program."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate

from thalweg._compiler.blocks import Block, Loop, all_steps
from thalweg._compiler.flatten import Copy, Goto, Instruction, Label, flatten
from thalweg._compiler.fuse import fuse
from thalweg._compiler.in_place import coalesce
from thalweg._compiler.lay_out import Preferences, lay_out, wants_layout
from thalweg._compiler.liveness import Liveness
from thalweg._compiler.loops import simplest_loops, standard_form
from thalweg._compiler.lower import Lowering
from thalweg._compiler.memory import live_ranges
from thalweg._compiler.prune import prune
from thalweg._compiler.schedule import schedule
from thalweg._compiler.sequence import sequence
from thalweg._compiler.simplify import simplify
from thalweg._compiler.steady import Form, extract_forms
from thalweg._compiler.sweep import sweep
from thalweg._compiler.tasks import SortTask, SweepTask, Task
from thalweg._core import dtypes, kernel
from thalweg._core.program import Buffer, Command, Jump, Launch, Program, Sweep
from thalweg._core.sizes import product
from thalweg._core.symbolic import Symbol
from thalweg._core.tensor import Tensor, dims


def optimise(
    block: Block, device: Preferences, steady: Sequence[Tensor], disabled: Collection[str]
) -> tuple[Block, list[Form]]:
    """The forms are further inputs of the block, made from the `steady` ones."""
    block = prune(block)
    if "simplify" in disabled:
        return block, []
    block = prune(simplify(block, device.supports))
    if "sequence" not in disabled and any(isinstance(step, Loop) for step in all_steps(block)):
        block = prune(sequence(block, device.supports))
    if "lay_out" in disabled:
        return block, []
    if any(map(wants_layout, all_steps(block))):
        block = prune(lay_out(block, device, steady))
    return extract_forms(block, steady)


def generate(
    block: Block, inputs: Sequence[Tensor], updated: Sequence[int], disabled: Collection[str]
) -> Program:
    """The block's first results are new values for the `updated` inputs. The rest are outputs."""
    lowering = Lowering(block, inputs, fuse="fuse" not in disabled)
    region = lowering.region
    if "fuse" not in disabled:
        fuse(region)
    if "sweep" not in disabled:
        sweep(region)
    variables = [lowering.inputs[at] for at in updated]
    outputs = [Buffer(x.dtype, dims(x)) for x in block.results[len(updated) :]]
    schedule(region, variables, delay_writes="schedule" not in disabled)
    code = flatten(region, variables + outputs)

    liveness = Liveness(code, variables, outputs)
    external = {*lowering.inputs, *lowering.constants, *outputs}
    read_only = external.difference(variables, outputs)
    homes = {} if "in_place" in disabled else coalesce(code, liveness, external, read_only)

    commands, places = _commands(code, homes, tidy_loops="schedule" not in disabled)
    program = Program(commands, lowering.inputs, updated, outputs, lowering.constants)
    for buffer, (first, last) in live_ranges(liveness).items():
        home = homes.get(buffer, buffer)
        if home not in external:
            span = (
                (0, len(commands)) if "plan_memory" in disabled else (places[first], places[last])
            )
            known = program.lifetimes.get(home, span)
            program.lifetimes[home] = min(known[0], span[0]), max(known[1], span[1])
    return program


def _commands(
    code: Sequence[Instruction], homes: dict[Buffer, Buffer], *, tidy_loops: bool
) -> tuple[list[Command], list[int]]:
    """The commands, and the one at which each instruction takes effect."""

    def home(buffer: Buffer) -> Buffer:
        return homes.get(buffer, buffer)

    def at_home(launch: Launch) -> Launch:
        return replace(launch, buffers=tuple(map(home, launch.buffers)))

    def is_kept(instruction: Instruction) -> bool:
        if isinstance(instruction, Copy):
            return home(instruction.source) is not home(instruction.target)
        return not isinstance(instruction, Label)

    places = list(accumulate(map(is_kept, code), initial=0))
    labels = {x: places[at] for at, x in enumerate(code) if isinstance(x, Label)}
    commands: list[Command] = []
    for instruction in filter(is_kept, code):
        match instruction:
            case Goto(label=label, unless=condition):
                commands.append(Jump(labels[label], condition and home(condition)))
                continue
            case Copy(source=source, target=target):
                size = product(target.dims)
                sizes = () if size == 1 else (size,)
                launch = Launch(
                    _copy(target.dtype.size, size == 1), (source, target), sizes, "copy"
                )
            case SortTask(reads=reads, writes=writes, sizes=rows):
                launch = Launch(kernel.SortKernel(), (*reads, *writes), rows, "ArgSort")
            case SweepTask(slices=slices, number=number, tasks=tasks, own=own):
                launches = [at_home(_launch(task, tidy_loops)) for task in tasks]
                uses = [(b, at) for at, each in enumerate(launches) for b in each.buffers]
                firsts, lasts = dict(reversed(uses)), dict(uses)
                lifetimes = {buffer: (firsts[buffer], lasts[buffer]) for buffer in own}
                commands.append(Sweep(slices, number, launches, lifetimes, instruction.writes[-1]))
                continue
            case Task():
                launch = _launch(instruction, tidy_loops)
        commands.append(at_home(launch))
    return commands, places


def _launch(task: Task, tidy_loops: bool) -> Launch:
    launch = standard_form(simplest_loops(task.kernel) if tidy_loops else task.kernel)
    label = " ".join(task.labels) or "move"
    return replace(launch, label=label, grows=task.grows, source=task.source)


@cache
def _copy(item_size: int, is_scalar: bool) -> kernel.Kernel:
    """One kernel copies every buffer that has elements of this size."""
    dtype, count = dtypes.integer_type(item_size), Symbol("n0")
    axes = () if is_scalar else (Symbol("i0", extent=count.value),)
    index = axes[0].value if axes else 0
    store = kernel.Store(kernel.Load(dtype, 1, index), kernel.Load(dtype, 0, index))
    return kernel.Kernel(axes, (store,), buffers=(dtype, dtype), sizes=(count,) if axes else ())
