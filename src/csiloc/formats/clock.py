"""Conversion of a radio's clock to non-decreasing seconds from the first packet."""

import numpy as np

from csiloc.core.arrays import Array, FloatArray

DISORDER_US = 100_000
"""A smaller backward step is a reordered packet. A longer one is a restart."""
RESTART_US = 10_000
"""The assumed duration of a restart, which the clock cannot measure."""
RETURN_US = 1_000_000
"""A clock that returns to within this of its old time after one packet had one corrupt reading."""
WRAP_GAP_US = 60_000_000
"""A clock that wraps during a longer silence more likely restarted."""
_US_PER_S = np.array(1e6)


class Clock:
    """The timeline of one stream. `clock_wraps` says that its ticks have 32 bits."""

    def __init__(self, clock_wraps: bool) -> None:
        self._tick_dtype: type = np.uint32 if clock_wraps else np.int64
        self._step_dtype: type = np.int32 if clock_wraps else np.int64
        self._last_tick: int | None = None
        self._elapsed_us = 0
        self._latest_us = 0
        """The maximum of `_elapsed_us`, which a reordered packet decreases."""
        self._restart_step_us = 0
        """The last packet's step if it was a restart, else 0."""

    def convert_to_seconds(self, ticks_us: Array) -> FloatArray:
        """Return the times of the next packets' `ticks_us`, from the stream's first packet."""
        ticks: Array = ticks_us.astype(self._tick_dtype, copy=False)
        first_tick, last_tick = int(ticks[0]), int(ticks[-1])
        previous_tick = first_tick if self._last_tick is None else self._last_tick
        self._last_tick = last_tick
        is_settled = not self._restart_step_us and self._elapsed_us == self._latest_us
        is_in_range = previous_tick <= first_tick and last_tick - previous_tick < 1 << 31
        if is_settled and is_in_range and not np.count_nonzero(ticks[1:] < ticks[:-1]):
            origin_us = self._elapsed_us
            self._elapsed_us = self._latest_us = origin_us + last_tick - previous_tick
            time_us = (ticks - previous_tick).astype(float)
            return (time_us + origin_us if origin_us else time_us) / _US_PER_S
        previous = np.concatenate([np.array([previous_tick], ticks.dtype), ticks[:-1]])
        steps = (ticks - previous).view(self._step_dtype).astype(np.int64, copy=False)
        is_restart = (steps < -DISORDER_US) | (ticks < previous) & (steps > WRAP_GAP_US)
        restart_steps = np.concatenate([[self._restart_step_us], np.where(is_restart, steps, 0)])
        net_steps = restart_steps[:-1] + steps
        has_returned = (restart_steps[:-1] != 0) & (net_steps >= 0) & (net_steps < RETURN_US)
        steps = np.where(has_returned, net_steps - RESTART_US, np.where(is_restart, RESTART_US, steps))
        elapsed_us = self._elapsed_us + steps.cumsum()
        latest_us = np.maximum(np.maximum.accumulate(elapsed_us), self._latest_us)
        self._restart_step_us = int(restart_steps[-1])
        self._elapsed_us = int(elapsed_us[-1])
        self._latest_us = int(latest_us[-1])
        return latest_us / _US_PER_S
