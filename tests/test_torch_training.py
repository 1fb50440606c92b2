"""Training gives PyTorch's own outputs and gradients, both ways and on both kinds of device."""

import os
from functools import partial

import pytest
import torch
from helpers import counting
from torch import nn, optim
from torch_helpers import (  # noqa: F401
    WAYS,
    Recurrent,
    Transformer,
    assert_same,
    fresh_start,
    prepared,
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


def flat(tensors):
    return torch.cat([each.flatten() for each in tensors])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", MODELS)
def test_training_matches_eager(name, way, underneath):  # noqa: F811
    build, shape = MODELS[name]
    model, data = build(), batches(shape)
    optimizer = partial(optim.SGD, lr=1e-4 if name == "resnet" else 0.01, momentum=0.9)
    with counting() as counts:
        found = train(model, way, data, optimizer)
    expected = train(model, "eager", data, optimizer)
    if name == "resnet":
        # Some of its many ReLUs round to the other side of 0, as they do between PyTorch's own
        # float32 and float64, and long steps would magnify that. The next test is free of it.
        for ours, theirs in zip(found[0], expected[0], strict=True):
            assert_same(ours[0], theirs[0], 1e-2)
            assert (flat(ours[1:]) - flat(theirs[1:])).norm() < 0.05 * flat(theirs[1:]).norm()
    else:
        assert_same(found, expected)
    report = thalweg.torch.report()
    assert not report.fallbacks and not counts["fallbacks"]
    assert report.compiles.total() == (2 if way == "compile" else 1)
    assert bool(counts["downloads"]) == (underneath == "opencl")


@pytest.mark.parametrize("way", WAYS)
def test_a_resnet_matches_to_the_last_digits_in_float64(way, underneath):  # noqa: F811
    build, shape = MODELS["resnet"]
    model, data = build().double(), [(x.double(), y) for x, y in batches(shape)]
    assert_same(train(model, way, data), train(model, "eager", data), 1e-9)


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
    [
        *(
            getattr(optim, name)
            for name in "Adadelta Adagrad Adam Adamax NAdam RAdam RMSprop".split()
        ),
        partial(optim.AdamW, foreach=True),
        partial(optim.AdamW, lr=0.1, weight_decay=0.5, fused=True),
        partial(optim.Adam, lr=0.1, weight_decay=0.5, amsgrad=True, maximize=True, fused=True),
    ],
)
def test_optimizers_on_the_lazy_device(optimizer):
    model, data = nn.Sequential(nn.Flatten(), nn.Linear(6, 10)), batches((8, 2, 3))
    assert_same(train(model, "lazy", data, optimizer), train(model, "eager", data, optimizer))
    assert not thalweg.torch.report().fallbacks


class Encoding(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **options)

    def forward(self, x):
        padding = x[..., 0] > x[:, :1, 0]
        y = self.layer(self.layer(x), src_key_padding_mask=padding)
        return self.layer.self_attn(y, y, y, key_padding_mask=padding)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu"}])
@torch.no_grad()
def test_pytorchs_fused_encoder_needs_no_fallback(options, way):
    model, x = Encoding(**options).eval(), torch.randn(3, 5, 8)
    _, forward, device = prepared(model, way)
    assert_same(forward(x.to(device)), model(x))
    assert not thalweg.torch.report().fallbacks


def test_dropout_can_be_drawn_on_the_device():
    def masks(way, seed):
        _, forward, device = prepared(nn.Dropout(0.25), way)
        x = torch.ones(100, 200, device=device, requires_grad=True)
        torch.manual_seed(seed)
        first, second = forward(x), forward(x)
        assert_same(torch.autograd.grad(first.sum(), x)[0], first)
        return torch.stack([first, second]).cpu() > 0

    exact = masks("compile", 1)
    thalweg.torch.draw_dropout_on_device()
    try:
        found, again, other = masks("compile", 1), masks("lazy", 1), masks("compile", 2)
    finally:
        thalweg.torch.draw_dropout_on_device(False)
    assert found.equal(again) and abs(found.float().mean() - 0.75) < 0.01
    assert not (found.equal(other) or found.equal(exact) or found[0].equal(found[1]))
    assert not thalweg.torch.report().fallbacks
