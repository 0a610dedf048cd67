"""Dropping windows of a large survey before their features are extracted."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from csiloc.core.arrays import BoolArray
from csiloc.methods.base import FeatureExtractor
from csiloc.signal.windows import Windows
from csiloc.stats.groups import RUN_LENGTH, compute_quota, subsample_per_group


class WindowThinner:
    """Shares `max_bytes` of the results of `extract_features` among takes. The longest lose windows first."""

    def __init__(
        self, take_sizes: Mapping[str, int], extract_features: FeatureExtractor, max_bytes: int
    ) -> None:
        """`take_sizes` are proportional to the takes' lengths, by name. Other takes are never thinned."""
        self._take_sizes = take_sizes
        self._sizes = np.array(list(take_sizes.values()))
        self._extract_features = extract_features
        self._max_bytes = max_bytes
        self._max_windows: int | None = None

    def thin_windows(self, take_name: str, windows: Windows) -> Windows:
        """Return the share of `windows` that the take `take_name` keeps."""
        if take_name not in self._take_sizes:
            return windows
        window_count = len(windows.time_s)
        if self._max_windows is None:
            first_window = _select_windows(windows, np.arange(window_count) == 0)
            self._max_windows = self._max_bytes // self._extract_features(first_window).nbytes
        window_counts = np.ceil(self._sizes / self._take_sizes[take_name] * window_count).astype(int)
        if (quota := compute_quota(window_counts, self._max_windows)) >= window_count:
            return windows
        return _select_windows(windows, subsample_per_group(np.zeros(window_count, int), quota, RUN_LENGTH))


def _select_windows(windows: Windows, is_kept: BoolArray) -> Windows:
    links = tuple(packets.select(is_kept[packets.window]) for packets in windows.links)
    return replace(windows, links=links).drop_unavailable() or windows
