"""The range over which a prediction would move with another training sample.

`evaluate/replicates.py` makes the pairs of refits that it is read from.
"""

import dataclasses

import numpy as np

from survforest_cli.errors import InputError
from survforest_cli.features.values import read_values
from survforest_cli.kernels.types import Array
from survforest_cli.parallel import Workers
from survforest_cli.predict.moments import Now
from survforest_cli.predict.outputs import Outputs
from survforest_cli.survival.forecast import DECIMALS

# Student's t at 97.5%, as a series in 1 / its degrees of freedom (Fisher 1925)
STUDENT = (1.95996, 2.37227, 2.82250, 2.55585, 1.58953)


def steady_scale(probability: Array) -> Array:
    """The arcsine of its root, which is about equally steady at any level."""
    return np.arcsin(np.sqrt(probability.clip(0, 1)))


class Stability:
    """The same outputs from each of a model's replicates."""

    def __init__(self, outputs: Outputs, conditional: bool, workers: Workers) -> None:
        self.model = model = outputs.model
        if not model.replicates:
            raise InputError("--stability needs a model fitted with --replicates.")
        if outputs.options.type not in ("risk", "survival"):
            raise InputError("--stability applies to --type risk and survival.")
        # A part of the subjects may have been seen over a shorter time than all of them were.
        options = dataclasses.replace(outputs.options, at=outputs.horizons.labels, extrapolate=True)
        self.outputs = []
        for own in model.replicates:
            grid = dataclasses.replace(own.grid, start=min(own.grid.start, model.grid.start))
            refit = dataclasses.replace(model, fitted=dataclasses.replace(own, grid=grid))
            self.outputs.append(Outputs(refit, options, workers, conditional))

    def ranges(self, now: Now, centre: Array) -> Array:
        """(2, rows, horizons): the low and high ends about the model's own predictions."""
        features, scales = self.model.replicated_features, self.model.replicate_scales
        values, _ = read_values(now.table, features)

        def predicted(outputs: Outputs) -> Array:
            inputs = outputs.model.inputs(outputs.model.encoding.pick(features, values))
            return steady_scale(outputs.predict(inputs, now.so_far).values)

        pairs = zip(scales, self.outputs[::2], self.outputs[1::2], strict=True)
        squares = sum(
            scale * (predicted(one) - predicted(other)) ** 2 for scale, one, other in pairs
        )
        reach = np.polyval(STUDENT[::-1], 1 / len(scales)) * np.sqrt(squares / len(scales))
        ends = steady_scale(centre) + np.multiply.outer([-1, 1], reach)
        return np.square(np.sin(ends.clip(0, np.pi / 2))).round(DECIMALS)
