"""Generators, distributions and candidate samplers."""

import numpy as np
import pytest
from helpers import assert_close

import thalweg as tf

r = tf.random
SEED, COUNT = [1, 2], 20_000


def test_a_generator_advances_alike_in_every_tier(tier):
    generator = r.Generator.from_seed(1234)
    draw = tf.function(lambda: generator.normal([2]))
    assert_close(draw(), np.float32([0.9356609, 1.0854306]))
    assert generator.state.numpy().tolist() == [1234 + 2 * 256, 0, 0]
    copy = r.Generator(copy_from=generator)
    assert_close(draw(), copy.normal([2]))


def test_a_generators_counter_carries():
    generator = r.Generator.from_state([-1, 0, 7], "philox")
    generator.skip(1)
    assert generator.state.numpy().tolist() == [255, 1, 7]


def test_split_generators_differ():
    children = r.Generator.from_seed(1).split(3)
    assert len({float(child.uniform([])) for child in children}) == 3


@pytest.mark.parametrize(
    ("draw", "mean", "variance"),
    [
        (lambda: r.stateless_gamma([COUNT], SEED, 0.5, 2.0), 0.25, 0.125),
        (lambda: r.gamma([COUNT], 9.0, seed=1), 9, 9),
        (lambda: r.poisson([COUNT], 3.5, seed=1), 3.5, 3.5),
        (lambda: r.stateless_binomial([COUNT], SEED, 40.0, 0.25), 10, 7.5),
        (lambda: r.categorical(np.log([[1.0, 3.0]]), COUNT, seed=1), 0.75, 0.1875),
        (
            lambda: r.stateless_parameterized_truncated_normal([COUNT], SEED, 0.0, 1.0, 5.0, 99.0),
            5.1865,
            0.0327,
        ),
    ],
)
def test_moments(draw, mean, variance):
    r.set_seed(0)
    samples = draw().numpy()
    assert samples.mean() == pytest.approx(mean, abs=4 * (variance / COUNT) ** 0.5)
    assert samples.var() == pytest.approx(variance, rel=0.08)


def test_samples_carry_the_gradient_of_their_mean():
    alpha, mean = tf.Variable(2.0), tf.Variable(0.0)
    with tf.GradientTape() as tape:
        gamma = r.stateless_gamma([500], SEED, alpha)
        normal = r.stateless_parameterized_truncated_normal([500], SEED, mean, 1.0, -2.0, 2.0)
        total = tf.reduce_mean(gamma + normal)
    assert [float(g) for g in tape.gradient(total, [alpha, mean])] == pytest.approx(
        [1, 0.774], 0.07
    )


@pytest.mark.parametrize(
    ("sampler", "options", "chances"),
    [
        (r.uniform_candidate_sampler, {}, [0.25] * 4),
        (r.log_uniform_candidate_sampler, {}, np.diff(np.log([1, 2, 3, 4, 5])) / np.log(5)),
        (
            r.fixed_unigram_candidate_sampler,
            {"unigrams": [1, 4, 25], "distortion": 0.5, "num_reserved_ids": 1},
            [0, 1 / 8, 2 / 8, 5 / 8],
        ),
    ],
)
def test_candidates_come_as_often_as_expected(sampler, options, chances):
    r.set_seed(0)
    sampled, expected, _ = sampler([[0, 1, 2, 3]], 4, COUNT, False, 4, **options)
    assert_close(expected[0] / COUNT, np.float32(chances))
    assert np.bincount(sampled) / COUNT == pytest.approx(chances, abs=0.015)


def test_unique_candidates_are_distinct(tier):
    r.set_seed(0)
    sample = tf.function(lambda x: r.log_uniform_candidate_sampler(x, 1, 20, True, 20))
    classes = tf.constant([[0], [19]], tf.int64)
    sampled, expected, _ = sample(classes)
    assert sorted(sampled.numpy()) == list(range(20))
    assert 0.2 < expected[1, 0] < expected[0, 0] <= 1
    shapes = [x.shape for x in sample.get_concrete_function(classes).structured_outputs]
    assert shapes == [[20], [2, 1], [20]]


def test_too_few_classes_are_refused():
    with pytest.raises(tf.errors.InvalidArgumentError, match="out of 2"):
        r.fixed_unigram_candidate_sampler([[0]], 1, 3, True, 3, unigrams=[1, 0, 1])


def test_unigrams_are_learned_or_read(tmp_path):
    expected = [r.learned_unigram_candidate_sampler([[1]], 1, 1, False, 3)[1] for _ in range(2)]
    assert np.ravel(expected) == pytest.approx([1 / 3, 1 / 2])
    path = tmp_path / "vocabulary.csv"
    path.write_bytes(b"the,3\r\n\r\nof,1\r\n")
    read = r.fixed_unigram_candidate_sampler([[0]], 1, 1, False, 2, str(path))
    assert read.true_expected_count.numpy().tolist() == [[0.75]]
    path.write_text("the,3\nof,many\n")
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"vocabulary\.csv, line 2"):
        r.fixed_unigram_candidate_sampler([[0]], 1, 1, False, 2, str(path))


def test_each_kind_of_op_has_its_own_stream_and_tracing_disturbs_none():
    r.set_seed(1)
    r.uniform([2], seed=3)
    tf.function(lambda: r.uniform([2]))()
    assert r.normal([2], seed=3).numpy() == pytest.approx([-0.6709, 0.2236], abs=1e-4)
    assert_close(r.uniform([2]), np.float32([0.16513085, 0.9014813]))


def test_an_empty_range_can_fill_an_empty_shape():
    assert r.uniform([0], 2, 2, tf.int32).shape == [0]
    with pytest.raises(tf.errors.InvalidArgumentError, match="minval < maxval"):
        r.uniform([1], 2, 2, tf.int32)


def test_a_function_draws_tensorflows_numbers_from_the_global_seed(tier):
    r.set_seed(1)
    draw = tf.function(lambda: (r.uniform([1]), r.normal([1])))
    numbers = np.ravel([draw(), draw()])
    assert numbers == pytest.approx([0.812696, 0.281834, 0.527289, -0.290257], abs=1e-5)


def test_later_calls_with_a_seed_stay_in_step_with_tensorflow():
    r.set_seed(1)
    *_, order = (r.shuffle(tf.range(5), seed=3) for _ in range(3))
    *_, classes = (r.categorical([[0.0, 1, 2]], 5, seed=3) for _ in range(3))
    assert_close([order, classes], [np.int32([4, 3, 0, 1, 2]), np.int64([[2, 2, 1, 2, 2]])])
