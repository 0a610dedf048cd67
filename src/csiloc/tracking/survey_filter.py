"""The Bayes filter over a whole state space: grid cells and reference points together."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, repeat
from typing import Annotated, NamedTuple, Self

import numpy as np

from csiloc.core.arrays import Array, FloatArray
from csiloc.core.schema import Key, register_component
from csiloc.tracking.grid_filter import REVERSED_MODES, GridFilter, normalize_likelihood
from csiloc.tracking.motion import MotionModel
from csiloc.tracking.reference_point_filter import ReferencePointFilter
from csiloc.tracking.state_space import StateSpace

MAX_LOG_ODDS = 8.0
"""Between the reference points and the grid, so that either can recover within a few windows."""
MIN_POINT_BELIEF = 1e-15
"""It keeps single-precision products out of the subnormal range."""


@register_component("filter-dynamics")
@dataclass(frozen=True)
class FilterDynamics:
    """How a belief changes with elapsed time."""

    motion: Annotated[MotionModel, Key("motion")]
    stationary_forgetting_time_s: Annotated[float, Key("stationary_forgetting_time_s")]
    walking_forgetting_time_s: Annotated[float, Key("walking_forgetting_time_s")]
    spot_forgetting_time_s: Annotated[float, Key("spot_forgetting_time_s")]
    spot_change_probability: Annotated[float, Key("spot_change_probability")]


class LikelihoodBatch(NamedTuple):
    """Fused log-likelihoods of consecutive windows, with cells and reference points on one scale."""

    cells: FloatArray
    """(n_windows, n_cells)"""
    reference_points: FloatArray
    """(n_windows, n_reference_points)"""
    velocities: FloatArray | None = None
    """(n_windows, n_velocity_modes, n_cells)"""

    def select(self, rows: Array | slice) -> Self:
        """Return the windows at the indices, mask or slice `rows`."""
        velocities = None if self.velocities is None else self.velocities[rows]
        return type(self)(self.cells[rows], self.reference_points[rows], velocities)


class SurveyFilter:
    """A grid filter and a reference point filter, mixed by the odds of their evidence."""

    def __init__(self, states: StateSpace, dynamics: FilterDynamics, *, is_backward: bool = False) -> None:
        """Start from the prior over `states`. With `is_backward`, windows come latest first."""
        successor = states.successor
        if is_backward:
            successor = np.arange(len(successor))
            successor[states.successor[states.successor != successor]] = np.flatnonzero(
                states.successor != successor
            )
        self._points = ReferencePointFilter(
            successor,
            states.is_trajectory,
            dynamics.motion,
            dynamics.spot_forgetting_time_s,
            dynamics.spot_change_probability,
        )
        forgetting_time_s = (dynamics.stationary_forgetting_time_s, dynamics.walking_forgetting_time_s)
        self._grid = (
            None if states.grid is None else GridFilter(states.grid, dynamics.motion, forgetting_time_s)
        )
        self._modes = REVERSED_MODES if is_backward else slice(None)
        self._log_odds = 0.0
        self._last_time_s: float | None = None

    def run(self, time_s: FloatArray, batch: LikelihoodBatch, *, before_update: bool = False) -> FloatArray:
        """Return the beliefs (n_windows, n_states) for the next windows, at `time_s`, of `batch`.

        With `before_update`, each is the prediction that does not yet use its own window.
        """
        times = time_s.tolist()
        start_s = times[0] if self._last_time_s is None else self._last_time_s
        steps_s = [abs(now_s - previous_s) for previous_s, now_s in pairwise([start_s, *times])]
        self._last_time_s = times[-1]
        points, point_evidence = self._points.run(
            steps_s, batch.reference_points, before_update=before_update
        )
        if self._grid is None:
            return points.astype(np.float32)
        cells, cell_evidence = self._run_grid(self._grid, steps_s, batch, before_update)
        log_odds = [self._log_odds]
        for log_ratio in (point_evidence - cell_evidence).tolist():
            log_odds.append(min(max(log_odds[-1] + log_ratio, -MAX_LOG_ODDS), MAX_LOG_ODDS))
        self._log_odds = log_odds[-1]
        grid_probability = 1 / (1 + np.exp(log_odds[:-1] if before_update else log_odds[1:]))[:, None]
        cells *= grid_probability.astype(np.float32)
        points = np.maximum((1 - grid_probability) * points, MIN_POINT_BELIEF)
        return np.concatenate([cells, points], axis=1, dtype=np.float32)

    def _run_grid(
        self, grid: GridFilter, steps_s: list[float], batch: LikelihoodBatch, before_update: bool
    ) -> tuple[FloatArray, FloatArray]:
        """Return the cells' probabilities (n_windows, n_cells), and the log evidence of `batch.cells`."""
        likelihoods, maxima = normalize_likelihood(batch.cells, axis=1)
        probabilities = np.empty(likelihoods.shape, np.float32)
        log_evidence = maxima[:, 0].astype(float)
        velocities = (
            repeat(None) if batch.velocities is None else self._iterate_velocity_likelihoods(batch.velocities)
        )
        for row, (step_s, velocity_likelihood) in enumerate(zip(steps_s, velocities, strict=False)):
            grid.predict(step_s)
            if before_update:
                probabilities[row] = grid.cell_probability
            if velocity_likelihood is not None:
                grid.apply_likelihood(velocity_likelihood)
            log_evidence[row] += grid.apply_likelihood(likelihoods[row])
            if not before_update:
                probabilities[row] = grid.cell_probability
        return probabilities, log_evidence

    def _iterate_velocity_likelihoods(self, velocities: FloatArray) -> Iterator[FloatArray | None]:
        """Yield the likelihood (n_modes, n_cells) of each row of `velocities`, or None for no information."""
        previous_bytes = likelihood = None
        for row in velocities:
            if (row_bytes := row.tobytes()) != previous_bytes:  # rows repeat while nobody walks
                previous_bytes = row_bytes
                likelihood = normalize_likelihood(row[self._modes], axis=None)[0] if row.any() else None
            yield likelihood
