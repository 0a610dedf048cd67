"""The labelled windows that a model keeps, so that recalibration can fit it again."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np

from csiloc.core.arrays import Array, BoolArray, FloatArray, IntArray, TextArray
from csiloc.core.links import LinkConfiguration
from csiloc.core.schema import Key, register_component
from csiloc.core.site import Site
from csiloc.observation.config import EstimatorConfig
from csiloc.stats.groups import RUN_LENGTH, compute_group_means, encode_groups, subsample_per_group
from csiloc.tracking.grid_filter import VELOCITY_SPREAD
from csiloc.tracking.motion import MotionModel
from csiloc.validation.splitters import group_by_location, split_by_group, split_by_time, split_by_visit

Features = Mapping[str, Array]
"""Named arrays, each with one row a window."""

ROW_FIELDS = ("time_s", "xy_m", "label", "is_trajectory", "take", "session", "is_pseudo_labelled")
MIN_LOCATIONS = 4
"""Fewer positions say nothing of the floor between them."""


def select_rows(features: Features, rows: Array | slice) -> dict[str, Array]:
    """Return the windows of `features` at the indices, mask or slice `rows`."""
    return {name: values[rows] for name, values in features.items()}


def count_rows(features: Features) -> int:
    """Return the number of windows in `features`."""
    return len(next(iter(features.values())))


@register_component("radio-map")
@dataclass(frozen=True, eq=False)
class RadioMap:
    """One row for each window with one person in it, take by take and in time order."""

    features: Annotated[Mapping[str, Array], Key("features")]
    time_s: Annotated[FloatArray, Key("time_s", "rows")]
    xy_m: Annotated[FloatArray, Key("xy_m", "rows 2")]
    """NaN where the survey gave only a label."""
    label: Annotated[TextArray, Key("label", "rows")]
    is_trajectory: Annotated[BoolArray, Key("is_trajectory", "rows")]
    take: Annotated[IntArray, Key("take", "rows")]
    session: Annotated[IntArray, Key("session", "rows")]
    is_pseudo_labelled: Annotated[BoolArray, Key("is_pseudo_labelled", "rows")]
    """Whether the label and position are the model's own estimate for an unlabelled take."""
    site: Annotated[Site, Key("site")]
    link_config: Annotated[LinkConfiguration, Key("link_configuration")]
    window_s: Annotated[float, Key("window_s")]
    """The typical duration of a window. Without a clock, each window counts as one second."""
    config: Annotated[EstimatorConfig, Key("configuration")]
    seed: Annotated[int, Key("seed")]

    def __post_init__(self) -> None:
        for name, values in self.features.items():
            if len(values) != len(self):
                raise ValueError(f"feature {name} has {len(values)} rows, expected {len(self)}")

    def __len__(self) -> int:
        return len(self.take)

    def select(self, rows: Array) -> Self:
        """Return the windows at the indices or mask `rows`."""
        if rows.dtype == bool and rows.all():
            return self
        columns: dict[str, Any] = {name: getattr(self, name)[rows] for name in ROW_FIELDS}
        return replace(self, features=select_rows(self.features, rows), **columns)

    def concatenate(self, other: RadioMap) -> Self:
        """Return these windows and those of `other`, whose takes and sessions count as new.

        A feature that only one of them has is NaN in the other's rows.
        """
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in ROW_FIELDS
        }
        for name in ("take", "session"):
            columns[name][len(self) :] += getattr(self, name).max(initial=-1) + 1
        features = {}
        for name, example in {**self.features, **other.features}.items():
            parts = [
                part.features.get(
                    name, np.broadcast_to(example.dtype.type(np.nan), (len(part), *example.shape[1:]))
                )
                for part in (self, other)
            ]
            features[name] = np.concatenate(parts)
        return replace(self, features=features, **columns)

    def limit_size(self) -> Self:
        """Return at most the configured number of windows and bytes. Long takes lose windows first."""
        row_bytes = sum(values[:1].nbytes for values in self.features.values())
        max_rows = min(self.config.max_windows, self.config.max_feature_bytes // max(row_bytes, 1))
        return self.select(subsample_per_group(self.take, max_rows, RUN_LENGTH))

    @property
    def has_position(self) -> BoolArray:
        """(n_rows,): whether each window has coordinates."""
        return np.isfinite(self.xy_m[:, 0])

    @cached_property
    def reference_point(self) -> IntArray:
        """(n_rows,): an index that the takes at one spot share. Each position of a walk has its own."""
        keys = np.column_stack(
            [self.is_trajectory, encode_groups(self.label), np.nan_to_num(self.xy_m, nan=np.inf)]
        )
        return encode_groups(keys)

    @cached_property
    def first_rows(self) -> IntArray:
        """(n_reference_points,): the first row of each reference point."""
        return np.unique(self.reference_point, return_index=True)[1]

    @cached_property
    def location(self) -> IntArray:
        """(n_rows,): an index for each spot, and for each square of `config.bin_m` that a walk crosses."""
        bin_m = self.config.bin_m
        keys = np.where(self.is_trajectory[:, None], np.floor(self.xy_m / bin_m) * bin_m, self.xy_m)
        return encode_groups(np.nan_to_num(keys, nan=np.inf))

    @cached_property
    def location_xy_m(self) -> FloatArray:
        """(n_locations, 2): the mean position of each `location`."""
        return compute_group_means(self.xy_m, self.location)

    @property
    def has_enough_positions(self) -> bool:
        """Whether the survey can say anything of the floor between its positions."""
        return len(self) > 0 and int(np.isfinite(self.location_xy_m[:, 0]).sum()) >= MIN_LOCATIONS

    @cached_property
    def location_fold(self) -> IntArray:
        """(n_rows,): folds in which no spot or route is on both sides. A lone walk is cut by time."""
        if self.is_single_route:
            return split_by_time(self.take, self.config.fold_count)
        return split_by_group(self._location_group, self.config.fold_count, self.seed)

    @cached_property
    def _location_group(self) -> IntArray:
        """(n_rows,): groups numbered by position, so that the folds do not depend on the order of takes."""
        xy_m = np.nan_to_num(self.xy_m, nan=1e6)
        group = group_by_location(self.take, xy_m)
        return encode_groups(compute_group_means(xy_m, group).round(3))[group]

    @property
    def is_single_route(self) -> bool:
        """Whether the survey has too few distinct walks to hold whole ones out."""
        return (
            bool(self.is_trajectory.any())
            and len(np.unique(self._location_group[~self.is_pseudo_labelled])) < 3
        )

    @cached_property
    def visit_fold(self) -> IntArray | None:
        """(n_rows,): folds of sessions, or else takes, with each spot on both sides. None without repeats."""
        is_surveyed = ~self.is_pseudo_labelled
        for visit in (self.session, self.take):
            own_fold = split_by_visit(
                self.reference_point[is_surveyed], visit[is_surveyed], self.config.fold_count
            )
            if own_fold is not None:
                fold = np.full(len(self), own_fold.max() + 1)  # pseudo-labelled rows are never scored
                fold[is_surveyed] = own_fold
                return fold
        return None

    @cached_property
    def sample_weight(self) -> FloatArray:
        """(n_rows,): a stationary take's windows share their errors, so together they weigh 1."""
        return np.where(self.is_trajectory, 1.0, 1 / np.bincount(self.take)[self.take])

    @cached_property
    def motion(self) -> MotionModel:
        """The motion model, with the speed of the survey's walks where it has any."""
        is_step = self.is_trajectory[1:] & (np.diff(self.take) == 0) & (np.diff(self.time_s) > 0)
        steps_m = np.linalg.norm(np.diff(self.xy_m, axis=0), axis=1)[is_step]
        speeds_m_s = steps_m / np.diff(self.time_s)[is_step]
        speeds_m_s = speeds_m_s[speeds_m_s > 0.25 * speeds_m_s.sum() / max(len(speeds_m_s), 1)]  # no pauses
        if not len(speeds_m_s):
            return MotionModel()
        # The spread around a velocity mode adds to the length of its steps.
        return MotionModel(speed_m_s=float(np.median(speeds_m_s) / np.sqrt(1 + 2 * VELOCITY_SPREAD**2)))
