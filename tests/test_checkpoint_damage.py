"""The readers of checkpoints, given files that are cut short, corrupt or false."""

import contextlib
import random
import shutil
import tracemalloc
from pathlib import Path

import checkpoint_programs
import cramjam
import numpy as np
import pytest

import thalweg as tf
from thalweg._checkpoints.object_graph import GRAPH_KEY
from thalweg._formats import bundle, messages, sorted_table
from thalweg._formats.checksums import masked_checksum

FIXTURES = Path(__file__).parent / "fixtures" / "thalweg-0.1"
DataLoss = tf.errors.DataLossError
# With a valid checksum, a change may instead name a missing shard or a dtype that is not built.
REFUSALS = DataLoss, tf.errors.NotFoundError, tf.errors.UnimplementedError


@pytest.fixture(params=["objects/ckpt-2", "slices/parts"])
def prefix(request, tmp_path):
    source = FIXTURES / f"checkpoint_{request.param}"
    return str(shutil.copytree(source.parent, tmp_path / "copy") / source.name)


def contents(prefix):
    reader = bundle.Reader(prefix)
    return {name: reader.read(name).tolist() for name in reader.names}


def table_of(prefix):
    return sorted_table.read_table(Path(f"{prefix}.index").read_bytes(), prefix)


def mutated(data, choices):
    data = bytearray(data)
    for _ in range(choices.randint(1, 3)):
        at = choices.randrange(len(data) + 1)
        new = choices.choice([b"", b"\0", b"\1", b"\xff" * 8 + b"\x7f", choices.randbytes(1)])
        data[at : at + choices.choice([0, 1, 1, 1])] = new
    return bytes(data)


def test_a_cut_or_a_flipped_bit_is_reported_with_the_file_and_the_place(prefix):
    expected, choices = contents(prefix), random.Random(0)
    for path in map(Path(prefix).with_name, bundle.files_of(prefix)):
        whole = path.read_bytes()
        for at in choices.sample(range(len(whole)), 40):
            path.write_bytes(whole[:at])
            with pytest.raises(DataLoss, match=rf"{path.name}, at byte \d+"):
                contents(prefix)
            path.write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
            try:
                # An index has padding and a block that nothing reads.
                assert contents(prefix) == expected and path.suffix == ".index"
            except DataLoss as error:
                assert f"{path.name}, at byte" in error.message
        path.write_bytes(whole)


def test_false_entries_with_valid_checksums_are_refused_in_little_memory(prefix):
    table, choices, refused = table_of(prefix), random.Random(1), 0
    tracemalloc.start()
    for _ in range(200):
        key = choices.choice(list(table))
        changed = table | {key: mutated(table[key], choices)}
        Path(f"{prefix}.index").write_bytes(sorted_table.table_bytes(changed))
        try:
            contents(prefix)
        except REFUSALS:
            refused += 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert refused > 150 and peak < 2**24


def index_with(block, compression):
    """A table of one block, which is stored as it is given."""
    stored = block + bytes([compression])
    table = bytearray(stored + masked_checksum(stored).to_bytes(4, "little"))
    handle = b"\0" + sorted_table.varint(len(block))
    blocks = [sorted_table._append_block(table, entries) for entries in ([], [(b"\xff", handle)])]
    return bytes(table) + b"".join(blocks).ljust(40, b"\0") + sorted_table._MAGIC


def test_blocks_may_be_compressed_and_false_ones_are_refused(prefix):
    table, plain, choices = table_of(prefix), bytearray(), random.Random(2)
    sorted_table._append_block(plain, table.items())
    blocks = [bytes(plain[:-5]), bytes(cramjam.snappy.compress_raw(plain[:-5]))]
    for compression, block in enumerate(blocks):
        assert sorted_table.read_table(index_with(block, compression), "x") == table
        for _ in range(500):
            with contextlib.suppress(DataLoss):
                sorted_table.read_table(index_with(mutated(block, choices), compression), "x")
    with pytest.raises(DataLoss, match="would grow"):
        sorted_table.read_table(index_with(sorted_table.varint(2**31), 1), "x")


@pytest.mark.parametrize("dtype", [tf.float32, tf.string])
@pytest.mark.parametrize("size", [4, 2**42])
def test_a_claimed_size_is_refused_before_it_is_allocated(dtype, size, tmp_path):
    prefix = str(tmp_path / "x")
    bundle.write(prefix, [("x", np.float32([1]))])
    shape = {"dim": [{"size": 2**40}]}
    entry = messages.BundleEntryProto(dtype=dtype.as_datatype_enum, shape=shape, size=size)
    table = table_of(prefix) | {b"x": entry.SerializeToString()}
    Path(f"{prefix}.index").write_bytes(sorted_table.table_bytes(table))
    with pytest.raises(DataLoss, match="'x'"):
        tf.train.load_variable(prefix, "x")


def test_a_false_graph_of_objects_restores_or_is_refused(tmp_path):
    reader = bundle.Reader(FIXTURES / "checkpoint_objects" / "ckpt-2")
    tensors = {name: reader.read(name) for name in reader.names}
    prefix, found = str(tmp_path / "x"), checkpoint_programs.objects
    choices, outcomes = random.Random(3), set()
    for _ in range(150):
        graph = np.array(mutated(tensors[GRAPH_KEY].item(), choices), object)
        bundle.write_files(prefix, (tensors | {GRAPH_KEY: graph}).items())
        try:
            found().read(prefix).expect_partial()
            outcomes.add("restored")
        except (DataLoss, tf.errors.InvalidArgumentError, ValueError) as error:
            assert prefix in str(error)
            outcomes.add("refused")
    assert outcomes == {"restored", "refused"}


def test_a_damaged_state_file_is_named(tmp_path):
    whole, choices = (FIXTURES / "checkpoint_objects" / "checkpoint").read_bytes(), random.Random(4)
    path = tmp_path / "checkpoint"
    for cut in (b"", whole[:10], whole[:27], b"\0" * len(whole)):
        path.write_bytes(cut)
        with pytest.raises(DataLoss, match=str(path)):
            tf.train.latest_checkpoint(tmp_path)
    for _ in range(300):
        path.write_bytes(mutated(whole, choices))
        with contextlib.suppress(DataLoss):
            assert tf.train.CheckpointManager(None, tmp_path, 1).latest_checkpoint
