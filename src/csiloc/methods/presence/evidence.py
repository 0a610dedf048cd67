"""The likelihood ratios of occupied against empty that one window's statistics give.

Consecutive windows are not independent evidence: a moved chair stays moved. So each ratio is bounded, and
counts once in a quiet period however long that lasts.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from csiloc.core.arrays import FloatArray
from csiloc.core.schema import Key, register_component
from csiloc.signal.motion_statistics import MOTION_SPAN, SWAY_LAG, MotionStatistics

WHITE_NOISE_MARGIN = 2.0
COLORED_NOISE_MARGIN = 3.0
"""Motion is as likely as not at these multiples of an empty room's power. The part that is not white over
frequency has fewer degrees of freedom, so it fluctuates more."""
MIN_MOTION_AMPLITUDE = 0.007
"""What a noiseless link must change by in half a second, as a fraction of the mean amplitude."""
SWAY_THRESHOLD = 2.5
"""Sway power over the temporal noise at which sway is as likely as not."""
MIN_SWAY_AMPLITUDE = 0.005
SENSITIVITY_RANGE = 2.5
"""Sensitivity 0 multiplies the motion threshold by this, and sensitivity 1 divides it."""
POWER_STEEPNESS = 6.0
DISTANCE_STEEPNESS = 8.0
"""Log odds for each factor of e past a threshold."""
MAX_EXPONENT = 30.0
MIN_NOISE = 1e-12
"""Keeps the ratios of a noiseless link finite."""
DEFAULT_NOISE_RATIO = 2.0
"""An empty room's motion power over its spectral noise, until it is measured. Chips range from 1 to 5."""

CHANGE_PROBABILITY_AT_START = 0.5
"""That an empty room matches no background after an unobserved interval."""
CHANGE_PROBABILITY_AFTER_VISIT = 0.08
"""That a visitor leaves the room changed."""
OCCUPIED_MOTION_PROBABILITY = 0.3
OCCUPIED_SWAY_PROBABILITY = 0.4
EMPTY_SWAY_PROBABILITY = 0.05
"""Round figures for how often each kind of room shows each activity."""
SWAY_LOG_RATIO = math.log(OCCUPIED_SWAY_PROBABILITY / EMPTY_SWAY_PROBABILITY)
STILLNESS_S = 16.0
"""Four breaths. A shorter time without sway says less."""
MAX_STILL_SWAY = 0.1
"""With a higher probability of sway, no distance shortens that time."""
MIN_STILLNESS_S = 4.0
"""The shortest that it becomes: one breath."""


@register_component("presence-calibration")
@dataclass(frozen=True, eq=False)
class Calibration:
    """What a survey says of the evidence. The defaults hold with no survey."""

    noise_ratio: Annotated[FloatArray, Key("noise_ratio", "links")]
    """The empty room's motion power over its spectral noise."""
    sway_threshold: Annotated[FloatArray, Key("sway_threshold", "links")]
    radius: Annotated[float, Key("radius")] = 1.0
    """The radius of a background that is learnt later."""
    hidden_probability: Annotated[float, Key("hidden_probability")] = 0.1
    """That an occupied room matches a background."""
    empty_motion_probability: Annotated[float, Key("empty_motion_probability")] = 0.02
    """That an empty room shows motion, as from somebody behind a wall."""
    still_probability: Annotated[float, Key("still_probability")] = 0.3
    """That an occupied room shows neither motion nor sway."""
    prior_log_odds: Annotated[float, Key("prior_log_odds")] = 0.0
    """Of occupied, at a start and after motion. Positive where surveyed people look like an empty room."""
    packet_variance: Annotated[FloatArray | None, Key("packet_variance", "links values")] = None
    """Of one packet's profile in the empty room. NaN for a link that was silent."""
    ambient_sway: Annotated[FloatArray | None, Key("ambient_sway", "links")] = None
    """Added to `sway_threshold` for each packet of a sample: packets average out noise, and no real sway."""
    strong_distance: Annotated[float | None, Key("strong_distance")] = None
    """The distance from the backgrounds beyond which stillness counts sooner. With None it never does."""

    @classmethod
    def create_default(cls, link_count: int) -> Self:
        """Return the calibration of `link_count` links that have no survey."""
        return cls(np.full(link_count, DEFAULT_NOISE_RATIO), np.full(link_count, SWAY_THRESHOLD))

    def compute_static_log_ratio(self, distance: float, change_probability: float) -> float:
        """Return the log likelihood ratio of the `distance` to the nearest background.

        `change_probability` is the probability that an empty room matches no background.
        """
        mismatch = compute_logistic(DISTANCE_STEEPNESS * math.log(distance))
        occupied = (1 - mismatch) * self.hidden_probability + mismatch * (1 - self.hidden_probability)
        empty = (1 - mismatch) * (1 - change_probability) + mismatch * change_probability
        return math.log(occupied / empty)

    def compute_activity_log_ratio(
        self, motion: float, sway: float, quiet_s: float, distance: float
    ) -> float:
        """Return the log likelihood ratio of the probabilities of `motion` and `sway`.

        The absence of both counts in full once `quiet_s`, the time without motion, reaches STILLNESS_S. A
        body's sway is proportional to its echo, so that time falls as a large `distance` squared.
        """
        if sway < MAX_STILL_SWAY and self.strong_distance and self.strong_distance < distance < math.inf:
            quiet_s *= min((distance / self.strong_distance) ** 2, STILLNESS_S / MIN_STILLNESS_S)
        still_ratio = min(quiet_s / STILLNESS_S, 1) ** 2 * self._still_log_ratio
        quiet_ratio = sway * SWAY_LOG_RATIO + (1 - sway) * still_ratio
        motion_ratio = math.log(OCCUPIED_MOTION_PROBABILITY / self.empty_motion_probability)
        return motion * motion_ratio + (1 - motion) * quiet_ratio

    @cached_property
    def _still_log_ratio(self) -> float:
        empty_still = 1 - EMPTY_SWAY_PROBABILITY - self.empty_motion_probability
        return min(math.log(self.still_probability / empty_still), 0)


def compute_motion_odds[T: (float, FloatArray)](
    motion_power: T, spectral_noise: T, noise_ratio: T, sensitivity: float = 0.5
) -> T:
    """Return the odds of motion at `sensitivity`, from `motion_power`, `spectral_noise` and `noise_ratio`."""
    margin = WHITE_NOISE_MARGIN + COLORED_NOISE_MARGIN * (noise_ratio - 1)
    threshold = margin * spectral_noise + MIN_MOTION_AMPLITUDE**2
    return (motion_power / threshold * SENSITIVITY_RANGE ** (2 * sensitivity - 1)) ** POWER_STEEPNESS


def compute_sway_probability(statistics: MotionStatistics, calibration: Calibration) -> FloatArray:
    """Return the probability (n_windows,) of slow motion in `statistics`, under `calibration`."""
    ratio = calibration.sway_threshold
    if calibration.ambient_sway is not None:
        ratio = ratio + calibration.ambient_sway * statistics.packets_per_sample
    threshold = ratio * statistics.temporal_noise + MIN_SWAY_AMPLITUDE**2
    probability = combine_link_odds((statistics.sway_power / threshold) ** POWER_STEEPNESS)
    # The first windows of a take have too few differences for the median to reject an outlier.
    return probability * np.clip((statistics.sample_count - SWAY_LAG) / MOTION_SPAN, 0, 1)


def combine_link_odds(odds: FloatArray) -> FloatArray:
    """Return the probability, at an even prior, that any link shows the event of `odds` (..., n_links).

    The Bayes factor is the mean of those that are not NaN, so more links raise no more false alarms.
    """
    bayes_factor = np.fmax(odds, 0).sum(axis=-1) / np.maximum((odds >= 0).sum(axis=-1), 1)
    return bayes_factor / (1 + bayes_factor)


def compute_logistic(log_odds: float) -> float:
    """Return the probability whose log odds are `log_odds`."""
    return 1 / (1 + math.exp(min(-log_odds, MAX_EXPONENT)))
