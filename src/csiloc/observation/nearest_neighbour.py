"""Fingerprint matching by cosine distance, after PCA and within-class covariance normalisation."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, ClassVar, Self

import numpy as np

from csiloc.core.arrays import BoolArray, FloatArray, IntArray
from csiloc.core.schema import Key
from csiloc.observation.base import Domain, ObservationModel, merge_folds, register_observation_model
from csiloc.observation.features import (
    centre_fingerprints,
    compute_group_scale,
    list_column_names,
    stack_fingerprints,
)
from csiloc.observation.radio_map import Features, RadioMap
from csiloc.signal.amplitude import compute_column_means
from csiloc.stats.distances import compute_squared_distances, normalize_rows
from csiloc.stats.groups import compute_group_means, encode_groups, subsample_per_group
from csiloc.stats.projections import compute_principal_axes, compute_whitening
from csiloc.tracking.state_space import StateSpace
from csiloc.validation.splitters import get_test_masks

MIN_DISTANCE = 1e-6
"""The resolution of a squared distance between unit vectors in single precision."""


@register_observation_model
@dataclass(frozen=True, eq=False)
class NearestNeighbourModel(ObservationModel):
    """log L(r) = k log(d0 / d_r), where d_r is the squared distance to reference point r's nearest template.

    The normalisation is that of Hatch, Kajarekar and Stolcke (2006). d0 is the distance that windows from
    unsurveyed positions seldom get under, so L is a likelihood ratio against them.
    """

    type_name: ClassVar[str] = "nearest-neighbour"
    domain: ClassVar[Domain] = "reference-points"
    match_weight: ClassVar[float] = 1.0

    feature_mean: Annotated[FloatArray, Key("feature_mean", "values")]
    projection: Annotated[FloatArray, Key("projection", "values components")]
    templates: Annotated[FloatArray, Key("templates", "templates components")]
    reference_point: Annotated[IntArray, Key("reference_point", "templates")]
    """Ascending."""
    distance_exponent: Annotated[float, Key("distance_exponent")]
    background_distance: Annotated[float, Key("background_distance")] = 1.0

    @classmethod
    def get_revisit_weight(cls, interpolation_weight: float, radio_map: RadioMap) -> float:
        """Return 1 for labels, which nothing else may tell apart. With positions, it counts as a match."""
        return interpolation_weight if radio_map.has_enough_positions else 1.0

    @classmethod
    def fit(cls, radio_map: RadioMap, states: StateSpace) -> Self:
        """Return the model of the windows in `radio_map`, for the reference points of `states`."""
        return cls.cross_validate(
            radio_map, states, np.zeros(len(radio_map), int), np.zeros(len(radio_map), bool)
        )[0]

    @classmethod
    def cross_validate(
        cls, radio_map: RadioMap, states: StateSpace, fold: IntArray, is_scored: BoolArray
    ) -> tuple[Self, FloatArray]:
        """Fit each `fold` of `radio_map`. They share the principal axes, which use no labels."""
        component_count, shrinkage = cls._get_size_and_shrinkage(radio_map)
        mean = compute_column_means(stack_fingerprints(radio_map.features)).astype(np.float32)
        centred = centre_fingerprints(radio_map.features, mean)
        scale = cls._compute_scale(centred, radio_map).astype(np.float32)
        axes = scale[:, None] * compute_principal_axes(centred * scale, component_count)
        scores = centred @ axes
        point = states.find_reference_points(radio_map.label, radio_map.xy_m, radio_map.is_trajectory)

        # A template at a guessed position would match its own take, and claim too small a radius.
        is_template = ~(radio_map.is_pseudo_labelled & radio_map.has_position)

        def fit_rows(is_train: BoolArray) -> tuple[Self, FloatArray]:
            own = encode_groups(point[is_train])
            residual = scores[is_train] - compute_group_means(scores[is_train], own)[own]
            residual[radio_map.is_trajectory[is_train]] = 0
            # Of pseudo-labelled rows only each session's mean shift counts, which wrong labels barely affect.
            if (is_pseudo := radio_map.is_pseudo_labelled[is_train]).any():
                session = encode_groups(radio_map.session[is_train][is_pseudo])
                residual[is_pseudo] = compute_group_means(residual[is_pseudo], session)[session]
            whitening: FloatArray = np.eye(scores.shape[1], dtype=np.float32)
            if residual.any():
                whitening = compute_whitening(residual.T @ residual, shrinkage)
            embedded = scores @ whitening
            templates = cls._build_templates(embedded[is_train & is_template], point[is_train & is_template])
            exponent = radio_map.config.distance_exponent
            return cls(mean, axes @ whitening, *templates, exponent), normalize_rows(embedded)

        model: Self
        model, embedded = fit_rows(np.ones(len(radio_map), bool))
        background = _estimate_background_distance(embedded, radio_map) if cls.match_weight else 1.0
        parts = []
        for is_test in get_test_masks(fold):
            fold_model, fold_embedded = (
                fit_rows(~is_test) if (is_test & is_scored).any() else (model, embedded)
            )
            fold_model = replace(fold_model, background_distance=background)
            parts.append(fold_model._score_embedded(fold_embedded[is_test & is_scored], states))
        return replace(model, background_distance=background), merge_folds(parts, fold, is_scored)

    @staticmethod
    def _compute_scale(centred: FloatArray, radio_map: RadioMap) -> FloatArray:
        """Return the factor (n_values,) that gives each statistic the same total variance."""
        statistic = encode_groups(np.strings.rpartition(list_column_names(radio_map.features), "/")[0])
        return compute_group_scale(centred, statistic)

    @staticmethod
    def _get_size_and_shrinkage(radio_map: RadioMap) -> tuple[int, float]:
        return radio_map.config.neighbour_size, radio_map.config.neighbour_shrinkage

    @staticmethod
    def _build_templates(embedded: FloatArray, point: IntArray) -> tuple[FloatArray, IntArray]:
        order = np.argsort(point, kind="stable")
        return normalize_rows(embedded[order]), point[order]

    @cached_property
    def _template_groups(self) -> tuple[IntArray, IntArray]:
        return np.unique(self.reference_point, return_index=True)

    def embed_features(self, features: Features) -> FloatArray:
        """Return the unit vectors (n_windows, n_components) between which distances are measured."""
        return normalize_rows(centre_fingerprints(features, self.feature_mean) @ self.projection)

    def compute_log_likelihood(self, features: Features, states: StateSpace) -> FloatArray:
        """Return the log-likelihood ratio (n_windows, n_reference_points) of `features` on `states`."""
        return self._score_embedded(self.embed_features(features), states)

    def _score_embedded(self, embedded: FloatArray, states: StateSpace) -> FloatArray:
        points, starts = self._template_groups
        distances = compute_squared_distances(embedded, self.templates)
        if len(points) < len(self.templates):
            distances = np.minimum.reduceat(distances, starts, axis=1)
        log_likelihood = np.full((len(embedded), len(states.successor)), np.nan, np.float32)
        log_likelihood[:, points] = self.distance_exponent * np.log(
            self.background_distance / (distances + MIN_DISTANCE)
        )
        return log_likelihood


def _estimate_background_distance(embedded: FloatArray, radio_map: RadioMap) -> float:
    """Return a low quantile of the distance from a window to the nearest one at another location."""
    group = radio_map.location_fold if radio_map.has_enough_positions else radio_map.reference_point
    is_sampled = subsample_per_group(radio_map.take, radio_map.config.max_scored_windows)
    distances = compute_squared_distances(embedded[is_sampled], embedded)
    nearest = np.where((group[is_sampled, None] == group) | radio_map.is_pseudo_labelled, 4, distances).min(
        axis=1
    )
    has_spot_grid = radio_map.has_enough_positions and not radio_map.is_trajectory.any()
    ratio = radio_map.config.between_spots_ratio if has_spot_grid else 1.0
    return ratio * float(np.quantile(nearest, radio_map.config.match_quantile)) + MIN_DISTANCE
