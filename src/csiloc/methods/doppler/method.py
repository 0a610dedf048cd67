"""The `doppler` method: the checks of a site and its links, and the tracker for them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Annotated, Self

import numpy as np

from csiloc.core.arrays import FloatArray
from csiloc.core.errors import InputError
from csiloc.core.fixes import Fixes
from csiloc.core.links import LinkConfiguration, Window
from csiloc.core.posterior import Posterior
from csiloc.core.schema import Key, register_component
from csiloc.core.site import Site
from csiloc.methods.base import FitOptions, Method
from csiloc.methods.doppler.tracker import DopplerConfig, DopplerTracker
from csiloc.methods.survey_free import MAX_LINKS, check_antenna_links
from csiloc.methods.training import TrainingSet
from csiloc.signal.doppler import MIN_SEGMENT_PACKETS, estimate_doppler
from csiloc.stats.distances import compute_squared_distances
from csiloc.tracking.bistatic import WALKING_RANGE_RATE_M_S, BistaticGeometry

log = logging.getLogger(__name__)

MIN_WINDOW_S = 0.125
"""A shorter window does not resolve the shift."""
MAX_WINDOW_S = 1.0
"""Within a longer window, a walker turns."""
WINDOW_TOLERANCE = 0.05
"""The packet rate of a window in packets is an estimate."""
MIRROR_TOLERANCE_M = 1.0
"""Layouts whose distances agree this closely differ by less than the links' biases."""
MIN_LINE_DISTANCE_M = 0.3
"""Radios that all lie within this distance of a line cannot distinguish its two sides."""


@register_component("doppler")
@dataclass(frozen=True, eq=False)
class Doppler(Method):
    """A Gaussian-sum filter over the bistatic range rates of one walking person."""

    extract_features = staticmethod(estimate_doppler)

    site: Annotated[Site, Key("site")]
    window: Annotated[Window, Key("window")]
    links: Annotated[tuple[str, ...], Key("links")]
    """The links of the features."""
    config: Annotated[DopplerConfig, Key("configuration")] = field(default_factory=DopplerConfig)

    @classmethod
    def fit(cls, training: TrainingSet, options: FitOptions) -> Self:
        """Return the method for `training.site`. It learns nothing from takes, and has no `options`."""
        site = training.site
        source = training.source
        if site.target == "carried":
            raise InputError(
                f"{source}: a carried transmitter's Doppler shift is indistinguishable from its carrier "
                "frequency offset; use --method bearing"
            )
        if site.carrier_hz is None:
            raise InputError(f"{source}: tracking with no survey needs carrier_hz, as in carrier_hz = 5.24e9")
        roles = [radio.role for radio in site.radios.values() if radio.xy_m is not None]
        link_role = "tx" if roles.count("tx") > roles.count("rx") else "rx"
        links = tuple(
            name
            for name, radio in sorted(site.radios.items())
            if radio.role == link_role and site.get_link_endpoints(name)
        )
        if len(links) < 2:
            raise InputError(
                f"{source}: tracking with no survey needs xy_m for one transmitter and two or more "
                f"receivers, or the reverse; it has {roles.count('tx')} and {roles.count('rx')}"
            )
        _check_layout(site, links, source)
        if training.window.duration_s is not None:
            _check_window(training.window, training.window.duration_s, MIN_WINDOW_S)
        fitted = cls(site, training.window, links)
        return fitted.bind_links(training.link_config) if training.link_config.links else fitted

    def bind_links(self, link_config: LinkConfiguration) -> Self:
        """Return the method for the links of `link_config`. Raise InputError for unsuitable ones."""
        names = link_config.names
        known_links = [name for name in self.site.radios if self.site.get_link_endpoints(name)]
        check_antenna_links(link_config, known_links, "is not placed in the site")
        _check_layout(self.site, names, f"links {', '.join(names)}")
        rate_hz = link_config.rate_hz
        min_rate_hz = 2 * WALKING_RANGE_RATE_M_S / BistaticGeometry.from_site(self.site, ()).wavelength_m
        if rate_hz is None or rate_hz < min_rate_hz:
            actual = "no clock" if rate_hz is None else f"{rate_hz:.0f} packets a second"
            raise InputError(
                f"link {names[0]} has {actual}, but a Doppler shift needs {np.ceil(min_rate_hz):.0f} "
                "or more timed packets a second; send faster, or fit a survey"
            )
        duration_s = self.window.duration_s or (self.window.packets or 0) / rate_hz
        _check_window(self.window, duration_s, max(MIN_WINDOW_S, (MIN_SEGMENT_PACKETS + 1) / rate_hz))
        return replace(self, links=names)

    def create_tracker(self) -> DopplerTracker:
        """Return a causal estimator for a new take."""
        return DopplerTracker(self.site, self.links, self.config)

    def locate(self, time_s: FloatArray, features: FloatArray) -> Fixes:
        """Return the smoothed fixes of the take with `time_s` (n_windows,) and `features`."""
        if not len(time_s):
            return Fixes.create()
        tracker = self.create_tracker()
        fixes = tracker.compute_estimates(time_s, features, smooth=True).fixes
        if diagnosis := tracker.get_diagnosis():
            log.warning("%s", diagnosis)
        return fixes

    def compute_posterior(
        self, time_s: FloatArray, features: FloatArray, *, smooth: bool = False
    ) -> Posterior:
        """Return the posterior for a take's `time_s` and `features`, which is causal unless `smooth`."""
        tracker = self.create_tracker()
        return tracker.compute_posterior(tracker.compute_estimates(time_s, features, smooth=smooth))

    def recalibrate(self, calibration_set: TrainingSet, options: FitOptions) -> Self:
        """Return this method: it holds nothing that `calibration_set` or `options` could change."""
        return self

    def get_recalibration_advice(self) -> str:
        """Return the usual causes of stale rows. There is no survey to update."""
        return (
            "Check the radios' positions and the links' names in site.toml, that a take's captures "
            "start together, and that only one person walks."
        )

    def format_fit_report(self) -> str:
        """Return the method's links, and those whose exchange it could not detect."""
        report = f"No survey: tracks one walking person by Doppler on links {', '.join(self.links)}."
        radios_m = BistaticGeometry.from_site(self.site, self.links).endpoints_m
        for first, second in combinations(range(len(self.links)), 2):
            swapped_m = radios_m.copy()
            swapped_m[[first, second]] = radios_m[[second, first]]
            distances_m = [
                np.sqrt(compute_squared_distances(*[one.reshape(-1, 2)] * 2)) for one in (radios_m, swapped_m)
            ]
            if np.abs(distances_m[0] - distances_m[1]).max() < MIRROR_TOLERANCE_M:
                report += (
                    f"\nExchanging {self.links[first]} and {self.links[second]} only mirrors the layout, "
                    "so swapped names would mirror the track undetected; check them with a known walk."
                )
        return report


def _check_layout(site: Site, links: Sequence[str], source: str) -> None:
    if not 2 <= len(links) <= MAX_LINKS:
        raise InputError(f"{source}: a velocity needs 2 to {MAX_LINKS} links in a take, not {len(links)}")
    radios_m = BistaticGeometry.from_site(site, links).endpoints_m.reshape(-1, 2)
    radios_m = radios_m - radios_m.mean(axis=0)
    if np.abs(radios_m @ np.linalg.svd(radios_m)[2][1]).max() < MIN_LINE_DISTANCE_M:
        raise InputError(
            f"{source}: the radios are in a line, so both sides of it give the same measurements; "
            "move one a metre or more off it"
        )


def _check_window(window: Window, duration_s: float, min_duration_s: float) -> None:
    if not (1 - WINDOW_TOLERANCE) * min_duration_s <= duration_s <= (1 + WINDOW_TOLERANCE) * MAX_WINDOW_S:
        raise InputError(
            f"window {window} lasts {duration_s:.2g} s, but Doppler needs {min_duration_s:.2g} to "
            f"{MAX_WINDOW_S:g} s; fit again with a --window in that range"
        )
