"""Ops that files hold and that no function of the API makes here."""

from functools import partial

import numpy as np
import tensorflow as tf
from op_cases import a, f, i, without_gradient, z

r = tf.raw_ops


def int64(values):
    return a(values, "int64")


def case(name, *, gradient=False, fixed=None, **inputs):
    """The op on these inputs. `fixed` has its attributes, and inputs that must be constants."""

    def function(*tensors):
        return getattr(r, name)(**dict(zip(inputs, tensors, strict=True)), **fixed or {})

    return (function if gradient else without_gradient(function), *inputs.values())


def each(**variations):
    """One case that runs several, on all their inputs."""

    def function(*tensors):
        remaining = iter(tensors)
        return [run(*(next(remaining) for _ in arrays)) for run, *arrays in variations.values()]

    return (function, *(array for _, *arrays in variations.values() for array in arrays))


EDGES = a([-2, -0.5, 0, 0.5, 6, 7])
IMAGE, SEED = f(2, 4, 4, 3), i([1, 2])
BOXES = a([[0.1, 0.2, 0.8, 0.9], [0.6, -0.2, 0.3, 0.7], [0.1, 0.25, 0.85, 0.9]])
POOL = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 1, 1], "padding": "SAME"}
INDICES, ENTRIES, SHAPE = int64([[0, 1], [0, 3], [2, 0], [2, 2]]), f(4), int64([4, 5])
BINS, SPLITS = i([1, 1, 4, 0]), int64([0, 2, 2, 4])


def batch_norm(version, **attrs):
    def function(x, g, scale, mean, variance):
        given = {"x": x, "scale": scale, **attrs}
        forward = getattr(r, f"FusedBatchNorm{version}")
        spaces = forward(offset=scale, mean=mean, variance=variance, **given)[3:]
        if not attrs.get("is_training", True):
            spaces = (mean, variance, *spaces[2:])
        given |= {f"reserve_space_{at + 1}": space for at, space in enumerate(spaces)}
        return getattr(r, f"FusedBatchNormGrad{version}")(y_backprop=g, **given)

    arrays = f(2, 3, 3, 3), f(2, 3, 3, 3, seed=1), f(3), f(3, seed=1), f(3, low=0.5)
    return (without_gradient(function), *arrays)


def pooling(x):
    pooled = r.MaxPoolV2(input=x, **POOL)
    given = {"orig_input": x, "orig_output": pooled, **POOL}
    results = [r.MaxPoolGradV2(grad=pooled, **given), r.MaxPoolGradGradV2(grad=-x, **given)]
    for with_batch in (False, True):
        attrs = POOL | {"include_batch_in_index": with_batch}
        argmax = r.MaxPoolWithArgmax(input=x, **attrs).argmax
        results.append(r.MaxPoolGradWithArgmax(input=x, grad=pooled, argmax=argmax, **attrs))
    return [pooled, *results]


def local_response(x, g):
    attrs = {"depth_radius": 1, "bias": 2.0, "alpha": 0.5, "beta": 0.75}
    return r.LRNGrad(input_grads=g, input_image=x, output_image=r.LRN(input=x, **attrs), **attrs)


def segments(kind, version, count):
    inputs = {"grad": f(3, 2), "indices": i([4, 0, 4, 1]), "segment_ids": i([0, 0, 0, 2])}
    return case(f"SparseSegment{kind}Grad{version}", **inputs, **{count: i(5)})


def least_squares(matrix, rhs, fast):
    def function(x, y):
        x = tf.ensure_shape(x, matrix.shape)
        return r.MatrixSolveLs(matrix=x, rhs=y, l2_regularizer=0.25, fast=fast)

    return (function if fast else without_gradient(function), matrix, rhs)


def convolution(image, kernel, **attrs):
    return case("Conv", input=image, filter=kernel, fixed=attrs)


def sparse_concat(indices, values, shape):
    parts = {"indices": [indices] * 2, "values": [values, -values], "shapes": [shape] * 2}
    return [r.SparseConcat(**parts, concat_dim=axis) for axis in (0, -1)]


def hashed_crosses(indices, numbers, shape):
    sparse = {"indices": [indices] * 2, "values": [numbers, [*"abcd"]], "shapes": [shape] * 2}
    cross = partial(r.SparseCrossHashed, **sparse, salt=[3, -4])
    return [
        cross(dense_inputs=[numbers[:, None]], num_buckets=0, strong_hash=False),
        cross(dense_inputs=[[["x", "y"]] * 4], num_buckets=1000, strong_hash=True),
    ]


def ragged_gather(outer, inner, values, rows):
    def gathered(indices, ragged_rank):
        given = {"params_nested_splits": [outer, inner], "params_dense_values": values}
        return r.RaggedGather(**given, indices=indices, OUTPUT_RAGGED_RANK=ragged_rank)

    return gathered(rows, 3), gathered(rows[0], 2)


def ragged_variants(outer, inner, values):
    def encoded(splits, batched_input):
        given = {"rt_nested_splits": splits, "rt_dense_values": values}
        return r.RaggedTensorToVariant(**given, batched_input=batched_input)

    def decoded(variants, ragged_rank):
        ranks = {"input_ragged_rank": -1, "output_ragged_rank": ragged_rank}
        return r.RaggedTensorFromVariant(encoded_ragged=variants, Tvalues=tf.float32, **ranks)

    rows = encoded([outer, inner], True)
    return [
        decoded(encoded([outer, inner], False), 2),
        decoded(rows[::-1], 2),
        decoded(rows[2], 1),
        decoded(tf.reshape(rows, [1, 3]), 3),
        decoded(encoded([inner], True), 1),
    ]


def counted(name, **inputs):
    return each(
        plain=case(name, **inputs, weights=f(0), fixed={"binary_output": False, "minlength": 7}),
        binary=case(name, **inputs, weights=i([]), fixed={"binary_output": True}),
        weighted=case(
            name,
            **inputs,
            weights=f(*inputs["values"].shape),
            fixed={"binary_output": False, "maxlength": 3},
        ),
    )


def binned(name, **inputs):
    return each(
        plain=case(name, **inputs, size=i(5), weights=i([])),
        binary=case(name, **inputs, size=i(5), weights=f(0), fixed={"binary_output": True}),
        weighted=case(name, **inputs, size=i(3), weights=ENTRIES),
    )


def ctc(lengths, **attrs):
    labels = {
        "labels_indices": int64([[0, 0], [0, 1], [0, 2], [1, 0], [2, 0]]),
        "labels_values": i([1, 1, 0, 0, 2]),
    }

    def function(logits):
        loss, slopes = r.CTCLoss(inputs=logits, sequence_length=lengths, **labels, **attrs)
        return loss, tf.stop_gradient(slopes)

    return function, f(5, 3, 4)


def lstm(name, x, **attrs):
    states = {"cs_prev": f(2, 3), "h_prev": f(2, 3, seed=1)}
    peepholes = {key: f(3, seed=at) for at, key in enumerate(("wci", "wcf", "wco"))}
    return case(name, x=x, w=f(5, 12), b=f(12), **states, **peepholes, fixed=attrs)


def seeded(name, **given):
    return case(name, seed=SEED, fixed={"shape": [2, 3], **given})


def speech(samples):
    attrs = {"input": samples, "window_size": 24, "stride": 10}
    power = r.AudioSpectrogram(**attrs, magnitude_squared=True)
    counts = {"filterbank_channel_count": 5, "dct_coefficient_count": 3}
    return [
        r.AudioSpectrogram(**attrs),
        r.Mfcc(spectrogram=power, sample_rate=16000, **counts),
        r.Mfcc(spectrogram=power, sample_rate=8000, lower_frequency_limit=300.0, **counts),
    ]


def glimpse(offsets, **attrs):
    fixed = {"size": [2, 3], "uniform_noise": False, "noise": "zero", **attrs}
    return case("ExtractGlimpse", input=IMAGE, offsets=a(offsets), fixed=fixed)


RESULTS = ("Sigmoid", "Tanh", "Sqrt", "Rsqrt", "Reciprocal", "Inv")
BAND = {"k": (-1, 2)}
WINDOW = {"paddings": [[0, 0], [1, 2], [2, 1], [0, 0]], "strides": [1, 2, 1, 1], "padding": "VALID"}
CROPS = {"grads": f(3, 2, 3, 3), "boxes": BOXES, "box_ind": i([1, 0, 1])}
SCORED = {"boxes": BOXES, "scores": a([-1, -3, -2]), "max_output_size": i(3)}

SMOOTH = {}
KINKS = {
    "activation_gradients": each(
        **{
            name: case(f"{name}Grad", gradients=f(6), features=EDGES, gradient=name == "Softplus")
            for name in ("Relu", "Relu6", "LeakyRelu", "Softplus", "Softsign")
        },
        **{name: case(f"{name}Grad", gradients=f(6), outputs=EDGES) for name in ("Elu", "Selu")},
    ),
    "result_gradients": each(
        **{name: case(f"{name}Grad", y=f(3), dy=f(3, seed=1), gradient=True) for name in RESULTS}
    ),
    "complex_gradients": each(
        **{name: case(f"{name}Grad", y=z(2), dy=z(2, seed=2)) for name in RESULTS}
    ),
    "batch_norm_gradient": batch_norm(""),
    "batch_norm_gradient_inference": batch_norm("V2", is_training=False, epsilon=0.1),
    "batch_norm_gradient_channels_first": batch_norm("V3", data_format="NCHW"),
    "concat_offset": (
        lambda x, y: r.ConcatOffset(concat_dim=-1, shape=[tf.ensure_shape(x, [2]), y, x]),
        i([2, 3]),
        i([2, 5]),
    ),
    "pooling": (without_gradient(pooling), IMAGE),
    "local_response_gradient": (without_gradient(local_response), IMAGE, f(2, 4, 4, 3, seed=1)),
    "crop_gradients": each(
        image=case(
            "CropAndResizeGradImage", **CROPS, fixed={"image_size": IMAGE.shape, "T": "float32"}
        ),
        boxes=case("CropAndResizeGradBoxes", **CROPS, image=IMAGE),
    ),
    "segment_gradients": each(
        **{kind: segments(kind, "", "output_dim0") for kind in ("Sum", "Mean", "SqrtN")}
    ),
    "sparse_segment_gradients": each(
        **{kind: segments(kind, "V2", "dense_output_dim0") for kind in ("Sum", "Mean", "SqrtN")}
    ),
    "sparse_gradients": each(
        add=case(
            "SparseAddGrad",
            backprop_val_grad=f(3),
            a_indices=INDICES[:3],
            b_indices=INDICES[2:],
            sum_indices=INDICES[1:],
        ),
        slice=case(
            "SparseSliceGrad",
            backprop_val_grad=f(2),
            input_indices=INDICES,
            input_start=int64([0, 2]),
            output_indices=int64([[0, 1], [2, 0]]),
        ),
        **{
            kind: case(
                f"{kind}FillEmptyRowsGrad", reverse_index_map=int64([0, 3]), grad_values=f(5)
            )
            for kind in ("Sparse", "Ragged")
        },
    ),
    "cholesky_gradient": case("CholeskyGrad", l=f(2, 3, 3, low=1), grad=f(2, 3, 3, seed=1)),
    "products": each(
        batch=case("BatchMatMul", x=f(2, 3, 2), y=f(2, 3, 4), fixed={"adj_x": True}, gradient=True),
        mixed=case(
            "BatchMatMulV3",
            x=a([[100, 90]], "int8"),
            y=a([[70], [-3]], "int8"),
            fixed={"Tout": tf.int32},
        ),
        zeros=case(
            "SparseMatMul", a=f(2, 3), b=f(4, 3), fixed={"transpose_b": True, "a_is_sparse": True}
        ),
        banded=case(
            "TridiagonalMatMul",
            superdiag=f(2, 1, 3),
            maindiag=f(2, 1, 3, seed=1),
            subdiag=f(2, 1, 3, seed=2),
            rhs=f(2, 3, 2),
            gradient=True,
        ),
    ),
    "least_squares_tall": least_squares(f(2, 4, 2), f(2, 4, 3), True),
    "least_squares_wide": least_squares(f(2, 3), f(2, 1), True),
    "least_squares_deficient": least_squares(a([[1, 2], [2, 4], [0, 0]]), f(3, 2), False),
    "convolutions": each(
        plane=convolution(
            f(2, 1, 4, 4, 2), f(2, 2, 2, 3), strides=[1] * 4, padding="VALID", batch_dims=2
        ),
        space=convolution(f(1, 3, 3, 3, 2), f(2, 2, 2, 2, 1), strides=[1] * 5, padding="SAME"),
    ),
    # In a batch of several, TensorFlow's kernel repeats the first image's result.
    "fused_convolutions": each(
        pad=case(
            "FusedPadConv2D",
            input=IMAGE[:1],
            filter=f(2, 2, 3, 2),
            fixed={"mode": "REFLECT", **WINDOW},
        ),
        resize=case(
            "FusedResizeAndPadConv2D",
            input=IMAGE[:1],
            filter=f(2, 2, 3, 2),
            fixed={"mode": "SYMMETRIC", "size": [5, 3], "resize_align_corners": True, **WINDOW},
        ),
    ),
    "data_formats": each(
        axes=case("DataFormatDimMap", x=i([-4, -1, 0, 1, 2, 3])),
        sizes=case("DataFormatVecPermute", x=i([5, 6, 7, 8])),
        spatial=case("DataFormatVecPermute", x=i([[1, 2], [3, 4]]), fixed={"dst_format": "WNCH"}),
    ),
    "rows": each(
        **{
            name: case(f"Inplace{name}", x=f(3, 2), i=i([2, 0, 2]), v=f(3, 2, seed=1))
            for name in ("Update", "Add", "Sub")
        },
        scatter=case(
            "ScatterNdNonAliasingAdd",
            input=f(3),
            indices=i([[2], [2]]),
            updates=f(2),
            gradient=True,
        ),
        gather=case("Gather", params=f(3, 2), indices=i([[2, 0]])),
    ),
    "plain": each(
        empty=case("Empty", shape=i([2, 1]), fixed={"dtype": tf.int32, "init": True}),
        reverse=case("Reverse", tensor=f(2, 3), fixed={"dims": [False, True]}),
        reverse_by_data=case("Reverse", tensor=f(2, 3), dims=a([True, False], bool)),
        spaced=case("LinSpace", start=a(1), stop=a(-2), num=i(5)),
        single=case("LinSpace", start=a(1), stop=a(-2), num=i(1)),
        bias=case("BiasAddV1", value=f(2, 3), bias=f(3), gradient=True),
        check=case("CheckNumericsV2", tensor=f(2), fixed={"message": "fine"}, gradient=True),
        top=case("InTopK", predictions=f(3, 4), targets=i([0, 1, 3]), fixed={"k": 2}),
    ),
    "device_index": (
        lambda x: [
            x + r.DeviceIndex(device_names=names) for names in (["GPU", "CPU", "TPU"], ["GPU"])
        ],
        i(0),
    ),
    "approximate_top_k": case("ApproxTopK", input=f(3, 5), fixed={"k": 2}),
    "diagonals": each(
        make=case("MatrixDiag", diagonal=f(2, 3), gradient=True),
        take=case("MatrixDiagPart", input=f(3, 4)),
        put=case("MatrixSetDiag", input=f(3, 4), diagonal=f(3)),
        make_band=case(
            "MatrixDiagV2",
            diagonal=f(4, 3),
            padding_value=a(9),
            fixed={"num_rows": 3, "num_cols": 4, **BAND},
        ),
        take_band=case("MatrixDiagPartV2", input=f(3, 4), padding_value=a(9), fixed=BAND),
        put_band=case("MatrixSetDiagV2", input=f(3, 4), diagonal=f(4, 3), fixed=BAND),
    ),
    "blocks": each(
        out=case(
            "SpaceToBatch",
            input=f(1, 3, 2, 1),
            fixed={"paddings": [[1, 0], [0, 2]], "block_size": 2},
        ),
        back=case(
            "BatchToSpace", input=f(4, 2, 2, 1), fixed={"crops": [[1, 0], [0, 2]], "block_size": 2}
        ),
    ),
    "boxes": each(
        first=case("NonMaxSuppression", **SCORED),
        second=case("NonMaxSuppressionV2", **SCORED, iou_threshold=a(0.95)),
        drawn=case("DrawBoundingBoxes", images=IMAGE[:1], boxes=BOXES[None]),
    ),
    "glimpses": each(
        both=glimpse([[0.3, -0.6], [0.9, 0.1]]),
        centered=glimpse([[1, -2], [3, 0]], normalized=False),
        normalized=glimpse([[0.3, 0.6], [0.9, 0.1]], centered=False),
        neither=glimpse([[1, 2], [3, 0]], centered=False, normalized=False),
    ),
    "sparse_concat": (without_gradient(sparse_concat), INDICES, ENTRIES, SHAPE),
    "sparse_split": case(
        "SparseSplit",
        indices=INDICES,
        values=ENTRIES,
        shape=SHAPE,
        fixed={"split_dim": 1, "num_split": 2},
    ),
    "hashed_crosses": (hashed_crosses, INDICES, int64([5, -1, 2**33, 0]), SHAPE),
    "ragged_gather": (ragged_gather, SPLITS, int64([0, 1, 3, 3, 5]), f(5, 2), i([[2, 1], [0, 2]])),
    "ragged_variants": (without_gradient(ragged_variants), SPLITS, int64([0, 1, 3, 3, 5]), f(5, 2)),
    "ragged_fill": case(
        "RaggedFillEmptyRows",
        value_rowids=int64([0, 2, 2]),
        values=f(3),
        nrows=int64(4),
        default_value=a(7),
    ),
    "ragged_bincount": binned("RaggedBincount", splits=SPLITS, values=BINS),
    "sparse_bincount": binned("SparseBincount", indices=INDICES, values=BINS, dense_shape=SHAPE),
    "sparse_vector_bincount": case(
        "SparseBincount",
        indices=INDICES[:, 1:],
        values=BINS,
        dense_shape=SHAPE[1:],
        size=i(3),
        weights=ENTRIES,
    ),
    "dense_counts": counted("DenseCountSparseOutput", values=BINS.reshape(2, 2)),
    "other_counts": each(
        vector=case(
            "DenseCountSparseOutput",
            values=BINS,
            weights=ENTRIES,
            fixed={"binary_output": False, "maxlength": 9},
        ),
        sparse=case(
            "SparseCountSparseOutput",
            indices=INDICES,
            values=BINS,
            dense_shape=SHAPE,
            weights=ENTRIES,
            fixed={"binary_output": False},
        ),
        ragged=case(
            "RaggedCountSparseOutput",
            splits=SPLITS,
            values=BINS,
            weights=ENTRIES,
            fixed={"binary_output": False},
        ),
    ),
    "ctc_loss": ctc([5, 2, 4]),
    "ctc_loss_collapsed": ctc([3, 1, 1], preprocess_collapse_repeated=True),
    "ctc_loss_unmerged": ctc([4, 5, 3], ctc_merge_repeated=False),
    "ctc_loss_too_short": ctc(
        [2, 5, 3], preprocess_collapse_repeated=True, ignore_longer_outputs_than_inputs=True
    ),
    "ctc_loss_without_a_path": ctc([3, 5, 3]),
    "cells": each(
        lstm=lstm("LSTMBlockCell", f(2, 2), use_peephole=True, cell_clip=0.5),
        gru=case(
            "GRUBlockCell",
            x=f(2, 2),
            h_prev=f(2, 3),
            w_ru=f(5, 6),
            w_c=f(5, 3),
            b_ru=f(6),
            b_c=f(3),
        ),
    ),
    "lstm_layer": lstm("BlockLSTM", f(3, 2, 2), seq_len_max=3),
    "lstm_layer_v2": lstm("BlockLSTMV2", f(3, 2, 2), seq_len_max=3, use_peephole=True),
    "speech": (without_gradient(speech), f(50, 2)),
    "seeded": each(
        uniform=seeded("StatelessRandomUniform"),
        normal=seeded("StatelessRandomNormal", dtype=tf.float64),
        truncated=seeded("StatelessTruncatedNormal"),
        bits=seeded("StatelessRandomUniformFullInt"),
        integers=seeded("StatelessRandomUniformInt", minval=-3, maxval=40),
        classes=case("StatelessMultinomial", logits=f(2, 4), num_samples=i(5), seed=SEED),
        stream=case("StatelessRandomGetKeyCounterAlg", seed=SEED),
        algorithm=case("StatelessRandomGetAlg"),
        chosen=case(
            "StatelessRandomUniformV2",
            fixed={"shape": [2], "key": np.uint64([1]), "counter": np.uint64([2, 3]), "alg": 3},
        ),
    ),
    "candidates": each(
        every=case(
            "AllCandidateSampler",
            true_classes=int64([[1], [2]]),
            fixed={"num_true": 1, "num_sampled": 3, "unique": True},
        ),
        hits=case(
            "ComputeAccidentalHits",
            true_classes=int64([[1, 4], [2, 7]]),
            sampled_candidates=int64([1, 2, 3, 4]),
            fixed={"num_true": 2},
        ),
    ),
}
