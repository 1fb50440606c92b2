"""Starts the functions of cluster_programs.py as the tasks of a cluster on loopback."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

PROGRAMS = str(Path(__file__).with_name("cluster_programs.py"))


def free_addresses(**jobs):
    with ExitStack() as stack:

        def address():
            held = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            return f"localhost:{held.getsockname()[1]}"

        return {job: [address() for _ in range(count)] for job, count in jobs.items()}


def start(cluster, job, index, *arguments, **settings):
    config = json.dumps({"cluster": cluster, "task": {"type": job, "index": index}})
    return subprocess.Popen(
        [sys.executable, "-m", "thalweg", "run", PROGRAMS, *map(str, arguments)],
        env={**os.environ, "TF_CONFIG": config, "THALWEG_THREADS": "1", **settings},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


@contextmanager
def ending(processes):
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()
            process.stdout.close()


def workers(count, *arguments, **settings):
    cluster = free_addresses(worker=count)
    return ending([start(cluster, "worker", at, *arguments, **settings) for at in range(count)])


def output_of(process, status=0):
    text = process.communicate(timeout=180)[0]
    assert process.returncode == status, text
    return text
