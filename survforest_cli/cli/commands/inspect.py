"""survforest inspect"""

from typing import TYPE_CHECKING

from survforest_cli.cli.common import ModelPath, Output, Running, session

if TYPE_CHECKING:
    from survforest_cli.model.model import Model


def inspect(model: ModelPath, *, output: Output, running: Running) -> None:
    """Show a model's summary again.

    Examples:
      survforest inspect data.sforest
      survforest inspect data.sforest --json

    The summary gives the rows, events and follow-up, each feature's type and missing count, what
    was left out and why, the settings, and out-of-bag accuracy. The whole file is checked on the
    way.
    """
    with session(running, [model], [output.output]) as workers:
        from survforest_cli.model.storage import load

        give_summary(load(model, workers), output)


def give_summary(model: "Model", output: Output, brief: bool = False) -> None:
    """Deliver a model's summary, for this command and for `fit`."""
    from survforest_cli.cli.output import destination
    from survforest_cli.present.summary import show_summary, summary_document, summary_table

    with destination(output) as out:
        table = summary_table(model)
        document = summary_document(model)
        out.deliver(table, document, lambda: show_summary(model, brief))
