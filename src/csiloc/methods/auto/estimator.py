"""The fitted position estimator, and its causal and smoothed filtering of one take."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from csiloc.core.arrays import FloatArray, IntArray, TextArray
from csiloc.core.fixes import Fixes
from csiloc.core.schema import Key, register_component
from csiloc.methods.auto.fusion import LikelihoodFusion, build_pool_terms
from csiloc.methods.auto.staleness import StalenessDetector
from csiloc.observation.radio_map import Features
from csiloc.stats.distances import compute_squared_distances
from csiloc.tracking.state_estimates import compute_gaussian_radius, estimate_position
from csiloc.tracking.state_grid import StateGrid
from csiloc.tracking.state_space import StateSpace
from csiloc.tracking.survey_filter import FilterDynamics, LikelihoodBatch, SurveyFilter

PRIOR_MASS = 0.8
"""For the radius without a signal. The prior reaches past the survey, so this holds 90% of that."""
ROOM_MASS = 0.85
"""For the largest radius. People keep off the walls, so this much of the floor holds 90% of them."""
PRIOR_SAMPLE_COUNT = 127
"""Stratified samples that stand for the prior. A prime does not alias with the rows of the grid."""
STATIONARY_SMOOTHING_EXPONENT = 0.6
"""After a survey without walks, a take's past and future share most of their errors."""


def compute_fallback_weight(staleness: FloatArray) -> FloatArray:
    """Return the weight of the prior against the belief: 0 up to a `staleness` of 0.25, and 1 from 0.75."""
    return (2 * staleness - 0.5).clip(0, 1)


def _compute_enclosing_radii(grid: StateGrid, probability: FloatArray, mass: float) -> FloatArray:
    """Return the radius (n_cells,) around each cell of `grid` that holds `mass` of `probability`."""
    samples = probability.cumsum().searchsorted((np.arange(PRIOR_SAMPLE_COUNT) + 0.5) / PRIOR_SAMPLE_COUNT)
    squares = np.sort(compute_squared_distances(grid.xy_m, grid.xy_m[samples]), axis=1)
    return np.sqrt(squares[:, int(mass * PRIOR_SAMPLE_COUNT)] + grid.cell_m**2 / 4)


@register_component("position-estimator")
@dataclass(frozen=True, eq=False)
class PositionEstimator:
    """Everything between a window's background-subtracted features and its fix."""

    states: Annotated[StateSpace, Key("states")]
    dynamics: Annotated[FilterDynamics, Key("dynamics")]
    fusion: Annotated[LikelihoodFusion, Key("fusion")]
    staleness: Annotated[StalenessDetector, Key("staleness")]
    radius_scale: Annotated[float, Key("radius_scale")] = 1.0
    """The conformal factor on the belief's Gaussian radius."""
    min_radius_m: Annotated[float, Key("min_radius_m")] = 0.0
    """The mean held-out error. Only a match with a reference point justifies a smaller radius."""
    label_reliability: Annotated[float, Key("label_reliability")] = 1.0
    """The probability that the belief over labels is to be trusted, rather than a uniform one."""

    @cached_property
    def _labels(self) -> tuple[TextArray, FloatArray]:
        names, index = np.unique(self.states.label, return_inverse=True)
        return names, (index[:, None] == np.arange(len(names))).astype(np.float32)

    @cached_property
    def _positioned_states(self) -> IntArray | slice:
        has_position = np.isfinite(self.states.xy_m[:, 0])
        return slice(None) if has_position.all() else np.flatnonzero(has_position)

    @cached_property
    def _prior_radii_m(self) -> FloatArray:
        """(n_cells,): the radius around each cell that holds PRIOR_MASS of the prior."""
        grid = self.states.grid
        assert grid is not None
        return _compute_enclosing_radii(grid, grid.prior.ravel(), PRIOR_MASS)

    @cached_property
    def _room_radii_m(self) -> FloatArray:
        """(n_cells,): the radius around each cell that holds ROOM_MASS of the floor."""
        grid = self.states.grid
        assert grid is not None
        return _compute_enclosing_radii(grid, np.full(len(grid), 1 / len(grid)), ROOM_MASS)

    @cached_property
    def _min_radii_m(self) -> FloatArray:
        """(n_cells,): `min_radius_m`, or more at the edge of a survey of spots.

        A person beyond the edge resembles the nearest spot, so its radius reaches all cells nearest to it.
        """
        states = self.states
        if states.is_trajectory.any() or not self.min_radius_m:
            return np.full(states.cell_count, self.min_radius_m)
        squares = compute_squared_distances(states.cell_xy_m, states.reference_xy_m)
        nearest = np.nanargmin(squares, axis=1)
        reach_m2 = np.zeros(len(states.successor))
        np.maximum.at(reach_m2, nearest, np.nanmin(squares, axis=1))
        return np.sqrt(reach_m2[nearest] + self.min_radius_m**2)

    def create_filter(self) -> SurveyFilter:
        """Return the filter for a new take."""
        return SurveyFilter(self.states, self.dynamics)

    def evaluate_features(self, features: Features) -> tuple[LikelihoodBatch, FloatArray]:
        """Return the fused likelihoods of the windows in `features`, and their anomaly scores."""
        outputs = self.fusion.compute_log_likelihoods(features, self.states)
        terms = build_pool_terms(self.fusion.models, outputs, self.states)
        return self.fusion.combine_terms(outputs, terms, self.states), self.staleness.compute_scores(
            features, terms, self.states
        )

    def summarise_beliefs(
        self, time_s: FloatArray, beliefs: FloatArray, staleness: FloatArray, remoteness: FloatArray
    ) -> Fixes:
        """Return a fix for each of `beliefs` (n_windows, n_states) at `time_s`.

        `staleness` moves the radius towards the prior's and, within walls, `remoteness` towards the room's.
        """
        names, membership = self._labels
        label_probability = beliefs @ membership
        reliability = self.label_reliability * (1 - compute_fallback_weight(staleness))
        probability = reliability * label_probability.max(axis=1).clip(max=1) + (1 - reliability) / len(names)
        label = names[label_probability.argmax(axis=1)]
        states = self.states
        if states.grid is None:
            return Fixes.create(time_s, label=label, probability=probability, staleness=staleness)
        positioned = self._positioned_states
        beliefs = beliefs[:, positioned]
        support = (states.xy_m[positioned], states.extent_m[positioned])
        xy_m = estimate_position(beliefs, *support)
        radius_m = self.radius_scale * compute_gaussian_radius(beliefs, *support, xy_m)
        cell = states.grid.find_cells(xy_m)
        cell_probability = beliefs[:, : states.cell_count].sum(axis=1)
        radius_m = np.maximum(radius_m, self._min_radii_m[cell] * cell_probability)
        stale_radius_m = self._prior_radii_m[cell]
        if states.grid.has_walls:
            room_radius_m = self._room_radii_m[cell]
            radius_m = np.minimum(radius_m, room_radius_m)
            radius_m += remoteness * cell_probability * (room_radius_m - radius_m)
            stale_radius_m += remoteness * (room_radius_m - stale_radius_m)
        else:
            stale_radius_m = np.maximum(stale_radius_m, radius_m)
        radius_m += compute_fallback_weight(staleness) * (stale_radius_m - radius_m)
        is_positioned = np.where(beliefs.sum(axis=1) > 0.5, 1, np.nan)
        return Fixes.create(
            time_s, xy_m * is_positioned[:, None], radius_m * is_positioned, label, probability, staleness
        )


def smooth_beliefs(
    estimator: PositionEstimator, beliefs: FloatArray, time_s: FloatArray, likelihoods: LikelihoodBatch
) -> FloatArray:
    """Return the forward `beliefs` of `estimator` given later windows too: the two-filter smoother.

    `time_s` and `likelihoods` start with the windows of `beliefs`, and may go on past them.
    """
    backward = SurveyFilter(estimator.states, estimator.dynamics, is_backward=True)
    reverse = slice(None, None, -1)
    predictions = backward.run(time_s[reverse], likelihoods.select(reverse), before_update=True)
    # The first prediction is the prior, which `beliefs` already contain. Walkers stray past its edge.
    prior = predictions[0].astype(float)
    prior[: estimator.states.cell_count] = prior[: estimator.states.cell_count].max(initial=0)
    smoothed = beliefs * (predictions[reverse][: len(beliefs)] / prior) + 1e-30
    if not estimator.states.is_trajectory.any():
        smoothed **= STATIONARY_SMOOTHING_EXPONENT
    return (smoothed / smoothed.sum(axis=1, keepdims=True)).astype(np.float32)
