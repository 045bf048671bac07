"""Decide which columns are features, and of what kind; then read them from any table.

Features are read into `values`, a float64 matrix of (features, rows). A category is the index
of its level, and NaN is a missing value or an unseen level.
"""

import collections
import dataclasses
import functools
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from survforest_cli import limits
from survforest_cli.data import cells
from survforest_cli.data.options import FeatureRoles
from survforest_cli.data.table import Header, Table
from survforest_cli.errors import InputError, listing, log, quoted
from survforest_cli.kernels.types import Array
from survforest_cli.parallel import Workers, slices

ENOUGH_TO_JUDGE = 20  # with fewer rows, a real feature can look like an identifier
ROW_NAME = re.compile(r"\(unnamed \d+\)|unnamed: \d+|\.\.\.\d+|__index_level_\d+__|rownames?", re.I)
ID_NAME = re.compile(
    r"(?i:(.*[_. ])?id|(p|pat|patient|subj|u?subj|subject)id|row|index)|.*[a-z]I[Dd]"
)
SUBJECT_NAME = re.compile(r"(?i)(p|pat|patient|subj|subject|person|customer|user)?[_. ]?id")
NUMBER_WITH_UNIT = r"^[$€£¥<>~(]? ?[+-]?\d[\d., '’\x{a0}\x{202f}]*\)? ?([%€$]|[a-zµ/]{1,6})?$"  # noqa: RUF001
CELLS_PER_TASK = 1 << 20


@dataclasses.dataclass(frozen=True)
class Feature:
    name: str
    kind: str  # number, boolean or category
    missing: int
    low: float = 0.0
    high: float = 1.0
    levels: tuple[str, ...] = ()  # most frequent first; the empty one is "missing"

    @functools.cached_property
    def _positions(self) -> tuple[dict[str, int], dict[str, int]]:
        spellings = [cells.spelling(level) for level in self.levels]
        repeats = collections.Counter(spellings)
        loose = {key: at for at, key in enumerate(spellings) if repeats[key] == 1}
        return {level: at for at, level in enumerate(self.levels)}, loose

    def position(self, level: str) -> float:
        """A level's index, in another spelling if need be; NaN if it is unseen."""
        exact, loose = self._positions
        return exact[level] if level in exact else loose.get(cells.spelling(level), np.nan)


class Selection(NamedTuple):
    features: tuple[Feature, ...]
    values: Array
    left_out: dict[str, str]  # with the reasons


Surprises = collections.Counter[tuple[str, str]]  # by kind and feature


def select_features(
    table: Table, roles: FeatureRoles, reserved: Collection[str], time: Array, workers: Workers
) -> Selection:
    header = table.header
    named = [header.find(name, "--features") for name in roles.features]
    excluded = {header.find(name, "--exclude") for name in roles.exclude}
    categorical = {header.find(name, "--categorical") for name in roles.categorical}
    if clash := [name for name in (*named, *categorical) if name in reserved]:
        raise InputError(f"{listing(clash)} cannot be a feature: it has another role.")
    chosen = set(named or header.names) - excluded - set(reserved)
    names = [name for name in header.names if name in chosen]
    values = np.empty((len(names), len(table)))
    asked = {*named, *categorical}

    def judge(_: None, part: slice) -> list[Feature | str]:
        return [
            _judge(table, name, name in asked, name in categorical, time, row)
            for name, row in zip(names[part], values[part], strict=True)
        ]

    # Short columns are mostly Python's work, which threads cannot share.
    size = max(CELLS_PER_TASK // len(table), 1) if len(table) > 5000 else max(len(names), 1)
    parts = workers.local().map(judge, None, slices(len(names), size))
    verdicts = dict(zip(names, (verdict for part in parts for verdict in part), strict=True))
    features = tuple(verdict for verdict in verdicts.values() if isinstance(verdict, Feature))
    left_out = {name: verdict for name, verdict in verdicts.items() if isinstance(verdict, str)}
    if not features:
        reasons = "".join(f"\n{quoted(name)}: {why}" for name, why in list(left_out.items())[:10])
        raise InputError(f"{header.source} has no usable feature.{reasons}")
    if left_out:
        values = values[[name not in left_out for name in names]]
    return Selection(features, values, left_out)


def _judge(
    table: Table, name: str, asked: bool, categorical: bool, time: Array, values: Array
) -> Feature | str:
    """Fill in a column's values. Returns the feature, or why the column is left out."""
    if not asked and (reason := _reason_in_name(table, name)):
        return reason
    kind = cells.plain(table, name).type
    if not (cells.is_text(kind) or cells.is_numeric(kind) or asked):
        return "dates" if cells.holds_dates(table, name) else f"holds {kind}"
    if not categorical:
        parsed = cells.parse_numbers(table, name)
        if parsed.strays.size == 0:
            values[:] = cells.checked(table, name, parsed)
            return _judge_numbers(name, values, asked, time)
        if cells.holds_dates(table, name):
            if asked:
                remedy = "Turn them into numbers, such as days before the start of follow-up."
                raise table.error(parsed.strays[0], name, "a feature cannot be dates", remedy)
            return "dates"
        if _is_damaged_number(table, name, parsed):
            cells.checked(table, name, parsed, "If it is a category, name it in --categorical.")
    return _judge_levels(table, name, asked, categorical, values)


def _reason_in_name(table: Table, name: str) -> str | None:
    if ROW_NAME.fullmatch(name):
        return "row names or no name"
    if name.casefold() in ("cens", "censor", "censored", "censoring", "cnsr", "is_censored"):
        return "part of the outcome"
    if SUBJECT_NAME.fullmatch(name):
        if len(cells.levels(table, name).names) < len(table):
            log.warning(
                f"Column {quoted(name)} repeats. If its rows belong to the same subjects, "
                "name it in --id, or out-of-bag accuracy will be too high."
            )
        return "an identifier"
    return None


def _judge_numbers(name: str, values: Array, asked: bool, time: Array) -> Feature | str:
    missing = int(np.isnan(values).sum())
    if missing == values.size:
        return "empty"
    low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    if low == high and not missing:
        return "constant"
    if not (asked or missing) and _is_row_number(name, values, high - low, time):
        return "a row number or identifier"
    binary = {low, high} <= {0, 1} and not (values % 1 > 0).any()
    return Feature(name, "boolean" if binary else "number", missing, low, high)


def _is_row_number(name: str, values: Array, span: float, time: Array) -> bool:
    """Such a column gives the outcome away when the file was sorted by it."""
    size = values.size
    if size < ENOUGH_TO_JUDGE or span < size - 1 or span % 1 or (values % 1).any():
        return False
    steps = np.diff(time[np.argsort(values)])
    follows_time = bool((steps >= 0).all() or (steps <= 0).all())
    suspect = span == size - 1 or follows_time or ID_NAME.fullmatch(name) is not None
    return suspect and np.unique(values).size == size


def _is_damaged_number(table: Table, name: str, parsed: cells.Parsed) -> bool:
    """Whether these are numbers with mistakes, and not levels such as 1, 2 and 3+."""
    good = parsed.numbers[~np.isnan(parsed.numbers)]
    strays = parsed.strays.size
    if good.size >= strays and (np.unique(good).size > 12 or strays <= max(1, good.size // 100)):
        return True
    text = cells.as_text(table, name).take(parsed.strays[:10_000]).unique()
    return len(text) > 12 and cells.matching(text, NUMBER_WITH_UNIT).mean() > 0.95


def _judge_levels(
    table: Table, name: str, asked: bool, categorical: bool, values: Array
) -> Feature | str:
    found = cells.levels(table, name)
    if not asked and len(table) >= ENOUGH_TO_JUDGE and len(found.names) > 0.9 * len(table):
        return "an identifier or free text"
    limits.check(len(found.names), limits.LEVELS, f"levels in {quoted(name)}", "Use --exclude.")
    words = {cells.spelling(level) for level in found.names} - cells.MISSING_WORDS
    if not categorical and words <= {*cells.TRUTH, "0", "1"}:
        values[:] = _read_booleans(table, name)
        return _judge_numbers(name, values, True, values)
    counts: collections.Counter[str] = collections.Counter()
    for level, count in zip(found.names, np.bincount(found.code).tolist(), strict=True):
        counts[level] += count
    if len(counts) == 1:
        return "empty" if "" in counts else "constant"
    order = sorted(counts, key=lambda level: (-counts[level], cells.spelling(level), level))
    feature = Feature(name, "category", counts[""], 0, len(order) - 1, tuple(order))
    values[:] = np.array([feature.position(level) for level in found.names])[found.code]
    return feature


def _read_booleans(table: Table, name: str) -> Array:
    parsed = cells.parse_numbers(table, name)
    if parsed.strays.size == 0:
        return cells.checked(table, name, parsed)
    found = cells.levels(table, name)
    truth = np.array([cells.TRUTH.get(level.casefold(), np.nan) for level in found.names])
    values = np.where(np.isnan(parsed.numbers), truth[found.code], parsed.numbers)
    strays = parsed.strays[np.isnan(values[parsed.strays])]
    return cells.checked(table, name, cells.Parsed(values, strays), "Yes and no also work.")


def feature_columns(header: Header, features: Sequence[Feature]) -> list[str]:
    absent = [feature.name for feature in features if header.lookup(feature.name) is None]
    if len(absent) > 1:
        raise InputError(
            f"{header.source} lacks these features of the model: {listing(absent)}.\n"
            f"Its columns are {listing(header.names)}."
        )
    return [header.find(feature.name, "a feature of the model") for feature in features]


def read_values(table: Table, features: Sequence[Feature]) -> tuple[Array, Surprises]:
    """Read a model's features, whose kinds never depend on the rows at hand."""
    values, surprises = np.empty((len(features), len(table))), Surprises()
    names = feature_columns(table.header, features)
    for feature, name, row in zip(features, names, values, strict=True):
        if feature.kind == "category":
            found = cells.levels(table, name)
            positions = np.array([feature.position(level) for level in found.names], float)
            absent = np.array([not level for level in found.names], bool)
            row[:] = positions[found.code]
            missing = int(absent[found.code].sum())
            odd = "unseen_levels", int((np.isnan(positions) & ~absent)[found.code].sum())
        else:
            read = _read_booleans if feature.kind == "boolean" else cells.numbers
            row[:] = read(table, name)
            missing = int(np.isnan(row).sum())
            odd = "out_of_range", int(((row < feature.low) | (row > feature.high)).sum())
        for kind, count in (("filled_values", missing), odd):
            if count:
                surprises[kind, feature.name] = count
    return values, surprises
