"""Decide which columns are features, and of what kind."""

import collections
import unicodedata
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from survforest_cli import limits
from survforest_cli.data import cells, leaks
from survforest_cli.data.features import Feature, column_parts, read_booleans
from survforest_cli.data.options import FeatureRoles
from survforest_cli.data.outcome import Outcome
from survforest_cli.data.stacking import fill_plain_numbers
from survforest_cli.data.table import Table
from survforest_cli.errors import InputError, listing, quoted
from survforest_cli.kernels.types import Array
from survforest_cli.parallel import Workers

NUMBER_WITH_UNIT = r"^[$€£¥<>~(]? ?[+-]?\d[\d., '’\x{a0}\x{202f}]*\)? ?([%€$]|[a-zµ/]{1,6})?$"  # noqa: RUF001

Verdict = Feature | str  # or why the column is left out


class Selection(NamedTuple):
    features: tuple[Feature, ...]
    values: Array
    left_out: dict[str, str]  # with the reasons


def select_features(
    table: Table, roles: FeatureRoles, reserved: Collection[str], outcome: Outcome, workers: Workers
) -> Selection:
    header = table.header
    named = header.find_all(roles.features, "--features")
    excluded = header.find_all(roles.exclude, "--exclude")
    categorical = set(header.find_all(roles.categorical, "--categorical"))
    if clash := [name for name in (*named, *categorical) if name in reserved]:
        raise InputError(f"{listing(clash)} cannot be a feature: it has another role.")
    chosen = set(named or header.names) - set(excluded) - set(reserved)
    names = [name for name in header.names if name in chosen]
    values = np.zeros((len(names), len(table)))
    asked = {*named, *categorical}

    def judge(part: slice) -> list[Verdict]:
        return _judge_columns(table, names[part], asked, categorical, values[part])

    parts = workers.each(judge, column_parts(*values.shape))
    verdicts = dict(zip(names, (verdict for part in parts for verdict in part), strict=True))
    verdicts |= _leaks(verdicts, values, asked, outcome)
    features = tuple(verdict for verdict in verdicts.values() if isinstance(verdict, Feature))
    left_out = {name: verdict for name, verdict in verdicts.items() if isinstance(verdict, str)}
    if not features:
        reasons = "".join(f"\n{quoted(name)}: {why}" for name, why in list(left_out.items())[:10])
        raise InputError(f"{header.source} has no usable feature.{reasons}")
    if left_out:
        values = values[[name not in left_out for name in names]]
    return Selection(features, values, left_out | dict.fromkeys(excluded, "excluded"))


def _leaks(
    verdicts: dict[str, Verdict], values: Array, asked: set[str], outcome: Outcome
) -> dict[str, str]:
    kept = {at: v for at, v in enumerate(verdicts.values()) if isinstance(v, Feature)}
    copies = leaks.copies_of_outcome(values, outcome)
    found = {
        feature.name: reason
        for at, feature in kept.items()
        if feature.name not in asked and not feature.missing and len(feature.levels) < 3
        if (reason := leaks.reason_in_values(feature, values[at], outcome) or copies.get(at))
    }
    # A lone feature that tells the outcome is surely meant, as in a demonstration.
    return {} if len(kept) == 1 and leaks.COPY in found.values() else found


def _judge_columns(
    table: Table, names: list[str], asked: set[str], categorical: set[str], values: Array
) -> list[Verdict]:
    """Also fills in the columns' values."""
    verdicts: list[Verdict | None] = [
        None if name in asked else leaks.reason_in_name(table, name) for name in names
    ]
    unsettled = {at: name for at, name in enumerate(names) if verdicts[at] is None}
    numeric = {at: name for at, name in unsettled.items() if name not in categorical}
    done = fill_plain_numbers(table, numeric, values)
    for at, name in unsettled.items():
        if at not in done:
            verdicts[at] = _judge(table, name, name in asked, name in categorical, values[at])
    ranges = np.isnan(values).sum(1), np.fmin.reduce(values, 1), np.fmax.reduce(values, 1)
    facts = zip(names, values, *(column.tolist() for column in ranges), strict=True)
    return [verdict or _judge_numbers(*own) for verdict, own in zip(verdicts, facts, strict=True)]


def _judge(
    table: Table, name: str, asked: bool, categorical: bool, values: Array
) -> Verdict | None:
    """Fill in a column's values. Numbers get their verdict later."""
    kind = cells.plain(table, name).type
    if not (cells.is_text(kind) or cells.is_numeric(kind) or asked):
        is_date = pa.types.is_temporal(kind) and not pa.types.is_duration(kind)
        return "dates" if is_date else f"holds {kind}"
    if not categorical:
        parsed = cells.parse_numbers(table, name)
        if parsed.strays.size == 0:
            values[:] = cells.checked(table, name, parsed)
            return None
        if cells.holds_dates(table, name):
            if asked:
                remedy = "Turn them into numbers, such as days before the start of follow-up."
                raise table.error(parsed.strays[0], name, "a feature cannot be dates", remedy)
            return "dates"
        if _is_damaged_number(table, name, parsed):
            cells.checked(table, name, parsed, "If it is a category, name it in --categorical.")
    return _judge_levels(table, name, asked, categorical, values)


def _judge_numbers(name: str, values: Array, missing: int, low: float, high: float) -> Verdict:
    if missing == values.size:
        return "empty"
    if low == high and not missing:
        return "constant"
    binary = {low, high} <= {0, 1} and not (values % 1 > 0).any()
    return Feature(name, "boolean" if binary else "number", missing, low, high)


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
) -> Verdict | None:
    found = cells.levels(table, name)
    if not asked and len(table) >= leaks.ENOUGH_TO_JUDGE and len(found.names) > 0.9 * len(table):
        return "an identifier or free text"
    limits.check(len(found.names), limits.LEVELS, f"levels in {quoted(name)}", "Use --exclude.")
    words = {cells.spelling(level) for level in found.names} - cells.MISSING_WORDS
    if not categorical and words <= {*cells.TRUTH, "0", "1"}:
        values[:] = read_booleans(table, name)
        return None
    tally = np.bincount(found.code).tolist()
    merged, counts = _commonest_spellings(found.names, tally), collections.Counter[str]()
    for level, count in zip(merged, tally, strict=True):
        counts[level] += count
    if len(counts) == 1:
        return "empty" if "" in counts else "constant"
    order = sorted(counts, key=lambda level: (-counts[level], cells.spelling(level), level))
    feature = Feature(name, "category", counts[""], 0, len(order) - 1, tuple(order))
    values[:] = np.array([feature.position(level) for level in merged])[found.code]
    return feature


def _commonest_spellings(levels: list[str], counts: list[int]) -> list[str]:
    """Male and MALE are one level. Two letters keep their case, as Aa and aa are genotypes."""
    keys = [unicodedata.normalize("NFKC", level) for level in levels]
    keys = [key if len(key) == 2 else key.casefold() for key in keys]
    chosen = {key: level for _, level, key in sorted(zip(counts, levels, keys, strict=True))}
    return [chosen[key] for key in keys]
