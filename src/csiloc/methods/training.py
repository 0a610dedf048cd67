"""A survey as a method receives it: the features and the ground truth of each window."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from csiloc.core.arrays import Array, BoolArray, FloatArray, IntArray, TextArray
from csiloc.core.errors import InputError
from csiloc.core.links import LinkConfiguration, Window
from csiloc.core.schema import Key, register_component
from csiloc.core.site import Site
from csiloc.core.survey import EMPTY, OCCUPIED, Take

CELL_M = 0.5
"""Methods that need classes quantise a trajectory into square cells of about one step."""


@dataclass(frozen=True, eq=False)
class TakeFeatures:
    """One take's windows, in time order: `time_s` (n_windows,) and `features` (n_windows, ...)."""

    take: Take
    time_s: FloatArray
    features: Array


@register_component("reference_points")
@dataclass(frozen=True, eq=False)
class ReferencePoints:
    """The classes of a survey: its stationary positions, its trajectories' cells, and the empty room."""

    label: Annotated[TextArray, Key("label", "points")]
    xy_m: Annotated[FloatArray, Key("xy_m", "points 2")]
    """NaN for the empty room, and for a point with only a label."""

    def __len__(self) -> int:
        return len(self.label)


@dataclass(frozen=True, eq=False)
class LabelledWindows:
    """The windows with ground truth, one a row."""

    features: FloatArray
    xy_m: FloatArray
    label: TextArray
    """`occupied` where the survey gave only a position."""
    reference_point_index: IntArray
    """Index into `reference_points`."""
    take: IntArray
    """Index into the training set's `recordings`."""
    reference_points: ReferencePoints

    @property
    def has_position(self) -> BoolArray:
        """Whether each window's position is known."""
        return np.isfinite(self.xy_m[:, 0])

    @property
    def is_empty(self) -> BoolArray:
        """Whether each window is of the empty room."""
        return self.label == EMPTY

    def select(self, rows: BoolArray | IntArray) -> Self:
        """Return the windows at the mask or indices `rows`, with only their own reference points."""
        points, point_index = np.unique(self.reference_point_index[rows], return_inverse=True)
        return type(self)(
            features=self.features[rows],
            xy_m=self.xy_m[rows],
            label=self.label[rows],
            reference_point_index=point_index,
            take=self.take[rows],
            reference_points=ReferencePoints(
                self.reference_points.label[points], self.reference_points.xy_m[points]
            ),
        )


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The input of `Method.fit` and `Method.recalibrate`. Messages name it as `source`."""

    recordings: tuple[TakeFeatures, ...]
    """In an order that depends on their contents, not on names or rows."""
    site: Site
    link_config: LinkConfiguration
    window: Window
    source: str = "survey"

    @property
    def unlabelled(self) -> tuple[TakeFeatures, ...]:
        """The takes with no ground truth."""
        return tuple(recording for recording in self.recordings if not recording.take.has_truth)

    @property
    def has_labelled_takes(self) -> bool:
        """Whether any take has ground truth."""
        return len(self.unlabelled) < len(self.recordings)

    @cached_property
    def examples(self) -> LabelledWindows:
        """The labelled windows. Takes of several people are left out, since no method learns from them."""
        take_indices = [
            index
            for index, recording in enumerate(self.recordings)
            if recording.take.has_truth and len(recording.take.people_m) < 2
        ]
        if not take_indices:
            raise InputError(f"{self.source}: no row has ground truth; fill in label, x and y, or track")
        recordings = [self.recordings[index] for index in take_indices]
        takes = [recording.take for recording in recordings]
        window_counts = [len(recording.time_s) for recording in recordings]
        xy_m = np.concatenate([r.take.interpolate_positions_m(r.time_s) for r in recordings])
        label = np.repeat([take.label or OCCUPIED for take in takes], window_counts)
        is_trajectory = np.repeat([take.track is not None for take in takes], window_counts)
        point_index, reference_points = _assign_reference_points(label, xy_m, is_trajectory)
        return LabelledWindows(
            features=np.concatenate([recording.features for recording in recordings]),
            xy_m=xy_m,
            label=label,
            reference_point_index=point_index,
            take=np.repeat(take_indices, window_counts),
            reference_points=reference_points,
        )


def _assign_reference_points(
    label: TextArray, xy_m: FloatArray, is_trajectory: BoolArray
) -> tuple[IntArray, ReferencePoints]:
    """Return each window's class, and the classes, sorted by `label` and then by the cell of `xy_m`."""
    cell_m = np.where(is_trajectory[:, None], np.floor(xy_m / CELL_M) * CELL_M, xy_m)
    point_index = np.zeros(len(label), np.intp)
    for column in (label, *cell_m.T):  # several times faster than np.unique over rows
        values, value_index = np.unique(column, return_inverse=True)
        point_index = point_index * len(values) + value_index
    _, first_window, point_index = np.unique(point_index, return_index=True, return_inverse=True)
    centres_m = np.column_stack([np.bincount(point_index, axis) for axis in xy_m.T])
    return point_index, ReferencePoints(label[first_window], centres_m / np.bincount(point_index)[:, None])
