"""The layering, and the examples in the documentation."""

import doctest
import importlib.util
import pkgutil
import re
from pathlib import Path

import pytest
from helpers import run_python

import thalweg

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
HAS_TORCH = importlib.util.find_spec("torch") is not None


def test_imports_point_down_the_layers():
    settings = str(ROOT / "pyproject.toml")
    run_python(f"from importlinter import cli; exit(cli.lint_imports({settings!r}, no_cache=True))")


def test_the_examples_in_docstrings_run():
    names = [module.name for module in pkgutil.walk_packages(thalweg.__path__, "thalweg.")]
    skipped = ("thalweg.__main__", "thalweg.torch", "thalweg._torch")
    modules = [importlib.import_module(name) for name in names if not name.startswith(skipped)]
    finder, runner = doctest.DocTestFinder(), doctest.DocTestRunner()
    for module in modules:
        if ">>>" in Path(module.__file__).read_text():
            for example in finder.find(module, globs={"tf": thalweg}):
                runner.run(example)
    assert runner.tries and not runner.failures


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_python_on_a_page_runs_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text()
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / target).exists()
    if page.name == "pytorch.md" and not HAS_TORCH:
        pytest.skip("`make test-torch` runs this page.")
    run_python("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)))
