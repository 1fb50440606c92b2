"""The example that learns a text, run small."""

import re
import runpy
import sys
from pathlib import Path

import pytest

SCRIPT = str(Path(__file__).parents[1] / "examples" / "char_transformer.py")
SMALL = "--width 32 --layers 1 --heads 2 --context 16 --learning-rate 0.01".split()


@pytest.fixture
def run(monkeypatch, capsys):
    def run_with(*arguments):
        monkeypatch.setattr(sys, "argv", [SCRIPT, *SMALL, *map(str, arguments)])
        runpy.run_path(SCRIPT, run_name="__main__")
        report, sample = capsys.readouterr().out.split("Sample:\n", 1)
        return report, sample.removesuffix("\n")

    return run_with


def test_it_learns_english(run):
    report, sample = run("--steps", 400, "--sample-length", 500)
    learned, from_frequencies = map(float, re.findall(r"\d+\.\d+", report))
    assert learned < from_frequencies - 0.8
    assert len(sample) == 500
    assert "the" in sample.split()


def test_it_recites_a_file_that_was_saved_on_windows(run, tmp_path):
    verse = "Über die Brücke fließt kein Fluß.\n"
    path = tmp_path / "vérse.txt"
    path.write_text(verse * 20, encoding="utf-8-sig", newline="\r\n")
    report, sample = run(path, "--steps", 100, "--sample-length", 80, "--temperature", 0.1)
    assert report.startswith(f"{20 * len(verse)} characters")
    assert sample in verse * 5


def test_it_names_the_line_that_is_not_utf8(run, tmp_path):
    path = tmp_path / "old.txt"
    path.write_text("plain\ncafé\n", encoding="latin-1")
    with pytest.raises(SystemExit, match=r"old\.txt, line 2"):
        run(path)
