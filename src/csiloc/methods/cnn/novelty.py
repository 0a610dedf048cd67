"""Detection of windows that are unlike the survey, independently of the network's confidence."""

from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Annotated, Self

import numpy as np

from csiloc.core.arrays import BoolArray, FloatArray
from csiloc.core.fixes import STALE_THRESHOLD
from csiloc.core.schema import Key, register_component
from csiloc.stats.blocks import map_blocks, subsample_evenly
from csiloc.stats.distances import compute_squared_distances

MAX_FINGERPRINTS = 1000
AVERAGING_RATE = 0.25
"""The weight of each new window in the exponential moving average of the distance."""
TYPICAL_QUANTILE = 0.8
STALE_QUANTILE = 0.97
"""Both are of that average over the validation windows."""
MIN_STALE_RATIO = 1.06
"""Of the two quantiles. A few validation windows understate the spread of later ones."""
MAX_SCORE = 4.0
"""Limits how long one outlier stays in the average."""


@register_component("cnn.novelty_detector")
@dataclass(frozen=True, eq=False)
class NoveltyDetector:
    """Scores a window by the distance from its fingerprint to the nearest surveyed one."""

    fingerprints: Annotated[FloatArray, Key("fingerprints", "windows links features")]
    typical_distance: Annotated[float, Key("typical_distance")]
    """The distance up to which staleness is 0."""
    stale_distance: Annotated[float, Key("stale_distance")]
    """The distance at which staleness is STALE_THRESHOLD."""

    @classmethod
    def fit(cls, fingerprints: FloatArray, is_validation: BoolArray) -> Self:
        """Store `fingerprints` (n_windows, n_links, n_features). Those of `is_validation` set the scale."""
        stored = subsample_evenly(np.arange(len(fingerprints)), MAX_FINGERPRINTS)
        references = fingerprints[stored[~is_validation[stored]]]
        distances = _compute_nearest_distances(fingerprints[is_validation], references)
        averages = _compute_moving_average(distances, float(np.median(distances)))
        typical, stale = np.quantile(averages, [TYPICAL_QUANTILE, STALE_QUANTILE]).tolist()
        return cls(fingerprints[stored], typical, max(stale, MIN_STALE_RATIO * typical, 1e-3))

    def merge_fingerprints(self, other: NoveltyDetector) -> Self:
        """Return this detector with the fingerprints of `other` too, subsampled to MAX_FINGERPRINTS."""
        fingerprints = np.concatenate([other.fingerprints, self.fingerprints])
        return replace(self, fingerprints=subsample_evenly(fingerprints, MAX_FINGERPRINTS))

    def compute_scores(self, fingerprints: FloatArray, previous_score: float) -> FloatArray:
        """Return the unclipped staleness (n_windows,) of the `fingerprints` that follow `previous_score`."""
        excess = _compute_nearest_distances(fingerprints, self.fingerprints) - self.typical_distance
        scores = STALE_THRESHOLD * excess / (self.stale_distance - self.typical_distance)
        return _compute_moving_average(np.minimum(scores, MAX_SCORE), previous_score)

    def compute_relative_distances(self, scores: FloatArray) -> FloatArray:
        """Return the average distances behind `scores`, as multiples of `typical_distance`."""
        excess = scores / STALE_THRESHOLD * (self.stale_distance - self.typical_distance)
        return 1 + excess / max(self.typical_distance, 1e-6)


def _compute_moving_average(values: FloatArray, initial: float) -> FloatArray:
    averages = accumulate(
        values.tolist(), lambda old, new: old + AVERAGING_RATE * (new - old), initial=initial
    )
    return np.fromiter(averages, float)[1:]


def _compute_nearest_distances(queries: FloatArray, references: FloatArray) -> FloatArray:
    """Return the least RMS difference (n_queries,) from `references`, over the links that each query has."""

    def search_block(block: FloatArray) -> FloatArray:
        has_link = block.any(axis=2)
        total = np.zeros((len(block), len(references)), np.float32)
        for link in range(block.shape[1]):
            total += has_link[:, [link]] * compute_squared_distances(block[:, link], references[:, link])
        return np.sqrt(total.min(axis=1) / (has_link.sum(axis=1).clip(1) * block.shape[2]))

    return map_blocks(search_block, queries, len(references))
