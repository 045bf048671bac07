"""What Windows and containers do differently, imitated on any machine."""

import errno
import io
import os
import sys
from pathlib import Path

import pytest
from helpers import cohort

from survforest_cli import parallel
from survforest_cli.cli import job
from survforest_cli.io import atomic
from survforest_cli.io.options import Reading
from survforest_cli.io.reading import read_table


def test_an_interrupted_output_is_closed_before_windows_deletes_it(tmp_path, monkeypatch):
    unlink = Path.unlink

    def unlink_unless_open(path):
        if not file.closed:
            raise PermissionError(errno.EACCES, "being used by another process")
        unlink(path)

    with pytest.raises(ValueError, match="closed"), atomic.replacing(tmp_path / "out") as file:
        with monkeypatch.context() as patch:
            patch.setattr(sys, "platform", "win32")
            patch.setattr(Path, "unlink", unlink_unless_open)
            atomic.discard_unfinished()
        left = list(tmp_path.iterdir())
    assert left == list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("platform", "name", "status"), [("win32", None, 141), ("win32", "a?", 1), ("linux", None, 1)]
)
def test_einval_is_a_closed_pipe_only_on_windows(sf, data, monkeypatch, platform, name, status):
    def fail(*_):
        monkeypatch.setattr(sys, "platform", platform)
        raise OSError(errno.EINVAL, "Invalid argument", name)

    monkeypatch.setattr(job.Destination, "deliver", fail)
    assert bool(sf("inspect m.sforest", status=status).err) == (status == 1)


def test_a_pipe_that_claims_to_be_seekable_is_still_copied(monkeypatch):
    class WindowsPipe(io.FileIO):
        def seekable(self):
            return True

        def seek(self, *_):
            return 0

    reader, writer = os.pipe()
    os.write(writer, cohort(5)[["age"]].to_parquet())
    os.close(writer)
    with io.TextIOWrapper(io.BufferedReader(WindowsPipe(reader))) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        assert read_table("-", Reading(), 1).column("age").to_pylist() == cohort(5).age.tolist()


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "9000000 100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_the_default_jobs_keep_to_a_containers_quota(tmp_path, monkeypatch, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(parallel, "CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert parallel.available_cores() == cores
