"""The options of `fit` that shape the model, as the user gave them.

None leaves a choice to the method's defaults, or to tuning. `table.py` says which method takes
which option.
"""

import re
from typing import Any

from survforest_cli import limits
from survforest_cli.errors import InputError
from survforest_cli.methods.table import METHODS
from survforest_cli.options import flag, option, option_group
from survforest_cli.survival.options import INTERVAL_FORMS

TREES, OWN = "Trees (defaults depend on the method)", "Particular methods"


def seed_option() -> Any:
    """--seed, for every command that draws random numbers."""
    return option(2019, "The same seed gives the same result.", "N", low=0, high=2**63 - 1)


def _count(help: str, low: int, high: int = 10**9, panel: str | None = TREES) -> Any:
    return option(None, help, "N", low=low, high=high, panel=panel)


def _number(help: str, panel: str = OWN, low: float = 0, **rules: Any) -> Any:
    return option(None, help, "X", low=low, panel=panel, **rules)


def _choice(help: str, choices: str, panel: str = OWN) -> Any:
    return option(None, help, choices=tuple(choices.split()), panel=panel)


@option_group
class Settings:
    """Model"""

    method: str = option(
        None,
        "The kind of model. Default: oblique, or boosted with --increasing or --decreasing.",
        choices=tuple(METHODS),
    )
    increasing: tuple[str, ...] = option(
        (), "For every row and horizon, the risk never falls as these rise.", "COL,..."
    )
    decreasing: tuple[str, ...] = option(
        (), "For every row and horizon, the risk never rises as these rise.", "COL,..."
    )
    trees: int | None = _count(
        "The number of trees. Default: 500, or fewer if tuned on over 4,000 rows.",
        1,
        limits.TREES,
        None,
    )
    tune: bool = option(True, "Tune the open settings, recalibrate and add a boosted correction.")
    seed: int = seed_option()
    select: str | None = option(
        None, "Keep K features, or with auto the fewest that lose no accuracy that matters.", "K"
    )
    replicates: int | None = _count(
        "Also keep N small refits on parts of the subjects, for predict --stability.", 4, 200, None
    )
    mtry: int | None = _count("Columns drawn for each split.", 1)
    min_leaf: int | None = _count("The fewest rows, or person-periods, in a leaf.", 1)
    min_split: int | None = _count(
        "The fewest rows, or person-periods, in a node that is split.", 2
    )
    min_leaf_events: int | None = _count("The fewest events in a leaf.", 0)
    min_split_events: int | None = _count("The fewest events in a node that is split.", 1)
    max_depth: int | None = _count("The most splits above a leaf. 0 gives one curve.", 0, 1000)
    cuts: int | None = _count(
        "Random cuts tried along each direction. For rsf and discrete, 0 tries them all.", 0, 1024
    )
    min_statistic: float | None = _number(
        "The log-rank chi-square that a split must exceed.", TREES
    )
    tries: int | None = _count("Directions tried before a node gives up.", 1, 100, OWN)
    step: str | None = _choice(
        "Whether the Cox scoring step allows for correlation between columns.", "diagonal full"
    )
    shrinkage: float | None = _number(
        "The chi-square at which a column's slope in a split is halved.", high=1000
    )
    early_share: float | None = _number(
        "The share of nodes that are split on their earlier events only.", high=1
    )
    alpha: float | None = _number("The elastic net's mix, from ridge (0) to lasso (1).", high=1)
    knots: int | None = _count("Fit numbers as restricted cubic splines with N knots.", 3, 7, OWN)
    penalty: float | None = _number(
        "The elastic net's lambda; 0 is an ordinary Cox model. Default: cross-validated."
    )
    gamma: float | None = _number("The penalty on each further term of a split.")
    significance: float | None = _number("The p-value that a split must beat.", low=1e-300, high=1)
    aggregate: str | None = _choice(
        "How trees are combined: mean survival, mean cumulative hazard, pooled counts, or "
        "counts pooled with equal weight for each tree.",
        "survival cumhaz pooled weighted",
        TREES,
    )
    sampling: str | None = _choice(
        "Draw each tree's sample without or with replacement.", "subsample bootstrap", TREES
    )
    sample_fraction: float | None = _number("The size of each tree's sample.", TREES, 1e-6, high=1)
    time_points: int | None = _count(
        "The most distinct event times that are kept. Default: 1000.", 2, limits.TIME_POINTS
    )
    split: str | None = _choice("The split criterion.", "hellinger gini")
    resample: str | None = _choice(
        "Resample whole subjects, or person-periods one by one.", "subjects periods"
    )
    intervals: str | None = option(
        None, f"Group times into periods: {INTERVAL_FORMS}.", "SPEC", panel=OWN
    )

    def __post_init__(self) -> None:
        if self.method is None:
            object.__setattr__(self, "method", "boosted" if self.monotone else "oblique")
        if self.select is not None and not re.fullmatch(r"auto|[1-9]\d*", self.select):
            raise InputError(f"--select takes a number of features, or auto, not {self.select!r}.")
        for name in self.given():
            if not self.applies(name):
                raise InputError(
                    f"{flag('no_tune' if name == 'tune' else name)} does not apply to --method "
                    f"{self.method}, only to {', '.join(self.methods_taking(name))}."
                )

    @property
    def monotone(self) -> bool:
        """Whether the risk must go one way with some feature."""
        return bool(self.increasing or self.decreasing)

    @property
    def boosts(self) -> bool:
        """Whether the model may have a booster, and so is ours and not a paper's."""
        as_published = not self.tune or (self.method == "discrete" and self.min_split)
        return self.method == "boosted" or (self.applies("tune") and not as_published)

    @property
    def thins(self) -> bool:
        """Whether the rows that a rare event leaves idle may be dropped."""
        return self.boosts and not self.sample_fraction

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        return {k: value for k, value in vars(self).items() if value != getattr(Settings, k)}

    def applies(self, name: str) -> bool:
        """Whether the chosen method takes this option."""
        takers = self.methods_taking(name)
        return self.method in takers or not takers

    @staticmethod
    def methods_taking(name: str) -> tuple[str, ...]:
        """The methods that list this option. One that none lists, such as --seed, is for all."""
        return tuple(method for method, entry in METHODS.items() if name in entry.options.split())
