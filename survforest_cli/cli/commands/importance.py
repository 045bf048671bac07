"""survforest importance"""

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
from survforest_cli.explain.options import ImportanceOptions
from survforest_cli.io.options import Reading
from survforest_cli.survival.options import OutcomeRoles, VisitsFile


def importance(
    model: ModelPath,
    data: Data,
    *,
    options: ImportanceOptions,
    output: Output,
    plot: Plot,
    roles: OutcomeRoles,
    visits: VisitsFile,
    reading: Reading,
    running: Running,
    cluster: Cluster,
) -> None:
    """Rank the features by how much accuracy depends on each.

    Examples:
      survforest importance data.sforest data.csv
      survforest importance data.sforest test.csv --kind negation --plot bars.png

    Importance is the fall in the scaled Brier score over the horizons when one feature is altered;
    out of bag on the training data. se is its standard error over subjects, for this fitted model.
    """
    with session(
        running, [model, data, visits.visits], [output.output, plot.plot], cluster.scheduler
    ) as workers:
        from survforest_cli.cli.output import destination
        from survforest_cli.explain.importance import rank_features
        from survforest_cli.model.storage import load
        from survforest_cli.present.importance import (
            importance_figure,
            importance_table,
            show_importance,
        )

        fitted = load(model, workers)
        with destination(output, plot.plot) as out:
            tables = read_data(data, roles, visits, reading, workers)
            result = rank_features(fitted, tables, options, workers)
            out.draw(lambda: importance_figure(result))
            out.deliver(importance_table(result), None, lambda: show_importance(result))
