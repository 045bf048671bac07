"""Oblique and discrete-time survival forests."""

from typing import Any

__version__ = "0.2.0"
__all__ = ["InputError", "SurvivalForest", "evaluate_scored", "load"]


def __getattr__(name: str) -> Any:
    """The API imports pandas and Numba, which the command line must not wait for."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import survforest_cli.api

    return getattr(survforest_cli.api, name)
