"""One contestant of `run.py`: it does a round of a workload for each line that it reads."""

import io
import json
import resource
import sys
import time

import numpy as np
from keras_models import build, direct_flops
from workloads import TRAINING, steps


def keras_engine(engine, model, is_training):
    jit_compile = engine in ("XLA", "JAX")
    if not is_training:
        model.compile(jit_compile=jit_compile)
        return model.predict_on_batch
    model.compile("adam", "sparse_categorical_crossentropy", jit_compile=jit_compile)

    def fit(x, y, batch):
        return model.fit(x, y, batch_size=batch, shuffle=False, verbose=0).history["loss"][0]

    return fit


def torch_engine(engine, model, is_training):
    import torch
    from torch_twins import Twin

    twin = Twin(model).to(memory_format=torch.channels_last).train(is_training)
    if engine == "ONNX Runtime":
        return onnx_engine(twin.to(memory_format=torch.contiguous_format))
    prepare = torch.compile if engine == "Inductor" else lambda function: function
    if not is_training:
        from torch._inductor import config

        config.freezing = True
        forward = torch.no_grad()(prepare(twin))
        return lambda x: forward(torch.from_numpy(x)).numpy()
    optimizer = torch.optim.Adam(twin.parameters(), eps=1e-7, fused=True)
    loss_of = prepare(lambda x, y: torch.nn.functional.nll_loss(twin(x).log(), y))

    def fit(x, y, batch):
        losses = []
        for pair in zip(*(torch.from_numpy(a).split(batch) for a in (x, y)), strict=True):
            optimizer.zero_grad()
            loss = loss_of(*pair)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return np.mean(losses)

    return fit


def onnx_engine(twin):
    import onnxruntime
    import torch

    sessions = []

    def predict(x):
        if not sessions:
            file = io.BytesIO()
            torch.onnx.export(twin, (torch.from_numpy(x),), file, input_names=["x"], dynamo=False)
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = torch.get_num_threads()
            sessions.append(onnxruntime.InferenceSession(file.getvalue(), options))
        return sessions[0].run(None, {"x": x})[0]

    return predict


def main(engine, workload, scale):
    model, batch = build(workload, float(scale))
    is_training = workload in TRAINING
    is_native = engine in ("PyTorch", "Inductor", "ONNX Runtime")
    run = (torch_engine if is_native else keras_engine)(engine, model, is_training)
    random = np.random.default_rng(0)
    rows = batch * steps(workload) if is_training else batch
    x = random.standard_normal((rows, *model.input_shape[1:]), np.float32)
    y = random.integers(0, 10, rows)
    for line in sys.stdin:
        count = int(line)
        if not count:
            floats = x[:batch].size
            print(
                "report",
                json.dumps({"flops": [direct_flops(model, batch, is_training), floats]}),
                flush=True,
            )
            continue
        start = time.perf_counter()
        if is_training:
            result = run(x[: count * batch], y[: count * batch], batch)
        else:
            for _ in range(count):
                result = run(x)
        report = {
            "seconds": (time.perf_counter() - start) / count,
            "result": np.ravel(result)[:1000].tolist(),
            "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        }
        print("report", json.dumps(report), flush=True)


main(*sys.argv[1:])
