"""TFRecord files."""

import gzip
import random
import struct
import tracemalloc
import zlib
from pathlib import Path

import pytest
import record_programs as programs
from record_programs import FILES, RECORDS

import thalweg as tf
from thalweg._formats.checksums import masked_checksum

FIXTURES = Path(__file__).parent / "fixtures"
PLAIN = (FIXTURES / "tensorflow/records/plain.tfrecord").read_bytes()
PACKERS = {"": bytes, "GZIP": gzip.compress, "ZLIB": zlib.compress}
DataLoss = tf.errors.DataLossError
each_compression = pytest.mark.parametrize("compression", PACKERS)


def write(path, records, options=None):
    with tf.io.TFRecordWriter(path, options) as writer:
        for record in records:
            writer.write(record)
    return path


def read(paths, compression="", **options):
    return list(tf.data.TFRecordDataset(paths, compression, **options).as_numpy_iterator())


@pytest.mark.parametrize("writer", ["tensorflow", "thalweg-0.1"])
def test_stored_files_are_read(writer):
    programs.read_records(FIXTURES / writer / "records")


@each_compression
@pytest.mark.parametrize("kind", [str, Path])
def test_the_bytes_are_tensorflows_under_any_name(compression, kind, tmp_path):
    path = write(kind(tmp_path / "données [1] *.tfrecord"), RECORDS, compression)
    unpack = {"": bytes, "GZIP": gzip.decompress, "ZLIB": zlib.decompress}[compression]
    assert unpack(Path(path).read_bytes()) == PLAIN
    assert read([path], compression) == RECORDS
    assert list(tf.compat.v1.io.tf_record_iterator(path, compression)) == RECORDS


@each_compression
def test_empty_files_and_very_long_records(compression, tmp_path):
    (tmp_path / "blank").touch()
    long = [b"ab" * (9 << 20), b"next"]
    paths = [write(tmp_path / f"{at}", each, compression) for at, each in enumerate([[], long])]
    assert read([tmp_path / "blank", *paths], compression) == long


def test_compression_settings_take_effect(tmp_path):
    def size(**settings):
        options = tf.io.TFRecordOptions("ZLIB", **settings)
        path = write(tmp_path / "file", RECORDS, options)
        assert read(path, "ZLIB") == RECORDS
        return path.stat().st_size

    assert size(compression_level=0) > len(PLAIN) > size(flush_mode=zlib.Z_FULL_FLUSH) > size()
    with pytest.raises(ValueError, match="must be one of"):
        tf.io.TFRecordOptions("gzip")


def test_parallel_reads_take_a_record_from_each_file_in_turn(tmp_path):
    paths = [write(tmp_path / text, text) for text in ("a", "bcd", "ef")]
    assert b"".join(read(paths)) == b"abcdef"
    assert b"".join(read(paths, num_parallel_reads=2)) == b"abcedf"


def test_a_dataset_is_written_from_inside_a_function(tmp_path):
    writer = tf.data.experimental.TFRecordWriter(tmp_path / "file", "GZIP")
    tf.function(lambda: writer.write(tf.data.Dataset.from_tensor_slices(RECORDS)))()
    assert read(tmp_path / "file", "GZIP") == RECORDS
    with pytest.raises(TypeError, match="elements must be"):
        writer.write(tf.data.Dataset.range(2))


def test_a_writer_finishes_its_file_when_dropped_and_refuses_more_when_closed(tmp_path):
    tf.io.TFRecordWriter(tmp_path / "file", "GZIP").write(b"kept")
    assert read(tmp_path / "file", "GZIP") == [b"kept"]
    with tf.io.TFRecordWriter(tmp_path / "file") as writer, pytest.raises(TypeError, match="bytes"):
        writer.write(tf.train.Example())
    with pytest.raises(tf.errors.FailedPreconditionError, match="closed"):
        writer.write(b"late")
    with pytest.raises(tf.errors.NotFoundError, match="nowhere"):
        tf.io.TFRecordWriter(tmp_path / "nowhere" / "file")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_is_reported():
    with pytest.raises(tf.errors.ResourceExhaustedError):
        write("/dev/full", RECORDS)


def test_an_iterator_follows_a_file_that_grows(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(PLAIN[:21])
    records = tf.compat.v1.python_io.tf_record_iterator(path)
    assert list(records) == RECORDS[:1]
    path.write_bytes(PLAIN[:30])
    with pytest.raises(DataLoss):
        next(records)
    path.write_bytes(PLAIN)
    assert list(records) == RECORDS[1:]


@each_compression
@pytest.mark.parametrize(
    ("data", "words"),
    [
        (PLAIN[:40], "ends inside a record's header"),
        (PLAIN[:100], "ends inside a record of 256 bytes"),
        (PLAIN[:38] + b"!" + PLAIN[39:], "length does not match"),
        (PLAIN[:99] + b"!" + PLAIN[100:], "record does not match"),
    ],
    ids=["short header", "short record", "wrong length", "wrong record"],
)
def test_damage_is_reported_with_its_place(compression, data, words, tmp_path):
    (path := tmp_path / "hurt").write_bytes(PACKERS[compression](data))
    with pytest.raises(DataLoss, match=f"hurt, at byte 37.*{words}"):
        read(path, compression)
    dataset = tf.data.TFRecordDataset([path, path], compression).ignore_errors()
    assert list(dataset.as_numpy_iterator()) == RECORDS[:2] * 2


@pytest.mark.parametrize(
    ("name", "compression", "words"),
    [
        ("gzip", "", 'compression_type="GZIP"'),
        ("zlib", "GZIP", 'compression_type="ZLIB"'),
        ("plain", "ZLIB", "not to be compressed"),
    ],
)
def test_the_wrong_compression_is_pointed_out(name, compression, words):
    with pytest.raises(DataLoss, match=words):
        read(FIXTURES / f"tensorflow/records/{name}.tfrecord", compression)


@each_compression
@pytest.mark.parametrize("length", [1 << 30, 1 << 62])
def test_a_claimed_length_takes_no_memory(compression, length, tmp_path):
    claim = struct.pack("<Q", length)
    data = claim + struct.pack("<I", masked_checksum(claim)) + b"little"
    (path := tmp_path / "file").write_bytes(PACKERS[compression](data))
    tracemalloc.start()
    try:
        with pytest.raises(DataLoss, match=f"{length} bytes"):
            next(tf.compat.v1.io.tf_record_iterator(path, compression))
        assert tracemalloc.get_traced_memory()[1] < 1 << 26
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("name", "compression"), FILES.items())
def test_a_mangled_file_never_gives_a_wrong_record(name, compression, tmp_path):
    generator, refusals = random.Random(0), 0
    for _ in range(300):
        data = bytearray((FIXTURES / "thalweg-0.1/records" / name).read_bytes())
        at = generator.randrange(len(data))
        data[at : at + generator.choice([0, 1, 4, len(data)])] = generator.randbytes(at % 3)
        (tmp_path / name).write_bytes(data)
        found = []
        try:
            for record in tf.compat.v1.io.tf_record_iterator(tmp_path / name, compression):
                found.append(record)
        except DataLoss as error:
            assert f"{name}, at byte" in error.message
            refusals += 1
        assert found == RECORDS[: len(found)]
    assert refusals > 200
