"""Times training steps and a fused reduction on a GPU, against eager PyTorch."""

import argparse
import statistics
import sys
import time

import gpu_thalweg
import gpu_torch
import gpu_workloads
import numpy as np

import thalweg as tf

WORKLOADS = ["transformer", "resnet", "gelu_softmax"]
PRECISIONS = {"float32": 2e-3, "bfloat16": 2e-2}
ENGINES = [gpu_thalweg, gpu_torch]
CHECKED_STEPS = 4


def warm_up(engine, step):
    """The first call's seconds, and the result of the last of a few steps."""
    start = time.perf_counter()
    engine.to_numpy(step())
    first_call = time.perf_counter() - start
    results = [step() for _ in range(CHECKED_STEPS - 1)]
    return first_call, engine.to_numpy(results[-1])


def milliseconds(engine, step, count):
    engine.synchronise()
    start = time.perf_counter()
    for _ in range(count):
        step()
    engine.synchronise()
    return (time.perf_counter() - start) / count * 1e3


def measure(name, precision, arguments):
    """A row of the table, and whether the two engines agree."""
    weights, data = getattr(gpu_workloads, name)(arguments.scale)
    pairs = [(engine, engine.build(name, weights, data, precision)) for engine in ENGINES]
    (first_call, found), (_, expected) = (warm_up(*pair) for pair in pairs)
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    rounds = [
        [milliseconds(*pair, arguments.steps) for pair in pairs] for _ in range(arguments.rounds)
    ]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    cells = f"{ours:.3f} | {theirs:.3f} | {theirs / ours:.2f} | {first_call:.1f} | {error:.0e}"
    return f"| {name} | {precision} | {cells} |", error < PRECISIONS[precision]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="GPU")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=list(PRECISIONS))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the batch sizes")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--steps", type=int, default=20, help="in each round")
    arguments = parser.parse_args()
    devices = tf.config.list_physical_devices(arguments.device)
    if not devices:
        sys.exit(f"There is no device of type {arguments.device}. `thalweg devices` says why.")
    name = tf.config.experimental.get_device_details(devices[0]).get("device_name")
    print(f"{name}; PyTorch {gpu_torch.torch.__version__} on {gpu_torch.DEVICE}\n")
    print("| Workload | Precision | Thalweg, ms | PyTorch, ms | Speed-up | First call, s | Error |")
    print("|---|---|---|---|---|---|---|")
    all_agree = True
    for workload in arguments.workloads:
        for precision in arguments.precisions:
            with tf.device(arguments.device):
                row, agrees = measure(workload, precision, arguments)
            print(row, flush=True)
            all_agree &= agrees
    if not all_agree:
        sys.exit("Thalweg's results differ from PyTorch's.")


if __name__ == "__main__":
    main()
