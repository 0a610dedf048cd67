"""The backgrounds of a running tracker: the model's own, and those that it learns and unlearns."""

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from csiloc.core.arrays import Array, BoolArray, FloatArray
from csiloc.core.links import Link
from csiloc.methods.presence.backgrounds import Backgrounds
from csiloc.methods.presence.evidence import Calibration
from csiloc.signal.motion import get_antenna_shape
from csiloc.signal.motion_statistics import MotionStatistics

MAX_LEARNT_COUNT = 8
"""Of each kind, provisional and confirmed. Beyond it, the least recently matched one is dropped."""
DRIFT_DISTANCE = 0.5
"""A background follows an empty room that has drifted this far from it."""
ADOPTION_S = 5.0
"""How long an empty room must differ from its background before that is moved, or another is adopted."""
FORMER_RADIUS_FACTOR = 0.5
"""Shrinks the learnt backgrounds that the room has left, which a person could otherwise match by chance."""
CONFIRMATION_S = 60.0
"""A provisional background that comes back after so long an absence holds nobody: no pose repeats so well."""
UNLEARNT_KEY = "unlearnt"
METADATA_COUNT = 3
"""An exported row starts with the background's identifier, radius and provisional flag."""


class Match(NamedTuple):
    """A window's nearest background. It matches where `distance` is below 1."""

    distance: float
    background_index: int


class BackgroundMemory:
    """A bounded set of backgrounds. Newer ones have higher identifiers, and the model's own negative ones."""

    def __init__(self, backgrounds: Backgrounds, calibration: Calibration) -> None:
        """Start from the model's `backgrounds` and `calibration`."""
        self.backgrounds = backgrounds
        self.is_provisional = True
        """Whether the settled room may hold a still person. Backgrounds that it drifts into inherit this."""
        self.absence_s = 0.0
        """How long the room has not been settled. The tracker adds to it."""
        self.revision = 0
        """Rises whenever the results of `find_matches` become invalid."""
        self.unlearnt_identifiers: list[int] | None = None
        """Set to a list, it collects the identifiers of the backgrounds that proved to hold a person."""
        self._calibration = calibration
        self._identifiers = np.arange(-len(backgrounds), 0)
        self._checksums = np.array(
            [zlib.crc32(profile.tobytes()) for profile in backgrounds.profile], np.int64
        )
        self._last_match = np.zeros(len(backgrounds), int)
        self._match_count = 0
        self._next_identifier = 0
        self._unmatched_s = 0.0

    def find_matches(self, statistics: MotionStatistics) -> list[Match]:
        """Return the nearest background of each window of `statistics`."""
        if not len(self.backgrounds):
            return [Match(math.inf, -1)] * len(statistics.profile)
        distances = self.backgrounds.compute_distances(statistics, self._calibration)
        is_former = self._identifiers >= 0
        is_former[self._last_match.argmax()] = False
        is_former[(self._last_match * ~self.backgrounds.is_provisional).argmax()] = False
        distances[:, is_former] /= FORMER_RADIUS_FACTOR
        return list(
            map(Match, distances.min(axis=1).tolist(), distances.argmin(axis=1).tolist(), strict=True)
        )

    def record_empty_room(
        self, profile: FloatArray, match: Match, step_s: float, *, follows_motion: bool
    ) -> float:
        """Learn from `step_s` seconds of an empty room with `profile` (n_links, n_values) and `match`.

        Where it `follows_motion`, somebody may be hidden: no background moves, and a new one is provisional.
        Return the identifier of its background, or NaN while it has none.
        """
        absence_s = self.absence_s
        self.absence_s = 0.0
        if match.distance < 1:
            return self._follow_background(profile, match, 0.0 if follows_motion else step_s, absence_s)
        if absence_s > 0 or follows_motion:
            self.is_provisional = True
        self._unmatched_s += step_s
        if absence_s == 0 and self._unmatched_s < ADOPTION_S:
            return math.nan
        return self._add_background(profile, self._calibration.radius, is_provisional=self.is_provisional)

    def unlearn_match(self, match: Match) -> bool:
        """Remove the background of `match` if it matches and is provisional, and return whether it was."""
        if match.distance >= 1 or not self.backgrounds.is_provisional[match.background_index]:
            return False
        self._unlearn(self._identifiers == self._identifiers[match.background_index])
        return True

    def export_state(self, links: Sequence[Link]) -> dict[str, Array]:
        """Return the learnt backgrounds under a key for each of `links`, least recently matched first.

        The model's own backgrounds that were unlearnt are listed by checksum.
        """
        order = np.argsort(self._last_match)
        order = order[self._identifiers[order] >= 0]
        learnt = self.backgrounds.select(order)
        metadata = np.column_stack([self._identifiers[order], learnt.radius, learnt.is_provisional])
        is_unlearnt = ~np.isin(np.arange(-len(self._checksums), 0), self._identifiers)
        state: dict[str, Array] = {UNLEARNT_KEY: self._checksums[is_unlearnt]}
        for link_index, link in enumerate(links):
            by_antenna = learnt.profile[:, link_index].reshape(len(learnt), *get_antenna_shape(links))
            own = by_antenna[:, : link.n_rx, : get_antenna_shape([link])[1]]
            values = own.reshape(len(own), own.shape[1] * own.shape[2])
            state[format_state_key(link, "backgrounds")] = np.hstack([metadata, values])
        return state

    def import_state(self, state: Mapping[str, Array], links: Sequence[Link]) -> None:
        """Replace the learnt backgrounds by those in `state` that belong to any of `links`."""
        shape = (len(links), *get_antenna_shape(links))
        profiles: dict[int, FloatArray] = {}
        metadata: dict[int, FloatArray] = {}
        for link_index, link in enumerate(links):
            antenna_count, bin_count = get_antenna_shape([link])
            rows = state.get(format_state_key(link, "backgrounds"), np.empty(0))
            if rows.shape[1:] != (METADATA_COUNT + antenna_count * bin_count,):
                continue
            is_valid = (
                np.isfinite(rows[:, :METADATA_COUNT]).all(axis=1) & (rows[:, 0] >= 0) & (rows[:, 1] > 0)
            )
            for row in rows[is_valid]:
                profile = profiles.setdefault(int(row[0]), np.full(shape, np.nan))
                profile[link_index, :antenna_count, :bin_count] = row[METADATA_COUNT:].reshape(
                    antenna_count, -1
                )
                metadata[int(row[0])] = row[1:METADATA_COUNT]
        unlearnt = np.flatnonzero(np.isin(self._checksums, state.get(UNLEARNT_KEY, []))) - len(
            self._checksums
        )
        self._remove_backgrounds((self._identifiers >= 0) | np.isin(self._identifiers, unlearnt))
        for identifier, profile in profiles.items():
            self._next_identifier = identifier
            radius, is_provisional = metadata[identifier]
            self._add_background(profile.reshape(len(links), -1), radius, is_provisional=bool(is_provisional))
        self._next_identifier = max(profiles, default=-1) + 1

    def _follow_background(self, profile: FloatArray, match: Match, step_s: float, absence_s: float) -> float:
        """Update the background of `match`, unseen for `absence_s`, and return its identifier."""
        index = match.background_index
        identifier = self._identifiers[index]
        is_superseded = self._find_superseded(index) if absence_s > 0 else None
        if absence_s >= CONFIRMATION_S and match.distance < DRIFT_DISTANCE:
            is_provisional = self.backgrounds.is_provisional & (self._identifiers != identifier)
            self._set_backgrounds(replace(self.backgrounds, is_provisional=is_provisional))
        self.is_provisional = bool(self.backgrounds.is_provisional[index])
        self._record_match(index)
        background = self.backgrounds.profile[index]
        has_new_link = (np.isnan(background[:, 0]) > np.isnan(profile[:, 0])).any()
        is_current = match.distance < DRIFT_DISTANCE and not has_new_link
        self._unmatched_s = 0.0 if is_current or step_s == 0 else self._unmatched_s + step_s
        if is_superseded is not None and is_superseded.any():
            self._unlearn(is_superseded)
        elif self._unmatched_s >= ADOPTION_S:
            merged = np.where(np.isnan(profile), background, profile)
            if identifier < 0:  # the model's own stay as they are, and a learnt copy drifts
                return self._add_background(
                    merged, self._calibration.radius, is_provisional=self.is_provisional
                )
            profiles = self.backgrounds.profile.copy()
            profiles[index] = merged
            self._set_backgrounds(replace(self.backgrounds, profile=profiles))
            self._unmatched_s = 0.0
        return float(identifier)

    def _find_superseded(self, index: int) -> BoolArray:
        """Return the provisional backgrounds that are newer than the one at `index`, and were seen since.

        The room has gone back to an earlier state after motion, so they held somebody who has now left.
        """
        is_newer = self._identifiers > self._identifiers[index]
        return self.backgrounds.is_provisional & is_newer & (self._last_match > self._last_match[index])

    def _set_backgrounds(self, backgrounds: Backgrounds) -> None:
        self.backgrounds = backgrounds
        self.revision += 1

    def _record_match(self, index: int) -> None:
        if self._last_match[index] < max(self._match_count, 1):
            self._match_count += 1
            self._last_match[index] = self._match_count
            self.revision += 1

    def _add_background(self, profile: FloatArray, radius: float, *, is_provisional: bool) -> float:
        """Adopt `profile` as the current background, and return its identifier."""
        same_kind = np.flatnonzero(
            (self._identifiers >= 0) & (self.backgrounds.is_provisional == is_provisional)
        )
        dropped = same_kind[np.argsort(self._last_match[same_kind])][: 1 - MAX_LEARNT_COUNT]
        self._remove_backgrounds(np.isin(self._identifiers, self._identifiers[dropped]))
        adopted = Backgrounds.create(profile[None], radius, is_provisional=is_provisional)
        self._set_backgrounds(self.backgrounds.concatenate(adopted))
        self._identifiers = np.append(self._identifiers, self._next_identifier)
        self._last_match = np.append(self._last_match, 0)
        self._next_identifier += 1
        self._unmatched_s = 0.0
        self._record_match(len(self._identifiers) - 1)
        return float(self._identifiers[-1])

    def _unlearn(self, is_removed: BoolArray) -> None:
        if self.unlearnt_identifiers is not None:
            self.unlearnt_identifiers.extend(self._identifiers[is_removed].tolist())
        self._remove_backgrounds(is_removed)

    def _remove_backgrounds(self, is_removed: BoolArray) -> None:
        self._set_backgrounds(self.backgrounds.select(~is_removed))
        self._identifiers = self._identifiers[~is_removed]
        self._last_match = self._last_match[~is_removed]


def format_state_key(link: Link, name: str) -> str:
    """Return the key of the exported array `name` of `link`. A link of another shape has another key."""
    return f"link/{link.name}/{link.transmitter}/{link.n_rx}x{len(link.subcarriers)}/{name}"
