"""`CudnnRNNV3`, against a plain NumPy model of cuDNN and against Keras's ordinary layers."""

import numpy as np
import pytest
from helpers import assert_close, random

import thalweg as tf
from thalweg._ops.recurrent import VENDOR_BUILD

# Keras says this of its own recurrent layers, by either path.
pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")

GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}
STEPS, FEATURES, UNITS = 5, 3, 4
LENGTHS = np.int32([5, 2, 0, 4])
MASK = np.arange(STEPS) < np.array([[5], [2], [1], [4]])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def numpy_step(mode, a, b, h, c):
    if mode == "lstm":
        i, f, new, o = np.split(a + b, 4)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(new)
        return sigmoid(o) * np.tanh(c), c
    if mode == "gru":
        z, r, _ = np.split(sigmoid(a + b), 3)
        return z * h + (1 - z) * np.tanh(a[-UNITS:] + r * b[-UNITS:]), c
    return np.tanh(a + b) if mode == "rnn_tanh" else np.maximum(a + b, 0), c


def numpy_network(mode, directions, x, h, c, params, lengths):
    """One sequence at a time, time first."""
    rows, h, c = GATES[mode] * UNITS, h.copy(), c.copy()
    biases = params[-2 * rows * len(h) :].reshape(len(h), 2, rows)
    for first in range(0, len(h), directions):
        y = np.zeros((*x.shape[:2], directions, UNITS), x.dtype)
        for cell in range(first, first + directions):
            w, r, params = np.split(params, np.cumsum([rows * x.shape[2], rows * UNITS]))
            for row, length in enumerate(lengths):
                for time in range(length)[:: 1 if cell == first else -1]:
                    a = w.reshape(rows, -1) @ x[time, row] + biases[cell, 0]
                    b = r.reshape(rows, -1) @ h[cell, row] + biases[cell, 1]
                    h[cell, row], c[cell, row] = numpy_step(mode, a, b, h[cell, row], c[cell, row])
                    y[time, row, cell - first] = h[cell, row]
        x = y.reshape(*y.shape[:2], directions * UNITS)
    return [x, h, c if mode == "lstm" else np.zeros((), x.dtype)]


def arguments(mode="lstm", directions=1, layers=1, steps=STEPS, lengths=LENGTHS):
    widths = [FEATURES, *[UNITS * directions] * (layers - 1)]
    size = sum(directions * GATES[mode] * UNITS * (width + UNITS + 2) for width in widths)
    h = random(layers * directions, len(lengths), UNITS)
    return [random(steps, len(lengths), FEATURES), h, h[..., ::-1] / 2, random(size) / 3, lengths]


def run(x, h, c, params, lengths, **attrs):
    results = tf.raw_ops.CudnnRNNV3(
        input=x, input_h=h, input_c=c, params=params, sequence_lengths=lengths, **attrs
    )
    return [results.output, results.output_h, results.output_c]


def gradients(function, *inputs):
    inputs = list(map(tf.convert_to_tensor, inputs))
    with tf.GradientTape() as tape:
        tape.watch(inputs[:4])
        loss = sum(tf.reduce_sum(tf.sin(y)) for y in function(*inputs))
    return tape.gradient(loss, inputs[:4])


@pytest.mark.parametrize("mode", GATES)
@pytest.mark.parametrize(("direction", "directions"), [("unidirectional", 1), ("bidirectional", 2)])
def test_two_layers_give_cudnns_values(mode, direction, directions):
    inputs = arguments(mode, directions, layers=2)
    found = run(*inputs, rnn_mode=mode, direction=direction)
    assert_close(found, numpy_network(mode, directions, *inputs))


def test_batch_major_swaps_the_states_too():
    inputs = arguments(layers=2)
    found = run(*(x.swapaxes(0, 1) for x in inputs[:3]), *inputs[3:], time_major=False)
    assert_close(found, [y.swapaxes(0, 1) for y in numpy_network("lstm", 1, *inputs)])


def test_repeated_eager_calls_compile_once():
    inputs = arguments()
    run(*inputs)
    run(*inputs)
    before = tf.statistics()
    for _ in range(6):
        assert_close(run(*inputs), numpy_network("lstm", 1, *inputs))
    assert not (tf.statistics() - before)["compiles"]


def test_the_gradient_agrees_with_finite_differences():
    *floats, lengths = arguments(directions=2, layers=2)
    floats = [x.astype(np.float64) for x in floats]
    found = gradients(lambda *xs: run(*xs, direction="bidirectional"), *floats, lengths)
    for at, gradient in enumerate(found):
        nudge = 1e-6 * random(*floats[at].shape).astype(np.float64)[..., ::-1]
        ends = [[*floats[:at], floats[at] + n, *floats[at + 1 :]] for n in (nudge, -nudge)]
        up, down = (
            sum(np.sin(y).sum() for y in numpy_network("lstm", 2, *e, lengths)) for e in ends
        )
        assert np.sum(gradient * nudge) == pytest.approx((up - down) / 2, rel=1e-6)


def test_padding_may_hold_nan():
    x, *rest = arguments()
    spoiled = np.where(np.arange(STEPS)[:, None, None] < LENGTHS[:, None], x, np.float32("nan"))
    assert_close(gradients(run, spoiled, *rest), gradients(run, x, *rest))


def test_unknown_sizes_compile_to_one_call(tier):
    states = tf.TensorSpec([1, None, UNITS])
    specs = [tf.TensorSpec([None, None, FEATURES]), states, states, tf.TensorSpec([None])]
    specs.append(tf.TensorSpec([None], tf.int32))
    values = tf.function(run, input_signature=specs)
    slopes = tf.function(lambda *xs: gradients(run, *xs), input_signature=specs)
    graph = values.get_concrete_function().graph
    assert [node.type for node in graph.get_operations()] == ["CudnnRNNV3"]
    assert graph.outputs[0].shape.as_list() == [None, None, UNITS]
    for steps, lengths in [(5, LENGTHS), (7, np.int32([7, 3])), (3, np.int32([1, 2, 3]))]:
        inputs = arguments(steps=steps, lengths=lengths)
        before = tf.statistics()
        found = values(*inputs), slopes(*inputs)
        assert (tf.statistics() - before)["device_calls"] == (0 if tier == "interpreted" else 2)
        assert_close(found[0], numpy_network("lstm", 1, *inputs))
        assert_close(found[1], gradients(run, *inputs))


def test_a_traced_call_is_differentiated_from_outside_and_by_tf_gradients():
    def by_graph(*inputs):
        return tf.gradients([tf.sin(y) for y in run(*inputs)], list(inputs[:4]))

    inputs = list(map(tf.constant, arguments()))
    assert_close(gradients(tf.function(run), *inputs), gradients(run, *inputs))
    assert_close(tf.function(by_graph)(*inputs), gradients(run, *inputs))


def test_no_steps_leave_the_states_as_they_are():
    inputs = arguments(steps=0, lengths=np.int32([0, 0]))
    assert_close(run(*inputs), [np.zeros((0, 2, UNITS), np.float32), *inputs[1:3]])


@pytest.mark.parametrize("attrs", [{"dropout": 0.5}, {"num_proj": 2}, {"input_mode": "skip_input"}])
def test_what_is_not_built_is_refused_by_name(attrs):
    with pytest.raises(NotImplementedError, match=next(iter(attrs))):
        run(*arguments(), **attrs)


@pytest.mark.parametrize(
    ("at", "wrong", "message"),
    [
        (0, random(5, 4), "`input` needs 3 dimensions"),
        (0, random(5, 3, 3), "batch sizes"),
        (2, random(1, 4, 5), "two states"),
        (3, random(7), "must have 144 elements, but has 7"),
        (4, np.int32([1, 2, 6, 0]), "`sequence_lengths` must be from 0"),
    ],
)
def test_inputs_that_do_not_fit_are_explained(at, wrong, message):
    inputs = arguments()
    inputs[at] = wrong
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        run(*inputs)


@pytest.fixture
def layers(monkeypatch):
    """Keras's layers, believing that there is a GPU."""
    module = tf.keras.layers
    monkeypatch.setattr("keras.src.backend.tensorflow.rnn._is_gpu_available", lambda: True)
    return module


def through(layer, mask):
    """A layer's results, and the gradients of its input and weights."""
    x = tf.constant(random(4, STEPS, FEATURES))
    layer.build(x.shape)
    layer.set_weights([random(*weight.shape) / 2 for weight in layer.weights])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y, *states = layer(x, mask=None if mask is None else tf.constant(mask))
        loss = sum(tf.reduce_sum(tf.sin(each)) for each in (y, *states))
    return [y, *states, *tape.gradient(loss, [x, *layer.trainable_variables])]


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@pytest.mark.parametrize("mask", [None, MASK], ids=["whole", "masked"])
@pytest.mark.parametrize("variant", ["last", "sequences", "backwards", "bidirectional"])
def test_keras_gets_the_same_by_either_path(layers, kind, mask, variant):
    def made(use_cudnn):
        layer = getattr(layers, kind)(
            UNITS,
            return_state=True,
            return_sequences=variant != "last",
            go_backwards=variant == "backwards",
            zero_output_for_mask=variant != "last",
            use_cudnn=use_cudnn,
        )
        return layers.Bidirectional(layer) if variant == "bidirectional" else layer

    assert_close(through(made(True), mask), through(made(False), mask))


@pytest.mark.parametrize(("kind", "build"), [("GRU", "is_cuda_build"), ("LSTM", "is_rocm_build")])
def test_the_order_of_gates_follows_the_build_info(layers, kind, build, monkeypatch):
    monkeypatch.setitem(VENDOR_BUILD, build, True)
    assert tf.sysconfig.get_build_info()[build]
    both = [getattr(layers, kind)(UNITS, return_state=True, use_cudnn=x) for x in (True, False)]
    assert_close(*(through(layer, None) for layer in both))


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_keras_trains_to_the_same_weights(layers, kind):
    ids = (np.arange(50).reshape(10, STEPS) % 7 + 1) * MASK[np.arange(10) % 4]

    def trained(use_cudnn):
        model = tf.keras.Sequential(
            [
                tf.keras.Input((None,), dtype="int32"),
                layers.Embedding(8, FEATURES, mask_zero=True),
                getattr(layers, kind)(UNITS, use_cudnn=use_cudnn),
            ]
        )
        model.set_weights([random(*weight.shape) / 2 for weight in model.weights])
        model.compile("sgd", "mse")
        model.fit(ids, random(10, UNITS), batch_size=4, shuffle=False, verbose=0)
        return [*model.get_weights(), model.predict(ids, verbose=0)]

    assert_close(trained(True), trained(False))
