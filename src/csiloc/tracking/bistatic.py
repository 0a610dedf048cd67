"""Bistatic radar geometry, and the Doppler likelihood that every tracker shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Self

import numpy as np

from csiloc.core.arrays import FloatArray, IntArray
from csiloc.core.schema import Key, register_component
from csiloc.core.site import SPEED_OF_LIGHT_M_S, Site
from csiloc.signal.doppler import DopplerMeasurements
from csiloc.stats.probability import compute_student_t_log_kernel

MIN_RANGE_M = 0.3
"""A body has a size and is never level with an antenna, so no range to a radio is shorter."""
WALKING_RANGE_RATE_M_S = 2.0
"""The bistatic range rate of somebody who walks at 1 m/s straight towards both radios."""


@register_component("bistatic-geometry")
@dataclass(frozen=True, eq=False)
class BistaticGeometry:
    """The path of each link from its transmitter, by way of a person, to its receiver."""

    endpoints_m: Annotated[FloatArray, Key("endpoints_m", "links 2 2")]
    """Each link's transmitter and receiver. NaN where the site does not give both positions."""
    wavelength_m: Annotated[float, Key("wavelength_m")]

    @classmethod
    def from_site(cls, site: Site, links: Sequence[str]) -> Self:
        """Return the geometry of the named `links` in `site`.

        Every endpoint is NaN without `site.carrier_hz`, and for a carried transmitter, whose Doppler shift
        is indistinguishable from the carrier frequency offset.
        """
        endpoints_m = np.full((len(links), 2, 2), np.nan)
        for index, link in enumerate(links):
            if site.target != "carried" and site.carrier_hz and (radios := site.get_link_endpoints(link)):
                endpoints_m[index] = [radio.xy_m for radio in radios]
        return cls(endpoints_m, SPEED_OF_LIGHT_M_S / (site.carrier_hz or np.nan))

    def compute_ranges(
        self, xy_m: FloatArray, link_order: IntArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """Return the ranges (n_points, n_links, 2) from each link's endpoints to `xy_m` (n_points, 2).

        The second array holds their gradients (n_points, n_links, 2, 2) with respect to x and y.
        `link_order` (n_points, n_links) permutes the links for each point.
        """
        offset_m = xy_m[:, None, None] - (
            self.endpoints_m if link_order is None else self.endpoints_m[link_order]
        )
        range_m = np.sqrt(offset_m[..., 0] ** 2 + offset_m[..., 1] ** 2 + MIN_RANGE_M**2)
        return range_m, offset_m / range_m[..., None]

    def compute_range_rates(self, features: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the bistatic range rates (..., n_links) in m/s, and their variances.

        `features` (..., n_links, n_fields) are from `estimate_doppler`. Both results are NaN where a link
        has no measurement, or where an alias of the measured shift is also a plausible walking speed.
        """
        measured = DopplerMeasurements.from_features(features)
        alias_m_s = (2 * measured.nyquist_hz - np.abs(measured.shift_hz)) * self.wavelength_m
        is_valid = (alias_m_s > WALKING_RANGE_RATE_M_S) & np.isfinite(self.endpoints_m[:, 0, 0])
        wavelength_m = np.where(is_valid, self.wavelength_m, np.nan)
        return -measured.shift_hz * wavelength_m, measured.variance_hz2 * wavelength_m**2


@register_component("range-rate-model")
@dataclass(frozen=True)
class RangeRateModel:
    """The measured range rate is `gain` times the geometric one, plus Student-t noise."""

    gain: Annotated[float, Key("gain")] = 0.92
    """Paths by way of the floor and the ceiling change more slowly than the horizontal one."""
    clutter_notch_hz: Annotated[float, Key("clutter_notch_hz")] = 5.0
    """A smaller shift is partly removed with the static paths, so that weaker reflections dominate."""
    degrees_of_freedom: Annotated[float, Key("degrees_of_freedom")] = 4.0
    """The tails are heavy because a second-order reflection is sometimes the strongest."""

    def compute_clutter_variance(self, expected_m_s: FloatArray, wavelength_m: float) -> FloatArray:
        """Return the noise variance that the clutter notch adds at `expected_m_s` and `wavelength_m`."""
        notch_variance = (self.clutter_notch_hz * wavelength_m) ** 2
        return notch_variance * np.exp(-np.minimum(expected_m_s**2 / notch_variance, 30))

    def compute_log_density(self, residual: FloatArray, variance: FloatArray) -> FloatArray:
        """Return the log density, up to a constant, of `residual` at the squared scale `variance`."""
        kernel = compute_student_t_log_kernel(residual**2 / variance, self.degrees_of_freedom)
        return kernel - np.log(variance) / 2

    def compute_log_likelihood(
        self, measured_m_s: FloatArray, variance: FloatArray, geometric_m_s: FloatArray, wavelength_m: float
    ) -> FloatArray:
        """Return the log-likelihood (n_windows, ...) of each state, summed over the links.

        `measured_m_s` and `variance` have shape (n_windows, n_links), with NaN for no measurement.
        `geometric_m_s` (n_links, ...) holds the states' range rates, on a carrier of `wavelength_m`.
        """
        expected_m_s = (self.gain * geometric_m_s).astype(np.float32)
        clutter_variance = self.compute_clutter_variance(expected_m_s, wavelength_m)
        log_likelihood = np.zeros((len(measured_m_s), *expected_m_s.shape[1:]), np.float32)

        @lru_cache(2 * len(expected_m_s))  # all windows without a reflection have the same measurement
        def compute_link_density(link: int, rate_m_s: float, rate_variance: float) -> FloatArray:
            return self.compute_log_density(
                expected_m_s[link] - rate_m_s, clutter_variance[link] + rate_variance
            )

        for window, link in np.argwhere(np.isfinite(measured_m_s)).tolist():
            log_likelihood[window] += compute_link_density(
                link, measured_m_s.item(window, link), variance.item(window, link)
            )
        return log_likelihood
