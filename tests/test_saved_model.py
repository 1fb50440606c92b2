import gc
import shutil
from pathlib import Path

import numpy as np
import pytest
import saved_programs
import tensorflow as tf
from helpers import assert_close, counting, random

from thalweg._formats import messages

FIXTURES = Path(__file__).with_name("fixtures")
VECTOR = tf.TensorSpec([None])


def module_with(function, *specs, **attributes):
    module = tf.Module()
    for name, value in attributes.items():
        setattr(module, name, value)
    module.f = tf.function(function, input_signature=specs)
    return module


def reloaded(module, folder, **options):
    tf.saved_model.save(module, folder, **options)
    return tf.saved_model.load(folder)


def stored(folder):
    return messages.read(messages.SavedModel, folder / "saved_model.pb")


@pytest.mark.parametrize("writer", ["tensorflow", "thalweg-0.1"])
@pytest.mark.parametrize("name", saved_programs.PROGRAMS)
def test_a_stored_model_gives_the_results_that_were_recorded_with_it(name, writer):
    saved_programs.read(name, FIXTURES / writer / name)


@pytest.mark.parametrize("name", ["loop_and_table", "training_step", "polymorphic"])
def test_a_model_saved_now_gives_what_tensorflows_does(name, tmp_path, tier):
    saved_programs.PROGRAMS[name][0](tmp_path / name)
    shutil.copy(FIXTURES / "tensorflow" / f"{name}.npz", tmp_path)
    saved_programs.read(name, tmp_path / name)


@pytest.mark.parametrize("name", ["recurrent", "loop_and_table", "training_step", "polymorphic"])
def test_a_loaded_model_can_be_saved_again(name, tmp_path):
    tf.saved_model.save(tf.saved_model.load(FIXTURES / "tensorflow" / name), tmp_path / name)
    shutil.copy(FIXTURES / "tensorflow" / f"{name}.npz", tmp_path)
    saved_programs.read(name, tmp_path / name)


def test_keras_fine_tunes_an_export_through_its_layer(tmp_path):
    keras, x = tf.keras, random(16, 4)
    model = keras.Sequential(
        [keras.Input((4,)), keras.layers.Dense(8, "tanh"), keras.layers.Dense(1)]
    )
    model.export(tmp_path, verbose=False)
    tuned = keras.Sequential([keras.Input((4,)), keras.layers.TFSMLayer(tmp_path)])
    assert_close(tuned(x), model(x))
    histories = []
    for each in (model, tuned):
        each.compile(keras.optimizers.SGD(0.1), "mse")
        histories.append(each.fit(x, x[:, :1], epochs=3, shuffle=False, verbose=0).history["loss"])
    np.testing.assert_allclose(*histories, rtol=1e-5)
    assert histories[0][-1] < histories[0][0]


def test_a_loaded_function_is_compiled_to_the_kernels_of_the_traced_one(tmp_path, compiled):
    w, x = tf.Variable(random(8, 8)), tf.constant(random(4, 8))
    module = module_with(lambda x: tf.nn.relu(x @ w + 1), tf.TensorSpec([None, 8]), w=w)
    loaded = reloaded(module, tmp_path)
    with counting() as during:
        assert_close(loaded.f(x), np.maximum(x.numpy() @ w.numpy() + 1, 0))
    assert during["kernels_run"] == 1


def test_the_serving_graph_has_the_names_that_clients_expect(tmp_path):
    w = tf.Variable(2.0)
    module = module_with(lambda x: {"y": x * w}, VECTOR, w=w)
    tf.saved_model.save(module, tmp_path)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        meta_graph = tf.compat.v1.saved_model.load(session, ["serve"], tmp_path)
        signature = meta_graph.signature_def["serving_default"]
        assert signature.inputs["x"].name == "serving_default_x:0"
        assert signature.outputs["y"].name == "StatefulPartitionedCall:0"
        assert session.run("StatefulPartitionedCall:0", {"serving_default_x:0": [3]}) == [6]


def test_the_serving_graph_restores_tables_and_assets():
    folder = FIXTURES / "thalweg-0.1" / "loop_and_table"
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def
        fetches = {key: info.name for key, info in signatures["serving_default"].outputs.items()}
        found = session.run(fetches, {"serving_default_words:0": ["ebb"]})
    assert {key: value.tolist() for key, value in found.items()} == {
        "ids": [1],
        "seen": [11],
        "sums": [0.5],
    }


def test_what_a_function_captured_is_saved_although_no_attribute_holds_it(tmp_path):
    def build():
        w = tf.Variable([2.0])
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [5.0]), 0.0)
        return module_with(lambda x: x * w + table.lookup(tf.constant(1)), VECTOR)

    module = build()
    gc.collect()
    assert reloaded(module, tmp_path).f([1.0]).numpy() == [7]


def test_a_vocabulary_that_tensorflow_would_read_otherwise_is_saved_by_its_entries(tmp_path):
    (tmp_path / "words").write_bytes(b"\xef\xbb\xbfebb\r\nflow\r\n\r\n")
    table = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(tmp_path / "words", tf.string, -2, tf.int64, -1), -1
    )
    module = module_with(table.lookup, tf.TensorSpec([None], tf.string), table=table)
    assert reloaded(module, tmp_path / "m").f(["ebb", "flow"]).numpy().tolist() == [0, 1]
    assert not list((tmp_path / "m" / "assets").iterdir())


def test_an_unseeded_random_op_differs_from_load_to_load(tmp_path):
    tf.random.set_seed(None)
    first = reloaded(
        module_with(lambda: (tf.random.uniform([9]), tf.random.gamma([9], 2.0))), tmp_path
    )
    for ours, theirs in zip(first.f(), tf.saved_model.load(tmp_path).f(), strict=True):
        assert not np.array_equal(ours, theirs)


@pytest.mark.parametrize("kind", [str, Path])
def test_a_path_may_hold_spaces_brackets_and_any_letters(tmp_path, kind):
    source = tmp_path / "wörter [1].txt"
    source.write_text("ebb")
    asset, w = tf.saved_model.Asset(kind(source)), tf.Variable(2.0)
    module = module_with(lambda: (tf.io.read_file(asset), w + 0), asset=asset, w=w)
    folder = kind(tmp_path / "模型 [v*2]?")
    tf.saved_model.save(module, folder)
    source.unlink()
    assert [x.numpy() for x in tf.saved_model.load(folder).f()] == [b"ebb", 2]


def test_assets_of_one_name_are_kept_apart(tmp_path):
    module = tf.Module()
    module.files = []
    for text in "ab":
        (tmp_path / text).mkdir()
        (tmp_path / text / "words").write_text(text)
        module.files.append(tf.saved_model.Asset(tmp_path / text / "words"))
    loaded = reloaded(module, tmp_path / "m")
    assert [tf.io.read_file(file).numpy() for file in loaded.files] == [b"a", b"b"]


@pytest.mark.parametrize("name", ["../../outside", "/etc/hostname", "link"])
def test_an_asset_cannot_lie_outside_the_folder(tmp_path, name):
    (tmp_path / "outside").write_text("private")
    module, folder = tf.Module(), tmp_path / "m"
    module.file = tf.saved_model.Asset(tmp_path / "outside")
    tf.saved_model.save(module, folder)
    (folder / "assets" / "link").symlink_to(tmp_path / "outside")
    model = stored(folder)
    model.meta_graphs[0].asset_file_def[0].filename = name
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())
    with pytest.raises(tf.errors.PermissionDeniedError, match="outside the model's folder"):
        tf.saved_model.load(folder)


@pytest.mark.parametrize("how", ["write_file", "print"])
def test_a_loaded_graph_writes_a_file_only_if_it_is_allowed_to(tmp_path, how):
    target = tmp_path / "written"

    def write():
        if how == "print":
            tf.print("ebb", output_stream=f"file://{target}", end="")
        else:
            tf.io.write_file(str(target), "ebb")

    loaded = reloaded(module_with(write), tmp_path / "m")
    with pytest.raises(tf.errors.PermissionDeniedError, match="THALWEG_ALLOW_WRITES"):
        loaded.f()
    assert not target.exists()
    with tf.options(allow_writes=True):
        loaded.f()
    assert target.read_text() == "ebb"


def test_a_function_that_calls_python_is_refused_and_the_old_model_stays(tmp_path):
    tf.saved_model.save(module_with(lambda: 1), tmp_path)
    module = module_with(lambda x: tf.numpy_function(np.sin, [x], tf.float32), VECTOR)
    with pytest.raises(NotImplementedError, match=r"(?s)PyFunc.*test_saved_model.py"):
        tf.saved_model.save(module, tmp_path)
    assert tf.saved_model.load(tmp_path).f() == 1


def test_a_custom_gradient_that_cannot_be_saved_raises_an_error_when_it_is_needed(tmp_path):
    @tf.custom_gradient
    def flipped(x):
        return x + 0, lambda g: -g

    module = module_with(lambda x: tf.cond(x[0] > 0, lambda: flipped(x), lambda: x), VECTOR)
    x = tf.constant([1.0])

    def slope(loaded):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = loaded.f(x)
        return tape.gradient(y, x)

    with pytest.raises(LookupError, match="custom gradient"):
        slope(reloaded(module, tmp_path))
    plain = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    assert slope(reloaded(module, tmp_path, options=plain)) == [1]


def test_wrong_arguments_are_told_what_was_saved(tmp_path):
    loaded = reloaded(module_with(lambda x: x, VECTOR), tmp_path)
    with pytest.raises(ValueError, match=r"(?s)float32 of shape \(1, 1\).*shape=\(None,\)"):
        loaded.f(tf.ones([1, 1]))
    with pytest.raises(TypeError, match="takes"):
        loaded.signatures["serving_default"](y=tf.ones([1]))


def test_tags_choose_a_graph_and_a_missing_model_is_named(tmp_path):
    with pytest.raises(OSError, match="SavedModel file does not exist"):
        tf.saved_model.load(tmp_path)
    tf.saved_model.save(module_with(lambda: 1), tmp_path)
    assert tf.saved_model.contains_saved_model(tmp_path)
    assert tf.saved_model.load(tmp_path, tags="serve").f() == 1
    with pytest.raises(RuntimeError, match="serve"):
        tf.saved_model.load(tmp_path, tags=["train"])


def test_an_error_in_a_loaded_graph_names_the_node_and_the_callers_line(tmp_path, tier):
    module = module_with(lambda x: tf.gather(x, 5, name="pick"), VECTOR)
    loaded = reloaded(module, tmp_path)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)loaded\.f.*node 'GatherV2'"):
        loaded.f(tf.ones([2]))


@pytest.mark.parametrize("writer", ["tensorflow", "thalweg-0.1"])
def test_a_training_step_with_a_loop_is_compiled_whole(writer, compiled):
    model = tf.saved_model.load(FIXTURES / writer / "training_step")
    with counting() as during:
        model.train(tf.ones((2, 5, 3)), tf.ones((2, 3)))
    assert during["compiles"] == 1


def test_a_resource_may_be_a_variable_that_is_only_a_handle(tmp_path):
    class Offset(tf.saved_model.experimental.TrackableResource):
        def _create_resource(self):
            return tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[2])

    offset = Offset()
    tf.raw_ops.AssignVariableOp(resource=offset.resource_handle, value=tf.constant([1.0, 2.0]))

    def add(x):
        return x + tf.raw_ops.ReadVariableOp(resource=offset.resource_handle, dtype=tf.float32)

    loaded = reloaded(module_with(add, VECTOR, offset=offset), tmp_path)
    assert loaded.f([5.0, 1.0]).numpy().tolist() == [6, 3]


def test_a_checkpoint_written_over_a_models_variables_is_matched_by_names(tmp_path):
    module = module_with(lambda: 0, b=tf.Variable(1.0), c=tf.Variable(2.0))
    tf.saved_model.save(module, tmp_path)
    later = tf.train.Checkpoint(a=tf.Variable(9.0), b=tf.Variable(3.0), c=tf.Variable(4.0))
    later.write(tmp_path / "variables" / "variables")
    loaded = tf.saved_model.load(tmp_path)
    assert (float(loaded.b), float(loaded.c)) == (3, 4)


def test_the_slot_of_a_legacy_optimizer_is_found_by_its_variable_and_its_name(tmp_path):
    tf.saved_model.save(module_with(lambda: 0, a=tf.Variable(1.0), b=tf.Variable(2.0)), tmp_path)
    model, prefix = stored(tmp_path), str(tmp_path / "variables" / "variables")
    reader = tf.train.load_checkpoint(prefix)
    tensors = {key: reader.get_tensor(key) for key in reader.get_variable_to_shape_map()}
    objects = messages.TrackableObjectGraph.FromString(tensors["_CHECKPOINTABLE_OBJECT_GRAPH"])
    for root in (model.meta_graphs[0].object_graph_def.nodes[0], objects.nodes[0]):
        a, b = (next(x for x in root.children if x.local_name == name) for name in "ab")
        root.slot_variables.add(
            original_variable_node_id=a.node_id, slot_name="m", slot_variable_node_id=b.node_id
        )
        root.children.remove(b)
    tensors["_CHECKPOINTABLE_OBJECT_GRAPH"] = objects.SerializeToString()
    tf.raw_ops.SaveV2(
        prefix=prefix,
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=list(map(tf.constant, tensors.values())),
    )
    (tmp_path / "saved_model.pb").write_bytes(model.SerializeToString())
    assert float(tf.saved_model.load(tmp_path).a) == 1


def test_an_asset_may_have_the_name_that_another_would_be_given(tmp_path):
    module = tf.Module()
    module.files = []
    for folder, name in [("p", "words"), ("q", "words_2"), ("r", "words"), ("s", "words")]:
        tf.io.write_file(str(tmp_path / folder / name), folder)
        module.files.append(tf.saved_model.Asset(str(tmp_path / folder / name)))
    loaded = reloaded(module, tmp_path / "m")
    assert b"".join(tf.io.read_file(x.asset_path).numpy() for x in loaded.files) == b"pqrs"


def test_a_function_that_only_an_alias_names_is_saved_with_what_it_captured(tmp_path):
    offset = tf.Variable(3.0)
    shift = tf.function(lambda x: x + offset, input_signature=[tf.TensorSpec([])])
    saving = tf.saved_model.SaveOptions(function_aliases={"shift": shift})
    tf.saved_model.save(tf.Module(), tmp_path, options=saving)
    loading = tf.saved_model.LoadOptions(experimental_load_function_aliases=True)
    (trace,) = tf.saved_model.load(tmp_path, options=loading).function_aliases["shift"]
    assert float(trace(tf.constant(1.0))) == 4
