"""A hidden Markov model over the surveyed spots and the windows of the surveyed walks."""

import math
from collections.abc import Sequence

import numpy as np

from csiloc.core.arrays import BoolArray, FloatArray, IntArray
from csiloc.tracking.motion import MotionModel

ADVANCE_PROBABILITIES = (0.15, 0.7, 0.15)
"""Of advancing by 0, 1 or 2 windows along a surveyed walk: the pace of a repeat varies."""
MAX_LOG_LIKELIHOOD = 200.0
MIN_ODDS = 1e-100


class ReferencePointFilter:
    """The forward algorithm, for a person who stays at a spot or retraces a walk.

    The log-likelihoods of a walk's windows are summed. Those of a spot share their errors, so they are
    averaged. The average forgets with time, and with the posterior probability of a change point (Adams and
    MacKay, 2007, collapsed to the mean run length).
    """

    def __init__(
        self,
        successor: IntArray,
        is_trajectory: BoolArray,
        motion: MotionModel,
        forgetting_time_s: float,
        change_probability: float,
    ) -> None:
        """Start from a uniform belief over points with a `successor` each.

        `motion` gives a walk's reset rate. `forgetting_time_s` and `change_probability` are a spot's.
        """
        self._successor = successor
        self._is_trajectory = is_trajectory
        self._has_trajectory = bool(is_trajectory.any())
        self._spots = np.flatnonzero(~is_trajectory)
        self._spot_ones = np.ones(len(self._spots))
        self._motion = motion
        self._forgetting_time_s = forgetting_time_s
        self._change_probability = change_probability
        self._run_length = 0.0
        self._odds: FloatArray = np.ones(len(successor))

    def run(
        self, steps_s: Sequence[float], log_likelihoods: FloatArray, *, before_update: bool = False
    ) -> tuple[FloatArray, FloatArray]:
        """Return the beliefs (n_windows, n_points) and the log evidence (n_windows,) of the next windows.

        Each window is its entry of `steps_s` after the one before, and has a row of `log_likelihoods`.
        With `before_update`, each belief is the prediction that does not yet use its own window.
        """
        likelihoods = np.exp(log_likelihoods.clip(-MAX_LOG_LIKELIHOOD, MAX_LOG_LIKELIHOOD), dtype=float)
        beliefs = np.empty(likelihoods.shape)
        evidence = np.empty(len(beliefs))
        for row, (step_s, likelihood) in enumerate(zip(steps_s, likelihoods, strict=True)):
            self._predict(step_s)
            predicted = self._odds
            evidence[row] = self._update(likelihood)
            beliefs[row] = predicted if before_update else self._odds
        return beliefs / len(self._odds), np.log(evidence)

    def _predict(self, step_s: float) -> None:
        if step_s <= 0:
            return
        self._run_length *= math.exp(-step_s / self._forgetting_time_s)
        if self._has_trajectory:
            once = np.bincount(self._successor, self._odds, len(self._odds))
            twice = np.bincount(self._successor, once, len(once))
            reset = self._motion.compute_reset_probability(step_s) * self._is_trajectory
            self._odds = (1 - reset) * np.dot(ADVANCE_PROBABILITIES, [self._odds, once, twice]) + reset

    def _update(self, likelihood: FloatArray) -> float:
        """Condition on `likelihood` (n_points,), and return the evidence."""
        if not self._has_trajectory:
            odds = self._average_spots(self._odds, likelihood)
        else:
            odds = self._odds * likelihood
            if len(self._spots):
                odds[self._spots] = self._average_spots(self._odds[self._spots], likelihood[self._spots])
        evidence = float(np.add.reduce(odds)) / len(odds)
        self._odds = odds / evidence + MIN_ODDS
        return evidence

    def _average_spots(self, odds: FloatArray, likelihood: FloatArray) -> FloatArray:
        """Return the geometric mean of the run's `odds` and one more `likelihood`."""
        # The square root allows for the heavy tails of one window's likelihood: an outlier is no change.
        tempered = np.sqrt(likelihood)
        unchanged = (1 - self._change_probability) * float(odds.dot(tempered) / odds.dot(self._spot_ones))
        changed = self._change_probability * float(tempered.dot(self._spot_ones)) / len(tempered)
        self._run_length = 1 + self._run_length * unchanged / (unchanged + changed)
        return odds * (likelihood / odds) ** (1 / self._run_length)
