"""Nearest-neighbour search, and the fingerprint database that `knn` and `tdl` query."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from csiloc.core.arrays import FloatArray, IntArray, TextArray
from csiloc.core.fixes import Fixes
from csiloc.core.schema import Key, register_component
from csiloc.stats.blocks import map_blocks


def find_nearest(queries: FloatArray, points: FloatArray, count: int) -> IntArray:
    """Return the indices (n_queries, count) of the `points` nearest to each of `queries`, nearest first.

    Both have shape (n, n_features).
    """
    return _search_table(queries, _build_search_table(points), count)


def _build_search_table(points: FloatArray) -> FloatArray:
    """Return a column [b, -|b|^2 / 2] for each b of `points`. Times [a, 1], the nearest to a is largest."""
    return np.ascontiguousarray(np.vstack([points.T, -np.vecdot(points, points) / 2]))


def _search_table(queries: FloatArray, table: FloatArray, count: int) -> IntArray:
    point_count = table.shape[1]
    count = min(count, point_count)

    def search_block(block: FloatArray) -> IntArray:
        extended = np.ones((len(block), len(table)), table.dtype)
        extended[:, :-1] = block
        scores = extended @ table
        row_starts = np.arange(0, scores.size, point_count)
        indices = [scores.argmax(axis=1)]
        while len(indices) < count:  # faster than a partition for a small `count`
            scores.put(row_starts + indices[-1], -np.inf)
            indices.append(scores.argmax(axis=1))
        return np.array(indices).T

    return map_blocks(search_block, queries, point_count)


@register_component("fingerprint_database")
@dataclass(frozen=True, eq=False)
class FingerprintDatabase:
    """The fingerprints of the surveyed windows, with their ground truth."""

    fingerprints: Annotated[FloatArray, Key("fingerprints", "windows features")]
    xy_m: Annotated[FloatArray, Key("xy_m", "windows 2")]
    label: Annotated[TextArray, Key("label", "windows")]

    @cached_property
    def _search_index(self) -> tuple[FloatArray, FloatArray]:
        """The mean, and the search table of the centred fingerprints. Centring keeps float32 accurate."""
        mean = self.fingerprints.mean(axis=0)
        return mean, _build_search_table((self.fingerprints - mean).astype(np.float32, copy=False))

    @cached_property
    def _label_codes(self) -> IntArray:
        """(n_windows,): an integer for each label, which is compared faster than text."""
        return np.unique(self.label, return_inverse=True)[1]

    @cached_property
    def _position_sums(self) -> FloatArray:
        """(n_windows, 4): `xy_m` with 0 for NaN, then 1 for each known coordinate."""
        is_known = np.isfinite(self.xy_m)
        return np.hstack([np.where(is_known, self.xy_m, 0), is_known])

    @np.errstate(invalid="ignore")
    def vote(self, time_s: FloatArray, queries: FloatArray, neighbour_count: int) -> Fixes:
        """Return fixes at `time_s` from the `neighbour_count` nearest to `queries` (n_windows, n_features).

        The position is their mean, and the label their most frequent, with ties going to the nearest.
        """
        mean, table = self._search_index
        indices = _search_table(queries - mean, table, neighbour_count).T
        codes = self._label_codes[indices]
        ranks = np.add.reduce(codes[:, None] == codes).argmax(axis=0)
        sums = np.add.reduce(self._position_sums.take(indices, axis=0))
        label = self.label[indices[ranks, np.arange(len(ranks))]]
        return Fixes.create(time_s, sums[:, :2] / sums[:, 2:], label=label)
