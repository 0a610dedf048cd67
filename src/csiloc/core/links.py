"""The links of a model, and how their packets are grouped into windows."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

from csiloc.core.array_layout import AMPLITUDE, DEFAULT_LAYOUT, ArrayLayout
from csiloc.core.errors import InputError
from csiloc.core.schema import Key, register_component

MAX_VALUE_COUNT = 1 << 20
"""The limit for one packet, which is above 16 x 16 antennas at 320 MHz."""
DECODER_VERSION = 2
"""Version 1, of csiloc 0.1, scaled each Nexmon stream separately, kept some invalid subcarriers, and took a
PicoScenes noise floor of -127 dBm literally."""
MIN_WINDOW_SIZE = 1e-3
"""In seconds: shorter than the packet interval of any CSI tool."""


@register_component("link")
@dataclass(frozen=True)
class Link:
    """The packet format of one transmitter-receiver pair."""

    name: Annotated[str, Key("name")]
    """The manifest's name for the capture. The transmitters in one capture share it."""
    n_rx: Annotated[int, Key("n_rx")]
    n_tx: Annotated[int, Key("n_tx")]
    subcarriers: Annotated[tuple[int, ...], Key("subcarriers")]
    has_phase: Annotated[bool, Key("has_phase")]
    transmitter: Annotated[int | None, Key("transmitter")] = None
    """The MAC address whose packets are used, or None for all."""
    optional: Annotated[bool, Key("optional")] = False
    """Whether the survey had takes without this link."""
    bistatic: Annotated[bool, Key("bistatic")] = False
    """Whether the site gives the carrier and both radios' positions, as a Doppler model requires."""
    carrier_hz: Annotated[float | None, Key("carrier_hz")] = None
    """The carrier that the survey's captures reported, or None where their format has none."""
    antennas: Annotated[tuple[int, ...] | None, Key("antennas")] = None
    """The physical antenna of each rx row. None takes a capture's rows in order."""
    decoder_version: Annotated[int, Key("decoder_version")] = 1
    """The version of the decoders that read the survey, and so must read later captures.
    The default is for models that were saved without this key."""

    def __post_init__(self) -> None:
        if not 0 < self.n_rx * self.n_tx * len(self.subcarriers) <= MAX_VALUE_COUNT or self.n_rx < 0:
            raise ValueError(f"packet shape {self.shape} must have 1 to {MAX_VALUE_COUNT} values")

    @property
    def shape(self) -> tuple[int, int, int]:
        """(n_rx, n_tx, n_subcarriers)."""
        return self.n_rx, self.n_tx, len(self.subcarriers)


@register_component("link-configuration")
@dataclass(frozen=True)
class LinkConfiguration:
    """The links that a survey was recorded with."""

    links: Annotated[tuple[Link, ...], Key("links")]
    rate_hz: Annotated[float | None, Key("rate_hz")] = None
    """The first link's median packet rate. None without a clock: times are then packet numbers."""
    array_layout: Annotated[ArrayLayout, Key("array_layout")] = DEFAULT_LAYOUT
    """The layout of the survey's array files, and the default for later ones."""

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The distinct link names, in order."""
        return tuple(dict.fromkeys(link.name for link in self.links))

    @cached_property
    def is_version_1(self) -> bool:
        """Whether the survey was read by the decoders of csiloc 0.1."""
        return any(link.decoder_version == 1 for link in self.links)

    def get_array_layout(self) -> ArrayLayout:
        """Return `array_layout`. Decoder version 1 read every real array as amplitudes, whatever it held."""
        return (
            ArrayLayout(units=AMPLITUDE).override(self.array_layout)
            if self.is_version_1
            else self.array_layout
        )


@register_component("window")
@dataclass(frozen=True)
class Window:
    """The window size, in packets of the first link or in seconds."""

    packets: Annotated[int | None, Key("packets")] = None
    duration_s: Annotated[float | None, Key("duration_s")] = None

    @classmethod
    def parse(cls, text: str | int) -> Self:
        """Return the window for `text`, which is a packet count such as 25 or a duration such as 0.5s."""
        normalized = str(text).strip().lower()
        is_duration = normalized.endswith("s")
        try:
            size = float(normalized[:-1]) if is_duration else int(normalized)
        except ValueError:
            size = 0
        if not MIN_WINDOW_SIZE <= size < math.inf:
            raise InputError(f"window {text!r} is not a size: give packets, as in 25, or seconds, as in 0.5s")
        return cls(duration_s=size) if is_duration else cls(packets=int(size))

    def __str__(self) -> str:
        return str(self.packets) if self.packets else f"{self.duration_s:g}s"
