"""Records, parsers and logs that one implementation writes and the other reads.

    python tests/record_programs.py (write | read) FOLDER

runs under Thalweg or TensorFlow. Under TensorFlow, `write` also records the results of `CASES`.
"""

import io
import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image

Fixed, Steps = tf.io.FixedLenFeature, tf.io.FixedLenSequenceFeature
VarLen, Sparse, Ragged = tf.io.VarLenFeature, tf.io.SparseFeature, tf.io.RaggedFeature
FILES = {"plain.tfrecord": "", "gzip.tfrecord": "GZIP", "zlib.tfrecord": "ZLIB"}
RECORDS = [b"first", b"", bytes(range(256)), "é".encode() * 200]


def feature(values):
    """None is a feature of no kind, and a kind's name is an empty list of that kind."""
    if values is None or isinstance(values, str):
        return {values: {"value": []}} if values else {}
    kind = {int: "int64_list", float: "float_list", bytes: "bytes_list"}[type(values[0])]
    return {kind: {"value": values}}


def features(lists):
    return {"feature": {key: feature(values) for key, values in lists.items()}}


def example(**lists):
    return tf.train.Example(features=features(lists)).SerializeToString(deterministic=True)


def sequence(context, **lists):
    steps = {key: {"feature": list(map(feature, each))} for key, each in lists.items()}
    message = tf.train.SequenceExample(
        context=features(context), feature_lists={"feature_list": steps}
    )
    return message.SerializeToString(deterministic=True)


EXAMPLES = [
    example(i=[1, 2, 3, -(2**63)], f=[0.5], s=[b"a\0", b""], at=[3, 1, 2, 0], long=[1.0] * 40)
    # Serialized messages merge when they are joined.
    + example(splits=[0, 1, 4], lengths=[1, 0, 3], starts=[0, 2], limits=[2, 4])
    + example(ids=[0, 0, 2, 2], outer=[2, 1]),
    example(i=[5, 6], s="bytes_list", at=[1, 0], none=None, long=[2.0] * 30)
    + example(splits=[0, 2], lengths=[2], starts=[0], limits=[0, 2], ids=[1, 1], outer=[1]),
    b"",
]
SEQUENCES = [
    sequence(
        {"c": [1], "v": [b"x", b"y"]},
        d=[[1.0, 2.0], [3.0, 4.0]],
        r=[[1], "int64_list", [2, 3]],
        lengths=[[1], "int64_list", [0, 2]],
        s=[[b"a"]],
        none=[[1], None],
    ),
    sequence({}, d=[[5.0, 6.0]], r=[], lengths=[]),
]
PARTITIONS = {
    "splits": [Ragged.RowSplits("splits")],
    "lengths": [Ragged.RowLengths("lengths")],
    "starts": [Ragged.RowStarts("starts")],
    "limits": [Ragged.RowLimits("limits")],
    "ids": [Ragged.ValueRowIds("ids")],
    "uniform": [Ragged.UniformRowLength(1), Ragged.UniformRowLength(2)],
    "nested": [Ragged.RowLengths("outer"), Ragged.RowLengths("lengths")],
    "mixed": [Ragged.UniformRowLength(1), Ragged.RowSplits("splits")],
    "misfit": [Ragged.RowLengths("outer")],
}
FEATURES = {
    "fixed": {"f": Fixed([], tf.float32, 2.0), "none": Fixed([2, 1], tf.int64, [1, 2])},
    "required": {"f": Fixed([1], tf.float32)},
    "too few": {"s": Fixed([2], tf.string, ["x", "y"])},
    "wrong kind": {"s": VarLen(tf.float32)},
    "sparse": {"i": VarLen(tf.int64), "s": VarLen(tf.string), "none": VarLen(tf.float32)},
    "padded": {
        "i": Steps([2], tf.int64, True, -1),
        "s": Steps([], tf.string, True),
        "long": Steps([10], tf.float32, True),
    },
    "broken block": {"i": Steps([3], tf.int64, True)},
    "indexed": {
        "x": Sparse("at", "i", tf.int64, 5),
        "y": Sparse(["at", "ids"], "i", tf.int64, [5, 3], already_sorted=True),
    },
    "ragged": {"i": Ragged(tf.int64), "s": Ragged(tf.string, row_splits_dtype=tf.int64)},
    **{key: {"x": Ragged(tf.int64, "i", each, validate=True)} for key, each in PARTITIONS.items()},
}
SEQUENCE_FEATURES = {
    "lists": (
        {"c": Fixed([], tf.int64, 9), "v": VarLen(tf.string)},
        {"d": Steps([2], tf.float32), "r": VarLen(tf.int64), "s": Steps([], tf.string, True)},
    ),
    "ragged lists": (
        {"v": Ragged(tf.string)},
        {"r": Ragged(tf.int64), "x": Ragged(tf.int64, "r", PARTITIONS["lengths"])},
    ),
    "required list": (None, {"s": Steps([], tf.string)}),
    "uneven steps": (None, {"r": Steps([], tf.int64)}),
    "step of no kind": (None, {"none": VarLen(tf.int64)}),
}


def old_forms(serialized):
    ops, default = tf.raw_ops, [tf.constant(2.0)]
    attrs = {"sparse_types": [tf.int64], "dense_shapes": [[]], "dense_defaults": default}
    attrs |= {"sparse_keys": ["i"], "dense_keys": ["f"]}
    if serialized.shape.rank:
        return ops.ParseExample(serialized=serialized, names=[], **attrs)
    return ops.ParseSingleExample(serialized=serialized, num_sparse=1, **attrs)


def old_sequence_forms(serialized):
    attrs = {
        "serialized": serialized,
        "feature_list_dense_missing_assumed_empty": ["s"],
        "context_sparse_keys": ["v"],
        "context_sparse_types": [tf.string],
        "context_dense_keys": ["c"],
        "context_dense_defaults": [tf.constant(9, tf.int64)],
        "context_dense_shapes": [[]],
        "feature_list_sparse_keys": ["r"],
        "feature_list_sparse_types": [tf.int64],
        "feature_list_dense_keys": ["d", "s"],
        "feature_list_dense_types": [tf.float32, tf.string],
        "feature_list_dense_shapes": [[2], []],
    }
    if not serialized.shape.rank:
        return tf.raw_ops.ParseSingleSequenceExample(debug_name="", **attrs)
    counts = {"Ncontext_sparse": 1, "Ncontext_dense": 1}
    counts |= {"Nfeature_list_sparse": 1, "Nfeature_list_dense": 2}
    return tf.raw_ops.ParseSequenceExample(debug_name=[], **attrs, **counts)


def sequence_parser(context, lists):
    return lambda serialized: tf.io.parse_sequence_example(serialized, context, lists)


# Each name's function, and the records that it is given: all at once, and one at a time.
PARSERS = {
    **{k: (partial(tf.io.parse_example, features=v), EXAMPLES) for k, v in FEATURES.items()},
    **{k: (sequence_parser(*v), SEQUENCES) for k, v in SEQUENCE_FEATURES.items()},
    "old forms": (old_forms, EXAMPLES),
    "old sequence forms": (old_sequence_forms, SEQUENCES),
}


def plain(value):
    """A result as JSON."""
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, tf.SparseTensor):
        return {"sparse": plain([value.indices, value.values, value.dense_shape])}
    if isinstance(value, tf.RaggedTensor):
        return {"ragged": plain([value.values, value.row_splits])}
    return f"{value.dtype.name} {value.shape.as_list()} {np.array(value.numpy(), object).tolist()}"


def parsed(name, wrapped=lambda parse, shape: parse):
    parse, records = PARSERS[name]
    results = []
    for given in [records, [], *records[:2]]:
        shape = [None] if isinstance(given, list) else []
        try:
            results.append(plain(wrapped(parse, shape)(tf.constant(given, tf.string))))
        except tf.errors.InvalidArgumentError:
            results.append("invalid")
    return results


def tensors():
    values = [1, [[1.5, 2]], [True, False], "a", [b"", b"\0"], np.float16([1, 2]), [1j], [[]]]
    results = [tf.io.serialize_tensor(value).numpy() for value in values]
    results += [tf.make_tensor_proto(value).SerializeToString() for value in values]
    results.append(tf.make_tensor_proto([1, 2], tf.float64, [2, 2]).SerializeToString())
    results.append(tf.make_tensor_proto(1.5, tf.bfloat16).SerializeToString())
    return [each.hex() for each in results]


def sparse_strings(values):
    sparse = tf.SparseTensor([[0, 1], [2, 0], [2, 3]], values, [4, 5])
    return tf.io.serialize_many_sparse(sparse), tf.io.serialize_sparse(sparse)


def sparse_round_trips():
    results = []
    for values in map(tf.constant, ([1.5, 2, 3], ["a", "", "long" * 40])):
        rows, whole = sparse_strings(values)
        for strings in (rows, tf.stack([whole, whole])):
            results.append(plain(tf.io.deserialize_many_sparse(strings, values.dtype)))
    return results


def pixels(data):
    return np.asarray(Image.open(io.BytesIO(data))).tolist()


def summary_values(summary):
    """The values as JSON. PNG encoders differ, so images are compared by their pixels."""
    results = []
    for value in summary.value:
        content = []
        if value.HasField("image"):
            content = pixels(value.image.encoded_image_string)
            value.image.ClearField("encoded_image_string")
        elif value.metadata.plugin_data.plugin_name == "images":
            content = list(map(pixels, value.tensor.string_val[2:]))
            del value.tensor.string_val[2:]
        elif value.metadata.plugin_data.plugin_name == "histograms":
            content = str(tf.make_ndarray(value.tensor).round(9).tolist())
            value.tensor.ClearField("tensor_content")
        results.append([value.tag, value.SerializeToString().hex(), content])
    return results


def version_1_summaries():
    summary = tf.compat.v1.summary
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32, [])
        summary.scalar("loss", x)
        summary.scalar("loss", 2 * x)
        with tf.name_scope("layer"):
            summary.scalar("a b", 3, family="group")
            summary.histogram("weights", [0.0, 1, 1.0625, -3, 1e6])
        summary.image("signed", np.float32([[[[-1], [2], [np.nan]]]]), 1)
        summary.image("colour", np.arange(12, dtype="float32").reshape(2, 1, 2, 3))
        summary.audio("tone", np.float32([[0, 0.5, -2]]), 8000.0)
        summary.text("note", tf.constant("hello"))
        merged = session.run(summary.merge_all(), {x: 1.5})
    return summary_values(tf.compat.v1.Summary.FromString(merged))


CASES = {name: partial(parsed, name) for name in PARSERS} | {
    "tensors": tensors,
    "sparse strings": lambda: [x.hex() for x in sparse_strings(["a", "", "bc"])[1].numpy()],
    "sparse round trips": sparse_round_trips,
    "version 1 summaries": version_1_summaries,
}


def log_everything(step):
    with tf.name_scope("train"):
        tf.summary.scalar("the loss", 1.5, step, description="Lower is *better*.")
    tf.summary.scalar("count", tf.constant(2, tf.int64))
    tf.summary.histogram("spread", np.arange(12).reshape(3, 4) ** 2 / 7, step)
    for name, values in {"one": [2.0, 2.0], "none": [], "nan": [1.0, np.nan]}.items():
        tf.summary.histogram(name, values, step, buckets=3)
    tf.summary.text("notes", [["a", "é"]], step)
    images = np.linspace(-0.2, 1.2, 54, dtype="float32").reshape(3, 2, 3, 3)
    tf.summary.image("pictures", images, step, max_outputs=2)
    tf.summary.audio("tones", np.float32([[[0], [0.5], [-2]]] * 2), 8000, step)
    tf.summary.write("plain", [1, 2], step)
    raw = tf.compat.v1.Summary(value=[{"tag": "raw", "simple_value": 4}])
    tf.summary.experimental.write_raw_pb(raw.SerializeToString(), step)


def write_events(target, log=log_everything):
    with tempfile.TemporaryDirectory() as folder:
        writer = tf.summary.create_file_writer(folder)
        with writer.as_default(step=7):
            log(tf.constant(3, tf.int64))
        writer.close()
        (file,) = Path(folder).iterdir()
        target.write_bytes(file.read_bytes())


def read_events(path):
    events = tf.compat.v1.train.summary_iterator(os.fspath(path))
    return [[event.file_version, event.step, summary_values(event.summary)] for event in events]


class Parser(tf.Module):
    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)] * 2)
    def serve(self, examples, sequences):
        chosen = ["fixed", "sparse", "indexed", "ids"]
        results = [PARSERS[name][0](examples) for name in chosen]
        results += [PARSERS[name][0](sequences) for name in ("lists", "ragged lists")]
        results.append(tf.io.parse_tensor(tf.io.serialize_tensor(examples), tf.string))
        flat = tf.nest.flatten(results, expand_composites=True)
        return {f"result_{at}": tensor for at, tensor in enumerate(flat)}


def write(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, compression in FILES.items():
        with tf.io.TFRecordWriter(os.fspath(folder / name), compression) as writer:
            for record in RECORDS:
                writer.write(record)
    write_events(folder / "events.out.tfevents")
    parser = Parser()
    tf.saved_model.save(parser, os.fspath(folder / "parser"), parser.serve)
    if tf.__name__ == "tensorflow":
        lines = [f"{json.dumps(name)}: {json.dumps(case())}" for name, case in CASES.items()]
        (folder / "results.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def read_records(folder):
    for name, compression in FILES.items():
        dataset = tf.data.TFRecordDataset(os.fspath(folder / name), compression)
        assert list(dataset.as_numpy_iterator()) == RECORDS


def read_parser(folder):
    inputs = {"examples": tf.constant(EXAMPLES), "sequences": tf.constant(SEQUENCES)}
    loaded = tf.saved_model.load(os.fspath(folder / "parser"))
    assert plain(loaded.signatures["serving_default"](**inputs)) == plain(Parser().serve(**inputs))


def read_log(folder, log=log_everything):
    with tempfile.TemporaryDirectory() as scratch:
        write_events(own := Path(scratch, "events"), log)
        pairs = zip(read_events(folder / "events.out.tfevents"), read_events(own), strict=True)
        for stored, fresh in pairs:
            assert stored == fresh, (stored, fresh)


if __name__ == "__main__":
    verb, location = sys.argv[1:]
    for action in {"write": [write], "read": [read_records, read_parser, read_log]}[verb]:
        action(Path(location))
        print(f"{action.__name__}: ok", flush=True)
