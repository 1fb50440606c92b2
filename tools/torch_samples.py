"""Runs PyTorch's own operator samples on Thalweg, in float32, and compares them with its CPU.

By default it scores the core ATen ops. Their calls are those that the samples make, forwards and
backwards, directly or through PyTorch's decompositions. An op passes if every call gives the
CPU's result with no fallback: on the lazy device, op by op and compiled, and in `torch.compile`.

With `--public` it runs each of PyTorch's public operators and its gradient on the lazy device.
There a fallback is allowed, and only a wrong result or an error fails.
"""

import argparse
import fnmatch
import sys
import warnings
from collections import defaultdict
from contextlib import suppress

import torch
from torch._decomp import core_aten_decompositions
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import thalweg
import thalweg.torch
from thalweg._torch import private

aten = torch.ops.aten
CORE = {op for op in map(private.aten_op, private.aten_names()) if op and torch.Tag.core in op.tags}
# These ask about a tensor's sizes, so there is nothing to sample.
CORE -= {op for op in CORE if op.name().startswith("aten::sym_")}
DECOMPOSITIONS = dict(core_aten_decompositions())
# Their elements are whatever the memory held.
UNDEFINED = ("*empty*", "*resize_*")
# So many calls go into one compiled graph.
GROUP = 16


def copied(tensor, device):
    """With the same strides and offset, in a copy of the whole storage."""
    tensor = tensor.detach()
    if tensor.layout is not torch.strided or tensor.is_conj() or tensor.is_neg():
        return tensor.to(device, copy=True)
    whole = tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.itemsize], [1], 0)
    layout = tensor.shape, tensor.stride(), tensor.storage_offset()
    return whole.to(device, copy=True).as_strided(*layout)


def moved(tree, device):
    def move(value):
        if isinstance(value, torch.Tensor):
            return copied(value, device)
        return torch.device(device) if isinstance(value, torch.device) else value

    args, kwargs = tree_map(move, tree)
    return args, kwargs | ({"device": device} if "device" in kwargs else {})


def described(tree):
    return str(tree_map_only(torch.Tensor, lambda x: (x.dtype, list(x.shape), x.stride()), tree))


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = defaultdict(dict)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if op not in CORE or private.has_kernel(op.name()[6:], "CompositeImplicitAutograd"):
            with self, suppress(Exception):
                fresh = (
                    tree_map_only(torch.Tensor, torch.clone, args)
                    if op._schema.is_mutable
                    else args
                )
                DECOMPOSITIONS.get(op, op.decompose)(*fresh, **kwargs)
        if op not in CORE:
            return op(*args, **kwargs)
        with torch.inference_mode(False):
            call = moved((args, kwargs), "cpu")
        result = op(*args, **kwargs)
        tensors = [x for x in tree_leaves((args, kwargs, result)) if isinstance(x, torch.Tensor)]
        if all(map(is_in_scope, tensors)) or "_fft_" in op.name():
            self.calls[op].setdefault(described(call), call)
        return result


def is_in_scope(x):
    is_other_float = (x.is_floating_point() or x.is_complex()) and x.dtype is not torch.float32
    return x.layout is torch.strided and x.is_cpu and not is_other_float


def samples_of(info):
    """An operator on bits takes integers."""
    dtype = torch.float32 if info.supports_dtype(torch.float32, "cpu") else torch.int32
    if info.supports_dtype(dtype, "cpu"):
        for sample in info.sample_inputs("cpu", dtype):
            call = (sample.input, *sample.args), sample.kwargs
            if all(getattr(x, "layout", torch.strided) is torch.strided for x in tree_leaves(call)):
                yield call


def with_gradients(info, args, kwargs):
    """The results, and the gradients of a fixed sum of them."""
    floats = [x for x in tree_leaves(args) if isinstance(x, torch.Tensor) and x.is_floating_point()]
    inputs = [x.requires_grad_() for x in floats[:1]] if info.supports_autograd else []
    torch.manual_seed(0)
    results = info(*args, **kwargs)
    outputs = [x for x in tree_leaves(results) if getattr(x, "requires_grad", False)]
    if not (inputs and outputs):
        return results, ()
    seeds = [torch.arange(x.numel()).cos().view(x.shape).to(x) for x in outputs]
    return results, torch.autograd.grad(outputs, inputs, seeds, allow_unused=True)


def core_calls(infos):
    recorder = Recorder()
    for info in infos:
        for args, kwargs in samples_of(info):
            # Without autograd, even an op that is made of others comes whole.
            with torch.inference_mode(), recorder, suppress(Exception):
                info(*args, **kwargs)
            with recorder, suppress(Exception):
                with_gradients(info, args, kwargs)
    found = {op: list(calls.values()) for op, calls in recorder.calls.items()}
    return {op: calls for op in CORE if (calls := found.get(op) or borrowed(op, found))}


def borrowed(op, found):
    """No sample calls these overloads, so they get those of their nearest kin."""
    name = op.name().removeprefix("aten::")
    if op is aten.atan2.out:
        calls = found.get(aten.atan2.default, [])
        return [(args, {"out": torch.atan2(*args).zero_()}) for args, _ in calls]
    if op is aten.randperm.default:
        return [(args[0], {}) for args, _ in found.get(aten.randn.default, []) if len(args[0]) == 1]
    if op is aten.copy.default:
        pairs = (args for args, _ in found.get(aten.maximum.default, []))
        return [((torch.maximum(*pair), pair[1]), {}) for pair in pairs]
    kin = private.aten_op(name.replace(".Scalar", ".Tensor"))
    calls = found.get(kin, [])
    calls = [(args, kwargs) for args, kwargs in calls if torch.as_tensor(args[1]).numel()]
    return [((x, torch.as_tensor(y).flatten()[0].item()), kwargs) for (x, y), kwargs in calls]


def compare(name, found, expected):
    def on_cpu(tree):
        tree = tree_map_only(torch.Tensor, lambda x: x.detach().cpu(), tree)
        if any(fnmatch.fnmatch(name, pattern) for pattern in UNDEFINED):
            return tree_map_only(torch.Tensor, torch.zeros_like, tree)
        return tree

    for ours, theirs in zip(*(tree_leaves(on_cpu(x)) for x in (found, expected)), strict=True):
        scale = 1.0
        if isinstance(theirs, torch.Tensor) and is_in_scope(theirs) and theirs.is_floating_point():
            scale = max(theirs.nan_to_num(0, 0, 0).abs().flatten().tolist(), default=0) + 1
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5 * scale, equal_nan=True)


def comparable(op, results):
    """PyTorch leaves some results open: those for its own gradient, and the order of equals."""
    if op in (aten._embedding_bag.default, aten.sort.default, aten.topk.default):
        return results[0]
    return results


def check(op, calls, way):
    def run(calls):
        return [comparable(op, op(*args, **kwargs)) for args, kwargs in calls]

    device = "cpu" if way == "torch.compile" else "thalweg"
    if any(each.name == "device" for each in op._schema.arguments):
        calls = [(args, kwargs | {"device": "cpu"}) for args, kwargs in calls]
    torch.manual_seed(0)
    expected = run([moved(call, "cpu") for call in calls])
    given = [moved(call, device) for call in calls]
    if way == "torch.compile":
        torch.compiler.reset()
        run = torch.compile(run, backend="thalweg", dynamic=False)
    torch.manual_seed(0)
    thalweg.torch.report(clear=True)
    with thalweg.options(compile="never" if way == "op by op" else "always"):
        found = run(given)
        thalweg.torch.sync()
    report = thalweg.torch.report()
    for call, *pair in zip(calls, found, expected, strict=True):
        try:
            compare(op.name(), *pair)
        except AssertionError as error:
            raise AssertionError(f"{described(call)}: {error}") from None
    assert not report.fallbacks, f"fell back: {report.reasons}"


def spread(items, count):
    return (
        items if len(items) <= count else [items[at * len(items) // count] for at in range(count)]
    )


def summary(error):
    return " ".join(f"{type(error).__name__}: {error}".split())[:400]


def score_core(infos, options):
    calls, failed = core_calls(infos), 0
    ops = sorted(calls if options.only else CORE, key=str)
    for op in ops:
        own = calls.get(op, [])
        few = spread(own, options.compiled)
        try:
            way = "sampling"
            assert own, "no sample reaches it"
            for way, chosen in {"op by op": own, "compiled": few, "torch.compile": few}.items():
                for start in range(0, len(chosen), GROUP):
                    check(op, chosen[start : start + GROUP], way)
        except Exception as error:
            failed += 1
            print(f"{op}, {way}: {summary(error)}", flush=True)
    total, share = sum(map(len, calls.values())), 1 - failed / len(ops)
    print(f"{len(ops) - failed} of {len(ops)} core ops pass ({share:.1%}), on {total} calls.")
    return share >= 0.95


def score_public(infos, options):
    failed = count = 0
    for info in infos:
        for call in spread(list(samples_of(info)), options.compiled):
            try:
                expected = with_gradients(info, *moved(call, "cpu"))
            except Exception:
                continue
            count += 1
            try:
                with thalweg.options(compile="never"):
                    compare(info.name, with_gradients(info, *moved(call, "thalweg")), expected)
            except Exception as error:
                failed += 1
                print(f"{info.full_name} {described(call)[:200]}: {summary(error)}", flush=True)
                break
    print(f"{len(infos) - failed} of {len(infos)} public operators agree, on {count} samples.")
    return failed <= len(infos) * 0.05


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", metavar="PATTERN", help="operators to take samples of")
    parser.add_argument("--compiled", type=int, default=32, help="calls of each op to compile")
    parser.add_argument("--public", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    patterns = options.only or ["*"]
    infos = [x for x in op_db if any(fnmatch.fnmatch(x.full_name, each) for each in patterns)]
    sys.exit(not (score_public if options.public else score_core)(infos, options))


if __name__ == "__main__":
    main()
