"""survforest pdp"""

from survforest_cli.cli.common import (
    Cluster,
    Data,
    ModelPath,
    Output,
    Plot,
    Running,
    read_data,
    session,
)
from survforest_cli.explain.options import DependenceOptions
from survforest_cli.io.options import Reading
from survforest_cli.survival.options import OutcomeRoles, VisitsFile


def pdp(
    model: ModelPath,
    data: Data,
    *,
    options: DependenceOptions,
    output: Output,
    plot: Plot,
    visits: VisitsFile,
    reading: Reading,
    running: Running,
    cluster: Cluster,
) -> None:
    """Show how predicted risk depends on a feature.

    Examples:
      survforest pdp data.sforest data.csv --feature age --plot age.png
      survforest pdp data.sforest data.csv --feature age --by stage
      survforest pdp data.sforest data.csv --feature age --values 50,60,70 --ice

    Every row is given each value in turn, and keeps its other features. p25, p50 and p75 are
    percentiles over the rows, not confidence intervals.
    """
    with session(
        running, [model, data, visits.visits], [output.output, plot.plot], cluster.scheduler
    ) as workers:
        from survforest_cli.cli.output import destination
        from survforest_cli.explain.dependence import dependence
        from survforest_cli.model.storage import load
        from survforest_cli.present.dependence import dependence_figure, dependence_table
        from survforest_cli.present.terminal import show_table

        fitted = load(model, workers)
        with destination(output, plot.plot) as out:
            tables = read_data(data, OutcomeRoles(), visits, reading, workers)
            results = dependence(fitted, tables, options, workers)
            out.draw(lambda: dependence_figure(results, fitted.roles.time_unit))
            table = dependence_table(results, options.ice)
            as_typed = ("value", "by_value", "time")
            out.deliver(table, None, lambda: show_table(table, as_typed))
