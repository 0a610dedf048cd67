"""From the Gaussian-sum filter's mixtures to fixes, with their staleness, label and posterior."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from csiloc.core.arrays import FloatArray, TextArray
from csiloc.core.fixes import COVERAGE, STALE_THRESHOLD, Fixes
from csiloc.core.posterior import Posterior
from csiloc.core.schema import Key, register_component
from csiloc.core.site import Site
from csiloc.core.survey import EMPTY, OCCUPIED
from csiloc.methods.base import OnlineTracker
from csiloc.signal.doppler import DopplerMeasurements
from csiloc.stats.moving_average import ExponentialMovingAverage
from csiloc.stats.probability import compute_sigmoid, compute_softmax
from csiloc.tracking.bistatic import BistaticGeometry
from csiloc.tracking.ekf import GaussianMixture
from csiloc.tracking.gaussian_sum import Belief, GaussianSumConfig, GaussianSumFilter
from csiloc.tracking.link_diagnosis import HISTORY_S, LinkDiagnoser
from csiloc.tracking.state_grid import StateGrid
from csiloc.tracking.walker_model import POSITION, VELOCITY, WalkerModel

POSTERIOR_CELL_M = 0.15
MAX_POSTERIOR_COMPONENTS = 400
"""The heaviest components are drawn, which are all of them except just after a restart."""
DIAGNOSIS_COMPONENT_COUNT = 120
"""A diagnosis runs the filter a dozen times to compare evidence, for which a coarse prior suffices."""
INFLATION_EXPONENT = 4
"""A track's variance reaches about the floor's at twice the expected disagreement, where it is stale."""
OFFSETS_PER_LINK = 2


@register_component("doppler-configuration")
@dataclass(frozen=True)
class DopplerConfig:
    """The constants of the `doppler` method."""

    filter: Annotated[GaussianSumConfig, Key("filter")] = field(default_factory=GaussianSumConfig)
    body_radius_m: Annotated[float, Key("body_radius_m")] = 0.15
    """A reflection comes from the surface of the body, not from its centre."""
    empty_timeout_s: Annotated[float, Key("empty_timeout_s")] = 3.0
    """The time without a reflection after which the room may be empty: longer than a pause at a door."""
    door_radius_m: Annotated[float, Key("door_radius_m")] = 1.0
    """A track that ends this near to a door has left the room."""
    expected_disagreement: Annotated[float, Key("expected_disagreement")] = 0.28
    """The mean of log(1 + t^2 / 4) for Student's t with 4 degrees of freedom. More widens the radius."""
    stale_disagreement: Annotated[float, Key("stale_disagreement")] = 0.56
    """Twice that. Real and simulated walks average under 0.45, and most faulty links over 0.6."""
    staleness_width: Annotated[float, Key("staleness_width")] = 0.04
    """The change in disagreement that changes the log-odds of staleness by 1."""
    stale_swap_evidence: Annotated[float, Key("stale_swap_evidence")] = 5.0
    """The log Bayes factor for a swap of links at which staleness is 1/2: odds of 150 to 1."""
    widening_swap_evidence: Annotated[float, Key("widening_swap_evidence")] = 1.0
    """The one at which the variance is halfway to the floor's. A nearly symmetric room gives little more."""
    swap_width: Annotated[float, Key("swap_width")] = 0.25
    """The change in it that changes either log-odds by 1. In a symmetric room it is 0, and has no effect."""
    staleness_window_count: Annotated[float, Key("staleness_window_count")] = 60.0
    """The disagreement is averaged over this many windows of walking: several turns."""
    prior_window_count: Annotated[float, Key("prior_window_count")] = 3.0
    """A take starts as if this many windows had agreed."""


class PositionMixture(NamedTuple):
    """The marginal of a mixture over the position."""

    mean_m: FloatArray
    """(n_components, 2)"""
    covariance_m2: FloatArray
    """(n_components, 2, 2)"""
    weight: FloatArray
    swap_log_odds: float
    """Of the likeliest swap of links against none."""

    @classmethod
    def from_mixture(cls, mixture: GaussianMixture) -> PositionMixture:
        """Return the marginal of `mixture`."""
        covariance_m2 = mixture.covariance[:, POSITION, POSITION].copy()
        unswapped, *swapped = np.bincount(mixture.mode, mixture.weight, minlength=2) + 1e-30
        swap_log_odds = math.log(max(swapped) / unswapped)
        return cls(mixture.mean[:, POSITION].copy(), covariance_m2, mixture.weight, swap_log_odds)

    def compute_moments(self) -> FloatArray:
        """Return the mean x and y, and the mean squared distance from them."""
        xy_m = self.weight @ self.mean_m
        offset_m = self.mean_m - xy_m
        squares_m2 = np.vecdot(offset_m, offset_m) + self.covariance_m2[:, 0, 0] + self.covariance_m2[:, 1, 1]
        return np.array([*xy_m, self.weight @ squares_m2])


class Estimates(NamedTuple):
    """The result for successive windows."""

    fixes: Fixes
    mixtures: Sequence[PositionMixture]
    inflation: FloatArray
    """(n_windows,): the factor on the mixtures' variance."""


class DopplerTracker(OnlineTracker):
    """The state of one take, whose features come from `links` of `site`."""

    def __init__(self, site: Site, links: Sequence[str], config: DopplerConfig) -> None:
        self._site = site
        self._config = config
        self._geometry = BistaticGeometry.from_site(site, links)
        model = WalkerModel(self._geometry, site.bounds_m, config.filter.walker)
        self._filter = GaussianSumFilter(model, site.doors_m, config.filter)
        diagnosis_config = replace(
            config.filter, component_count=DIAGNOSIS_COMPONENT_COUNT, swap_probability=0
        )
        self._diagnosis_filter = replace(self._filter, config=diagnosis_config)
        self._diagnoser = LinkDiagnoser(links, self._compute_log_evidence, self._propose_offsets)
        self._belief = self._filter.prior
        self._floor = PositionMixture.from_mixture(replace(self._filter, doors_m=()).prior.mixture)
        self._floor_moments = self._floor.compute_moments()
        self._disagreement = _DisagreementAverage(config)
        self._start_s: float | None = None
        self._last_detection_s = -np.inf
        self._last_stale_s = -np.inf
        self._latest: Estimates | None = None
        self._link_motion: FloatArray | None = None

    def update(self, time_s: FloatArray, features: FloatArray) -> Fixes:
        """Return the fixes for the next windows, given their `time_s` (n_windows,) and `features`."""
        return self.compute_estimates(time_s, features).fixes if len(time_s) else Fixes.create()

    def compute_estimates(
        self, time_s: FloatArray, features: FloatArray, *, smooth: bool = False
    ) -> Estimates:
        """Return the estimates for the next windows' `time_s` and `features`: a whole take if `smooth`."""
        self._diagnoser.append(time_s, features)
        pairs = self._filter.iterate_smoothed if smooth else self._iterate_filtered
        rows = [
            (belief.disagreement, PositionMixture.from_mixture(m)) for belief, m in pairs(time_s, features)
        ]
        values, mixtures = zip(*(rows[::-1] if smooth else rows), strict=True)
        disagreement = self._disagreement.update(np.array(values))
        config = self._config
        if smooth:
            later = _DisagreementAverage(config).update(np.array(values[::-1]))[::-1]
            disagreement = np.maximum(disagreement, later)
        consistency = compute_sigmoid((config.stale_disagreement - disagreement) / config.staleness_width)
        log_bayes_factor = np.array([one.swap_log_odds for one in mixtures]) - self._floor.swap_log_odds
        consistency *= compute_sigmoid((config.stale_swap_evidence - log_bayes_factor) / config.swap_width)
        staleness = 1 - consistency
        self._last_stale_s = float(time_s[staleness > STALE_THRESHOLD].max(initial=self._last_stale_s))
        inflation = np.maximum(disagreement / config.expected_disagreement, 1) ** INFLATION_EXPONENT
        swap_weight = compute_sigmoid((log_bayes_factor - config.widening_swap_evidence) / config.swap_width)

        # The moments of the mixture of the track and the whole floor, with the weight `staleness`.
        moments = np.array([mixture.compute_moments() for mixture in mixtures])
        offset_m = self._floor_moments[:2] - moments[:, :2]
        xy_m = moments[:, :2] + staleness[:, None] * offset_m
        floor_m2 = self._floor_moments[2]
        variance_m2 = moments[:, 2]
        limit_m2 = np.maximum(variance_m2, floor_m2)
        track_m2 = np.minimum(inflation * variance_m2, limit_m2)
        track_m2 += swap_weight * (limit_m2 - track_m2)
        variance_m2 = (1 - staleness) * (track_m2 + staleness * np.vecdot(offset_m, offset_m))
        variance_m2 += staleness * floor_m2 + config.body_radius_m**2
        radius_m = np.sqrt(-np.log(1 - COVERAGE) * variance_m2)  # of a circular Gaussian
        if (bounds_m := self._site.bounds_m) is not None:
            xy_m = xy_m.clip(bounds_m[:2], bounds_m[2:])

        labels = self._update_labels(time_s, features, xy_m, smooth=smooth)
        motion = self._update_motion(features)
        fixes = Fixes.create(time_s, xy_m, radius_m, labels, staleness=staleness, motion=motion)
        estimates = Estimates(fixes, mixtures, track_m2 / moments[:, 2])
        self._latest = Estimates(fixes.select(slice(-1, None)), mixtures[-1:], estimates.inflation[-1:])
        return estimates

    def compute_posterior(self, estimates: Estimates) -> Posterior:
        """Return the densities of `estimates` on a grid over the floor."""
        floor_m = self._floor.mean_m
        grid = StateGrid.from_bounds(
            self._site.bounds_m or (*floor_m.min(axis=0), *floor_m.max(axis=0)), POSTERIOR_CELL_M
        )
        probability = np.empty((len(estimates.fixes), len(grid)), np.float32)
        body_covariance_m2 = np.eye(2) * (self._config.body_radius_m**2 / 2 + grid.cell_m**2 / 12)
        for row, mixture in enumerate(estimates.mixtures):
            heaviest = np.argsort(mixture.weight)[-MAX_POSTERIOR_COMPONENTS:]
            covariance_m2 = estimates.inflation[row] * mixture.covariance_m2[heaviest] + body_covariance_m2
            offset_m = grid.xy_m - mixture.mean_m[heaviest, None]
            squares = np.vecdot(offset_m @ np.linalg.inv(covariance_m2), offset_m)
            log_weight = np.log(mixture.weight[heaviest]) - np.linalg.slogdet(covariance_m2)[1] / 2
            probability[row] = compute_softmax(log_weight[:, None] - squares / 2, axis=None).sum(axis=0)
        staleness = estimates.fixes.staleness[:, None]
        return Posterior(
            estimates.fixes.time_s, grid.xy_m, (1 - staleness) * probability + staleness / len(grid)
        )

    def get_posterior(self) -> Posterior | None:
        """Return the posterior of the latest window."""
        return None if self._latest is None else self.compute_posterior(self._latest)

    def get_link_motion(self) -> FloatArray | None:
        """Return each link's motion probability (n_links,) in the latest window."""
        return self._link_motion

    def get_diagnosis(self) -> str:
        """Return which swap of links or clock offset explains the latest windows much better, or ""."""
        if self._latest is None or self._latest.fixes.time_s[0] - self._last_stale_s > HISTORY_S:
            return ""
        return self._diagnoser.get_diagnosis()

    def _iterate_filtered(
        self, time_s: FloatArray, features: FloatArray
    ) -> Iterator[tuple[Belief, GaussianMixture]]:
        for belief in self._filter.iterate_beliefs(self._belief, time_s, features):
            self._belief = belief
            yield belief, belief.mixture

    def _update_labels(
        self, time_s: FloatArray, features: FloatArray, xy_m: FloatArray, *, smooth: bool
    ) -> TextArray:
        """Return `empty` after a timeout without reflections, at a door or where there never was one."""
        # Noise almost never gives a detection on two links at once.
        is_detected = (DopplerMeasurements.from_features(features).detection_rate > 0).sum(axis=1) >= 2
        last_detection_s = np.maximum.accumulate(np.where(is_detected, time_s, self._last_detection_s))
        self._last_detection_s = float(last_detection_s[-1])
        self._start_s = float(time_s[0]) if self._start_s is None else self._start_s
        has_timed_out = time_s - np.maximum(last_detection_s, self._start_s) >= self._config.empty_timeout_s
        door_distance_m = np.linalg.norm(xy_m[:, None] - np.reshape(self._site.doors_m, (-1, 2)), axis=2)
        is_at_door = (door_distance_m < self._config.door_radius_m).any(axis=1)
        is_undetected = np.isinf(last_detection_s[-1] if smooth else last_detection_s)
        return np.where(has_timed_out & (is_at_door | is_undetected), EMPTY, OCCUPIED)

    @np.errstate(invalid="ignore")
    def _update_motion(self, features: FloatArray) -> FloatArray:
        """Return the motion probability (n_windows,), which is 1/2 at the filter's motion threshold."""
        rate_m_s, variance = self._geometry.compute_range_rates(features)
        ratio = rate_m_s**2 / variance / self._config.filter.motion_threshold
        self._link_motion = ratio[-1] ** 2 / (1 + ratio[-1] ** 2)
        mean_ratio = np.nansum(ratio, axis=1) / np.isfinite(ratio).sum(axis=1)
        return mean_ratio**2 / (1 + mean_ratio**2)

    def _compute_log_evidence(self, time_s: FloatArray, features: FloatArray) -> tuple[float, float]:
        """Return the log evidence of `features` at `time_s`, and the disagreement over its expectation."""
        beliefs = self._diagnosis_filter.iterate_beliefs(self._diagnosis_filter.prior, time_s, features)
        log_evidence, disagreement = np.array([(one.log_evidence, one.disagreement) for one in beliefs]).T
        walking = disagreement[np.isfinite(disagreement)]
        mean_disagreement = walking.mean() if len(walking) else np.inf
        return float(log_evidence.sum()), float(mean_disagreement) / self._config.expected_disagreement

    def _propose_offsets(
        self, time_s: FloatArray, features: FloatArray, link: int, max_offset: int
    ) -> list[int]:
        """Return the offsets, up to `max_offset`, at which `link` fits the track from the other links best.

        `time_s` and `features` are as in `update`.
        """
        others = features.copy()
        others[:, link] = np.nan
        smoothed = self._diagnosis_filter.iterate_smoothed(time_s, others)
        states = np.array([mixture.weight @ mixture.mean for _, mixture in smoothed])[::-1]
        direction = self._geometry.compute_ranges(states[:, POSITION])[1][:, link].sum(axis=1)
        range_rate = self._config.filter.walker.range_rate
        expected_m_s = range_rate.gain * np.vecdot(direction, states[:, VELOCITY])
        measured_m_s = self._geometry.compute_range_rates(features)[0][:, link]
        shifted_m_s = sliding_window_view(
            np.pad(measured_m_s, max_offset, constant_values=np.nan), len(time_s)
        )
        error_m_s = np.ma.masked_invalid(np.abs(shifted_m_s - expected_m_s)).mean(axis=1).filled(np.inf)
        padded = np.pad(error_m_s, 1, constant_values=np.inf)
        minima = np.flatnonzero((error_m_s < padded[:-2]) & (error_m_s <= padded[2:]))
        return [int(index) - max_offset for index in minima[np.argsort(error_m_s[minima])[:OFFSETS_PER_LINK]]]


class _DisagreementAverage:
    """A moving average of the links' disagreement, which holds its value while nobody walks."""

    def __init__(self, config: DopplerConfig) -> None:
        self._prior_count = config.prior_window_count
        self._average = ExponentialMovingAverage(config.staleness_window_count)
        self._count = 0
        self._value = 0.0

    def update(self, disagreement: FloatArray) -> FloatArray:
        """Return the average after each next window's `disagreement` (n_windows,), which may be NaN."""
        is_walking = np.isfinite(disagreement)
        walking_index = self._count + np.arange(is_walking.sum(), dtype=float)
        means, counts = self._average.update(walking_index, disagreement[is_walking, None])
        values = np.r_[self._value, means[:, 0] * counts / (counts + self._prior_count)]
        self._count += len(walking_index)
        self._value = values[-1]
        return values[is_walking.cumsum()]
