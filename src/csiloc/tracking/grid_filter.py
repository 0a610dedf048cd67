"""A histogram (point-mass) filter over position and a discrete set of velocities."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from csiloc.core.arrays import FloatArray
from csiloc.stats.probability import compute_softmax
from csiloc.tracking.motion import MotionModel
from csiloc.tracking.state_grid import StateGrid

HEADING_COUNT = 8
REVERSED_MODES = np.r_[0, 1 + (np.arange(HEADING_COUNT) + HEADING_COUNT // 2) % HEADING_COUNT]
"""The velocity mode that each becomes when time runs backwards."""
VELOCITY_SPREAD = 0.4
"""The standard deviation of a mode's velocity over its speed: half the angle between headings."""
CELL_SPREAD = 0.35
"""The least diffusion of a step, in cells, so that a shift of under half a cell still moves probability."""
MIN_BELIEF = 1e-9
"""As a fraction of the prior. It keeps single-precision products out of the subnormal range."""
MIN_LOG_LIKELIHOOD = -40.0
"""Relative to the largest, for the same reason."""
_MODE_ONES = np.ones(1 + HEADING_COUNT, np.float32)
"""A product with ones is several times faster than `sum` on arrays of this size."""


class Transition(NamedTuple):
    """The factors of one step's transition matrix."""

    mode: FloatArray
    """(n_modes, n_modes): the probability of the row's mode, given the column's."""
    x: FloatArray
    """(n_modes, n_x, n_x): the probability of the row's cell, given the column's."""
    y: FloatArray
    """(n_modes, n_y, n_y): the probability of the column's cell, given the row's."""


def build_mode_velocities(speed_m_s: float) -> FloatArray:
    """Return the modes' velocities (1 + HEADING_COUNT, 2): stationary, then `speed_m_s` in each heading."""
    angle = 2 * np.pi * np.arange(HEADING_COUNT) / HEADING_COUNT
    return speed_m_s * np.vstack([np.zeros(2), np.column_stack([np.cos(angle), np.sin(angle)])])


def normalize_likelihood(log_likelihood: FloatArray, axis: int | None) -> tuple[FloatArray, FloatArray]:
    """Return exp(`log_likelihood`) over its maximum along `axis`, and the logarithm of that maximum."""
    maximum = log_likelihood.max(axis=axis, keepdims=True)
    return np.exp(np.maximum(log_likelihood - maximum, MIN_LOG_LIKELIHOOD), dtype=np.float32), maximum


def _normalize_kernel(log_kernel: FloatArray) -> FloatArray:
    """Return probabilities along axis 1, with a floor that keeps their products in the normal range."""
    return compute_softmax(np.maximum(log_kernel - log_kernel.max(axis=1, keepdims=True), -20), 1)


@lru_cache(maxsize=64)
def build_transition(
    shape: tuple[int, ...], cell_m: float, motion: MotionModel, step_s: float, has_walls: bool = False
) -> Transition:
    """Return the transition of `motion` over `step_s` seconds, on a grid of `shape` cells of `cell_m`."""
    directions = build_mode_velocities(1.0)
    switch = motion.compute_switch_probability(step_s)
    # A von Mises turn of this concentration has the model's velocity correlation, for small steps.
    concentration = motion.heading_time_s / (2 * step_s)
    mode = np.empty((len(directions), len(directions)))
    mode[1:, 1:] = (1 - switch) * compute_softmax(concentration * directions[1:] @ directions[1:].T)
    mode[0] = np.r_[1 - switch, np.full(HEADING_COUNT, switch)]
    mode[1:, 0] = switch / HEADING_COUNT
    step_cells = motion.speed_m_s * step_s / cell_m
    spread = np.hypot(VELOCITY_SPREAD * step_cells * directions.any(axis=1), CELL_SPREAD)[:, None, None]
    shifts = []
    for size, direction in zip(shape, directions.T, strict=True):
        shift = np.arange(1 - size, size)
        log_kernel = -0.5 * ((shift - step_cells * direction[:, None]) / spread[..., 0]) ** 2
        index = np.subtract.outer(np.arange(size), np.arange(size)) + size - 1
        # A step through a wall is impossible, so its probability is lost. Past an open edge, the nearest
        # cell stands for the position.
        shifts.append(
            _normalize_kernel(log_kernel)[:, index] if has_walls else _normalize_kernel(log_kernel[:, index])
        )
    return Transition(*(np.ascontiguousarray(part, np.float32) for part in (mode, shifts[0], shifts[1].mT)))


class GridFilter:
    """The discrete Bayes filter (Thrun, Burgard and Fox, 2005, section 4.1), with exponential forgetting.

    predict: b'(s) = (1 - r) sum_t T(s | t) p(t) (b(t) / p(t)) ** f + r p(s)
    update:  b(s) = L(s) b'(s) / sum_t L(t) b'(t)

    p is the prior, r the reset probability and f = exp(-step_s / forgetting_time_s). Forgetting allows
    for errors that successive windows share; it leaves each velocity mode's total probability unchanged.
    """

    def __init__(
        self, grid: StateGrid, motion: MotionModel, forgetting_time_s: tuple[float, float] = (np.inf, np.inf)
    ) -> None:
        """Start from `grid.prior`. `forgetting_time_s` is for the stationary mode, then for the others."""
        self._grid = grid
        self._motion = motion
        mode_counts = [1, HEADING_COUNT]
        rate = 1 / np.repeat(forgetting_time_s, mode_counts).astype(np.float32)[:, None]
        self._forgetting_rate = rate if rate.any() else None
        mode_prior = np.repeat([0.5, 0.5 / HEADING_COUNT], mode_counts)
        self._prior = np.outer(mode_prior, grid.prior).astype(np.float32)
        self._cell_ones = np.ones(len(grid), np.float32)
        self._state_ones = np.ones(self._prior.size, np.float32)
        self._floor = MIN_BELIEF * self._prior
        self.belief: FloatArray = self._prior
        """(n_modes, n_cells): sums to 1."""

    @property
    def cell_probability(self) -> FloatArray:
        """(n_cells,): the belief, summed over the velocity modes."""
        return _MODE_ONES.dot(self.belief)

    def predict(self, step_s: float) -> None:
        """Advance the belief by `step_s` seconds."""
        if step_s <= 0:
            return
        step_s = float(f"{step_s:.1e}")  # steps that agree in two digits share their matrices
        shape = self._grid.prior.shape
        mode, x, y = build_transition(shape, self._grid.cell_m, self._motion, step_s, self._grid.has_walls)
        belief = self.belief
        if self._forgetting_rate is not None:
            belief = belief / self._prior
            np.log(belief, out=belief)
            belief *= np.exp(-step_s * self._forgetting_rate)
            np.exp(belief, out=belief)
            belief *= self._prior
            mode = mode * (self.belief.dot(self._cell_ones) / belief.dot(self._cell_ones))
        belief = (x @ mode.dot(belief).reshape(-1, *shape) @ y).reshape(belief.shape)
        reset = self._motion.compute_reset_probability(step_s)
        belief *= (1 - reset) / float(self._state_ones.dot(belief.ravel()))
        belief += reset * self._prior
        self.belief = belief

    def update(self, log_likelihood: FloatArray) -> float:
        """Condition on `log_likelihood`, (n_cells,) or (n_modes, n_cells). Return the log evidence."""
        likelihood, maximum = normalize_likelihood(log_likelihood, axis=None)
        return maximum.item() + self.apply_likelihood(likelihood)

    def apply_likelihood(self, likelihood: FloatArray) -> float:
        """Like `update`, for a `likelihood` from `normalize_likelihood`."""
        belief = self.belief * likelihood
        evidence = float(self._state_ones.dot(belief.ravel()))
        belief *= 1 / evidence
        belief += self._floor
        self.belief = belief
        return math.log(evidence)
