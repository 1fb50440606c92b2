"""Models as PyTorch's users write them, and the two ways to run one on Thalweg."""

import copy

import pytest
import torch
from gpu_helpers import opencl_device, plug_in
from torch import nn
from torch.nn import functional

import thalweg
import thalweg.torch
from thalweg._torch.device.recording import queue

WAYS = ["compile", "lazy"]


@pytest.fixture(autouse=True)
def fresh_start(monkeypatch):
    torch.compiler.reset()
    torch.manual_seed(0)
    thalweg.torch.sync()
    thalweg.torch.report(clear=True)
    monkeypatch.setattr(queue, "_runner", type(queue._runner)())


@pytest.fixture(params=["cpu", "opencl"])
def underneath(request, monkeypatch):
    name = "cpu" if request.param == "cpu" else plug_in(opencl_device(), monkeypatch)
    with thalweg.options(device=name):
        yield request.param


def compiles():
    """How many there have been since the last time that this was asked."""
    return thalweg.torch.report(clear=True).compiles.total()


def assert_same(found, expected, tolerance=1e-4):
    torch.testing.assert_close(
        found, expected, rtol=tolerance, atol=tolerance, check_device=False, equal_nan=True
    )


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
            nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False),
            nn.BatchNorm2d(outputs),
        )
        shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.shortcut = nn.Sequential(*shortcut[: 2 * (stride > 1)])

    def forward(self, x):
        result = self.body(x)
        result += self.shortcut(x)
        return result.relu_()


def resnet(width=64, depths=(2, 2, 2, 2)):
    """ResNet-18, by default."""
    layers = [nn.Conv2d(3, width, 7, 2, 3, bias=False), nn.BatchNorm2d(width), nn.ReLU()]
    layers.append(nn.MaxPool2d(3, 2, 1))
    for level, depth in enumerate(depths):
        for block in range(depth):
            stride = 2 if level and not block else 1
            layers.append(Block(width, width * stride, stride))
            width *= stride
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10))


class Transformer(nn.Module):
    def __init__(self, width=32, layers=2, dropout=0.0):
        super().__init__()
        self.words, self.places = nn.Embedding(50, width), nn.Embedding(64, width)
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, dropout, "gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)
        self.head = nn.Linear(width, 10)

    def forward(self, tokens):
        length = tokens.shape[1]
        x = self.words(tokens) + self.places(torch.arange(length, device=tokens.device))
        mask = nn.Transformer.generate_square_subsequent_mask(length, tokens.device)
        return self.head(self.encoder(x, mask, is_causal=True).mean(1))


class Recurrent(nn.Module):
    def __init__(self, kind=nn.LSTM, width=32, **options):
        super().__init__()
        self.layers = kind(16, width, batch_first=True, **options)
        self.head = nn.LazyLinear(10)
        self(torch.zeros(1, 1, 16))

    def forward(self, x):
        return self.head(self.layers(x)[0][:, -1])


def prepared(model, way):
    """A copy of the model, the function that runs it, and the device for its inputs."""
    device = "thalweg" if way == "lazy" else "cpu"
    model = copy.deepcopy(model).to(device)
    return model, torch.compile(model, backend="thalweg") if way == "compile" else model, device


def train(model, way, batches, make_optimizer=lambda p: torch.optim.SGD(p, 0.01, momentum=0.9)):
    """Each step's outputs and gradients, and the final state."""
    model, forward, device = prepared(model, way)
    optimizer, history = make_optimizer(model.parameters()), []
    torch.manual_seed(1)
    for x, y in batches:
        optimizer.zero_grad()
        outputs = forward(x.to(device))
        functional.cross_entropy(outputs, y.to(device)).backward()
        optimizer.step()
        found = outputs, *(p.grad for p in model.parameters())
        history.append([each.detach().cpu() for each in found])
    return history, {name: value.cpu() for name, value in model.state_dict().items()}
