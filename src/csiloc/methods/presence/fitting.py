"""Backgrounds and a calibration from a survey's empty and occupied takes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from csiloc.core.arrays import FloatArray
from csiloc.methods.presence.backgrounds import (
    Backgrounds,
    compute_drift_allowance,
    compute_profile_distances,
)
from csiloc.methods.presence.evidence import (
    CHANGE_PROBABILITY_AT_START,
    DEFAULT_NOISE_RATIO,
    MIN_NOISE,
    Calibration,
    combine_link_odds,
    compute_motion_odds,
    compute_sway_probability,
)
from csiloc.methods.presence.sampling import Timing, compute_take_statistics, find_active_windows
from csiloc.methods.training import TakeFeatures
from csiloc.signal.motion import PACKET_COUNTS, PROFILES
from csiloc.signal.motion_statistics import SAMPLE_S, SWAY_SPAN, MotionStatistics, compute_packet_variance
from csiloc.stats.finite import compute_finite_mean, compute_finite_median

PART_SAMPLE_COUNT = 60
"""An empty take is cut into parts of about 30 s, each of which may be a background of its own."""
MAX_SURVEYED_COUNT = 32
MAX_NOISE_RATIO = 10.0
"""Twice the noisiest chip's. An "empty" take beyond it holds motion."""
NOISE_PRIOR_SAMPLE_COUNT = 16
"""The weight with which the default raises a lower noise ratio. 8 s of survey can give half the true one."""
QUARTILE_TO_MEDIAN = 1.5
"""The ratio of the two for the motion power of a chip whose noise has one degree of freedom."""
SWAY_MARGIN = 2.0
"""The sway threshold is at least this multiple of the empty room's median."""
VARIANCE_SHRINKAGE = 0.2
"""Towards the link's mean: a short take estimates each bin's variance poorly, and fades move."""
DUPLICATE_DISTANCE = 0.3
"""A part this near an earlier background adds none."""
SPREAD_QUANTILE = 0.75
SPREAD_MARGIN = 1.3
"""A radius is at least this multiple of the spread of the background's own windows."""
OCCUPIED_MARGIN = 0.8
"""It reaches this fraction of the way to the nearest occupied windows."""
OCCUPIED_QUANTILE = 0.02
"""The share of the occupied windows that may be nearer still."""
MIN_STRONG_DISTANCE = 3.5
"""In radii. Most people who show no sway change the profile by less, and most changed rooms by more."""
MIN_STRONG_CHANGE = 0.1
"""As a fraction of the mean amplitude. A weaker echo may sway by less than MIN_SWAY_AMPLITUDE."""
HIDDEN_PROBABILITY_RANGE = (0.02, 0.5)
MAX_EMPTY_MOTION_PROBABILITY = 0.2
"""Whatever the survey shows, a mismatch and motion remain evidence of somebody."""
MIN_FAINT_SHARE = 0.1
"""An occupied take is faint if this share of it nearly matches a background: SETTLING_S of that loses it."""
MAX_FAINT_SHARE = 0.25
HIDDEN_PRIOR_COUNT = 5
UNINFORMATIVE_LOG_ODDS = 1.0
"""The least prior where more than that share of the occupied takes, and of so many visible ones, are faint.
A match then says too little to outweigh the cost of a missed person."""
PRIOR_PENALTY = 1.0
"""Takes that each unit of prior log odds must put right. It offsets the optimism of in-sample empty takes."""
CANDIDATE_LOG_ODDS = np.arange(0, 5.5, 0.5)


def fit_noise(empty: Sequence[MotionStatistics], calibration: Calibration) -> Calibration:
    """Return `calibration` with the noise ratios of the `empty` takes."""
    joined = MotionStatistics.concatenate(list(empty))
    ratio = compute_finite_median(joined.motion_power / (joined.spectral_noise + MIN_NOISE), axis=0)
    sample_count = sum(int(take.sample_count.max()) for take in empty)
    prior_weight = NOISE_PRIOR_SAMPLE_COUNT / (NOISE_PRIOR_SAMPLE_COUNT + sample_count)
    ratio += prior_weight * np.maximum(DEFAULT_NOISE_RATIO - ratio, 0)
    noise_ratio = np.where(np.isnan(ratio), calibration.noise_ratio, ratio.clip(1, MAX_NOISE_RATIO))
    return replace(calibration, noise_ratio=noise_ratio)


def _fit_ambient_sway(empty: Sequence[MotionStatistics], calibration: Calibration) -> Calibration:
    """Return `calibration` with the sway of the `empty` takes beyond what their noise allows."""
    joined = MotionStatistics.concatenate(list(empty))
    ratio = joined.sway_power / (joined.temporal_noise + MIN_NOISE)
    excess = (SWAY_MARGIN * ratio - calibration.sway_threshold) / np.maximum(joined.packets_per_sample, 1)
    return replace(calibration, ambient_sway=np.fmax(compute_finite_median(excess, axis=0), 0))


def fit_packet_variance(empty: Sequence[TakeFeatures], calibration: Calibration) -> Calibration:
    """Return `calibration` with the median packet variance of the `empty` takes."""
    variances = [
        compute_packet_variance(take.features[PROFILES], take.features[PACKET_COUNTS]) for take in empty
    ]
    variance = compute_finite_median(np.stack(variances), axis=0)
    pooled = compute_finite_mean(variance, axis=1)[:, None]
    return replace(calibration, packet_variance=variance + VARIANCE_SHRINKAGE * (pooled - variance))


def compute_motion_probability(statistics: MotionStatistics, calibration: Calibration) -> FloatArray:
    """Return the probability of motion (n_windows,) in `statistics`, at the noise ratios of `calibration`."""
    odds = compute_motion_odds(statistics.motion_power, statistics.spectral_noise, calibration.noise_ratio)
    return combine_link_odds(odds)


def remove_motion(recording: TakeFeatures, timing: Timing) -> TakeFeatures:
    """Return the empty take `recording`, whose windows have `timing`, without the windows that hold motion.

    Motion is judged against the take's own quietest quarter. A take that is all motion is returned whole.
    """
    rows = find_active_windows(recording.features)
    statistics = compute_take_statistics(timing, recording.time_s, recording.features)
    if statistics is None:
        return recording
    ratios = np.sort(statistics.motion_power / (statistics.spectral_noise + MIN_NOISE), axis=0)
    quartile = ratios[np.isfinite(ratios).sum(axis=0) // 4, np.arange(ratios.shape[1])]
    noise_ratio = np.clip(QUARTILE_TO_MEDIAN * quartile, 1, MAX_NOISE_RATIO)
    odds = compute_motion_odds(statistics.motion_power, statistics.spectral_noise, noise_ratio)
    quiet_rows = rows[combine_link_odds(odds) <= 0.5]
    if not len(quiet_rows):
        return recording
    return replace(recording, time_s=recording.time_s[quiet_rows], features=recording.features[quiet_rows])


def fit_backgrounds(
    empty: Sequence[MotionStatistics], calibration: Calibration
) -> tuple[FloatArray, FloatArray]:
    """Return the distinct profiles of the `empty` takes, and the least radius of each under `calibration`."""
    profiles: list[FloatArray] = []
    radii: list[float] = []
    for take in empty:
        sample_total = np.diff(take.sample_count, prepend=0).clip(0).sum()
        part_count = np.clip(round(sample_total / PART_SAMPLE_COUNT), 1, len(take.profile))
        for rows in np.array_split(np.arange(len(take.profile)), part_count):
            part = take.select(rows)
            profile = compute_finite_median(part.profile, axis=0)
            candidates = np.array([*profiles[-MAX_SURVEYED_COUNT:], profile])
            distances = compute_profile_distances(part, candidates, calibration)
            if np.median(distances[:, :-1].min(axis=1, initial=np.inf)) > DUPLICATE_DISTANCE:
                profiles.append(profile)
                radii.append(SPREAD_MARGIN * float(np.quantile(distances[:, -1], SPREAD_QUANTILE)))
    return np.array(profiles[-MAX_SURVEYED_COUNT:]), np.array(radii[-MAX_SURVEYED_COUNT:])


def fit_survey(
    empty: Sequence[TakeFeatures], occupied: Sequence[TakeFeatures], timing: Timing, link_count: int
) -> tuple[Backgrounds, Calibration] | None:
    """Fit the takes `empty` and `occupied` of `link_count` links with `timing`. None means no empty room."""
    trimmed = [remove_motion(recording, timing) for recording in empty]
    quiet = compute_survey_statistics(trimmed, timing)
    if not quiet:
        return None
    people = compute_survey_statistics(occupied, timing)
    calibration = fit_packet_variance(trimmed, fit_noise(quiet, Calibration.create_default(link_count)))
    calibration = _fit_ambient_sway(quiet, calibration)
    profiles, least_radius = fit_backgrounds(quiet, calibration)
    radius = _fit_radii(profiles, calibration, quiet, people) if people else np.ones(len(profiles))
    backgrounds = Backgrounds.create(profiles, np.maximum(radius, least_radius), is_provisional=False)
    # A radius above 1 holds only against the surveyed people, so later backgrounds do not inherit it.
    later_radius = np.maximum(np.minimum(radius, 1), least_radius)
    calibration = replace(calibration, radius=float(np.median(later_radius)))
    if not people:  # surveyed people, who must be located, outweigh a few seconds of doubt
        return backgrounds, _fit_strong_distance(calibration)
    untrimmed = compute_survey_statistics(empty, timing)
    calibration = _fit_probabilities(backgrounds, calibration, untrimmed, people)
    return backgrounds, _fit_prior(backgrounds, calibration, quiet, people)


def compute_survey_statistics(recordings: Sequence[TakeFeatures], timing: Timing) -> list[MotionStatistics]:
    """Return the statistics of each of `recordings` that has a signal. Their windows have `timing`."""
    takes = (compute_take_statistics(timing, one.time_s, one.features) for one in recordings)
    return [statistics for statistics in takes if statistics is not None]


def _fit_radii(
    profiles: FloatArray,
    calibration: Calibration,
    empty: Sequence[MotionStatistics],
    occupied: Sequence[MotionStatistics],
) -> FloatArray:
    """Return radii that keep `occupied` out, and grow beyond 1 only as far as the `empty` takes differ."""
    to_occupied, to_empty = (
        [compute_profile_distances(take, profiles, calibration) for take in takes]
        for takes in (occupied, empty)
    )
    limit = OCCUPIED_MARGIN * np.quantile(np.vstack(to_occupied), OCCUPIED_QUANTILE, axis=0, method="lower")
    # One person within the default radius does not outweigh the drift that it allows for. Many do.
    near_count = sum(OCCUPIED_MARGIN * np.median(distances, axis=0) < 1 for distances in to_occupied)
    shrunk = np.minimum(limit, 1) ** (np.maximum(near_count - 1, 0) / (near_count + 2))
    between_takes = np.array([np.median(distances, axis=0) for distances in to_empty])
    variation = np.where(np.isfinite(between_takes), between_takes, 0).max(axis=0)
    spread = np.maximum(SPREAD_MARGIN * variation, 1)
    grown = np.minimum(limit, spread)
    return np.where(limit < 1, shrunk, grown)


def _fit_strong_distance(calibration: Calibration) -> Calibration:
    """Return `calibration` with the distance beyond which a person's sway must show on every link."""
    assert calibration.packet_variance is not None
    allowance = compute_finite_mean(compute_drift_allowance(calibration.packet_variance), axis=1)
    limits = MIN_STRONG_CHANGE / np.sqrt(allowance) / calibration.radius
    return replace(calibration, strong_distance=float(np.fmax.reduce(limits, initial=MIN_STRONG_DISTANCE)))


def _fit_probabilities(
    backgrounds: Backgrounds,
    calibration: Calibration,
    empty: Sequence[MotionStatistics],
    occupied: Sequence[MotionStatistics],
) -> Calibration:
    """Return `calibration` with the posterior means of its probabilities, whose priors weigh one take."""
    distances = [backgrounds.compute_distances(take, calibration).min(axis=1) for take in occupied]
    hidden = [np.mean(take < 1) for take in distances]
    moving = [np.mean(compute_motion_probability(take, calibration) > 0.5) for take in empty]
    still = [
        np.mean(compute_sway_probability(take, calibration)[is_long] < 0.5)
        for take in occupied
        if (is_long := take.sample_count > SWAY_SPAN).any()
    ]
    faint_count = sum(np.mean(OCCUPIED_MARGIN * take < 1) > MIN_FAINT_SHARE for take in distances)
    default_still = calibration.still_probability
    is_uninformative = faint_count > MAX_FAINT_SHARE * (len(hidden) + HIDDEN_PRIOR_COUNT)
    return replace(
        calibration,
        prior_log_odds=UNINFORMATIVE_LOG_ODDS if is_uninformative else 0.0,
        still_probability=float(max(np.mean([default_still, *still]), default_still)),
        hidden_probability=float(
            np.clip(np.mean([calibration.hidden_probability, *hidden]), *HIDDEN_PROBABILITY_RANGE)
        ),
        empty_motion_probability=float(
            min(np.mean([calibration.empty_motion_probability, *moving]), MAX_EMPTY_MOTION_PROBABILITY)
        ),
    )


def _fit_prior(
    backgrounds: Backgrounds,
    calibration: Calibration,
    empty: Sequence[MotionStatistics],
    occupied: Sequence[MotionStatistics],
) -> Calibration:
    """Return `calibration` with the prior that minimises the penalised sum of the takes' error rates."""
    errors = PRIOR_PENALTY * CANDIDATE_LOG_ODDS
    for takes, is_occupied in ((empty, False), (occupied, True)):
        for take in takes:
            log_odds = _compute_log_ratios(take, backgrounds, calibration)[:, None] + CANDIDATE_LOG_ODDS
            errors += np.mean((log_odds > 0) != is_occupied, axis=0)
    best = float(CANDIDATE_LOG_ODDS[errors.argmin()])
    return replace(calibration, prior_log_odds=max(best, calibration.prior_log_odds))


def _compute_log_ratios(
    take: MotionStatistics, backgrounds: Backgrounds, calibration: Calibration
) -> FloatArray:
    """Return the evidence (n_windows,) of each window of `take`, as at the start of a take."""
    windows = zip(
        backgrounds.compute_distances(take, calibration).min(axis=1).tolist(),
        compute_motion_probability(take, calibration).tolist(),
        compute_sway_probability(take, calibration).tolist(),
        (take.sample_count * SAMPLE_S).tolist(),
        strict=True,
    )
    return np.array([
        calibration.compute_static_log_ratio(distance, CHANGE_PROBABILITY_AT_START)
        + calibration.compute_activity_log_ratio(motion, sway, quiet_s, distance)
        for distance, motion, sway, quiet_s in windows
    ])  # fmt: skip
