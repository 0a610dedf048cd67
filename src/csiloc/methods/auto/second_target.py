"""Detection of two stationary people from a survey of one, whose residuals add."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, NamedTuple, Self

import numpy as np

from csiloc.core.arrays import FloatArray, IntArray
from csiloc.core.schema import Key, register_component
from csiloc.observation.radio_map import Features, RadioMap, select_rows
from csiloc.observation.residual_subspace import COVARIANCE_SCALES, LinkSubspace, fit_subspaces
from csiloc.stats.complex_gaussian import StudentTComponents, WishartComponents
from csiloc.stats.distances import compute_median_spacing, compute_squared_distances
from csiloc.stats.groups import subsample_per_group
from csiloc.stats.probability import compute_log_sum_exp, compute_softmax
from csiloc.tracking.state_estimates import compute_credible_radius, estimate_position
from csiloc.validation.splitters import get_test_masks

MAX_LOCATIONS = 64
"""Pairs grow as the square of this, so a larger survey lends an even spread of its locations."""
MEAN_WEIGHT = 0.5
"""The mean residual's likelihood is tempered, as two bodies also shadow each other."""
NOVELTY_PENALTY = 2.0
"""Log odds against a pair for each factor of e by which the power outside the subspace exceeds the survey's.
A pair explains more than one body can, so it would otherwise account for any change of the room."""
FALSE_ALARM_RATE = 0.15
"""For one person a whole spacing from every surveyed spot, which is the worst case."""
MIN_DETECTION_RATE = 0.5
VALIDATION_WINDOWS = 200


class PairComponents(NamedTuple):
    """One link's densities for each pair of locations."""

    mean: StudentTComponents
    covariance: WishartComponents


@register_component("second-target-detector")
@dataclass(frozen=True, eq=False)
class SecondTargetDetector:
    """A test on the Bayes factor of two people against one, each uniform over the surveyed locations."""

    subspaces: Annotated[tuple[LinkSubspace, ...], Key("subspaces")]
    threshold: Annotated[float, Key("threshold")]
    """On the log Bayes factor of one window."""

    @classmethod
    def fit(cls, radio_map: RadioMap) -> Self | None:
        """Return the detector, or None unless it tells held-out people in `radio_map` from sums of two."""
        detector = cls(fit_subspaces(radio_map), 0.0)
        is_sampled = subsample_per_group(radio_map.take, VALIDATION_WINDOWS)
        rng = np.random.default_rng(radio_map.seed)
        single_scores = []
        pair_scores = []
        for is_test in get_test_masks(radio_map.location_fold):
            trial = cls(fit_subspaces(radio_map, ~is_test), 0.0)
            if not (trial._has_common_locations and detector._has_common_locations):
                return None
            surveyed = np.flatnonzero(is_sampled & ~is_test)
            rows, other_rows = rng.choice(surveyed, (2, (is_sampled & is_test).sum()))
            single_scores.append(trial._score_windows(select_rows(radio_map.features, is_sampled & is_test)))
            pair_scores.append(trial._score_windows(_add_residuals(radio_map.features, rows, other_rows)))
        threshold = max(0.0, float(np.quantile(np.concatenate(single_scores), 1 - FALSE_ALARM_RATE)))
        detection_rate = np.mean(np.concatenate(pair_scores) > threshold)
        return replace(detector, threshold=threshold) if detection_rate >= MIN_DETECTION_RATE else None

    def _score_windows(self, features: Features) -> FloatArray:
        return self.compute_log_bayes_factor(self.compute_log_likelihood(features))

    @property
    def _has_common_locations(self) -> bool:
        return (
            len({len(subspace.xy_m) for subspace in self.subspaces}) == 1 and len(self.subspaces[0].xy_m) > 2
        )

    @cached_property
    def _pairs(self) -> IntArray:
        """(2, n_pairs): locations that farthest point sampling chose."""
        xy_m = self.subspaces[0].xy_m
        chosen = [0]
        while len(chosen) < min(MAX_LOCATIONS, len(xy_m)):
            chosen.append(int(compute_squared_distances(xy_m, xy_m[chosen]).min(axis=1).argmax()))
        return np.array(chosen)[np.array(np.triu_indices(len(chosen), 1))]

    @cached_property
    def _components(self) -> list[PairComponents]:
        return [
            PairComponents(
                subspace.build_mean_components(
                    subspace.mean[self._pairs].sum(axis=0), subspace.mean_covariance[self._pairs].sum(axis=0)
                ),
                # One person who walks has as large a covariance as two, so the largest scale is left out.
                WishartComponents.from_covariances(
                    subspace.motion_covariance[self._pairs].sum(axis=0), COVARIANCE_SCALES[:-1]
                ),
            )
            for subspace in self.subspaces
        ]

    def compute_log_likelihood(self, features: Features) -> FloatArray:
        """Return the log-likelihood (n_windows, n_pairs + n_locations) of pairs, then of single people."""
        terms = []
        for subspace, pair in zip(self.subspaces, self._components, strict=True):
            statistics = subspace.project_features(features)
            two = MEAN_WEIGHT * pair.mean.compute_log_density(
                statistics.mean
            ) + pair.covariance.compute_log_density(statistics.covariance)
            two -= (
                NOVELTY_PENALTY
                * np.log(np.maximum(statistics.reconstruction_error / subspace.max_reconstruction_error, 1))[
                    :, None
                ]
            )
            one = MEAN_WEIGHT * np.logaddexp(
                *subspace.compute_mean_log_density(statistics)
            ) + subspace.compute_covariance_log_density(statistics)
            terms.append(np.hstack([two, one]) * statistics.is_valid[:, None])
        return np.sum(terms, axis=0)

    def compute_log_bayes_factor(self, log_likelihood: FloatArray) -> FloatArray:
        """Return the log Bayes factor (n_windows,) for the output of `compute_log_likelihood`."""
        two, one = np.split(log_likelihood, [self._pairs.shape[1]], axis=1)
        return compute_log_sum_exp(two) - compute_log_sum_exp(one) - np.log(two.shape[1] / one.shape[1])

    def estimate_positions(self, log_likelihood: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return both positions (2, 2) and their radii (2,), from one row of `log_likelihood`."""
        xy_m = self.subspaces[0].xy_m
        extent_m = compute_median_spacing(xy_m) / 2
        pairs = self._pairs
        belief = compute_softmax(log_likelihood[: pairs.shape[1]])
        positions_m = xy_m[pairs[:, belief.argmax()]]
        for _ in range(3):  # assign each pair's members to the two estimates, and estimate again
            distances_m = np.sqrt(compute_squared_distances(positions_m, xy_m))
            is_swapped = distances_m[[[0], [1]], pairs].sum(axis=0) > distances_m[[[1], [0]], pairs].sum(
                axis=0
            )
            members = np.where(is_swapped, pairs[::-1], pairs)
            marginals = np.array([np.bincount(member, belief, len(xy_m)) for member in members], float)
            positions_m = estimate_position(marginals, xy_m, extent_m)
        return positions_m, compute_credible_radius(marginals, xy_m, extent_m, positions_m)


def _add_residuals(features: Features, rows: IntArray, other_rows: IntArray) -> Features:
    """Return the residual features of two people, as the sum of the windows at `rows` and `other_rows`."""
    return {
        name: values[rows] + values[other_rows]
        for name, values in features.items()
        if name.startswith("residual-")
    }
