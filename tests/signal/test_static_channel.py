import numpy as np
import pytest

from csiloc.signal.static_channel import SAMPLED_PACKET_COUNT, align_to_reference, compute_residuals

SUBCARRIERS = np.r_[-28:-1:2, -1:28:2, 28]
CHANNEL = (1 + 0.5 * np.exp(0.1j * np.outer([1, 2, 3], SUBCARRIERS))).astype(np.complex64)


def add_hardware_noise(csi, rng):
    """Give each packet of `csi` a random gain, phase and delay, and each antenna a jump of pi / 2."""
    shape = csi.shape[:-2]
    cycles = rng.random((*shape, 1, 1)) + rng.normal(0, 0.02, (*shape, 1, 1)) * SUBCARRIERS
    cycles = cycles + rng.integers(4, size=(*shape, 3, 1)) / 4
    return (csi * rng.uniform(0.5, 2, (*shape, 1, 1)) * np.exp(2j * np.pi * cycles)).astype(np.complex64)


def test_align_to_reference_removes_hardware_noise():
    csi = add_hardware_noise(np.broadcast_to(CHANNEL, (4, 5, *CHANNEL.shape)), np.random.default_rng(0))
    np.testing.assert_allclose(align_to_reference(csi, CHANNEL, SUBCARRIERS) - CHANNEL, 0, atol=1e-4)


@pytest.mark.parametrize("outlier_count", [1, 5, 10])
@pytest.mark.parametrize("is_shared", [False, True], ids=["random", "from one interferer"])
def test_compute_residuals_ignores_outlier_packets(outlier_count, is_shared):
    rng = np.random.default_rng(0)
    shape = (20, SAMPLED_PACKET_COUNT, *CHANNEL.shape)
    csi = CHANNEL + 0.1 * rng.normal(size=(20, 1, *CHANNEL.shape)) + rng.normal(0, 0.01, shape)
    csi[:, :outlier_count] += rng.normal(0, 0.3, (20, 1 if is_shared else outlier_count, *CHANNEL.shape))
    samples = add_hardware_noise(csi, rng)
    actual = compute_residuals(samples, CHANNEL, SUBCARRIERS)[0]
    samples[:, :outlier_count] = np.nan
    np.testing.assert_allclose(actual, compute_residuals(samples, CHANNEL, SUBCARRIERS)[0], atol=1e-3)
