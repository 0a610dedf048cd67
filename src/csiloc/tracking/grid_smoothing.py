"""Smoothing of probabilities on a grid, in time and in space."""

from collections.abc import Sequence

import numpy as np

from csiloc.core.arrays import FloatArray
from csiloc.stats.probability import compute_softmax
from csiloc.tracking.grid_filter import REVERSED_MODES, GridFilter
from csiloc.tracking.motion import MotionModel
from csiloc.tracking.state_grid import StateGrid


def smooth_beliefs(
    grid: StateGrid,
    motion: MotionModel,
    beliefs: Sequence[FloatArray],
    log_likelihood: FloatArray,
    step_s: FloatArray,
) -> list[FloatArray]:
    """Condition the filtered `beliefs` (n_modes, n_cells) of successive steps on the later steps too.

    This is the two-filter smoother, p(s | all) ~ p(s | up to now) p(s | later) / p(s), in which a second
    GridFilter of `motion` on `grid` runs backwards. `log_likelihood` (n_steps, n_cells) is each step's,
    and `step_s` (n_steps,) the time since the step before.
    """
    backward = GridFilter(grid, motion)
    prior = backward.belief
    smoothed = [beliefs[-1]]
    for step in range(len(beliefs) - 1, 0, -1):
        backward.update(log_likelihood[step])
        backward.predict(float(step_s[step]))
        belief = beliefs[step - 1] * (backward.belief[REVERSED_MODES] / prior)
        smoothed.append(belief / belief.sum())
    return smoothed[::-1]


def blur_cells(grid: StateGrid, values: FloatArray, std_m: float) -> FloatArray:
    """Return `values` (..., n_cells) convolved with a Gaussian of `std_m`. Their sum over `grid` is kept."""
    x_kernel, y_kernel = (
        compute_softmax(-0.5 * (np.subtract.outer(axis, axis) * grid.cell_m / std_m) ** 2, axis=0)
        for axis in map(np.arange, grid.prior.shape)
    )
    return (x_kernel @ values.reshape(-1, *grid.prior.shape) @ y_kernel.T).reshape(values.shape)
