"""survforest recalibrate"""

from survforest_cli.cli.common import (
    Data,
    ModelPath,
    Output,
    Running,
    check_model_path,
    output_option,
    read_data,
    session,
)
from survforest_cli.errors import InputError, log
from survforest_cli.evaluate.options import RecalibrateOptions
from survforest_cli.io.atomic import replacing
from survforest_cli.io.options import Reading
from survforest_cli.options import option, option_group
from survforest_cli.survival.options import OutcomeRoles, VisitsFile


@option_group
class NewModel:
    """Output"""

    output: str | None = output_option("The new model file. It must be given.", "NEW")
    json: bool = option(False, "Say what changed as one JSON document.")


def recalibrate(
    model: ModelPath,
    data: Data,
    *,
    output: NewModel,
    options: RecalibrateOptions,
    roles: OutcomeRoles,
    visits: VisitsFile,
    reading: Reading,
    running: Running,
) -> None:
    """Fit a model's baseline and slope to a new population, and save it as a new model.

    Examples:
      survforest recalibrate trial.sforest other_site.csv -o local.sforest
      survforest evaluate local.sforest other_site.csv --folds 10

    The trees are left as they are. The new model remembers these rows, so evaluate will not take
    them for a test sample; with --folds, it judges the recalibration fairly.
    """
    path = output.output
    if not path:
        raise InputError("Name the new model's file, as in: -o local.sforest")
    check_model_path(path)
    with session(running, [model, data, visits.visits], [path]) as workers:
        from survforest_cli.cli.output import destination
        from survforest_cli.evaluate.recalibration import recalibrate_model
        from survforest_cli.model.storage import load, save
        from survforest_cli.present.recalibration import change_document, change_table, show_change

        old = load(model, workers)
        with replacing(path) as file:
            tables = read_data(data, roles, visits, reading, workers)
            change = recalibrate_model(old, tables, options, workers)
            save(change.model, file, workers)
    with destination(Output(json=output.json)) as out:
        out.deliver(change_table(change), change_document(change), lambda: show_change(change))
    log.info(f"Saved {path}")
