"""Position fixes: the rows that `locate` writes."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from csiloc.core.arrays import Array, FloatArray, TextArray
from csiloc.core.schema import Key, register_component
from csiloc.core.survey import EMPTY, OCCUPIED

COLUMNS = ("take", "time_s", "x", "y", "radius_m", "label", "probability", "status", "staleness", "motion")
TEXT_COLUMNS = ("take", "label", "status")
COVERAGE = 0.9
"""The probability that the true position is within `radius_m`."""
STALE_THRESHOLD = 0.5
"""The staleness above which a row's status is `stale`."""
OK = "ok"
STALE = "stale"
UNAVAILABLE = "unavailable"
"""The label and the status of a window with no usable signal."""


@register_component("fixes")
@dataclass(frozen=True, eq=False)
class Fixes:
    """One row a window, and one more, at the same time, for each further person. NaN is unknown."""

    time_s: Annotated[FloatArray, Key("time_s", "rows")]
    xy_m: Annotated[FloatArray, Key("xy_m", "rows 2")]
    radius_m: Annotated[FloatArray, Key("radius_m", "rows")]
    label: Annotated[TextArray, Key("label", "rows")]
    probability: Annotated[FloatArray, Key("probability", "rows")]
    staleness: Annotated[FloatArray, Key("staleness", "rows")]
    """From 0 for a window that the survey explains to 1 for a window that it does not."""
    motion: Annotated[FloatArray, Key("motion", "rows")]
    """The probability that somebody is moving."""

    @classmethod
    def create(
        cls,
        time_s: ArrayLike = (),
        xy_m: ArrayLike = np.nan,
        radius_m: ArrayLike = np.nan,
        label: ArrayLike = OCCUPIED,
        probability: ArrayLike = np.nan,
        staleness: ArrayLike = np.nan,
        motion: ArrayLike = np.nan,
    ) -> Self:
        """Return fixes at `time_s` (n_rows,), with `xy_m` broadcast to (n_rows, 2).

        `radius_m`, `label`, `probability`, `staleness` and `motion` are broadcast to (n_rows,). Rows that are
        labelled empty or unavailable have no position.
        """
        times = np.asarray(time_s, float)
        labels = np.asarray(label, str)
        if labels.shape != times.shape:
            labels = np.full(times.shape, labels)
        positions_m = np.full((len(times), 2), xy_m, float)
        numbers = np.empty((4, len(times)))
        numbers[0], numbers[1], numbers[2], numbers[3] = radius_m, probability, staleness, motion
        if np.count_nonzero(is_blank := (labels == EMPTY) | (labels == UNAVAILABLE)):
            positions_m[is_blank] = numbers[0, is_blank] = np.nan
        return cls(
            time_s=times,
            xy_m=positions_m,
            radius_m=numbers[0],
            label=labels,
            probability=numbers[1],
            staleness=numbers[2],
            motion=numbers[3],
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Fixes]) -> Self:
        """Join the rows of `parts`, in order."""
        parts = parts or [cls.create()]
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def __len__(self) -> int:
        return len(self.time_s)

    def select(self, rows: Array | slice) -> Self:
        """Return the fixes at the indices, mask or slice `rows`."""
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def status(self) -> TextArray:
        """`ok`, `stale` or `unavailable` for each row."""
        status = np.where(self.staleness > STALE_THRESHOLD, STALE, OK)
        return np.where(self.label == UNAVAILABLE, UNAVAILABLE, status)

    def to_columns(self) -> dict[str, Array]:
        """Return every column but `take`, in the order of COLUMNS, rounded as in every output."""
        values = (
            self.time_s,
            *self.xy_m.T,
            self.radius_m,
            self.label,
            self.probability,
            self.status,
            self.staleness,
            self.motion,
        )
        return {
            name: column if name in TEXT_COLUMNS else column.round(4) + 0.0  # adding 0 removes negative zeros
            for name, column in zip(COLUMNS[1:], values, strict=True)
        }

    def to_rows(self, take: str) -> list[tuple[Any, ...]]:
        """Return plain values in the order of COLUMNS, for the take named `take`. None is blank."""
        columns = [
            (column if name in TEXT_COLUMNS else np.where(np.isnan(column), np.array(None), column)).tolist()
            for name, column in self.to_columns().items()
        ]
        return [(take, *row) for row in zip(*columns, strict=True)]
