"""A Keras model's twin in native PyTorch, with the same weights. Images are kept as NCHW."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

ACTIVATIONS = {
    "linear": lambda x: x,
    "relu": torch.relu,
    "gelu": functional.gelu,
    "sigmoid": torch.sigmoid,
    "silu": functional.silu,
    "softmax": lambda x: torch.softmax(x, -1),
}


class Lambda(nn.Module):
    def __init__(self, function, *modules):
        super().__init__()
        self.function = function
        self.parts = nn.ModuleList(modules)

    def forward(self, *inputs):
        return self.function(*self.parts, *inputs)


def loaded(module, **arrays):
    for name, array in arrays.items():
        getattr(module, name).data.copy_(torch.tensor(np.asarray(array)))
    return module


def activation(layer):
    return Lambda(ACTIVATIONS[layer.activation.__name__])


def linear(kernel, bias):
    kernel = np.asarray(kernel).reshape(-1, np.prod(bias.shape))
    return loaded(nn.Linear(*kernel.shape), weight=kernel.T, bias=np.ravel(bias))


def padding(layer, window):
    """A module for uneven padding, and the even padding that the op can do itself."""
    if layer.padding == "valid":
        return nn.Identity(), 0
    sizes = zip(layer.input.shape[1:3], layer.output.shape[1:3], layer.strides, window, strict=True)
    rows, columns = (max((out - 1) * step + span - size, 0) for size, out, step, span in sizes)
    if rows % 2 == columns % 2 == 0:
        return nn.Identity(), (rows // 2, columns // 2)
    return nn.ZeroPad2d((columns // 2, (columns + 1) // 2, rows // 2, (rows + 1) // 2)), 0


def convolution(layer):
    kernel, channels = np.asarray(layer.kernel), layer.input.shape[-1]
    groups = channels if type(layer).__name__ == "DepthwiseConv2D" else 1
    kernel = kernel.reshape(*layer.kernel_size, channels // groups, -1).transpose(3, 2, 0, 1)
    pad, even = padding(layer, layer.kernel_size)
    shape = channels, len(kernel), layer.kernel_size, layer.strides, even
    module = nn.Conv2d(*shape, groups=groups, bias=layer.use_bias)
    loaded(module, weight=kernel, **({"bias": layer.bias} if layer.use_bias else {}))
    return nn.Sequential(pad, module, activation(layer))


def separable(layer):
    first, second = (np.asarray(x) for x in (layer.depthwise_kernel, layer.pointwise_kernel))
    channels, (pad, even) = first.shape[2], padding(layer, layer.kernel_size)
    shape = channels, channels, layer.kernel_size, layer.strides, even
    depthwise = nn.Conv2d(*shape, groups=channels, bias=False)
    pointwise = nn.Conv2d(channels, layer.filters, 1, bias=layer.use_bias)
    loaded(depthwise, weight=first.transpose(2, 3, 0, 1))
    loaded(pointwise, weight=second.transpose(3, 2, 0, 1))
    loaded(pointwise, **({"bias": layer.bias} if layer.use_bias else {}))
    return nn.Sequential(pad, depthwise, pointwise, activation(layer))


def pooling(layer):
    pad, even = padding(layer, layer.pool_size)
    shape = layer.pool_size, layer.strides, even
    if type(layer).__name__ == "MaxPooling2D":
        if isinstance(pad, nn.ZeroPad2d):
            pad = nn.ConstantPad2d(pad.padding, -np.inf)
        return nn.Sequential(pad, nn.MaxPool2d(*shape))
    return nn.Sequential(pad, nn.AvgPool2d(*shape, count_include_pad=False))


def batch_norm(layer):
    arrays = {"running_mean": layer.moving_mean, "running_var": layer.moving_variance}
    arrays |= {"bias": layer.beta} | ({"weight": layer.gamma} if layer.scale else {})
    return loaded(nn.BatchNorm2d(layer.input.shape[-1], layer.epsilon), **arrays)


def attention(layer):
    weights = layer.get_weights()

    def attend(query, key, value, output, x, _):
        heads = (f(x).unflatten(-1, (layer.num_heads, -1)) for f in (query, key, value))
        mixed = functional.scaled_dot_product_attention(*(h.transpose(1, 2) for h in heads))
        return output(mixed.transpose(1, 2).flatten(2))

    return Lambda(attend, *map(linear, weights[::2], weights[1::2]))


def lstm(layer):
    kernel, recurrent, bias = layer.get_weights()
    module = nn.LSTM(len(kernel), layer.units, batch_first=True)
    loaded(module, weight_ih_l0=kernel.T, weight_hh_l0=recurrent.T, bias_ih_l0=bias)
    module.bias_hh_l0.requires_grad_(False).zero_()
    return Lambda(lambda cell, x: cell(x)[0][:, -1], module)


def per_channel(scale, offset):
    scale, offset = (torch.tensor(np.float32(x)).reshape(-1, 1, 1) for x in (scale, offset))
    return Lambda(lambda x: x * scale + offset)


def normalization(layer):
    spread = np.sqrt(np.asarray(layer.variance))
    return per_channel(1 / spread, -np.asarray(layer.mean) / spread)


LAYERS = {
    "Activation": activation,
    "Add": lambda layer: Lambda(torch.add),
    "AveragePooling2D": pooling,
    "BatchNormalization": batch_norm,
    "Concatenate": lambda layer: Lambda(lambda *images: torch.cat(images, 1)),
    "Conv2D": convolution,
    "Dense": lambda layer: nn.Sequential(linear(*layer.get_weights()), activation(layer)),
    "DepthwiseConv2D": convolution,
    "Dropout": lambda layer: nn.Identity(),
    "Flatten": lambda layer: Lambda(lambda x: x.permute(0, 2, 3, 1).flatten(1)),
    "GlobalAveragePooling1D": lambda layer: Lambda(lambda x: x.mean(1)),
    "GlobalAveragePooling2D": lambda layer: nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
    "LayerNormalization": lambda layer: loaded(
        nn.LayerNorm(layer.input.shape[-1], layer.epsilon), weight=layer.gamma, bias=layer.beta
    ),
    "LSTM": lstm,
    "MaxPooling2D": pooling,
    "MultiHeadAttention": attention,
    "Multiply": lambda layer: Lambda(torch.mul),
    "Normalization": normalization,
    "ReLU": lambda layer: nn.ReLU6() if layer.max_value == 6 else nn.ReLU(),
    "Rescaling": lambda layer: per_channel(layer.scale, layer.offset),
    "Reshape": lambda layer: nn.Unflatten(1, (-1, 1, 1)),
    "SeparableConv2D": separable,
    "Softmax": lambda layer: nn.Softmax(-1),
    "ZeroPadding2D": lambda layer: nn.ZeroPad2d((*layer.padding[1], *layer.padding[0])),
}


class Twin(nn.Module):
    def __init__(self, model):
        super().__init__()
        graph = getattr(model, "_functional", None) or model
        depths = sorted(graph._nodes_by_depth, reverse=True)
        nodes = [n for depth in depths for n in graph._nodes_by_depth[depth] if not n.is_input]
        numbers = {id(node.outputs[0]): at for at, node in enumerate(nodes, 1)}
        self.sources = [[numbers.get(id(x), 0) for x in node.input_tensors] for node in nodes]
        kinds = (LAYERS.get(type(n.operation).__name__)(n.operation) for n in nodes)
        self.steps = nn.ModuleList(kinds)

    def forward(self, x):
        values = [x.permute(0, 3, 1, 2) if x.ndim == 4 else x]
        for step, sources in zip(self.steps, self.sources, strict=True):
            values.append(step(*(values[source] for source in sources)))
        return values[-1]
