"""Recalibration helps, or is refused, or changes nothing."""

from dataclasses import replace

import numpy as np
import pytest

import csiloc
from csiloc.simulate import example_room, stand, walk
from tests.methods.auto.helpers import (
    CARRIED_ROOM,
    CENTRE_ERROR_M,
    ROOM,
    SPOTS,
    WINDOW,
    locate_survey,
    make_spot_survey,
    make_walk_survey,
    map_takes,
)


def test_recalibrate_from_the_empty_room_restores_accuracy(spot_model):
    room = ROOM.next_day().next_day()
    test = make_spot_survey(room, seed=1, has_empty=False)
    stale = locate_survey(spot_model, test)
    fresh = locate_survey(spot_model.recalibrate(empty=room.record(duration_s=5)), test)
    assert stale.is_covered.mean() >= 0.75
    assert fresh.error_m.mean() < 0.7 * stale.error_m.mean()
    assert (fresh.status == "stale").mean() < (stale.status == "stale").mean()


def test_recalibrate_is_stable_over_a_hundred_days(spot_model):
    room, model = ROOM, spot_model
    for _ in range(100):
        room = room.next_day()
        model = model.recalibrate(empty=room.record(duration_s=3, rate_hz=25))
    test = make_spot_survey(room, seed=1, has_empty=False)
    rows = locate_survey(model, test)
    direct = spot_model.recalibrate(empty=room.record(duration_s=3, rate_hz=25))
    assert rows.error_m.mean() <= 1.05 * locate_survey(direct, test).error_m.mean() < 0.8 * CENTRE_ERROR_M
    assert rows.is_covered.mean() >= 0.75
    assert len(model.method.locator.radio_map) == len(spot_model.method.locator.radio_map)


UNUSABLE_EMPTY_TAKES = {
    "one packet": lambda: {
        name: capture.select(slice(1)) for name, capture in ROOM.record(duration_s=1).items()
    },
    "zeros": lambda: {
        name: replace(capture, csi=0 * capture.csi) for name, capture in ROOM.record(duration_s=5).items()
    },
    "frozen": lambda: {
        name: replace(capture, csi=capture.csi[:1].repeat(len(capture), axis=0))
        for name, capture in ROOM.record(duration_s=5).items()
    },
    "a walker": lambda: ROOM.record(walk([(1, 1), (5, 4), (1, 4)])),
}


@pytest.mark.parametrize("fault", UNUSABLE_EMPTY_TAKES)
def test_recalibrate_rejects_an_unusable_empty_take(spot_model, fault):
    with pytest.raises(csiloc.InputError):
        spot_model.recalibrate(empty=UNUSABLE_EMPTY_TAKES[fault]())


def test_recalibrate_rejects_an_empty_room_with_other_reflections(spot_model):
    echo = 1 + 0.5 * np.exp(2j * np.pi * np.arange(30) / 7, dtype=np.complex64)
    captures = {
        name: replace(capture, csi=capture.csi * echo) for name, capture in ROOM.record(duration_s=5).items()
    }
    with pytest.raises(csiloc.InputError, match="another room"):
        spot_model.recalibrate(empty=captures)


def test_radius_holds_after_recalibrating_from_a_similar_room(spot_model, revisit_survey):
    model = spot_model.recalibrate(empty=example_room((8, 6), seed=5).record(duration_s=5))
    assert locate_survey(model, revisit_survey).dropna(subset="x").is_covered.mean() >= 0.75


def test_recalibrate_from_the_empty_room_helps_where_an_antenna_has_faded(spot_model):
    room = ROOM
    for _ in range(5):
        room = room.next_day()
    survey = make_spot_survey(room, seed=1)
    rows = locate_survey(spot_model.recalibrate(empty=room.record(duration_s=5)), survey)
    assert rows.error_m.mean() < 0.9 * locate_survey(spot_model, survey).error_m.mean()
    assert rows.is_covered.mean() >= 0.85


def test_recalibrate_rejects_mirrored_positions(spot_model, revisit_survey):
    mirrored = map_takes(
        revisit_survey,
        lambda take: replace(take, people_m=((round(6 - take.people_m[0][0], 1), take.people_m[0][1]),)),
    )
    with pytest.raises(csiloc.InputError, match="match the survey at another position"):
        spot_model.recalibrate(mirrored)


def test_recalibrate_rejects_mirrored_walks(walk_model, new_walk_survey):
    mirrored = map_takes(
        new_walk_survey, lambda take: replace(take, track=replace(take.track, xy_m=(6, 5) - take.track.xy_m))
    )
    for takes in (mirrored.takes, mirrored.takes[:1]):
        with pytest.raises(csiloc.InputError, match="check their labels"):
            walk_model.recalibrate(replace(mirrored, takes=takes))


def test_recalibrate_rejects_shuffled_labels():
    train, fresh = (
        make_spot_survey(ROOM, SPOTS[::3], is_named=True, has_empty=False, seed=seed) for seed in (0, 1)
    )
    labels = np.roll([take.label for take in fresh.takes], 1).tolist()
    shuffled = replace(
        fresh,
        takes=tuple(replace(take, label=label) for take, label in zip(fresh.takes, labels, strict=True)),
    )
    with pytest.raises(csiloc.InputError, match="check their labels"):
        csiloc.fit(train, window=WINDOW).recalibrate(shuffled)


@pytest.mark.parametrize("first_count", [0, 3])
def test_recalibrate_with_new_spots_is_as_good_as_fitting_all(spot_model, first_count):
    model = csiloc.fit(make_spot_survey(ROOM, SPOTS[:first_count]), window=WINDOW)
    model = model.recalibrate(make_spot_survey(ROOM, SPOTS[first_count:], has_empty=False))
    test = make_spot_survey(ROOM, [(x + 0.1, y + 0.1) for x, y in SPOTS], seed=1, has_empty=False)
    assert (
        locate_survey(model, test).error_m.mean()
        <= 1.1 * locate_survey(spot_model, test).error_m.mean() + 0.02
    )


def test_recalibrate_with_a_full_resurvey_learns_the_changed_room(spot_model):
    room = ROOM.next_day(moved=1, shift_m=1)
    model = spot_model.recalibrate(make_spot_survey(room, seed=2, has_empty=False))
    assert locate_survey(model, make_spot_survey(room, seed=1, has_empty=False)).error_m.mean() < 0.3


def test_recalibrate_leaves_out_revisits_of_a_few_spots(spot_model):
    assert spot_model.recalibrate(make_spot_survey(ROOM.next_day(), SPOTS[:2], has_empty=False)) is spot_model


def test_recalibrate_ignores_unlabelled_takes_from_one_position(spot_model, walk_model):
    assert spot_model.recalibrate(ROOM.record(stand(*SPOTS[3]), duration_s=20, seed=1)) is spot_model
    assert walk_model.recalibrate(CARRIED_ROOM.record(stand(*SPOTS[3]), duration_s=20, seed=1)) is walk_model


def test_recalibrate_learns_from_unlabelled_walks_without_harm(walk_model, new_walk_survey):
    model = walk_model.recalibrate(
        map_takes(make_walk_survey(CARRIED_ROOM, [20, 21]), lambda take: take.drop_ground_truth())
    )
    assert model.method.locator.radio_map.is_pseudo_labelled.any()
    before, after = (locate_survey(one, new_walk_survey) for one in (walk_model, model))
    assert after.error_m.mean() < 1.15 * before.error_m.mean()
    assert after.is_covered.mean() >= 0.8
