"""The range over which a prediction would move with another training sample."""

import dataclasses
from collections.abc import Callable

import numpy as np

from survforest_cli.errors import InputError
from survforest_cli.features.cohort import Inputs
from survforest_cli.kernels.types import Array
from survforest_cli.model.model import Model
from survforest_cli.predict.outputs import Outputs
from survforest_cli.survival.forecast import DECIMALS

# 1.96 standard deviations hold 95%. A model of half the rows is smoother than the whole one, and in
# simulations it moves less by about the second factor.
REACH = 1.96 * 1.17


class Stability:
    """The same outputs from each of a model's replicates."""

    def __init__(self, model: Model, kind: str, outputs_of: Callable[[Model], Outputs]) -> None:
        if not model.replicates:
            raise InputError("--stability needs a model fitted with --replicates.")
        if kind not in ("risk", "survival"):
            raise InputError("--stability applies to --type risk and survival.")
        models = (dataclasses.replace(model, fitted=own) for own in model.replicates)
        self.outputs = [*map(outputs_of, models)]

    def ranges(self, inputs: Inputs, given: Array | None, centre: Array) -> Array:
        """(2, rows, horizons): the low and high ends about the model's own predictions.

        The arcsine of a probability's root is about equally steady at any level.
        """
        predicted = (outputs.predict(Inputs(inputs.x), given) for outputs in self.outputs)
        own = [np.arcsin(np.sqrt(one.values)) for one in predicted]
        mean = sum(own) / len(own)
        spread = np.sqrt(sum(np.square(one - mean) for one in own) / (len(own) - 1))
        ends = np.arcsin(np.sqrt(centre)) + np.multiply.outer([-REACH, REACH], spread)
        return np.square(np.sin(ends.clip(0, np.pi / 2))).round(DECIMALS)
