"""Datasets: lengths, random orders, errors, caches, and use inside a tf.function."""

import collections
import itertools

import numpy as np
import pytest
from helpers import assert_close
from hypothesis import given, settings
from hypothesis import strategies as st

import thalweg as tf
from thalweg._ops.permutations import _after_swaps

Dataset = tf.data.Dataset
experimental = tf.data.experimental


@pytest.fixture(autouse=True)
def without_global_seed():
    tf.random.set_seed(None)


def listed(dataset):
    return [np.asarray(element).tolist() for element in dataset.as_numpy_iterator()]


def failing_at(bad, count):
    return Dataset.range(count).map(lambda x: x * tf.gather(tf.ones(1, tf.int64), int(x == bad)))


SIZE, COUNT = st.integers(1, 4), st.integers(-1, 6)
STEPS = st.one_of(
    st.tuples(st.sampled_from(["take", "skip"]), COUNT),
    st.tuples(st.just("repeat"), st.integers(-1, 2)),
    st.tuples(st.just("shard"), st.just(3), st.integers(0, 2)),
    st.tuples(st.just("batch"), SIZE, st.booleans()),
    st.tuples(st.just("window"), SIZE, SIZE, SIZE, st.booleans()),
    st.tuples(st.sampled_from(["shuffle", "prefetch"]), SIZE),
    st.tuples(st.sampled_from(["cache", "enumerate"])),
)


@settings(max_examples=150)
@given(st.integers(0, 9), st.lists(STEPS, max_size=4))
def test_cardinality_is_the_number_of_elements(length, steps):
    dataset = Dataset.range(length)
    for name, *arguments in steps:
        dataset = getattr(dataset, name)(*arguments)
        if name in ("batch", "window"):
            dataset = dataset.map(lambda *element: 0)
    found = sum(1 for _ in itertools.islice(dataset, 150))
    assert int(dataset.cardinality()) == (found if found < 150 else tf.data.INFINITE_CARDINALITY)


def test_len_needs_a_known_finite_length():
    assert len(Dataset.range(7).batch(2)) == 4
    with pytest.raises(TypeError, match="infinite"):
        len(Dataset.range(7).repeat())
    with pytest.raises(TypeError, match="unknown"):
        len(Dataset.range(7).filter(lambda x: x > 1))


@pytest.mark.parametrize("claimed", [2, 4])
def test_a_false_claim_of_cardinality_is_found(claimed):
    dataset = Dataset.range(3).apply(experimental.assert_cardinality(claimed))
    with pytest.raises(tf.errors.FailedPreconditionError, match=f"contain {claimed} elements"):
        list(dataset)


def test_seeded_orders_are_tensorflows():
    dataset = Dataset.range(10).shuffle(4, seed=3)
    assert listed(dataset) == [0, 3, 2, 1, 4, 7, 6, 5, 8, 9]
    assert listed(dataset) == [0, 4, 1, 2, 5, 3, 6, 8, 9, 7]
    tf.random.set_seed(1)
    assert listed(Dataset.range(10).shuffle(10)) == [6, 7, 0, 3, 4, 8, 9, 5, 1, 2]
    fixed = Dataset.range(10).shuffle(10, seed=2, reshuffle_each_iteration=False)
    assert listed(fixed) == listed(fixed) == [9, 0, 8, 6, 1, 3, 7, 2, 4, 5]
    assert listed(Dataset.random(4).take(3)) == [3140572256, 1890473413, 1605976525]


def test_datasets_shuffled_with_one_seed_stay_aligned_however_far_they_read_ahead():
    left = Dataset.range(20).shuffle(20, seed=5).repeat().map(tf.identity, 2).prefetch(50)
    pairs = Dataset.zip(left, Dataset.range(20).shuffle(20, seed=5).repeat()).take(45)
    first, second = listed(pairs), listed(pairs)
    assert all(one == other for one, other in first + second)
    assert first != second and first[:20] != first[20:40]


def test_sampling_follows_the_weights_and_uses_every_element():
    ones, twos = Dataset.from_tensors(1).repeat(), Dataset.from_tensors(2).repeat()
    mixed = listed(Dataset.sample_from_datasets([ones, twos], [0.8, 0.2], seed=1).take(500))
    assert 370 < mixed.count(1) < 430
    both = Dataset.sample_from_datasets([Dataset.range(3), Dataset.range(3, 9)], seed=1)
    assert sorted(listed(both)) == list(range(9))


@pytest.mark.parametrize("initial", [None, [0.8, 0.2]])
def test_rejection_resample_evens_out_the_classes(initial):
    labels = Dataset.from_tensor_slices([0, 0, 0, 0, 1] * 150)
    kept = listed(labels.rejection_resample(lambda x: x, [0.5, 0.5], initial, seed=2))
    assert np.mean(kept) == pytest.approx(0.5, abs=0.08)


def test_elements_keep_their_structure():
    Pair = collections.namedtuple("Pair", "left right")
    dataset = Dataset.from_tensor_slices((Pair([1, 2], {"b": ["x", "y"], "a": [3, 4]}), None))
    ((pair, nothing),) = dataset.map(lambda pair, nothing: (pair, nothing)).batch(2)
    assert (type(pair), list(pair.right), nothing) == (Pair, ["b", "a"], None)
    assert pair.right["b"].numpy().tolist() == [b"x", b"y"]


def test_changing_an_array_changes_no_dataset():
    array = np.zeros((2, 2))
    dataset = Dataset.from_tensor_slices(array)
    array += 1
    next(dataset.as_numpy_iterator())[:] = 2
    assert listed(dataset) == [[0, 0], [0, 0]]


def test_a_function_sees_a_variables_present_value():
    offset = tf.Variable(1, dtype=tf.int64)
    dataset = Dataset.range(2).map(lambda x: x + offset)
    assert listed(dataset) == [1, 2]
    offset.assign(5)
    assert listed(dataset) == [5, 6]


def test_iteration_goes_on_after_an_error_and_zip_stays_aligned():
    iterator = Dataset.zip(failing_at(1, 3), Dataset.range(3)).as_numpy_iterator()
    assert next(iterator) == (0, 0)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)GatherV2.*test_data\.py"):
        next(iterator)
    assert list(iterator) == [(2, 2)]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Dataset.from_tensor_slices(3), ValueError, "rank >= 1"),
        (lambda: Dataset.from_tensor_slices(([1], [1, 2])), ValueError, "not compatible"),
        (lambda: Dataset.range(3).batch(0), tf.errors.InvalidArgumentError, "batch_size"),
        (lambda: Dataset.range(3).shuffle(0), tf.errors.InvalidArgumentError, "buffer_size"),
        (lambda: Dataset.range(3).shard(2, 2), tf.errors.InvalidArgumentError, "index"),
        (lambda: Dataset.range(3).filter(lambda x: x), ValueError, "dtype bool"),
        (lambda: Dataset.range(3).flat_map(lambda x: x), TypeError, "must be a tf.data.Dataset"),
        (lambda: Dataset.range(3).concatenate(Dataset.from_tensors(1.0)), TypeError, "compatible"),
        (lambda: Dataset.range(3).padded_batch(2, [2]), ValueError, "padded shape"),
        (lambda: Dataset.range(3).padded_batch(2, [], 0.5), TypeError, "padding value"),
        (lambda: Dataset.range(3).get_single_element(), tf.errors.InvalidArgumentError, "more"),
        (lambda: Dataset.list_files("/no/such/*"), tf.errors.InvalidArgumentError, "no/such"),
        (
            lambda: list(Dataset.range(3).map(tf.range).batch(2)),
            tf.errors.InvalidArgumentError,
            "different shapes.*padded_batch",
        ),
        (
            lambda: list(Dataset.range(4).map(tf.range).padded_batch(2, [2])),
            tf.errors.InvalidArgumentError,
            "cannot be padded",
        ),
    ],
)
def test_mistakes_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_a_generator_gets_arguments_and_its_values_are_checked():
    def rows(count):
        yield from ({"x": [n] * n} for n in range(count))

    signature = {"x": tf.TensorSpec([1], tf.int32)}
    dataset = Dataset.from_generator(rows, args=[3], output_signature=signature)
    assert [x["x"].tolist() for x in dataset.ignore_errors().as_numpy_iterator()] == [[1]]
    with pytest.raises(tf.errors.InvalidArgumentError, match="does not fit"):
        list(dataset)


def test_datasets_iterators_and_optionals_enter_functions(tier):
    @tf.function
    def total(dataset, iterator):
        result = iterator.get_next()
        for batch in dataset.map(lambda x: x * 2).batch(2):
            result += tf.reduce_sum(batch)
        return result, iterator.get_next_as_optional()

    iterator = iter(Dataset.range(100, 103))
    result, following = total(Dataset.range(5), iterator)
    assert (int(result), int(following.get_value())) == (120, 101)
    result, following = total(Dataset.range(3), iterator)
    assert (int(result), bool(following.has_value())) == (108, False)
    assert total.experimental_get_tracing_count() == 1
    with pytest.raises(tf.errors.OutOfRangeError):
        total(Dataset.range(3), iterator)


def test_a_loop_that_would_be_traced_without_end_is_refused():
    with pytest.raises(TypeError, match="cannot loop over a dataset"):
        tf.function(lambda dataset: [x for x in dataset])(Dataset.range(3))


def test_an_error_shows_the_short_text_that_the_element_held(tmp_path):
    (tmp_path / "bäd.png").write_text("not an image")
    images = Dataset.list_files(tmp_path / "*").map(lambda x: tf.io.decode_png(tf.io.read_file(x)))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"bäd\.png"):
        list(images)


def test_options_merge_along_a_pipeline():
    first, second = tf.data.Options(), tf.data.Options()
    first.experimental_deterministic, second.threading.private_threadpool_size = False, 3
    options = Dataset.range(2).with_options(first).batch(1).with_options(second).options()
    assert (options.deterministic, options.threading.private_threadpool_size) == (False, 3)
    with pytest.raises(AttributeError, match="no option `determinstic`"):
        first.determinstic = True


def counted(calls, length):
    def note(x):
        calls.append(int(x))
        return x

    return Dataset.range(length).map(lambda x: tf.numpy_function(note, [x], tf.int64))


@pytest.mark.parametrize("in_file", [False, True])
def test_only_a_whole_pass_is_cached(in_file, tmp_path):
    calls = []
    dataset = counted(calls, 3).cache(tmp_path / "cache" if in_file else "")
    assert listed(dataset.take(2)) == [0, 1]
    assert not list(tmp_path.iterdir())
    assert listed(dataset.take(3)) == listed(dataset) == [0, 1, 2]
    assert calls == [0, 1, 0, 1, 2]


def test_a_cache_fixes_the_order_and_keeps_no_pass_that_failed():
    dataset = Dataset.range(20).shuffle(20).cache()
    assert listed(dataset) == listed(dataset)
    broken = failing_at(1, 3).cache()
    assert listed(broken.ignore_errors()) == [0, 2]
    with pytest.raises(tf.errors.InvalidArgumentError):
        list(broken)


def test_another_datasets_cache_file_is_refused(tmp_path):
    list(Dataset.range(3).cache(tmp_path / "cache"))
    with pytest.raises(tf.errors.FailedPreconditionError, match=r"cache\.elements holds int64"):
        list(Dataset.from_tensors("a").cache(tmp_path / "cache"))


@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_a_saved_dataset_loads_with_its_structure(compression, tmp_path):
    columns = {"text": [["é", ""], ["\0", "b"]], "x": (tf.ones([2, 0]), tf.ones(2, tf.bfloat16))}
    dataset = Dataset.from_tensor_slices(columns)
    dataset.save(tmp_path / "säved", compression)
    loaded = Dataset.load(tmp_path / "säved", compression=compression)
    assert (loaded.element_spec, len(loaded)) == (dataset.element_spec, 2)
    assert_close(list(loaded), list(dataset))


def test_shards_are_read_as_the_reader_function_says(tmp_path):
    Dataset.range(5).save(tmp_path, shard_func=lambda x: x % 2)
    loaded = Dataset.load(tmp_path, reader_func=lambda shards: shards.flat_map(lambda x: x))
    assert listed(loaded) == [0, 2, 4, 1, 3]


def test_damage_to_a_saved_dataset_is_found(tmp_path):
    Dataset.range(2).save(tmp_path)
    (file,) = tmp_path.iterdir()
    whole = file.read_bytes()
    for damaged in (b"", whole[:19], whole[:-3], whole[:60] + b"!" + whole[61:]):
        file.write_bytes(damaged)
        with pytest.raises(tf.errors.DataLossError, match=file.name):
            list(Dataset.load(tmp_path))


def test_a_snapshot_is_reused_only_by_the_same_pipeline(tmp_path):
    source = tmp_path / "source"

    def read(suffix):
        names = Dataset.from_tensors(str(source))
        contents = names.map(lambda name: (tf.io.read_file(name), suffix))
        return list(contents.snapshot(tmp_path / "snapshots").as_numpy_iterator())

    source.write_text("old")
    assert read(1.0) == [(b"old", 1)]
    source.write_text("new")
    assert (read(1.0), read(2.0)) == ([(b"old", 1)], [(b"new", 2)])


def test_ragged_and_sparse_elements_are_generated_saved_and_batched(tmp_path):
    ragged, sparse = tf.ragged.constant([[1], [2, 3]]), tf.SparseTensor([[1]], [5.0], [3])
    signature = tf.RaggedTensorSpec([2, None], tf.int32), tf.SparseTensorSpec([3])
    Dataset.from_generator(lambda: [(ragged, sparse)] * 2, output_signature=signature).save(
        tmp_path
    )
    rows, entries = Dataset.load(tmp_path).batch(2).get_single_element()
    assert rows.to_list() == [[[1], [2, 3]]] * 2
    assert (entries.indices.numpy().tolist(), entries.shape) == ([[0, 1], [1, 1]], (2, 3))


def test_a_table_is_filled_from_a_dataset():
    words = Dataset.from_tensor_slices(["ebb", "flow", "silt"])
    table = experimental.index_table_from_dataset(words, vocab_size=2)
    assert table[tf.constant(["flow", "silt"])].numpy().tolist() == [1, -1]
    assert int(experimental.index_table_from_dataset(words.take(0)).size()) == 0


@pytest.mark.parametrize("count", [0, 1, 2, 7, 5000])
def test_an_epochs_permutation_is_that_of_swapping_place_by_place(count):
    targets = np.random.default_rng(count).integers(np.arange(count), count)
    order = list(range(count))
    for place, target in enumerate(targets):
        order[place], order[target] = order[target], order[place]
    assert _after_swaps(targets).tolist() == order


def test_an_option_that_would_have_no_effect_is_refused():
    options, dataset = tf.data.Options(), Dataset.range(2)
    with pytest.raises(TypeError, match="auto_shard_policy"):
        options.experimental_distribute.auto_shard_policy = -1
    with pytest.raises(TypeError, match="`options`"):
        dataset.with_options({"deterministic": False})
    with pytest.raises(ValueError, match="with_options"):
        dataset.options().experimental_distribute.num_devices = 2
    assert dataset.with_options(dataset.options()).options() == options
