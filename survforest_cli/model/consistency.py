"""Check a loaded model's every size and index, since the kernels check none."""

import math
from typing import Any

import numpy as np

from survforest_cli import limits
from survforest_cli.data.encoding import DUMMY, SCORE, Encoding
from survforest_cli.data.timeline import Timeline
from survforest_cli.kernels.types import Array, Trees, tree_array_length, tree_sizes
from survforest_cli.model.cox import FOLDS, Cox
from survforest_cli.model.forest_curves import shape_of
from survforest_cli.model.model import Model


def require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"inconsistent: {what}")


def check_model(model: Model) -> None:
    _check_encoding(model.encoding)
    _check_timeline(model.timeline)
    require(all(map(math.isfinite, model.calibration)), "calibration")
    require(model.roles.time and model.roles.event, "outcome")
    require(isinstance(model.fitted, Cox) == (model.settings.method == "cox"), "method")
    if isinstance(model.fitted, Cox):
        _check_cox(model.fitted, model)
    else:
        require((model.settings.aggregate is None) == model.discrete, "aggregate")
        _check_trees(model.fitted, model)


def _within(array: Array, low: float, high: float) -> bool:
    return array.size == 0 or bool(low <= array.min() and array.max() <= high)


def _are_offsets(start: Array, least: int = 0) -> bool:
    return start.ndim == 1 and _within(np.diff(start), least, 1 << 32)


def _check_encoding(encoding: Encoding) -> None:
    steps, columns = encoding.steps, encoding.columns
    by_column = (steps.source, steps.missing, encoding.kind, encoding.detail)
    require(columns and all(array.shape == (columns,) for array in by_column), "columns")
    require(steps.start.size == columns + 1 and _are_offsets(steps.start, 1), "bins")
    require(steps.edge.shape == steps.code.shape == (steps.start[-1],), "edges")
    require(_within(steps.source, 0, len(encoding.features) - 1), "sources")
    require(_are_offsets(steps.source) and _within(encoding.kind, 0, SCORE), "kinds of column")
    for feature in encoding.features:
        require(feature.kind in ("number", "boolean", "category"), "kinds of feature")
        require(all(isinstance(text, str) for text in (feature.name, *feature.levels)), "names")
        require(feature.low <= feature.high and feature.missing >= 0, "ranges")
    for column in np.flatnonzero(encoding.kind == DUMMY):
        levels = encoding.features[steps.source[column]].levels
        require(0 <= encoding.detail[column] < len(levels), "levels")


def _check_timeline(timeline: Timeline) -> None:
    times = timeline.times
    counts = (timeline.at_risk, timeline.events, timeline.rivals, timeline.damping)
    require(times.ndim == 1 and 0 < times.size <= limits.TIME_POINTS, "times")
    require(times[0] >= 0 and (np.diff(times) > 0).all(), "the order of times")
    require(all(a.shape == times.shape and _within(a, 0, np.inf) for a in counts), "counts")
    require(0 <= timeline.prior <= 1, "prior")
    require(timeline.events.any() and times[-1] <= timeline.follow_up < np.inf, "follow-up")


def _check_cox(cox: Cox, model: Model) -> None:
    causes, columns = 1 + model.competing, model.encoding.columns
    require(cox.centre.shape == (columns,) and cox.penalty.shape == (causes,), "centres")
    require(cox.slope.shape == (causes, FOLDS + 1, columns), "coefficients")
    require(cox.hazard.shape == (causes, FOLDS + 1, len(model.timeline)), "baseline")
    require(_within(cox.hazard, 0, np.inf), "hazards")


def _check_trees(trees: Trees, model: Model) -> None:
    require(trees.node_start.size - 1 == model.settings.trees, "the number of trees")
    require(_are_offsets(trees.node_start, 1), "nodes")
    require(_are_offsets(trees.term_start) and _are_offsets(trees.tally_start), "offsets")
    sizes = tree_sizes(trees, trees.node_start.size - 1)
    for name, array in trees._asdict().items():
        require(array.shape == (tree_array_length(name, sizes),), f"the size of {name}")
    require(trees.rivals.size == trees.step.size * model.competing, "competing events")
    require(_within(trees.column, 0, model.encoding.columns - 1), "split columns")
    require(_within(trees.step, 1, len(model.timeline)), "leaf times")
    require(_within(trees.events, 0, np.inf) and _within(trees.rivals, 0, np.inf), "events")
    require((trees.events <= trees.at_risk).all(), "numbers at risk")
    forks = (trees.left > 0) & (np.diff(trees.term_start) == 0)
    require((trees.threshold[forks] < 0).all(), "period splits")
    require(model.discrete or not forks.any(), "splits with no terms")
    require(1 <= shape_of(trees).fan <= len(model.timeline), "links between nodes")
