"""survforest explain"""

from survforest_cli.cli.common import (
    ModelPath,
    Output,
    PipedData,
    Plot,
    Running,
    read_if_named,
    session,
)
from survforest_cli.explain.options import BackgroundFile, ExplainOptions
from survforest_cli.io.options import Reading
from survforest_cli.survival.options import VisitsFile


def explain(
    model: ModelPath,
    data: PipedData = "-",
    *,
    options: ExplainOptions,
    background: BackgroundFile,
    output: Output,
    plot: Plot,
    visits: VisitsFile,
    reading: Reading,
    running: Running,
) -> None:
    """Say how much each feature adds to each row's risk.

    Examples:
      survforest explain trial.sforest patient.csv --at 365 --plot why.png
      survforest explain trial.sforest cohort.csv --at 365 -o contributions.parquet

    Contributions are Shapley values. With the baseline, they add up to the risk that predict gives.
    se is their sampling error. --plot draws a waterfall for one row, or a summary of the first
    rows.
    """
    inputs = [model, data, visits.visits, background.background]
    with session(running, inputs, [output.output, plot.plot]) as workers:
        from survforest_cli.cli.output import destination
        from survforest_cli.cli.streaming import stream_explanations
        from survforest_cli.explain.contributions import RowExplainer
        from survforest_cli.io.reading import open_table
        from survforest_cli.model.storage import load

        fitted = load(model, workers)
        with open_table(data, reading) as source, destination(output, plot.plot) as out:
            second = read_if_named(visits.visits, reading, workers)
            typical = read_if_named(background.background, reading, workers)
            explainer = RowExplainer(fitted, source, options, workers, second, typical)
            stream_explanations(explainer, out)
