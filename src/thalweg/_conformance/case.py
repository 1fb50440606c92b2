"""A row of a family's table, and the cases that it stands for: one for each group of dtypes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from thalweg._conformance.inputs import Input
from thalweg._core import dtypes
from thalweg._core.dtypes import DType

# "scaled" allows for errors in proportion to a typical element of the result, as sums need.
Precision = Literal["exact", "relative", "scaled"]

# The dtypes of a group run in one function, where their kernels often merge. A device that lacks
# one kind of number still shows what it does with the others.
_GROUPS = {
    "float32": {dtypes.float32},
    "float64": {dtypes.float64},
    "halves": dtypes.HALVES,
    "integers": dtypes.INTEGERS,
    "complex": dtypes.COMPLEX,
    "bool": dtypes.BOOLEAN,
}

SINGLE = frozenset({dtypes.float32})
WIDE = SINGLE | {dtypes.float64}
# A dtype or two of each kind, for ops whose kernels differ little by dtype.
SOME_FLOATS = WIDE | {dtypes.float16}
SOME_REALS = SINGLE | {dtypes.bfloat16, dtypes.int8, dtypes.int64}
SOME_NUMBERS = SOME_REALS | {dtypes.complex64}
EVERY_TYPE = dtypes.NUMBERS | dtypes.BOOLEAN


class Row:
    """
    Args:
        gradient: Whether gradients are compared too, for the inputs that can have them.
        precision: How the results are compared. Gradients are always "scaled".
        slack: Multiplies the tolerance, where the mathematics magnifies rounding errors.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *inputs: Input,
        types: Collection[DType] = SINGLE,
        gradient: bool = True,
        precision: Precision = "scaled",
        slack: float = 1,
    ) -> None:
        self.function = function
        self.inputs = inputs
        self.types = types
        self.gradient = gradient
        self.precision = precision
        self.slack = slack


def exact(function: Callable[..., Any], *inputs: Input, **options: Any) -> Row:
    """A row whose results are only moved or chosen, and so never rounded."""
    return Row(function, *inputs, precision="exact", **options)


Table = dict[str, Row]


@dataclass(frozen=True)
class Case:
    family: str
    name: str
    row: Row
    dtypes: tuple[DType, ...]


def expand(family: str, table: Table) -> Iterator[Case]:
    for name, row in table.items():
        for group, members in _GROUPS.items():
            chosen = sorted((dtype for dtype in row.types if dtype in members), key=str)
            if chosen:
                yield Case(family, f"{family}/{name}/{group}", row, tuple(chosen))
