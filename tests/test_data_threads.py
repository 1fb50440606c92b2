"""Parallel stages overlap, stay bounded, report errors, repeat exactly and clean up."""

import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import run_python

import thalweg as tf

Dataset = tf.data.Dataset
# A test waits this long only if it is about to fail.
PATIENCE = 20


def calling(action):
    def run(x):
        action(int(x))
        return x

    return lambda x: tf.numpy_function(run, [x], tf.int64)


def workers():
    return {thread for thread in threading.enumerate() if thread.name == "thalweg-data"}


STAGES = {
    "map": lambda source, step: source.map(step, 3),
    "prefetch": lambda source, step: source.map(step).prefetch(3),
    "interleave": lambda source, step: source.interleave(
        lambda x: Dataset.from_tensors(x).map(step), 3, num_parallel_calls=3
    ),
}


@pytest.mark.parametrize("stage", ["map", "interleave"])
def test_calls_are_under_way_at_once_and_keep_their_order(stage):
    meeting = threading.Barrier(3, timeout=PATIENCE)
    dataset = STAGES[stage](Dataset.range(3), calling(lambda x: meeting.wait()))
    assert list(dataset.as_numpy_iterator()) == [0, 1, 2]


@pytest.mark.parametrize("stage", STAGES)
def test_work_goes_on_while_the_consumer_is_busy_but_only_so_far(stage):
    made, is_ahead = [], threading.Event()

    def note(x):
        made.append(x)
        if x == 2:
            is_ahead.set()

    iterator = iter(STAGES[stage](Dataset.counter(), calling(note)))
    next(iterator)
    assert is_ahead.wait(PATIENCE)
    time.sleep(0.05)
    assert len(made) <= 16


@pytest.mark.parametrize("stage", STAGES)
def test_an_error_reaches_the_consumer_in_its_place(stage):
    iterator = iter(STAGES[stage](Dataset.range(5), lambda x: tf.range(2)[x % 3]))
    assert [int(next(iterator)), int(next(iterator))] == [0, 1]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"test_data_threads\.py"):
        next(iterator)
    assert [int(x) for x in iterator] == [0, 1]


def test_a_generators_exception_is_not_taken_for_the_end():
    def numbers():
        yield 1
        raise KeyError("absent")

    dataset = Dataset.from_generator(numbers, tf.int32).prefetch(2)
    with pytest.raises(tf.errors.UnknownError, match="KeyError: 'absent'") as caught:
        list(dataset)
    assert isinstance(caught.value.__cause__, KeyError)


@pytest.mark.parametrize("stage", STAGES)
def test_an_abandoned_iterator_leaves_no_thread(stage):
    before = workers()
    iterator = iter(STAGES[stage](Dataset.counter(), tf.identity).prefetch(2))
    next(iterator)
    assert workers() - before
    del iterator
    assert not workers() - before


def test_the_process_ends_although_a_worker_is_blocked():
    code = """
        import threading, thalweg as tf
        def stuck():
            yield 1
            threading.Event().wait()
        iterator = iter(tf.data.Dataset.from_generator(stuck, tf.int32).prefetch(2))
        print(int(next(iterator)))
    """
    result = run_python(code)
    assert (result.stdout, result.stderr) == ("1\n", "")


def test_cheap_elements_are_made_without_a_thread(monkeypatch):
    monkeypatch.setattr("thalweg._data.threads._WORTH_A_THREAD_SECONDS", PATIENCE)
    threads = []
    list(Dataset.range(60).map(calling(lambda x: threads.append(threading.get_ident())), 2))
    assert set(threads[40:]) == {threading.get_ident()}


@pytest.mark.parametrize("is_cheap_alone", [False, True])
def test_threads_are_given_up_if_only_they_make_elements_slow(is_cheap_alone, monkeypatch):
    consumer, threads, clock = threading.get_ident(), [], threading.local()

    def work(x):
        threads.append(threading.get_ident())
        clock.now = getattr(clock, "now", 0) + (threads[-1] != consumer or not is_cheap_alone)

    fake = SimpleNamespace(perf_counter=lambda: getattr(clock, "now", 0), monotonic=time.monotonic)
    monkeypatch.setattr("thalweg._data.threads.time", fake)
    list(Dataset.range(120).map(calling(work), 2))
    assert threads[80:].count(consumer) == (40 if is_cheap_alone else 0)


def test_a_seeded_random_map_gives_the_same_bits_with_any_number_of_threads():
    def epochs(threads):
        tf.random.set_seed(7)
        dataset = Dataset.range(24).map(lambda x: tf.tanh(tf.random.normal([8])), threads)
        return np.array([list(dataset.as_numpy_iterator()) for _ in range(2)])

    serial = epochs(None)
    np.testing.assert_array_equal(epochs(4), serial)
    assert len(np.unique(serial)) == serial.size


def test_a_function_that_writes_a_variable_runs_in_order():
    count = tf.Variable(0)
    dataset = Dataset.range(30).map(lambda x: count.assign_add(1), 4)
    assert list(dataset.as_numpy_iterator()) == list(range(1, 31))
