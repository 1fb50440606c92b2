"""What strings and printing do beyond the values that `cases/text.py` compares."""

import logging
import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import thalweg as tf

Invalid = tf.errors.InvalidArgumentError
S = tf.strings


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: S.to_number(["1", "1,5"]), Invalid, "1,5"),
        (lambda: S.to_number("1_0"), Invalid, "1_0"),
        (lambda: S.to_number("2147483648", tf.int32), Invalid, "int32"),
        (lambda: S.length([1]), Invalid, "must be one of: string"),
        (lambda: S.length("a", unit="word"), Invalid, "`unit`"),
        (lambda: S.substr("abc", 4, 1), Invalid, "pos 4 out of range"),
        (lambda: S.regex_full_match("a", "(?=a)"), Invalid, "RE2"),
        (lambda: S.regex_replace("a", "(a)", r"\2"), Invalid, "has 1 groups"),
        (lambda: S.join([["a", "b"], ["c"]]), Invalid, "[2] and [1]"),
        (lambda: S.unsorted_segment_join(["a"], [1], 1), Invalid, "segment id 1"),
        (lambda: S.to_hash_bucket_fast("a", 0), Invalid, "`num_buckets`"),
        (lambda: S.unicode_decode(b"\xff", "UTF-8", "strict"), Invalid, "is not utf-8"),
        (lambda: S.unicode_decode("a", "rot13"), Invalid, "`input_encoding`"),
        (lambda: S.unicode_encode([0xD800], "UTF-8", "strict"), Invalid, "55296"),
        (lambda: S.ngrams(["a"], 2, padding_width=1), ValueError, "`pad_values`"),
        (lambda: S.format("{} {}", [1]), ValueError, "2 placeholders for 1"),
        (lambda: tf.io.decode_raw(["ab", "abcd"], tf.int16), Invalid, "`fixed_length`"),
        (lambda: tf.io.decode_base64("//4="), Invalid, "web-safe"),
        (lambda: tf.io.decode_compressed("silt", "GZIP"), tf.errors.DataLossError, "GZIP"),
        (lambda: tf.sparse.cross([[[1]], [[2], [3]]]), Invalid, "[1, 2]"),
        (lambda: tf.print(1, output_stream="log.txt"), ValueError, "file://"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=re.escape(words)):
        call()


def test_lists_may_mix_text_and_any_bytes():
    assert tf.constant(["é", b"\xff\0"]).numpy().tolist() == [b"\xc3\xa9", b"\xff\0"]
    with pytest.raises(ValueError, match="non-rectangular"):
        tf.constant([["a"], ["b", "c"]])


def test_empty_strings_keep_their_separators():
    rows = tf.ragged.constant([["", "", "a"], []])
    assert S.reduce_join(rows, 1, separator=",").numpy().tolist() == [b",,a", b""]


def test_a_negative_length_takes_the_rest_in_both_units():
    assert S.substr("héllo", 1, -1, "UTF8_CHAR") == S.substr("héllo", 1, -1) == "éllo"


@given(st.text(), st.sampled_from(["UTF-8", "UTF-16-BE", "UTF-32-BE"]))
def test_code_points_survive_encoding(text, encoding):
    codes = S.unicode_decode(text.encode(encoding), encoding)
    assert codes.numpy().tolist() == list(map(ord, text))
    assert S.unicode_encode(codes, encoding).numpy() == text.encode(encoding)


@given(st.binary(), st.sampled_from([r"[a-f\]]", r"[\--9\\]", "[&&~~]", "[[:alpha:]]", "[é]"]))
def test_the_shortcut_for_a_class_of_characters_agrees_with_re2(data, pattern):
    assert S.regex_replace(data, pattern, r"\0|") == S.regex_replace(data, f"({pattern})", r"\0|")


def test_split_knows_its_rows_while_tracing():
    split = tf.function(S.split).get_concrete_function(tf.TensorSpec([3], tf.string))
    assert split.structured_outputs.shape.as_list() == [3, None]


def test_print_lays_out_structures(capsys):
    ragged, sparse = tf.ragged.constant([[1], []]), tf.sparse.from_dense([0, 2.5])
    tf.print("{}", [tf.constant("b"), "c", None], {"z": tf.Variable(0.1), "a": ragged}, sep="|")
    tf.print(tf.constant("é\n"), end="", output_stream=logging.info)
    tf.print(sparse, tf.range(9), summarize=1, output_stream=sys.stdout)
    printed = capsys.readouterr()
    assert printed.err == """{}|["b", 'c', None]|{'a': [[1], []], 'z': 0.1}\né\n"""
    assert printed.out == "'SparseTensor(indices=[[1]], values=[2.5], shape=[2])' [0 ... 8]\n"


def test_print_appends_to_a_file(tmp_path):
    for number in (1, 2):
        tf.print("step", number, output_stream=f"file://{tmp_path}/log")
    assert (tmp_path / "log").read_text() == "step 1\nstep 2\n"


def test_traced_prints_keep_program_order(tier, capsys):
    total = tf.Variable(0)

    @tf.function
    def count(limit):
        for step in tf.range(limit):
            total.assign_add(step)
            if step % 2 == 0:
                tf.print("at", step, total)
        tf.print("done")
        tf.debugging.assert_less(total, 5)
        tf.print("checked")

    count(tf.constant(3))
    with pytest.raises(Invalid):
        count(tf.constant(3))
    expected = "at 0 0,at 2 3,done,checked,at 0 3,at 2 6,done"
    assert capsys.readouterr().err.splitlines() == expected.split(",")


def test_print_runs_once_under_a_tape(tier, capsys):
    @tf.function
    def square(x):
        tf.print(x)
        return x * x

    x = tf.Variable(3.0)
    with tf.GradientTape() as tape:
        y = square(x)
    assert (float(tape.gradient(y, x)), capsys.readouterr().err) == (6, "3\n")
