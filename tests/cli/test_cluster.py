"""A real Dask scheduler and two worker processes, on loopback."""

import os
import signal
import socket
import threading
import time
from pathlib import Path

import pytest
from distributed import Client, LocalCluster
from helpers import cohort, shell

from survforest_cli import SurvivalForest
from survforest_cli import parallel as connection


@pytest.fixture(scope="module")
def client():
    layout = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **layout) as cluster, Client(cluster) as client:
        yield client


def tasks_done(client):
    return client.run(lambda dask_worker: dask_worker.state.executed_count)


def on_cluster(client, line):
    done = shell(f"{line} -q --scheduler {client.scheduler.address}")
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


@pytest.mark.parametrize("method", ["oblique", "boosted", "cox"])
def test_a_cluster_gives_the_local_results(sf, client, method):
    cohort(5000).to_csv("d.csv", index=False)
    before = tasks_done(client)
    sf(f"fit d.csv --method {method}")
    on_cluster(client, f"fit d.csv --method {method} -o remote.sforest")
    assert Path("remote.sforest").read_bytes() == Path("d.sforest").read_bytes()
    for line in ("importance d.sforest d.csv", "pdp d.sforest d.csv --feature stage"):
        assert on_cluster(client, line) == sf(line).out
    assert all(count > before[worker] for worker, count in tasks_done(client).items())


def test_the_python_api_works_on_a_cluster(client):
    frame, before = cohort(5000), tasks_done(client)
    remote = SurvivalForest(tune=False).fit(frame, scheduler=client.scheduler.address)
    assert remote.summary() == SurvivalForest(tune=False).fit(frame).summary()
    assert tasks_done(client) != before


def test_a_killed_worker_costs_only_time(sf, client):
    cohort(30_000).to_csv("d.csv", index=False)
    sf("fit d.csv --no-tune --trees 800")
    (worker, victim), killed = client.run(os.getpid).popitem(), threading.Event()
    before = tasks_done(client)[worker]

    def kill_once_busy():
        deadline = time.monotonic() + 60
        while tasks_done(client)[worker] < before + 3 and time.monotonic() < deadline:
            time.sleep(0.02)
        os.kill(victim, signal.SIGKILL)
        killed.set()

    threading.Thread(target=kill_once_busy, daemon=True).start()
    on_cluster(client, "fit d.csv --no-tune --trees 800 -o remote.sforest")
    assert killed.is_set()
    assert Path("remote.sforest").read_bytes() == Path("d.sforest").read_bytes()


def test_another_version_is_refused(client, data, refused, monkeypatch):
    client.wait_for_workers(2, timeout=60)
    monkeypatch.setattr(connection, "__version__", "0.0.0")
    refused(f"fit train.csv --scheduler {client.scheduler.address}", "0.0.0", "same version")


def test_an_unreachable_scheduler_is_reported(data, refused, monkeypatch):
    monkeypatch.setattr(connection, "TIMEOUT", 1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        refused(
            f"fit train.csv --scheduler tcp://127.0.0.1:{closed.getsockname()[1]}", "Cannot reach"
        )
