"""Random ops that keep their own state. Here that is a variable, beside a stateless op."""

from __future__ import annotations

from typing import Any

from thalweg._core.dtypes import DType
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._graphs import candidates
from thalweg._graphs.candidates import Candidates, Distribution, as_classes
from thalweg._graphs.definitions import Step
from thalweg._graphs.evaluation import Run
from thalweg._graphs.operations import translates
from thalweg._ops.random import BLOCKS_PER_NUMBER, PHILOX
from thalweg._ops.seeded import categorical, categorical_reserve, followed_by, seed_from
from thalweg._state import seeds

_SUCCESSORS = {
    "RandomUniform": "StatelessRandomUniformV2",
    "RandomStandardNormal": "StatelessRandomNormalV2",
    "TruncatedNormal": "StatelessTruncatedNormalV2",
}


def stream(blocks: Tensor, seed: int, seed2: int, run: Run, step: Step) -> tuple[Tensor, Tensor]:
    """A node has one stream for as long as its graph is loaded. Seeds of zero mean none."""
    pair = (seed, seed2) if seed or seed2 else None
    return run.resources.shared(step, lambda: seeds.Stream.of_node(pair)).take(blocks)


def _for_shape(shape: Any, **node: Any) -> tuple[Tensor, Tensor]:
    return stream(seeds.count_of(shape) * BLOCKS_PER_NUMBER, **node)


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


@translates("NonDeterministicInts")
def unseeded(shape: Tensor, *, dtype: DType, run: Run, step: Step) -> Tensor:
    start = _for_shape(shape, seed=0, seed2=0, run=run, step=step)
    return raw.StatelessRandomUniformFullIntV2(shape, *start, PHILOX, dtype=dtype)


@translates("Multinomial")
def multinomial(
    logits: Tensor, num_samples: Tensor, *, output_dtype: DType, run: Run, step: Step, **pair: int
) -> Tensor:
    def stream_for(shape: list[Any]) -> tuple[Tensor, Tensor]:
        return _for_shape(categorical_reserve(shape), run=run, step=step, **pair)

    return categorical(logits, num_samples, output_dtype, stream_for)


def _seed(**node: Any) -> Tensor:
    """For a sampler that cannot tell beforehand how many numbers it will need."""
    return seed_from(_for_shape([1], **node))


@translates("RandomGamma")
def gamma(shape: Tensor, alpha: Tensor, *, run: Run, step: Step, **pair: int) -> Tensor:
    start = _for_shape([1], run=run, step=step, **pair)
    return raw.StatelessRandomGammaV3(followed_by(shape, alpha), *start, PHILOX, alpha)


@translates("RandomPoisson", "RandomPoissonV2")
def poisson(
    shape: Tensor, rate: Tensor, *, dtype: DType, run: Run, step: Step, **pair: int
) -> Tensor:
    seed = _seed(run=run, step=step, **pair)
    return raw.StatelessRandomPoisson(followed_by(shape, rate), seed, rate, dtype=dtype)


@translates("ParameterizedTruncatedNormal")
def truncated(shape: Tensor, *parameters: Tensor, run: Run, step: Step, **pair: int) -> Tensor:
    """A parameter is a scalar, or has a value for each entry of the first axis."""
    column = raw.ConcatV2([[-1], raw.Fill([raw.Size(shape) - 1], 1)], 0)
    columns = [raw.Reshape(parameter, column) for parameter in parameters]
    return raw.StatelessParameterizedTruncatedNormal(
        shape, _seed(run=run, step=step, **pair), *columns
    )


@translates("SampleDistortedBoundingBox", "SampleDistortedBoundingBoxV2")
def distorted_box(
    *inputs: Tensor, seed: int, seed2: int, run: Run, step: Step, **attrs: Any
) -> Any:
    """The least part to cover is an attribute of the first form, and an input of the second."""
    coverage = [attrs.pop("min_object_covered")] if "min_object_covered" in attrs else []
    drawn = _seed(seed=seed, seed2=seed2, run=run, step=step)
    return raw.StatelessSampleDistortedBoundingBox(*inputs, *coverage, drawn, **attrs)


def _distribution(classes: Tensor, run: Run, step: Step, attrs: dict[str, Any]) -> Distribution:
    if step.op == "UniformCandidateSampler":
        return candidates.uniform(**attrs)
    if step.op == "LogUniformCandidateSampler":
        return candidates.log_uniform(**attrs)
    if step.op == "FixedUnigramCandidateSampler":
        return candidates.fixed(**attrs)
    counts = run.resources.shared((step, "counts"), lambda: candidates.new_counts(**attrs))
    return candidates.learn(counts, classes)


@translates(
    *(
        f"{kind}CandidateSampler"
        for kind in "Uniform LogUniform FixedUnigram LearnedUnigram ThreadUnsafeUnigram".split()
    )
)
def sample_classes(
    true_classes: Tensor,
    *,
    num_true: int,
    num_sampled: int,
    unique: bool,
    seed: int,
    seed2: int,
    run: Run,
    step: Step,
    **attrs: Any,
) -> Candidates:
    classes = as_classes(true_classes, num_true)
    distribution = _distribution(classes, run, step, attrs)
    start = _for_shape([1], seed=seed, seed2=seed2, run=run, step=step)
    return candidates.sample(distribution, classes, num_sampled, unique, start)


@translates("AllCandidateSampler")
def all_classes(
    true_classes: Tensor, *, num_true: int, num_sampled: int, **idle: int
) -> Candidates:
    """Every class once, so there is nothing for `unique` and the seeds to change."""
    return candidates.every_class(as_classes(true_classes, num_true), num_sampled)


@translates("ComputeAccidentalHits")
def hits(
    true_classes: Tensor, sampled_candidates: Tensor, *, num_true: int, **idle: int
) -> list[Tensor]:
    return candidates.accidental_hits(as_classes(true_classes, num_true), sampled_candidates)
