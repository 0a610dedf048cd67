"""Mean amplitudes, the features of `knn` and the baselines, and the imputation of missing ones."""

import numpy as np

from csiloc.core.arrays import FloatArray
from csiloc.signal.windows import Windows


def compute_mean_amplitudes(windows: Windows) -> FloatArray:
    """Return the mean (n_windows, n_features) of each stream and subcarrier of `windows`, or NaN."""
    window_count = len(windows.time_s)
    means = [link.mean(np.abs(link.csi)).reshape(window_count, -1) for link in windows.links]
    return np.concatenate(means, axis=1)


def compute_column_means(features: FloatArray) -> FloatArray:
    """Return each column's mean over its finite entries in `features` (n_rows, n_features), or 0."""
    is_finite = np.isfinite(features)
    if is_finite.all():
        return features.sum(axis=0, dtype=float) / max(len(features), 1)
    return np.where(is_finite, features, 0).sum(axis=0, dtype=float) / np.maximum(is_finite.sum(axis=0), 1)


def impute_missing(features: FloatArray, fill_values: FloatArray) -> FloatArray:
    """Return a copy of `features` (n_rows, n_features) with `fill_values` (n_features,) where not finite."""
    return np.where(np.isfinite(features), features, fill_values)
