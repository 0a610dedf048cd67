"""Backgrounds: the amplitude profiles that the empty room is known to have."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from csiloc.core.arrays import Array, BoolArray, FloatArray
from csiloc.core.schema import Key, register_component
from csiloc.methods.presence.evidence import Calibration
from csiloc.signal.motion_statistics import PROFILE_SPAN, MotionStatistics, compute_mean_square
from csiloc.stats.finite import compute_finite_mean

DRIFT_PER_NOISE = 1.2
"""An empty room drifts within the hour by up to this multiple of one packet's noise: a weak link has more
of both. No short take shows the drift."""
MIN_DRIFT = 0.008
"""The drift of a noiseless link, as a fraction of the mean amplitude."""
MAX_NOISE_RISE = 2.0
"""A link whose noise power has risen by more than this since the survey is weaker, and drifts more."""


@register_component("presence-backgrounds")
@dataclass(frozen=True, eq=False)
class Backgrounds:
    """Profiles of the empty room, oldest first."""

    profile: Annotated[FloatArray, Key("profile", "backgrounds links values")]
    """NaN for a link that was silent."""
    radius: Annotated[FloatArray, Key("radius", "backgrounds")]
    """The largest distance that still matches, in the units of `compute_profile_distances`."""
    is_provisional: Annotated[BoolArray, Key("is_provisional", "backgrounds")]
    """Whether the profile may hold a still person, so that later evidence can remove it."""

    @classmethod
    def create(cls, profile: FloatArray, radius: FloatArray | float, *, is_provisional: bool) -> Self:
        """Return backgrounds of `profile` (n, n_links, n_values), with `radius` and `is_provisional`."""
        return cls(
            profile.astype(np.float32), radius + np.zeros(len(profile)), np.full(len(profile), is_provisional)
        )

    def __len__(self) -> int:
        return len(self.radius)

    def select(self, rows: Array | slice) -> Self:
        """Return the backgrounds at the indices, mask or slice `rows`."""
        return type(self)(self.profile[rows], self.radius[rows], self.is_provisional[rows])

    def concatenate(self, newer: Backgrounds) -> Self:
        """Return these backgrounds followed by `newer`."""
        return type(self)(
            np.concatenate([self.profile, newer.profile]),
            np.concatenate([self.radius, newer.radius]),
            np.concatenate([self.is_provisional, newer.is_provisional]),
        )

    def compute_distances(self, statistics: MotionStatistics, calibration: Calibration) -> FloatArray:
        """Return `compute_profile_distances` of `statistics` and `calibration` in radii: below 1 matches."""
        return compute_profile_distances(statistics, self.profile, calibration) / self.radius


def compute_drift_allowance(packet_variance: FloatArray) -> FloatArray:
    """Return the square of the change that is a distance of 1, where a packet has `packet_variance`."""
    return DRIFT_PER_NOISE**2 * packet_variance + MIN_DRIFT**2


def compute_profile_distances(
    statistics: MotionStatistics, profiles: FloatArray, calibration: Calibration
) -> FloatArray:
    """Return the distances (n_windows, n_profiles) from `statistics` to `profiles` (n, n_links, n_values).

    d^2 = mean(((x - b)^2 - noise) / drift allowance), on the link where it is largest. It is infinite where
    a window and a profile have no link in common. The allowance follows the packet variance of `calibration`,
    so that no packet rate changes the scale. A link without one, or far noisier, uses its current noise.
    """
    white_noise = np.fmax(statistics.packet_noise, 0)[:, :, None]
    variance = calibration.noise_ratio[:, None] * white_noise
    if (surveyed := calibration.packet_variance) is not None:
        raised = np.maximum(surveyed, white_noise / MAX_NOISE_RISE)
        variance = np.where(np.isnan(surveyed).all(axis=1, keepdims=True), variance, raised)
    allowance = compute_drift_allowance(variance)
    power = compute_mean_square((statistics.profile[:, None] - profiles) / np.sqrt(allowance)[:, None])
    noise = np.fmax(statistics.temporal_noise, 0) / statistics.sample_count.clip(1, PROFILE_SPAN)[:, None]
    squared = np.fmax.reduce(power - (noise / compute_finite_mean(allowance, axis=2))[:, None], axis=2)
    return np.where(np.isnan(squared), np.inf, np.sqrt(np.maximum(squared, 1e-6)))
