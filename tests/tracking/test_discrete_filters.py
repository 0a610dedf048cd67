"""The discrete filters and their point estimates against brute force."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize

from csiloc.tracking.grid_filter import GridFilter, build_mode_velocities, build_transition
from csiloc.tracking.motion import MotionModel
from csiloc.tracking.reference_point_filter import ADVANCE_PROBABILITIES, ReferencePointFilter
from csiloc.tracking.state_estimates import compute_credible_radius, estimate_position
from csiloc.tracking.state_grid import StateGrid

MOTION = MotionModel()


def test_grid_filter_matches_bayes_rule_on_the_full_transition_matrix():
    grid = StateGrid.from_bounds((0, 0, 2, 1.5), 0.5)
    factors = build_transition(grid.prior.shape, grid.cell_m, MOTION, 0.5)
    transition = np.einsum("mn,mab,mdc->macnbd", *factors).reshape(9 * 12, 9 * 12)
    np.testing.assert_allclose(transition.sum(axis=0), 1, atol=1e-5)
    grid_filter = GridFilter(grid, MOTION)
    expected = prior = grid_filter.belief.ravel().astype(float)
    reset = MOTION.compute_reset_probability(0.5)
    for log_likelihood in np.random.default_rng(0).standard_normal((5, 12)):
        expected = ((1 - reset) * transition @ expected + reset * prior) * np.tile(np.exp(log_likelihood), 9)
        grid_filter.predict(0.5)
        assert grid_filter.update(log_likelihood) == pytest.approx(np.log(expected.sum()), abs=1e-4)
        expected /= expected.sum()
        np.testing.assert_allclose(grid_filter.belief.ravel(), expected, atol=1e-6)


@pytest.mark.parametrize("step_s", [0.25, 1.0])
def test_grid_filter_moves_a_walker_by_velocity_times_elapsed_time(step_s):
    grid = StateGrid.from_bounds((-3, -3, 3, 3), 0.1)
    grid_filter = GridFilter(grid, MotionModel(heading_time_s=1e3, dwell_time_s=1e6, reset_rate_per_s=0))
    log_likelihood = np.full((9, len(grid)), -40.0)
    start = grid.find_cells(np.zeros((1, 2)))[0]
    log_likelihood[2, start] = 0
    grid_filter.update(log_likelihood)
    grid_filter.predict(step_s)
    np.testing.assert_allclose(
        grid_filter.cell_probability @ grid.xy_m - grid.xy_m[start],
        step_s * build_mode_velocities(0.8)[2],
        atol=0.01,
    )


def test_grid_filter_piles_no_probability_up_at_walls():
    grid = replace(StateGrid.from_bounds((0, 0, 4, 4), 0.2), has_walls=True)
    grid_filter = GridFilter(grid, MOTION)
    for _ in range(30):
        grid_filter.predict(0.5)
    probability = grid_filter.cell_probability.reshape(grid.prior.shape)
    assert probability.sum() == pytest.approx(1)
    assert probability[0].mean() < probability.mean()


def test_reference_point_filter_matches_the_forward_algorithm_along_a_walk():
    successor = np.array([1, 2, 3, 4, 4])
    advance = np.eye(5)[:, successor]
    transition = sum(
        probability * np.linalg.matrix_power(advance, count)
        for count, probability in enumerate(ADVANCE_PROBABILITIES)
    )
    point_filter = ReferencePointFilter(successor, np.ones(5, bool), MotionModel(reset_rate_per_s=0), 1, 0)
    expected = np.full(5, 0.2)
    log_likelihoods = np.random.default_rng(0).standard_normal((3, 5))
    beliefs, log_evidence = point_filter.run([1, 1, 1], log_likelihoods)
    for belief, log_likelihood in zip(beliefs, log_likelihoods, strict=True):
        expected = transition @ expected * np.exp(log_likelihood)
        np.testing.assert_allclose(belief, expected / expected.sum(), atol=1e-12)
    assert log_evidence.sum() == pytest.approx(np.log(expected.sum()))


def run_spot_filter(log_likelihoods, change_probability):
    point_filter = ReferencePointFilter(np.arange(3), np.zeros(3, bool), MOTION, 1e9, change_probability)
    return point_filter.run([1] * len(log_likelihoods), np.array(log_likelihoods, float))[0][-1]


def test_reference_point_filter_averages_the_windows_of_a_spot():
    log_likelihoods = np.random.default_rng(0).standard_normal((6, 3))
    expected = np.exp(log_likelihoods.mean(axis=0))
    np.testing.assert_allclose(run_spot_filter(log_likelihoods, 0), expected / expected.sum(), atol=1e-6)


def test_reference_point_filter_restarts_after_a_clear_change_of_spot():
    log_likelihoods = [[20, 0, 0]] * 50 + [[0, 20, 0]] * 2
    assert run_spot_filter(log_likelihoods, 0.002).argmax() == 1
    assert run_spot_filter(log_likelihoods, 0).argmax() == 0


def test_position_and_radius_match_a_direct_search():
    rng = np.random.default_rng(0)
    xy_m = 1000 + rng.uniform(0, 5, (500, 2))
    belief = rng.dirichlet(np.ones(500))[None] * np.exp(-(xy_m[:, 0] - 1000))
    position_m = estimate_position(belief, xy_m, 0.05)
    expected_m = minimize(
        lambda point: 100 * belief[0] @ np.linalg.norm(xy_m - point, axis=1), xy_m.mean(axis=0)
    ).x
    np.testing.assert_allclose(position_m[0], expected_m, atol=0.02)
    expected_radius_m = np.quantile(
        np.linalg.norm(xy_m - position_m, axis=1), 0.9, weights=belief[0], method="inverted_cdf"
    )
    assert compute_credible_radius(belief, xy_m, 0.05, position_m)[0] == pytest.approx(
        expected_radius_m, rel=0.03
    )
