"""The pool, a plugin's own allocator, limits, and running out."""

import gc
import itertools

import numpy as np
import pytest
from helpers import assert_close, random
from plugins import Dirty, Lazy

import thalweg as tf
from thalweg._core.tiles import Tiles
from thalweg._devices.allocators import ALIGNMENT, Direct, Pool, aligned

MIB = 1 << 20
config = tf.config.experimental


def in_use(device="GPU:0"):
    return config.get_memory_info(device)["current"]


def mebibytes(count):
    with tf.device("GPU"):
        return tf.identity(np.ones(count * MIB // 4, np.float32))


def divide(*limits):
    (gpu,) = tf.config.list_physical_devices("GPU")
    parts = list(map(tf.config.LogicalDeviceConfiguration, limits))
    tf.config.set_logical_device_configuration(gpu, parts)
    return gpu


@pytest.fixture
def without_collector():
    """Memory must not wait for the collection of cycles."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("seed", range(3))
def test_the_pool_neither_overlaps_nor_leaks(seed):
    choices, device = np.random.default_rng(seed), Dirty()
    pool, blocks = Pool(device, None, lambda: None), []
    for _ in range(1500):
        if blocks and choices.random() < 0.3 + len(blocks) / 300:
            del blocks[choices.integers(len(blocks))]
        else:
            size = int(2 ** choices.uniform(0, 21))
            blocks.append(pool.allocate(size))
            assert blocks[-1].size == aligned(size)
        if choices.random() < 0.02:
            pool.trim()
        spans = sorted((x.span(0, x.size) for x in blocks), key=lambda x: (id(x.memory), x.offset))
        for one, other in itertools.pairwise(spans):
            assert one.memory is not other.memory or one.offset + one.size <= other.offset
        for memory, offset, size in spans:
            assert id(memory) in device.blocks
            assert offset % ALIGNMENT == 0 and offset + size <= len(memory)
        assert pool.used == sum(span.size for span in spans) <= pool.peak
        assert pool.reserved == device.taken
    blocks.clear()
    # Only if all the pieces have been joined again does each whole chunk fit.
    chunks = list(map(len, device.blocks.values()))
    blocks.extend(map(pool.allocate, chunks))
    assert pool.used == device.taken == sum(chunks)
    blocks.clear()
    pool.trim()
    assert pool.used == pool.reserved == device.taken == 0


def test_the_pool_takes_the_smallest_hole_that_fits():
    pool = Pool(Dirty(), None, lambda: None)
    blocks = [pool.allocate(size) for size in (4096, 256, 1024, 256, 2048, 256)]
    smallest = blocks[2].address
    del blocks[::2]
    assert pool.allocate(1000).address == smallest


def test_a_plugins_own_allocator_frees_only_once_the_stream_is_done():
    device = Lazy()
    stream = device.new_stream()
    allocator = Direct(device, None, stream.record)
    block = allocator.allocate(1024)
    stream.upload(block.span(0, 1024), np.zeros(1024, np.uint8))
    del block
    kept = [allocator.allocate(256)]
    assert (allocator.used, device.taken) == (256, 1280)
    stream.record().wait()
    kept.append(allocator.allocate(256))
    assert device.taken == 512


@pytest.mark.parametrize("has_own_pool", [False, True])
def test_running_out_gives_the_sizes_and_the_program_goes_on(plug, has_own_pool):
    plug(Lazy(has_own_pool=has_own_pool))
    divide(8)
    kept, double = mebibytes(5), tf.function(lambda x: x * 2)
    message = "GPU:0 cannot allocate 5.0 MiB: 5.0 MiB are in use, of 8.0 MiB"
    for attempt in (lambda: mebibytes(5), lambda: kept + 1, lambda: double(kept)):
        with pytest.raises(tf.errors.ResourceExhaustedError, match=message):
            attempt()
    assert tf.reduce_sum(kept) == 5 * MIB // 4
    kept = None
    assert tf.reduce_max(mebibytes(7)) == 1


def test_a_step_that_runs_out_leaves_its_variable_as_it_was(plug):
    plug(Dirty(capacity=4 * MIB))
    total = tf.Variable(1.0)

    @tf.function(jit_compile=True)
    def step(size):
        return tf.fill([size], total.assign_add(1))

    with pytest.raises(tf.errors.ResourceExhaustedError, match=r"of 4\.0 MiB"):
        step(2 * MIB)
    assert step(2).numpy().tolist() == [2, 2]


def test_copies_of_the_hosts_tensors_give_way(plug):
    plug(Dirty(capacity=4 * MIB))
    batches = [tf.constant(np.full(MIB // 4, number, np.float32)) for number in range(8)]
    with tf.device("GPU"):
        assert [int(tf.reduce_max(batch)) for batch in batches] == list(range(8))


def test_memory_info_follows_tensors(plug, without_collector):
    plug(Dirty())
    assert config.get_memory_info("GPU:0") == {"current": 0, "peak": 0}
    first, second = mebibytes(1), mebibytes(2)
    del second
    assert config.get_memory_info("GPU:0") == {"current": MIB, "peak": 3 * MIB}
    config.reset_memory_stats("GPU:0")
    del first
    assert config.get_memory_info("/device:GPU:0") == {"current": 0, "peak": MIB}
    assert config.get_memory_info("CPU:0") == {"current": 0, "peak": 0}
    with pytest.raises(ValueError, match="No matching devices"):
        config.get_memory_info("GPU:1")


def test_functions_and_tapes_keep_nothing_of_their_arguments(plug, without_collector):
    plug(Dirty())
    double = tf.function(lambda x: x * 2)
    variable, x = tf.Variable(mebibytes(1)), mebibytes(1)
    with tf.GradientTape() as tape:
        y = tf.square(variable * double(x))
    assert tf.reduce_max(tape.gradient(y, variable)) == 8
    del variable, x, y, tape
    assert in_use() < MIB


@pytest.mark.parametrize(("grows", "taken"), [(None, 2), (True, 2), (False, 9)])
def test_memory_grows_unless_told_not_to(plug, grows, taken):
    device = plug(Dirty(capacity=10 * MIB))
    (gpu,) = tf.config.list_physical_devices("GPU")
    if grows is not None:
        config.set_memory_growth(gpu, grows)
    assert config.get_memory_growth(gpu) is grows
    mebibytes(1)
    assert device.taken == taken * MIB
    with pytest.raises(RuntimeError, match="cannot be modified after being initialized"):
        config.set_memory_growth(gpu, grows is False)


def test_a_reservation_that_is_refused_becomes_growth(plug):
    class Shared(Dirty):
        def allocate(self, size):
            if size > 4 * MIB:
                raise MemoryError
            return super().allocate(size)

    plug(Shared())
    config.set_memory_growth(tf.config.list_physical_devices("GPU")[0], False)
    assert tf.reduce_max(mebibytes(1)) == 1


def test_logical_devices_have_their_own_limits(plug):
    plug(Dirty())
    gpu = divide(1, 4)
    assert [x.memory_limit for x in tf.config.get_logical_device_configuration(gpu)] == [1, 4]
    names = [each.name for each in tf.config.list_logical_devices("GPU")]
    assert names == ["/device:GPU:0", "/device:GPU:1"]
    with tf.device("GPU:1"):
        large = mebibytes(2)
    assert large.device.endswith("GPU:1")
    assert (in_use("GPU:0"), in_use("GPU:1")) == (0, 2 * MIB)
    with pytest.raises(tf.errors.ResourceExhaustedError, match="GPU:0"), tf.device("GPU:0"):
        tf.identity(large)
    with pytest.raises(RuntimeError, match="Virtual devices cannot be modified"):
        divide(2)


def test_devices_can_be_set_up_again_after_a_reset(plug):
    plug(Dirty())
    start = random(300, 300)
    total = tf.Variable(start)
    add_to_itself = tf.function(lambda: total.assign_add(total))

    def double(device="GPU:0"):
        with tf.device(device):
            return add_to_itself()

    double()
    held = in_use()
    tf.python.eager.context._reset_context()
    assert in_use() == held > 0
    tf.python.eager.context._reset_context()
    gpu = divide(8, 8)
    assert len(tf.config.list_logical_devices("GPU")) == 2
    double()
    double("GPU:1")
    tf.python.eager.context._reset_context()
    assert tf.config.get_logical_device_configuration(gpu) is None
    assert len(tf.config.list_logical_devices("GPU")) == 1
    assert_close(double(), start * 16)


def test_a_hidden_device_is_left_alone(plug):
    first, second = Dirty(), Dirty(details={"device_name": "the second"})
    plug(first, second)
    gpus = tf.config.list_physical_devices("GPU")
    assert config.get_device_details(gpus[1]) == {"device_name": "the second"}
    tf.config.set_visible_devices(gpus[1], "GPU")
    assert tf.config.get_visible_devices("GPU") == gpus[1:]
    assert mebibytes(1).device.endswith("GPU:0")
    assert not first.taken and second.taken
    with pytest.raises(RuntimeError, match="Visible devices cannot be modified"):
        tf.config.set_visible_devices(gpus, "GPU")


@pytest.mark.parametrize("tile", [(4,), (2, 8), (3, 1, 2)])
@pytest.mark.parametrize("shape", [(5, 7, 9), (2, 1, 4, 8), (3, 0, 2)])
def test_the_host_and_kernels_agree_on_where_tiles_put_elements(tile, shape):
    tiles, array = Tiles(tile), random(*shape)
    stored = tiles.arrange(array)
    assert_close(stored[tiles.position(np.indices(shape), shape)], array)
    assert_close(tiles.restore(stored, shape), array)
