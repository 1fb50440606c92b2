import json
import re
import socket

import numpy as np
import pytest
from clusters import ending, free_addresses, output_of, start, workers

import thalweg as tf
from thalweg._cluster import access


def results_of(count, folder):
    with workers(count, "train", folder) as processes:
        list(map(output_of, processes))
    return [list(np.load(folder / f"{at}.npz").values()) for at in range(count)]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return results_of(1, tmp_path_factory.mktemp("alone"))[0]


@pytest.mark.parametrize("count", [2, 4])
def test_workers_reach_the_weights_of_one_process(alone, count, tmp_path):
    first, *others = results_of(count, tmp_path)
    for found, expected in zip(first, alone, strict=True):
        np.testing.assert_allclose(found, expected, rtol=2e-4, atol=2e-5)
    for other in others:
        assert all(map(np.array_equal, other, first))


def test_collectives_datasets_and_coordination_among_three_workers(tmp_path):
    for number, lines in enumerate(["0", "1 2", "3 4 5", "6 7 8 9"]):
        (tmp_path / f"{number}.txt").write_text("\n".join(lines.split()))
    with workers(3, "three_workers", tmp_path) as processes:
        assert list(map(output_of, processes)) == [""] * 3


@pytest.mark.parametrize(
    ("victim", "fault", "message"),
    [
        (1, "SIGKILL", "UnavailableError: .*task:1 at localhost:\\d+ has died"),
        (0, "SIGKILL", "Un.*: .*task:0 at localhost:\\d+ has died"),
        (1, "SIGSTOP", "UnavailableError: .*task:1 at localhost:\\d+ has died, is frozen"),
        (0, "finishes", "UnavailableError: .*task:0 at localhost:\\d+ has finished"),
        (1, "sleeps", "DeadlineExceededError: .*task:1 at localhost:\\d+ did not reach a sum"),
    ],
    ids=["killed", "leader killed", "frozen", "finished", "stuck"],
)
def test_a_lost_worker_is_named_in_time(victim, fault, message):
    with workers(2, "faulty", victim, fault, THALWEG_TIMEOUT="8") as processes:
        output = output_of(processes[1 - victim], status=1)
    assert re.search(message, output), output
    assert int(re.search(r"waited (\d+) s", output)[1]) <= 12


def test_a_worker_that_never_starts_is_named():
    cluster = free_addresses(worker=2)
    with ending([start(cluster, "worker", 0, "idle", THALWEG_TIMEOUT="1")]) as (process,):
        assert f"task:1 at {cluster['worker'][1]} did not reach" in output_of(process, status=1)


def test_a_worker_with_another_token_is_refused():
    cluster = free_addresses(worker=2)
    tasks = [start(cluster, "worker", at, "idle", RAY_AUTH_TOKEN=f"token {at}") for at in (0, 1)]
    with ending(tasks):
        assert re.search("UnauthenticatedError: .*RAY_AUTH_TOKEN", output_of(tasks[1], status=1))


def test_a_taken_port_is_named(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        cluster = free_addresses(worker=2)
        address = cluster["worker"][0] = f"localhost:{holder.getsockname()[1]}"
        config = {"cluster": cluster, "task": {"type": "worker", "index": 0}}
        monkeypatch.setenv("TF_CONFIG", json.dumps(config))
        with pytest.raises(tf.errors.UnknownError, match=f"listen at {address}: the port is taken"):
            tf.distribute.MultiWorkerMirroredStrategy()


def test_the_token_is_the_first_line_of_its_file(tmp_path, monkeypatch):
    (tmp_path / "token").write_bytes(b"\r\n secret \r\nfor the first cluster\r\n")
    monkeypatch.delenv("RAY_AUTH_TOKEN")
    monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(tmp_path / "token"))
    assert access.token() == "secret"
