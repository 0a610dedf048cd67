"""Structure functions of the amplitude profile, and the receiver noise that they are compared with."""

from dataclasses import dataclass, fields
from functools import cache
from typing import Self

import numpy as np

from csiloc.core.arrays import Array, FloatArray, IntArray
from csiloc.signal.motion import MAX_PACKETS_PER_SEGMENT, SEGMENT_COUNT
from csiloc.stats.finite import compute_finite_mean, compute_finite_median

SAMPLE_S = 0.5
"""The profile is sampled by medians this long. They reject outlier packets and keep breathing."""
MIN_SAMPLE_SIZE = 4
"""The fewest segments, and packets at the usual rate, from which a median and its noise are estimated."""
MOTION_SPAN = 5
"""Differences in the motion statistic. A step or an outlier changes two, which leaves their median."""
ONSET_SPAN = 2
ONSET_SCATTER_FACTOR = 3.0
"""Motion counts before the median shows it if so many samples in a row differ from their predecessors, up
to this multiple of their scatter that is not white. A step scatters the segments of only one sample."""
SWAY_LAG = 3
"""In samples: about half a breath, over which breathing and postural sway change the profile most."""
SWAY_SPAN = 16
"""Differences in the sway statistic: about two breaths."""
PROFILE_SPAN = 8
"""Samples in the profile that is compared with the backgrounds: 40 packets at the lowest rate."""
HISTORY_LENGTH = SWAY_LAG + SWAY_SPAN
MEDIAN_VARIANCE_FACTOR = np.pi / 2
"""The variance of a median over that of a mean, for Gaussian noise."""
OUTLIER_POWER_RATIO = 4.0
"""A scatter with this multiple of the median power holds an outlier packet, a step or motion."""
DIFFERENCE_ORDER = 4
DIFFERENCE_GAIN = 70
"""A fourth difference over frequency cancels echoes, and multiplies white noise power by C(8, 4)."""


@dataclass(frozen=True, eq=False)
class MotionStatistics:
    """Statistics at the end of each window. Powers are mean squares of the profile, (n_windows, n_links)."""

    profile: FloatArray
    """(n_windows, n_links, n_values): the recent profile, with antennas and bins flattened."""
    motion_power: FloatArray
    """The structure function at a lag of one sample."""
    sway_power: FloatArray
    """The structure function at a lag of SWAY_LAG samples."""
    temporal_noise: FloatArray
    """The variance of a sample that the scatter of its own segments predicts. Fast motion raises it."""
    spectral_noise: FloatArray
    """The part of `temporal_noise` that is white over frequency. Motion hardly raises it."""
    packet_noise: FloatArray
    """The variance of one packet's profile that is white over frequency. No packet rate changes it."""
    packets_per_sample: FloatArray
    """The packets behind a sample. The noise powers are inversely proportional to it."""
    sample_count: IntArray
    """(n_windows,): the samples completed so far."""

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        """Join the windows of `parts`, in order."""
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def select(self, rows: Array | slice) -> Self:
        """Return the windows at the indices, mask or slice `rows`."""
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))


class MotionMeter:
    """Turns consecutive windows' segments into MotionStatistics, causally and in constant memory."""

    def __init__(self, profile_shape: tuple[int, ...], sample_size: int) -> None:
        """Start with `profile_shape` (n_links, n_rx, n_bins), and `sample_size` segments to a sample."""
        self._sample_size = sample_size
        link_count, antenna_count, bin_count = profile_shape
        self._pending = np.empty((0, *profile_shape), np.float32)
        self._samples = np.full((HISTORY_LENGTH, link_count, antenna_count * bin_count), np.nan, np.float32)
        self._noises = np.full((HISTORY_LENGTH, 3, link_count), np.nan, np.float32)
        self._sample_count = 0

    def update(self, profiles: FloatArray, packet_counts: FloatArray) -> tuple[MotionStatistics, FloatArray]:
        """Return the statistics of the next windows, and the samples that they complete.

        `profiles` and `packet_counts` are those of `extract_presence_features`. The samples have shape
        (n_samples, n_links, n_values).
        """
        segments = np.concatenate([self._pending, profiles.reshape(-1, *profiles.shape[2:])])
        completed = (
            len(self._pending) + SEGMENT_COUNT * np.arange(1, len(profiles) + 1)
        ) // self._sample_size
        used_count = completed[-1] * self._sample_size
        groups = segments[:used_count].reshape(-1, self._sample_size, *segments.shape[1:])
        new_samples, new_noises = _summarize_segments(groups)
        samples = np.concatenate([self._samples, new_samples])
        noises = np.concatenate([self._noises, new_noises])
        latest = HISTORY_LENGTH - 1 + completed
        sample_count = self._sample_count + completed

        profile = compute_finite_mean(_gather_history(samples, latest, PROFILE_SPAN), axis=1)
        noise = compute_finite_median(_gather_history(noises, latest, MOTION_SPAN + 1), axis=1)
        # The receiver's noise comes in bursts, and the drift allowance that it sets must not follow them.
        noise[:, 2] = compute_finite_mean(_gather_history(noises[:, 2], latest, HISTORY_LENGTH), axis=1)
        # The scatter of a few packets is skewed, so its median over a few samples often falls far too low.
        history = _gather_history(noises[:, 0], latest, HISTORY_LENGTH)
        noise[:, 0] = compute_finite_mean(np.minimum(history, OUTLIER_POWER_RATIO * noise[:, :1]), axis=1)
        if (is_early := sample_count == 0).any():
            profile[is_early], noise[is_early] = _summarize_segments(profiles[is_early])
        temporal_noise, spectral_noise, segment_noise = noise.transpose(1, 0, 2)
        differences = _compute_differences(samples, latest, lag=1, span=MOTION_SPAN)
        motion_power = compute_finite_median(differences, axis=1)
        motion_power = np.where(np.isnan(motion_power), temporal_noise, motion_power)
        sway_differences = _compute_differences(samples, latest, lag=SWAY_LAG, span=SWAY_SPAN)
        sway_power = compute_finite_median(sway_differences, axis=1)
        sway_power = np.where(np.isnan(sway_power), motion_power, sway_power)
        scatter = ONSET_SCATTER_FACTOR * _gather_history(noises[:, 0] - noises[:, 1], latest, ONSET_SPAN)
        onset_power = np.minimum(differences[:, :ONSET_SPAN], scatter).min(axis=1)
        motion_power = np.fmax(motion_power, onset_power)
        packet_noise = segment_noise * _get_segment_sizes(packet_counts)

        self._pending = segments[used_count:].copy()
        self._samples = samples[-HISTORY_LENGTH:].copy()
        self._noises = noises[-HISTORY_LENGTH:].copy()
        self._sample_count = int(sample_count[-1])

        is_silent = ~find_active_links(profiles)
        profile[is_silent] = motion_power[is_silent] = sway_power[is_silent] = np.nan
        used_counts = np.minimum(packet_counts, SEGMENT_COUNT * MAX_PACKETS_PER_SEGMENT)
        statistics = MotionStatistics(
            profile=profile,
            motion_power=motion_power,
            sway_power=sway_power,
            temporal_noise=temporal_noise,
            spectral_noise=spectral_noise,
            packet_noise=packet_noise,
            packets_per_sample=used_counts * (self._sample_size / SEGMENT_COUNT),
            sample_count=sample_count,
        )
        return statistics, new_samples


def compute_sample_size(window_s: float, rate_hz: float) -> int:
    """Return the segments in a sample, for windows of `window_s` seconds and a packet rate of `rate_hz`."""
    sample_s = max(SAMPLE_S, MIN_SAMPLE_SIZE / rate_hz)
    return max(round(sample_s / window_s * SEGMENT_COUNT), MIN_SAMPLE_SIZE)


def compute_packet_variance(profiles: FloatArray, packet_counts: FloatArray) -> FloatArray:
    """Return the variance (n_links, n_values) of one packet's profile, or NaN where it has too few packets.

    `profiles` and `packet_counts` are those of `extract_presence_features`. The estimate is half the mean
    square difference of consecutive segments, without outliers, which slow changes hardly raise.
    """
    segments = _flatten_antennas(profiles).reshape(len(profiles) * SEGMENT_COUNT, profiles.shape[2], -1)
    sizes = _get_segment_sizes(packet_counts).repeat(SEGMENT_COUNT, axis=0)
    variance = np.full(segments.shape[1:], np.nan)
    for link_index in range(len(variance)):
        rows = np.flatnonzero(np.isfinite(segments[:, link_index]).any(axis=1))
        if len(rows) > MIN_SAMPLE_SIZE:
            squares = np.diff(segments[rows, link_index], axis=0) ** 2 * sizes[rows[1:], link_index, None] / 2
            power = compute_finite_mean(squares, axis=1)
            is_inlier = power <= OUTLIER_POWER_RATIO * compute_finite_median(power, axis=0)
            variance[link_index] = compute_finite_mean(squares[is_inlier], axis=0)
    return variance


def _get_segment_sizes(packet_counts: FloatArray) -> FloatArray:
    """Return the mean number of packets in a filled segment of windows with `packet_counts`."""
    return np.clip(packet_counts / SEGMENT_COUNT, 1, MAX_PACKETS_PER_SEGMENT)


def find_active_links(profiles: FloatArray) -> Array:
    """Return whether each link has a usable signal in each window of `profiles`, (n_windows, n_links)."""
    is_active = np.isfinite(profiles[:, -1, :, 0, 0])  # any packet of a window fills its last segment
    return is_active if is_active.all() else np.isfinite(profiles).any(axis=1).any(axis=(2, 3))


@np.errstate(invalid="ignore", divide="ignore")
def _summarize_segments(groups: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the median of each of `groups` (n_groups, n_segments, n_links, n_rx, n_bins), and its noise.

    The medians have shape (n_groups, n_links, n_values). The noise (n_groups, 3, n_links) holds the
    median's temporal and spectral variance, and the spectral variance of one segment.
    """
    median = compute_finite_median(groups, axis=1)
    residual = groups - median[:, None]
    temporal_power = compute_mean_square(_flatten_antennas(residual))
    spectral_power = compute_mean_square(_compute_bin_differences(residual)) / DIFFERENCE_GAIN
    segment_count = np.isfinite(temporal_power).sum(axis=1, dtype=np.float32)
    degrees_of_freedom = np.where(segment_count > 1, segment_count - 1, np.nan)
    powers = np.stack([temporal_power, spectral_power])
    temporal, spectral = compute_finite_median(powers, axis=2) / degrees_of_freedom
    spectral = np.where(np.isnan(spectral), temporal, spectral)  # too few bins for the differences
    noise = [MEDIAN_VARIANCE_FACTOR * temporal, MEDIAN_VARIANCE_FACTOR * spectral, segment_count * spectral]
    return _flatten_antennas(median), np.stack(noise, axis=1)


def _flatten_antennas(values: FloatArray) -> FloatArray:
    return values.reshape(*values.shape[:-2], values.shape[-2] * values.shape[-1])


@cache
def _build_difference_operator(bin_count: int) -> FloatArray:
    return np.diff(np.eye(bin_count, dtype=np.float32), DIFFERENCE_ORDER)


def _compute_bin_differences(values: FloatArray) -> FloatArray:
    """Return the differences of DIFFERENCE_ORDER over the bins of `values` (..., n_rx, n_bins), flattened."""
    bin_count = values.shape[-1]
    operator = _build_difference_operator(bin_count)
    rows = values.reshape(-1, bin_count)
    differences = rows @ operator
    # The product spreads one NaN over its row, as in a link that has fewer bins than another.
    if np.isnan(differences).any():
        is_incomplete = np.isnan(differences[:, 0])
        differences[is_incomplete] = np.diff(rows[is_incomplete], DIFFERENCE_ORDER)
    return differences.reshape(*values.shape[:-2], values.shape[-2] * operator.shape[1])


@np.errstate(invalid="ignore")
def compute_mean_square(values: FloatArray) -> FloatArray:
    """Return the mean square of the finite `values` along the last axis, or NaN where there are none."""
    mean_square = np.vecdot(values, values) / values.shape[-1]
    if (is_incomplete := np.isnan(mean_square)).any():
        mean_square[is_incomplete] = compute_finite_mean(values[is_incomplete] ** 2, axis=1)
    return mean_square


def _gather_history(series: FloatArray, latest: IntArray, span: int) -> FloatArray:
    """Return the `span` rows of `series` that end at each index in `latest`, (len(latest), span, ...)."""
    return series[latest[:, None] - np.arange(span)]


def _compute_differences(samples: FloatArray, latest: IntArray, lag: int, span: int) -> FloatArray:
    """Return the last `span` values of mean((x[t] - x[t - lag])^2) / 2 at each of `latest`, newest first."""
    return _gather_history(compute_mean_square(samples[lag:] - samples[:-lag]) / 2, latest - lag, span)
