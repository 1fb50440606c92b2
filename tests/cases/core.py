"""Arithmetic, reductions, movement, products and windows."""

import numpy as np
import tensorflow as tf
from op_cases import a, f, i, inf, nan, z

SMOOTH, KINKS = {}, {}
m, nn = tf.math, tf.nn
SPECIAL = a([0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1.5, 6.0, inf, -inf, nan])

for name in """abs asinh atan ceil cos cosh erf erfc exp expm1 floor log_sigmoid negative
        reciprocal rint round sigmoid sign sin sinh softplus softsign square tan tanh""".split():
    SMOOTH[name] = getattr(m, name), f(2, 3, low=-1.3, high=1.3)
for name in ["log", "log1p", "sqrt", "rsqrt", "asin", "acos", "atanh"]:
    SMOOTH[name] = getattr(m, name), f(2, 3, low=0.1, high=0.9)
SMOOTH["acosh"] = m.acosh, f(2, 3, low=1.2, high=3)
for name in """relu relu6 leaky_relu elu selu gelu silu softmax log_softmax""".split():
    SMOOTH[name] = getattr(nn, name), f(2, 3)
for name in ["relu", "relu6", "leaky_relu", "elu", "selu", "softplus", "softsign"]:
    KINKS[f"{name}_corners"] = getattr(nn, name), a([0.0, 6.0, -1.0, 7.0])
for name in ["abs", "sign", "sqrt", "floor", "round", "rsqrt", "log"]:
    KINKS[f"{name}_corners"] = getattr(m, name), a([0.0, 0.5, 2.5, 1.0])
for name in """abs ceil erf exp expm1 floor is_finite is_inf is_nan log log1p rint sigmoid
        sign softplus sqrt tanh""".split():
    KINKS[f"{name}_special"] = (lambda x, name=name: tf.stop_gradient(getattr(m, name)(x))), SPECIAL
for name in """add atan2 divide divide_no_nan floordiv floormod maximum minimum multiply
        multiply_no_nan squared_difference subtract less less_equal greater equal""".split():
    SMOOTH[name] = getattr(m, name), f(2, 1, 3), f(4, 1, seed=1)
for name in ["add", "floordiv", "floormod", "maximum", "multiply", "truediv", "greater_equal"]:
    KINKS[f"{name}_integers"] = getattr(m, name), i([[7], [-7], [2**31 - 1]]), i([2, -2, 7, -1])
for name in ["bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"]:
    KINKS[name] = getattr(tf.bitwise, name), i([[5], [-9]]), i([0, 3, 31, 40, -1])
for name in ["sum", "mean", "prod", "max", "min", "logsumexp", "variance", "std"]:
    reduce = getattr(m, f"reduce_{name}")
    SMOOTH[f"reduce_{name}"] = (
        lambda x, reduce=reduce: [reduce(x), reduce(x, -1), reduce(x, [0, 2], keepdims=True)],
        f(2, 3, 4, low=0.5, high=1.5),
    )
for name in ["sum", "mean", "prod", "max", "min"]:
    reduce = getattr(m, f"reduce_{name}")
    KINKS[f"reduce_{name}_ties"] = (lambda x, r=reduce: r(x, 1)), a([[1, 1, 0], [0, 2, 0]])
    KINKS[f"reduce_{name}_empty"] = (lambda x, r=reduce: tf.stop_gradient(r(x, 1))), f(2, 0)
    KINKS[f"reduce_{name}_integers"] = (lambda x, r=reduce: r(x, 1)), i([[-3, -4], [5, 9]])
for exclusive in (False, True):
    for reverse in (False, True):
        SMOOTH[f"scans_{exclusive}_{reverse}"] = (
            lambda x, e=exclusive, r=reverse: [tf.cumsum(x, 1, e, r), m.cumprod(x, 0, e, r)],
            f(3, 4),
        )
for ta in (False, True):
    for tb in (False, True):
        shapes = (4, 3) if ta else (3, 4), (5, 4) if tb else (4, 5)
        product = lambda x, y, ta=ta, tb=tb: tf.matmul(x, y, ta, tb)  # noqa: E731
        SMOOTH[f"matmul_{ta}_{tb}"] = product, f(*shapes[0]), f(*shapes[1])
        SMOOTH[f"batch_matmul_{ta}_{tb}"] = product, f(2, 1, *shapes[0]), f(2, *shapes[1])
        SMOOTH[f"shared_matmul_{ta}_{tb}"] = product, f(2, *shapes[0]), f(*shapes[1])
for equation, *shapes in [
    ("abc,cde->abde", (2, 3, 4), (4, 2, 2)),
    ("aecd,abcd->acbe", (2, 3, 2, 2), (2, 2, 2, 2)),
    ("...ij,...jk->...ik", (1, 2, 3), (2, 2, 3, 2)),
    ("ii->i", (3, 3)),
    ("iij,k->k", (2, 2, 3), (4,)),
    ("ij->", (2, 3)),
    ("i,j", (2,), (3,)),
    ("ij,jk,kl->li", (2, 3), (3, 2), (2, 4)),
]:
    SMOOTH[f"einsum {equation}"] = (
        (lambda *xs, e=equation: tf.einsum(e, *xs)),
        *(f(*s) for s in shapes),
    )
for padding in ("SAME", "VALID"):
    for size, stride in [(2, 2), (3, 2), (3, 1), (2, 3)]:
        SMOOTH[f"conv2d_{padding}_{size}_{stride}"] = (
            lambda x, w, s=stride, p=padding: nn.conv2d(x, w, s, p),
            f(2, 5, 4, 2),
            f(size, size, 2, 3),
        )
        for pool in (nn.max_pool, nn.avg_pool):
            case = (
                (lambda x, n=size, s=stride, p=padding, pool=pool: pool(x, n, s, p)),
                f(2, 5, 4, 2),
            )
            key = f"{'max' if pool is nn.max_pool else 'avg'}_pool_{padding}_{size}_{stride}"
            SMOOTH[key] = case
            if pool is nn.max_pool:
                KINKS[f"{key}_ties"] = case[0], np.round(f(1, 5, 4, 1) / 2)

SMOOTH |= {
    "pow": (tf.pow, f(2, 3, low=0.5), f(3)),
    "small_powers": (lambda x: [x**2, x**3, x**1], f(4)),
    "truncatemod": (lambda x, y: tf.stop_gradient(tf.truncatemod(x, y)), f(5), f(5, seed=1)),
    "add_n": (lambda x, y: tf.add_n([x, y, x]), f(3), f(3, seed=1)),
    "same_input_twice": (
        lambda x: m.squared_difference(x, 2 * x) + m.squared_difference(x, x),
        f(3),
    ),
    "where": (lambda x, y: tf.where(x > 0, x * x, y), f(2, 3), f(3, seed=1)),
    "reshape": (lambda x: tf.reshape(tf.transpose(x, [2, 0, 1]), [-1, 3]), f(2, 3, 4)),
    "squeeze": (lambda x: tf.squeeze(tf.expand_dims(x, -2), 1), f(2, 3)),
    "broadcast_to": (lambda x: tf.broadcast_to(x, [2, 3, 4]), f(3, 1)),
    "tile": (lambda x: tf.tile(x, [2, 3]), f(2, 3)),
    "concat": (lambda x, y: tf.concat([x, y, x[:, :0], x], -1), f(2, 3), f(2, 1)),
    "wide_concat": (lambda x: tf.concat([x * k for k in range(19)], 0), f(2)),
    "stack": (lambda x, y: tf.unstack(tf.stack([x, y], 1), 2, 1)[::-1], f(2, 3), f(2, 3, seed=1)),
    "split": (lambda x: [*tf.split(x, 2, 1)[1:], *tf.split(x, [1, -1], 0)], f(3, 4)),
    "pad": (
        lambda x: [tf.pad(x, [[1, 0], [2, 1]]), tf.pad(x, [[0, 1], [0, 0]], constant_values=7)],
        f(2, 3),
    ),
    "reverse": (lambda x: tf.reverse(x, [0, -1]), f(2, 3, 2)),
    "roll": (lambda x: tf.roll(x, [1, -5], [0, 1]), f(3, 4)),
    "repeat": (lambda x: [tf.repeat(x, 2, 1), tf.repeat(x, [2, 0, 1], 1)], f(2, 3)),
    "slices": (
        lambda x: [x[1], x[-1, ::-2], x[..., None, 1:], x[:0], x[5:, -9:2], x[:, 3:0:-2]],
        f(3, 4),
    ),
    "tensor_index": (lambda x, k: [x[k], x[:, k], x[k, -k], x[k:], x[::k]], f(3, 4), i(2)),
    "slice": (
        lambda x, k: [tf.slice(x, [1, 0], [-1, 2]), tf.slice(x, [0, k], [2, 2])],
        f(3, 4),
        i(1),
    ),
    "boolean_mask": (lambda x: x[x > 0], f(3, 4)),
    "gather": (
        lambda x, k: [tf.gather(x, k), tf.gather(x, k, axis=1)],
        f(3, 4, 2),
        i([[2, 0], [2, 2]]),
    ),
    "gather_batched": (
        lambda x, k: tf.gather(x, k, axis=2, batch_dims=1),
        f(2, 2, 3),
        i([[2, 0], [1, 1]]),
    ),
    "gather_nd": (lambda x, k: tf.gather_nd(x, k), f(3, 4, 2), i([[2, 3], [0, 1], [2, 3]])),
    "scatter_nd": (lambda u, k: tf.scatter_nd(k, u, [4, 2]), f(3, 2), i([[2], [0], [2]])),
    "scatter_update": (tf.tensor_scatter_nd_update, f(3, 2), i([[2, 1], [0, 0]]), f(2)),
    "scatter_add": (tf.tensor_scatter_nd_add, f(3, 2), i([[2], [2]]), f(2, 2)),
    "segment_sum": (lambda x, k: m.unsorted_segment_sum(x, k, 3), f(4, 2), i([2, -1, 0, 2])),
    "fill": (lambda x: tf.fill([2, 2], x), f()),
    "top_k": (lambda x: m.top_k(x, 2), f(2, 3, 5)),
    "sort": (lambda x: [tf.sort(x, 0), tf.sort(x, direction="DESCENDING"), tf.argsort(x)], f(4, 5)),
    "tensordot": (lambda x, y: tf.tensordot(x, y, [[0, 2], [1, 0]]), f(2, 3, 4), f(4, 2, 2)),
    "band_part": (lambda x: tf.linalg.band_part(x, 1, 0), f(2, 3, 3)),
    "bias_add": (lambda x, b: [nn.bias_add(x, b), nn.bias_add(x, b, "NCHW")], f(2, 3, 2, 3), f(3)),
    "softmax_axis": (lambda x: nn.softmax(x, 1), f(2, 3, 2)),
    "moments": (lambda x: nn.moments(x, [0, 1]), f(2, 3, 2)),
    "l2_normalize": (lambda x: m.l2_normalize(x, 1), f(2, 3)),
    "clip_by_norm": (lambda x: tf.clip_by_norm(x, 1.5), f(2, 3)),
    "linspace": (lambda x, y: tf.linspace(x, y, 4, axis=-1), f(2), f(2, seed=1)),
    "cross_entropy": (
        lambda y, x: nn.softmax_cross_entropy_with_logits(nn.softmax(y), x),
        f(2, 2, 3),
        f(2, 2, 3, seed=1),
    ),
    "sparse_cross_entropy": (nn.sparse_softmax_cross_entropy_with_logits, i([2, 0]), f(2, 3)),
    "sigmoid_cross_entropy": (nn.sigmoid_cross_entropy_with_logits, f(4, low=0, high=1), f(4)),
    "conv2d_dilated": (
        lambda x, w: nn.conv2d(x, w, 1, "SAME", dilations=2),
        f(1, 5, 5, 2),
        f(2, 3, 2, 2),
    ),
    "conv2d_explicit": (
        lambda x, w: nn.conv2d(x, w, [2, 1], [[0, 0], [3, 0], [1, 2], [0, 0]]),
        f(1, 3, 3, 2),
        f(2, 2, 2, 2),
    ),
    "conv1d": (lambda x, w: nn.conv1d(x, w, 2, "SAME"), f(2, 5, 2), f(3, 2, 3)),
    "conv3d": (lambda x, w: nn.conv3d(x, w, [1] * 5, "SAME"), f(1, 3, 2, 3, 2), f(2, 1, 2, 2, 2)),
    "conv_transpose": (
        lambda x, w: nn.conv_transpose(x, w, [1, 5, 4, 3], 2),
        f(1, 3, 2, 2),
        f(3, 3, 3, 2),
    ),
    "depthwise": (
        lambda x, w: nn.depthwise_conv2d(x, w, [1, 2, 2, 1], "SAME"),
        f(2, 4, 5, 3),
        f(3, 3, 3, 2),
    ),
    "pool_1d": (lambda x: [nn.max_pool(x, 2, 2, "SAME"), nn.avg_pool(x, 3, 1, "SAME")], f(2, 5, 2)),
    "pool_3d": (
        lambda x: [nn.max_pool3d(x, 2, 1, "VALID"), nn.avg_pool3d(x, 2, 2, "SAME")],
        f(1, 3, 2, 3, 1),
    ),
    "real_and_imaginary": (
        lambda x, y: m.real(tf.complex(x, y) ** 2) * m.imag(tf.complex(x, y)),
        f(3),
        f(3, seed=1),
    ),
    "complex_parts": (
        lambda x, y: tf.abs(m.conj(tf.complex(x, y)) * tf.exp(tf.complex(y, x)) + 1),
        f(3),
        f(3, seed=1),
    ),
}

KINKS |= {
    "maximum_ties": (lambda x, y: [tf.maximum(x, y), tf.minimum(x, y)], a([1, 2, 3]), a([1, 3, 2])),
    "maximum_nan": (lambda x, y: [tf.maximum(x, y), tf.minimum(x, y)], a([nan, 1]), a([1, nan])),
    "clip_edges": (lambda x: tf.clip_by_value(x, 0.0, 1.0), a([-1, 0, 0.5, 1, 2])),
    "pow_zeros": (tf.pow, a([0, 0, -1, 2]), a([0, 2, 2, 0])),
    "pow_integers": (tf.pow, i([[3], [-2], [0]]), i([0, 1, 5, 31])),
    "divide_by_zero": (m.divide_no_nan, a([1, 0, 2]), a([0, 0, 4])),
    "truncated_division": (
        lambda x, y: [tf.truncatediv(x, y), tf.truncatemod(x, y)],
        i([7, -7, 7]),
        i([2, 2, -3]),
    ),
    "sigmoid_cross_entropy_at_zero": (nn.sigmoid_cross_entropy_with_logits, a([1, 0]), a([0, 0])),
    "top_k_ties": (lambda x: m.top_k(x, 3), a([[1, 2, 2, 1, 2], [0, 0, 0, 0, 0]])),
    "top_k_none": (lambda x: m.top_k(x, 0), f(2, 3)),
    "in_top_k": (
        lambda t, x: m.in_top_k(t, x, 2),
        i([0, 1, 2, 3, -1, 0, 1]),
        a([[1, 1, 1], [3, 1, 2], [3, 1, 2], [1, 2, 3], [1, 2, 3], [3, nan, 1], [1, inf, 0]]),
    ),
    "argmax": (
        lambda x: [tf.argmax(x, 1), tf.argmin(x, 0, tf.int32)],
        a([[1, 3, 3], [nan, 1, 3], [1, 0, nan]]),
    ),
    "logic": (
        lambda x, y: [x & y, x | y, x ^ y, ~x, tf.reduce_all(x & y, 0), tf.reduce_any(x)],
        a([[1], [0]], bool),
        a([1, 0], bool),
    ),
    "casts": (
        lambda x: [
            tf.cast(x, t) for t in ("int8", "uint8", "int32", "int64", "bool", "float16", "float64")
        ],
        a([0, -1.9, 2.5, 100.1]),
    ),
    "integer_casts": (
        lambda x: [tf.cast(x, t) for t in ("int8", "uint16", "uint32", "uint64", "float32")],
        i([-1, 300, 2**31 - 1]),
    ),
    "bitcast": (
        lambda x: [tf.bitcast(x, tf.uint8), tf.bitcast(x, tf.float32), tf.bitcast(x, tf.int64)],
        i([[1065353216, -8388608]]),
    ),
    "one_hot": (
        lambda k: [tf.one_hot(k, 3), tf.one_hot(k, 2, 5, -1, axis=0)],
        i([[0, 2], [-1, 7]]),
    ),
    "ranges": (
        lambda n: [tf.range(n), tf.range(n, -2, -2), tf.range(0, 1, 0.3), tf.eye(n, 2)],
        i(3),
    ),
    "sequence_mask": (
        lambda n: [tf.sequence_mask(n), tf.sequence_mask(n, 2, tf.float32)],
        i([1, 0, 3]),
    ),
    "shapes": (
        lambda x: [
            tf.shape(x),
            tf.size(x),
            tf.rank(x),
            tf.zeros_like(x),
            tf.ones(tf.shape(x)[::-1] // 2 + 1),
        ],
        f(2, 5),
    ),
    "nonzero": (lambda x: [tf.where(x), m.count_nonzero(x, 0)], i([[0, 2], [3, 4]])),
    "empty_matmul": (lambda x, y: [x @ y, y @ tf.transpose(y)], f(2, 0), f(0, 3)),
    "complex_arithmetic": (
        lambda x, y: [x * y, x / y, tf.matmul(x, y, adjoint_b=True), tf.tanh(x)],
        z(2, 2),
        z(2, 2, seed=2),
    ),
    "uniform": (
        lambda s: [
            tf.random.stateless_uniform([7], s, dtype=t) for t in ("float16", "float32", "float64")
        ],
        i([3, -4]),
    ),
    "normal": (
        lambda s: [tf.random.stateless_normal([3, 3], s, dtype=t) for t in ("float32", "float64")],
        i([3, 4]),
    ),
    "uniform_integers": (
        lambda s: [tf.random.stateless_uniform([5], s, -3, 1000, t) for t in ("int32", "int64")],
        i([1, 2]),
    ),
    "dropout": (lambda x, s: nn.experimental.stateless_dropout(x, 0.4, s), f(3, 5), i([1, 2])),
}
