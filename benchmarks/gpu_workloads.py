"""The GPU workloads' weights and data, from which Thalweg and PyTorch each build a step."""

import numpy as np

HEADS = 8
# The channels and the stride of each block of ResNet-18.
BLOCKS = [(64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)]
ADAM_RATE, MOMENTUM_RATE = 1e-4, 1e-2


def _weights(random, *shape):
    scale = np.float32(np.prod(shape[:-1]) ** -0.5)
    return random.standard_normal(shape, np.float32) * scale


def _dense(random, inputs, outputs):
    return {"kernel": _weights(random, inputs, outputs), "bias": np.zeros(outputs, np.float32)}


def _norm(width):
    return {"scale": np.ones(width, np.float32), "shift": np.zeros(width, np.float32)}


def transformer(scale):
    """Six encoder layers that predict a token at each place."""
    random = np.random.default_rng(0)
    batch, length, width, words = round(32 * scale), 256, 512, 8192

    def layer():
        parts = {name: _dense(random, width, width) for name in ("query", "key", "value", "mix")}
        parts |= {"up": _dense(random, width, 4 * width), "down": _dense(random, 4 * width, width)}
        return parts | {"first": _norm(width), "second": _norm(width)}

    weights = {
        "embedding": random.standard_normal((words, width), np.float32),
        "layers": [layer() for _ in range(6)],
        "head": _dense(random, width, words),
    }
    return weights, [random.integers(0, words, (batch, length)) for _ in range(2)]


def resnet(scale):
    """ResNet-18 on images of 224 by 224 pixels."""
    random = np.random.default_rng(0)
    batch = round(64 * scale)

    def unit(side, inputs, outputs):
        return {"filter": _weights(random, side, side, inputs, outputs)} | _norm(outputs)

    blocks, inputs = [], 64
    for outputs, stride in BLOCKS:
        blocks.append({"first": unit(3, inputs, outputs), "second": unit(3, outputs, outputs)})
        if stride > 1:
            blocks[-1]["shortcut"] = unit(1, inputs, outputs)
        inputs = outputs
    weights = {"stem": unit(7, 3, 64), "blocks": blocks, "head": _dense(random, 512, 1000)}
    images = random.standard_normal((batch, 224, 224, 3), np.float32)
    return weights, [images, random.integers(0, 1000, batch)]


def gelu_softmax(scale):
    rows = round(16384 * scale)
    return {}, [np.random.default_rng(0).standard_normal((rows, 4096), np.float32)]
