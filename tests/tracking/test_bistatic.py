from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from csiloc.core.site import Radio, Site
from csiloc.signal.doppler import DopplerMeasurements
from csiloc.tracking.bistatic import BistaticGeometry, RangeRateModel
from csiloc.tracking.ekf import GaussianMixture
from csiloc.tracking.walker_model import WalkerConfig, WalkerModel

RADIOS = {
    "tx": Radio("tx", (0, 0)),
    "a": Radio("rx", (4, 0)),
    "b": Radio("rx", (0, 4)),
    "c": Radio("rx", (6, 5)),
}
SITE = Site(carrier_hz=5.24e9, radios=RADIOS)
GEOMETRY = BistaticGeometry.from_site(SITE, "abc")
POSITION_M = np.array([3.5, 2.0])
VELOCITY_M_S = np.array([0.6, -0.7])


def make_features(nyquist_hz=100):
    """Return the Doppler features (n_links, n_fields) of a walker, from finite differences of the paths."""
    xy_m = POSITION_M + np.outer([-0.005, 0.005], VELOCITY_M_S)
    before_m, after_m = GEOMETRY.compute_ranges(xy_m)[0].sum(axis=2)
    shift_hz = (before_m - after_m) / 0.01 / GEOMETRY.wavelength_m
    return np.column_stack(np.broadcast_arrays(*DopplerMeasurements(shift_hz, 0.1, nyquist_hz, 1, -25, 3)))


def test_range_rates_equal_the_velocity_along_the_range_gradients():
    gradients = GEOMETRY.compute_ranges(POSITION_M[None])[1][0].sum(axis=1)
    measured_m_s = GEOMETRY.compute_range_rates(make_features())[0]
    np.testing.assert_allclose(gradients @ VELOCITY_M_S, measured_m_s, atol=1e-4)


def test_range_rates_are_nan_for_a_carried_transmitter():
    geometry = BistaticGeometry.from_site(replace(SITE, target="carried"), "abc")
    assert np.isnan(geometry.compute_range_rates(make_features())).all()


def test_range_rates_are_nan_where_the_shift_may_be_aliased():
    assert np.isnan(GEOMETRY.compute_range_rates(make_features(nyquist_hz=15))).all()


def test_range_rate_likelihood_matches_scipy_up_to_a_constant():
    model = RangeRateModel()
    geometric_m_s = np.random.default_rng(0).normal(0, 1, (3, 50))
    measured_m_s = np.array([[0.7, np.nan, -0.2], [np.nan] * 3])
    actual = model.compute_log_likelihood(measured_m_s, np.full((2, 3), 0.04), geometric_m_s, 0.057)
    expected_m_s = model.gain * geometric_m_s
    scale = np.sqrt(0.04 + model.compute_clutter_variance(expected_m_s, 0.057))
    expected = stats.t.logpdf(measured_m_s[0, :, None], model.degrees_of_freedom, expected_m_s, scale)
    assert np.ptp(actual[0] - np.nansum(expected, axis=0)) < 1e-4
    assert not actual[1].any()


@pytest.mark.parametrize("mode", [0, 3])
def test_walker_jacobians_match_finite_differences(mode):
    state = np.r_[POSITION_M, VELOCITY_M_S, np.random.default_rng(0).normal(0, 0.05, 9)]
    perturbed = state + 1e-6 * np.eye(len(state) + 1, len(state), -1)
    mixture = GaussianMixture(perturbed, None, None, np.full(len(perturbed), mode))
    model = WalkerModel(GEOMETRY, (0, 0, 3, 5), WalkerConfig())
    measurements = model.linearize_measurements(make_features(), mixture, 0.25)
    assert len(measurements) > 4
    for innovation, jacobian, _ in measurements:
        np.testing.assert_allclose((innovation[0] - innovation[1:]) / 1e-6, jacobian[0], atol=1e-4)
