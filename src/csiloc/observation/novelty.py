"""Novelty detection: how far a fingerprint is from the nearest surveyed one."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from csiloc.core.arrays import BoolArray, FloatArray, IntArray
from csiloc.core.schema import Key, register_component
from csiloc.observation.features import (
    centre_fingerprints,
    compute_group_scale,
    list_column_names,
    stack_fingerprints,
)
from csiloc.observation.radio_map import Features, RadioMap
from csiloc.signal.amplitude import compute_column_means
from csiloc.stats.distances import compute_squared_distances
from csiloc.stats.groups import encode_groups, subsample_per_group

MAX_TEMPLATES = 400
"""Novelty needs a sample of the survey, not all of it."""
DISTANCE_FLOOR = 0.2
"""In units of a statistic's variance. Closer matches than this are no further evidence of the same room."""


@register_component("novelty-model")
@dataclass(frozen=True, eq=False)
class NoveltyModel:
    """The mean over statistics of the log squared distance to the nearest template.

    Each statistic is scaled to unit variance. The logarithm keeps one changed statistic, such as the level,
    from looking like another room, which changes all of them.
    """

    feature_mean: Annotated[FloatArray, Key("feature_mean", "values")]
    scale: Annotated[FloatArray, Key("scale", "values")]
    templates: Annotated[FloatArray, Key("templates", "templates values")]
    statistic_starts: Annotated[IntArray, Key("statistic_starts", "statistics")]
    """The first column of each statistic of each link."""

    @classmethod
    def fit(cls, radio_map: RadioMap, is_scored: BoolArray) -> tuple[Self, FloatArray]:
        """Return the model of `radio_map`, and the novelty of the rows in the mask `is_scored` (n_rows,).

        Each of those is measured against other locations only. It is NaN where there are none.
        """
        mean = compute_column_means(stack_fingerprints(radio_map.features)).astype(np.float32)
        scaled = centre_fingerprints(radio_map.features, mean)
        statistic = encode_groups(list_column_names(radio_map.features))
        scale = compute_group_scale(scaled, statistic).astype(np.float32)
        scaled *= scale
        is_template = subsample_per_group(radio_map.take, MAX_TEMPLATES)
        model = cls(mean, scale, scaled[is_template], np.unique(statistic, return_index=True)[1])
        group = radio_map.location_fold if radio_map.has_enough_positions else radio_map.reference_point
        is_excluded = (group[is_scored, None] == group[is_template]) | radio_map.is_pseudo_labelled[
            is_template
        ]
        is_known = np.isfinite(stack_fingerprints(radio_map.features)[is_scored])
        novelty = model._score_rows(scaled[is_scored], is_known, is_excluded)
        return model, np.where(is_excluded.all(axis=1), np.nan, novelty)

    def compute_novelty(self, features: Features) -> FloatArray:
        """Return the novelty (n_windows,) of the windows in `features`."""
        scaled = (stack_fingerprints(features) - self.feature_mean) * self.scale
        is_known = np.isfinite(scaled)
        return self._score_rows(np.where(is_known, scaled, 0), is_known, np.zeros((1, 1), bool))

    def _score_rows(self, scaled: FloatArray, is_known: BoolArray, is_excluded: BoolArray) -> FloatArray:
        nearest = np.where(is_excluded, np.inf, compute_squared_distances(scaled, self.templates)).argmin(
            axis=1
        )
        squares = np.add.reduceat(
            is_known * (scaled - self.templates[nearest]) ** 2, self.statistic_starts, axis=1
        )
        weight = np.logical_or.reduceat(is_known, self.statistic_starts, axis=1)
        return (weight * np.log(squares + DISTANCE_FLOOR)).sum(axis=1) / weight.sum(axis=1).clip(1)
