import io
import json
import os
from pathlib import Path
from typing import NamedTuple

# As on the command line. The test workers have a core each, so more threads would only contend.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import pandas as pd
import pytest
from helpers import cohort
from hypothesis import HealthCheck, settings

from survforest_cli.cli.main import run

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def table(self):
        return pd.read_csv(io.StringIO(self.out))

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def sf(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def command(line, *more, status=0):
        code = run([*line.split(), *map(str, more)])
        result = Result(code, *capsys.readouterr())
        assert result.status == status, result.err
        return result

    return command


@pytest.fixture
def refused(sf):
    """Runs a command line that must fail as bad input, with these words in its message."""

    def command(line, *words):
        message = sf(line, status=2).err
        for word in words:
            assert word in message
        assert "Traceback" not in message

    return command


@pytest.fixture
def data(sf):
    """train.csv, test.csv and the small model m.sforest. Returns the training rows."""
    train = cohort(400)
    train.to_csv("train.csv", index=False)
    cohort(200, seed=1).to_csv("test.csv", index=False)
    sf("fit train.csv --id id --trees 40 --no-tune -o m.sforest")
    return train


@pytest.fixture(scope="session")
def r():
    """A cohort with ties, and what R computes from it. See reference/reference.R."""
    values = json.loads((Path(__file__).parent / "reference" / "values.json").read_text())
    return values | {"data": pd.DataFrame(values["data"]), "risk": np.array(values["risk"])}
