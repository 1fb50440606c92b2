import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import tensorflow as tf
from test_sessions import GRAPH

from thalweg._cli import main

FIXTURES = Path(__file__).with_name("fixtures") / "tensorflow"


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        main(list(map(str, arguments)))
        return capsys.readouterr().out

    return run


@pytest.fixture
def model(tmp_path):
    module = tf.Module()
    specs = [tf.TensorSpec([None]), tf.TensorSpec([], tf.int32)]
    module.f = tf.function(lambda x, n: {"file": x[:n] * 2}, input_signature=specs)
    tf.saved_model.save(module, tmp_path / "model")
    return tmp_path / "model"


def labels(path):
    return [element.text for element in ElementTree.parse(path).iter() if element.text]


def test_inspect_lists_and_draws_a_saved_model(command):
    text = command("inspect", FIXTURES / "convolutional", "--svg", "graph.svg")
    for part in ("Signature serving_default", "(None, 8, 8, 2)", "Conv2D 1", "Unsupported: none"):
        assert part in text
    assert "(3, 3, 2, 4)" in text
    assert {"Conv2D", "Softmax"} <= set(labels("graph.svg"))


def test_inspect_reads_a_metagraph_with_its_checkpoint(command):
    text = command("inspect", FIXTURES / "version_1" / "model.meta", "--svg", "graph.svg")
    assert "ApplyAdam 1" in text and "w/Adam_1" in text
    assert "Switch" in labels("graph.svg")


@pytest.mark.parametrize("start, newline", [("", "\n"), ("\ufeff", "\r\n")])
def test_inspect_names_what_is_unsupported_and_keeps_names_as_text(command, start, newline):
    text = start + GRAPH.replace("'y'", r"'<b>\033[2J'")
    Path("my graph.pbtxt").write_text(text, newline=newline)
    listing = command("inspect", "my graph.pbtxt", "--svg", "graph.svg")
    assert "Unsupported: OtherVendorOp, VendorOp" in listing
    assert "\033" not in listing
    assert "<b>?[2J" in labels("graph.svg")


def test_predict_takes_named_files_or_an_archive(command, model):
    np.save("x.npy", [1.0, 2.0, 3.0])
    np.save("n.npy", 2)
    np.savez("both.npz", x=[1.0, 2.0], n=1)
    assert "[2. 4.]" in command("predict", model, "x=x.npy", "n=n.npy")
    command("predict", model, "both.npz", "-o", "out.npz")
    with np.load("out.npz") as results:
        assert results["file"].tolist() == [2]


def test_predict_takes_one_input_without_a_name(command):
    np.save("words.npy", ["ebb", "flow"])
    assert "[1 0]" in command("predict", FIXTURES / "loop_and_table", "words.npy")


@pytest.mark.parametrize(
    "arrays, message",
    [
        ({"x": [1.0]}, r"takes \['n', 'x'\]"),
        ({"x": [[1.0]], "n": 1}, r"shape \(1, 1\)"),
        ({"x": [1.0], "n": 1.5}, "cannot hold"),
        ({"x": np.array([None]), "n": 1}, "plain arrays"),
    ],
)
def test_predict_refuses_wrong_inputs_without_a_traceback(command, model, arrays, message):
    np.savez("inputs.npz", **arrays)
    with pytest.raises(SystemExit, match=message):
        command("predict", model, "inputs.npz")


def test_a_missing_or_damaged_file_is_named(command):
    Path("cut.pb").write_bytes(b"\x0a\x7f\x00")
    Path("empty.pb").touch()
    for name in ("absent.pb", "cut.pb", "empty.pb"):
        with pytest.raises(SystemExit, match=name):
            command("inspect", name)


def test_predict_takes_the_graph_file_and_a_path_with_an_equals_sign(command, model):
    np.save("rate=1.npy", [1.0, 2.0, 3.0])
    np.save("n.npy", 2)
    assert "[2. 4.]" in command("predict", model / "saved_model.pb", "x=rate=1.npy", "n=n.npy")


@pytest.mark.parametrize(
    "inputs, message",
    [
        ("both.npz n=n.npy", "gives 'n' a second value"),
        ("x=both.npz", "Leave out 'x='"),
        ("x=dates.npy n=n.npy", "was given datetime64"),
        ("x=complex.npy n=n.npy", "was given complex128"),
        ("text.npz", "plain arrays"),
    ],
)
def test_predict_drops_no_input_and_converts_only_numbers(command, model, inputs, message):
    np.savez("both.npz", x=[1.0], n=1)
    np.save("n.npy", 2)
    np.save("dates.npy", np.zeros(1, "datetime64[s]"))
    np.save("complex.npy", [1j])
    with zipfile.ZipFile("text.npz", "w") as archive:
        archive.writestr("x", "no array")
    with pytest.raises(SystemExit, match=message):
        command("predict", model, *inputs.split())


@pytest.mark.parametrize("option", ["--signature", "--tags"])
def test_inspect_names_an_option_that_would_do_nothing(command, option):
    with pytest.raises(SystemExit, match=option):
        command("inspect", FIXTURES / "version_1" / "model.meta", option, "serve")
