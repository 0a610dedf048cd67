"""The state-space model of a device-free walker, observed by bistatic Doppler radar.

A state is x, y, their velocities, then each link's bias in range-rate gain, in power and in excess path.
Its mode is the assignment of captures to links, which is 0 where their names are right.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

import numpy as np

from csiloc.core.arrays import FloatArray, IntArray
from csiloc.core.schema import Key, register_component
from csiloc.core.site import Bounds
from csiloc.signal.doppler import SEGMENT_S, DopplerMeasurements
from csiloc.tracking.bistatic import BistaticGeometry, RangeRateModel
from csiloc.tracking.ekf import GaussianMixture, LinearizedMeasurement, LinearTransition
from csiloc.tracking.link_diagnosis import MAX_FULLY_PERMUTED_LINKS, iterate_permutations
from csiloc.tracking.motion import MotionModel

POSITION = slice(0, 2)
VELOCITY = slice(2, 4)
BIASES = slice(4, None)


@register_component("walker-configuration")
@dataclass(frozen=True)
class WalkerConfig:
    """The constants of WalkerModel."""

    motion: Annotated[MotionModel, Key("motion")] = field(default_factory=MotionModel)
    range_rate: Annotated[RangeRateModel, Key("range_rate")] = field(default_factory=RangeRateModel)
    drift_m2_s: Annotated[float, Key("drift_m2_s")] = 0.03**2
    """The diffusion of the position that the mean velocity of a step does not explain."""
    reference_power_db: Annotated[float, Key("reference_power_db")] = -15.0
    """A body's reflection relative to the direct path, where the baseline and both ranges are 1 m."""
    min_baseline_m: Annotated[float, Key("min_baseline_m")] = 2.5
    """Adjacent radios couple by their side lobes, about as strongly as a link of this length."""
    adjacent_bias_scale: Annotated[float, Key("adjacent_bias_scale")] = 3.0
    """The power bias of adjacent radios is larger by this factor."""
    excess_path_offset_m: Annotated[float, Key("excess_path_offset_m")] = 1.0
    """Unresolved second-order reflections lengthen the measured path."""
    power_noise_db: Annotated[float, Key("power_noise_db")] = 5.0
    excess_path_noise_m: Annotated[float, Key("excess_path_noise_m")] = 3.5
    """These two are per segment. They exceed the measured scatter, because errors last several segments."""
    bias_std: Annotated[tuple[float, float, float], Key("bias_std")] = (0.04, 6.0, 2.2)
    """Of a link's gain (antenna heights), power in dB (antenna patterns) and excess path in m (multipath)."""
    bias_time_s: Annotated[float, Key("bias_time_s")] = 30.0
    """The correlation time of the biases: about one tour of a room."""
    wall_std_m: Annotated[float, Key("wall_std_m")] = 0.2
    """The uncertainty of the bounds."""


@dataclass(frozen=True, eq=False)
class WalkerModel:
    """The transitions and measurement equations for the links of `geometry`, inside optional `bounds_m`."""

    geometry: BistaticGeometry
    bounds_m: Bounds | None
    config: WalkerConfig

    @cached_property
    def _bias_variance(self) -> FloatArray:
        return np.repeat(self.config.bias_std, len(self.geometry.endpoints_m)) ** 2

    @cached_property
    def _baseline_m(self) -> FloatArray:
        return np.linalg.norm(np.diff(self.geometry.endpoints_m, axis=1)[:, 0], axis=1)

    @cached_property
    def link_orders(self) -> IntArray:
        """(n_modes, n_links): the link that each capture belongs to, in each mode.

        With few links, another track can explain swapped ones. With more, a swap shows in the innovations.
        """
        link_count = len(self.geometry.endpoints_m)
        permutations = iterate_permutations(link_count) if link_count <= MAX_FULLY_PERMUTED_LINKS else ()
        return np.array([list(range(link_count)), *permutations])

    def create_mixture(
        self, xy_m: FloatArray, std_m: float, weight: FloatArray, mode: IntArray
    ) -> GaussianMixture:
        """Return components of `weight` and `mode` (n,) within `std_m` of `xy_m` (n, 2), of any velocity."""
        variance = np.r_[np.repeat([std_m, self.config.motion.speed_m_s], 2) ** 2, self._bias_variance]
        mean = np.pad(xy_m, ((0, 0), (0, len(variance) - 2)))
        return GaussianMixture(mean, np.tile(np.diag(variance), (len(xy_m), 1, 1)), weight, mode)

    def build_moving_transition(self, step_s: float, manoeuvre_variance: float) -> LinearTransition:
        """Return an integrated Ornstein-Uhlenbeck step of `step_s`. The biases are Ornstein-Uhlenbeck.

        `manoeuvre_variance`, in (m/s)^2, is added to the velocity's process noise.
        """
        motion = self.config.motion
        correlation = motion.compute_velocity_correlation(step_s)
        velocity_variance = motion.speed_m_s**2 * (1 - correlation**2) + manoeuvre_variance
        axis_matrix = np.array([[1, motion.heading_time_s * (1 - correlation)], [0, correlation]])
        axis_noise = np.outer([step_s / 2, 1], [step_s / 2, 1]) * velocity_variance
        axis_noise[0, 0] += self.config.drift_m2_s * step_s
        bias_correlation = np.exp(-step_s / self.config.bias_time_s)
        noise = np.diag(np.r_[np.zeros(4), self._bias_variance * (1 - bias_correlation**2)])
        matrix = np.eye(len(noise)) * bias_correlation
        for axis in range(2):
            matrix[axis:4:2, axis:4:2] = axis_matrix
            noise[axis:4:2, axis:4:2] = axis_noise
        return LinearTransition(matrix, noise)

    def build_stationary_transition(self, position_variance: float) -> LinearTransition:
        """Return a step that resets the velocity, and adds `position_variance` (m^2) on each axis."""
        noise = np.zeros(4 + len(self._bias_variance))
        noise[POSITION] = position_variance
        noise[VELOCITY] = (self.config.motion.speed_m_s / 2) ** 2  # the first step is at half speed
        matrix = np.ones_like(noise)
        matrix[VELOCITY] = 0
        return LinearTransition(np.diag(matrix), np.diag(noise))

    def linearize_measurements(
        self, features: FloatArray, mixture: GaussianMixture, step_s: float
    ) -> list[LinearizedMeasurement]:
        """Return the measurements in `features` (n_links, n_fields) of a step of `step_s`, for `mixture`.

        With the ranges r and their unit vectors u from a link's two radios, and its baseline d:
        range rate = (gain + bias) v . (u_tx + u_rx)
        power = reference + 20 log10(d / (r_tx r_rx)) + bias, the bistatic radar equation
        excess path = r_tx + r_rx - d + offset + bias
        The range rates come first.
        """
        config = self.config
        mean = mixture.mean
        link_order = self.link_orders[mixture.mode]
        baseline_m = self._baseline_m[link_order]
        measured = DopplerMeasurements.from_features(features)
        rate_m_s, rate_variance = self.geometry.compute_range_rates(features)
        range_m, direction = self.geometry.compute_ranges(mean[:, POSITION], link_order)
        gain_bias, power_bias, path_bias = mean[:, BIASES].reshape(len(mean), 3, -1).swapaxes(0, 1)
        velocity = mean[:, None, None, VELOCITY]
        radial_m_s = np.vecdot(direction, velocity)
        geometric_m_s = radial_m_s.sum(axis=2)
        gain = config.range_rate.gain + gain_bias
        power_bias_scale = np.interp(baseline_m, [0, config.min_baseline_m], [config.adjacent_bias_scale, 1])
        path_gain_db = 20 * np.log10(baseline_m.clip(config.min_baseline_m) / range_m.prod(axis=2))
        innovation = (
            rate_m_s - gain * geometric_m_s,
            measured.power_db - config.reference_power_db - path_gain_db - power_bias_scale * power_bias,
            measured.excess_path_m
            - (range_m.sum(axis=2) - baseline_m + config.excess_path_offset_m + path_bias),
        )

        link_count = len(features)
        jacobian = np.zeros((3, len(mean), link_count, mean.shape[1]))
        rate_jacobian, power_jacobian, path_jacobian = jacobian
        jacobian[..., BIASES] = np.eye(3 * link_count).reshape(3, 1, link_count, -1)
        tangential_m_s = velocity - direction * radial_m_s[..., None]
        path_jacobian[..., POSITION] = direction.sum(axis=2)
        rate_jacobian[..., POSITION] = gain[..., None] * (tangential_m_s / range_m[..., None]).sum(axis=2)
        rate_jacobian[..., VELOCITY] = gain[..., None] * path_jacobian[..., POSITION]
        rate_jacobian[..., BIASES] *= geometric_m_s[..., None]
        power_jacobian[..., POSITION] = -20 / np.log(10) * (direction / range_m[..., None]).sum(axis=2)
        power_jacobian[..., BIASES] *= power_bias_scale[..., None]

        wavelength_m = self.geometry.wavelength_m
        is_outside_notch = np.abs(rate_m_s) > config.range_rate.clutter_notch_hz * wavelength_m
        variance_scale = np.where(is_outside_notch, SEGMENT_S / step_s, np.nan)[None]
        noise_variance = (
            rate_variance + config.range_rate.compute_clutter_variance(gain * geometric_m_s, wavelength_m),
            variance_scale * config.power_noise_db**2,
            variance_scale * config.excess_path_noise_m**2,
        )
        measurements = [
            LinearizedMeasurement(innovation[kind][:, link], jacobian[kind, :, link], variance[:, link])
            for kind, variance in enumerate(noise_variance)
            for link in np.flatnonzero(np.isfinite(innovation[kind][0] + variance[0]))
        ]
        if self.bounds_m is not None:
            measurements.append(self._linearize_bounds(self.bounds_m, mean))
        return measurements

    def _linearize_bounds(self, bounds_m: Bounds, mean: FloatArray) -> LinearizedMeasurement:
        """Return the pseudo-measurement that the distance of `mean` outside `bounds_m` is zero."""
        std_m = self.config.wall_std_m
        offset_m = mean[:, POSITION].clip(bounds_m[:2], bounds_m[2:]) - mean[:, POSITION]
        jacobian = np.zeros_like(mean)
        jacobian[:, POSITION] = offset_m / np.linalg.norm(offset_m, axis=1, keepdims=True).clip(std_m)
        innovation = np.vecdot(jacobian[:, POSITION], offset_m)
        return LinearizedMeasurement(innovation, jacobian, np.array([std_m**2]))
