"""Evidence that a person is farther from the links than the surveyed spots are."""

import numpy as np

from csiloc.core.arrays import FloatArray
from csiloc.methods.auto.estimator import compute_fallback_weight
from csiloc.observation.radio_map import Features, count_rows

WEAK_QUANTILES = (0.15, 0.3)
"""Of the survey's residual powers: remoteness is 1 up to the first, and 0 from the second."""
FOREIGN_STALENESS = (0.999, 0.9999)
"""From 0 to 1 over this range, far beyond what moved furniture causes: the survey says nothing there."""


def _compute_log_powers(features: Features) -> dict[str, FloatArray]:
    return {
        name: np.log(np.vecdot(values, values).real + 1e-12)
        for name, values in features.items()
        if name.startswith("residual-mean/")
    }


class RemotenessModel:
    """A body far from every link changes the channel little, and so resembles all other such positions.

    The survey's weakest spots then match by chance, so a weak residual says nothing of the direction.
    """

    def __init__(self, surveyed: Features) -> None:
        """Take the typical power of each link's residual from the `surveyed` windows."""
        self._medians = {
            name: float(np.median(values[np.isfinite(values)]))
            for name, values in _compute_log_powers(surveyed).items()
            if np.isfinite(values).any()
        }
        self._limits = np.quantile(self._compute_relative_log_power(surveyed), WEAK_QUANTILES)

    def _compute_relative_log_power(self, features: Features) -> FloatArray:
        """Return the sum over the links, in which a silent one counts as typical."""
        total = np.zeros(count_rows(features))
        for name, values in _compute_log_powers(features).items():
            total += np.nan_to_num(values - self._medians.get(name, np.nan))
        return total

    def compute_remoteness(self, features: Features, staleness: FloatArray) -> FloatArray:
        """Return a weight (n_windows,) from 0 to 1 for the windows with `features` and `staleness`.

        A carried transmitter has no residual, and any stale window of it may be from beyond the survey.
        """
        if not self._limits[1] < 0:
            return compute_fallback_weight(staleness)
        weakness = np.interp(self._compute_relative_log_power(features), self._limits, (1.0, 0.0))
        return np.maximum(weakness, np.interp(staleness, FOREIGN_STALENESS, (0.0, 1.0)))
