"""Takes and their ground truth."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from csiloc.core.array_layout import DEFAULT_LAYOUT, ArrayLayout
from csiloc.core.arrays import FloatArray
from csiloc.core.capture import Capture
from csiloc.core.site import Point, Site

EMPTY = "empty"
OCCUPIED = "occupied"


@dataclass(frozen=True, eq=False)
class Track:
    """The ground-truth trajectory of one person."""

    xy_m: FloatArray
    """(n_points, 2)."""
    time_s: FloatArray | None = None
    """(n_points,), from the take's first packet. None for a route whose timing is unknown."""


@dataclass(frozen=True, eq=False)
class Take:
    """The captures that were recorded together, one a link, with their ground truth."""

    name: str
    captures: Mapping[str, Path | Capture]
    """By link name, which is "" where the manifest gives none."""
    session: str = ""
    label: str = ""
    people_m: tuple[Point, ...] = ()
    """The position of each stationary person."""
    track: Track | None = None
    array_layout: ArrayLayout = DEFAULT_LAYOUT
    """The layout of its array files. It overrides the site's and the model's."""

    @property
    def is_empty(self) -> bool:
        """Whether the take is labelled as the empty room."""
        return self.label == EMPTY

    @property
    def has_truth(self) -> bool:
        """Whether the take has a label, a position or a track."""
        return bool(self.label or self.people_m or self.track)

    def drop_ground_truth(self) -> Self:
        """Return the take without its label, positions and track."""
        return replace(self, label="", people_m=(), track=None)

    def interpolate_positions_m(self, time_s: FloatArray) -> FloatArray:
        """Return the person's position (n_times, 2) at `time_s`: NaN for nobody, several or unknown."""
        if self.track is not None and self.track.time_s is not None:
            return np.stack(
                [np.interp(time_s, self.track.time_s, axis) for axis in self.track.xy_m.T], axis=1
            )
        return np.full((len(time_s), 2), self.people_m[0] if len(self.people_m) == 1 else np.nan, float)


@dataclass(frozen=True, eq=False)
class Survey:
    """Takes, and the site where they were recorded."""

    takes: tuple[Take, ...]
    site: Site = field(default_factory=Site)
    source: str = "survey"
    """The survey's name in messages."""
    documents: tuple[Path, ...] = ()
    """The manifest, site and track files that it was read from."""

    @property
    def files(self) -> list[Path]:
        """Every input file, which an output must not overwrite."""
        captures = (path for take in self.takes for path in take.captures.values() if isinstance(path, Path))
        return [*self.documents, *captures]

    def override_array_layout(self, layout: ArrayLayout) -> Self:
        """Return the survey with the fields that `layout` sets applied to the array files of every take."""
        if layout == DEFAULT_LAYOUT:
            return self
        takes = (replace(take, array_layout=take.array_layout.override(layout)) for take in self.takes)
        return replace(self, takes=tuple(takes))
