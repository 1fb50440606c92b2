import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from clusters import PROGRAMS, ending, free_addresses, output_of, workers

MANUAL = Path(__file__).parents[1] / "docs" / "distributed.md"


def launched(options, *arguments, program=PROGRAMS):
    command = [sys.executable, "-m", "thalweg", "launch", *options.split(), program, *arguments]
    process = subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    return ending([process])


def test_a_job_resumes_after_a_kill_and_ends_as_an_undisturbed_one(tmp_path):
    calm, disturbed = tmp_path / "calm", tmp_path / "dis turbéd"
    with workers(1, "resumable", calm, -1) as (process,):
        output_of(process)
    with launched("--workers 2 --max-restarts 1", "resumable", disturbed, 7) as (process,):
        output = output_of(process)
    assert "worker 1 was killed by signal 9" in output and "restarting the job (1 of 1)" in output
    assert "[worker 0] starting at step 0" in output and "[worker 1] starting at step 6" in output
    expected = np.load(calm / "table0.npy")
    np.testing.assert_allclose(np.load(disturbed / "table1.npy"), expected, rtol=1e-5, atol=1e-7)


def test_a_failed_job_gives_its_tasks_status():
    with launched("--workers 2", "faulty", 1, "SIGKILL") as (process,):
        output = output_of(process, status=128 + signal.SIGKILL)
    assert "[worker 0] " in output and "has died" in output and "restarting" not in output


def test_a_job_with_parameter_servers_ends_with_its_chief():
    with launched("--workers 2 --ps 1", "count_on_servers") as (process,):
        assert (
            output_of(process) == "[chief 0] counted 20 on /job:ps/replica:0/task:0/device:CPU:0\n"
        )


@pytest.mark.parametrize("name", ["train.py", "embed.py"])
def test_the_manuals_programs_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pattern = f"```py\n# thalweg launch ([^\n]*) {name}\n(.*?)```"
    options, code = re.search(pattern, MANUAL.read_text(), re.DOTALL).groups()
    Path(name).write_text(code)
    with launched(options, program=name) as (process,):
        assert "restarting" not in output_of(process)


def test_an_address_without_a_cluster_is_named():
    (address,) = free_addresses(head=1)["head"]
    with launched(f"--workers 2 --address {address}", "idle") as (process,):
        assert f"No Ray cluster answers at {address}" in output_of(process, status=1)


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("ending_signal", [signal.SIGINT, signal.SIGKILL])
def test_a_job_listens_on_loopback_only_and_leaves_nothing_behind(ending_signal):
    with launched("--workers 2", "idle") as (process,):
        for _ in range(2):
            assert process.stdout.readline().endswith("] ready\n")
        family = psutil.Process(process.pid).children(recursive=True)
        sockets = [
            x for each in (psutil.Process(process.pid), *family) for x in each.net_connections()
        ]
        hosts = {
            end.ip.removeprefix("::ffff:") for x in sockets for end in (x.laddr, x.raddr) if end
        }
        assert hosts == {"127.0.0.1"}
        commands = [" ".join(each.cmdline()) for each in family]
        assert commands.count("sleep 120") == 2
        assert not any("dashboard.py" in command for command in commands)
        # A terminal sends Ctrl-C to the whole group.
        (os.killpg if ending_signal == signal.SIGINT else os.kill)(process.pid, ending_signal)
        assert process.wait(60) in (128 + ending_signal, -ending_signal)
        deadline = time.monotonic() + 30
        while any(map(is_running, family)) and time.monotonic() < deadline:
            time.sleep(0.1)
        assert [x for x, each in zip(commands, family, strict=True) if is_running(each)] == []
