"""Days of life in a room, as one continuous recording whose occupancy is known."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from csiloc.core.capture import Capture
from csiloc.core.errors import InputError
from csiloc.core.site import Point
from csiloc.simulate.card import SUBCARRIERS
from csiloc.simulate.people import Person, rest, walk
from csiloc.simulate.room import Room

Activity = Literal["empty", "walking", "sitting", "sleeping"]

DAY_S = 86_400.0
MAX_EPISODE_S = 600.0
"""Longer periods are cut into episodes of this length, which bounds the memory."""
VISIT_COUNT = 6
VISIT_S = (120.0, 2400.0)
SLEEP_S = 8 * 3600.0
FIDGET_INTERVAL_S = 180.0
TURN_INTERVAL_S = 2400.0
"""The mean time between a sitter's movements, and between a sleeper's."""
FIDGET_STEP_M = 0.1
FIDGET_SPEED_M_S = 0.12
REBOOT_PROBABILITY = 0.5
REBOOT_S = 20.0
REBOOT_RIPPLE_DB = 1.0
"""A reboot gives the receiver a new frequency response, whose three cosine terms have this deviation."""
THERMAL_TILT_DB = 0.3
THERMAL_GAIN_DB = 3.0
"""The amplitudes with which the band edges and the whole gain follow the time of day."""


@dataclass(frozen=True, eq=False)
class Episode:
    """One `activity` from `start_s` to `end_s`, and its `captures`. Times count from the first episode."""

    activity: Activity
    start_s: float
    end_s: float
    captures: dict[str, Capture]


def simulate_household(
    room: Room, *, days: int = 30, rate_hz: float = 10.0, time_scale: float = 1.0, seed: int = 0
) -> Iterator[Episode]:
    """Yield `days` days in the device-free `room` at `rate_hz` packets a second, drawn from `seed`.

    Each day has six visits of 2 to 40 minutes and a sleeper for 8 hours. One visitor moves furniture, which
    also moves once with nobody there. The gain drifts, and the receivers reboot on every other day.
    `time_scale` multiplies every duration but those of the walks and reboots.
    """
    if room.site.target == "carried" or not room.doors_m:
        raise InputError("simulate_household needs a room with a fixed transmitter and a door in doors_m")
    if not time_scale > 0:
        raise InputError(f"time_scale must be positive, got {time_scale}")
    household = _Household(room, rate_hz, time_scale, np.random.default_rng(seed))
    return (episode for _ in range(days) for episode in household.simulate_day())


class _Household:
    """The state that carries over from one episode to the next."""

    def __init__(self, room: Room, rate_hz: float, time_scale: float, rng: np.random.Generator) -> None:
        self._room = room
        self._rate_hz = rate_hz
        self._time_scale = time_scale
        self._rng = rng
        self._time_s = 0.0
        self._ripple_db = np.zeros(len(SUBCARRIERS))
        self._bed_m = self._draw_position()

    def simulate_day(self) -> Iterator[Episode]:
        rng = self._rng
        visits_s = rng.uniform(*VISIT_S, VISIT_COUNT)
        absences_s = rng.dirichlet(np.full(VISIT_COUNT + 1, 4.0)) * (DAY_S - SLEEP_S - visits_s.sum())
        mover_index, change_index, reboot_index = rng.integers(VISIT_COUNT, size=3)
        for index, visit_s in enumerate(visits_s):
            yield from self._record_episodes("empty", absences_s[index] / 2 * self._time_scale)
            if index == change_index:
                self._move_furniture()
            if index == reboot_index and rng.random() < REBOOT_PROBABILITY:
                self._reboot_receivers()
            yield from self._record_episodes("empty", absences_s[index] / 2 * self._time_scale)
            yield from self._simulate_stay("sitting", self._draw_position(), visit_s, index == mover_index)
        yield from self._record_episodes("empty", absences_s[-1] * self._time_scale)
        yield from self._simulate_stay("sleeping", self._bed_m, SLEEP_S, moves_furniture=False)

    def _simulate_stay(
        self, activity: Activity, center_m: Point, duration_s: float, moves_furniture: bool
    ) -> Iterator[Episode]:
        """Yield a walk in, `activity` near `center_m` for `duration_s` with movements, and a walk out."""
        door_m = self._room.doors_m[0]
        position_m = self._draw_nearby(center_m)
        yield from self._record_walk([door_m, self._draw_position(), position_m])
        interval_s = TURN_INTERVAL_S if activity == "sleeping" else FIDGET_INTERVAL_S
        end_s = self._time_s + duration_s * self._time_scale
        while (remaining_s := end_s - self._time_s) > 0:
            yield from self._record_episodes(
                activity, min(self._rng.exponential(interval_s), remaining_s), rest(*position_m)
            )
            route_m = [position_m, *(self._draw_nearby(center_m) for _ in range(2))]
            yield from self._record_walk(route_m, FIDGET_SPEED_M_S, activity)
            position_m = route_m[-1]
        if moves_furniture:
            self._move_furniture()
        yield from self._record_walk([position_m, self._draw_position(), door_m])

    def _record_walk(
        self, route_m: list[Point], speed_m_s: float = 1.0, activity: Activity = "walking"
    ) -> Iterator[Episode]:
        person = walk(route_m, speed_m_s=speed_m_s)
        return self._record_episodes(activity, float(person.time_s[-1]), person)

    def _record_episodes(self, activity: Activity, duration_s: float, *people: Person) -> Iterator[Episode]:
        """Yield `duration_s` seconds of `people`, rounded to whole packets, as episodes of `activity`."""
        while duration_s > 0:
            episode_s = max(round(min(duration_s, MAX_EPISODE_S) * self._rate_hz), 1) / self._rate_hz
            seed = int(self._rng.integers(2**32))
            captures = self._room.record(*people, duration_s=episode_s, rate_hz=self._rate_hz, seed=seed)
            drifted = {name: self._apply_drift(capture) for name, capture in captures.items()}
            yield Episode(activity, self._time_s, self._time_s + episode_s, drifted)
            self._time_s += episode_s
            duration_s -= MAX_EPISODE_S

    def _apply_drift(self, capture: Capture) -> Capture:
        """Return `capture` at the current time, with the receiver's current frequency response."""
        assert capture.time_s is not None and capture.rssi_dbm is not None
        time_s = capture.time_s + self._time_s
        temperature = np.sin(2 * np.pi * time_s / (DAY_S * self._time_scale))
        thermal_db = THERMAL_GAIN_DB + THERMAL_TILT_DB * SUBCARRIERS / SUBCARRIERS.max()
        gain_db = (temperature[:, None] * thermal_db + self._ripple_db).astype(np.float32)
        csi = capture.csi * 10 ** (gain_db[:, None, None] / 20)
        return replace(capture, csi=csi, time_s=time_s, rssi_dbm=capture.rssi_dbm + gain_db.mean(axis=1))

    def _move_furniture(self) -> None:
        self._room = self._room.next_day(moved=0.25)

    def _reboot_receivers(self) -> None:
        self._time_s += REBOOT_S
        terms = np.cos(np.outer([1, 2, 3], np.linspace(0, np.pi, len(SUBCARRIERS))))
        self._ripple_db = self._rng.normal(0, REBOOT_RIPPLE_DB, len(terms)) @ terms

    def _draw_position(self) -> Point:
        x, y = self._rng.uniform(0.15, 0.85, 2) * self._room.size_m
        return x, y

    def _draw_nearby(self, center_m: Point) -> Point:
        x, y = self._rng.normal(center_m, FIDGET_STEP_M).clip(0, self._room.size_m)
        return x, y
