"""The one rule for a column that looks wrong: leave it out, ask about it, or say nothing.

It is left out if the evidence has no honest reading. If the evidence is strong but has one, only
the user knows, so the command stops and asks about all such columns at once.
"""

import collections
import shlex
from collections.abc import Iterable

from survforest_cli.errors import InputError, listing, log, printable
from survforest_cli.features.keys import REPEATS, find_repeats
from survforest_cli.features.kinds import ENOUGH_TO_JUDGE, UNVARYING, FoundFeatures, select_features
from survforest_cli.features.leaks import Finding, find_copies, find_leaks
from survforest_cli.features.options import FeatureRoles
from survforest_cli.parallel import Workers
from survforest_cli.survival.history import History, Rows

MOST_REASONS = 20  # that a question spells out; its remedies still name every column


def screened(
    history: History, entry: Rows, first: FoundFeatures, choice: FeatureRoles, workers: Workers
) -> tuple[FoundFeatures, FoundFeatures]:
    """The features on `entry` and as they last stood, without leaks. Raises any question."""
    findings, last = dict[str, Finding](), first
    if _is_open(first, entry):
        origin = history.calendar.origin if history.calendar else None
        findings = find_leaks(first.features, first.values, entry.outcome, origin)
    if not (history.roles.id or choice.features):
        findings |= find_repeats(entry.table, first, entry.outcome, findings)
    if history.visits:
        end = history.at_end()
        last = select_features(end.table, choice, history.roles.columns, end.outcome, workers)
        # A column that is empty or constant on entry may yet change.
        last = last.without({n: why for n, why in first.left_out.items() if why not in UNVARYING})
        if _is_open(last, end):
            findings |= find_copies(last.features, last.values, end.outcome, bool(history.spans))
    findings = {name: own for name, own in findings.items() if name not in first.trusted}
    if doubts := {name: own.evidence for name, own in findings.items() if not own.certain}:
        raise _question(history.table.header.source, doubts)
    leaks = {name: own.evidence for name, own in findings.items()}
    for evidence, names in _by_evidence(leaks).items():
        log.warning(f"Left out {listing(names)}: {evidence}. To keep a column, use --trust.")
    return first.without(leaks), last.without(leaks)


def _is_open(found: FoundFeatures, rows: Rows) -> bool:
    """Whether there is anything to judge. A feature is surely meant if it is the only one."""
    names = {feature.name for feature in found.features}
    enough = (rows.outcome.time > 0).sum() >= ENOUGH_TO_JUDGE
    return bool(enough and len(names) > 1 and names - found.trusted)


def _by_evidence(columns: dict[str, str]) -> dict[str, list[str]]:
    grouped = collections.defaultdict(list)
    for name, evidence in columns.items():
        grouped[evidence].append(name)
    return grouped


def _question(source: str, doubts: dict[str, str]) -> InputError:
    reasons = [f"  {listing(names)}: {why}." for why, names in _by_evidence(doubts).items()]
    if len(reasons) > MOST_REASONS:
        reasons[MOST_REASONS:] = ["  ..."]
    lines = [f"{source} has columns that may give the outcome away.", *reasons]
    if keys := [name for name, why in doubts.items() if why == REPEATS]:
        lines += ["If those rows are one subject, who should count once, add:"]
        lines += [f"  --id {_to_paste(keys)}", "The answers below make each row a subject."]
    lines += ["Exclude what was recorded after follow-up began, and trust what was known by then:"]
    lines += [f"  --exclude {_to_paste(doubts)}", f"  --trust {_to_paste(doubts)}"]
    return InputError("\n".join(lines))


def _to_paste(names: Iterable[str]) -> str:
    return printable(shlex.quote(",".join(names)))
