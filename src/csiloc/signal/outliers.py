"""The TDL paper's outlier filter, based on clustering by fast search and find of density peaks (CFDP).

An outlier has a low local density, and is far from the density peak.
"""

import math
from functools import lru_cache

import numpy as np

from csiloc.core.arrays import BoolArray, FloatArray, IntArray
from csiloc.signal.windows import Packets, Windows

CUTOFF_QUANTILE = 0.2
"""The fraction of sample pairs that are within the cutoff distance."""
MAX_OUTLIER_DENSITY = 0.1
"""As a fraction of the peak's density."""
DISTANCE_FACTOR = 3.0
"""An outlier is more than this many times the median distance from the peak."""
MAX_REFERENCE_SAMPLES = 256
"""Density is counted among this many evenly spaced samples, so that the cost is linear."""


def find_normal_samples(
    samples: FloatArray, cutoff_quantile: float = CUTOFF_QUANTILE, distance_factor: float = DISTANCE_FACTOR
) -> BoolArray:
    """Return the mask (..., n) of inliers in each set of `samples` (..., n, n_features).

    `cutoff_quantile` and `distance_factor` are as their default constants describe.
    """
    sample_count = samples.shape[-2]
    if sample_count < 3:
        return np.ones(samples.shape[:-1], bool)
    step = -(-sample_count // MAX_REFERENCE_SAMPLES)
    centred = samples - np.einsum("...ij->...j", samples)[..., None, :] / sample_count
    norms = np.vecdot(centred, centred)
    products = centred @ centred[..., ::step, :].mT
    products *= 2
    squared_distances = norms[..., None] + norms[..., None, ::step]
    squared_distances -= products
    pairs = squared_distances.reshape(*norms.shape[:-1], math.prod(products.shape[-2:])).take(
        _get_pair_indices(sample_count, step), -1
    )
    is_close = squared_distances <= _compute_quantile(pairs, cutoff_quantile)[..., None]
    density = is_close.astype(np.float32) @ np.ones(is_close.shape[-1], np.float32)
    is_dense = density - 1.0 > MAX_OUTLIER_DENSITY * density.max(axis=-1, keepdims=True).astype(float)
    peaks = density.argmax(axis=-1)
    centred -= centred[*np.indices(peaks.shape, sparse=True), peaks][..., None, :]
    squared_peak_distances = np.vecdot(centred, centred)
    is_near = squared_peak_distances <= distance_factor**2 * _compute_quantile(squared_peak_distances, 0.5)
    return is_dense | is_near


@lru_cache(64)
def _get_pair_indices(sample_count: int, step: int) -> IntArray:
    """Return the flat index in (sample_count, n_references) of each pair of every `step`-th sample."""
    reference_count = -(-sample_count // step)
    rows, columns = np.triu_indices(reference_count, 1)
    return rows * step * reference_count + columns


def _compute_quantile(values: FloatArray, level: float) -> FloatArray:
    """Return the `level` quantile (..., 1) of `values`. A partition is faster than np.quantile."""
    rank = min(int(level * values.shape[-1]), values.shape[-1] - 1)
    return np.partition(values, rank)[..., rank, None]


def compute_filtered_amplitudes(windows: Windows) -> FloatArray:
    """Return the mean amplitudes (n_windows, n_features) of the inlier packets of `windows`."""
    return np.hstack([compute_filtered_link_amplitudes(packets) for packets in windows.links])


def compute_filtered_link_amplitudes(packets: Packets) -> FloatArray:
    """Return the mean amplitudes (n_windows, n_features) of the inliers among one link's `packets`."""
    feature_count = math.prod(packets.csi.shape[1:])
    means = np.full((len(packets.counts), feature_count), np.nan, np.float32)
    for indices, samples in packets.group_by_size(np.abs(packets.csi).reshape(-1, feature_count)):
        means[indices] = _average_inliers(samples)
    return means


@np.errstate(invalid="ignore")
def _average_inliers(samples: FloatArray) -> FloatArray:
    """Return the mean (n_windows, n_features) over the inliers of `samples` (n_windows, n, n_features)."""
    is_finite = np.isfinite(samples)
    if is_finite.all():
        weights = find_normal_samples(samples).astype(samples.dtype)
        return np.vecmat(weights, samples) / weights.sum(axis=1, keepdims=True)
    # A missing stream is no sign of an outlier, so the filter sees the window's mean there.
    means = samples.sum(axis=1, where=is_finite, keepdims=True) / is_finite.sum(axis=1, keepdims=True)
    is_inlier = is_finite & find_normal_samples(np.where(is_finite, samples - means, 0))[..., None]
    return samples.sum(axis=1, where=is_inlier) / is_inlier.sum(axis=1)
