"""Vocabularies and CSV as people save them: the clean result, or the file, line and cause."""

import codecs
import re

import pytest

import thalweg as tf

Index = tf.lookup.TextFileIndex
WORDS = "ebb\t3\ncafé\t5\n"


def load(path, data, key=0, value=1, **options):
    path.write_bytes(data)
    entries = tf.lookup.TextFileInitializer(path, tf.string, key, tf.int64, value, **options)
    keys, values = tf.lookup.StaticHashTable(entries, -1).export()
    return dict(zip(map(bytes.decode, keys.numpy()), values.numpy().tolist(), strict=True))


@pytest.mark.parametrize(
    "text",
    [
        WORDS,
        WORDS.rstrip(),
        WORDS + "\n\n",
        "\ufeff" + WORDS,
        WORDS.replace("\n", "\r\n"),
        WORDS.replace("\n", "\r"),
    ],
)
def test_a_vocabulary_reads_the_same_however_it_was_saved(tmp_path, text):
    assert load(tmp_path / "wörds.txt", text.encode()) == {"ebb": 3, "café": 5}


def test_a_vocabulary_may_number_its_first_lines(tmp_path):
    options = {"vocab_size": 2, "value_index_offset": 10}
    found = load(tmp_path / "v", b"a b\n \nc\n", Index.WHOLE_LINE, Index.LINE_NUMBER, **options)
    assert found == {"a b": 10, " ": 11}


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"a\t1\n\nb\t2\n", "line 2: the line is blank"),
        (b"a\t1\nb,2\n", "line 2: 'b,2', split at '\\t', has no column 1"),
        (b"a\t1\nb\t2.5\n", "line 2: '2.5' is not a valid int64"),
        (b"a\t1\nb\t2\na\t3\n", "line 3: the key b'a' is given two values"),
        (b"", "line 1: the file is empty"),
        (WORDS.encode("utf-16"), "line 1: the file is UTF-16"),
    ],
)
def test_a_fault_in_a_vocabulary_is_placed(tmp_path, data, words):
    with pytest.raises(tf.errors.OpError, match=re.escape(f"words.txt, {words}")):
        load(tmp_path / "words.txt", data)


def test_a_record_may_keep_its_byte_order_mark_and_line_end():
    records = [codecs.BOM_UTF8 + b'1,"a"\r\n', "2,é\r".encode()]
    numbers, words = tf.io.decode_csv(records, [0, ""])
    assert (numbers.numpy().tolist(), words.numpy().tolist()) == ([1, 2], [b"a", "é".encode()])


@pytest.mark.parametrize(
    ("record", "words"),
    [
        ("", "record 1, which is blank"),
        ("1;a", "Expect 2 fields but have 1 in record 1"),
        (",a", "Field 0 is required but missing in record 1"),
        ('"1,5",a', "Field 0 in record 1 is not a valid float32: '1,5'"),
        ('1,"a', "record 1, the quote that opens field 1 is never closed"),
        ('1,5" nail', "record 1, field 1 has a quote or a line break out of place"),
    ],
)
def test_a_fault_in_a_record_is_placed(record, words):
    with pytest.raises(tf.errors.InvalidArgumentError, match=re.escape(words)):
        tf.io.decode_csv(["1,a", record], [[], ""])
