"""Times in words, with their unit if the model knows it."""


def time_text(time: float, unit: str | None, named: bool = False) -> str:
    """Such as "5 years". With no unit it is "5", or "time 5" if it must be `named`."""
    if unit:
        return f"{time:.6g} {unit.removesuffix('s') if time == 1 else unit}"
    return f"time {time:.6g}" if named else f"{time:.6g}"


def time_axis(unit: str | None, after: str | None = None) -> str:
    """The label of an axis of time, perhaps counted `after` something."""
    return "Time" + (f" after {after}" if after else "") + (f" ({unit})" if unit else "")


def deadline(horizon: float, unit: str | None, after: str | None) -> str:
    """Such as "by 5 years", or "by 30 days after 2026-06-30"."""
    return f"by {time_text(horizon, unit, named=True)}" + (f" after {after}" if after else "")
