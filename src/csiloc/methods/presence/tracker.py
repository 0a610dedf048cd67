"""The causal presence estimator of one take or stream."""

import math
from collections.abc import Mapping

import numpy as np

from csiloc.core.arrays import Array, FloatArray
from csiloc.core.fixes import UNAVAILABLE, Fixes
from csiloc.core.links import Link
from csiloc.core.presence import PresenceSettings
from csiloc.core.survey import EMPTY, OCCUPIED
from csiloc.methods.base import OnlineTracker
from csiloc.methods.presence.backgrounds import Backgrounds
from csiloc.methods.presence.evidence import Calibration, compute_logistic, compute_sway_probability
from csiloc.methods.presence.memory import BackgroundMemory, Match, format_state_key
from csiloc.methods.presence.motion_filter import MotionFilter
from csiloc.methods.presence.occupancy import Observation, OccupancyFilter
from csiloc.methods.presence.sampling import Batch, BatchReader, Timing
from csiloc.signal.breathing import BreathingDetector
from csiloc.stats.probability import compute_sigmoid

MAX_LOG_ODDS = 4.0
"""The model is too coarse for a probability above 0.98."""
PROVISIONAL_LOG_ODDS = -1.5
"""A match with a provisional background leaves this much doubt."""
UNSURVEYED_START_LOG_ODDS = -0.8
"""With no survey, matching no background says nothing. This cancels it, and leans to empty until sway."""
MAX_SLEEP_S = 8 * 3600.0
"""Breathing counts for this long after motion: a sleeper can match a background, and show it at times."""
OCCUPANCY_KEY = "occupancy"

ESTIMATE_TYPE = np.dtype([("log_odds", float), ("motion", float), ("background", float)])
"""One window's result. `background` identifies the background of a settled room, and is otherwise NaN."""


class PresenceTracker(OnlineTracker):
    """Filters motion and occupancy through time, and learns the room's backgrounds as it goes."""

    def __init__(
        self,
        links: tuple[Link, ...],
        timing: Timing,
        backgrounds: Backgrounds,
        calibration: Calibration,
        settings: PresenceSettings,
        *,
        is_carried: bool = False,
    ) -> None:
        """Start from a Presence's `links`, `timing`, `backgrounds`, `calibration` and `settings`.

        Where `is_carried`, any signal means occupied.
        """
        self._links = links
        self._calibration = calibration
        self._settings = settings
        self._is_carried = is_carried
        self._reader = BatchReader(timing)
        self._motion = MotionFilter(calibration.noise_ratio.tolist())
        is_unsurveyed = not len(backgrounds) and calibration.prior_log_odds == 0
        start_log_odds = UNSURVEYED_START_LOG_ODDS if is_unsurveyed else calibration.prior_log_odds
        self._occupancy = OccupancyFilter(compute_logistic(start_log_odds))
        self._breathing = BreathingDetector(timing.sample_s)
        self.memory = BackgroundMemory(backgrounds, calibration)

    def update(self, time_s: FloatArray, features: Array) -> Fixes:
        """Return the fixes of the next windows at `time_s`, from the `presence/` fields of `features`."""
        return build_fixes(time_s, self.estimate_occupancy(time_s, features))

    def estimate_occupancy(self, time_s: FloatArray, features: Array) -> Array:
        """Like `update` of `time_s` and `features`, but return ESTIMATE_TYPE, with NaN for no signal."""
        estimates = np.full(len(time_s), np.nan, ESTIMATE_TYPE)
        for batch in self._reader.read(time_s, features):
            if batch.gap_s is not None:
                self._breathing.reset()
                self._motion.probability = 0.0
                self._occupancy.skip(batch.gap_s, self._calibration)
            estimates[batch.rows] = self._filter_batch(batch)
        if len(estimates) and np.isnan(estimates["motion"][-1]):
            self._motion.link_odds = [math.nan] * len(self._links)
        return estimates

    def get_link_motion(self) -> FloatArray:
        """Return each link's motion probability (n_links,) in the latest window, NaN for a silent link."""
        odds = np.array(self._motion.link_odds)
        return odds / (1 + odds)

    def configure_presence(self, settings: PresenceSettings) -> None:
        """Apply `settings` from the next window on."""
        self._settings = settings

    def export_state(self) -> dict[str, Array]:
        """Return the learnt backgrounds and noise by link name, and the occupancy, whose times are ages."""
        state = self.memory.export_state(self._links)
        for link, noise_ratio in zip(self._links, self._motion.noise_ratio, strict=True):
            state[format_state_key(link, "noise_ratio")] = np.array([noise_ratio])
        state[OCCUPANCY_KEY] = np.append(self._occupancy.to_array(), self.memory.is_provisional)
        return state

    def import_state(self, state: Mapping[str, Array]) -> None:
        """Restore the links that `state` has, and if it has any, the occupancy. The rest is ignored."""
        is_known = False
        for link_index, link in enumerate(self._links):
            noise_ratio = state.get(format_state_key(link, "noise_ratio"), np.empty(0))
            if noise_ratio.shape == (1,) and 1 <= noise_ratio[0] < np.inf:
                self._motion.noise_ratio[link_index] = float(noise_ratio[0])
                is_known = True
        if not is_known:
            return
        self.memory.import_state(state, self._links)
        values = np.ravel(state.get(OCCUPANCY_KEY, []))
        if (occupancy := OccupancyFilter.from_array(values[:-1])) is not None:
            self._occupancy = occupancy
            self.memory.is_provisional = bool(values[-1])
        elif len(self.memory.backgrounds):
            self._occupancy = OccupancyFilter(compute_logistic(self._calibration.prior_log_odds))

    def _filter_batch(self, batch: Batch) -> list[tuple[float, float, float]]:
        """Return the fields of ESTIMATE_TYPE for each window of `batch`."""
        statistics = batch.statistics
        sway = compute_sway_probability(statistics, self._calibration).tolist()
        sample_counts = statistics.sample_count.tolist()
        motion_power, spectral_noise = statistics.motion_power.tolist(), statistics.spectral_noise.tolist()
        matched_revision = None
        estimates = []
        for row, step_s in enumerate(batch.step_s.tolist()):
            self._motion.update(
                motion_power[row],
                spectral_noise[row],
                sample_count=sample_counts[row],
                step_s=step_s,
                sensitivity=self._settings.sensitivity,
                is_empty=self._occupancy.empty_s > 0,
            )
            if self._is_carried:
                estimates.append((math.inf, self._motion.probability, math.nan))
                continue
            if self.memory.revision != matched_revision:
                matched_revision = self.memory.revision
                matches = self.memory.find_matches(statistics)
            log_odds, identifier = self._filter_window(batch, row, step_s, sway[row], matches[row])
            estimates.append((log_odds, self._motion.probability, identifier))
        return estimates

    def _filter_window(
        self, batch: Batch, row: int, step_s: float, sway: float, match: Match
    ) -> tuple[float, float]:
        """Return the log odds of occupied in the window `row` of `batch`, and its background's identifier."""
        motion = self._motion.visible_probability
        is_moving = motion > 0.5
        if is_moving:
            self._breathing.reset()
        else:
            self._breathing.update(batch.get_samples(row))
        is_breathing = self._breathing.is_breathing and self._accept_breathing(match)
        observation = Observation(step_s, motion, sway, match.distance, is_breathing)
        log_odds = self._occupancy.update(observation, self._calibration, self._settings.timeout_s)
        identifier = math.nan
        if not self._occupancy.is_settled:
            self.memory.absence_s += step_s
        elif not is_moving:
            profile = batch.statistics.profile[row]
            identifier = self.memory.record_empty_room(
                profile, match, step_s, follows_motion=self._is_visit_possible()
            )
            if self.memory.is_provisional:
                log_odds = max(log_odds, PROVISIONAL_LOG_ODDS)
        return min(max(log_odds, -MAX_LOG_ODDS), MAX_LOG_ODDS), identifier

    def _accept_breathing(self, match: Match) -> bool:
        """Return whether the breathing is in this room, and unlearn a `match` that it disproves.

        During a visit, the match may be the true background with somebody hidden in it, so it stays. On a
        confirmed background, breathing is somebody else's unless a sleeper can have come in.
        """
        if self._is_visit_possible():
            return True
        occupancy = self._occupancy
        max_idle_s = MAX_SLEEP_S if occupancy.has_moved else self._settings.timeout_s
        return self.memory.unlearn_match(match) or occupancy.idle_s < max_idle_s

    def _is_visit_possible(self) -> bool:
        """Return whether somebody has moved since the start, and the timeout has not run out since."""
        return self._occupancy.has_moved and self._occupancy.idle_s < self._settings.timeout_s


def build_fixes(time_s: FloatArray, estimates: Array) -> Fixes:
    """Return the fixes at `time_s` for `estimates` of ESTIMATE_TYPE."""
    log_odds = estimates["log_odds"]
    label = np.where(np.isnan(log_odds), UNAVAILABLE, np.where(log_odds > 0, OCCUPIED, EMPTY))
    probability = compute_sigmoid(np.abs(log_odds))
    return Fixes.create(time_s, label=label, probability=probability, motion=estimates["motion"])
