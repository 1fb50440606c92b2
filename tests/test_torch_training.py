"""Training gives PyTorch's own outputs and gradients, both ways and on both kinds of device."""

import os

import pytest
import torch
from helpers import counting
from torch import nn
from torch_helpers import (  # noqa: F401
    WAYS,
    Recurrent,
    Transformer,
    assert_same,
    fresh_start,
    resnet,
    train,
    underneath,
)

import thalweg.torch

# PoCL takes minutes to build the kernels of the whole ResNet-18.
IS_THOROUGH = os.environ.get("THOROUGH") == "1"
MODELS = {
    "resnet": (lambda: resnet() if IS_THOROUGH else resnet(8, (1, 1)), (8, 3, 64, 64)),
    "transformer": (lambda: Transformer(layers=1 + IS_THOROUGH, dropout=0.1), (8, 12)),
    "lstm": (lambda: Recurrent(num_layers=1 + IS_THOROUGH), (8, 12, 16)),
}


def batches(shape, count=4):
    draw = (lambda: torch.randint(50, shape)) if len(shape) == 2 else (lambda: torch.randn(shape))
    return [(draw(), torch.randint(10, shape[:1])) for _ in range(count)]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", MODELS)
def test_training_matches_eager(name, way, underneath):  # noqa: F811
    build, shape = MODELS[name]
    model, data = build(), batches(shape)
    with counting() as counts:
        found = train(model, way, data)
    assert_same(found, train(model, "eager", data))
    report = thalweg.torch.report()
    assert not report.fallbacks and not counts["fallbacks"]
    assert report.compiles.total() == (2 if way == "compile" else 1)
    assert bool(counts["downloads"]) == (underneath == "opencl")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (nn.LSTM, {"num_layers": 2, "bidirectional": True, "bias": False}),
        (nn.LSTM, {"proj_size": 8}),
        (nn.GRU, {"num_layers": 2, "dropout": 0.5}),
        (nn.RNN, {"nonlinearity": "relu"}),
        (nn.RNN, {}),
    ],
)
def test_every_kind_of_recurrent_layer(kind, options, way):
    model, data = Recurrent(kind, **options), batches((4, 3, 16), 2)
    assert_same(train(model, way, data), train(model, "eager", data))
    assert not thalweg.torch.report().fallbacks


@pytest.mark.parametrize(
    "optimizer",
    ["Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "NAdam", "RAdam", "RMSprop", "Rprop"],
)
def test_optimizers_on_the_lazy_device(optimizer):
    model, data = nn.Sequential(nn.Flatten(), nn.Linear(6, 10)), batches((8, 2, 3))
    make = getattr(torch.optim, optimizer)
    assert_same(train(model, "lazy", data, make), train(model, "eager", data, make))
    assert not thalweg.torch.report().fallbacks
