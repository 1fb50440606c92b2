"""Parsing examples, and tensors as strings, against what TensorFlow gave."""

import json
import pickle
import random
from pathlib import Path

import numpy as np
import pytest
import record_programs as programs
from record_programs import EXAMPLES, PARSERS, Fixed, Ragged, Steps, VarLen, example, plain

import thalweg as tf

FIXTURES = Path(__file__).parent / "fixtures"
EXPECTED = json.loads((FIXTURES / "tensorflow/records/results.json").read_text())
Invalid = tf.errors.InvalidArgumentError


def traced(parse, shape):
    return tf.function(lambda x: parse(x), input_signature=[tf.TensorSpec(shape, tf.string)])


@pytest.mark.parametrize("name", PARSERS)
def test_parsing_agrees_with_tensorflow_eagerly(name):
    assert programs.parsed(name) == EXPECTED[name]


@pytest.mark.parametrize("name", PARSERS)
def test_parsing_agrees_with_tensorflow_when_traced(name):
    assert programs.parsed(name, traced) == EXPECTED[name]


@pytest.mark.parametrize("name", ["tensors", "sparse strings", "sparse round trips"])
def test_serializing_agrees_with_tensorflow(name):
    assert programs.CASES[name]() == EXPECTED[name]


@pytest.mark.parametrize("writer", ["tensorflow", "thalweg-0.1"])
def test_a_stored_model_with_a_parsing_signature_loads(writer, tier):
    programs.read_parser(FIXTURES / writer / "records")


def test_a_parsing_signature_is_saved(tmp_path):
    programs.write(tmp_path)
    programs.read_parser(tmp_path)


def test_a_pipeline_knows_the_shapes_of_what_it_parses():
    features = {"f": Fixed([], tf.float32, 2.0), "i": Steps([2], tf.int64, True)}
    records = tf.data.Dataset.from_tensor_slices(EXAMPLES)
    singles = records.map(lambda record: tf.io.parse_single_example(record, features))
    batches = records.batch(3, drop_remainder=True)
    batches = batches.apply(tf.data.experimental.parse_example_dataset(features))
    assert singles.element_spec["i"] == tf.TensorSpec([None, 2], tf.int64)
    assert batches.element_spec["i"] == tf.TensorSpec([3, None, 2], tf.int64)
    assert plain(list(singles.padded_batch(3))) == plain(list(batches))


def test_batched_features_come_with_their_labels(tmp_path):
    for part in range(2):
        with tf.io.TFRecordWriter(tmp_path / f"part-{part}", "GZIP") as writer:
            for at in range(3):
                writer.write(example(x=[at], y=[part]))
    features = {"x": Fixed([], tf.int64), "y": Fixed([], tf.int64)}
    options = {"reader_args": ["GZIP"], "shuffle": False, "reader_num_threads": 2}
    dataset = tf.data.experimental.make_batched_features_dataset(
        tmp_path / "part-*", 4, features, label_key="y", num_epochs=1, **options
    )
    found = [(list(x), x["x"].tolist(), y.tolist()) for x, y in dataset.as_numpy_iterator()]
    assert found == [(["x"], [0, 0, 1, 1], [0, 1, 0, 1]), (["x"], [2, 2], [0, 1])]


@pytest.mark.parametrize(
    ("features", "words"),
    [
        ({"f": Fixed([], tf.float32)}, r"example 1 \('b'\).* f \(data type: float32\) is required"),
        ({"i": Fixed([4], tf.int64)}, r"Key: i, in example 1 .* has 2 values, .* takes 4"),
        ({"i": VarLen(tf.string)}, "Expected type: string, but the example holds a int64_list"),
    ],
)
def test_an_error_names_the_example_and_the_feature(features, words):
    with pytest.raises(Invalid, match=words):
        tf.io.parse_example(EXAMPLES, features, example_names=["a", "b", "c"])


@pytest.mark.parametrize(
    ("features", "words"),
    [
        ({}, "at least one feature"),
        ({"i": tf.int64}, "must be one of FixedLenFeature"),
        ({"i": Fixed([None], tf.int64)}, "needs a known shape"),
        ({"i": Fixed([2], tf.int64, 0)}, "The default of 'i'"),
        ({"i": Steps([], tf.int64)}, "allow_missing=True"),
        ({"i": VarLen(tf.int64), "x": Ragged(tf.int64, "i")}, "two different forms"),
        ({"i": Ragged(tf.int64), "x": Ragged(tf.string, "i")}, "asked for both as"),
    ],
)
def test_features_that_make_no_sense_are_refused(features, words):
    with pytest.raises(ValueError, match=words):
        tf.io.parse_example(EXAMPLES, features)


def test_an_example_can_be_sent_to_another_process():
    message = tf.train.Example.FromString(EXAMPLES[0])
    assert pickle.loads(pickle.dumps(message)) == message


def test_a_batch_is_not_a_single_example():
    with pytest.raises(ValueError, match="must be a scalar"):
        tf.io.parse_single_example(EXAMPLES, {"i": VarLen(tf.int64)})


def test_an_example_in_json_is_decoded():
    text = '{"features": {"feature": {"s": {"bytesList": {"value": ["YQ=="]}}}}}'
    assert tf.io.decode_json_example([text]).numpy().tolist() == [example(s=[b"a"])]
    with pytest.raises(Invalid, match="not an Example in JSON"):
        tf.io.decode_json_example('{"feature": 1}')


@pytest.mark.parametrize("dtype", [tf.bfloat16, tf.bool, tf.complex64, tf.uint16, tf.uint64])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_a_tensor_survives_both_serializations(dtype, shape):
    tensor = tf.cast(np.arange(np.prod(shape)).reshape(shape), dtype)
    assert plain(tf.io.parse_tensor(tf.io.serialize_tensor(tensor), dtype)) == plain(tensor)
    assert plain(tf.constant(tf.make_ndarray(tf.make_tensor_proto(tensor)))) == plain(tensor)


def test_a_serialized_tensor_is_checked():
    with pytest.raises(Invalid, match="dtype is int32, and not float32"):
        tf.io.parse_tensor(tf.io.serialize_tensor(1), tf.float32)
    huge = tf.make_tensor_proto(1.0, shape=[1 << 20, 1 << 20]).SerializeToString()
    with pytest.raises(Invalid, match="over the limit"):
        tf.io.parse_tensor(huge, tf.float32)


def test_strings_that_tensorflow_packed_are_read():
    proto = tf.make_tensor_proto(["", ""])
    proto.ClearField("string_val")
    proto.tensor_content = b"\x01\x02abc"
    assert tf.make_ndarray(proto).tolist() == [b"a", b"bc"]


def test_mangled_messages_give_a_result_or_an_invalid_argument():
    generator, outcomes = random.Random(0), set()
    readers = [PARSERS[name] for name in ("fixed", "sparse", "padded", "lists", "ragged lists")]
    texts = tf.io.serialize_tensor([["a", "bc"]]).numpy()
    readers.append((lambda data: tf.io.parse_tensor(data, tf.string), [texts]))
    for _ in range(600):
        parse, (record, *_) = generator.choice(readers)
        data = bytearray(record)
        at = generator.randrange(len(data))
        data[at : at + generator.randrange(3)] = generator.randbytes(generator.randrange(3))
        try:
            parse(bytes(data))
            outcomes.add("parsed")
        except (Invalid, tf.errors.UnimplementedError):
            outcomes.add("refused")
    assert outcomes == {"parsed", "refused"}
