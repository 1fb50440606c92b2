"""Short runs of some examples. The figures are those that real TensorFlow prints."""

from pathlib import Path

import pytest
from c_programs import THALWEG, output_of

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    ("name", "length", "lines"),
    [
        ("diffusion", "50", ["step 50: loss 0.16"]),
        ("recommender", "3", ["loss 5.38", "recall at 20 of 300: 0.40", "b'film 243 genre5'"]),
        ("agent", "50", ["episode 50: 64 steps"]),
    ],
)
def test_an_example_learns_as_it_does_on_tensorflow(name, length, lines):
    said = output_of(*THALWEG, "run", EXAMPLES / f"{name}.py", length)
    assert [line for line in lines if line in said] == lines, said
