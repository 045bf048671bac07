"""Count what was unusual in a scoring run."""

import logging
from typing import Any

from survforest_cli.analysis.predictions import Scored, ScoringRun
from survforest_cli.data.features import SURPRISES, Surprises, by_column, describe_surprises
from survforest_cli.errors import counted, listing, log


class RunSummary:
    def __init__(self, run: ScoringRun) -> None:
        self.run, self.surprises = run, Surprises()
        self.rows = self.skipped = 0

    def add(self, scored: Scored) -> None:
        self.rows += scored.rows
        self.skipped += scored.skipped
        self.surprises += scored.surprises

    def document(self) -> dict[str, Any]:
        columns = {kind: self._by_column(kind) for kind in SURPRISES}
        totals = {kind: sum(counts.values()) for kind, counts in columns.items()}
        return {"rows": self.rows, "skipped_empty_rows": self.skipped, **totals, "columns": columns}

    def findings(self) -> list[str]:
        return describe_surprises(self.surprises)

    def announce(self) -> None:
        """A note, or a warning if an unattended job's owner should look."""
        parts = [f"Scored {counted(self.rows, 'row')}", *self.findings()]
        if self.skipped:
            parts.append(f"{counted(self.skipped, 'empty row')} skipped")
        unanswered = self.run.given and self._by_column("empty_results")
        notable = self.skipped or unanswered or self._by_column("unseen_levels")
        log.log(logging.WARNING if notable else logging.INFO, f"{'; '.join(parts)}.")
        if lost := self._mostly_missing():
            log.warning(f"Far more values are missing than in training in {listing(lost)}.")

    def _by_column(self, kind: str) -> dict[str, int]:
        return by_column(self.surprises, kind)

    def _mostly_missing(self) -> list[str]:
        model = self.run.model
        return [
            feature.name
            for feature in model.encoding.features
            if (filled := self.surprises["filled_values", feature.name]) >= 10
            and filled / self.rows > 0.5 + feature.missing / model.training.rows / 2
        ]
