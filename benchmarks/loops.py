"""The hottest loops on one core, against the speed at which that core reads memory."""

import re
import timeit

import numba
import numpy as np
import simulate
from harness import print_head, print_row

from survforest_cli import SurvivalForest
from survforest_cli.kernels import walking
from survforest_cli.kernels.runtime.jit import OPTIONS
from survforest_cli.kernels.splits import cuts, oblique
from survforest_cli.kernels.types import Sample
from survforest_cli.kernels.workspace import new_workspace
from survforest_cli.methods.trees import shape_of

ROWS = 4_000_000  # far more than the caches hold


def compiled(function):
    return numba.njit(**OPTIONS)(function)


def report(name, function, arguments, items, bytes_each, bandwidth):
    function(*arguments)
    seconds = min(timeit.repeat(lambda: function(*arguments), number=1, repeat=5)) / items
    registers = set(re.findall(r"%([xyz])mm", "".join(function.inspect_asm().values())))
    share = f"{bytes_each / seconds / bandwidth:.0%}"
    width = {"x": "128", "y": "256", "z": "512"}.get(max(registers, default=""), "-")
    print_row(name, seconds * 1e9, bytes_each, share, width)


def sample_of(rows, width):
    x = np.random.default_rng(0).integers(-100, 100, (rows, width), "i1")
    ones = (np.ones(rows, kind) for kind in ("u2", "u2", "u1", "f4", "u4"))
    return Sample(x, *ones, width, 1, 1, False), np.arange(rows, dtype="u4")


@compiled
def walk(trees, x, walker):
    walking.load_tree(trees, 0, walker)
    for start in range(0, x.shape[0], walking.CHUNK):
        for i in range(walking.CHUNK):
            walker.visits[i] = start + i
        for _ in range(6):
            walking.advance(trees, 0, x, walker, walking.CHUNK)


def main():
    words = np.ones(1 << 25, np.int64)
    bandwidth = words.nbytes / min(timeit.repeat(words.sum, number=1, repeat=5))
    title = f"Loops, where one core reads {bandwidth / 1e9:.0f} GB/s"
    print_head(title, "Loop", "ns each", "Bytes each", "Share of bandwidth", "Widest register")
    sample, rows = sample_of(ROWS, 32)
    step, work = oblique.cox_score(sample, 10, 1, 0.0, 0.0), new_workspace(sample, 32, 1)
    step.slope[:] = 1
    for name, function, arguments, size in (
        (
            "score and information, a row",
            oblique.score_and_information,
            (step, sample.x, rows, work.sets, 1.0),
            44,
        ),
        ("projection, a row", oblique.project, (step, sample.x, rows, 32, work), 40),
        ("32 cuts, a row", cuts.random_cuts, (work, ROWS, 32), 12),
    ):
        report(name, compiled(function), arguments, ROWS, size, bandwidth)
    trees = (
        SurvivalForest(trees=1, tune=False)
        .fit(simulate.speed_data(10_000))
        .model_.fitted.learner.trees
    )
    x = sample.x[: ROWS // walking.CHUNK * walking.CHUNK]
    walker = walking.new_walker(shape_of(trees), *x.shape)
    report("walking, a row and level", walk, (trees, x, walker), 6 * len(x), 32, bandwidth)
    wide, rows = sample_of(4000, 20_000)
    step, work = oblique.cox_score(wide, 283, 1, 0.0, 0.0), new_workspace(wide, 32, 1)
    work.columns[:] = np.arange(20_000)
    arguments = (step, wide, 283, work, rows)
    # Each value comes in a cache line of its own.
    report(
        "gathering wide data, a value",
        compiled(oblique.gather_columns),
        arguments,
        4000 * 283,
        64,
        bandwidth,
    )


if __name__ == "__main__":
    main()
