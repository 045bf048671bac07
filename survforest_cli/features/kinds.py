"""Decide which columns are features, and of what kind."""

import collections
import re
import unicodedata
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from survforest_cli import limits
from survforest_cli.errors import InputError, listing, log, quoted
from survforest_cli.features.options import FeatureRoles
from survforest_cli.features.values import Feature, column_parts, count_by_column, read_booleans
from survforest_cli.io import cells
from survforest_cli.io.table import Table, counting_order
from survforest_cli.kernels.types import Array
from survforest_cli.parallel import Workers
from survforest_cli.survival.outcome import Outcome

NUMBER_WITH_UNIT = r"^[$€£¥<>~(]? ?[+-]?\d[\d., '’\x{a0}\x{202f}]*\)? ?([%€$-]|[a-zµ/]{1,6})?$"  # noqa: RUF001
UNIT_SAMPLE, UNIT_SHARE = 10_000, 0.95  # of stray cells; so many like $5 or 70 kg are numbers
DISTINCT_SHARE = 0.9  # of the rows; text with more distinct values is not a category
ROW_NAME = re.compile(r"\(unnamed \d+\)|unnamed: \d+|\.\.\.\d+|__index_level_\d+__|rownames?", re.I)
ID_NAME = re.compile(
    r"(?i:(.*[_. ])?id|(p|pat|patient|subj|u?subj|subject)id|row|index)|.*[a-z]I[Dd]"
)
SUBJECT_NAME = re.compile(r"(?i)(p|pat|patient|subj|subject|person|customer|user)?[_. ]?id")
CENSORING_NAMES = {"cens", "censor", "censored", "censoring", "cnsr", "is_censored"}
ENOUGH_TO_JUDGE = 20  # with fewer rows, an honest feature can look like anything
FEW_VALUES = 12  # up to this many, a column can be a set of levels, and cannot be an identifier
# The reasons for leaving out a column that might yet name the subjects.
IDENTIFIERS = NAMED_ID, FREE_TEXT, EXCLUDED = (
    "an identifier",
    "an identifier or free text",
    "excluded",
)
UNVARYING = ("empty", "constant")

Verdict = Feature | str  # a feature, or the reason why the column is left out


class FoundFeatures(NamedTuple):
    """The features that were found in a table, and the columns that were left out."""

    features: tuple[Feature, ...]
    values: Array  # (features, rows)
    left_out: dict[str, str]  # the reason for each
    asked: set[str]  # the columns that the user has named
    trusted: set[str]  # the columns that the user vouches for, in --trust or --features

    def without(self, reasons: dict[str, str]) -> "FoundFeatures":
        """The selection with these features left out too, each for its reason."""
        kept = [feature.name not in reasons for feature in self.features]
        return self._replace(
            features=tuple(f for f in self.features if f.name not in reasons),
            values=self.values[kept] if reasons else self.values,
            left_out=self.left_out | reasons,
        )


def select_features(
    table: Table, roles: FeatureRoles, reserved: Collection[str], outcome: Outcome, workers: Workers
) -> FoundFeatures:
    """Read each column as a feature, or leave it out. `reserved` are the outcome's columns."""
    header = table.header
    named = header.find_all(roles.features, "--features")
    excluded = header.find_all(roles.exclude, "--exclude")
    trusted = set(header.find_all(roles.trust, "--trust"))
    categorical = set(header.find_all(roles.categorical, "--categorical"))
    if clash := [name for name in (*named, *trusted, *categorical) if name in reserved]:
        raise InputError(f"{listing(clash)} cannot be a feature: it has another role.")
    chosen = set(named or header.names) - set(excluded) - set(reserved)
    # Random draws pick features by position, so the order must not come from the file.
    names = sorted(chosen, key=lambda name: (counting_order(name.casefold()), name))
    values = np.zeros((len(names), len(table)))
    asked = {*named, *trusted, *categorical}

    verdicts = _judge_columns(table, names, asked, categorical, values, workers)
    for at, verdict in enumerate(verdicts):
        if isinstance(verdict, str) or verdict.name in asked:
            continue
        if _is_row_number(verdict, values[at], outcome.time):
            verdicts[at] = "a row number or identifier"
    features = tuple(verdict for verdict in verdicts if isinstance(verdict, Feature))
    left_out = {name: v for name, v in zip(names, verdicts, strict=True) if isinstance(v, str)}
    if left_out:
        values = values[[name not in left_out for name in names]]
    left_out |= dict.fromkeys(excluded, EXCLUDED)
    return FoundFeatures(features, values, left_out, asked, {*named, *trusted})


def _judge_columns(
    table: Table,
    names: list[str],
    asked: set[str],
    categorical: set[str],
    values: Array,
    workers: Workers,
) -> list[Verdict]:
    """Also fills in the columns' values."""
    verdicts: list[Verdict | None] = [
        None if name in asked else _reason_in_name(table, name) for name in names
    ]
    unsettled = {at: name for at, name in enumerate(names) if verdicts[at] is None}
    numeric = {at: name for at, name in unsettled.items() if name not in categorical}
    done = cells.fill_plain_numbers(table, numeric, values, cells.ZERO_WORDS)

    def judge(part: slice) -> list[Verdict]:
        for at, name in enumerate(names[part], part.start):
            if at in unsettled and at not in done:
                verdicts[at] = _judge(table, name, name in asked, name in categorical, values[at])
        own = values[part]
        ranges = count_by_column(np.isnan(own)), np.fmin.reduce(own, 1), np.fmax.reduce(own, 1)
        facts = zip(names[part], own, *(column.tolist() for column in ranges), strict=True)
        return [v or _judge_numbers(*fact) for v, fact in zip(verdicts[part], facts, strict=True)]

    return [v for part in workers.each(judge, column_parts(*values.shape)) for v in part]


def _judge(
    table: Table, name: str, asked: bool, categorical: bool, values: Array
) -> Verdict | None:
    """Fill in a column's values. Numbers get their verdict later."""
    kind = cells.plain(table, name).type
    if not (cells.is_text(kind) or cells.is_numeric(kind) or asked):
        is_date = pa.types.is_temporal(kind) and not pa.types.is_duration(kind)
        return "dates" if is_date else f"holds {kind}"
    if categorical or _is_labelled_category(table, name):
        return _judge_levels(table, name, asked, categorical, values)
    parsed = cells.parse_numbers(table, name)
    if parsed.strays.size == 0:
        if _is_declared_category(table, name, parsed) or _none_may_be_zero(table, name, parsed):
            return _judge_levels(table, name, asked, True, values)
        values[:] = cells.checked(table, name, parsed)
        return None
    if cells.holds_dates(table, name):
        if asked:
            remedy = "Turn them into numbers, such as days before the start of follow-up."
            raise table.error(parsed.strays[0], name, "a feature cannot be dates", remedy)
        return "dates"
    if _is_damaged_number(table, name, parsed):
        cells.checked(table, name, parsed, "If it is a category, name it in --categorical.")
    return _judge_levels(table, name, asked, False, values)


def _is_labelled_category(table: Table, name: str) -> bool:
    """Whether most of a column's values have labels. An age with 99 for "unknown" is a number."""
    if not (labels := table.header.labels.get(name)):
        return False
    column = table.column(name)
    spelled = cells.spelled_codes(column.unique().drop_null())
    present = {code: text for code, text in spelled if text not in table.header.na}
    labelled = [f"{text} = {labels[code]}" for code, text in present.items() if code in labels]
    if 2 * len(labelled) > len(present) or cells.is_text(column.type):
        return True
    if labelled:
        log.warning(
            f"Column {quoted(name)} is read as numbers, though it has the labels "
            f"{listing(labelled)}. If a code means missing, name it in --na."
        )
    return False


def _is_declared_category(table: Table, name: str, parsed: cells.Parsed) -> bool:
    """A pandas Categorical or an R factor is a category, even if its levels are numbers."""
    declared = pa.types.is_dictionary(table.column(name).type)
    return declared and np.unique(parsed.numbers[~np.isnan(parsed.numbers)]).size > 2


def _none_may_be_zero(table: Table, name: str, parsed: cells.Parsed) -> bool:
    """Whether a column of a few counts has "none" but no 0, and so is best read as levels.

    "None" could be 0 or missing, and a level is right either way. If the column has many
    different counts from 1 up, this raises instead.
    """
    absent, present = np.isnan(parsed.numbers), parsed.numbers[~np.isnan(parsed.numbers)]
    if not (absent.any() and present.size and present.min() > 0) or (present % 1).any():
        return False
    words = sorted(cells.ZERO_WORDS - {word.casefold() for word in table.header.na})
    none = cells.matching(cells.as_text(table, name), f"^({'|'.join(words)})$") & bool(words)
    few = np.unique(present).size <= FEW_VALUES
    if none.any() and not few and present.min() == 1:
        word = table.column(name)[int(none.argmax())].as_py().strip()
        remedy = f"Write 0 if it is a count, or add --na {word} if it is missing."
        raise table.error(none.argmax(), name, f"{quoted(word)} could be 0 or missing", remedy)
    return bool(none.any()) and few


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
    if good.size >= strays and (
        np.unique(good).size > FEW_VALUES or strays <= max(1, good.size // 100)
    ):
        return True
    text = cells.as_text(table, name).take(parsed.strays[:UNIT_SAMPLE]).unique()
    return len(text) > FEW_VALUES and cells.matching(text, NUMBER_WITH_UNIT).mean() > UNIT_SHARE


def _judge_levels(
    table: Table, name: str, asked: bool, categorical: bool, values: Array
) -> Verdict | None:
    found = cells.levels(table, name)
    mostly_distinct = len(found.names) > DISTINCT_SHARE * len(table)
    if mostly_distinct and len(table) >= ENOUGH_TO_JUDGE and not asked:
        return FREE_TEXT
    limits.check(len(found.names), limits.LEVELS, f"levels in {quoted(name)}", "Use --exclude.")
    if not categorical and cells.is_boolean(found.names):
        values[:] = read_booleans(table, name)
        return None
    sizes = np.bincount(found.code).tolist()
    merged, counts = _commonest_spellings(found.names, sizes), collections.Counter[str]()
    for level, count in zip(merged, sizes, strict=True):
        counts[level] += count
    if len(counts) == 1:
        return "empty" if "" in counts else "constant"
    order = sorted(counts, key=lambda level: (-counts[level], cells.spelling(level), level))
    codes = {cells.spelling(str(k)): v for k, v in table.header.labels.get(name, {}).items()}
    feature = Feature(name, "category", counts[""], 0, len(order) - 1, tuple(order), codes or None)
    values[:] = np.array([feature.position(level) for level in merged])[found.code]
    return feature


def _commonest_spellings(levels: list[str], counts: list[int]) -> list[str]:
    """Male and MALE are one level. Two letters keep their case, as Aa and aa are genotypes."""
    keys = [unicodedata.normalize("NFKC", level) for level in levels]
    keys = [key if len(key) == 2 else key.casefold() for key in keys]
    chosen = {key: level for _, level, key in sorted(zip(counts, levels, keys, strict=True))}
    return [chosen[key] for key in keys]


def _reason_in_name(table: Table, name: str) -> str | None:
    """Why a column's name rules it out, if it does. An ID must also have many values."""
    if ROW_NAME.fullmatch(name):
        return "row names or no name"
    if SUBJECT_NAME.fullmatch(name) and cells.is_plain(table.column(name).type):
        enough = min(FEW_VALUES, len(table) / 2)
        return NAMED_ID if len(cells.levels(table, name).names) > enough else None
    if name.casefold() in CENSORING_NAMES:
        return "part of the outcome"
    return None


def _is_row_number(feature: Feature, values: Array, time: Array) -> bool:
    """Whether whole numbers only count or label the rows. In a sorted file they tell the time."""
    if feature.kind != "number" or feature.missing or values.size < ENOUGH_TO_JUDGE:
        return False
    span = feature.high - feature.low
    if span < values.size - 1 or span % 1 or (values % 1).any():
        return False
    steps = np.diff(time[np.argsort(values)])
    follows_time = (steps >= 0).all() or (steps <= 0).all()
    suspect = span == values.size - 1 or follows_time or ID_NAME.fullmatch(feature.name)
    return bool(suspect) and np.unique(values).size == values.size
