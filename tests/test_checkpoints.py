"""tf.train.Checkpoint, its manager and its readers."""

import collections
import copy
import gc
import os
import shutil
import time
import weakref
from pathlib import Path

import checkpoint_programs
import numpy as np
import pytest
from helpers import run_python

import thalweg as tf
from thalweg._state import trackable

FIXTURES = Path(__file__).parent / "fixtures"
Checkpoint, Manager = tf.train.Checkpoint, tf.train.CheckpointManager
v1 = tf.compat.v1


def module(**children):
    made = tf.Module()
    for name, child in children.items():
        setattr(made, name, child)
    return made


def indexes(folder):
    return sorted(path.stem for path in Path(folder).glob("*.index"))


@pytest.fixture
def prefix(tmp_path):
    return tmp_path / "runs [1, 2] ü" / "état *"


@pytest.mark.parametrize("writer", ["tensorflow", "thalweg-0.1"])
@pytest.mark.parametrize("program", checkpoint_programs.PROGRAMS)
def test_stored_checkpoints_open(program, writer):
    check = getattr(checkpoint_programs, f"check_{program}")
    check(str(FIXTURES / writer / f"checkpoint_{program}"))


@pytest.mark.parametrize("program", ["objects", "training", "slices"])
def test_the_keys_are_those_that_tensorflow_writes(program, tmp_path):
    getattr(checkpoint_programs, f"write_{program}")(str(tmp_path))
    getattr(checkpoint_programs, f"check_{program}")(str(tmp_path))
    (name,) = indexes(tmp_path)
    ours, theirs = (
        tf.train.load_checkpoint(folder / name).get_variable_to_dtype_map()
        for folder in (tmp_path, FIXTURES / "tensorflow" / f"checkpoint_{program}")
    )
    assert ours == theirs


def test_save_counts_and_lists_and_write_does_neither(prefix):
    saved = Checkpoint(x=tf.Variable(1.0))
    assert saved.write(prefix) == str(prefix)
    assert tf.train.latest_checkpoint(prefix.parent) is None
    assert [saved.save(prefix), saved.save(prefix)] == [f"{prefix}-1", f"{prefix}-2"]
    found = Checkpoint(x=tf.Variable(0.0))
    found.restore(tf.train.latest_checkpoint(prefix.parent)).assert_consumed()
    assert (float(found.x), found.save(prefix)) == (1.0, f"{prefix}-3")


def test_a_root_shares_its_level_with_the_other_arguments(prefix):
    path = Checkpoint(module(w=tf.Variable(1)), step=tf.Variable(2)).save(prefix)
    names = [name.split("/")[0] for name, _ in tf.train.list_variables(path)]
    assert names[1:] == ["save_counter", "step", "w"]
    root, step = module(), tf.Variable(0)
    status = Checkpoint(root, step=step).restore(path)
    root.w = tf.Variable(0)
    status.assert_consumed()
    assert (int(root.w), int(step)) == (1, 2)
    with pytest.raises(ValueError, match="already holds"):
        Checkpoint(root, w=step)
    with pytest.raises(ValueError, match="trackable"):
        Checkpoint(step=3)


def test_attributes_and_items_are_restored_when_they_appear(prefix):
    inner = module(w=tf.Variable(3))
    Checkpoint(m=module(items=[tf.Variable(1), inner], named={"k": [tf.Variable(2)]})).write(prefix)
    found = Checkpoint()
    status = found.read(prefix)
    found.m = module(items=[], named={})
    items = found.m.items
    items.append(tf.Variable(0))
    assert int(items[0] + 0) == 1
    items[0].assign(7)
    found.m.named["k"] = []
    found.m.named["k"].append(tf.Variable(0))
    found.m.named["k"][0].assign_add(10)
    with pytest.raises(AssertionError, match="m/items/1/w"):
        status.assert_consumed()
    items.append(module())
    items[1].w = tf.Variable(0)
    status.assert_consumed()
    assert [int(x) for x in (items[0], found.m.named["k"][0], items[1].w)] == [7, 12, 3]


def test_other_state_is_restored_before_its_first_use_in_a_list(prefix):
    def table():
        return tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)

    saved = [table(), iter(tf.data.Dataset.range(3)), tf.random.Generator.from_seed(1)]
    saved[0].insert([1], [2]), next(saved[1])
    found = Checkpoint(items=[])
    found.read(Checkpoint(items=saved).write(prefix))
    found.items.append(table())
    assert int(found.items[0].size()) == 1
    found.items.append(iter(tf.data.Dataset.range(3)))
    assert int(next(found.items[1])) == 1
    found.items.append(tf.random.Generator.from_seed(2))
    assert found.items[2].normal([]) == saved[2].normal([])


def test_a_variable_made_while_tracing_is_restored(prefix):
    Checkpoint(m=module(items=[tf.Variable(4.0)])).write(prefix)
    found = module(items=[])
    Checkpoint(m=found).read(prefix)

    @tf.function
    def scaled(x):
        if not found.items:
            found.items.append(tf.Variable(0.0))
        return x * found.items[0]

    assert float(scaled(2.0)) == 8.0


def test_a_waiting_restore_never_undoes_a_later_one_or_training(prefix):
    for value in (1, 2):
        shared = tf.Variable(value)
        Checkpoint(a=shared, b=shared).write(f"{prefix}{value}")
    found = Checkpoint(a=tf.Variable(0))
    found.read(f"{prefix}1")
    Checkpoint(a=found.a).read(f"{prefix}2")
    found.a.assign_add(5)
    found.b = found.a
    assert int(found.b) == 7


def test_a_waiting_restore_is_freed_with_its_object_and_is_not_copied(prefix):
    Checkpoint(m=module(items=[tf.Variable(1)], w=tf.Variable(2))).write(prefix)
    gc.collect()
    found, before = module(items=[]), len(trackable.watches)
    Checkpoint(m=found).read(prefix).expect_partial()
    other = copy.deepcopy(found)
    other.w = tf.Variable(0)
    assert (int(other.w), len(trackable.watches)) == (0, before + 1)
    reference = weakref.ref(found)
    del found
    gc.collect()
    assert (reference(), len(trackable.watches)) == (None, before)


def test_named_tuples_and_cycles(prefix):
    pair = collections.namedtuple("Pair", "left right")
    saved, found = (module(pair=pair(tf.Variable(x), None)) for x in (1, 0))
    saved.me, found.me = saved, found
    Checkpoint(m=saved).write(prefix)
    Checkpoint(m=found).read(prefix).assert_consumed()
    assert int(found.pair.left) == 1
    assert tf.train.load_variable(prefix, "m/pair/left/.ATTRIBUTES/VARIABLE_VALUE") == 1


def test_keras_layers_in_a_list_are_restored_after_a_symbolic_build(prefix):
    import keras

    class Stack(keras.Model):
        def __init__(self):
            super().__init__()
            self.blocks = [keras.layers.Dense(2, dtype="mixed_float16"), keras.layers.Dense(1)]

        def call(self, x):
            return self.blocks[1](self.blocks[0](x))

    saved, found, x = Stack(), Stack(), np.ones([2, 3], "float32")
    expected = saved(x)
    status = Checkpoint(found).read(Checkpoint(saved).write(prefix))
    found(keras.Input([3]))
    np.testing.assert_array_equal(found(x), expected)
    status.assert_consumed()


def test_the_assertions_and_the_warning(prefix, caplog):
    Checkpoint(a=tf.Variable(1), b=tf.Variable(2)).write(prefix)
    gc.collect()
    caplog.clear()
    status = Checkpoint(a=tf.Variable(0)).read(prefix).expect_partial()
    status.assert_existing_objects_matched().assert_nontrivial_match()
    status = Checkpoint(other=tf.Variable(0)).read(prefix)
    for name in ("consumed", "existing_objects_matched", "nontrivial_match"):
        for failing in (status, Checkpoint().restore(None)):
            with pytest.raises(AssertionError):
                getattr(failing, f"assert_{name}")()
    del status
    gc.collect()
    assert [record.getMessage()[:8] for record in caplog.records] == ["2 values"]


@pytest.mark.parametrize(
    ("last", "error", "message"),
    [
        (lambda: tf.Variable([0, 0, 0]), ValueError, r"\(2,\).*\(3,\)"),
        (lambda: tf.Variable([0.0, 0.0]), tf.errors.InvalidArgumentError, "int32.*float32"),
        (checkpoint_programs.Note, ValueError, "in the place of a Note"),
        (lambda: tf.Variable([0, 0]), tf.errors.DataLossError, "at byte 4 where 'z/"),
    ],
)
def test_a_failed_restore_changes_nothing(last, error, message, prefix):
    Checkpoint(a=tf.Variable(1), z=tf.Variable([1, 2])).write(prefix)
    with open(f"{prefix}.data-00000-of-00001", "r+b") as file:
        file.seek(5)
        file.write(b"!")
    found = Checkpoint(a=tf.Variable(0), z=last())
    with pytest.raises(error, match=message):
        found.read(prefix)
    assert int(found.a) == 0


def test_missing_checkpoints_are_named(tmp_path):
    Checkpoint().write(tmp_path / "x")
    for path in (tmp_path / "none", tmp_path, tmp_path / "x.index"):
        with pytest.raises(tf.errors.NotFoundError, match=path.name):
            Checkpoint().restore(path)
    with pytest.raises(ValueError, match="Couldn't find"):
        tf.train.load_checkpoint(tmp_path)


def test_a_compiled_function_sees_restored_values_and_can_save(prefix, tier):
    saved = Checkpoint(x=tf.Variable([1.0, 2.0]))

    @tf.function
    def step():
        saved.x.assign_add([1.0, 1.0])
        path = saved.save(prefix)
        saved.x.assign(saved.x * 2)
        return path

    assert [os.fsdecode(step().numpy()) for _ in "12"] == [f"{prefix}-1", f"{prefix}-2"]
    saved.restore(f"{prefix}-1")
    step()
    assert saved.x.numpy().tolist() == [6, 8]
    with pytest.raises(NotImplementedError, match="Restoring inside"):
        tf.function(lambda: saved.restore(f"{prefix}-1"))()


def test_options_take_effect_or_are_refused(prefix):
    calls = []
    callbacks = [calls.append, lambda: calls.append(indexes(prefix.parent))]
    options = tf.train.CheckpointOptions(experimental_write_callbacks=callbacks, enable_async=True)
    path = Checkpoint().save(prefix, options)
    assert calls == [path, [f"{prefix.name}-1"]]
    with pytest.raises(NotImplementedError, match="experimental_sharding_callback"):
        tf.train.CheckpointOptions(experimental_sharding_callback=print)


def test_a_saved_model_restores_into_objects(tmp_path):
    saved, found = (
        module(w=tf.Variable(x), table=tf.lookup.experimental.MutableHashTable("int64", "int64", 0))
        for x in (1.0, 0.0)
    )
    saved.table.insert([4], [5])
    saved.iterator = iter(tf.data.Dataset.range(3))
    tf.saved_model.save(saved, tmp_path)
    Checkpoint(found).restore(tmp_path).assert_nontrivial_match()
    assert (float(found.w), int(found.table.lookup(4))) == (1.0, 5)
    loaded = tf.saved_model.load(tmp_path)
    loaded.w.assign(2.0)
    Checkpoint(found).read(Checkpoint(loaded).write(tmp_path / "tuned")).assert_consumed()
    assert float(found.w) == 2.0


def test_a_version_1_saver_keeps_a_few_and_its_files_restore_by_name(tmp_path):
    folder = tmp_path / "first"
    with tf.Graph().as_default(), v1.Session() as session:
        v1.get_variable("w", initializer=[1.0, 2.0])
        saver = v1.train.Saver(max_to_keep=2)
        session.run(v1.global_variables_initializer())
        paths = [saver.save(session, folder / "model", global_step=step) for step in range(3)]
    assert saver.last_checkpoints == paths[1:]
    assert sorted(path.name for path in folder.glob("*.meta")) == ["model-1.meta", "model-2.meta"]
    assert str(folder) in (folder / "checkpoint").read_text()
    latest = tf.train.latest_checkpoint(folder.rename(tmp_path / "moved"))
    assert v1.train.checkpoint_exists(latest) and not v1.train.checkpoint_exists(paths[2])
    found = Checkpoint(any_name=tf.Variable([0.0, 0.0], name="w"))
    found.restore(latest).assert_consumed()
    assert found.any_name.numpy().tolist() == [1, 2]
    with pytest.raises(AssertionError, match="bias"):
        Checkpoint(b=tf.Variable(0, name="bias")).restore(latest).assert_consumed()


def test_a_manager_carries_on_in_a_moved_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved = Checkpoint(step=tf.Variable(0))
    manager = Manager(saved, "first", 2, init_fn=lambda: saved.step.assign(10))
    assert manager.restore_or_initialize() is None
    assert [manager.save() for _ in "123"][1:] == manager.checkpoints
    found = Checkpoint(step=tf.Variable(0))
    manager = Manager(found, Path("first").rename("[moved]"), 2)
    assert (manager.restore_or_initialize(), int(found.step)) == ("[moved]/ckpt-3", 10)
    assert manager.save() == manager.latest_checkpoint
    assert manager.save(tf.constant(4)) == "[moved]/ckpt-4"
    assert indexes("[moved]") == ["ckpt-3", "ckpt-4"]


def test_a_manager_deletes_nothing_outside_its_folder(tmp_path):
    original = Checkpoint().write(tmp_path / "original" / "ckpt-9")
    v1.train.update_checkpoint_state(tmp_path / "copy", original, None, None, [time.time()])
    (tmp_path / "copy" / ".checkpoint.unfinished").write_text("../original/ckpt-9")
    manager = Manager(Checkpoint(), tmp_path / "copy", 1)
    assert manager.checkpoints == [original]
    manager.save()
    assert indexes(tmp_path / "original") == ["ckpt-9"]


def test_a_manager_saves_at_intervals_and_sets_some_aside(tmp_path, monkeypatch):
    step = tf.Variable(0)
    monkeypatch.setattr(time, "time", lambda: 1000.0 * (int(step) + 1))
    manager = Manager(Checkpoint(), tmp_path, 1, 1, "at", step_counter=step, checkpoint_interval=2)
    saved = [n for n in range(11) if manager.save(step.assign(n))]
    assert saved == [0, 2, 4, 6, 8, 10]
    assert manager.save(check_interval=False) is None
    assert manager.save(step.assign(11), check_interval=False)
    assert indexes(tmp_path) == ["at-11", "at-4", "at-8"]
    with pytest.raises(ValueError, match="step_counter"):
        Manager(Checkpoint(), tmp_path, 1, checkpoint_interval=2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("listed", ["é-1", r"\303\251-1", r"C:\\runs\\é-1", "gs://bucket/é-1"])
def test_a_state_file_from_elsewhere(listed, encoding, tmp_path):
    path = Checkpoint().save(tmp_path / "é")
    (tmp_path / "checkpoint").write_bytes(f'model_checkpoint_path: "{listed}"\r\n'.encode(encoding))
    assert tf.train.latest_checkpoint(tmp_path) == path


def test_new_checkpoints_are_followed(tmp_path):
    saved = Checkpoint()

    def is_over():
        return int(saved.save_counter) == 2 or not saved.save(tmp_path / "x")

    paths = tf.train.checkpoints_iterator(tmp_path, timeout=0, timeout_fn=is_over)
    assert [Path(path).name for path in paths] == ["x-1", "x-2"]


def test_readers_and_views(prefix):
    Checkpoint(m=module(w=tf.Variable([[1, 2]])), s=tf.Variable("é")).write(prefix)
    reader, key = v1.train.NewCheckpointReader(prefix), "m/w/.ATTRIBUTES/VARIABLE_VALUE"
    assert reader.has_tensor(key) and not reader.has_tensor("m")
    assert f"{key} (DT_INT32) [1,2]\n".encode() in reader.debug_string()
    assert reader.get_tensor("s/.ATTRIBUTES/VARIABLE_VALUE") == "é".encode()
    with pytest.raises(tf.errors.NotFoundError, match="Key m not found"):
        reader.get_tensor("m")
    view, other = tf.train.CheckpointView(prefix), Checkpoint(m=module(), t=module())
    assert (view.children(0), view.descendants()) == ({"m": 1, "s": 2}, [0, 1, 2, 3])
    assert view.diff(other) == ({0: other, 1: other.m}, [2, 3], [other.t])


def test_large_tensors_stream_without_a_second_copy(tmp_path):
    result = run_python(f"""
        import re, numpy as np, thalweg as tf
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
        small = tf.train.Checkpoint(x=tf.Variable(0))
        small.read(small.write({str(tmp_path / "x")!r}))
        large = tf.train.Checkpoint(x=tf.Variable(tf.constant([1.0]), shape=[None]))
        large.x._storage.array = np.ones(2**25, np.float32)
        before = peak()
        large.read(large.write({str(tmp_path / "x")!r}))
        print(peak() - before, np.asarray(large.x.value())[-1])
    """)
    growth, last = map(float, result.stdout.split())
    assert growth < 32 and last == 1
    shutil.rmtree(tmp_path)


def _slow(x):
    return tf.numpy_function(lambda x: time.sleep(1e-3) or x, [x], tf.int64)


def _range(*bounds):
    return tf.data.Dataset.range(*bounds)


PIPELINES = {
    "epochs": lambda: _range(9).shuffle(5).repeat(3).map(_slow, 3).batch(2).prefetch(2),
    "one order": lambda: _range(9).shuffle(9, reshuffle_each_iteration=False).repeat(2),
    "nested": lambda: _range(4).interleave(lambda n: _range(n, 9).shuffle(9), 2, 1, 2).repeat(2),
    "not begun": lambda: _range(6).concatenate(_range(20).shuffle(20)),
    "sampled": lambda: tf.data.Dataset.sample_from_datasets([_range(9).shuffle(9), _range(9, 20)]),
    "random map": lambda: _range(12).map(lambda x: tf.random.uniform([], seed=1)),
}


@pytest.mark.parametrize("name", PIPELINES)
@pytest.mark.parametrize("seed", [None, 1])
def test_an_iterator_resumes_with_exactly_the_remaining_elements(name, seed, prefix):
    def built():
        tf.random.set_seed(seed)
        return PIPELINES[name]()

    dataset = built()
    list(dataset)
    iterator = dataset.as_numpy_iterator()
    for _ in range(5):
        next(iterator)
    Checkpoint(iterator=iterator).write(prefix)
    rest = np.hstack(list(iterator))
    for resumed in (iterator, iter(built())):
        Checkpoint(iterator=resumed).read(prefix).assert_consumed()
        np.testing.assert_array_equal(np.hstack(list(resumed)), rest)


def test_an_iterator_and_the_next_epoch_resume_in_another_process(prefix):
    program = f"""
        import os, thalweg as tf
        dataset = tf.data.Dataset.range(30).shuffle(30).map(lambda x: x + 1).batch(4).prefetch(1)
        saved, prefix = tf.train.Checkpoint(iterator=iter(dataset)), {str(prefix)!r}
        if os.path.exists(prefix + ".index"):
            saved.read(prefix)
        else:
            next(saved.iterator)
            saved.write(prefix)
        print([x.numpy().tolist() for x in (*saved.iterator, *dataset)])
    """
    assert run_python(program).stdout == run_python(program).stdout


@pytest.mark.parametrize("other", [lambda: _range(1), lambda: _range(5).shuffle(2)])
def test_another_dataset_is_refused_and_nothing_is_restored(other, prefix):
    iterator = iter(_range(5))
    next(iterator), next(iterator)
    Checkpoint(a=tf.Variable(1), iterator=iterator).write(prefix)
    found = Checkpoint(a=tf.Variable(0), iterator=iter(other()))
    with pytest.raises(tf.errors.FailedPreconditionError, match="same dataset"):
        found.read(prefix)
    assert int(found.a) == 0
