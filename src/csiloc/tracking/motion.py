"""The parameters of a walking person's motion, which every filter shares."""

import math
from dataclasses import dataclass
from typing import Annotated

from csiloc.core.schema import Key, register_component


@register_component("motion-model")
@dataclass(frozen=True)
class MotionModel:
    """A jump Markov model: a person is stationary or walks, with an exponentially correlated velocity."""

    speed_m_s: Annotated[float, Key("speed_m_s")] = 0.8
    """A typical indoor walking speed."""
    heading_time_s: Annotated[float, Key("heading_time_s")] = 3.0
    """The correlation time of the velocity: a few steps, or the width of a room."""
    dwell_time_s: Annotated[float, Key("dwell_time_s")] = 10.0
    """The mean time between stopping and starting."""
    reset_rate_per_s: Annotated[float, Key("reset_rate_per_s")] = 0.002
    """The rate of jumps to any position, which lets a filter recover from a wrong estimate."""

    def compute_velocity_correlation(self, step_s: float) -> float:
        """Return the correlation between a walker's velocities `step_s` seconds apart."""
        return math.exp(-step_s / self.heading_time_s)

    def compute_switch_probability(self, step_s: float) -> float:
        """Return the probability of having changed between walking and standing after `step_s` seconds."""
        return -math.expm1(-2 * step_s / self.dwell_time_s) / 2

    def compute_reset_probability(self, step_s: float) -> float:
        """Return the probability of a jump to any position within `step_s` seconds."""
        return -math.expm1(-self.reset_rate_per_s * step_s)
