"""Risk over a stretch of time that holds too few training events to be read off a curve.

An estimated curve is flat between events, so over a short stretch its risk is either 0 or far
too high. Such a stretch is widened to a window with enough events, and gets a share of the row's
hazard over that window. The share follows the whole sample's hazard, smoothed. A real jump, such
as a renewal day, is kept out of this and stays on its day.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from survforest_cli.kernels.types import Array
from survforest_cli.survival.hazards import TINY, Curves
from survforest_cli.survival.life_table import LifeTable, poisson_deviance

# A window holds this many times the square root of the events, and at most this share of them.
# It must be that wide because a row's leaves hold only a small part of the events.
WINDOW_SCALE, WINDOW_SHARE = 3.0, 0.1
WINDOW_STEPS = 8  # at least, where each step stands for many event times
LEAST_RATIO = 0.001  # to the whole sample's hazard; no events in a row's leaves is no proof of none
PIECE_EVENTS = 40  # that fix the whole sample's hazard over one piece of time, to within 16%
NEIGHBOURS = 10  # steps on each side, against which a step is judged
SURPRISE = 20.0  # the Poisson deviance that makes a step a jump or a lull
MOST_JUMPS = 64


class Smoother:
    """The windows and jumps of one time grid. Arrays by step start at step 0."""

    def __init__(self, edges: Array, follow_up: float, table: LifeTable, thinned: bool) -> None:
        """`edges` are the start of follow-up, and then the time at which each step ends."""
        self.edges = edges
        failures = table.events + table.competing
        exposure = table.at_risk * np.diff(edges)
        jump, lull = unusual_steps(failures, exposure)
        self.jumps = np.flatnonzero(jump) + 1
        passed = np.r_[0, np.cumsum(table.events * ~jump)]
        enough = min(WINDOW_SCALE * math.sqrt(passed[-1]), WINDOW_SHARE * passed[-1])
        if thinned:  # a stretch's ends are then only known to the nearest step
            enough = max(enough, passed[-1] * min(WINDOW_STEPS / failures.size, WINDOW_SHARE))
        self.window_end = np.searchsorted(passed, passed + enough)
        # The last few events come from the last few rows, so the last window stops before them.
        last_end = np.searchsorted(passed, passed[-1] - enough / 2)
        self.last_start = max(int(np.searchsorted(self.window_end, last_end, "right")) - 1, 0)
        # A stretch that is smoothed lies within a window, or begins after the last one does.
        met = np.r_[0, np.cumsum(jump)]
        in_windows = met.take(self.window_end, mode="clip") - met
        self.most_jumps = int(max(in_windows.max(), met[-1] - met[self.last_start]))
        # A competing jump such as maturity may leave no one, so no window reaches past one.
        for step in self.jumps[(table.competing > table.events)[self.jumps - 1]]:
            before = self.window_end[: min(step, self.last_start)]
            before[before > step] = step
        self.pieces = _pieces(edges, follow_up, failures * ~jump, exposure, lull, enough)
        # If times are whole numbers of days, or of 30 days, nothing happens in between.
        whole = edges[-1] < 2**53 and not (edges[1:] % 1).any()
        self.unit = max(int(np.gcd.reduce(edges[1:].astype(np.int64))), 1) if whole else 0

    def first_steps(self, steps: Array) -> Array:
        """The extra steps that smoothing reads, to give the risk from the start to these."""
        if steps.min(initial=self.window_end[0]) >= self.window_end[0]:
            return steps[:0]
        jumps = self.jumps[self.jumps <= self.window_end[0]]
        return np.r_[0, self.window_end[0], jumps - 1, jumps]

    def is_short(self, first: Array, last: Array) -> Array:
        """Whether the stretch after step `first` and through step `last` needs smoothing."""
        return (first > self.last_start) | (last < self.window(first)[1])

    def window(self, first: Array) -> tuple[Array, Array]:
        """The window for a stretch that begins after step `first`, as (opening, closing] steps."""
        opening = np.minimum(first, self.last_start)
        return opening, self.window_end[opening]

    def curves(
        self,
        hazard: Callable[[Array, Array], Array],
        steps: tuple[Array, Array],
        times: tuple[Array, Array],
    ) -> Curves:
        """The smoothed curves between two `times`, which fall on these `steps`.

        `hazard` gives the rows' own hazard from one step to another.

        Jumps come in their turn, since whoever fails before one is not there to meet it.
        """
        (first, last), (start, end) = steps, times
        opening, closing = self.window(first)
        steady, resumed = np.zeros(1), opening
        for before, jump in self._jumps_within(opening, closing):
            steady, resumed = steady + hazard(resumed, before), jump
        whole = self._clock(self.edges[closing]) - self._clock(self.edges[opening])
        rate = (steady + hazard(resumed, closing)) / whole.clip(TINY)

        curves, passed = Curves(np.zeros(1), np.ones(1)), self._clock(start)
        for before, jump in self._jumps_within(first, last):
            reached = self._clock(np.where(before < jump, self.edges[jump], end))
            curves = curves.then(rate * (reached - passed)).then(hazard(before, jump))
            passed = reached
        return curves.then(rate * (self._clock(end) - passed))

    def _jumps_within(self, first: Array, last: Array) -> Iterator[tuple[Array, Array]]:
        """The first jump of every stretch, then the second, and so on: (the step before, its step).

        A stretch that has no more gets (last, last), over which there is no hazard.
        """
        low, high = (np.searchsorted(self.jumps, step, "right") for step in (first, last))
        for number in range(self.most_jumps):
            if not (there := low + number < high).any():
                break
            jump = self.jumps[np.minimum(low + number, self.jumps.size - 1)]
            yield np.where(there, jump - 1, last), np.where(there, jump, last)

    def least_risk(self, first: Array, start: Array, end: Array) -> Array:
        """A floor on the risk between two times. It stops growing after a window's length."""
        opening, closing = self.window(first)
        end = np.minimum(end, start + self.edges[closing] - self.edges[opening])
        return LEAST_RATIO * -np.expm1(self._clock(start) - self._clock(end))

    def _clock(self, times: Array) -> Array:
        """The whole sample's smoothed cumulative hazard, without its jumps."""
        if self.unit:
            times = np.floor(times * (1 + 1e-12) / self.unit) * self.unit
        return np.interp(times, *self.pieces)


def unusual_steps(failures: Array, exposure: Array) -> tuple[Array, Array]:
    """By step from 1: the jumps, with far more failures than their neighbours, and the lulls."""

    def typical(values: Array) -> Array:
        padded = np.pad(values, NEIGHBOURS, "symmetric")
        return np.median(np.lib.stride_tricks.sliding_window_view(padded, 2 * NEIGHBOURS + 1), 1)

    expected = exposure * typical(failures / np.where(exposure > 0, exposure, np.inf))
    # A step exists because someone failed in it, so a narrow one is no surprise.
    expected = np.maximum(expected, typical(failures)).clip(1e-9)
    surprise = poisson_deviance(failures, expected)
    strength = np.where(exposure > 0, surprise * (failures > 2 * expected), np.inf)
    weakest = np.sort(strength)[-MOST_JUMPS:][0] if strength.size > MOST_JUMPS else 0
    jump = (strength > SURPRISE) & (strength >= weakest)
    return jump, (surprise > SURPRISE) & (failures < expected / 4)


def _pieces(
    edges: Array, follow_up: float, failures: Array, exposure: Array, lull: Array, enough: float
) -> tuple[Array, Array]:
    """The whole sample's smoothed cumulative hazard, as the corners of a line: times and values.

    A piece ends once it holds enough failures, and at each side of a lull.
    """
    size = min(PIECE_EVENTS, enough / 2)
    held = 0.0
    ends = [0]
    left = failures.sum() - np.cumsum(failures)
    breaks = (lull | np.r_[lull[1:], False]).tolist()
    for step, (count, rest) in enumerate(zip(failures.tolist(), left.tolist(), strict=True), 1):
        held += count
        if step < failures.size and (breaks[step - 1] or min(held, rest) >= size):
            ends.append(step)
            held = 0.0
    rate = np.add.reduceat(failures, ends) / np.add.reduceat(exposure, ends).clip(1e-300)
    times = np.r_[edges[ends], follow_up]
    return times, np.r_[0, np.cumsum(rate * np.diff(times))]
