"""Looks over the steps that are about to run, so that a graph is refused whole and early."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from thalweg._core import settings
from thalweg._core.errors import NotFoundError, PermissionDeniedError
from thalweg._core.graph import Node, has_effects
from thalweg._core.registry import OPS
from thalweg._formats.op_signatures import signature_of
from thalweg._graphs.definitions import Library, Step, StoredFunction, closure, predecessors
from thalweg._graphs.operations import implementation

MAX_CALL_DEPTH = 40
# Functions are inlined, so a small file could otherwise ask for any amount of work.
MAX_STEPS = 2_000_000
# The scheduler gives these their meaning.
CONTROL_FLOW = frozenset("Enter Exit LoopCond Merge NextIteration Switch".split())
_CALLS = frozenset("Case If StatefulPartitionedCall While".split())
_FILE_WRITERS = frozenset(
    """
    CreateSummaryFileWriter DatasetToTFRecord MergeV2Checkpoints Save SaveSlices SaveV2 WriteFile
    """.split()
)


def role(step: Step) -> str:
    """The op's name, without the prefix of one that forwards a reference."""
    return step.op.removeprefix("Ref")


def is_supported(op: str) -> bool:
    return op.removeprefix("Ref") in CONTROL_FLOW or implementation(op) is not None


def writes_variable(step: Step) -> bool:
    signature = signature_of(step.op)
    if signature and signature.inputs and signature.inputs[0].is_reference:
        return any(output.is_reference for output in signature.outputs) and role(step) == step.op
    return step.op.startswith(("Assign", "Resource")) and not (signature and signature.outputs)


def has_effect(step: Step) -> bool:
    """Whether a function runs the step even if no result needs it."""
    if isinstance(step.node, Node):
        return has_effects(step.node._op, step.node._attrs)
    signature = signature_of(step.op)
    if step.op in _CALLS or signature is None:
        return step.op in _CALLS or step.op in step.library
    is_own = step.op in OPS and OPS[step.op].stateful in ("writes", "checks")
    return is_own or not signature.outputs or writes_variable(step)


def roots(function: StoredFunction) -> list[str]:
    """The steps that a call runs for their own sake."""
    effects = [name for name in function.nodes if has_effect(function[name])]
    return [*function.definition.control_ret.values(), *effects, *function.kept]


def _writes_file(step: Step) -> bool:
    if step.op == "PrintV2":
        return step.attrs["output_stream"].startswith(b"file://")
    return step.op in _FILE_WRITERS


class Survey:
    """Finds the ops that some steps need, in the functions that they call too."""

    def __init__(self) -> None:
        self.ops: Counter[str] = Counter()
        self.file_writers: set[str] = set()
        self._sizes: dict[StoredFunction, int] = {}

    def add(self, steps: Iterable[Step], depth: int = 0) -> int:
        """Returns how many steps there are once the calls are inlined."""
        size = 0
        for step in steps:
            size += 1
            if isinstance(step.node, Node):
                continue
            if step.op not in step.library:
                self.ops[step.op] += 1
            if _writes_file(step):
                self.file_writers.add(step.op)
            if is_supported(step.op) or step.op in step.library:
                size += sum(self.add_call(step.library, f, depth + 1) for f in step.functions)
            if size > MAX_STEPS:
                raise step.library.damage(f"its calls add up to more than {MAX_STEPS} nodes.")
        return size

    def add_call(self, library: Library, name: str, depth: int = 0) -> int:
        function = library[name]
        if depth > MAX_CALL_DEPTH:
            reason = f"{name!r} calls itself, or calls are nested over {MAX_CALL_DEPTH} deep."
            raise library.damage(reason)
        if function not in self._sizes:
            given = set(function.arguments)
            names = [edge[0] for edge in function.results if edge not in given] + roots(function)
            steps = closure(function, names, lambda step: predecessors(step, given))
            self._sizes[function] = self.add(steps, depth)
        return self._sizes[function]

    @property
    def missing(self) -> list[str]:
        return sorted(op for op in self.ops if not is_supported(op))

    def check(self, place: str) -> None:
        if self.missing:
            raise NotFoundError(
                None,
                None,
                f"{place} needs ops that Thalweg does not load: {', '.join(self.missing)}. Feed "
                "the tensors that they compute, or fetch only what does not need them.",
            )
        if self.file_writers and not settings.current().allow_writes:
            raise PermissionDeniedError(
                None,
                None,
                f"{place} would write files, with {', '.join(sorted(self.file_writers))}. If you "
                "trust it, set THALWEG_ALLOW_WRITES=1 or use thalweg.options(allow_writes=True).",
            )
