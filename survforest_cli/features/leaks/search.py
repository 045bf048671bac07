"""Find the columns that give the outcome away, by their values.

A leak was recorded at or after the end of follow-up, so it will not exist when a prediction is
needed. It makes a model look far better than it is.
"""

from survforest_cli.errors import listing, log
from survforest_cli.features.kinds import Selection
from survforest_cli.features.leaks.event import event_leaks
from survforest_cli.features.leaks.finding import ENOUGH_TO_JUDGE, Finding
from survforest_cli.features.leaks.time import time_copies, time_leaks
from survforest_cli.survival.outcome import Outcome


def without_leaks(found: Selection, outcome: Outcome, warn: bool = True) -> Selection:
    """Leave out the certain leaks among the values on entry, and `warn` of the doubtful."""
    if not _can_judge(found, outcome):
        return found
    given = found.features, found.values, outcome
    findings = [*event_leaks(*given), *time_leaks(*given)]
    return _without(found, [finding for finding in findings if warn or finding.certain])


def without_copies(found: Selection, outcome: Outcome, spans: bool) -> Selection:
    """The same for the last values, which rightly foretell much. So only outright copies count.

    A count of visits rightly grows with the time, but a span must not know when it will end.
    """
    if not _can_judge(found, outcome):
        return found
    given = found.features, found.values, outcome
    findings = [finding for finding in event_leaks(*given, at_end=True) if finding.certain]
    if spans:
        findings += time_copies(*given)
    return _without(found, findings)


def _can_judge(found: Selection, outcome: Outcome) -> bool:
    """A feature that tells the outcome is surely meant if it is listed, or is the only one."""
    return len(outcome) >= ENOUGH_TO_JUDGE and len(found.features) > 1 and not found.named


def _without(found: Selection, findings: list[Finding]) -> Selection:
    """Each feature is judged by its strongest finding, and those with the same share a warning."""
    strongest: dict[str, tuple[str, bool]] = {}
    for at, evidence, certain in sorted(findings, key=lambda own: (not own.certain, own.feature)):
        strongest.setdefault(found.features[at].name, (evidence, certain))
    for evidence, certain in dict.fromkeys(strongest.values()):
        names = listing(name for name, own in strongest.items() if own == (evidence, certain))
        if certain:
            log.warning(f"Left out {names}: {evidence}. --features brings it back.")
        else:
            log.warning(
                f"Column {names} may give the outcome away: {evidence}. If it was "
                "recorded after follow-up began, use --exclude. If not, list it in --features."
            )
    return found.without({name: why for name, (why, certain) in strongest.items() if certain})
