"""Lookup tables and queues: the state that lives on the host."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import thalweg as tf


def listed(tensor):
    return tensor.numpy().tolist()


def static_table(keys, values, default=-1):
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)


def test_a_static_table_keeps_the_form_of_its_keys():
    table, keys = static_table(["a", "b"], [1, 2]), tf.ragged.constant([["b", "z"], []])
    assert table[keys].to_list() == [[2, -1], []]
    assert listed(table[keys.to_sparse()].values) == [2, -1]
    assert list(map(listed, table.export())) == [[b"a", b"b"], [1, 2]]
    traced = tf.function(table.lookup).get_concrete_function(tf.TensorSpec([None, 3], tf.string))
    assert traced.structured_outputs.shape.as_list() == [None, 3]


def test_a_static_table_refuses_what_does_not_fit():
    with pytest.raises(tf.errors.FailedPreconditionError, match="two values, 1 and 2"):
        static_table(["a", "a"], [1, 2])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"shape \[2\] for value, got \[1\]"):
        static_table(["a", "b"], [1])
    with pytest.raises(TypeError, match="string, not int32"):
        static_table(["a"], [1]).lookup(tf.constant([1]))


def test_a_table_may_be_filled_from_a_function_s_arguments(tier):
    find = tf.function(lambda keys: static_table(keys, [1, 2])[tf.constant("b")])
    assert [int(find(tf.constant(keys))) for keys in (["a", "b"], ["b", "c"])] == [2, 1]


def test_a_mutable_table_changes_in_program_order(tier):
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)

    @tf.function
    def count(words):
        before = table.size()
        for word in words:
            table.insert(word, table[word] + 1)
        table.remove("the")
        return before, table.lookup(["ebb", "the"], dynamic_default_values=[-1, -2])

    words = tf.constant(["the", "ebb", "ebb"])
    assert list(map(listed, count(words))) == [0, [2, -2]]
    assert list(map(listed, count(words))) == [1, [4, -2]]


def test_a_dense_table_has_vectors_for_keys_and_values():
    table = tf.lookup.experimental.DenseHashTable(tf.int64, tf.float32, [0.0, 0], [0, 0], [-1, -1])
    table.insert([[1, 2], [3, 4]], [[0.5, 1], [2, 3]])
    table.erase([[3, 4]])
    assert listed(table[[[1, 2], [3, 4]]]) == [[0.5, 1], [0, 0]]
    with pytest.raises(tf.errors.InvalidArgumentError, match="empty_key"):
        table.lookup([[0, 0]])


def test_a_queue_carries_more_than_its_capacity_between_threads(tier):
    queue = tf.queue.FIFOQueue(3, [tf.int32, tf.string], [[], []], names=["n", "text"])

    @tf.function
    def produce(numbers):
        queue.enqueue_many({"n": numbers * 2, "text": tf.as_string(numbers)})
        queue.close()

    with ThreadPoolExecutor(1) as pool:
        producer = pool.submit(produce, tf.range(10))
        first = tf.function(lambda: queue.dequeue_many(7))()
        rest = queue.dequeue_up_to(7)
        producer.result()
    assert listed(first["n"]) == [0, 2, 4, 6, 8, 10, 12]
    assert listed(rest["text"]) == [b"7", b"8", b"9"]


def test_a_closed_queue_keeps_what_a_batch_could_not_use():
    queue = tf.queue.FIFOQueue(5, tf.int32, shapes=())
    queue.enqueue_many([[1, 2]])
    queue.close()
    with pytest.raises(tf.errors.OutOfRangeError, match="requested 3, current size 2"):
        queue.dequeue_many(3)
    with pytest.raises(tf.errors.CancelledError):
        queue.enqueue(3)
    assert (bool(queue.is_closed()), int(queue.size()), int(queue.dequeue())) == (True, 2, 1)


def test_closing_wakes_the_threads_that_wait():
    empty, full = tf.queue.FIFOQueue(1, tf.int32), tf.queue.FIFOQueue(1, tf.int32)
    full.enqueue(0)
    with ThreadPoolExecutor(2) as pool:
        taking, putting = pool.submit(empty.dequeue), pool.submit(full.enqueue, 1)
        empty.close()
        full.close(cancel_pending_enqueues=True)
        assert isinstance(taking.exception(), tf.errors.OutOfRangeError)
        assert isinstance(putting.exception(), tf.errors.CancelledError)


def test_the_other_queues_pad_rank_and_shuffle():
    padding = tf.queue.PaddingFIFOQueue(5, tf.string, [[None]])
    padding.enqueue([["a", "b"]])
    padding.enqueue([["c"]])
    assert listed(padding.dequeue_many(2)) == [[b"a", b"b"], [b"c", b""]]

    ranking = tf.queue.PriorityQueue(5, tf.string, [[]])
    ranking.enqueue_many([[2, 1, 2], ["a", "b", "c"]])
    assert listed(ranking.dequeue_many(3)[1]) == [b"b", b"a", b"c"]

    def shuffled():
        queue = tf.queue.RandomShuffleQueue(50, 10, tf.int32, [[]], seed=1)
        queue.enqueue_many([tf.range(30)])
        queue.close()
        return listed(queue.dequeue_many(30))

    assert shuffled() == shuffled() != sorted(shuffled()) == list(range(30))


def test_queues_are_shared_by_name_and_chosen_by_index(tier):
    first, same, other = (tf.queue.FIFOQueue(2, tf.int32, shared_name=f"{x}{tier}") for x in "aab")
    first.enqueue(1)
    other.enqueue(2)
    take = tf.function(lambda at: tf.queue.QueueBase.from_list(at, [same, other]).dequeue())
    assert [int(take(tf.constant(at))) for at in (1, 0)] == [2, 1]


def test_keras_learns_from_strings_and_saves_its_vocabulary(tmp_path):
    texts = tf.constant(["The river rose.", "A dry, dry field", "RIVER banks", "dust"] * 4)
    layers = tf.keras.layers
    tf.keras.utils.set_random_seed(0)
    vectorize = layers.TextVectorization(ngrams=2, output_mode="multi_hot")
    vectorize.adapt(tf.data.Dataset.from_tensor_slices(texts).batch(8))
    model = tf.keras.Sequential([tf.keras.Input((), dtype="string"), vectorize, layers.Dense(1)])
    model.compile(tf.keras.optimizers.SGD(0.1), "mse")
    model.fit(texts, tf.constant([1.0, 0, 1, 0] * 4), batch_size=4, epochs=10, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = tf.keras.models.load_model(tmp_path / "model.keras")
    assert listed(loaded(texts[:4])[:, 0]) == pytest.approx([1, 0, 1, 0], abs=0.05)
