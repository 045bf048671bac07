"""Compiled code is never stale, and none is compiled in vain."""

import numba
from helpers import cohort

from survforest_cli import SurvivalForest
from survforest_cli.kernels.aggregation import fill_curves, fill_increments
from survforest_cli.kernels.boosting.rounds import boost
from survforest_cli.kernels.boosting.sweeping import sweep
from survforest_cli.kernels.hazards import fill_ratios, fill_running_sums
from survforest_cli.kernels.runtime.cache import folder
from survforest_cli.kernels.runtime.jit import kernel
from survforest_cli.kernels.summing import sum_leaves
from survforest_cli.methods import rehearsal
from survforest_cli.parallel import Workers


def test_kernels_with_one_name_or_new_code_get_their_own_cache_files(tmp_path):
    def compiled(file, answer):
        (tmp_path / file).write_text(source := f"def same():\n    return {answer}\n")
        exec(compile(source, tmp_path / file, "exec"), space := {"__name__": __name__})
        return kernel(space["same"])()

    assert [compiled("a.py", 1), compiled("b.py", 2), compiled("a.py", 3)] == [1, 2, 3]


def test_a_rehearsal_needs_no_kernel_that_a_fit_does_not():
    """It would otherwise compile for types that no real fit has, and save no time."""
    SurvivalForest(trees=100).fit(cohort(600).drop(columns="id"))
    kernels = boost, sweep, sum_leaves, fill_increments, fill_curves, fill_ratios, fill_running_sums
    before = [list(function.signatures) for function in kernels]
    assert rehearsal.rehearse().fitted.adjustments[-1].booster
    assert [function.signatures for function in kernels] == before


def test_a_fit_goes_on_if_the_rehearsal_cannot_start(monkeypatch, tmp_path):
    monkeypatch.setattr(rehearsal, "awaits", lambda _: True)
    monkeypatch.setattr("sys.executable", str(tmp_path / "absent"))
    with rehearsal.rehearsing(Workers(2)):
        pass


def test_a_rehearsal_ends_with_a_fit_that_is_killed(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    with rehearsal._start() as process:
        process.stdin.close()  # as the system does for a killed process
    assert process.returncode == 0 and not list(tmp_path.rglob("boost-*"))


def test_unoptimised_code_is_kept_apart(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    usual = folder.__wrapped__()
    monkeypatch.setattr(numba.config, "OPT", 0)
    assert folder.__wrapped__() != usual
