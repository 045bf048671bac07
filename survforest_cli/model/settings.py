"""What the user asked for. None leaves a choice to the method's defaults, or to tuning."""

from dataclasses import dataclass

from survforest_cli import limits
from survforest_cli.errors import InputError
from survforest_cli.options import declared, flag, option, validate

SEED = 2019
LOGRANK = ("oblique", "orsf", "orsf-cv", "rsf")
CONTINUOUS = (*LOGRANK, "cif")
FORESTS = (*CONTINUOUS, "discrete")
METHODS = (*FORESTS, "cox")
MANY = 10**9
TREES, OWN = "Trees (defaults depend on the method)", "Particular methods"


@dataclass(frozen=True)
class Settings:
    """Model"""

    method: str = option("oblique", "The kind of model.", choices=METHODS)
    trees: int | None = option(
        None, "The number of trees. Default: 500.", "N", low=1, high=limits.TREES, methods=FORESTS
    )
    tune: bool = option(
        True,
        "Choose the settings that were left open, and recalibrate, by out-of-bag error.",
        methods=("oblique", "discrete"),
    )
    seed: int = option(SEED, "The same seed gives the same result.", "N", low=0, high=2**63 - 1)
    mtry: int | None = option(
        None,
        "Columns drawn for each split.",
        "N",
        low=1,
        high=MANY,
        methods=FORESTS,
        panel=TREES,
    )
    min_leaf: int | None = option(
        None,
        "The fewest rows, or person-periods, in a leaf.",
        "N",
        low=1,
        high=MANY,
        methods=FORESTS,
        panel=TREES,
    )
    min_split: int | None = option(
        None,
        "The fewest rows, or person-periods, in a node that is split.",
        "N",
        low=2,
        high=MANY,
        methods=FORESTS,
        panel=TREES,
    )
    min_leaf_events: int | None = option(
        None,
        "The fewest events in a leaf.",
        "N",
        low=0,
        high=MANY,
        methods=LOGRANK,
        panel=TREES,
    )
    min_split_events: int | None = option(
        None,
        "The fewest events in a node that is split.",
        "N",
        low=1,
        high=MANY,
        methods=LOGRANK,
        panel=TREES,
    )
    max_depth: int | None = option(
        None,
        "The most splits above a leaf. 0 gives one curve.",
        "N",
        low=0,
        high=1000,
        methods=FORESTS,
        panel=TREES,
    )
    cuts: int | None = option(
        None,
        "Random cuts tried along each direction. For rsf and discrete, 0 tries them all.",
        "N",
        low=0,
        high=1024,
        methods=(*LOGRANK, "discrete"),
        panel=TREES,
    )
    min_statistic: float | None = option(
        None,
        "The log-rank chi-square that a split must exceed.",
        "X",
        low=0,
        methods=LOGRANK,
        panel=TREES,
    )
    tries: int | None = option(
        None,
        "Directions tried before a node gives up.",
        "N",
        low=1,
        high=100,
        methods=("oblique",),
        panel=OWN,
    )
    step: str | None = option(
        None,
        "Whether the Cox scoring step allows for correlation between columns.",
        choices=("diagonal", "full"),
        methods=("oblique",),
        panel=OWN,
    )
    shrinkage: float | None = option(
        None,
        "The chi-square at which a column's slope in a split is halved.",
        "X",
        low=0,
        high=1000,
        methods=("oblique",),
        panel=OWN,
    )
    early_share: float | None = option(
        None,
        "The share of nodes that are split on their earlier events only.",
        "X",
        low=0,
        high=1,
        methods=("oblique",),
        panel=OWN,
    )
    alpha: float | None = option(
        None,
        "The elastic net's mix, from ridge (0) to lasso (1).",
        "X",
        low=0,
        high=1,
        methods=("orsf", "orsf-cv", "cox"),
        panel=OWN,
    )
    gamma: float | None = option(
        None,
        "The penalty on each further term of a split.",
        "X",
        low=0,
        methods=("orsf", "orsf-cv"),
        panel=OWN,
    )
    significance: float | None = option(
        None,
        "The p-value that a split must beat.",
        "P",
        low=1e-300,
        high=1,
        methods=("cif",),
        panel=OWN,
    )
    aggregate: str | None = option(
        None,
        "How trees are combined: mean survival, mean cumulative hazard, pooled counts, or "
        "counts pooled with equal weight for each tree.",
        choices=("survival", "cumhaz", "pooled", "weighted"),
        methods=CONTINUOUS,
        panel=TREES,
    )
    sampling: str | None = option(
        None,
        "Draw each tree's sample without or with replacement.",
        choices=("subsample", "bootstrap"),
        methods=FORESTS,
        panel=TREES,
    )
    sample_fraction: float | None = option(
        None,
        "The size of each tree's sample.",
        "X",
        low=1e-6,
        high=1,
        methods=FORESTS,
        panel=TREES,
    )
    time_points: int | None = option(
        None,
        "The most distinct event times that are kept. Default: 1000.",
        "N",
        low=2,
        high=limits.TIME_POINTS,
        methods=(*CONTINUOUS, "cox"),
        panel=TREES,
    )
    split: str | None = option(
        None,
        "The split criterion.",
        choices=("hellinger", "gini"),
        methods=("discrete",),
        panel=OWN,
    )
    resample: str | None = option(
        None,
        "Resample whole subjects, or person-periods one by one.",
        choices=("subjects", "periods"),
        methods=("discrete",),
        panel=OWN,
    )
    intervals: str | None = option(
        None,
        "Group times into periods: a count (12), a width (width=30) or edges (30,90,180).",
        "SPEC",
        methods=("discrete",),
        panel=OWN,
    )

    def __post_init__(self) -> None:
        validate(self)
        for field, rules in declared(self):
            given = getattr(self, field.name) != field.default
            if given and rules.methods and self.method not in rules.methods:
                name = "--no-tune" if field.name == "tune" else flag(field.name)
                raise InputError(
                    f"{name} does not apply to --method {self.method}, "
                    f"only to {', '.join(rules.methods)}."
                )
        if self.cuts == 0 and self.method not in ("rsf", "discrete"):
            raise InputError(f"--cuts must be at least 1 for --method {self.method}.")
