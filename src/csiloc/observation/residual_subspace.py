"""What a body adds to the static channel, in the few directions that bodies excite.

A stationary person blocks some paths, which shifts the mean of a window's residual, and reflects others with
a varying phase, which gives it a covariance. Both depend on the position, and those of two people add.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, ClassVar, Self
from weakref import WeakKeyDictionary

import numpy as np

from csiloc.core.arrays import Array, BoolArray, FloatArray
from csiloc.core.schema import Key, register_component
from csiloc.observation.background import extract_packet_samples
from csiloc.observation.base import ObservationModel, register_observation_model
from csiloc.observation.config import EstimatorConfig
from csiloc.observation.features import get_link_index
from csiloc.observation.radio_map import Features, RadioMap, count_rows
from csiloc.stats.complex_gaussian import StudentTComponents, WishartComponents, compute_outer_products
from csiloc.stats.distances import (
    compute_interpolation_weights,
    compute_median_spacing,
    compute_squared_distances,
)
from csiloc.stats.groups import compute_group_means, encode_groups, subsample_per_group
from csiloc.stats.probability import compute_log_sum_exp, compute_softmax
from csiloc.tracking.state_space import StateSpace

COVARIANCE_SCALES = np.exp([-2.0, -0.7, 0.6, 2.0])
"""A person may move much less or much more than in the survey."""
ROOM_CHANGE_SCALES = np.geomspace(3, 300, 4)
"""The power of a change in the room itself, relative to a body's mean residual."""
GLOBAL_SHARING = 0.03
"""The weight of all spots in each one's covariance, which keeps every direction possible."""
MEAN_NOISE_VARIANCE = 0.2
"""Of a window's mean, relative to one packet: five packets, as the static channel has its own error."""


class ResidualStatistics:
    """Sufficient statistics of windows in a subspace. Each is computed when it is first used."""

    def __init__(self, mean: Array, root: Array, basis: Array) -> None:
        """Project `mean` and `root`, the results of `compute_residuals`, on `basis` (n_values, d)."""
        self.is_valid: BoolArray = np.isfinite(mean[:, 0])
        self._full_mean = np.where(self.is_valid[:, None], mean, 0).astype(np.result_type(mean, float))
        self._root = root
        self._basis = basis

    @cached_property
    def mean(self) -> Array:
        """(n_windows, d)"""
        return self._full_mean @ self._basis

    @cached_property
    def covariance(self) -> Array:
        """(n_windows, d, d)"""
        projected = self._root.reshape(-1, len(self._basis)) @ self._basis
        root = projected.reshape(*self._root.shape[:2], self._basis.shape[1]).astype(self._full_mean.dtype)
        root[~self.is_valid] = 0
        return root.mT @ root.conj()

    @property
    def reconstruction_error(self) -> FloatArray:
        """(n_windows,): the power of the mean outside the subspace."""
        total = np.vecdot(self._full_mean, self._full_mean) * np.vecdot(self._basis[:, 0], self._basis[:, 0])
        return (total - np.vecdot(self.mean, self.mean)).real


@register_component("link-subspace")
@dataclass(frozen=True, eq=False)
class LinkSubspace:
    """One link's subspace, and the residual's moments at each surveyed location."""

    link: Annotated[int, Key("link")]
    basis: Annotated[Array, Key("basis", "values dimensions")]
    xy_m: Annotated[FloatArray, Key("xy_m", "locations 2")]
    mean: Annotated[Array, Key("mean", "locations dimensions")]
    covariance: Annotated[Array, Key("covariance", "locations dimensions dimensions")]
    """Without the noise."""
    max_reconstruction_error: Annotated[float, Key("max_reconstruction_error")]
    """What 95% of the surveyed windows stay under."""
    config: Annotated[EstimatorConfig, Key("configuration")]

    @classmethod
    def fit(cls, radio_map: RadioMap, link: int) -> Self | None:
        """Return the subspace of `link` in `radio_map`, or None where it has too few values or windows."""
        size = radio_map.config.subspace_size
        is_valid = np.isfinite(radio_map.features[f"residual-mean/{link}"][:, 0])
        mean, root = (radio_map.features[f"residual-{kind}/{link}"][is_valid] for kind in ("mean", "root"))
        location = encode_groups(radio_map.location[is_valid])
        if mean.shape[1] < 2 * size or location.max(initial=0) < 1:
            return None
        directions = mean / np.linalg.norm(mean, axis=1, keepdims=True).clip(1e-12)
        basis = np.linalg.eigh(directions.conj().T @ directions)[1][:, -size:]
        unscaled = ResidualStatistics(mean, root, basis)
        rows = root.reshape(len(root), -1)
        outside = np.vecdot(rows, rows) - np.einsum("wii->w", unscaled.covariance)
        noise = float(np.median(outside.real)) / (len(basis) - size)
        if not noise > 0:
            return None
        basis = basis / noise**0.5
        statistics = ResidualStatistics(mean, root, basis)
        location_mean = compute_group_means(statistics.mean, location)
        total = unscaled.covariance / noise + compute_outer_products(
            statistics.mean - location_mean[location]
        )
        variances, axes = np.linalg.eigh(compute_group_means(total, location))
        covariance = (axes * (variances - 1).clip(0)[:, None]) @ axes.conj().mT
        xy_m = compute_group_means(radio_map.xy_m[is_valid], location)
        return cls(
            link,
            basis,
            xy_m,
            location_mean,
            covariance,
            float(np.quantile(statistics.reconstruction_error, 0.95)) + 1e-12,
            radio_map.config,
        )

    def project_features(self, features: Features) -> ResidualStatistics:
        """Return the statistics of the windows in `features`, in units of one packet's noise."""
        mean, root = (features[f"residual-{kind}/{self.link}"] for kind in ("mean", "root"))
        return ResidualStatistics(mean, root, self.basis)

    def _share_with_neighbours(self, matrices: Array) -> Array:
        """Add the shapes of nearby locations' `matrices`, and of all, to each location's own."""
        width_m = max(compute_median_spacing(self.xy_m), 1.4 * self.config.bin_m)
        log_kernel = -compute_squared_distances(self.xy_m, self.xy_m) / (2 * width_m**2)
        np.fill_diagonal(log_kernel, -np.inf)
        kernel = compute_softmax(log_kernel)
        power = (np.einsum("pii->p", matrices).real + 1e-3) ** 0.7
        shapes = matrices / power[:, None, None]
        nearby = np.tensordot(kernel, shapes, 1) * np.exp(kernel @ np.log(power))[:, None, None]
        everywhere = shapes.mean(axis=0) * power[:, None, None]
        return matrices + self.config.neighbour_sharing * nearby + GLOBAL_SHARING * everywhere

    @cached_property
    def mean_covariance(self) -> Array:
        """(n_locations, d, d): how the mean residual differs from one visit to the next."""
        outer = compute_outer_products(self.mean)
        repeatability = self.config.mean_repeatability
        return self._share_with_neighbours(outer + repeatability * self.covariance) - repeatability**2 * outer

    @cached_property
    def motion_covariance(self) -> Array:
        """(n_locations, d, d): the covariance of a window's packets on another visit."""
        return self._share_with_neighbours(
            self.covariance + GLOBAL_SHARING * compute_outer_products(self.mean)
        )

    def build_mean_components(self, mean: Array, covariance: Array) -> StudentTComponents:
        """Return densities of a window's mean, for the surveyed `mean` and between-visit `covariance`."""
        covariance = covariance + MEAN_NOISE_VARIANCE * np.eye(mean.shape[1])
        return StudentTComponents.from_moments(
            self.config.mean_repeatability * mean, covariance, self.config.degrees_of_freedom
        )

    @cached_property
    def _mean_components(self) -> StudentTComponents:
        return self.build_mean_components(self.mean, self.mean_covariance)

    @cached_property
    def _room_change_components(self) -> StudentTComponents:
        size = self.mean.shape[1]
        powers = np.einsum("pii->p", self.mean_covariance).real
        shape = (self.mean_covariance / powers[:, None, None]).mean(axis=0)
        shapes = shape + np.array([0.0, 0.01, 1.0])[:, None, None] * np.eye(size) / size
        covariance = (np.median(powers) * ROOM_CHANGE_SCALES[:, None, None, None] * shapes).reshape(
            -1, size, size
        )
        return self.build_mean_components(np.zeros((len(covariance), size)), covariance)

    @cached_property
    def _covariance_components(self) -> WishartComponents:
        return WishartComponents.from_covariances(self.motion_covariance, COVARIANCE_SCALES)

    def compute_mean_log_density(self, statistics: ResidualStatistics) -> tuple[FloatArray, FloatArray]:
        """Return log densities of the mean in `statistics`, under two hypotheses.

        The first (n_windows, n_locations) is of a body, and the second (n_windows, 1) of a changed room.
        """
        changes = self._room_change_components.compute_log_density(statistics.mean)
        change = (compute_log_sum_exp(changes) - np.log(changes.shape[1]))[:, None]
        return self._mean_components.compute_log_density(statistics.mean), change

    def compute_covariance_log_density(self, statistics: ResidualStatistics) -> FloatArray:
        """Return the log density (n_windows, n_locations) of the covariance in `statistics`."""
        return self._covariance_components.compute_log_density(statistics.covariance)


_FITTED_SUBSPACES: WeakKeyDictionary[RadioMap, dict[bytes, tuple[LinkSubspace, ...]]] = WeakKeyDictionary()
"""By radio map and row mask. Both models and the second-target test validate on the same folds."""


def fit_subspaces(radio_map: RadioMap, is_used: BoolArray | None = None) -> tuple[LinkSubspace, ...]:
    """Return the subspace of each link that has one, from the rows of `radio_map` in the mask `is_used`."""
    rows = np.arange(len(radio_map)) if is_used is None else np.flatnonzero(is_used)
    rows = rows[subsample_per_group(radio_map.take[rows], radio_map.config.max_subspace_windows)]
    cache = _FITTED_SUBSPACES.setdefault(radio_map, {})
    if (key := rows.tobytes()) not in cache:
        sample = radio_map.select(rows)
        links = sorted(get_link_index(name) for name in sample.features if name.startswith("residual-mean/"))
        cache[key] = tuple(subspace for link in links if (subspace := LinkSubspace.fit(sample, link)))
    return cache[key]


@register_observation_model
@dataclass(frozen=True, eq=False)
class ResidualMeanModel(ObservationModel):
    """A complex Student's t likelihood of the mean residual, interpolated between the surveyed locations."""

    type_name: ClassVar[str] = "residual-mean"
    measures_fit: ClassVar[bool] = True

    subspaces: Annotated[tuple[LinkSubspace, ...], Key("subspaces")]
    interpolation: Annotated[tuple[FloatArray, ...], Key("interpolation")]
    """For each link, weights (n_locations, n_cells)."""

    @classmethod
    def is_applicable(cls, radio_map: RadioMap) -> bool:
        """Return whether the channel in `radio_map` may have a static part, as with fixed radios."""
        return radio_map.site.target != "carried"

    @classmethod
    def get_revisit_weight(cls, interpolation_weight: float, radio_map: RadioMap) -> float:
        """Return a multiple of `interpolation_weight`, up to the weight 1 of an exact likelihood."""
        return min(1.0, radio_map.config.subspace_revisit_gain * interpolation_weight)

    extract_features = staticmethod(extract_packet_samples)

    @classmethod
    def fit(cls, radio_map: RadioMap, states: StateSpace) -> Self:
        """Return the subspaces of the links in `radio_map`, for the cells of `states`."""
        return cls.fit_rows(radio_map, states, np.ones(len(radio_map), bool))

    @classmethod
    def fit_rows(cls, radio_map: RadioMap, states: StateSpace, is_used: BoolArray) -> Self:
        """Return the model of the rows of `radio_map` in the mask `is_used`, for the cells of `states`."""
        subspaces = fit_subspaces(radio_map, is_used)
        return cls(
            subspaces, tuple(compute_interpolation_weights(one.xy_m, states.cell_xy_m) for one in subspaces)
        )

    @staticmethod
    def _score_locations(subspace: LinkSubspace, statistics: ResidualStatistics) -> FloatArray:
        body_log_density, change_log_density = subspace.compute_mean_log_density(statistics)
        # A term that all locations share leaves the posterior alone, and shows how far the room has changed.
        misfit = np.minimum(body_log_density.max(axis=1, keepdims=True) - change_log_density, 0)
        return np.logaddexp(body_log_density - change_log_density, 0) + misfit

    def compute_log_likelihood(self, features: Features, states: StateSpace) -> FloatArray:
        """Return the log-likelihood (n_windows, n_cells) of `features` on `states`."""
        total = np.zeros((count_rows(features), states.cell_count), np.float32)
        for subspace, interpolation in zip(self.subspaces, self.interpolation, strict=True):
            statistics = subspace.project_features(features)
            scores = self._score_locations(subspace, statistics) * statistics.is_valid[:, None]
            total += scores.astype(np.float32) @ interpolation
        return total


@register_observation_model
@dataclass(frozen=True, eq=False)
class ResidualCovarianceModel(ResidualMeanModel):
    """A complex Wishart likelihood of the packets' covariance, which a change in the room barely affects."""

    type_name: ClassVar[str] = "residual-covariance"
    measures_fit: ClassVar[bool] = False

    @staticmethod
    def _score_locations(subspace: LinkSubspace, statistics: ResidualStatistics) -> FloatArray:
        log_density = subspace.compute_covariance_log_density(statistics)
        return log_density - log_density.max(axis=1, keepdims=True)
