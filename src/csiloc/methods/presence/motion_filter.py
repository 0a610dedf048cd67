"""The probability that somebody is moving, from each link's motion power and a noise level that is learnt."""

import math
from collections.abc import Sequence

from csiloc.methods.presence.evidence import MIN_NOISE, compute_motion_odds
from csiloc.signal.motion_statistics import MOTION_SPAN

ONSET_RATE_PER_S = 0.02
OFFSET_RATE_PER_S = 0.05
PAUSE_PROBABILITY = 0.35
"""That a second of motion does not show, because the person pauses or is far from the link."""
NOISE_ADAPTATION_S = 30.0
"""In an empty room, the noise ratio follows the median of its observations by a factor of e in this time."""
OCCUPIED_RISE_S = 1200.0
OCCUPIED_FALL_S = 300.0
"""Otherwise it follows their 20% quantile, slowly, so that a fan is absorbed and a visit is not."""
NOISE_DROP_FACTOR = 8.0
"""An observation this far below the noise ratio lowers it at the empty room's rate: the fan has stopped."""


class MotionFilter:
    """The forward algorithm of a two-state hidden Markov model, with a quantile tracker of the noise.

    It is a recursion over a few links, for which Python floats are ten times faster than arrays.
    """

    def __init__(self, noise_ratio: Sequence[float]) -> None:
        """Start with no motion, and with each link's `noise_ratio`."""
        self.noise_ratio = list(noise_ratio)
        self.link_odds = [math.nan] * len(noise_ratio)
        self.probability = 0.0
        self.visible_probability = 0.0
        """That the latest window itself shows the motion, which `probability` outlasts."""

    def update(
        self,
        motion_power: Sequence[float],
        spectral_noise: Sequence[float],
        *,
        sample_count: int,
        step_s: float,
        sensitivity: float,
        is_empty: bool,
    ) -> None:
        """Advance by `step_s` seconds to a window with `motion_power` and `spectral_noise` by link.

        `sample_count` is that of the statistics, `sensitivity` the user's, and `is_empty` the latest label.
        """
        odds_sum = 0.0
        active_count = 0
        for link_index, ratio in enumerate(self.noise_ratio):
            power, noise = motion_power[link_index], spectral_noise[link_index]
            odds = self.link_odds[link_index] = compute_motion_odds(power, noise, ratio, sensitivity)
            if not math.isnan(odds):
                odds_sum += odds
                active_count += 1
                observed = power / (noise + MIN_NOISE)
                self.noise_ratio[link_index] = _adapt_noise_ratio(ratio, observed, step_s, is_empty)
        bayes_factor = odds_sum / (active_count or 1)
        # Windows shorter than a second share their samples, and the first ones of a take have few.
        weight = min(step_s, 1) * min(max(sample_count - 1, 1) / MOTION_SPAN, 1)
        likelihood_ratio = (PAUSE_PROBABILITY + (1 - PAUSE_PROBABILITY) * bayes_factor) ** weight
        prior = self.probability * math.exp(-OFFSET_RATE_PER_S * step_s)
        prior -= (1 - self.probability) * math.expm1(-ONSET_RATE_PER_S * min(step_s, 2))
        self.probability = prior * likelihood_ratio / (prior * likelihood_ratio + 1 - prior + 1e-12)
        self.visible_probability = min(self.probability, bayes_factor / (1 + bayes_factor))


def _adapt_noise_ratio(ratio: float, observed: float, step_s: float, is_empty: bool) -> float:
    """Return `ratio` moved towards `observed` for `step_s` seconds, faster where the room `is_empty`."""
    if observed > ratio:
        return min(observed, ratio * (1 + step_s / (NOISE_ADAPTATION_S if is_empty else OCCUPIED_RISE_S)))
    is_fast = is_empty or observed * NOISE_DROP_FACTOR < ratio
    return max(observed, ratio / (1 + step_s / (NOISE_ADAPTATION_S if is_fast else OCCUPIED_FALL_S)), 1.0)
