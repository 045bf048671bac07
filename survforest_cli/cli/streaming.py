"""Send the batches of `predict` or `explain` on their way. One thread writes, and others score."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from survforest_cli.cli import messages
from survforest_cli.cli.job import Destination
from survforest_cli.errors import InputError, counted, log
from survforest_cli.explain.contributions import RowExplainer
from survforest_cli.io import cells
from survforest_cli.io.table import Table
from survforest_cli.io.writing import FORMULA, Sink, defused, to_json
from survforest_cli.predict.batches import Batch, TableScorer
from survforest_cli.predict.options import Checks
from survforest_cli.predict.totals import TotalsScorer
from survforest_cli.present.contributions import contributions_figure, show_contributions
from survforest_cli.present.curves import curves_figure, totals_figure
from survforest_cli.present.terminal import SHOWN_ROWS, show_table

KEPT_CONTRIBUTIONS = 100_000


def stream_predictions(
    scorer: TableScorer,
    out: Destination,
    checks: Checks,
    summary_file: contextlib.AbstractContextManager[Any],
) -> None:
    """Score the whole table. If a check fails, the old output stays as it was."""
    if out.plot and scorer.options.type == "score":
        raise InputError("--plot draws curves over time, and --type score has none.")
    counts = scorer.counts
    # Copied cells must stay as they are, so formulas in them are only counted.
    for_spreadsheet = out.form.delimited and not out.terminal
    watched = scorer.copied if for_spreadsheet else []
    formulas = sum(bool(re.match(FORMULA, name)) for name in watched)
    with _terminal_sink(scorer) if out.terminal else out.sink() as sink:

        def encode(batch: Batch) -> tuple[object, int]:
            result = batch.result
            if for_spreadsheet and scorer.options.reasons:
                result = _with_reasons_defused(result, scorer.copied)
            return sink.encode(result), _count_formulas(batch.source, watched)

        for batch, (encoded, found) in _checked_batches(scorer, encode, checks, summary_file):
            if counts.rows == len(batch.source):
                first = batch.source
            formulas += found
            if not (checks.strict and counts.surprises):
                sink.turn_to(batch.source.header.source)
                sink.write(encoded)
        out.draw(lambda: curves_figure(scorer.curves(first), scorer.model.roles.time_unit))
    messages.stop_progress()
    counts.announce(scorer.model, scorer.moments.conditional)
    if formulas:
        log.warning(
            f"{counted(formulas, 'copied cell')} would run as a formula in a spreadsheet. "
            "Import the column as text, or write Parquet."
        )


def stream_totals(
    scorer: TotalsScorer,
    out: Destination,
    checks: Checks,
    summary_file: contextlib.AbstractContextManager[Any],
) -> None:
    """Add up the whole table. Nothing is written until every check has passed."""
    for _ in _checked_batches(scorer, lambda _: None, checks, summary_file):
        pass
    table = scorer.table()
    out.draw(lambda: totals_figure(table, scorer))
    out.deliver(table, None, lambda: show_table(table, ["time"]))
    scorer.counts.announce(scorer.model, scorer.moments.conditional)


def _checked_batches(
    scorer: TableScorer,
    finish: Callable[[Batch], Any],
    checks: Checks,
    summary_file: contextlib.AbstractContextManager[Any],
) -> Iterator[tuple[Batch, Any]]:
    """After the last batch, the summary is saved, and then the checks are made."""
    counts, progress = scorer.counts, scorer.workers.progress
    with summary_file as summary:
        for done in scorer.batches(finish):
            yield done
            if progress:
                progress(f"Scored {counts.rows:,} rows", counts.rows, 0)
        if summary:
            summary.write(f"{to_json(counts.document(scorer.model), 2)}\n".encode())
    counts.enforce(scorer.model, checks)


def stream_explanations(explainer: RowExplainer, out: Destination) -> None:
    """Explain the whole table. Its first rows are kept for the terminal and the plot."""
    kept: list[pa.Table] = []
    total = 0
    unit, after = explainer.model.roles.time_unit, explainer.moments.origin
    progress = explainer.workers.progress
    nowhere = contextlib.nullcontext(Sink(lambda _: None, lambda _: None))
    with nowhere if out.terminal else out.sink() as sink:

        def encode(batch: Batch) -> object:
            return sink.encode(defused(batch.result) if out.form.delimited else batch.result)

        for batch, encoded in explainer.batches(encode):
            if total < KEPT_CONTRIBUTIONS:
                kept.append(batch.result)
            total += len(batch.result)
            sink.write(encoded)
            if progress:
                progress(f"Explained {explainer.counts.rows:,} rows", explainer.counts.rows, 0)
        first = pa.concat_tables(kept, promote_options="permissive")
        out.draw(lambda: contributions_figure(first, unit, after))
    messages.stop_progress()
    if out.terminal:
        show_contributions(first, unit, after, total)
    explainer.counts.announce(explainer.model, explainer.moments.conditional)


def _with_reasons_defused(table: pa.Table, copied: list[str]) -> pa.Table:
    """A reason is the name of a feature, which a spreadsheet might take for a formula."""
    safe = defused(table.drop_columns(copied))
    return pa.table(
        {name: (table if name in copied else safe)[name] for name in table.column_names}
    )


def _count_formulas(table: Table, names: list[str]) -> int:
    columns = (cells.plain(table, name) for name in names)
    return sum(int(cells.matching(c, FORMULA).sum()) for c in columns if cells.is_text(c.type))


@contextlib.contextmanager
def _terminal_sink(scorer: TableScorer) -> Iterator[Sink]:
    """Keeps the first rows, and shows them at the end."""
    kept: list[pa.Table] = []
    total = 0

    def keep(table: pa.Table) -> None:
        nonlocal total
        if total < SHOWN_ROWS:
            kept.append(table)
        total += len(table)

    yield Sink(lambda table: table, keep)
    messages.stop_progress()
    times = scorer.outputs.names if scorer.outputs.output.is_time else []
    as_typed = [*scorer.copied, scorer.time, *times]
    show_table(pa.concat_tables(kept, promote_options="permissive"), as_typed, total)
