"""Background subtraction: features relative to the empty room as it was last recorded."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Self

import numpy as np

from csiloc.core.arrays import Array, FloatArray, IntArray
from csiloc.core.links import LinkConfiguration
from csiloc.core.schema import Key, register_component
from csiloc.observation.features import FINGERPRINT_PREFIX, list_fingerprint_names
from csiloc.observation.radio_map import Features
from csiloc.signal.amplitude import compute_column_means
from csiloc.signal.static_channel import (
    align_to_reference,
    compute_residuals,
    estimate_static_channel,
    get_subcarrier_slice,
    sample_packets,
)
from csiloc.signal.windows import Windows
from csiloc.stats.distances import normalize_rows

MAX_STATIC_WINDOWS = 60
"""The median of this many windows' packets is well below the noise of one window."""
MAX_GAIN_DRIFT = 1.25
"""2 dB, as an amplitude ratio. An antenna's larger change is fading, which leaves a body's echo as it was."""


def extract_packet_samples(windows: Windows) -> dict[str, Array]:
    """Return `packets/LINK` for each link of `windows`, which `Background.subtract` turns into residuals."""
    return {
        f"packets/{index}": _compress_samples(sample_packets(packets))
        for index, packets in enumerate(windows.links)
    }


@np.errstate(invalid="ignore", divide="ignore")
def _compress_samples(samples: Array) -> Array:
    """Return `samples` as 16-bit integers, with a last axis of their real and any imaginary parts.

    They are most of a survey's memory. Each packet is scaled to the full range, as alignment removes its gain
    anyway. One with a missing value becomes all zeros, which alignment marks as invalid.
    """
    parts = samples[..., None].view(np.float32)
    rows = parts.reshape(*samples.shape[:2], -1)
    scaled = rows * (np.iinfo(np.int16).max / np.abs(rows).max(axis=2, keepdims=True))
    scaled[np.isnan(scaled[..., 0])] = 0
    return scaled.astype(np.int16).reshape(parts.shape)


def _decompress_samples(parts: Array) -> Array:
    return parts.astype(np.float32).view(np.complex64 if parts.shape[-1] == 2 else np.float32)[..., 0]


@register_component("link-background")
@dataclass(frozen=True, eq=False)
class LinkBackground:
    """The static channel of one link."""

    link: Annotated[int, Key("link")]
    subcarriers: Annotated[IntArray, Key("subcarriers", "subcarriers")]
    surveyed_channel: Annotated[Array, Key("surveyed_channel", "rx subcarriers")]
    current_channel: Annotated[Array, Key("current_channel", "rx subcarriers")]
    """Aligned with `surveyed_channel`."""

    def update_channel(self, features: Features) -> Self:
        """Return the background that the empty room's `features` show. A silent link keeps its own."""
        if (channel := _estimate_channel(features, self.link, self.subcarriers)) is None:
            return self
        channel = align_to_reference(channel, self.surveyed_channel, self.subcarriers)
        return replace(self, current_channel=channel.astype(self.surveyed_channel.dtype))

    def compute_similarity(self, other: LinkBackground) -> float:
        """Return the correlation between the reflections in this current channel and in that of `other`.

        The direct path, which is flat across subcarriers, is removed, as it is much the same in any room.
        """
        powers = np.vander(self.subcarriers / np.abs(self.subcarriers).max(initial=1), 2)
        flat = powers @ np.linalg.pinv(powers)
        first, second = (one.current_channel - one.current_channel @ flat for one in (self, other))
        return float(np.abs(np.vecdot(normalize_rows(first), normalize_rows(second))).mean())

    def compute_residual_features(self, samples: Array) -> dict[str, Array]:
        """Return the residual features of `samples`, undoing each antenna's gain drift since the survey."""
        surveyed = self.surveyed_channel
        gain = np.abs(np.vecdot(surveyed, self.current_channel) / np.vecdot(surveyed, surveyed))
        scale = np.repeat(1 / gain.clip(1 / MAX_GAIN_DRIFT, MAX_GAIN_DRIFT), surveyed.shape[1])
        mean, root = compute_residuals(samples, self.current_channel, self.subcarriers)
        root *= scale
        return {f"residual-mean/{self.link}": mean * scale, f"residual-root/{self.link}": root}


@register_component("background")
@dataclass(frozen=True, eq=False)
class Background:
    """What maps today's features to those that the survey would have recorded."""

    links: Annotated[tuple[LinkBackground, ...], Key("links")]
    empty_fingerprint: Annotated[Mapping[str, FloatArray], Key("empty_fingerprint")]
    """The survey's empty room, by feature name. It has no entries where that was not surveyed."""
    fingerprint_offset: Annotated[Mapping[str, FloatArray], Key("fingerprint_offset")]
    """The change of the empty room's fingerprint since the survey."""
    has_rssi: Annotated[Mapping[int, bool], Key("has_rssi")] = field(default_factory=dict)
    """By link index. A level from the RSSI and one from the CSI's own power are on different scales."""

    @classmethod
    def fit(
        cls,
        empty: Features | None,
        occupied: Features,
        link_config: LinkConfiguration,
        *,
        is_carried: bool = False,
    ) -> Self:
        """Return the background of the `empty` windows, or else the median channel of the `occupied` ones.

        Both are of the links in `link_config`. With `is_carried`, the channel has no static part.
        """
        empty = None if is_carried else empty
        links = []
        for index, link in enumerate(() if is_carried else link_config.links):
            subcarriers = np.array(link.subcarriers)[get_subcarrier_slice(len(link.subcarriers))]
            if (channel := _estimate_channel(empty or occupied, index, subcarriers)) is not None:
                links.append(LinkBackground(index, subcarriers, channel, channel))
        windows = occupied or empty or {}
        has_rssi = {
            index: bool(windows[f"has-rssi/{index}"].any()) for index in range(len(link_config.links))
        }
        return cls(tuple(links), _average_fingerprints(empty or {}), {}, has_rssi)

    def update_empty_room(self, empty: Features) -> Self:
        """Return the background for the room as the windows in `empty` show it."""
        offset = {}
        empty = {**empty, **replace(self, links=(), fingerprint_offset={}).subtract(empty)}
        for name, mean in _average_fingerprints(empty).items():
            is_observed = np.isfinite(empty[name]).any(axis=0)
            previous = self.fingerprint_offset.get(name, np.float32(0))
            offset[name] = np.where(is_observed, mean - self.empty_fingerprint[name], previous)
        links = tuple(link.update_channel(empty) for link in self.links)
        return replace(self, links=links, fingerprint_offset=offset)

    def subtract(self, features: Features) -> dict[str, Array]:
        """Return `features` with the offset removed, and packet samples replaced by their residuals."""
        result = {name: values for name, values in features.items() if not name.startswith("packets/")}
        for name, offset in self.fingerprint_offset.items():
            result[name] = result[name] - offset
        for index, has_rssi in self.has_rssi.items():
            is_comparable = (features[f"has-rssi/{index}"] > 0) == has_rssi
            for name in {f"{FINGERPRINT_PREFIX}level/{index}", f"slot-level/{index}"} & result.keys():
                result[name] = np.where(is_comparable[:, None], result[name], np.nan)
        for link in self.links:
            if (samples := features.get(f"packets/{link.link}")) is not None:
                result |= link.compute_residual_features(_decompress_samples(samples))
        return result


def _average_fingerprints(features: Features) -> dict[str, FloatArray]:
    return {
        name: compute_column_means(features[name]).astype(np.float32)
        for name in list_fingerprint_names(features)
    }


def _estimate_channel(features: Features, link: int, subcarriers: IntArray) -> Array | None:
    if (samples := features.get(f"packets/{link}")) is None:
        return None
    samples = _decompress_samples(samples[:: 1 + len(samples) // MAX_STATIC_WINDOWS])
    return estimate_static_channel(samples.reshape(-1, *samples.shape[2:]), subcarriers)
