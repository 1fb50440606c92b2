"""Times all-reduce and the transformer's training in one-core workers, beside the peers."""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

WORKER = str(Path(__file__).with_name("distributed_worker.py"))


def free_addresses(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"localhost:{each.getsockname()[1]}" for each in held]


def measured(engine, command, count):
    addresses = free_addresses(count)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        workers = []
        for rank in range(count):
            config = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": rank}}
            settings = {"TF_CONFIG": json.dumps(config), "GLOO_SOCKET_IFNAME": "lo"}
            process = subprocess.Popen(
                [*command, WORKER, engine, str(rank), str(count), f"{folder}/store"],
                env=os.environ | settings | {"TF_CPP_MIN_LOG_LEVEL": "3"},
                stdout=subprocess.PIPE,
            )
            workers.append(stack.enter_context(process))
            stack.callback(process.kill)
        outputs = [each.communicate()[0] for each in workers]
        return json.loads(outputs[0].splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", help="a Python with TensorFlow")
    parser.add_argument("others", help="a Python with PyTorch")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--only", nargs="+", default=["Thalweg", "TensorFlow", "PyTorch"])
    arguments = parser.parse_args()
    commands = {
        "Thalweg": [sys.executable, "-m", "thalweg", "run"],
        "TensorFlow": [arguments.peer],
        "PyTorch": [arguments.others, "-m", "thalweg", "run"],
    }
    count, times = arguments.workers, {}
    for _ in range(arguments.rounds):
        for engine in arguments.only:
            for workers in (1, count):
                for name, value in measured(engine, commands[engine], workers).items():
                    times.setdefault((engine, name, workers), []).append(value)
    print(f"Median ms, with {count} workers. Each has the batch that one worker has alone.")
    for (engine, name, workers), values in times.items():
        if workers == count:
            line = f"{engine:11}{name:8}{statistics.median(values):9.3f}"
            if alone := times.get((engine, name, 1)):
                rate = count * statistics.median(alone) / statistics.median(values)
                line += f"   alone {statistics.median(alone):.1f}, so {rate:.2f} times the rate"
            print(line)


if __name__ == "__main__":
    main()
