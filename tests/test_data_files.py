"""Datasets of lines, records and CSV rows."""

import gzip
import zlib

import pytest

import thalweg as tf

experimental = tf.data.experimental
TABLE = 'name,age,score\nZoë,31,1.5\n"Li, ""Jr""",,2\n'
COLUMNS = {"name": ["Zoë".encode(), b'Li, "Jr"'], "age": [31, 0], "score": [1.5, 2]}


@pytest.fixture
def written(tmp_path):
    def write(contents, name="täble.csv"):
        (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return tmp_path / name

    return write


def listed(dataset):
    return list(dataset.as_numpy_iterator())


def columns_of(path, **options):
    (batch,) = experimental.make_csv_dataset(path, 10, num_epochs=1, shuffle=False, **options)
    return tf.nest.map_structure(lambda column: column.numpy().tolist(), batch)


@pytest.mark.parametrize(
    ("compression", "pack"), [(None, bytes), ("GZIP", gzip.compress), ("ZLIB", zlib.compress)]
)
def test_lines_and_records(compression, pack, written):
    path = written(pack("\ufeffé\r\n\r\nlast".encode()))
    assert listed(tf.data.TextLineDataset(path, compression)) == ["é".encode(), b"", b"last"]
    path = written(pack(b"Haabbfoot"))
    records = tf.data.FixedLengthRecordDataset(path, 2, 1, 4, compression_type=compression)
    assert listed(records) == [b"aa", b"bb"]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"täble\.csv has 9 bytes"):
        list(tf.data.FixedLengthRecordDataset(path, 2, compression_type=compression))


def test_files_are_read_in_order_or_in_turn(written, tmp_path):
    paths = [written("a\nb\n", "1.txt"), written("c\nd\n", "2.txt")]
    names = tf.data.Dataset.list_files(tmp_path / "*.txt", shuffle=False)
    assert b"".join(listed(tf.data.TextLineDataset(names))) == b"abcd"
    assert b"".join(listed(tf.data.TextLineDataset(paths, num_parallel_reads=2))) == b"acbd"
    assert b"".join(listed(names.interleave(tf.data.TextLineDataset, 2))) == b"acbd"


def test_skipping_a_header_does_not_hide_a_missing_file(tmp_path):
    with pytest.raises(tf.errors.NotFoundError, match="absent"):
        list(tf.data.TextLineDataset(tmp_path / "absent").skip(1))


@pytest.mark.parametrize(
    "contents",
    [
        TABLE,
        TABLE.rstrip(),
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        "\n" + TABLE.replace("\n", "\n\n"),
        TABLE.replace("31", '"31"').replace("name", '"name"'),
    ],
)
def test_a_table_reads_alike_however_it_was_saved(contents, written):
    assert columns_of(written(contents)) == COLUMNS


def test_types_are_inferred_and_columns_chosen(written):
    path = written("a,b,c,d,e,f\n1,3000000000,1,1e300,x,\n2,1,.5,1,1,\n")
    spec = experimental.make_csv_dataset(path, 2).element_spec
    assert [
        x.dtype.name for x in spec.values()
    ] == "int32 int64 float32 float64 string string".split()
    assert columns_of(path, select_columns=["c", 0], label_name="a") == ({"c": [1, 0.5]}, [1, 2])


def test_a_spreadsheets_blank_row_is_pointed_out(written):
    with pytest.warns(UserWarning, match="line 4 has only empty fields"):
        assert columns_of(written(TABLE + ",,\n"))["age"] == [31, 0, 0]


def test_another_encoding_can_be_named(written):
    assert columns_of(written(TABLE.encode("cp1252")), encoding="cp1252") == COLUMNS


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("a;b\n1;2\n", "line 1: .*field_delim=';'"),
        ("a,b\n1,2\n3\n", "line 3 has 1 fields"),
        ('a,b\n1,"2\n', "line 2: .*never closed"),
        ("a,a\n1,2\n", "has duplicate"),
        ("", "is empty"),
        (TABLE.encode("cp1252"), "line 2: .*encoding"),
        (TABLE.encode("utf-16"), "line 1: .*UTF-16"),
    ],
)
def test_a_faulty_table_is_named_with_its_line(contents, message, written):
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=f"täble.csv.*{message}"):
        columns_of(written(contents))


def test_a_bad_row_is_named_and_loses_only_itself(written):
    path = written('n,s,x\n1,"two\nlines",_\nx,b,_\n3,c"d,_\n,e,_\n5,,_\n')
    rows = experimental.CsvDataset(path, [tf.int32, "?"], header=True, exclude_cols=[2])
    assert listed(rows.ignore_errors()) == [(1, b"two\nlines"), (5, b"?")]
    with pytest.raises(tf.errors.InvalidArgumentError, match="csv, line 4 is not a valid int32"):
        list(rows)
