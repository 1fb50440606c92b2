"""The example that trains on a folder of images, run small."""

import importlib
import re
import sys
from pathlib import Path

import pytest


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")
    return importlib.import_module("image_pipeline")


def test_it_learns_digits_from_their_files(example, tmp_path, monkeypatch, capsys):
    images, labels = example.packaged_images()
    example.write_images(tmp_path / "dïgits [1]", images[::6], labels[::6])
    (tmp_path / "dïgits [1]" / "0" / "Thumbs.db").write_text("not an image")
    arguments = [str(tmp_path / "dïgits [1]"), "--epochs", "5", "--size", "20"]
    monkeypatch.setattr(sys, "argv", ["image_pipeline.py", *arguments])
    example.main()
    report = capsys.readouterr().out
    assert report.startswith("834 images of 10 classes")
    assert float(re.findall(r"held-out (.*)%", report)[-1]) > 70


def test_a_folder_without_classes_is_named(example, tmp_path):
    with pytest.raises(SystemExit, match=tmp_path.name):
        example.labelled_files(tmp_path)
