"""Random ops that keep their own state. Here that is a variable, beside a stateless op."""

from __future__ import annotations

from typing import Any

from thalweg._core.dtypes import DType
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._graphs.definitions import Step
from thalweg._graphs.evaluation import Run
from thalweg._graphs.operations import translates
from thalweg._ops.random import PHILOX
from thalweg._runtime import seeds

_SUCCESSORS = {
    "RandomUniform": "StatelessRandomUniformV2",
    "RandomStandardNormal": "StatelessRandomNormalV2",
    "TruncatedNormal": "StatelessTruncatedNormalV2",
}


def stream(blocks: Tensor, seed: int, seed2: int, run: Run, step: Step) -> tuple[Tensor, Tensor]:
    """A node has one stream for as long as its graph is loaded. Seeds of zero mean none."""
    pair = (seed, seed2) if seed or seed2 else None
    return run.resources.shared(step, lambda: seeds.Stream.of_node(pair)).take(blocks)


def _for_shape(shape: Tensor, **node: Any) -> tuple[Tensor, Tensor]:
    return stream(seeds.count_of(shape) * seeds.BLOCKS_PER_NUMBER, **node)


@translates(*_SUCCESSORS)
def draw(shape: Tensor, *, dtype: DType, run: Run, step: Step, **pair: int) -> Tensor:
    start = _for_shape(shape, run=run, step=step, **pair)
    return getattr(raw, _SUCCESSORS[step.op])(shape, *start, PHILOX, dtype=dtype)


@translates("RandomUniformInt")
def integers(shape: Tensor, *bounds: Tensor, run: Run, step: Step, **pair: int) -> Tensor:
    start = _for_shape(shape, run=run, step=step, **pair)
    return raw.StatelessRandomUniformIntV2(shape, *start, PHILOX, *bounds)


@translates("RandomShuffle")
def shuffle(value: Tensor, *, run: Run, step: Step, **pair: int) -> Tensor:
    start = stream(seeds.blocks_to_shuffle(value), run=run, step=step, **pair)
    return raw.StatelessShuffle(value, *start, PHILOX)
