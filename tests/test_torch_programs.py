"""The example, and a slice of PyTorch's own operator samples."""

import re
from pathlib import Path

from helpers import run_python

ROOT = Path(__file__).parents[1]


def run(path, *arguments):
    return run_python(f"""
        import runpy, sys
        sys.argv = ["", *{list(map(str, arguments))!r}]
        runpy.run_path({str(ROOT / path)!r}, run_name="__main__")
    """).stdout


def test_the_example_learns_with_one_compile_and_is_saved(tmp_path):
    printed = run("examples/pytorch_lazy.py", "--steps", 200, "--export", tmp_path / "model")
    assert float(re.search(r"right place: ([\d.]+)%", printed)[1]) > 80
    assert "Compiles: 1\n" in printed and "Fallbacks: 0\n" in printed
    assert (tmp_path / "model" / "saved_model.pb").is_file()


def test_the_core_ops_behind_some_operators_pass_their_samples():
    layers = "conv_transpose1d max_pool1d avg_pool2d layer_norm pad.reflect embedding".split()
    others = "div.floor_rounding gather scatter_reduce.amax index_put sort var cat diagonal".split()
    names = [*(f"nn.functional.{name}" for name in layers), *others]
    assert "(100.0%)" in run("tools/torch_samples.py", "--compiled", 1, "--only", *names)
