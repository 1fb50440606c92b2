"""Times the PyTorch bridge beside PyTorch eager and Inductor. Run it with PyTorch's Python.

Each contestant has its own process and an empty cache of compiled code. They take turns, so that
drift affects all alike, and each one's best round counts.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from workloads import TRAINING

ENGINES = ("Eager", "Inductor", "Thalweg", "Lazy device")
PRETRAINED = ("resnet-50", "all-MiniLM-L6-v2", "distilgpt2")
# By then every contestant has met each graph twice.
WARM_UP_CALLS = 4
ROUND_SECONDS = 0.4


def start(stack, engine, workload):
    cache = stack.enter_context(tempfile.TemporaryDirectory())
    places = dict.fromkeys(("THALWEG_CACHE", "TORCHINDUCTOR_CACHE_DIR"), cache)
    command = [sys.executable, str(Path(__file__).with_name("pytorch_worker.py")), engine, workload]
    settings = os.environ | places | {"KERAS_BACKEND": "torch", "TRANSFORMERS_VERBOSITY": "error"}
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    return stack.enter_context(subprocess.Popen(command, env=settings, text=True, **pipes))


def ask(worker, calls):
    print(calls, file=worker.stdin, flush=True)
    answer = next((line for line in worker.stdout if line.startswith("{")), None)
    if answer is None:
        sys.exit(f"{' '.join(worker.args)} failed.")
    # Its threads go to sleep before the next one's start.
    time.sleep(0.1)
    return json.loads(answer)


def contest(workload, options):
    """For each engine, the seconds that its warm-up took beyond its steady calls, and a call's."""
    with ExitStack() as stack:
        workers = {engine: start(stack, engine, workload) for engine in options.engines}
        for worker in workers.values():
            ask(worker, 0)
        warm_ups = {engine: ask(worker, WARM_UP_CALLS) for engine, worker in workers.items()}
        expected = np.array(warm_ups[options.engines[0]]["result"])
        for engine, found in warm_ups.items():
            if np.abs(found["result"] - expected).max() > 2e-3 * min(np.abs(expected).max(), 100):
                sys.exit(f"{engine} gives another result on {workload}.")
            if found["fallbacks"]:
                sys.exit(f"{engine} falls back on {workload}: {found['fallbacks']}.")
        best = {engine: ask(worker, 1)["seconds"] for engine, worker in workers.items()}
        for _ in range(options.rounds):
            for engine, worker in workers.items():
                calls = max(round(ROUND_SECONDS / best[engine]), 1)
                best[engine] = min(best[engine], ask(worker, calls)["seconds"])
    return {e: (max(warm_ups[e]["seconds"] - best[e], 0) * WARM_UP_CALLS, best[e]) for e in best}


def table(title, figures, column, scale, ratios):
    """`ratios` names each further column, with the engines above and below its line."""
    engines = list(next(iter(figures.values())))
    ratios = {name: pair for name, pair in ratios.items() if set(pair) <= set(engines)}
    rows = [[title, *engines, *ratios], ["---"] * (1 + len(engines) + len(ratios))]
    found = {name: [] for name in ratios}
    for workload, own in figures.items():
        for name, (above, below) in ratios.items():
            found[name].append(own[above][column] / own[below][column])
        times = [f"{own[engine][column] * scale:.1f}" for engine in engines]
        rows.append([workload, *times, *(f"{each[-1]:.2f}" for each in found.values())])
    means = [f"**{geometric_mean(each):.2f}**" for each in found.values()]
    rows.append(["Geometric mean", *[""] * len(engines), *means])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[*TRAINING, *PRETRAINED], metavar="WORKLOAD")
    parser.add_argument("--engines", nargs="+", default=ENGINES, choices=ENGINES)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    figures = {}
    for workload in options.only:
        figures[workload] = contest(workload, options)
        print(workload, figures[workload], file=sys.stderr, flush=True)
    speeds = {
        "vs eager": ("Eager", "Thalweg"),
        "vs Inductor": ("Inductor", "Thalweg"),
        "Lazy vs eager": ("Eager", "Lazy device"),
    }
    print(table("ms a call", figures, 1, 1e3, speeds))
    print(table("Warm-up, s", figures, 0, 1, {"Share of Inductor's": ("Thalweg", "Inductor")}))


if __name__ == "__main__":
    main()
