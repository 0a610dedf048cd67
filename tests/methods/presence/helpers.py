"""Simulated scenes for the presence tests."""

from dataclasses import replace

import numpy as np

import csiloc
from csiloc.core.capture import Capture
from csiloc.core.survey import Survey, Take
from csiloc.simulate import Card, example_room, walk

RATE_HZ = 20
LINK = "rx1"
SEAT_M = (3.0, 2.0)
DOOR_M = (0.2, 4.0)
ENTRY = walk([DOOR_M, (2.0, 1.0), (4.0, 3.0), SEAT_M])
EXIT = walk([SEAT_M, (4.0, 3.0), (2.0, 1.0), DOOR_M])


def make_room(receivers=1, **overrides):
    """Return a room whose links have the contrast of a weak real one."""
    card = Card(n_rx=1, noise_dbm=-70)
    room = example_room(receivers=receivers)
    return replace(room, **{"carrier_hz": 2.437e9, "reflection": 0.7, "bounces": 3, "card": card} | overrides)


def record_take(room, duration_s, *people, seed=1, rate_hz=RATE_HZ):
    """Return the first link's capture of `people`. A `duration_s` of None is that of their walk."""
    return room.record(*people, duration_s=duration_s, rate_hz=rate_hz, seed=seed)[LINK]


def join_captures(*captures):
    """Return `captures` end to end, and the time at which each starts."""
    starts_s = np.cumsum([0, *(capture.time_s[-1] + 1 / RATE_HZ for capture in captures)])
    time_s = np.concatenate(
        [capture.time_s + start_s for capture, start_s in zip(captures, starts_s, strict=False)]
    )
    csi = np.concatenate([capture.csi for capture in captures])
    return Capture(csi, subcarriers=captures[0].subcarriers, time_s=time_s), starts_s


def fit_presence(room, takes=None, window="1s", **settings):
    """Fit `takes`, a list of (label, capture), or by default 15 s of the empty `room`."""
    takes = takes or [("empty", record_take(room, 15, seed=0))]
    survey = tuple(
        Take(f"take{index}", {LINK: capture}, label=label) for index, (label, capture) in enumerate(takes)
    )
    return csiloc.fit(Survey(survey, room.site), method="presence", window=window, **settings)


def select_rows(rows, start_s, end_s=np.inf):
    """Return the `rows` from `start_s` to `end_s`, of which there must be some."""
    selected = rows[(rows["time_s"] >= start_s) & (rows["time_s"] < end_s)]
    assert len(selected)
    return selected


def get_labels(rows, start_s=0, end_s=np.inf):
    """Return the distinct labels of `rows` from `start_s` to `end_s`."""
    return set(select_rows(rows, start_s, end_s)["label"])
