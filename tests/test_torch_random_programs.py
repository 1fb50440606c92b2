"""Random programs of views and writes give the CPU's results, while their sizes keep changing."""

import os
import random

import pytest
import torch
from torch_helpers import assert_same, fresh_start  # noqa: F401

import thalweg.torch

COUNT = int(os.environ.get("PROGRAMS", "8"))
# Each takes a tensor with at least two axes, and a small number that changes from run to run.
STEPS = [
    lambda x, n: x.transpose(0, -1),
    lambda x, n: x.movedim(1, -1),
    lambda x, n: x[n % len(x) :],
    lambda x, n: x[..., : n + 1],
    lambda x, n: x[:, ::2],
    lambda x, n: x[None, n % len(x)],
    lambda x, n: x.reshape(len(x), -1),
    lambda x, n: x.unsqueeze(1).expand(-1, n + 1, *x.shape[1:]).sum(1),
    lambda x, n: x.diagonal().unsqueeze(0),
    lambda x, n: x.add_(n),
    lambda x, n: x.mul_(x.sum(0, keepdim=True).cos()),
    lambda x, n: x[:1].fill_(n / 2),
    lambda x, n: x.copy_(x.flip(0)),
    lambda x, n: x.masked_fill_(x > 1.2345, n),
    lambda x, n: x.softmax(n % 2).cumsum(-1),
    lambda x, n: torch.cat([x, x[: n + 1] * 2]),
    lambda x, n: torch.nn.functional.pad(x, (n, 1)).tril(n),
    lambda x, n: x + torch.arange(n, n + x.shape[-1], device=x.device),
    lambda x, n: x @ x.mT / 8,
    lambda x, n: x.contiguous(),
]


def program(seed):
    choices = random.Random(seed)
    steps = [(choices.choice(STEPS), choices.randint(1, min(at + 1, 3))) for at in range(8)]

    def run(x, n):
        made = [x * 1]
        for step, back in steps:
            made.append(step(made[-back], n))
        return made

    return run


@pytest.mark.parametrize("seed", range(COUNT))
def test_a_random_program(seed):
    run = program(seed)
    # Compiling is slower than interpreting the same graphs, so only some programs are compiled.
    with thalweg.options(compile="never" if seed % 4 else "auto"):
        for *shape, n in [(4, 5, 6, 2), (6, 7, 8, 3), (6, 7, 8, 1), (2, 2, 2, 0), (8, 9, 4, 3)] * 2:
            x = torch.randn(shape)
            assert_same([each.cpu() for each in run(x.to("thalweg"), n)], run(x, n), 1e-3)
    assert not thalweg.torch.report().fallbacks
