"""A real Dask scheduler and two worker processes, on loopback."""

import contextlib
import os
import signal
import socket
import threading
import time
from concurrent.futures import CancelledError
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from helpers import cohort, shell

from survforest_cli import SurvivalForest
from survforest_cli import parallel as connection
from survforest_cli.io.reading import parts_of
from survforest_cli.parallel import Workers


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


@contextlib.contextmanager
def killing_a_worker(client):
    (worker, victim), killed = client.run(os.getpid).popitem(), threading.Event()
    before = tasks_done(client)[worker]

    def kill_once_busy():
        deadline = time.monotonic() + 60
        while tasks_done(client)[worker] < before + 3 and time.monotonic() < deadline:
            time.sleep(0.02)
        os.kill(victim, signal.SIGKILL)
        killed.set()

    threading.Thread(target=kill_once_busy, daemon=True).start()
    yield
    assert killed.is_set()


def test_a_killed_worker_costs_only_time(sf, client):
    cohort(30_000).to_csv("d.csv", index=False)
    sf("fit d.csv --no-tune --trees 800")
    with killing_a_worker(client):
        on_cluster(client, "fit d.csv --no-tune --trees 800 -o remote.sforest")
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


def write_parts(frame, folder, count):
    """In several formats, and in subfolders that name a column."""
    for number, rows in enumerate(np.array_split(np.arange(len(frame)), count)):
        path = Path(folder, f"year={2020 + number // 10}", f"part-{number}")
        path.parent.mkdir(parents=True, exist_ok=True)
        part = frame.iloc[rows]
        part.to_parquet(f"{path}.parquet") if number % 2 else part.to_csv(
            f"{path}.csv", index=False
        )


def read_parts(folder):
    parts = parts_of(Path(folder))
    tables = [(pd.read_csv if p.suffix == ".csv" else pd.read_parquet)(p) for p in parts]
    return [p.relative_to(folder) for p in parts], pd.concat(tables, ignore_index=True)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def predict(sf, client, data):
    client.wait_for_workers(2, timeout=60)
    return f"predict m.sforest parts --at 3,9 --scheduler {client.scheduler.address}"


def test_each_part_is_scored_as_in_a_local_run(sf, predict):
    new = cohort(9000, 2).drop(columns="id")
    write_parts(new, "parts", 2)
    new[:0].to_csv("parts/year=2020/part-0-empty.csv", index=False)
    line = "--long --keep year --given time --summary"
    local = sf(f"predict m.sforest parts --at 3,9 {line} local.json")
    assert sf(f"{predict} {line} remote.json -o scores --plot curves.png").err == local.err
    names, scores = read_parts("scores")
    assert names == read_parts("parts")[0] and Path("curves.png").exists()
    pd.testing.assert_frame_equal(scores.astype(float), local.table.astype(float))
    assert Path("remote.json").read_text() == Path("local.json").read_text()


def test_totals_dates_and_visits_are_those_of_a_local_run(sf, predict):
    """Only the last part shows that days come first, and some visits are of no one."""
    frame = cohort(400, 2)
    joined = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(400) // 32, "D")
    left = (joined + pd.to_timedelta(frame.time.to_numpy(), "D")).where(frame.event == 1)
    subjects = frame[["id", "stage"]].assign(joined=joined, left=left)
    subjects.to_csv("subjects.csv", index=False)
    frame[["id", "age"]].assign(day=0).to_csv("visits.csv", index=False)
    dated = "--start joined --end left --as-of 2024-02-01 --visits visits.csv --visit-time day"
    sf(f"fit subjects.csv --id id {dated} --method cox -o m.sforest")
    write_parts(subjects[9:].assign(joined=joined[9:].strftime("%d/%m/%Y"), left=None), "parts", 4)
    line = "--as-of 2024-01-20 --visits visits.csv --totals --by stage"
    local = sf(f"predict m.sforest parts --at 3,9 {line}")
    assert sf(f"{predict} {line}") == local and "Ignored 9 visits" in local.err


def test_a_failed_run_leaves_the_old_folder_whole(sf, refused, predict):
    write_parts(cohort(200, 2).dropna(), "parts", 4)
    sf(f"{predict} -o scores")
    before = contents(".")
    Path("parts/year=2020/part-9.csv").write_text("id,age,stage,noise,smoker\n1,old,I,0,no\n")
    refused(f"{predict} -o scores", "part-9.csv", "'old'")
    Path("parts/year=2020/part-9.csv").write_text("id,age,stage,noise,smoker\n1,60,IV,0,no\n")
    refused(f"{predict} -o scores --strict", "unseen")
    Path("parts/year=2020/part-9.csv").unlink()
    assert contents(".") == before and not [*Path().glob(".*")]

    Path("parts/year=2020/part-3.parquet").unlink()
    sf(f"{predict} -o scores")
    assert len(read_parts("scores")[0]) == 3
    Path("scores/notes.txt").write_text("mine")
    refused(f"{predict} -o scores", "notes.txt")
    refused(f"{predict} -o parts/scores", "inside")
    refused(f"{predict} -o scores.csv", "-o scores")
    refused(f"{predict} -o other --oob", "by itself")
    refused(f"{predict.replace('parts', 'test.csv')} -o other", "folder")


def test_scoring_outlasts_a_killed_worker(sf, client, predict):
    write_parts(cohort(20_000, 2), "parts", 100)
    with killing_a_worker(client):
        sf(f"{predict} -o scores --summary remote.json")
    local = sf("predict m.sforest parts --at 3,9 --summary local.json").table
    pd.testing.assert_frame_equal(read_parts("scores")[1].astype(float), local.astype(float))
    assert Path("remote.json").read_text() == Path("local.json").read_text()


def test_work_that_is_cancelled_is_taken_up_where_it_stopped():
    lost = {3: 1, 6: 99}

    def square(_, number):
        if lost.get(number):
            lost[number] -= 1
            raise CancelledError
        return number**2

    assert list(Workers(2).map(square, None, range(6))) == [0, 1, 4, 9, 16, 25]
    with pytest.raises(CancelledError):
        list(Workers(2).map(square, None, range(7)))
