"""The GPU workloads in eager PyTorch, with its fused attention, norms and optimizers."""

import gpu_workloads as sizes
import torch
from torch.nn import functional
from torch.utils import _pytree as tree

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
torch.set_float32_matmul_precision("high")
torch.backends.cudnn.benchmark = True


def dense(x, weights):
    return functional.linear(x, weights["kernel"], weights["bias"])


def transformer(weights, tokens, labels):
    def normalised(x, weights):
        return functional.layer_norm(x, x.shape[-1:], weights["scale"], weights["shift"])

    x = functional.embedding(tokens, weights["embedding"])
    for layer in weights["layers"]:
        parts = (dense(x, layer[name]) for name in ("query", "key", "value"))
        q, k, v = (part.unflatten(-1, (sizes.HEADS, -1)).transpose(1, 2) for part in parts)
        mixed = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        x = normalised(x + dense(mixed, layer["mix"]), layer["first"])
        hidden = functional.gelu(dense(x, layer["up"]))
        x = normalised(x + dense(hidden, layer["down"]), layer["second"])
    return functional.cross_entropy(dense(x, weights["head"]).flatten(0, 1), labels.flatten())


def resnet(weights, images, labels):
    def unit(x, weights, stride):
        y = functional.conv2d(x, weights["filter"], None, stride, weights["filter"].shape[-1] // 2)
        return functional.batch_norm(y, None, None, weights["scale"], weights["shift"], True)

    x = unit(images.permute(0, 3, 1, 2), weights["stem"], 2).relu_()
    x = functional.max_pool2d(x, 3, 2, 1)
    for block, (_, stride) in zip(weights["blocks"], sizes.BLOCKS, strict=True):
        y = unit(unit(x, block["first"], stride).relu_(), block["second"], 1)
        x = (y + (unit(x, block["shortcut"], stride) if stride > 1 else x)).relu_()
    return functional.cross_entropy(dense(x.mean((2, 3)), weights["head"]), labels)


def parameter(path, array):
    x = torch.tensor(array, device=DEVICE)
    if path[-1].key == "kernel":
        x = x.T.contiguous()
    if path[-1].key == "filter":
        x = x.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    return x.requires_grad_()


def build(name, weights, data, precision):
    """A function that makes one step."""
    dtype, data = getattr(torch, precision), [torch.tensor(x, device=DEVICE) for x in data]
    if name == "gelu_softmax":
        x = data[0].to(dtype)
        return lambda: functional.gelu(x).softmax(-1)
    weights = tree.tree_map_with_path(parameter, weights)
    parameters = tree.tree_leaves(weights)
    if name == "transformer":
        model, optimizer = transformer, torch.optim.Adam(parameters, sizes.ADAM_RATE, fused=True)
    else:
        model, optimizer = resnet, torch.optim.SGD(parameters, sizes.MOMENTUM_RATE, 0.9, fused=True)

    def step():
        optimizer.zero_grad()
        with torch.autocast(DEVICE, dtype, enabled=dtype is not torch.float32):
            loss = model(weights, *data)
        loss.backward()
        optimizer.step()
        return loss

    return step


def synchronise():
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def to_numpy(x):
    return x.detach().float().cpu().numpy()
