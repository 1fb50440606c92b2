"""Ops that files hold, where they have state or where TensorFlow's CPU cannot be the oracle."""

import numpy as np
import pytest
from helpers import assert_close
from op_cases import a, f, i
from stored_nodes import CASES, RECORD, run_node

import thalweg as tf
from thalweg._ops.recurrent import VENDOR_BUILD

r = tf.raw_ops
FLOAT, INT = tf.float32, tf.int32


@pytest.mark.parametrize("name", CASES)
def test_nodes_match_tensorflow(name, tier):
    with np.load(RECORD) as record:
        expected = [record[key] for key in record if key.startswith(f"{name}/")]
    assert_close(CASES[name](), expected)


def test_a_sparse_step_takes_any_number_of_rows(tier):
    variable = tf.Variable(np.zeros(3, "float32"))

    @tf.function(input_signature=[tf.TensorSpec([None], INT)])
    def step(rows):
        settings = {"alpha": 1.0, "l1": 0.0, "l2": 0.0, "grad": tf.ones(tf.shape(rows))}
        r.ResourceSparseApplyProximalGradientDescent(var=variable.handle, indices=rows, **settings)

    for rows in ([2, 2, 0], [], [1] * 5):
        step(i(rows))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"indices\[1\] = 3"):
        step(i([0, 3]))
    assert variable.numpy().tolist() == [-1, -5, -2]


@pytest.mark.parametrize(
    ("alpha", "delta"), [(f(2), f(2)), (1.0, f(1)), (a(1, float), a([1, 2], float))]
)
def test_a_step_that_does_not_fit_changes_nothing(alpha, delta):
    variable = tf.Variable([1.0, 2.0])
    with pytest.raises(tf.errors.InvalidArgumentError):
        r.ResourceApplyGradientDescent(var=variable.handle, alpha=alpha, delta=delta)
    assert variable.numpy().tolist() == [1, 2]


@pytest.mark.parametrize(
    ("op", "parameters", "attrs", "variances"),
    [
        ("RandomGamma", a([0.5, 4]), {"S": INT, "T": FLOAT}, [0.5, 4]),
        ("RandomPoisson", a([0.5, 4]), {"S": INT, "dtype": FLOAT}, [0.5, 4]),
        ("RandomPoissonV2", a([0.5, 4]), {"S": INT, "R": FLOAT}, [0.5, 4]),
    ],
)
def test_samplers_have_their_moments_and_move_on(op, parameters, attrs, variances):
    first, second = run_node(op, i([4000]), parameters, seed=1, runs=2, **attrs)
    assert first.shape == (4000, 2)
    assert [*first.mean(0), *first.var(0)] == pytest.approx([*parameters, *variances], rel=0.15)
    assert not np.array_equal(first, second)
    assert_close(run_node(op, i([4000]), parameters, seed=1, **attrs), [first])


def test_truncated_normal_has_parameters_for_each_row():
    inputs = i([2, 2000]), a([0, 10]), a(1), a([-1, 9]), a([1, 11])
    (x,) = run_node("ParameterizedTruncatedNormal", *inputs, dtype=FLOAT, T=INT, seed=1)
    assert [*x.min(1), *x.max(1), *x.std(1)] == pytest.approx([-1, 9, 1, 11, 0.54, 0.54], abs=0.03)


def test_samplers_with_a_seed_or_a_generator_agree_with_the_api():
    gamma = r.StatelessRandomGammaV2(shape=[4], seed=[1, 2], alpha=2.0)
    assert_close(gamma, tf.random.stateless_gamma([4], [1, 2], 2.0))
    first, second = (tf.random.Generator.from_seed(1) for _ in range(2))
    given = {"shape": [4], "counts": 50.0, "probs": 0.4, "dtype": INT}
    drawn = r.StatefulRandomBinomial(resource=first.state.handle, algorithm=1, **given)
    assert_close([drawn, first.state], [second.binomial(**given), second.state])


def test_non_deterministic_integers_differ():
    first, second = (run_node("NonDeterministicInts", a([3], "int64"))[0] for _ in range(2))
    assert len({*first, *second}) == 6


@pytest.mark.parametrize("version", ["", "V2"])
def test_a_sampled_box_covers_the_object(version):
    inputs = [i([40, 40, 3]), a([[[0.25, 0.25, 0.5, 0.5]]]), *[a(1)] * bool(version)]
    attrs = {} if version else {"min_object_covered": 1.0}
    op = f"SampleDistortedBoundingBox{version}"
    begin, size = run_node(op, *inputs, T=INT, seed=3, results=2, **attrs)
    assert max(begin[:2]) <= 10
    assert min((begin + size)[:2]) >= 20


@pytest.mark.parametrize(
    ("kind", "attrs", "chances"),
    [
        ("Uniform", {}, [0.25, 0.25]),
        ("LogUniform", {}, [np.log(1.5) / np.log(5)] * 2),
        (
            "FixedUnigram",
            {"unigrams": [1.0, 9.0, 4.0], "distortion": 0.5, "num_reserved_ids": 1},
            [1 / 6] * 2,
        ),
        ("LearnedUnigram", {}, [0.25, 0.4]),
        ("ThreadUnsafeUnigram", {}, [0.25, 0.4]),
    ],
)
def test_candidate_samplers_expect_the_right_counts(kind, attrs, chances):
    attrs = attrs | {"num_true": 1, "num_sampled": 3, "unique": False, "range_max": 4}
    found = run_node(f"{kind}CandidateSampler", a([[1]], "int64"), results=2, runs=2, **attrs)
    assert {*found[0], *found[2]} <= {0, 1, 2, 3}
    assert [found[1].item() / 3, found[3].item() / 3] == pytest.approx(chances)


@pytest.mark.parametrize(("first_n", "count"), [(-1, 3), (2, 2)])
def test_print_passes_its_input_on(first_n, count, capsys):
    attrs = {"T": FLOAT, "U": [INT], "message": "100%s: ", "first_n": first_n}
    assert run_node("Print", a(7), i([1, 2]), runs=3, **attrs) == [7] * 3
    assert capsys.readouterr().err == "100%s: [1 2]\n" * count


def test_the_first_top_k():
    """TensorFlow 2.21 has no kernel that matches this op."""
    assert_close(run_node("TopK", f(2, 4), T=FLOAT, k=2, results=2), tf.math.top_k(f(2, 4), 2))


def test_the_second_ctc_loss_has_its_blank_first():
    logits, given = f(5, 1, 3), {"labels_indices": [[0, 0], [0, 1]], "sequence_length": [5]}
    loss, slopes = r.CTCLoss(inputs=logits, labels_values=[1, 0], **given)
    found = r.CTCLossV2(inputs=np.roll(logits, 1, 2), labels_values=[2, 1], **given)
    assert_close(list(found), [loss, np.roll(slopes, 1, 2)])


def test_grouped_and_channels_first_conv():
    x, w = f(2, 5, 4), f(2, 2, 6)
    attrs = {"strides": [1, 1, 2], "padding": "SAME", "data_format": "CHANNELS_FIRST"}
    y = r.Conv(input=x.transpose(0, 2, 1), filter=w, groups=2, **attrs)
    assert_close(tf.transpose(y, [0, 2, 1]), tf.nn.conv1d(x, w, 2, "SAME"))
    with pytest.raises(tf.errors.InvalidArgumentError, match="groups"):
        r.Conv(input=x.transpose(0, 2, 1), filter=w, **attrs)


def test_older_cudnn_layers_and_their_gradient_op(monkeypatch):
    arrays = {"input": f(3, 2, 2), "input_h": f(1, 2, 1), "input_c": -f(1, 2, 1), "params": f(20)}
    given = {name: tf.constant(array) for name, array in arrays.items()}
    with tf.GradientTape() as tape:
        tape.watch(given)
        expected = r.CudnnRNNV3(**given, sequence_lengths=[3, 3])[:3]
    assert_close([r.CudnnRNN(**given)[:3], r.CudnnRNNV2(**given)[:3]], [expected] * 2)
    outputs = dict(zip(("output", "output_h", "output_c"), expected, strict=True))
    upstream = {f"{name}_backprop": x for name, x in outputs.items()}
    found = r.CudnnRNNBackprop(**given, **outputs, **upstream, reserve_space=f(0))
    assert_close(list(found), tape.gradient(expected, list(given.values()), list(expected)))
    monkeypatch.setitem(VENDOR_BUILD, "is_cuda_build", False)
    with pytest.raises(NotImplementedError, match="rnn_mode='gru'"):
        r.CudnnRNN(**given, rnn_mode="gru")


def test_a_gradient_is_not_lost_in_a_ragged_variant():
    x, given = tf.constant(f(3)), {"rt_nested_splits": [[0, 1, 3]], "batched_input": True}
    with tf.GradientTape() as tape:
        assert r.RaggedTensorToVariant(rt_dense_values=x, **given).shape == [2]
        tape.watch(x)
        with pytest.raises(NotImplementedError, match="RaggedTensorToVariant"):
            r.RaggedTensorToVariant(rt_dense_values=x, **given)


def test_raw_ops_check_their_arguments():
    assert r.Sum(input=[[1, 2]], axis=1).numpy().tolist() == [3]
    assert [x.numpy() for x in r.IdentityN(input=[1, "a"])] == [1, b"a"]
    with pytest.raises(TypeError, match="missing the arguments block_size"):
        r.SpaceToBatch(input=f(1, 2, 2, 1), paddings=[[0, 0]] * 2)
    with pytest.raises(TypeError, match="no arguments colour"):
        r.Neg(x=1, colour=2)
    with pytest.raises(NotImplementedError, match="Truncate"):
        r.Cast(x=1.0, DstT=tf.float16, Truncate=True)
    assert not hasattr(r, "QuantizedAdd")
