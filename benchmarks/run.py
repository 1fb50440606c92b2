"""Times Thalweg beside TensorFlow. The contestants take turns, so that drift affects all alike."""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

WORKER = str(Path(__file__).with_name("worker.py"))
WORKLOADS = {"mlp": "MLP, batch 128", "cnn": "CNN, batch 64"}
FIRST_MATMUL = "import {} as tf; tf.matmul(tf.ones((8, 8)), tf.ones((8, 8))).numpy()"


def ask(worker, log):
    worker.stdin.write("\n")
    worker.stdin.flush()
    answer = worker.stdout.readline()
    if not answer:
        log.seek(0)
        sys.exit(f"{' '.join(worker.args)} failed:\n{log.read()}")
    # Lets the contestant's threads go to sleep before the next one starts.
    time.sleep(0.2)
    return json.loads(answer)


def time_training(workload, peer, rounds):
    commands = {
        "Thalweg": [sys.executable, "-m", "thalweg", "run", WORKER, workload, "plain"],
        "TensorFlow": [peer, WORKER, workload, "plain"],
        "TensorFlow, jit_compile": [peer, WORKER, workload, "jit"],
    }
    with ExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile("w+"))
        environment = os.environ | {
            "THALWEG_CACHE": stack.enter_context(tempfile.TemporaryDirectory())
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log, "text": True}
        workers, reports = {}, {}
        for name, command in commands.items():
            workers[name] = stack.enter_context(subprocess.Popen(command, env=environment, **pipes))
            reports[name] = [ask(workers[name], log)]
        for _ in range(rounds):
            for name, worker in workers.items():
                reports[name].append(ask(worker, log))
    return reports


def report_training(workload, reports):
    losses = [runs[0]["loss"] for runs in reports.values()]
    if not math.isclose(min(losses), max(losses), rel_tol=1e-3):
        sys.exit(f"The losses after one epoch of the {workload} disagree: {losses}")
    for name, (first, *rest) in reports.items():
        steps = [run["step_ms"] for run in rest]
        print(
            f"| {WORKLOADS[workload]} | {name} | {statistics.median(steps):.2f} "
            f"| {min(steps):.2f} to {max(steps):.2f} | {first['seconds']:.1f} "
            f"| {rest[-1]['peak_mb']:.0f} | {first['loss']:.4f} |",
            flush=True,
        )


def time_start(peer, rounds):
    commands = {"Thalweg": (sys.executable, "thalweg"), "TensorFlow": (peer, "tensorflow")}
    seconds = {name: [] for name in commands}
    for _ in range(rounds):
        for name, (python, package) in commands.items():
            start = time.perf_counter()
            subprocess.run(
                [python, "-c", FIRST_MATMUL.format(package)], check=True, capture_output=True
            )
            seconds[name].append(time.perf_counter() - start)
    ours, theirs = map(statistics.median, seconds.values())
    print(f"\nStart, import and first matmul: Thalweg {ours:.3f} s, TensorFlow {theirs:.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", help="the Python of an environment that has TensorFlow")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    print("| Workload | Engine | ms a step | Range | First epoch, s | Peak MB | Loss |")
    print("|---|---|---|---|---|---|---|")
    for workload in WORKLOADS:
        report_training(workload, time_training(workload, options.peer, options.rounds))
    time_start(options.peer, options.rounds)


if __name__ == "__main__":
    main()
