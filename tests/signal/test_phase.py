import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from csiloc.signal.phase import remove_linear_phase, sanitize_phase

SUBCARRIERS = np.r_[-28:-1:2, -1, 1:28:2, 28]


def make_channel(rng):
    """(packets, rx, tx, subcarriers): a direct path and two echoes."""
    gains = np.array([1, 0.4, 0.3]) * np.exp(2j * np.pi * rng.random((4, 3, 2, 1, 3)))
    return (gains * np.exp(-1j * SUBCARRIERS[:, None] * np.array([0.02, 0.1, 0.2]))).sum(axis=-1)


@given(st.integers(0, 2**32 - 1))
def test_a_cards_offsets_gains_and_half_turns_change_nothing(seed):
    rng = np.random.default_rng(seed)
    csi = make_channel(rng)
    line = rng.uniform(0, 7, (4, 1, 1, 1)) + rng.uniform(-0.8, 0.8, (4, 1, 1, 1)) * SUBCARRIERS
    faulty = csi * np.exp(1j * line) * rng.choice([-1, 1], (4, 3, 1, 1)) * rng.uniform(0.1, 9, (4, 3, 1, 1))
    np.testing.assert_allclose(
        sanitize_phase(faulty, SUBCARRIERS), sanitize_phase(csi, SUBCARRIERS), atol=1e-4
    )


def test_the_angle_of_arrival_survives_doubled():
    csi = np.exp(0.6j * np.arange(3))[None, :, None, None] * np.exp(-0.3j * SUBCARRIERS)
    phases = np.angle(sanitize_phase(csi, SUBCARRIERS))
    np.testing.assert_allclose(phases[:, 0], 0, atol=1e-5)
    np.testing.assert_allclose(phases[:, 1:], 1.2)


def test_a_bend_in_the_phase_survives_detrending():
    subcarriers = np.arange(-10, 11)
    bend = 0.005 * subcarriers**2
    found = np.angle(remove_linear_phase(np.exp(1j * (bend + 0.9 * subcarriers + 2)), subcarriers))
    np.testing.assert_allclose(found - found[10], bend, atol=1e-5)


def test_a_missing_value_or_a_zero_spoils_no_other():
    csi = make_channel(np.random.default_rng(0))
    csi[0, 0, 0, 5], csi[1, 2] = np.nan, 0
    assert np.argwhere(np.isnan(sanitize_phase(csi, SUBCARRIERS))).tolist() == [[0, 0, 0, 5], [0, 1, 0, 5]]
