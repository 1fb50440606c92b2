"""The op that prints some tensors as another passes through it."""

from __future__ import annotations

from thalweg._core.dtypes import int64
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._graphs.definitions import Step
from thalweg._graphs.evaluation import Run
from thalweg._graphs.operations import translates
from thalweg._state.variables import Variable
from thalweg._tracing.control_flow import cond


@translates("Print")
def print_in_passing(
    input: Tensor,
    data: list[Tensor],
    *,
    message: str,
    first_n: int,
    summarize: int,
    run: Run,
    step: Step,
) -> Tensor:
    """The tensors look as they do with `tf.print`."""

    def show_data() -> None:
        text = raw.StringFormat(data, template=" ".join(["%s"] * len(data)), summarize=summarize)
        raw.PrintV2(message + text)

    if first_n < 0:
        show_data()
    else:
        calls = run.resources.shared(step, lambda: Variable(0, dtype=int64, trainable=False))
        cond(calls.assign_add(1) <= first_n, show_data, lambda: None)
    return input
