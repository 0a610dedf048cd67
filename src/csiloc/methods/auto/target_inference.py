"""Whether a survey without a `target` was made with a transmitter that moves."""

import numpy as np

from csiloc.observation.features import FINGERPRINT_PREFIX
from csiloc.observation.radio_map import MIN_LOCATIONS, RadioMap
from csiloc.signal.fingerprint import DB_PER_NEPER
from csiloc.stats.finite import compute_finite_median
from csiloc.stats.groups import compute_group_means

MIN_CARRIED_SPREAD_DB = 2.0
"""Moving a radio changes every path, and so fades by 3 dB or more. Most positions of a body change few."""
DEVIATIONS_PER_MEDIAN = 1.48
"""The standard deviation of a normal distribution over its median absolute deviation."""


def is_transmitter_carried(radio_map: RadioMap) -> bool:
    """Return whether the amplitudes in `radio_map` differ too much between positions for fixed radios."""
    has_fixed_radios = any(link.bistatic for link in radio_map.link_config.links)
    if has_fixed_radios or len(radio_map.first_rows) < MIN_LOCATIONS:
        return False
    spreads_db = [_estimate_spread_db(radio_map, statistic) for statistic in ("level", "log-shape")]
    return bool(np.hypot(*spreads_db) > MIN_CARRIED_SPREAD_DB)


def _estimate_spread_db(radio_map: RadioMap, statistic: str) -> float:
    """Return the robust standard deviation of a typical value of `statistic` across the reference points."""
    prefix = f"{FINGERPRINT_PREFIX}{statistic}/"
    values = np.hstack([values for name, values in radio_map.features.items() if name.startswith(prefix)])
    means = compute_group_means(values, radio_map.reference_point)
    deviations = compute_finite_median(np.abs(means - compute_finite_median(means, axis=0)), axis=0)
    return float(DB_PER_NEPER * DEVIATIONS_PER_MEDIAN * compute_finite_median(deviations, axis=0))
