"""From the network's outputs to positions and radii, with a filter and a scale that validation chooses."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np

from csiloc.core.arrays import FloatArray
from csiloc.core.fixes import COVERAGE
from csiloc.core.schema import Key, register_component
from csiloc.methods.cnn.dataset import WindowDataset
from csiloc.methods.cnn.network import CoordinateHead, HeatMapHead
from csiloc.stats.inference import compute_conformal_quantile, compute_margin
from csiloc.stats.probability import compute_softmax
from csiloc.tracking.grid_filter import GridFilter
from csiloc.tracking.motion import MotionModel
from csiloc.tracking.state_estimates import compute_credible_radius, estimate_position
from csiloc.tracking.state_grid import StateGrid

LIKELIHOOD_EXPONENTS = (1.0, 2.0, 4.0)
"""The candidates. Soft targets and augmentation make a heat map wider than its error."""
MARGIN_BLOCK_COUNT = 5
"""Errors are correlated in time, so their margin comes from the means of this many consecutive blocks."""
WINDOWS_PER_INDEPENDENT_ERROR = 3
PRIOR_ERROR_COUNT = 50
"""It takes this many independent errors to halve the heat map's own radius: one easy walk must not."""
MIN_RADIUS_M = 0.05
"""About a wavelength, below which no survey's ground truth is exact."""


class HeatMapFilter:
    """Turns the logits of one take's successive windows into beliefs over `grid`, under `postprocessor`."""

    def __init__(self, grid: StateGrid, postprocessor: Postprocessor) -> None:
        self._filter = GridFilter(grid, postprocessor.motion) if postprocessor.motion else None
        self._exponent = postprocessor.likelihood_exponent
        self._time_s: float | None = None

    def update(self, time_s: FloatArray, logits: FloatArray) -> FloatArray:
        """Return the causal beliefs (n_windows, n_cells) for the next `logits`, which are at `time_s`."""
        log_likelihood = self._exponent * logits
        if self._filter is None:
            return compute_softmax(log_likelihood)
        beliefs = np.empty_like(log_likelihood)
        for index, now_s in enumerate(time_s.tolist()):
            if self._time_s is not None:
                self._filter.predict(now_s - self._time_s)
            self._time_s = now_s
            self._filter.update(log_likelihood[index])
            beliefs[index] = self._filter.cell_probability
        return beliefs


@register_component("cnn.postprocessor")
@dataclass(frozen=True)
class Postprocessor:
    """What was chosen and measured on the validation windows."""

    radius_m: Annotated[float, Key("radius_m")]
    """The distance that held COVERAGE of the errors of the network alone, as it is exported."""
    error_m: Annotated[float, Key("error_m")]
    """The mean error of the final positions."""
    error_margin_m: Annotated[float, Key("error_margin_m")] = np.nan
    centroid_error_m: Annotated[float, Key("centroid_error_m")] = np.nan
    motion: Annotated[MotionModel | None, Key("motion")] = None
    """None where windows are located independently."""
    likelihood_exponent: Annotated[float, Key("likelihood_exponent")] = 1.0
    radius_scale: Annotated[float, Key("radius_scale")] = 1.0
    """The conformal factor on a belief's credible radius."""

    @classmethod
    def fit(
        cls,
        head: CoordinateHead | HeatMapHead,
        outputs: FloatArray,
        dataset: WindowDataset,
        *,
        has_clock: bool,
    ) -> Self:
        """Calibrate `head` on its `outputs` for the validation windows of `dataset`.

        A filter is considered only if the windows' times are in seconds, as `has_clock` says.
        """
        true_m = dataset.xy_m[dataset.is_validation]
        independent_count = len(true_m) / WINDOWS_PER_INDEPENDENT_ERROR
        errors_m = np.linalg.norm(head.decode_positions_m(outputs) - true_m, axis=1)
        centroid_m = dataset.xy_m[~dataset.is_validation].mean(axis=0)
        best = cls(
            radius_m=max(compute_conformal_quantile(errors_m, COVERAGE, independent_count), MIN_RADIUS_M),
            error_m=np.nan,
            centroid_error_m=float(np.linalg.norm(true_m - centroid_m, axis=1).mean()),
        )
        if isinstance(head, HeatMapHead):
            motions = [None, _estimate_motion(dataset)] if has_clock else [None]
            candidates = [
                replace(best, motion=motion, likelihood_exponent=exponent)
                for motion in motions
                for exponent in LIKELIHOOD_EXPONENTS
            ]
            trials = {candidate: candidate._validate(head.grid, outputs, dataset) for candidate in candidates}
            best = min(trials, key=lambda candidate: trials[candidate][0].mean())
            errors_m, radii_m = trials[best]
            best = replace(
                best, radius_scale=compute_conformal_quantile(errors_m / radii_m, COVERAGE, independent_count)
            )
        blocks = np.array_split(errors_m, min(MARGIN_BLOCK_COUNT, len(errors_m)))
        margin_m = compute_margin(np.array([block.mean() for block in blocks]))
        radius_scale = max(best.radius_scale, PRIOR_ERROR_COUNT / (PRIOR_ERROR_COUNT + independent_count))
        return replace(
            best, error_m=float(errors_m.mean()), error_margin_m=margin_m, radius_scale=radius_scale
        )

    @property
    def is_uninformative(self) -> bool:
        """Whether the validation error was measured, and was not significantly below the centroid's."""
        return self.error_m + self.error_margin_m >= self.centroid_error_m

    def estimate_positions(self, grid: StateGrid, beliefs: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the geometric medians (n, 2) and the radii (n,) of `beliefs` (n, n_cells) over `grid`."""
        xy_m = estimate_position(beliefs, grid.xy_m, grid.cell_m)
        # The exponent sharpens the position, but would hide the lesser modes from the radius.
        tempered = beliefs ** (1 / self.likelihood_exponent)
        radius_m = compute_credible_radius(tempered, grid.xy_m, grid.cell_m / 2, xy_m)
        return xy_m, np.maximum(self.radius_scale * radius_m, MIN_RADIUS_M)

    def smooth_beliefs(self, grid: StateGrid, time_s: FloatArray, logits: FloatArray) -> FloatArray:
        """Return beliefs (n_windows, n_cells) from a whole take's `logits`, by a two-filter smoother."""
        forward = HeatMapFilter(grid, self).update(time_s, logits)
        if self.motion is None:
            return forward
        log_beliefs = np.log(forward)
        backward = GridFilter(grid, self.motion)
        for index in range(len(time_s) - 1, 0, -1):
            backward.update(self.likelihood_exponent * logits[index])
            backward.predict(float(time_s[index] - time_s[index - 1]))
            log_beliefs[index - 1] += np.log(backward.cell_probability)
        return compute_softmax(log_beliefs)

    def _validate(
        self, grid: StateGrid, logits: FloatArray, dataset: WindowDataset
    ) -> tuple[FloatArray, FloatArray]:
        """Return the errors and radii of the validation windows of `dataset`, as they would be located."""
        take_starts = np.flatnonzero(np.diff(dataset.take[dataset.is_validation])) + 1
        times_s = np.split(dataset.time_s[dataset.is_validation], take_starts)
        takes = zip(times_s, np.split(logits, take_starts), strict=True)
        beliefs = np.concatenate([HeatMapFilter(grid, self).update(*take) for take in takes])
        xy_m, radius_m = self.estimate_positions(grid, beliefs)
        return np.linalg.norm(xy_m - dataset.xy_m[dataset.is_validation], axis=1), radius_m


def _estimate_motion(dataset: WindowDataset) -> MotionModel:
    """Return the motion model with the survey's median speed, or the default where nobody walks."""
    rows = np.flatnonzero(dataset.continues)
    distances_m = np.linalg.norm(dataset.xy_m[rows + 1] - dataset.xy_m[rows], axis=1)
    speeds_m_s = (distances_m / np.diff(dataset.time_s)[rows])[distances_m > 0]
    return MotionModel(speed_m_s=float(np.median(speeds_m_s))) if len(speeds_m_s) else MotionModel()
