"""Rules at the values and dtypes that PyTorch's operator samples leave out."""

import pytest
import torch
from torch.nn import functional
from torch_helpers import WAYS, fresh_start  # noqa: F401

import thalweg.torch


def powers(base, exponents, dtype=torch.float32):
    return torch.tensor([float(base) ** n for n in exponents], dtype=dtype)


def rounded(x):
    return x.floor(), x.ceil()


def bags(table, indices, offsets):
    modes = ("sum", "mean", "max")
    return [functional.embedding_bag(indices, table, offsets, mode=mode) for mode in modes]


ENDS = [0, -1, torch.inf, torch.nan, 3e38, 1.2e-38, 1.0001, 0.3]
CASES = {
    "bits": (lambda x: rounded(x.log2()), powers(2, range(-120, 128))),
    "bits in float64": (lambda x: rounded(x.log2()), powers(2, range(1000), torch.float64)),
    "digits": (lambda x: rounded(x.log10()), powers(10, range(22), torch.float64)),
    "logarithms at the ends": (lambda x: (x.log2(), x.log10()), torch.tensor(ENDS)),
    "digamma at zero": (torch.digamma, torch.tensor([0.0, -0.0, -1, 2])),
    "a range of fractions": (
        lambda x: [torch.arange(0.5, 4, 1.5, dtype=torch.int32, device=x.device) + x],
        torch.tensor(1),
    ),
    "the lowest exponent": (torch.pow, *torch.tensor([[2, -1, -1], [-128, -128, -3]]).char()),
    "a huge integer": (lambda x: x + 2**63, torch.ones(1)),
    "scaled halves": (
        lambda x: (torch.baddbmm(x, x, x, beta=0, alpha=0.01), x[0].addmm(x[0], x[0], alpha=1e-8)),
        torch.full((1, 2, 2), 300.0).half(),
    ),
    "empty rows": (lambda x: torch.cdist(x, x, torch.inf), torch.ones(2, 0)),
    "empty bags": (
        bags,
        powers(2, range(8)).view(4, 2),
        torch.arange(4),
        torch.tensor([0, 1, 1, 4]),
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_rules_give_the_cpus_results(way):
    def run(cases):
        return {name: function(*inputs) for name, (function, *inputs) in cases.items()}

    if way == "compile":
        found = torch.compile(run, backend="thalweg", fullgraph=True)(CASES)
    else:
        found = run({n: (f, *(x.to("thalweg") for x in xs)) for n, (f, *xs) in CASES.items()})
    torch.testing.assert_close(found, run(CASES), equal_nan=True, check_device=False)
    assert not thalweg.torch.report().fallbacks


def test_bags_take_memory_in_proportion_to_their_indices():
    indices = torch.zeros(300_000, 2, dtype=torch.int64, device="thalweg")
    with thalweg.options(compile="never"):
        means = functional.embedding_bag(indices, torch.ones(1, 1, device="thalweg"))
        assert means.sum().item() == 300_000
