"""survforest predict"""

from survforest_cli.cli.common import (
    ModelPath,
    Output,
    PipedData,
    Plot,
    Running,
    read_if_named,
    session,
)
from survforest_cli.io.options import Reading
from survforest_cli.options import option, option_group
from survforest_cli.predict.options import Checks, PredictOptions
from survforest_cli.survival.options import VisitsFile


@option_group
class Monitoring(Checks):
    """Monitoring"""

    summary: str | None = option(
        None, "Save the run's counts and drift as JSON, even if a check fails.", "FILE"
    )


def predict(
    model: ModelPath,
    data: PipedData = "-",
    *,
    options: PredictOptions,
    output: Output,
    plot: Plot,
    monitoring: Monitoring,
    visits: VisitsFile,
    reading: Reading,
    running: Running,
) -> None:
    """Predict for each row of a table, in order.

    Examples:
      survforest predict data.sforest new.csv --at 365,730
      survforest predict data.sforest new.csv --type median --keep site
      survforest predict churn.sforest customers.csv --as-of today --at 30 --extrapolate
      zcat today.csv.gz | survforest predict churn.sforest --given tenure --at 3

    Columns are matched by name, and the outcome is not needed. DATA defaults to standard input.
    CSV and Parquet stream through in constant memory. Other formats, a table of visits, and the
    data of --oob are held whole. --plot draws the curves of the first rows.
    """
    with session(
        running, [model, data, visits.visits], [output.output, plot.plot, monitoring.summary]
    ) as workers:
        from survforest_cli.cli.output import destination
        from survforest_cli.cli.streaming import stream_predictions
        from survforest_cli.io.reading import open_table
        from survforest_cli.model.storage import load
        from survforest_cli.predict.batches import TableScorer
        from survforest_cli.predict.monitoring import limits_drift

        fitted = load(model, workers)
        with open_table(data, reading) as source, destination(output, plot.plot) as out:
            watch = limits_drift(fitted, monitoring) or bool(monitoring.summary)
            second = read_if_named(visits.visits, reading, workers)
            scorer = TableScorer(fitted, source, options, workers, second, watch)
            stream_predictions(scorer, out, monitoring, monitoring.summary)
