from dataclasses import replace

import numpy as np
import pytest

import csiloc
from csiloc.core.capture import Capture
from csiloc.core.survey import Survey, Take
from csiloc.simulate import Card, walk
from tests.methods.presence.helpers import (
    ENTRY,
    EXIT,
    LINK,
    fit_presence,
    join_captures,
    make_room,
    record_take,
    select_rows,
)


@pytest.mark.parametrize("rate_hz", [10, 50, 500])
@pytest.mark.parametrize("window", ["0.25s", "2s"])
def test_motion_is_independent_of_packet_rate(room, rate_hz, window):
    model = fit_presence(room, window=window)
    assert select_rows(model.locate(record_take(room, None, ENTRY, rate_hz=rate_hz)), 3)["motion"].min() > 0.5
    assert model.locate(record_take(room, 30, rate_hz=rate_hz))["motion"].max() < 0.5


def test_motion_onset_takes_under_two_seconds(room):
    model = fit_presence(room, window="0.5s")
    delays_s = []
    for seed in range(10):
        capture, starts_s = join_captures(
            record_take(room, 6 + seed / 10), record_take(room, None, EXIT, seed=seed)
        )
        rows = model.locate(capture)
        delays_s.append(rows.loc[rows["motion"] > 0.5, "time_s"].iloc[0] + 0.25 - starts_s[1])
    assert 0 < min(delays_s) <= max(delays_s) < 2


def test_gain_steps_and_outliers_are_not_motion(room, model):
    capture = record_take(replace(room, card=replace(room.card, outliers=0.1)), 120)
    gain = np.repeat(np.random.default_rng(0).choice([0.3, 1, 4], len(capture)), 7)[: len(capture)]
    rows = model.locate(replace(capture, csi=capture.csi * gain[:, None, None, None]))
    assert rows["motion"].max() < 0.5
    assert set(rows["label"]) == {"empty"}


def test_motion_works_on_amplitudes_without_clock():
    room = make_room(card=Card(n_rx=3))
    empty, later, walking = (
        Capture(np.abs(capture.csi))
        for capture in (record_take(room, 15, seed=0), record_take(room, 15), record_take(room, None, ENTRY))
    )
    model = fit_presence(room, [("empty", empty)], window="25")
    assert model.locate(later)["motion"].max() < 0.5
    assert model.locate(walking)["motion"].iloc[2:].min() > 0.5


def test_motion_on_one_link_is_reported_and_silent_link_is_nan():
    room = make_room(receivers=3)
    empty = room.record(duration_s=10, rate_hz=20)
    model = csiloc.fit(
        Survey((Take("empty", empty, label="empty"),), room.site), method="presence", window="1s"
    )
    stream = model.create_stream()
    stream.feed("rx1", empty["rx1"])
    fixes = stream.feed("rx2", room.record(ENTRY, rate_hz=20)["rx2"], silent=["rx3"])
    quiet, moving, silent = stream.tracker.get_link_motion()
    assert fixes.motion[-1] > 0.9
    assert quiet < 0.5 < moving
    assert np.isnan(silent)


def test_sensitivity_orders_detection_of_slow_motion(room):
    capture = record_take(room, None, walk([(1, 1), (5, 4)], speed_m_s=0.06))
    shares = [
        (fit_presence(room, sensitivity=value).locate(capture)["motion"] > 0.5).mean()
        for value in (0, 0.5, 1)
    ]
    assert shares[0] < shares[1] < shares[2]


def test_constant_fluctuation_is_absorbed_as_noise(room):
    stream = fit_presence(room, window="2s", timeout_s=60).create_stream()
    capture = record_take(room, 5400, rate_hz=10)
    tilt = 0.05 * np.random.default_rng(0).normal(size=(len(capture), 1, 1, 1)) * np.linspace(-1, 1, 30)
    fixes = stream.feed(LINK, replace(capture, csi=capture.csi * (1 + tilt)))
    assert np.mean(fixes.motion[:30] > 0.5) > 0.5
    assert np.mean(fixes.label[-300:] == "empty") > 0.97
