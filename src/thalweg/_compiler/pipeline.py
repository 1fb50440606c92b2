"""The compiler's passes, in order, from a specialised block to a program."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from thalweg._compiler.blocks import Block, Loop, all_steps
from thalweg._compiler.chains import CACHE, GROUP
from thalweg._compiler.commands import Commands
from thalweg._compiler.flatten import flatten
from thalweg._compiler.fuse import fuse
from thalweg._compiler.in_place import coalesce
from thalweg._compiler.lay_out import lay_out, wants_layout
from thalweg._compiler.liveness import Liveness
from thalweg._compiler.lower import Lowering
from thalweg._compiler.memory import live_ranges
from thalweg._compiler.preferences import Preferences
from thalweg._compiler.prune import prune
from thalweg._compiler.represent import with_plain_operands
from thalweg._compiler.schedule import schedule
from thalweg._compiler.sequence import sequence
from thalweg._compiler.simplify import simplify
from thalweg._compiler.steady import Form, extract_forms
from thalweg._compiler.sweep import sweep
from thalweg._compiler.widen import widen
from thalweg._core.program import Buffer, Program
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
    if device.is_wide:
        block = prune(widen(block, device))
    if "lay_out" in disabled:
        return block, []
    if any(map(wants_layout, all_steps(block))):
        block = prune(lay_out(block, device, steady))
    return extract_forms(block, steady)


def generate(
    block: Block,
    device: Preferences,
    inputs: Sequence[Tensor],
    updated: Sequence[int],
    disabled: Collection[str],
) -> Program:
    """The block's first results are new values for the `updated` inputs. The rest are outputs."""
    lowering = Lowering(block, inputs, fuse="fuse" not in disabled, is_wide=device.is_wide)
    region = lowering.region
    if "fuse" not in disabled:
        fuse(region)
    if "sweep" not in disabled:
        sweep(region, GROUP if device.is_wide else CACHE)
    variables = [lowering.inputs[at] for at in updated]
    outputs = [Buffer(x.dtype, dims(x)) for x in block.results[len(updated) :]]
    schedule(region, variables, delay_writes="schedule" not in disabled)
    external = {*lowering.inputs, *lowering.constants, *outputs}
    forms = {b: device.representation(b.dtype, len(b.dims)) for b in external if b.bytes != 0}
    tiles = {buffer: form for buffer, form in forms.items() if form is not None}
    code = with_plain_operands(flatten(region, variables + outputs), tiles)

    liveness = Liveness(code, variables, outputs)
    read_only = external.difference(variables, outputs)
    homes = {} if "in_place" in disabled else coalesce(code, liveness, external, read_only, tiles)

    is_tidy = "schedule" not in disabled
    made = Commands(code, homes, tiles, tidy_loops=is_tidy, whole_sweeps=device.is_wide)
    commands, places = made.commands, made.places
    program = Program(commands, lowering.inputs, updated, outputs, lowering.constants, tiles=tiles)
    for buffer, (first, last) in live_ranges(liveness).items():
        home = homes.get(buffer, buffer)
        if home not in external:
            span = (
                (0, len(commands)) if "plan_memory" in disabled else (places[first], places[last])
            )
            known = program.lifetimes.get(home, span)
            program.lifetimes[home] = min(known[0], span[0]), max(known[1], span[1])
    return program
