"""Fitting the position estimator, and conformal calibration of the filter that is deployed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from csiloc.core.arrays import FloatArray, IntArray
from csiloc.core.fixes import COVERAGE, Fixes
from csiloc.methods.auto.cross_validation import CrossValidation, fit_fusion
from csiloc.methods.auto.estimator import PositionEstimator
from csiloc.methods.auto.staleness import StalenessDetector
from csiloc.methods.auto.survey_data import MAX_STEP_WINDOWS, build_dynamics, build_state_space, fit_prior
from csiloc.observation.base import ObservationModel
from csiloc.observation.radio_map import RadioMap, select_rows
from csiloc.stats.groups import compute_group_means, encode_groups
from csiloc.stats.inference import compute_conformal_quantile, is_significantly_lower
from csiloc.tracking.survey_filter import SurveyFilter
from csiloc.validation.splitters import get_test_masks

BLOCK_S = 10.0
"""A walk's errors are taken as independent between blocks of this length."""
MIN_RADIUS_SCALE = 0.5
"""Held-out visits that were all located exactly do not justify a radius of zero."""
UNVALIDATED_RELIABILITY = 0.8
"""The label reliability where no second visit, or only a guessed one, shows that fingerprints carry over."""
UNSEEN_VARIATION_FACTOR = 2**0.5
"""One walk shows the variance within a walk. That between walks and people is taken to be as large."""


@dataclass(frozen=True, eq=False)
class HeldOutResult:
    """The deployed filter's fixes for windows that its likelihoods were not fitted to."""

    held_out: str
    windows: RadioMap
    fixes: Fixes
    unit: IntArray
    """(n_rows,): an index for each stationary take and each block of a walk."""

    @property
    def errors(self) -> FloatArray:
        """(n_rows,): the distance to the truth in metres or, without positions, 1 for a wrong label."""
        if not self.windows.has_position.any():
            return (self.fixes.label != self.windows.label).astype(float)
        distances_m = np.linalg.norm(self.fixes.xy_m - self.windows.xy_m, axis=1)
        return np.nan_to_num(distances_m, nan=float(np.hypot(*np.ptp(self.windows.xy_m, axis=0))))


def fit_estimator(
    candidates: Sequence[type[ObservationModel]], radio_map: RadioMap
) -> tuple[PositionEstimator, list[HeldOutResult]]:
    """Return the calibrated estimator for `radio_map` from the `candidates`, and its held-out results."""
    states = build_state_space(radio_map)
    fusion, validations = fit_fusion(candidates, radio_map, states)
    detector = StalenessDetector.fit(radio_map, states, fusion, validations[0])
    estimator = PositionEstimator(states, build_dynamics(radio_map), fusion, detector)
    if radio_map.is_trajectory.any() and len(validations[0].windows):
        estimator, result = _temper_fusion(estimator, validations[0])
        results = [result]
    else:
        results = [
            filter_held_out(estimator, validation) for validation in validations if len(validation.windows)
        ]
    reliability = UNVALIDATED_RELIABILITY
    if results and results[0].held_out == "visits":
        ceiling = UNVALIDATED_RELIABILITY if radio_map.is_pseudo_labelled.any() else 1
        reliability = min(ceiling, _estimate_label_reliability(results[0]))
    estimator = replace(estimator, label_reliability=reliability)
    if results and states.grid is not None and results[0].held_out != "halves of takes":
        widening = UNSEEN_VARIATION_FACTOR if radio_map.is_single_route else 1
        mean_error_m = float(compute_group_means(results[0].errors, results[0].unit).mean())
        estimator = replace(
            estimator,
            radius_scale=widening * max(MIN_RADIUS_SCALE, *map(_estimate_radius_scale, results)),
            min_radius_m=widening * mean_error_m,
        )
    return estimator, results


def _temper_fusion(
    estimator: PositionEstimator, validation: CrossValidation
) -> tuple[PositionEstimator, HeldOutResult]:
    """Return `estimator` with the stronger tempering, unless its `validation` error is significantly higher.

    This is the one-standard-error rule: later walks differ from the survey more than its folds do.
    """
    factors = validation.windows.config.tempering_factors
    candidates = [replace(estimator, fusion=estimator.fusion.scale_weights(factor)) for factor in factors]
    results = [filter_held_out(candidate, validation) for candidate in candidates]
    index = (
        0
        if is_significantly_lower(*(compute_group_means(result.errors, result.unit) for result in results))
        else 1
    )
    return candidates[index], results[index]


def filter_held_out(estimator: PositionEstimator, validation: CrossValidation) -> HeldOutResult:
    """Run the filter of `estimator` over the out-of-fold likelihoods of `validation`."""
    windows = validation.windows
    states = estimator.states
    fold = validation.fold[validation.is_scored]
    fusion = estimator.fusion
    if validation.held_out != "visits" and fusion.revisit_probability < 1:  # these folds contain no revisits
        fusion = replace(fusion, revisit_probability=0.0)
    beliefs = np.empty((len(windows), len(states)), np.float32)
    for is_test in get_test_masks(fold):
        fold_states = states
        if validation.held_out == "regions" and states.grid is not None:  # the prior must not know the region
            locations_m = np.unique(windows.xy_m[~is_test], axis=0)
            fold_states = replace(states, grid=fit_prior(states.grid, locations_m, windows.config))
        outputs, terms = (select_rows(values, is_test) for values in (validation.outputs, validation.terms))
        likelihoods = fusion.combine_terms(outputs, terms, fold_states)
        rows = np.flatnonzero(is_test)
        time_s = windows.time_s[rows]
        # A new run starts with each take, and after windows that are in another fold or are not scored.
        is_start = (np.diff(windows.take[rows]) != 0) | (
            np.diff(time_s) > MAX_STEP_WINDOWS * windows.window_s
        )
        for run in np.split(np.arange(len(rows)), 1 + np.flatnonzero(is_start)):
            beliefs[rows[run]] = SurveyFilter(fold_states, estimator.dynamics).run(
                time_s[run], likelihoods.select(run)
            )
    zeros = np.zeros(len(windows))
    if states.grid is not None:  # the score is the belief's own radius, before the walls limit it
        estimator = replace(estimator, states=replace(states, grid=replace(states.grid, has_walls=False)))
    fixes = estimator.summarise_beliefs(windows.time_s, beliefs, staleness=zeros, remoteness=zeros)
    unit = encode_groups(np.column_stack([windows.take, windows.is_trajectory * (windows.time_s // BLOCK_S)]))
    return HeldOutResult(validation.held_out, windows, fixes, unit)


def _estimate_radius_scale(result: HeldOutResult) -> float:
    """Return the conformal quantile of the error over the radius in `result`. Each unit weighs the same."""
    ratios = result.errors / np.nan_to_num(result.fixes.radius_m, nan=np.inf)
    coverage = result.windows.config.region_coverage if result.held_out == "regions" else COVERAGE
    unit_sizes = np.bincount(result.unit)
    return compute_conformal_quantile(ratios, coverage, len(unit_sizes), 1 / unit_sizes[result.unit])


def _estimate_label_reliability(result: HeldOutResult) -> float:
    """Return the accuracy over the mean claimed probability, with one failure added (Laplace's rule)."""
    claimed = compute_group_means(result.fixes.probability, result.unit)
    correct = compute_group_means((result.fixes.label == result.windows.label).astype(float), result.unit)
    return float(min(correct.sum(), claimed.sum()) / (claimed.sum() + 1))
