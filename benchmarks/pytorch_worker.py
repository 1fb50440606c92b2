"""One contestant of `pytorch.py`: for each number that it reads, it makes so many calls."""

import itertools
import json
import sys
import time

import torch
from torch.nn import functional
from workloads import TRAINING

BACKENDS = {"Inductor": "inductor", "Thalweg": "thalweg"}
# Calls go round this many batches, so that nothing can be kept from one for the next.
BATCHES = 4
NEW_TOKENS = 16


def training(workload, device, prepare):
    from keras_models import build
    from torch_twins import Twin

    described, batch = build(workload, 1)
    model = Twin(described).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), eps=1e-7, fused=device == "cpu")
    loss_of = prepare(lambda x, y: functional.nll_loss(model(x).log(), y))

    def step(x, y):
        optimizer.zero_grad()
        loss = loss_of(x, y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    shape = batch, *described.input_shape[1:]
    return step, lambda: (torch.randn(shape), torch.randint(10, (batch,)))


def pretrained(workload, device, prepare):
    import transformers

    transformers.logging.disable_progress_bar()
    kind, name = {
        "resnet-50": (transformers.AutoModelForImageClassification, "microsoft/resnet-50"),
        "all-MiniLM-L6-v2": (transformers.AutoModel, "sentence-transformers/all-MiniLM-L6-v2"),
        "distilgpt2": (transformers.AutoModelForCausalLM, "distilbert/distilgpt2"),
    }[workload]
    model = kind.from_pretrained(name)
    # Weights that are mapped from a file may be misaligned, which would slow only the peers.
    for weight in model.parameters():
        weight.data = weight.data.clone()
    model.to(device)
    model.forward = prepare(model.forward)
    torch.set_grad_enabled(False)
    if workload == "resnet-50":
        return lambda x: model(x).logits, lambda: (torch.randn(1, 3, 224, 224),)
    if workload == "distilgpt2":
        lengths = dict.fromkeys(("min_new_tokens", "max_new_tokens"), NEW_TOKENS)
        return (
            lambda x, mask: model.generate(x, attention_mask=mask, pad_token_id=0, **lengths),
            lambda: (torch.randint(5000, (1, 16)), torch.ones(1, 16, dtype=torch.int64)),
        )
    mask = (torch.arange(64) < torch.arange(36, 65, 4)[:, None]).long()
    return (
        lambda x, mask: model(x, attention_mask=mask).last_hidden_state,
        lambda: (torch.randint(5000, (8, 64)), mask.clone()),
    )


def fallbacks():
    report = sys.modules.get("thalweg._torch.report")
    return report.report().reasons if report else {}


def main(engine, workload):
    device = "thalweg" if engine == "Lazy device" else "cpu"
    if device == "thalweg":
        import thalweg.torch  # noqa: F401
    if engine == "Inductor" and workload not in TRAINING:
        from torch._inductor import config

        config.freezing = True

    def prepare(function):
        return torch.compile(function, backend=BACKENDS[engine]) if engine in BACKENDS else function

    call, draw = (training if workload in TRAINING else pretrained)(workload, device, prepare)
    torch.manual_seed(0)
    batches = itertools.cycle([draw() for _ in range(BATCHES)])
    result = torch.zeros(1)
    for line in sys.stdin:
        start = time.perf_counter()
        for batch in itertools.islice(batches, int(line)):
            result = call(*(each.to(device) for each in batch)).cpu()
        seconds = (time.perf_counter() - start) / max(int(line), 1)
        found = {"result": result.flatten()[:1000].tolist(), "fallbacks": fallbacks()}
        print(json.dumps(found | {"seconds": seconds}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
