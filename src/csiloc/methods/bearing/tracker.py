"""The grid filter over the bearings of calibrated arrays."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, NamedTuple, Self

import numpy as np

from csiloc.core.arrays import ComplexArray, FloatArray
from csiloc.core.fixes import Fixes
from csiloc.core.posterior import Posterior
from csiloc.core.schema import Key, register_component
from csiloc.methods.base import OnlineTracker
from csiloc.methods.bearing.arrays import compute_dilution
from csiloc.methods.bearing.config import BearingConfig
from csiloc.methods.bearing.radio_map import ArrayRadioMap
from csiloc.stats.moving_average import ExponentialMovingAverage
from csiloc.stats.probability import compute_log_sum_exp, compute_sigmoid
from csiloc.tracking.grid_filter import GridFilter
from csiloc.tracking.grid_smoothing import blur_cells, smooth_beliefs
from csiloc.tracking.link_diagnosis import LinkDiagnoser
from csiloc.tracking.state_estimates import compute_credible_radius, estimate_position
from csiloc.tracking.state_grid import StateGrid

STEP_COUNT = 5
"""Filter steps in a window. It is odd, so that one is at the window's middle."""
MIDDLE_STEP = STEP_COUNT // 2
MAX_STEP_WEIGHT = 0.7
"""The most independent measurements that the two slots of a step are worth."""
SMOOTHED_WINDOWS = 120
OVERLAP_WINDOWS = 15
"""A take is smoothed in overlapping blocks, which bounds the memory."""
STALE_EVIDENCE_LOSS = 0.6
"""Staleness is 1/2 this far from the evidence of the calibration walks to that of unrelated links."""
STALENESS_WIDTH = 0.05
"""The change in that fraction that changes the log-odds of staleness by 1."""
MIN_EVIDENCE_RANGE = 0.3
"""A smaller range, as from labelled stationary takes, is within the sampling noise of the evidence."""
LOSS_INFLATION = 3.0
"""Until the prior takes over, the bearings' errors grow in proportion to that fraction, times this."""
DIAGNOSIS_TEMPERING = 0.5
"""Successive windows share part of their errors, and so are not independent."""
MATCHING_PRIOR_S = 3.0
"""A take starts as if it had matched the calibration for this long, since its first position is unknown."""


def average_steps(features: ComplexArray, step_count: int = STEP_COUNT) -> ComplexArray:
    """Return the means (n_windows * `step_count`, n_links, n_orders, n_pairs) of slots that have data.

    `features` has shape (n_windows, n_links, n_slots, n_orders, n_pairs).
    """
    window_count, link_count, slot_count, *shape = features.shape
    slots = features.reshape(window_count, link_count, step_count, slot_count // step_count, *shape)
    counts = (slots[..., :1, :1] != 0).sum(axis=3, dtype=np.float32).clip(1)
    return (slots.sum(axis=3) / counts).swapaxes(1, 2).reshape(-1, link_count, *shape)


def compute_staleness(evidence_loss: FloatArray) -> FloatArray:
    """Return the staleness for `evidence_loss`: 0 on the calibration walks, and 1 for unrelated links."""
    return compute_sigmoid((evidence_loss - STALE_EVIDENCE_LOSS) / STALENESS_WIDTH)


class TrackedWindows(NamedTuple):
    """The filter's output at the middle of each window."""

    probability: FloatArray
    """(n_windows, n_cells)"""
    motion: FloatArray
    """(n_windows,): the probability of the walking modes."""
    evidence: FloatArray
    """(n_windows,): the log predictive density per measurement, against arrays of uniform phase."""


@register_component("bearing-calibration")
@dataclass(frozen=True, eq=False)
class Calibration:
    """What walks have taught about the arrays and the room."""

    maps: Annotated[Mapping[str, ArrayRadioMap], Key("maps")]
    """By link name."""
    duration_s: Annotated[float, Key("duration_s")]
    error_m: Annotated[float, Key("error_m")]
    """The RMS distance between the positions under this calibration and under other plausible ones."""
    cosine_std: Annotated[tuple[float, float], Key("cosine_std")] = (0.0, 0.0)
    """The error of a direction cosine that persists while walking, and that of a stationary transmitter."""
    evidence_range: Annotated[tuple[float, float], Key("evidence_range")] = (0.0, 1.0)
    """The walks' mean evidence with the links shifted in time against each other, and as recorded."""

    def select_links(self, links: tuple[str, ...]) -> Self:
        """Return the calibration of `links`, in that order."""
        return replace(self, maps={link: self.maps[link] for link in links})


@dataclass(frozen=True, eq=False)
class BearingFilter:
    """Filters and smooths windows of `window_s` seconds. Features list the links of `calibration`."""

    grid: StateGrid
    calibration: Calibration
    config: BearingConfig
    window_s: float

    @cached_property
    def _step_weight(self) -> float:
        return min(self.config.evidence_rate_hz * self.window_s / STEP_COUNT, MAX_STEP_WEIGHT)

    @cached_property
    def dilution_m(self) -> FloatArray:
        """(n_cells,): the RMS position error per unit error of each array's direction cosine."""
        return compute_dilution([one.array.radio for one in self.calibration.maps.values()], self.grid.xy_m)

    def compute_log_likelihood(self, features: ComplexArray) -> FloatArray:
        """Return the tempered log-likelihood (n_windows * STEP_COUNT, n_cells) of the steps of `features`."""
        steps = average_steps(features)
        log_likelihood = np.zeros((len(steps), len(self.grid)), np.float32)
        for link, radio_map in enumerate(self.calibration.maps.values()):
            log_likelihood += radio_map.compute_log_likelihood(steps[:, link])
        log_likelihood *= self._step_weight
        return log_likelihood

    def compute_log_evidence(self, time_s: FloatArray, features: ComplexArray) -> tuple[float, float]:
        """Return the log evidence of `features` at `time_s` against noise. The misfit is 0 if it is > 0."""
        log_likelihood = self.compute_log_likelihood(features).reshape(len(time_s), STEP_COUNT, -1)
        log_evidence = compute_log_sum_exp(log_likelihood.sum(axis=1)) - np.log(len(self.grid))
        return DIAGNOSIS_TEMPERING * float(log_evidence.sum()), 0 if log_evidence.sum() > 0 else np.inf

    def create_grid_filter(self) -> GridFilter:
        """Return a filter at the prior."""
        return GridFilter(self.grid, self.config.motion)

    def filter_windows(
        self, grid_filter: GridFilter, elapsed_s: FloatArray, features: ComplexArray
    ) -> TrackedWindows:
        """Advance `grid_filter` by the windows of `features`, and smooth back to the first one's middle.

        `elapsed_s` (n_windows,) is the time from the previous window's middle to each one's.
        """
        log_likelihood = self.compute_log_likelihood(features)
        step_s = np.full(len(log_likelihood), self.window_s / STEP_COUNT)
        step_s[::STEP_COUNT] = np.maximum(elapsed_s - self.window_s + step_s[0], 0)
        beliefs = []
        log_evidence = np.empty(len(step_s))
        for step, values in enumerate(log_likelihood):
            grid_filter.predict(float(step_s[step]))
            log_evidence[step] = grid_filter.update(values)
            beliefs.append(grid_filter.belief)
        later = slice(MIDDLE_STEP, None)
        smoothed = smooth_beliefs(
            self.grid, self.config.motion, beliefs[later], log_likelihood[later], step_s[later]
        )
        middles = np.array(smoothed[::STEP_COUNT])
        weight = self._step_weight * average_steps(features).any(axis=(2, 3)).sum(axis=1)
        totals = np.stack([log_evidence, weight]).reshape(2, -1, STEP_COUNT).sum(axis=2)
        evidence = totals[0] / totals[1].clip(self._step_weight)
        return TrackedWindows(middles.sum(axis=1), middles[:, 1:].sum(axis=(1, 2)).clip(0, 1), evidence)

    def iterate_smoothed(self, time_s: FloatArray, features: ComplexArray) -> Iterator[TrackedWindows]:
        """Yield successive blocks of the take with `time_s` and `features`, given later windows too."""
        elapsed_s = np.diff(time_s, prepend=time_s[:1])
        for start in range(0, len(time_s), SMOOTHED_WINDOWS):
            rows = slice(max(start - OVERLAP_WINDOWS, 0), start + SMOOTHED_WINDOWS + OVERLAP_WINDOWS)
            tracked = self.filter_windows(self.create_grid_filter(), elapsed_s[rows], features[rows])
            yield TrackedWindows(*(part[start - rows.start :][:SMOOTHED_WINDOWS] for part in tracked))

    def widen_posterior(
        self, tracked: TrackedWindows, evidence_loss: FloatArray, *, smooth: bool
    ) -> FloatArray:
        """Return the probabilities (n_windows, n_cells) of `tracked`, with the errors that persist.

        Those are the calibration's error and the bearings' persistent errors, which are larger for a
        stationary transmitter. They grow with `evidence_loss` (n_windows,), and the prior
        is mixed in with the weight of the staleness. `smooth` says whether `tracked` is smoothed.
        """
        walking_std, stationary_std = self.calibration.cosine_std
        walking_std *= self.config.smoothed_bias_scale if smooth else 1
        # Cubed, since a slow walker is in the stationary mode part of the time.
        cosine_std = np.hypot(walking_std, (1 - tracked.motion) ** 3 * stationary_std)
        cosine_std *= 1 + LOSS_INFLATION * evidence_loss.clip(0, 1)
        dilution_m = 1 / (tracked.probability @ (1 / self.dilution_m))
        variance_m2 = ((cosine_std * dilution_m) ** 2 + self.calibration.error_m**2) / 2
        std_m = np.sqrt(variance_m2 + self.config.min_bias_m**2)
        blurred = [blur_cells(self.grid, *pair) for pair in zip(tracked.probability, std_m, strict=True)]
        staleness = compute_staleness(evidence_loss)[:, None]
        return (1 - staleness) * np.array(blurred) + staleness * self.grid.prior.ravel()


def create_fixes(
    grid: StateGrid, time_s: FloatArray, posterior: FloatArray, staleness: FloatArray, motion: FloatArray
) -> Fixes:
    """Return the fixes at `time_s` for `posterior` (n_windows, n_cells) on `grid`, with the other columns."""
    extent_m = grid.cell_m / 2
    xy_m = estimate_position(posterior, grid.xy_m, extent_m)
    radius_m = compute_credible_radius(posterior, grid.xy_m, extent_m, xy_m)
    return Fixes.create(time_s, xy_m, radius_m, staleness=staleness, motion=motion)


class BearingTracker(OnlineTracker):
    """The state of one take. Times are in ticks, of which `ticks_per_second` make a second."""

    def __init__(self, bearing_filter: BearingFilter, ticks_per_second: float) -> None:
        self._filter = bearing_filter
        self._ticks_per_second = ticks_per_second
        self._grid_filter = bearing_filter.create_grid_filter()
        self._evidence_loss = ExponentialMovingAverage(bearing_filter.config.staleness_time_s)
        self._diagnoser = LinkDiagnoser(
            list(bearing_filter.calibration.maps),
            bearing_filter.compute_log_evidence,
            can_omit_links=True,
        )
        self._previous_s: float | None = None
        self._posterior: Posterior | None = None

    def update(self, time_s: FloatArray, features: ComplexArray) -> Fixes:
        """Return the fixes for the next windows, given their `time_s` (n_windows,) and `features`."""
        return Fixes.concatenate([fixes for fixes, _ in self.iterate_estimates(time_s, features)])

    def iterate_estimates(
        self, time_s: FloatArray, features: ComplexArray, *, smooth: bool = False
    ) -> Iterator[tuple[Fixes, FloatArray]]:
        """Yield the fixes and posteriors (n, n_cells) of successive windows of `time_s` and `features`.

        With `smooth`, the windows are a whole take.
        """
        seconds = time_s / self._ticks_per_second
        self._diagnoser.append(seconds, features)
        grid = self._filter.grid
        start = 0
        iterate_tracked = self._filter.iterate_smoothed if smooth else self._iterate_filtered
        for tracked in iterate_tracked(seconds, features):
            rows = slice(start, start + len(tracked.motion))
            start = rows.stop
            evidence_loss = self._update_evidence_loss(seconds[rows], tracked.evidence)
            staleness = compute_staleness(evidence_loss)
            posterior = self._filter.widen_posterior(tracked, evidence_loss, smooth=smooth)
            self._posterior = Posterior(time_s[rows][-1:], grid.xy_m, posterior[-1:])
            yield create_fixes(grid, time_s[rows], posterior, staleness, tracked.motion), posterior

    def _iterate_filtered(self, seconds: FloatArray, features: ComplexArray) -> Iterator[TrackedWindows]:
        for row, now_s in enumerate(seconds.tolist()):
            elapsed_s = 0.0 if self._previous_s is None else now_s - self._previous_s
            self._previous_s = now_s
            yield self._filter.filter_windows(
                self._grid_filter, np.array([elapsed_s]), features[row : row + 1]
            )

    def _update_evidence_loss(self, seconds: FloatArray, evidence: FloatArray) -> FloatArray:
        unrelated, expected = self._filter.calibration.evidence_range
        loss = (expected - evidence) / max(expected - unrelated, MIN_EVIDENCE_RANGE)
        means, counts = self._evidence_loss.update(seconds, loss[:, None])
        return means[:, 0] * counts / (counts + MATCHING_PRIOR_S / self._filter.window_s)

    def get_posterior(self) -> Posterior | None:
        """Return the posterior of the latest window."""
        return self._posterior

    def get_diagnosis(self) -> str:
        """Return which swap of links or clock offset explains the latest windows much better, or ""."""
        return self._diagnoser.get_diagnosis()
