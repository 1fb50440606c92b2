"""One step of an optimizer, on a whole variable or on some of its rows.

A rule takes the op's inputs, with the values of the variable and its slots in place of their
handles, and gives their new values.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from thalweg._core.dtypes import INDICES, INEXACT, int64, resource, uint64
from thalweg._core.errors import invalid
from thalweg._core.registry import Op, raw
from thalweg._core.sizes import merge
from thalweg._core.tensor import Tensor, dims
from thalweg._ops.arguments import checked_dims
from thalweg._ops.casting import cast
from thalweg._ops.checks import require_in_range
from thalweg._ops.creation import positions
from thalweg._ops.index_math import aligned, take
from thalweg._ops.iteration import everywhere, until
from thalweg._ops.state import assign, check_dtype, value_of

Values = list[Tensor]
UpdateRule = Callable[..., Values]
# From the old values and the gradient to the new values.
Step = Callable[[Sequence[Tensor], Tensor], Values]


def _update_rows(step: Step, handles: Sequence[Tensor], grad: Tensor, indices: Tensor) -> None:
    """A row that is named several times takes one step after another."""
    shape = dims(value_of(handles[0]))
    if not shape or len(dims(indices)) != 1:
        raise invalid("`var` needs at least one dimension, and `indices` exactly one.")
    merge(dims(grad), dims(indices) + shape[1:], "the shapes of `grad` and of the chosen rows")
    require_in_range("indices", indices, shape[0])
    order = raw._ArgSort(cast(indices, uint64))
    rows, grad = take(indices, order), take(grad, order)
    places = positions(dims(rows), 0)
    previous = raw.Maximum(places - 1, 0)
    is_repeat = raw.Equal(rows, take(rows, previous)) & (places > 0)
    old = [take(value_of(handle), rows) for handle in handles]

    def step_again(trip: Tensor, is_stale: Tensor, *new: Tensor) -> Values:
        pairs = zip(new, old, strict=True)
        starts = [raw.SelectV2(aligned(is_repeat, grad), take(a, previous), b) for a, b in pairs]
        return [is_stale & take(is_stale, previous), *step(starts, grad)]

    start = is_repeat, *step(old, grad)
    _, *new = until(lambda is_stale, *_: everywhere(~is_stale), step_again, *start)
    for handle, values in zip(handles, new, strict=True):
        raw.ResourceScatterUpdate(handle, rows, values)


def _define(name: str, rule: UpdateRule, slots: int, *, is_sparse: bool) -> None:
    parameters = inspect.signature(rule).parameters.values()
    names = [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY]
    variables = names[: 1 + slots]
    after_grad = names.index("grad") + 1
    inputs = (*names[:after_grad], "indices", *names[after_grad:]) if is_sparse else tuple(names)

    def update(*tensors: Tensor, **attrs: Any) -> None:
        scalars = dict(zip(inputs, tensors, strict=True))
        handles = [scalars.pop(variable) for variable in variables]
        grad, indices = scalars.pop("grad"), scalars.pop("indices", None)
        for label, scalar in scalars.items():
            checked_dims(scalar, label, ())
        for label, handle in zip(variables, handles, strict=True):
            check_dtype(handle, grad)
            checked_dims(value_of(handle), label, dims(value_of(handles[0])))

        def step(values: Sequence[Tensor], grad: Tensor) -> Values:
            return rule(*values, grad=grad, **scalars, **attrs)

        if indices is not None:
            _update_rows(step, handles, grad, indices)
            return
        old = list(map(value_of, handles))
        checked_dims(grad, "grad", dims(old[0]))
        for handle, new in zip(handles, step(old, grad), strict=True):
            assign(handle, new)

    own: dict[str, Any] = {"indices": INDICES, "global_step": {int64}}
    own |= {variable: {resource} for variable in variables}
    options: dict[str, Any] = {"types": INEXACT, "own": own, "returns": (), "stateful": "writes"}
    Op(name, "composite", update, inputs=inputs, **options).shape(lambda *inputs, **attrs: ())


def optimizer(name: str, *, slots: int, sparse: bool = True) -> Callable[[UpdateRule], UpdateRule]:
    """Defines ResourceApply<name>, and ResourceSparseApply<name> if TensorFlow has it."""

    def define(rule: UpdateRule) -> UpdateRule:
        _define(f"ResourceApply{name}", rule, slots, is_sparse=False)
        if sparse:
            _define(f"ResourceSparseApply{name}", rule, slots, is_sparse=True)
        return rule

    return define
