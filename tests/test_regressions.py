"""The right values for faults that the differential tester and the test of huge tensors found."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import assert_close, with_unknown_sizes

import thalweg as tf


@pytest.mark.parametrize("with_batch", [False, True])
def test_the_gradient_of_unpooling_with_unknown_sizes(with_batch, tier):
    def slope(image, pooled, argmax):
        with tf.GradientTape() as tape:
            tape.watch(pooled)
            spread = tf.raw_ops.MaxPoolGradWithArgmax(
                input=image,
                grad=pooled,
                argmax=argmax,
                ksize=[1, 2, 2, 1],
                strides=[1, 2, 2, 1],
                padding="VALID",
                include_batch_in_index=with_batch,
            )
        return tape.gradient(spread, pooled, image)

    image = np.arange(8, dtype="float32").reshape(2, 2, 2, 1)
    argmax = np.reshape([3, 1 + 4 * with_batch], (2, 1, 1, 1))
    inputs = image, np.ones(argmax.shape, "float32"), argmax
    assert_close(
        with_unknown_sizes(slope, *inputs)(*inputs), np.float32([3, 5]).reshape(2, 1, 1, 1)
    )


@pytest.mark.parametrize("reverse", [False, True])
def test_ties_share_the_gradient_of_the_nth_element(reverse, tier):
    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            middle = tf.raw_ops.NthElement(input=x, n=1, reverse=reverse)
        return tape.gradient(middle, x)

    x = np.float32([[2, 7, 2], [1, 3, 2]])
    assert_close(with_unknown_sizes(slope, x)(x), np.float32([[0.5, 0, 0.5], [0, 0, 1]]))


@pytest.mark.parametrize(
    ("reduce", "right"),
    [(tf.argmax, 2**22 + 2), (lambda x: tf.reduce_sum(tf.cast(x, tf.int64) + 1), 2**22 + 8)],
)
def test_a_long_reduction_does_not_store_its_operand(reduce, right):
    x = tf.constant(np.pad(np.int8([5]), (2**22 + 2, 0)))
    function = tf.function(reduce, jit_compile=True)
    assert function(x) == right
    # Each thread keeps an arena of its own, so a new one has to allocate all that the call needs.
    tracemalloc.start()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(function, x).result()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**20


@pytest.mark.filterwarnings("error")
def test_the_ctc_loss_of_nan_is_nan_without_a_warning():
    logits = np.full((2, 1, 3), np.nan, "float32")
    assert np.isnan(
        tf.raw_ops.CTCLoss(
            inputs=logits, labels_indices=[[0, 0]], labels_values=[1], sequence_length=[2]
        )[0]
    )


def test_a_float64_op_sees_its_attribute_as_a_saved_copy_does():
    x, fifth = tf.constant([-1.0], tf.float64), 0.20000000298023224
    assert tf.nn.leaky_relu(x, 0.2).numpy() == -fifth
    assert tf.raw_ops.LeakyReluGrad(gradients=x, features=x, alpha=0.2).numpy() == -fifth
    assert tf.raw_ops.ApproximateEqual(x=x * 0, y=x * 0.200000001, tolerance=0.2)


def test_a_counted_loop_keeps_the_checks_of_its_condition(tier):
    def goes_on(trip, x):
        tf.debugging.assert_less(x, 5.0)
        return trip < 10

    count = tf.function(lambda x: tf.while_loop(goes_on, lambda i, x: (i + 1, x + 1), (0, x))[1])
    assert count(tf.constant(-6.0)) == 4
    with pytest.raises(tf.errors.InvalidArgumentError):
        count(tf.constant(0.0))


def test_popping_an_empty_list_fails(tier):
    @tf.function
    def total(x, count):
        items, result = tf.raw_ops.TensorListFromTensor(tensor=x, element_shape=-1), 0.0
        for _ in tf.range(count):
            items, last = tf.raw_ops.TensorListPopBack(
                input_handle=items, element_shape=-1, element_dtype=tf.float32
            )
            result += last
        return result

    assert total(tf.constant([1.0, 2.0]), tf.constant(2)) == 3
    with pytest.raises(tf.errors.InvalidArgumentError, match="empty"):
        total(tf.constant([1.0, 2.0]), tf.constant(3))


@pytest.mark.parametrize("index", [[2**32 + 1], np.array([2**32 + 1]), np.array([1.5])])
def test_an_index_is_never_cut_short(index):
    table = tf.Variable([1.0, 2.0])
    for read in (table.sparse_read, lambda at: tf.gather(table, at)):
        with pytest.raises(tf.errors.InvalidArgumentError):
            read(index)
    assert tf.IndexedSlices([1.0], index).indices.numpy().tolist() == list(index)


def test_an_operand_wraps_around_as_in_tensorflow():
    assert tf.constant(3) * 2654435761 == -626627309


def test_recomputing_reaches_variables_that_the_function_makes():
    for _ in range(20):
        scales = []

        def layers(x, scales=scales):
            for at in range(4):
                x = tf.sin(x) * 2 + 1
                scales[at:] = scales[at:] or [tf.Variable(1.0)]
                x = x * scales[at]
            return x

        with tf.GradientTape() as tape:
            y = tf.recompute_grad(layers)(tf.constant(1.0))
        assert all(slope is not None for slope in tape.gradient(y, scales))


@pytest.mark.parametrize("decorate", [lambda method: method, tf.function])
def test_a_method_with_a_custom_gradient_gives_none_for_self(decorate):
    class Doubler:
        @decorate
        @tf.custom_gradient
        def apply(self, x):
            return x * 2, lambda g: g * 7

    x = tf.Variable(1.0)
    with tf.GradientTape() as tape:
        y = Doubler().apply(x)
    assert tape.gradient(y, x) == 7


def test_a_module_finds_variables_in_a_record_that_has_no_length():
    class Holder:
        def __init__(self, variable):
            self.variable = variable

        def __tf_flatten__(self):
            return (), (self.variable,)

    module = tf.Module()
    module.holder = Holder(tf.Variable(3j))
    assert [complex(variable) for variable in module.variables] == [3j]


@pytest.mark.parametrize(
    ("dtype", "divisors", "quotient"),
    [
        ("int32", [2] * 64, 0),
        ("int64", [2**32 + 1, 2**32 - 1], 0),
        ("int64", [3, -2], -16),
        ("uint8", [3, 2], 16),
    ],
)
def test_dividing_one_row_many_times(dtype, divisors, quotient, tier):
    variable = tf.Variable([100, 7], dtype=dtype)
    updates = tf.IndexedSlices(tf.constant(divisors, dtype), tf.constant([0] * len(divisors)))
    tf.function(lambda: variable.scatter_div(updates))()
    assert variable.numpy().tolist() == [quotient, 7]


@pytest.mark.parametrize(
    "bounds",
    [(2**62, 2**62 + 3, 1), (2**62 + 3, 2**62, -2), (-(2**63), 2**63 - 1, 2**62), (3, 3, 1)],
)
def test_a_ragged_range_of_large_integers(bounds):
    assert tf.ragged.range(*bounds, dtype=tf.int64).to_list() == [list(range(*bounds))]


def test_the_extreme_of_infinities_is_infinite(tier):
    def extremes(x):
        sparse = tf.SparseTensor([[0, 0], [2, 1]], x, [3, 2])
        greatest, least = tf.math.segment_max(x, [0, 2]), tf.math.segment_min(-x, [0, 2])
        return [greatest, -least, tf.sparse.reduce_max(sparse, 1)]

    assert_close(tf.function(extremes)(np.float32([-np.inf, 1])), [np.float32([-np.inf, 0, 1])] * 3)


def test_zeta_of_an_infinite_order():
    assert_close(tf.math.zeta([np.inf] * 2, [2.0, 1.0]), np.float32([0, 1]))


_raw = tf.raw_ops
_ROWS, _IMAGE = np.ones((2, 3), "float32"), np.ones((1, 2, 2, 1), "float32")


def _convolve(**attrs):
    usual = {"strides": [1] * 4, "padding": "VALID"}
    return _raw.Conv2D(input=_IMAGE, filter=np.ones((1, 1, 1, 1), "float32"), **usual | attrs)


def _rows():
    return _raw.TensorListFromTensor(tensor=_ROWS, element_shape=[3])


REFUSED = {
    "one or two operands": lambda: _raw.Einsum(inputs=[_ROWS] * 3, equation="ij,ij,ij->ij"),
    "and '->'": lambda: _raw.Einsum(inputs=[_ROWS], equation="ij"),
    "is 'nchw'": lambda: _convolve(data_format="nchw"),
    "`strides`": lambda: _convolve(strides=[]),
    "`explicit_paddings`": lambda: _convolve(explicit_paddings=[0, 0, 1, 1, 1, 1, 0, 0]),
    "is 'CHW'": lambda: _raw.BiasAdd(value=_ROWS, bias=_ROWS[0], data_format="CHW"),
    "is 'abcd'": lambda: _raw.FusedBatchNormV3(
        x=_IMAGE, scale=[1.0], offset=[0.0], mean=[0.0], variance=[1.0], data_format="abcd"
    ),
    "list of 5 elements": lambda: _raw.TensorListStack(
        input_handle=_rows(), element_shape=[3], element_dtype=tf.float32, num_elements=5
    ),
    "cannot put int32": lambda: _raw.TensorListPushBack(input_handle=_rows(), tensor=[1, 2, 3]),
    "shape of its rows": tf.function(
        lambda: tf.TensorArray(tf.float32, 0, element_shape=[None, None]).concat()
    ),
    "`dy`": lambda: _raw.StridedSliceGrad(
        shape=[2, 3], begin=[0, 0], end=[2, 3], strides=[1, 1], dy=_ROWS.T
    ),
    "one size for each axis": lambda: _raw.Slice(input=_ROWS[0], begin=[0], size=1),
    "`size_splits`": lambda: _raw.SplitV(value=_ROWS, size_splits=2, axis=0, num_split=1),
    "int16 cannot index": lambda: tf.math.top_k(tf.range(40_000), 1, index_type=tf.int16),
    "8589934592 does not fit": lambda: tf.broadcast_dynamic_shape(np.int64([2**33]), np.int64([1])),
    "4294967296 does not fit": lambda: tf.shape(tf.zeros([0, 2**32])),
    "names, slices and tensors": lambda: _raw.SaveV2(
        prefix="unwritten", tensor_names=["a"], shape_and_slices=["", ""], tensors=[_ROWS]
    ),
    "`uniform_noise`": lambda: _raw.ExtractGlimpseV2(
        input=_IMAGE, size=[1, 1], offsets=[[0.0, 0.0]], uniform_noise=True, noise="zero"
    ),
}


@pytest.mark.parametrize("words", REFUSED)
def test_an_argument_that_cannot_take_effect_is_refused(words):
    with pytest.raises(tf.errors.InvalidArgumentError, match=words):
        REFUSED[words]()


def test_the_difference_of_long_lists_of_strings():
    words = tf.strings.as_string(tf.range(100_000))
    kept, places = _raw.ListDiff(x=words, y=words[1:])
    assert (kept.numpy().tolist(), places.numpy().tolist()) == ([b"0"], [0])


def test_the_sign_of_a_tiny_complex_number():
    assert_close(_raw.Sign(x=np.complex64([1e-40, 0, 3 - 4j])), np.complex64([1, 0, 0.6 - 0.8j]))


def test_a_half_power_is_not_a_square_root_at_the_edges(tier):
    power = tf.function(tf.pow)
    assert power(tf.constant(-np.inf), tf.constant(0.5)) == np.inf
    assert not np.signbit(power(tf.constant(-0.0), tf.constant(0.5)))


def test_a_list_may_span_the_range_of_uint64():
    assert tf.constant([0, 2**64 - 1], tf.uint64).numpy().tolist() == [0, 2**64 - 1]


def test_the_sign_of_a_subnormal_complex_number():
    assert tf.sign(np.complex64(1e-40)) == 1


def test_a_negative_limit_flips_no_sign():
    assert tf.clip_by_global_norm([[3.0, 4.0]], -1.0)[0][0].numpy().tolist() == [0, 0]


def test_a_stored_gather_counts_its_batch_axes_from_the_end():
    gather = tf.function(lambda x: tf.gather(x, [[1], [0]], batch_dims=1))
    stored = gather.get_concrete_function(tf.TensorSpec([2, 2])).graph.as_graph_def()
    (node,) = (node for node in stored.node if node.op == "GatherV2")
    node.attr["batch_dims"].i = -1
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(stored, name="")
        assert session.run(f"{node.name}:0", {"x:0": [[1, 2], [3, 4]]}).tolist() == [[2], [3]]
