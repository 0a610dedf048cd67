"""How an array file stores CSI, where that differs from the default layout."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Self

from csiloc.core.errors import InputError
from csiloc.core.schema import Key, register_component

AXES = ("packet", "rx", "tx", "subcarrier")
"""The axes of `Capture.csi`."""
AMPLITUDE = "amplitude"
DECIBELS = "db"
INTERLEAVED_IQ = "interleaved-iq"
UNITS = (AMPLITUDE, DECIBELS, INTERLEAVED_IQ)
_AXIS_SYNONYMS = {"stream": "rx", "antenna": "rx", "time": "packet"}


@register_component("array-layout")
@dataclass(frozen=True)
class ArrayLayout:
    """The `[arrays]` table of site.toml. A field that is None has its default."""

    axes: Annotated[tuple[str, ...] | None, Key("axes")] = None
    """The name in AXES of each axis of the stored array. Default: packets first, subcarriers last."""
    units: Annotated[str | None, Key("units")] = None
    """One of UNITS. Default: real values are linear amplitudes, and complex values are CSI."""
    variable: Annotated[str | None, Key("variable")] = None
    """The array's name or path in a file that holds several. Default: `csi`, or the only candidate."""

    def __post_init__(self) -> None:
        if self.units is not None and self.units not in UNITS:
            raise InputError(f"units must be one of {', '.join(UNITS)}, got {self.units!r}")
        if self.axes is None:
            return
        names = set(self.axes)
        if len(names) < len(self.axes) or not {"packet", "subcarrier"} <= names <= set(AXES):
            raise InputError(
                "axes must name packet and subcarrier, and optionally rx and tx, once each; "
                f"got {', '.join(self.axes)}"
            )

    @classmethod
    def parse(
        cls, axes: str | Sequence[str] | None = None, units: str | None = None, variable: str | None = None
    ) -> Self:
        """Return the layout for `axes` (a list, or "rx,subcarrier,packet"), `units` and `variable`."""
        axis_names = None
        if axes is not None:
            text = axes if isinstance(axes, str) else ",".join(map(str, axes))
            singular_names = [name.removesuffix("s") for name in re.findall(r"\w+", text.lower())]
            axis_names = tuple(_AXIS_SYNONYMS.get(name, name) for name in singular_names)
        return cls(axis_names, None if units is None else str(units).strip().lower(), variable)

    def override(self, other: ArrayLayout) -> ArrayLayout:
        """Return this layout with each field that `other` sets replaced."""
        if other == DEFAULT_LAYOUT:
            return self
        return ArrayLayout(
            other.axes or self.axes, other.units or self.units, other.variable or self.variable
        )


DEFAULT_LAYOUT = ArrayLayout()
