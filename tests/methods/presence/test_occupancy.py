from dataclasses import replace

import numpy as np
import pytest

from csiloc.core.presence import PresenceSettings
from csiloc.methods.presence import Presence
from csiloc.simulate import example_room, rest, simulate_household, stand
from tests.methods.presence.helpers import (
    ENTRY,
    EXIT,
    LINK,
    SEAT_M,
    fit_presence,
    get_labels,
    join_captures,
    record_take,
    select_rows,
)

MOTIONLESS = rest(*SEAT_M, breathing_m=0)
BREATHING = rest(*SEAT_M, breathing_m=0.004)


def record_visit(room, person, stay_s, room_after=None):
    """Return 20 s of the empty room, a stay of `person`, and 90 s of `room_after`, with the start times."""
    return join_captures(
        record_take(room, 20),
        record_take(room, None, ENTRY),
        record_take(room, stay_s, person),
        record_take(room, None, EXIT),
        record_take(room_after or room, 90, seed=2),
    )


def test_motionless_person_is_occupied_from_entry_to_exit(room, model):
    capture, starts_s = record_visit(room, MOTIONLESS, 45)
    rows = model.locate(capture)
    assert get_labels(rows, 0, starts_s[1]) == {"empty"}
    assert get_labels(rows, starts_s[1] + 4, starts_s[4] - 3) == {"occupied"}
    assert get_labels(rows, starts_s[4] + 10) == {"empty"}
    assert select_rows(rows, starts_s[2] + 8, starts_s[3])["motion"].max() < 0.5


def test_step_without_motion_stays_empty_and_becomes_background(room, model):
    changed = room.next_day()
    visit, starts_s = record_visit(changed, MOTIONLESS, 20)
    capture, (_, offset_s, _) = join_captures(record_take(room, 20, seed=3), visit)
    rows = model.locate(capture)
    assert get_labels(rows, 0, offset_s + starts_s[1]) == {"empty"}
    assert get_labels(rows, offset_s + starts_s[2], offset_s + starts_s[3]) == {"occupied"}
    assert get_labels(rows, offset_s + starts_s[4] + 10) == {"empty"}


def test_furniture_moved_by_visitor_expires_within_timeout(room, model):
    capture, starts_s = record_visit(room, MOTIONLESS, 10, room.next_day())
    rows = model.locate(capture)
    assert get_labels(rows, starts_s[4], starts_s[4] + 50) == {"occupied"}
    assert get_labels(rows, starts_s[4] + 60) == {"empty"}


def test_breathing_extends_occupied_beyond_timeout(room):
    model = fit_presence(room, timeout_s=120)
    for person, expected in ((BREATHING, "occupied"), (MOTIONLESS, "empty")):
        capture, starts_s = record_visit(room, person, 400)
        assert get_labels(model.locate(capture), starts_s[2] + 120, starts_s[3]) == {expected}


def test_background_learnt_from_person_is_unlearnt_after_exit(room, model):
    first, first_starts_s = record_visit(room, MOTIONLESS, 120)
    second, second_starts_s = record_visit(room, MOTIONLESS, 40)
    capture, (_, offset_s, _) = join_captures(first, second)
    rows = model.locate(capture)
    assert get_labels(rows, first_starts_s[2] + 60, first_starts_s[3]) == {"empty"}
    assert get_labels(rows, *(offset_s + second_starts_s[2:4])) == {"occupied"}
    assert get_labels(model.locate(capture, smooth=True), *first_starts_s[2:4]) == {"occupied"}


def test_start_in_changed_room_shows_doubt_then_reports_empty(room, model):
    capture = record_take(room.next_day(), 60)
    rows = model.locate(capture)
    assert get_labels(rows, 0, 8) == {"occupied"}
    assert get_labels(rows, 14) == {"empty"}
    assert rows["probability"].max() < 0.85
    assert get_labels(model.locate(capture, smooth=True)) == {"empty"}


def test_start_in_strongly_changed_room_reports_empty_after_one_breath(room, model):
    capture = record_take(room, 20)
    rows = model.locate(replace(capture, csi=capture.csi * np.linspace(0.5, 1.5, 30, dtype=np.float32)))
    assert get_labels(rows, 0, 2) == {"occupied"}
    assert get_labels(rows, 4) == {"empty"}
    assert rows["probability"].max() < 0.85


@pytest.mark.parametrize(("has_entered", "expected"), [(True, "occupied"), (False, "empty")])
def test_late_breathing_on_background_counts_only_after_entry(room, model, has_entered, expected):
    hidden = record_take(room, 200, seed=2)
    phase = 2 * np.pi * 0.25 * hidden.time_s[:, None, None, None]
    breathing = replace(hidden, csi=hidden.csi * (1 + 0.006 * np.sin(phase) * np.linspace(-1, 1, 30)))
    entry = [record_take(room, None, ENTRY)] if has_entered else []
    capture, starts_s = join_captures(
        record_take(room, 20), *entry, record_take(room, 120), breathing, record_take(room, 300)
    )
    rows = model.locate(capture)
    assert get_labels(rows, starts_s[-3] - 30, starts_s[-3]) == {"empty"}
    assert get_labels(rows, starts_s[-3] + 80, starts_s[-2] + 10) == {expected}
    assert get_labels(rows, starts_s[-2] + 270) == {"empty"}


def test_empty_room_stays_empty_on_much_noisier_link(room, model):
    weak = replace(room, card=replace(room.card, noise_dbm=-45))
    for seed in range(6):
        assert get_labels(model.locate(record_take(weak, 10, seed=seed, rate_hz=10))) == {"empty"}


def test_start_with_swaying_person_stays_occupied(room, model):
    assert get_labels(model.locate(record_take(room.next_day(), 45, stand(*SEAT_M)))) == {"occupied"}


def test_survey_without_empty_take_reports_empty_only_after_timeout(room):
    model = fit_presence(room, [("desk", record_take(room, 5, stand(*SEAT_M)))], timeout_s=60)
    capture, starts_s = join_captures(record_take(room, 70), record_visit(room, MOTIONLESS, 20)[0])
    rows = model.locate(capture)
    assert get_labels(rows, 0, 55) == {"occupied"}
    assert get_labels(rows, 60, starts_s[1] + 20) == {"empty"}
    assert get_labels(rows, starts_s[1] + 30, starts_s[1] + 50) == {"occupied"}
    assert get_labels(rows, starts_s[2] - 70) == {"empty"}


def test_detector_without_survey_finds_visit(room, model):
    unsurveyed = replace(model, method=Presence.create(model.link_config, model.window))
    capture, starts_s = join_captures(record_take(room, 20, seed=3), record_visit(room, MOTIONLESS, 30)[0])
    rows = unsurveyed.locate(capture)
    assert get_labels(rows, 0, 40) == {"empty"}
    assert rows["probability"].iloc[0] < 0.6
    assert get_labels(rows, 50, 80) == {"occupied"}
    assert get_labels(rows, starts_s[2] - 70) == {"empty"}


def test_carried_target_is_never_empty():
    room = example_room(receivers=1, carried=True)
    model = fit_presence(room, [("desk", record_take(room, 2, stand(*SEAT_M)))], timeout_s=5)
    assert get_labels(model.locate(record_take(room, 30, MOTIONLESS))) == {"occupied"}


def test_long_gap_discards_finding_of_empty_room(room, model):
    capture, (_, start_s, _) = join_captures(record_take(room, 30), record_take(room, 8, MOTIONLESS))
    for gap_s, expected in ((5, "empty"), (3600, "occupied")):
        delayed = replace(capture, time_s=capture.time_s + gap_s * (capture.time_s >= start_s))
        assert get_labels(model.locate(delayed), start_s + gap_s + 1) == {expected}


@pytest.mark.parametrize("window", ["0.25s", "0.7s", "2s", "25"])
def test_stream_chunks_give_rows_of_file(room, window):
    model = fit_presence(room, window=window, timeout_s=30)
    capture, starts_s = record_visit(room, MOTIONLESS, 15, room.next_day())
    expected = model.locate(capture)
    stream = model.create_stream()
    parts = [
        stream.feed(LINK, capture.select(slice(start, start + 37))) for start in range(0, len(capture), 37)
    ]
    actual = type(parts[0]).concatenate([*parts, stream.close()])
    assert actual.label.tolist() == expected["label"].tolist()
    np.testing.assert_allclose(actual.probability, expected["probability"], atol=2e-3)
    assert get_labels(expected, starts_s[2], starts_s[3]) == {"occupied"}
    assert get_labels(expected, starts_s[4] + 32) == {"empty"}


def test_exported_state_restores_background_and_occupancy(room, model):
    changed = room.next_day()
    before = model.create_stream()
    before.feed(
        LINK,
        join_captures(
            record_take(changed, 40), record_take(changed, None, ENTRY), record_take(changed, 20, MOTIONLESS)
        )[0],
    )
    state = before.tracker.export_state()
    capture, starts_s = join_captures(
        record_take(changed, 25, MOTIONLESS), record_take(changed, None, EXIT), record_take(changed, 30)
    )
    after = model.create_stream()
    after.tracker.import_state(state)
    fixes = after.feed(LINK, capture)
    assert set(fixes.label[fixes.time_s < starts_s[1]]) == {"occupied"}
    assert set(fixes.label[fixes.time_s > starts_s[2] + 10]) == {"empty"}


@pytest.mark.parametrize("corrupt", [np.ravel, lambda values: values * np.nan, lambda values: -values])
def test_import_state_ignores_invalid_arrays(room, model, corrupt):
    source = model.create_stream()
    source.feed(LINK, record_take(room.next_day(), 40))
    stream = model.create_stream()
    stream.tracker.import_state(
        {key: corrupt(values) for key, values in source.tracker.export_state().items()}
    )
    assert set(stream.feed(LINK, record_take(room, 5)).label) == {"empty"}


def test_configure_presence_changes_timeout_of_running_tracker(room, model):
    capture, starts_s = record_visit(room, MOTIONLESS, 40)
    stream = model.create_stream()
    stream.tracker.configure_presence(PresenceSettings(timeout_s=20))
    fixes = stream.feed(LINK, capture)
    assert set(fixes.label[(fixes.time_s > starts_s[2] + 20) & (fixes.time_s < starts_s[3])]) == {"empty"}


def test_household_replay_keeps_empty_time_empty_in_bounded_state(room):
    timeout_s = 60
    stream = fit_presence(room, window="2s", timeout_s=timeout_s).create_stream()
    is_correct = []
    last_person_s = 0.0
    for episode in simulate_household(room, days=3, time_scale=0.1):
        fixes = stream.feed(LINK, episode.captures[LINK])
        if episode.activity == "empty":
            is_correct.extend(fixes.label == "empty")
            assert set(fixes.label[fixes.time_s > last_person_s + timeout_s]) <= {"empty"}
        else:
            last_person_s = episode.end_s
    assert np.mean(is_correct) >= 0.95
    assert sum(values.size for values in stream.tracker.export_state().values()) < 300
