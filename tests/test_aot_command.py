"""`thalweg compile`, and the example that uses it."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from aot_helpers import Program, tool
from helpers import assert_close, random
from test_sessions import GRAPH

from thalweg._aot import library
from thalweg._cli import main

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests/fixtures/tensorflow"


@pytest.fixture
def compile_model(tmp_path, monkeypatch):
    """Runs the command in a folder that holds `graph.pbtxt`, and gives what it built."""
    monkeypatch.chdir(tmp_path)
    Path("graph.pbtxt").write_text(GRAPH)
    made, build = [], library.build
    monkeypatch.setattr(library, "build", lambda *given: made.append(build(*given)) or made[-1])

    def run(model, *arguments):
        main(["compile", str(model), "--name", "model", "--out", "built", *arguments])
        return made[-1]

    return run


@pytest.mark.parametrize("name", ["convolutional", "recurrent", "attention"])
def test_a_model_that_tensorflow_saved_matches_the_jit(name, compile_model, capsys):
    serve = tf.saved_model.load(FIXTURES / name).signatures["serving_default"]
    ((key, spec),) = serve.structured_input_signature[1].items()
    x = abs(random(*(size or 3 for size in spec.shape))).astype(spec.dtype.as_numpy_dtype)
    built = compile_model(FIXTURES / name, f"{key}={','.join(map(str, x.shape))}")
    assert "built/model.h and built/libmodel.a" in capsys.readouterr().out
    with tf.options(compile="always"):
        assert_close(Program(built)(x), serve(**{key: x}))


def test_a_signature_is_chosen_by_name(compile_model):
    signatures = {
        "sum": tf.function(lambda b, a: a + b, input_signature=[tf.TensorSpec([None])] * 2),
        "less": tf.function(lambda x: {"y": -x}, input_signature=[tf.TensorSpec([2])]),
    }
    tf.saved_model.save(tf.Module(), "model", signatures)
    x = random(2)
    assert_close(Program(compile_model("model/saved_model.pb", "--signature", "less"))(x), -x)
    built = compile_model("model", "--signature", "sum", "b=1", "a=2")
    assert list(map(str, built.inputs)) == [
        "input_a: float32 of shape (2,)",
        "input_b: float32 of shape (1,)",
    ]
    with pytest.raises(SystemExit, match=r"no signature 'serving_default'.*'sum'"):
        compile_model("model")
    with pytest.raises(SystemExit, match="Say which input"):
        compile_model("model", "2", "--signature", "sum")
    with pytest.raises(SystemExit, match=r"no input 'c'.*\['a', 'b'\]"):
        compile_model("model", "c=2", "--signature", "sum")


def test_a_frozen_graph_is_cut_at_its_feeds_and_fetches(compile_model):
    x = random(3, 2)
    assert_close(Program(compile_model("graph.pbtxt", "3x2", "--fetch", "square"))(x), x * x)
    assert_close(Program(compile_model("graph.pbtxt", "odder:0=3,2"))(x), -x)
    both = compile_model("graph.pbtxt", "odder=", "x=3,2", "--fetch", "y:0", "--fetch", "square")
    assert [array.name for array in both.outputs] == ["output_square", "output_y"]
    assert_close(Program(both)(np.float32(2), x), [x * x, np.float32(-2)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["graph.pbtxt", "--fetch", "square"], r"'x' has shape \(None, 2\). Give every size"),
        (["graph.pbtxt", "3,3", "--fetch", "square"], r"but was given \(3, 3\)"),
        (["graph.pbtxt", "x=-1,2"], "is not SHAPE"),
        (["graph.pbtxt", "x=1,2", "x:0=2,2"], "a second shape"),
        (["graph.pbtxt", "--fetch", "z"], "has no tensor 'z'"),
        (["graph.pbtxt", "3,2"], "OtherVendorOp, VendorOp"),
        (["graph.pbtxt", "--signature", "f"], "--signature"),
        (["absent.pb"], "absent.pb"),
        ([FIXTURES / "convolutional", "--fetch", "y"], "--fetch"),
        (
            [FIXTURES / "records/parser", "examples=2", "sequences=2"],
            r"Parse\w+: the node '.*Parse",
        ),
    ],
)
def test_a_mistake_is_explained_and_nothing_is_written(arguments, message, compile_model):
    with pytest.raises(SystemExit, match=message):
        compile_model(*arguments)
    assert not Path("built").exists()


def test_the_example_builds_with_cmake_and_knows_its_digit(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    example = ROOT / "examples/aot"
    printed = tool(sys.executable, "-m", "thalweg", "run", example / "export.py", tmp_path)
    tool("cmake", "-S", example, "-B", tmp_path / "build", f"-DMODEL={tmp_path / 'model'}")
    tool("cmake", "--build", tmp_path / "build")
    answer = tool(tmp_path / "build/classify", data=(tmp_path / "image.bin").read_bytes())
    assert b"an image of a " + answer[:2] in printed
