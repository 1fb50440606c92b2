"""Rearranging, scattering, segments and counting."""

import tensorflow as tf
from op_cases import a, f, i, inf, nan, z

SMOOTH, KINKS = {}, {}
m, q, tnp = tf.math, tf.quantization, tf.experimental.numpy

for mode in ("REFLECT", "symmetric"):
    SMOOTH[f"pad_{mode}"] = (lambda x, k=mode: tf.pad(x, [[1, 0], [2, 3]], k)), f(2, 4)
for name in ("sum", "prod", "max", "min", "mean"):
    SMOOTH[f"segment_{name}"] = getattr(m, f"segment_{name}"), f(4, 2), i([0, 0, 2, 2])
    KINKS[f"segment_{name}_integers"] = getattr(m, f"segment_{name}"), i([-1, -2, 5]), i([0, 0, 2])
for name in ("sum", "prod", "max", "min", "mean", "sqrt_n"):
    reduce = getattr(m, f"unsorted_segment_{name}")
    SMOOTH[f"unsorted_{name}"] = (
        lambda x, ids, r=reduce: r(x, ids, 2),
        f(2, 2, 3),
        i([[1, 0], [-1, 1]]),
    )
    KINKS[f"unsorted_{name}_ties"] = (
        lambda x, ids, r=reduce: r(x, ids, 4),
        a([0, 2, 2, 0, 0, 3]),
        i([0, 0, 0, 2, 2, 2]),
    )
for name in ("sub", "min", "max"):
    scatter = getattr(tf, f"tensor_scatter_nd_{name}")
    SMOOTH[f"scatter_{name}"] = (lambda x, y, s=scatter: s(x, [[2], [0], [2]], y)), f(4, 2), f(3, 2)
    KINKS[f"scatter_{name}_ties"] = (
        lambda x, y, s=scatter: s(x, [[0], [0], [1]], y),
        a([1, 2, 3]),
        a([1, 1, 5]),
    )
for side in ("left", "right"):
    KINKS[f"searchsorted_{side}"] = (
        lambda x, y, side=side: tf.searchsorted(x, y, side, tf.int64),
        a([[1, 2, 2, 2, 5], [-inf, 0, 1, 2, inf]]),
        a([[2, 0, 9, nan], [inf, -inf, 0.5, 2]]),
    )
for exclusive, reverse in ((False, True), (True, False)):
    SMOOTH[f"cumulative_logsumexp_{exclusive}"] = (
        lambda x, e=exclusive, r=reverse: m.cumulative_logsumexp(x, 1, e, r)[:, 1:],
        f(2, 4),
    )

SMOOTH |= {
    "meshgrid": (lambda *xs: [tf.meshgrid(*xs), tf.meshgrid(*xs, indexing="ij")], f(2), f(3), f(1)),
    "roll": (lambda x, shift: tf.roll(x, shift, [1, 0, -1]), f(3, 4), i([6, -1, 1])),
    "reverse_sequence": (lambda x, n: tf.reverse_sequence(x, n, 0, 2), f(4, 2, 3), i([0, 4, 3])),
    "space_to_batch": (lambda x: tf.space_to_batch(x, [2, 3], [[1, 0], [0, 2]]), f(2, 3, 4, 2)),
    "batch_to_space": (lambda x: tf.batch_to_space(x, 2, [[1, 0], [0, 2]]), f(8, 2, 3, 1)),
    "gather_nd_batched": (
        lambda x, at: tf.gather_nd(x, tf.ensure_shape(at, [None, None, None, 1]), batch_dims=2),
        f(2, 2, 3, 2),
        i([[[[2], [2]], [[0], [1]]], [[[1], [0]], [[2], [0]]]]),
    ),
    "dynamic_partition": (
        lambda x, ids: tf.dynamic_partition(x, ids, 3),
        f(2, 2, 3),
        i([[2, 0], [2, 2]]),
    ),
    "dynamic_stitch": (
        lambda x, y, at: tf.dynamic_stitch([at, 1], [x, y]),
        f(2, 3),
        f(3),
        i([2, 0]),
    ),
    "identity_n": (lambda x, y: tf.identity_n([x, y]), f(2), f(3)),
    "euclidean_norm": (lambda x: m.reduce_euclidean_norm(x, 1), f(2, 3)),
    "spreads": (lambda x: [m.reduce_std(x, 0), m.reduce_variance(x, keepdims=True)], f(3, 2)),
    "linspace_broadcast": (lambda x, y: tf.linspace(x, y, 3, axis=1), f(2, 3), f(3)),
    "polyval": (lambda x, c: m.polyval([2.0, c, -1.0], x), f(2, 3), f(3)),
    "scalar_mul": (lambda x, y: m.accumulate_n([tf.scalar_mul(x, y), y]), f(), f(3)),
}
KINKS |= {
    "bad_indices_ignored": (
        lambda x: [
            tf.gather_nd(x, [[0, 3], [1, 1], [-1, 0]], bad_indices_policy="IGNORE"),
            tf.scatter_nd([[0, 3], [1, 1]], x[:, 0], [2, 3], bad_indices_policy="IGNORE"),
        ],
        i([[1, 2, 3], [4, 5, 6]]),
    ),
    "scatter_booleans": (lambda x: tf.scatter_nd([[0], [0], [2]], x > 0, [4]), i([1, 0, 1])),
    "unique": (lambda x: tf.unique(tf.stop_gradient(x)), a([3, nan, 0, 3, nan, -0.0, 1])),
    "unique_with_counts": (lambda x: tf.unique_with_counts(x, tf.int64), i([5, 1, 5, 5, 2, 1])),
    "unique_strings": (lambda x: tf.unique(tf.gather(["b", "a", ""], x)), i([0, 2, 0, 1])),
    "unique_empty": (tf.unique_with_counts, i([])),
    "searchsorted_empty": (tf.searchsorted, i([1]), i([0, 1, 2])),
    "bincount": (
        lambda x: [
            m.bincount(x),
            m.bincount(x, x * 2, minlength=7),
            m.bincount(x, maxlength=3, axis=-1, dtype=tf.float32),
            m.bincount(x, minlength=4, maxlength=4, axis=-1, binary_output=True),
        ],
        i([[1, 1, 4], [0, 2, 3]]),
    ),
    "bincount_empty": (lambda x: [m.bincount(x), m.bincount(x, minlength=2)], i([])),
    "histogram": (
        lambda x: [
            tf.histogram_fixed_width(x, [0.0, 5.0], 5),
            tf.histogram_fixed_width_bins(x, [0.0, 5.0], 5),
        ],
        a([[-1, 0, 1.5], [2, 5, inf]]),
    ),
    "confusion_matrix": (
        lambda x, y: [m.confusion_matrix(x, y), m.confusion_matrix(x, y, 4, x + 1, tf.float32)],
        i([0, 2, 2, 1]),
        i([1, 2, 2, 0]),
    ),
    "unravel_index": (
        lambda x: [tf.unravel_index(x, [3, 4]), tf.unravel_index(x[0], [9])],
        i([7, 11]),
    ),
    "required_paddings": (
        lambda x: tf.required_space_to_batch_paddings(
            tf.ensure_shape(x, [2]), [2, 3], [[1, 1], [0, 1]]
        ),
        i([5, 6]),
    ),
    "saturate_cast": (
        lambda x: [
            tf.saturate_cast(tf.stop_gradient(x), dtype)
            for dtype in (tf.uint8, tf.int32, tf.float16)
        ],
        a([-inf, -300.5, 1.5, 3e9, inf]),
    ),
    "saturate_cast_integers": (
        lambda x: [tf.saturate_cast(x, dtype) for dtype in (tf.int8, tf.uint16, tf.int64)],
        i([-70000, 5, 70000]),
    ),
    "cumulative_logsumexp_extremes": (
        lambda x: tf.stop_gradient(m.cumulative_logsumexp(x)),
        a([-inf, -inf, -500, 500, 500, inf]),
    ),
    "angle": (lambda x, y: [m.angle(x), m.angle(y)], z(3), a([-1, 0, 2])),
    "order_and_zeros": (
        lambda x: [m.is_non_decreasing(x), m.is_strictly_increasing(x), m.zero_fraction(x)],
        i([[0, 0], [1, 2]]),
    ),
    "reciprocal_no_nan": (m.reciprocal_no_nan, a([0, 2])),
}
KINKS |= {
    "clip_by_global_norm": (
        lambda x, y: [tf.clip_by_global_norm([x, y], limit) for limit in (1, 50)],
        f(2, 3),
        f(2),
    ),
    "fake_quant_args": (lambda x: q.fake_quant_with_min_max_args(x, 0.2, 1.7, 3, True), f(12)),
    "fake_quant_vars": (q.fake_quant_with_min_max_vars, f(12), a(-1), a(1)),
    "fake_quant_channels": (
        lambda *inputs: q.fake_quant_with_min_max_vars_per_channel(*inputs, num_bits=4),
        f(5, 3),
        a([-1, 0, -0.4]),
        a([1, 0, 1.9]),
    ),
    "divide_no_nan_integers": (m.divide_no_nan, i([1, 3]), i([0, 2])),
    "complex_sign": (tf.sign, z(3)),
    "bitcast_complex": (
        lambda x: tf.bitcast(tf.bitcast(x, tf.complex64), tf.uint16),
        i([[2**30, 2**30 + 7]]),
    ),
    "select": (lambda x, n: tnp.select([x > 1, x > 0], [x, n], 7), f(6), i([3])),
    "numpy_style": (
        lambda x, n: [tnp.add(n, 1.5), tnp.sum(n), tnp.exp(x), tnp.matmul(n, x), tnp.mean(x)],
        f(2, 3),
        i([1, 4]),
    ),
}

r = tf.raw_ops
KINKS |= {
    "raw_arithmetic": (
        lambda x, n: [
            *(r.Add(x=x, y=x), r.Inv(x=x), r.Div(x=x, y=x[::-1]), r.ApproximateEqual(x=x, y=x * x)),
            *(r.Div(x=n, y=2), r.Mod(x=n, y=2), r.PopulationCount(x=n)),
        ],
        a([1, -3]),
        i([-7, 5]),
    ),
    "raw_choices": (
        lambda x: [
            r.Select(condition=x[:, 0] > 0, x=x, y=-x),
            r.Concat(concat_dim=1, values=[x, x]),
            r.ConjugateTranspose(x=x, perm=[1, 0]),
            *(r.NthElement(input=x, n=0, reverse=reverse) for reverse in (False, True)),
            tf.stop_gradient(r.ClipByValue(t=x, clip_value_min=0.0, clip_value_max=2.0)),
        ],
        a([[1, -2, 4], [-1, 3, 0]]),
    ),
    "raw_counts": (
        lambda x: [
            r.ListDiff(x=x, y=[1]),
            r.Bincount(arr=x, size=3, weights=x),
            r.ShapeN(input=[x, x[0]]),
        ],
        i([2, 1, 5, 2]),
    ),
}
