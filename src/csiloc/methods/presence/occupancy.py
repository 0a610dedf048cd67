"""The occupancy filter: a change-point model in which people come and go only while there is motion."""

import math
from dataclasses import astuple, dataclass, fields
from typing import Self

import numpy as np

from csiloc.core.arrays import FloatArray
from csiloc.methods.presence.evidence import (
    CHANGE_PROBABILITY_AFTER_VISIT,
    CHANGE_PROBABILITY_AT_START,
    Calibration,
    compute_logistic,
)
from csiloc.signal.breathing import BREATHING_LATENCY_S

SETTLED_LOG_ODDS = -4.0
"""The prior of a room that has been found empty: that somebody came in and no motion showed it."""
SETTLING_S = 10.0
"""The room has been found empty once it has looked empty for this long."""
BREATHING_LOG_ODDS = 4.0
"""Also the prior afterwards: whoever breathed cannot leave without motion."""
ENTRY_S = 2.0
"""The time constant with which motion resets the prior. Nobody comes in or goes out much faster."""
GAP_S = 300.0
"""The time constant with which an interval without packets resets the prior."""
MOTION_LATENCY_S = 3.0
"""The motion statistic outlasts the motion by up to this long, which the timeout allows for."""
SWAY_LATENCY_S = 8.0
"""So does the sway statistic, by this long."""
SWAY_MEMORY_S = 120.0
"""The time constant with which past sway is forgotten. A person who swayed has not left without motion."""
MIN_REMEMBERED_SWAY = 0.9
"""A restless empty room reaches lower probabilities sooner or later."""
SWAY_RISE_S = 4.0
"""The time constant with which sway is remembered, and with which motion erases it."""


@dataclass(slots=True)
class Observation:
    """What the occupancy filter takes from one window."""

    step_s: float
    motion: float
    sway: float
    """Two probabilities."""
    distance: float
    """To the nearest background. Below 1 matches."""
    is_breathing: bool = False
    """Breathing is as certain a sign of somebody as motion is, whatever the profile matches."""


@dataclass(slots=True)
class OccupancyFilter:
    """log odds = prior + static log ratio + activity log ratio.

    The ratios describe the current quiet period. The prior holds how that period began.
    """

    prior: float
    """The probability of occupied before this quiet period's evidence."""
    change_probability: float = CHANGE_PROBABILITY_AT_START
    """That the room, if it is empty, matches no background."""
    past_sway: float = 0.0
    idle_s: float = 0.0
    """The time since the last motion or breathing, or since the start."""
    quiet_s: float = 0.0
    """The time since the last motion, or since the start."""
    empty_s: float = 0.0
    """How long the room has looked empty."""
    has_moved: bool = False
    """Whether motion began this quiet period."""
    is_background_current: bool = False
    """Whether the empty room has been seen since the start, so that only a visitor can have changed it."""

    @property
    def is_settled(self) -> bool:
        """Whether the room has been found empty, so that its profile is a background."""
        return self.empty_s >= SETTLING_S

    def to_array(self) -> FloatArray:
        """Return the state as numbers, for `from_array`."""
        return np.array(astuple(self), float)

    @classmethod
    def from_array(cls, values: FloatArray) -> Self | None:
        """Return the filter whose `to_array` gave `values`, or None if they are no valid state."""
        if values.shape != (len(fields(cls)),) or not (np.isfinite(values) & (values >= 0)).all():
            return None
        restored = cls(*values.tolist())
        is_valid = 0 < restored.prior < 1 and 0 < restored.change_probability < 1 and restored.past_sway <= 1
        return restored if is_valid else None

    def skip(self, gap_s: float, calibration: Calibration) -> None:
        """Allow for `gap_s` seconds in which nothing was observed, under `calibration`."""
        retention = math.exp(-gap_s / GAP_S)
        self._relax_prior(retention, calibration)
        self.change_probability += (1 - retention) * (CHANGE_PROBABILITY_AT_START - self.change_probability)
        self.idle_s += gap_s
        if retention < 0.5:  # somebody may well have come or gone, so this is a new start
            self.past_sway = self.idle_s = self.quiet_s = self.empty_s = 0.0
            self.has_moved = self.is_background_current = False

    def update(self, observation: Observation, calibration: Calibration, timeout_s: float) -> float:
        """Advance to `observation`, and return the log odds of occupied under `calibration`.

        With no sign of life for `timeout_s`, the room is found empty.
        """
        step_s = observation.step_s
        is_moving = observation.motion > 0.5
        self.idle_s += step_s
        if observation.is_breathing:
            self.prior = compute_logistic(BREATHING_LOG_ODDS)
            self.idle_s = min(self.idle_s, BREATHING_LATENCY_S, timeout_s / 2)
            self.empty_s = 0.0
            self.past_sway = 1.0
            return BREATHING_LOG_ODDS
        if is_moving:
            self._record_motion(observation.motion * step_s, calibration)
        else:
            self._record_sway(observation.sway, step_s)
        log_odds = (
            math.log(self.prior / (1 - self.prior))
            + calibration.compute_static_log_ratio(observation.distance, self.change_probability)
            + calibration.compute_activity_log_ratio(
                observation.motion, max(observation.sway, self.past_sway), self.quiet_s, observation.distance
            )
        )
        if log_odds > 0 and is_moving:
            self.idle_s = min(MOTION_LATENCY_S, timeout_s / 2)
        elif log_odds > 0 and self.idle_s + step_s >= timeout_s:
            self.empty_s = SETTLING_S
            self.past_sway = 0.0
            log_odds = SETTLED_LOG_ODDS
        if log_odds > 0:
            self.empty_s = 0.0
        elif not is_moving:
            self.empty_s += step_s
            self.is_background_current = (
                self.is_background_current or self.is_settled or observation.distance < 1
            )
            if self.is_settled:
                self.prior = compute_logistic(SETTLED_LOG_ODDS)
                self.change_probability = CHANGE_PROBABILITY_AT_START
        return log_odds

    def _record_motion(self, duration_s: float, calibration: Calibration) -> None:
        retention = math.exp(-duration_s / ENTRY_S)
        self._relax_prior(retention, calibration)
        if self.is_background_current:
            self.change_probability += (1 - retention) * (
                CHANGE_PROBABILITY_AFTER_VISIT - self.change_probability
            )
        self.past_sway *= math.exp(-duration_s / SWAY_RISE_S)
        self.quiet_s = 0.0
        self.has_moved = True

    def _record_sway(self, sway: float, step_s: float) -> None:
        self.quiet_s += step_s
        if sway > max(self.past_sway, MIN_REMEMBERED_SWAY) and (
            self.quiet_s > SWAY_LATENCY_S or not self.has_moved
        ):
            self.past_sway += -math.expm1(-step_s / SWAY_RISE_S) * (sway - self.past_sway)
        else:
            self.past_sway *= math.exp(-step_s / SWAY_MEMORY_S)

    def _relax_prior(self, retention: float, calibration: Calibration) -> None:
        """Keep the fraction `retention` of the prior, and reset the rest to that of `calibration`."""
        self.prior += (1 - retention) * (compute_logistic(calibration.prior_log_odds) - self.prior)
