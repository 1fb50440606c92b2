"""Times Thalweg beside its peers. The contestants take turns, so that drift affects all alike.

Each one's best round counts, since a shared machine can halve any round's speed.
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

import numpy as np
from report import OURS, chart, tables
from workloads import STANDARD, TRAINING, steps

HERE = Path(__file__).parent
# Each engine's Keras back end. The last three use Keras only to describe the model.
ENGINES = {
    OURS: "tensorflow",
    "TensorFlow": "tensorflow",
    "XLA": "tensorflow",
    "JAX": "jax",
    "PyTorch": "numpy",
    "Inductor": "numpy",
    "ONNX Runtime": "numpy",
}
WITHOUT_AVX512 = {
    "THALWEG_CPU": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
}
CHECKED_STEPS = 3
ROUND_SECONDS = 0.4


class Worker:
    def __init__(self, stack, engine, workload, options, environment):
        python = options.tensorflow if engine in ("TensorFlow", "XLA") else options.others
        command = [sys.executable, "-m", "thalweg", "run"] if engine == OURS else [python]
        self.log = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        process = subprocess.Popen(
            [*command, str(HERE / "worker.py"), engine, workload, str(options.scale)],
            env=os.environ | environment | {"KERAS_BACKEND": ENGINES[engine]},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            text=True,
        )
        self.process = stack.enter_context(process)

    def ask(self, count):
        print(count, file=self.process.stdin, flush=True)
        for line in self.process.stdout:
            if line.startswith("report "):
                # Lets the contestant's threads go to sleep before the next one starts.
                time.sleep(0.1)
                return json.loads(line.removeprefix("report "))
        self.log.seek(0)
        sys.exit(f"{' '.join(self.process.args)} failed:\n{self.log.read()[-3000:]}")


def contest(workload, options):
    """For each engine: its first call, its time for a step, its memory and its result."""
    engines = [e for e in options.engines if e != "ONNX Runtime" or workload not in TRAINING]
    with ExitStack() as stack:
        environment = {"THALWEG_CACHE": stack.enter_context(tempfile.TemporaryDirectory())}
        environment |= WITHOUT_AVX512 if options.avx2 else {}
        workers, figures, counts = {}, {}, {}
        for engine in engines:
            worker = workers[engine] = Worker(stack, engine, workload, options, environment)
            first, checked = worker.ask(1), worker.ask(CHECKED_STEPS)
            figures[engine] = {"first": first["seconds"], "result": checked["result"], "steps": []}
            # A round of `fit` is long enough to hide what each call of it costs.
            enough = max(round(ROUND_SECONDS / worker.ask(CHECKED_STEPS)["seconds"]), 2)
            counts[engine] = steps(workload) if workload in TRAINING else enough
            worker.ask(counts[engine])
        # This one also shows what a first call costs when the cache is warm.
        alone = Worker(stack, OURS, workload, options, environment | {"THALWEG_THREADS": "1"})
        figures[OURS] |= {"warm": alone.ask(1)["seconds"], "flops": alone.ask(0)["flops"]}
        alone.ask(counts[OURS])
        times_alone = []
        for _ in range(options.rounds):
            times_alone.append(alone.ask(counts[OURS])["seconds"])
            for engine, worker in workers.items():
                answer = worker.ask(counts[engine])
                figures[engine]["steps"].append(answer["seconds"])
                figures[engine]["peak_mb"] = answer["peak_mb"]
        figures[OURS]["alone"] = min(times_alone)
    for engine, own in figures.items():
        own["step"] = min(own["steps"])
        if not np.allclose(own["result"], figures[OURS]["result"], rtol=2e-3, atol=1e-7):
            sys.exit(f"{engine} and {OURS} give different results for {workload}.")
    return figures


def small_figures(python, subject, options):
    command = [python, str(HERE / "small.py"), subject]
    environment = os.environ | (WITHOUT_AVX512 if options.avx2 else {})
    with tempfile.TemporaryDirectory() as cache:
        environment["THALWEG_CACHE"] = cache
        return json.loads(subprocess.check_output(command, env=environment, stderr=subprocess.PIPE))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tensorflow", help="the Python of an environment that has TensorFlow")
    parser.add_argument("others", help="the same for JAX, PyTorch and ONNX Runtime")
    parser.add_argument("--workloads", nargs="+", default=STANDARD, help="or Keras applications")
    parser.add_argument("--engines", nargs="+", default=ENGINES, choices=ENGINES)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--avx2", action="store_true", help="switch AVX-512 off")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--chart", type=Path, help="where to write an SVG chart")
    options = parser.parse_args()
    # This measures the CPU, and a GPU's driver would add to the memory even if it were not used.
    os.environ |= {"THALWEG_PLUGINS": "", "CUDA_VISIBLE_DEVICES": ""}
    options.engines = list(dict.fromkeys([OURS, "TensorFlow", *options.engines]))
    results, limits = {}, []
    for workload in options.workloads:
        # Measured again and again, since one slow moment would put the limit too low.
        limits.append(small_figures(sys.executable, "limits", options))
        results[workload] = contest(workload, options)
        times = (f"{e} {1000 * own['step']:.2f}" for e, own in results[workload].items())
        print(f"{workload}: {', '.join(times)}", file=sys.stderr)
    pythons = {"thalweg": sys.executable, "tensorflow": options.tensorflow, "torch": options.others}
    small = {name: small_figures(python, name, options) for name, python in pythons.items()}
    small["thalweg"] |= {name: max(each[name] for each in limits) for name in limits[0]}
    print(tables(results, small))
    if options.chart:
        options.chart.write_text(chart(results))


if __name__ == "__main__":
    main()
