"""Ops that name stored functions. A call is inlined, and so sees its arguments' shapes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any

from thalweg._autodiff.custom import with_gradient
from thalweg._autodiff.tape import Tape, zero_gradient
from thalweg._core import dtypes
from thalweg._core.context import entered, state
from thalweg._core.convert import convert
from thalweg._core.errors import NotBuiltError
from thalweg._core.graph import writes_state
from thalweg._core.registry import raw
from thalweg._core.shapes import TensorShape, as_dims
from thalweg._core.tensor import Spec, Tensor, constant_value
from thalweg._data import optional as _registers_its_ops  # noqa: F401
from thalweg._graphs.definitions import Step, StoredFunction, edge_of
from thalweg._graphs.evaluation import Run
from thalweg._graphs.operations import translates
from thalweg._graphs.structured import holders, relaxing_loop
from thalweg._ops import lists
from thalweg._tracing.control_flow import Branches


@translates("PartitionedCall", "StatefulPartitionedCall")
def call(args: list[Tensor], *, f: str, run: Run, step: Step) -> list[Tensor]:
    return run.call(step.library[f], args)


def gradients_of(
    run: Run, function: StoredFunction, inputs: list[Tensor], wanted: Sequence[int]
) -> list[Tensor]:
    """`inputs` are the arguments, and then the results' gradients. Those not `wanted` get zeros."""
    count, tape = len(function.arguments), Tape()
    # Separate copies keep the gradients apart when one tensor is passed twice.
    arguments = [raw.Identity(x) if x.dtype in dtypes.INEXACT else x for x in inputs[:count]]
    for at in wanted:
        tape.watch(arguments[at])
    nodes = getattr(state.context, "nodes", [])
    start = len(nodes)
    with entered(state.context, (*state.tapes, tape)):
        results = run.call(function, arguments)
    if any(writes_state(node._op, node._attrs) for node in nodes[start:]):
        raise NotBuiltError(
            "A SymbolicGradient of a function that changes state or draws random numbers",
            "Do that outside the part that is differentiated.",
        )
    pairs = zip(tape.gradients(results, inputs[count:], arguments), arguments, strict=True)
    return [_zeros_for(x) if gradient is None else gradient for gradient, x in pairs]


def _zeros_for(tensor: Tensor) -> Tensor:
    is_plain = tensor.dtype.is_numpy_compatible or tensor._content is not None
    return zero_gradient(tensor) if is_plain else convert(0.0)


@translates("SymbolicGradient")
def symbolic_gradient(input: list[Tensor], *, f: str, run: Run, step: Step) -> list[Tensor]:
    function, marked = step.library[f], step.node.attr.get("_wanted")
    wanted = marked.list.i if marked else range(len(function.arguments))
    return gradients_of(run, function, input, wanted)


@translates("ToBool")
def truth(input: Tensor) -> Tensor:
    """A scalar holds if it is not zero or empty, and any other tensor if it has elements."""
    if input.dtype.is_bool and not input.ndim:
        return input
    holds = input if input.dtype.is_bool else raw.NotEqual(input, raw.ZerosLike(input))
    is_scalar = raw.Equal(raw.Rank(input), 0)
    return raw.SelectV2(is_scalar, raw.Any(raw.Reshape(holds, [-1]), 0), raw.Size(input) > 0)


def _choose(condition: Tensor, first: Any, second: Any) -> list[Tensor]:
    if (known := constant_value(condition)) is not None:
        return first() if known else second()
    branches = Branches(first, second)
    for at, pair in enumerate(zip(*branches.returned, strict=True)):
        makers = [getattr(getattr(x, "op", None), "type", "") for x in pair]
        if sorted(makers) == ["OptionalFromValue", "OptionalNone"]:
            # This is a value saved for the gradient. The compiler knows lists, but no optionals.
            side = makers.index("OptionalFromValue")
            if len(held := pair[side].op.inputs) == 1:
                for results, holder in zip(
                    branches.returned, holders(branches, side, *held), strict=True
                ):
                    results[at] = holder
    return branches.merge(condition)


@translates("If", "StatelessIf")
def branch(
    cond: Tensor, input: list[Tensor], *, then_branch: str, else_branch: str, run: Run, step: Step
) -> list[Tensor]:
    sides = (partial(run.call, step.library[name], input) for name in (then_branch, else_branch))
    return _choose(truth(cond), *sides)


@translates("Case", "StatelessCase")
def case(
    branch_index: Tensor, input: list[Tensor], *, branches: tuple[str, ...], run: Run, step: Step
) -> list[Tensor]:
    """An index out of range means the last branch. Halving keeps the nesting shallow."""
    index = raw.SelectV2(branch_index < 0, len(branches), branch_index)

    def among(start: int, stop: int) -> list[Tensor]:
        if stop - start <= 1:
            return run.call(step.library[branches[start]], input)
        middle = (start + stop) // 2
        return _choose(index < middle, partial(among, start, middle), partial(among, middle, stop))

    return among(0, len(branches))


@translates("While", "StatelessWhile")
def loop(input: list[Tensor], *, cond: str, body: str, run: Run, step: Step) -> list[Tensor]:
    """What the body only passes on, such as a variable's handle, is captured and not carried."""
    test, advance = step.library[cond], step.library[body]
    is_carried = [not advance.passes_through(at) for at in range(len(input))]

    def whole(carried: Sequence[Tensor]) -> list[Tensor]:
        new = iter(carried)
        return [next(new) if moves else old for moves, old in zip(is_carried, input, strict=True)]

    return whole(
        relaxing_loop(
            lambda *carried: [truth(run.call(test, whole(carried))[0])],
            lambda *carried: list(compress(run.call(advance, whole(carried)), is_carried)),
            list(compress(input, is_carried)),
        )
    )


@translates("IdentityN")
def identities(input: list[Tensor], *, run: Run, step: Step) -> Any:
    """With a custom gradient, these are a function's results and then its arguments."""
    label = step.node.attr.get("_gradient_op_type")
    saved = label and step.library.gradients.get(label.s)
    if not saved:
        # TensorFlow too falls back on the gradient of the function's own ops.
        return input
    calls = list(run.calls)

    def captured(source: Any) -> Tensor:
        if isinstance(source, Tensor):
            return source
        for function, values in reversed(calls):
            if function.name == source.concrete_function:
                return values[edge_of(source.name)]
        raise LookupError(f"The gradient of {step.name!r} needs {source.name!r}, which is gone.")

    def gradient(seeds: list[Tensor]) -> list[Any]:
        arguments = [*seeds, *map(captured, saved.captures)]
        found = iter(Run(run.resources).enter(step.library, saved.function, arguments))
        return [next(found) if is_given else None for is_given in saved.reaches]

    return with_gradient(input, input, gradient)


@translates("OptionalHasValue")
def has_value(optional: Tensor) -> Tensor:
    is_list = optional._content is not None
    return lists.length(optional) > 0 if is_list else raw.OptionalHasValue(optional)


@translates("OptionalGetValue")
def optional_value(
    optional: Tensor,
    *,
    output_types: tuple[dtypes.DType, ...],
    output_shapes: Sequence[TensorShape],
) -> list[Tensor]:
    if optional._content is not None:
        return [lists.pop(optional)[1]]
    specs = tuple(map(Spec, output_types, map(as_dims, output_shapes)))
    return raw.OptionalGetValue(optional, specs=specs)
