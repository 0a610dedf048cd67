from dataclasses import replace

import numpy as np
import pytest

import csiloc
from csiloc.core.errors import InputError
from csiloc.core.links import Link, LinkConfiguration, Window
from csiloc.methods.presence import build_presence_from_format_1
from csiloc.simulate import rest, stand, walk
from tests.methods.presence.helpers import (
    ENTRY,
    EXIT,
    LINK,
    SEAT_M,
    fit_presence,
    get_labels,
    join_captures,
    record_take,
)

MOTIONLESS = rest(*SEAT_M, breathing_m=0)


def test_fit_leaves_walking_out_of_empty_take(room):
    clean = record_take(room, 8, seed=0)
    contaminated, _ = join_captures(record_take(room, 5, EXIT), clean)
    expected, actual = (fit_presence(room, [("empty", capture)]).method for capture in (clean, contaminated))
    np.testing.assert_allclose(actual.backgrounds.profile, expected.backgrounds.profile, atol=0.004)
    np.testing.assert_allclose(actual.backgrounds.radius, expected.backgrounds.radius)
    np.testing.assert_allclose(actual.calibration.noise_ratio, expected.calibration.noise_ratio, rtol=0.3)
    np.testing.assert_allclose(
        actual.calibration.sway_threshold, expected.calibration.sway_threshold, rtol=0.3
    )


def test_fit_learns_smaller_radius_from_faint_occupied_takes(room):
    faint = replace(room, reflection=0.5, bounces=2, card=replace(room.card, noise_dbm=-75))
    points_m = np.random.default_rng(0).uniform(1, 4, (20, 2))
    people = [rest(*point_m, breathing_m=0) for point_m in points_m]
    empty = [("empty", record_take(faint, 15, seed=0))]
    found = {}
    for name, takes in {
        "empty": empty,
        "both": empty + [("spot", record_take(faint, 3, one)) for one in people],
    }.items():
        model = fit_presence(faint, takes)
        found[name] = sum(
            get_labels(model.locate(record_take(faint, 3, one, seed=5))) == {"occupied"} for one in people
        )
        assert get_labels(model.locate(record_take(faint, 15, seed=5)), 2) == {"empty"}
    assert found["both"] >= found["empty"] + 3


def test_fit_rejects_invalid_sensitivity(room):
    with pytest.raises(InputError, match="sensitivity"):
        fit_presence(room, sensitivity=2)


def test_saved_model_gives_same_rows(room, model, tmp_path):
    model.save(tmp_path / "room.csiloc")
    capture, _ = join_captures(record_take(room.next_day(), 30), record_take(room, None, ENTRY))
    assert csiloc.load(tmp_path / "room.csiloc").locate(capture).equals(model.locate(capture))


def test_recalibrate_accepts_thirty_successive_days(room, model):
    for _ in range(30):
        room = room.next_day()
        model = model.recalibrate(empty=record_take(room, 6, seed=0))
        assert get_labels(model.locate(record_take(room, 4))) == {"empty"}
    assert len(model.method.backgrounds) <= 9


@pytest.mark.parametrize(
    ("make_capture", "cause"),
    [
        (lambda room: record_take(room, 5).select(slice(1)), "packet"),
        (
            lambda room: replace(
                record_take(room, 5), csi=record_take(room, 5).csi[:1] + 0 * record_take(room, 5).csi
            ),
            "frozen",
        ),
        (lambda room: replace(record_take(room, 5), csi=0 * record_take(room, 5).csi), "zero"),
        (lambda room: record_take(room, None, walk([(1, 1), (5, 4), (5, 1), (1, 4)])), "motion"),
        (lambda room: record_take(room, 10, stand(2, 3)), "sway"),
    ],
)
def test_recalibrate_rejects_unusable_empty_take(room, model, make_capture, cause):
    with pytest.raises(InputError, match=cause):
        model.recalibrate(empty=make_capture(room))


def test_recalibration_on_motionless_person_is_unlearnt(room, model):
    mistaken = model.recalibrate(empty=record_take(room, 10, MOTIONLESS))
    seated = record_take(room, 20, MOTIONLESS, seed=2)
    parts = (
        seated,
        record_take(room, None, EXIT),
        record_take(room, 30),
        record_take(room, None, ENTRY),
        seated,
    )
    capture, starts_s = join_captures(*parts)
    rows = mistaken.locate(capture)
    assert get_labels(rows, starts_s[2] + 10, starts_s[3]) == {"empty"}
    assert get_labels(rows, starts_s[4]) == {"occupied"}

    before, after = mistaken.create_stream(), mistaken.create_stream()
    before.feed(LINK, capture)
    after.tracker.import_state(before.tracker.export_state())
    assert set(after.feed(LINK, seated).label) == {"occupied"}


def test_recalibration_on_empty_room_drops_mistaken_background(room, model):
    mistaken = model.recalibrate(empty=record_take(room, 10, MOTIONLESS))
    corrected = mistaken.recalibrate(empty=record_take(room, 10))
    seated = record_take(room, 8, MOTIONLESS, seed=2)
    assert get_labels(mistaken.locate(seated)) == {"empty"}
    assert get_labels(corrected.locate(seated)) == {"occupied"}


def test_build_presence_from_format_1_keeps_empty_room(room, model):
    amplitude = np.abs(record_take(room, 15, seed=0).csi[:, 0, 0])
    shape = np.median(amplitude / np.sqrt((amplitude**2).mean(axis=1, keepdims=True)), axis=0)
    bin_index = np.arange(30) * 16 // 30
    rooms = (np.bincount(bin_index, shape) / np.bincount(bin_index))[None]
    saved = {"baselines": [{"link": 0, "rooms": rooms}], "scale": np.ones(2)}
    migrated = replace(
        model, method=build_presence_from_format_1(saved, room.site, model.link_config, model.window)
    )
    assert get_labels(migrated.locate(record_take(room, 8))) == {"empty"}
    assert get_labels(migrated.locate(record_take(room, 8, MOTIONLESS))) == {"occupied"}


def test_learnt_background_survives_change_of_other_links(room, model):
    stream = model.create_stream()
    stream.feed(LINK, record_take(room.next_day(), 40))
    state = stream.tracker.export_state()
    wider = LinkConfiguration((Link("new", 2, 1, tuple(range(114)), True), *model.link_config.links), 20.0)
    tracker = model.method.create(wider, Window(duration_s=1)).create_tracker()
    tracker.import_state(state)
    (key,) = (key for key in state if key.endswith("backgrounds"))
    assert len(state[key]) == 1
    np.testing.assert_allclose(tracker.export_state()[key], state[key])
