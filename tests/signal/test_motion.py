import numpy as np
import pytest

from csiloc.signal.breathing import BreathingDetector
from csiloc.signal.motion import MAX_PACKETS_PER_SEGMENT, SEGMENT_COUNT, compute_amplitude_profiles
from csiloc.signal.motion_statistics import MotionMeter, compute_packet_variance
from csiloc.stats.finite import compute_finite_mean, compute_finite_median

BIN_COUNT = 13
SAMPLE_SIZE = 10


def measure_segments(segments):
    """Return the statistics of one link's `segments` (n_segments, BIN_COUNT)."""
    profiles = segments.astype(np.float32).reshape(-1, SEGMENT_COUNT, 1, 1, BIN_COUNT)
    packet_counts = np.full((len(profiles), 1), SEGMENT_COUNT)
    return MotionMeter((1, 1, BIN_COUNT), SAMPLE_SIZE).update(profiles, packet_counts)[0]


def detect_breathing(samples):
    """Return the detector's output after each frame of `samples` (n_samples, BIN_COUNT) at 2 Hz."""
    detector = BreathingDetector(0.5)
    outputs = []
    for chunk in samples.reshape(-1, 32, 1, BIN_COUNT):
        detector.update(chunk)
        outputs.append(detector.is_breathing)
    return np.array(outputs)


def test_finite_reductions_equal_numpy_nan_functions():
    rng = np.random.default_rng(0)
    values = np.where(rng.random((5, 9, 4)) < 0.3, np.nan, rng.normal(size=(5, 9, 4)))
    np.testing.assert_allclose(compute_finite_median(values, axis=1), np.nanmedian(values, axis=1))
    np.testing.assert_allclose(compute_finite_mean(values, axis=1), np.nanmean(values, axis=1))
    assert np.isnan(compute_finite_median(np.full((2, 3), np.nan), axis=1)).all()


@pytest.mark.parametrize(
    ("subcarrier_count", "bin_count"), [(4, 4), (30, 13), (52, 13), (114, 26), (996, 52)]
)
def test_amplitude_profile_is_invariant_to_gain_and_phase(subcarrier_count, bin_count):
    rng = np.random.default_rng(0)
    amplitude = rng.uniform(1, 2, (3, subcarrier_count))
    distorted = amplitude * [[0.1], [1], [30]] * np.exp(1j * rng.uniform(0, 6, amplitude.shape))
    expected = compute_amplitude_profiles(amplitude)
    assert expected.shape == (3, bin_count)
    np.testing.assert_allclose(compute_amplitude_profiles(distorted), expected, rtol=1e-5)


def test_amplitude_profile_skips_missing_subcarrier():
    amplitude = np.ones((1, 52))
    amplitude[0, 7] = np.nan
    np.testing.assert_allclose(compute_amplitude_profiles(amplitude), 1, rtol=1e-6)


def test_noise_estimates_predict_motion_power_of_white_noise():
    statistics = measure_segments(1 + np.random.default_rng(0).normal(0, 0.01, (4000, BIN_COUNT)))
    assert np.median(statistics.packet_noise) == pytest.approx(0.01**2, rel=0.3)
    for noise in (statistics.temporal_noise, statistics.spectral_noise):
        assert np.median(statistics.motion_power / noise) == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("packet_count", [10, 20, 80, 1000])
def test_packet_variance_is_independent_of_packet_rate_and_outliers(packet_count):
    rng = np.random.default_rng(0)
    deviation = np.linspace(0.01, 0.03, BIN_COUNT)
    segment_size = np.clip(packet_count / SEGMENT_COUNT, 1, MAX_PACKETS_PER_SEGMENT)
    segments = 1 + rng.normal(0, deviation / np.sqrt(segment_size), (4000, BIN_COUNT))
    segments[1::50] += 0.5
    if packet_count < SEGMENT_COUNT:
        segments[::2] = np.nan
    profiles = segments.reshape(-1, SEGMENT_COUNT, 1, 1, BIN_COUNT)
    variance = compute_packet_variance(profiles, np.full((len(profiles), 1), packet_count))
    np.testing.assert_allclose(variance[0], deviation**2, rtol=0.15)


def test_statistics_of_narrow_link_ignore_padded_bins():
    segments = 1 + np.random.default_rng(0).normal(0, 0.01, (400, BIN_COUNT))
    padded = np.hstack([segments, segments * np.nan]).astype(np.float32).reshape(-1, SEGMENT_COUNT, 1, 1, 26)
    actual, _ = MotionMeter((1, 1, 26), SAMPLE_SIZE).update(padded, np.full((len(padded), 1), SEGMENT_COUNT))
    expected = measure_segments(segments)
    np.testing.assert_allclose(actual.spectral_noise, expected.spectral_noise, rtol=1e-3)
    np.testing.assert_allclose(actual.motion_power, expected.motion_power, rtol=1e-3)


@pytest.mark.parametrize("step_index", [200, 205])
def test_motion_power_rejects_single_step(step_index):
    segments = 1 + np.random.default_rng(0).normal(0, 0.01, (400, BIN_COUNT))
    segments[step_index:] += np.linspace(-0.3, 0.3, BIN_COUNT)
    statistics = measure_segments(segments)
    assert (statistics.motion_power / statistics.spectral_noise).max() < 3


def test_breathing_detector_finds_tone_below_noise():
    noise = np.random.default_rng(0).normal(0, 0.01, (640, BIN_COUNT))
    tone = 0.006 * np.sin(2 * np.pi * 0.27 * np.arange(640) / 2)[:, None] * np.linspace(-1, 1, BIN_COUNT)
    assert detect_breathing(1 + noise + tone)[6:].mean() > 0.8


@pytest.mark.parametrize("kind", ["white", "rank-one", "drift"])
def test_breathing_detector_ignores_six_hours_of_noise(kind):
    rng = np.random.default_rng(0)
    samples = rng.normal(0, 0.003, (43_200, BIN_COUNT))
    tilt = rng.normal(0, 0.02, (len(samples), 1)) * np.linspace(-1, 1, BIN_COUNT)
    samples += {"white": 0, "rank-one": tilt, "drift": 0.1 * tilt.cumsum(axis=0)}[kind]
    assert not detect_breathing(1 + samples).any()
