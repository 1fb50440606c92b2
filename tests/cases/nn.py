"""The parts of `tf.nn` beyond the everyday convolutions, pools and activations."""

import tensorflow as tf
from op_cases import a, f, i

nn = tf.nn
ONES = [1, 1, 1, 1]
SAMPLE = (a([0, 2, 4], "int64"), f(2, 2, low=0.1, high=1), f(3, low=0.1, high=1))
CLASSES = a([[2, 1], [3, 0]], "int64")
LABELS = i([[1, 1, 2], [2, 0, 0], [1, 2, 1]])


def parts(decoded):
    paths, scores = decoded
    return [[path.indices, path.values, path.dense_shape] for path in paths], scores


def sparse_labels():
    return tf.SparseTensor([[0, 0], [0, 1], [1, 0], [2, 0]], [1, 1, 1, 0], [3, 2])


SMOOTH = {
    "crelu": (nn.crelu, f(2, 3)),
    "conv_batch_axes": (lambda x, w: nn.conv1d(x, w, 1, "VALID"), f(2, 2, 3, 2), f(2, 2, 1)),
    "atrous": (lambda x, w: nn.atrous_conv2d(x, w, 2, "SAME"), f(1, 4, 3, 1), f(2, 2, 1, 2)),
    "atrous_transpose": (
        lambda x, w: nn.atrous_conv2d_transpose(x, w, [1, 4, 5, 1], 2, "VALID"),
        f(1, 2, 3, 2),
        f(2, 2, 1, 2),
    ),
    "separable": (
        lambda x, w, p: nn.separable_conv2d(x, w, p, ONES, "SAME", dilations=[2, 1]),
        f(1, 4, 3, 2),
        f(2, 2, 2, 2),
        f(1, 1, 4, 1),
    ),
    "pool_dilated": (lambda x: nn.pool(x, [2], "MAX", dilations=[3]), f(2, 7, 1)),
    "pool_argmax": (
        lambda x: list(nn.max_pool_with_argmax(x, 3, 2, "SAME", include_batch_in_index=True)),
        f(2, 3, 4, 2),
    ),
    "blocks": (lambda x: [nn.space_to_depth(x, 2), nn.depth_to_space(x, 2)], f(1, 2, 4, 4)),
    "volume_patches": (
        lambda x: tf.extract_volume_patches(x, [1, 2, 1, 2, 1], [1, 1, 2, 1, 1], "SAME"),
        f(1, 2, 3, 2, 2),
    ),
    "lrn": (lambda x: nn.lrn(x, 1, 2.0, 0.5, 0.75), f(1, 2, 1, 4)),
    "weighted_moments": (lambda x, w: nn.weighted_moments(x, [0], w), f(3, 2), f(3, 1, low=0.1)),
    "sufficient_statistics": (
        lambda x, shift: nn.normalize_moments(*nn.sufficient_statistics(x, [0, -1], shift)),
        f(2, 3, 2),
        a(0.5),
    ),
    "isotonic": (lambda x: nn.isotonic_regression(x, False, 0), f(6, 2)),
    "weighted_cross_entropy": (
        lambda y, x: nn.weighted_cross_entropy_with_logits(y, x, 2.5),
        f(2, 3, low=0, high=1),
        f(2, 3),
    ),
    "poisson": (lambda y, x: nn.log_poisson_loss(y, x, True), f(5, low=0.1, high=4), f(5)),
    "replica_losses": (
        lambda x, w: [nn.compute_average_loss(x, w), nn.scale_regularization_loss(nn.l2_loss(x))],
        f(3, 2),
        f(3),
    ),
    "sampled_losses": (
        lambda w, b, x: [
            loss(w, b, tf.constant(CLASSES), x, 3, 5, 2, SAMPLE)
            for loss in (nn.nce_loss, nn.sampled_softmax_loss)
        ],
        f(5, 3),
        f(5),
        f(2, 3),
    ),
    "ctc_loss": (lambda x: nn.ctc_loss(LABELS, x, [3, 1, 0], [5, 3, 2]), f(5, 3, 3)),
    "ctc_loss_sparse": (
        lambda x: nn.ctc_loss(sparse_labels(), x, None, [4, 2, 3], False, blank_index=-1),
        f(3, 4, 3),
    ),
}
KINKS = {
    "pool_channels": (
        lambda x: nn.max_pool(tf.stop_gradient(x), [1, 1, 1, 2], [1, 1, 1, 2], "VALID"),
        f(1, 2, 2, 4),
    ),
    "pool_argmax_ties": (
        lambda x: list(nn.max_pool_with_argmax(x, 2, 1, "SAME")),
        f(2, 2, 3, 1) // 2,
    ),
    "morphology": (
        lambda x, w: [
            nn.dilation2d(x, w, [1, 2, 1, 1], "SAME", "NHWC", [1, 1, 2, 1]),
            nn.erosion2d(x, w, ONES, "VALID", "NHWC", ONES),
        ],
        f(2, 3, 4, 2),
        f(2, 3, 2),
    ),
    "dilation_ties": (
        lambda x, w: nn.dilation2d(x, w, ONES, "SAME", "NHWC", ONES),
        f(1, 3, 3, 1) * 0,
        f(2, 2, 1) * 0,
    ),
    "fused_batch_norm": (
        lambda x, scale, offset: [
            (y, tf.stop_gradient(mean), tf.stop_gradient(variance))
            for y, mean, variance in [tf.compat.v1.nn.fused_batch_norm(x, scale, offset)]
        ],
        f(2, 2, 1, 3),
        f(3),
        f(3, seed=1),
    ),
    "accidental_hits": (lambda y: list(nn.compute_accidental_hits(y, SAMPLE[0], 2)), CLASSES),
    "ctc_labels": (
        lambda y: [nn.collapse_repeated(y, [3, 3, 2]), nn.ctc_unique_labels(y)],
        LABELS,
    ),
    "ctc_too_short": (
        lambda x: nn.ctc_loss(LABELS, tf.stop_gradient(x), [3, 1, 3], [3, 3, 2]),
        f(3, 3, 3),
    ),
    "ctc_greedy": (lambda x: parts(nn.ctc_greedy_decoder(x, [7, 4], blank_index=1)), f(7, 2, 3)),
    "ctc_beam_search": (lambda x: parts(nn.ctc_beam_search_decoder(x, [7, 4], 6, 3)), f(7, 2, 4)),
}
