"""The radius, probability and status hold where the room, the rig or the position is not the surveyed one."""

import re
from dataclasses import replace

import numpy as np
import pytest

import csiloc
from csiloc.core.survey import Take
from csiloc.formats.manifest import read_manifest
from csiloc.methods.auto.calibration import fit_estimator
from csiloc.methods.auto.method import list_candidates
from csiloc.methods.auto.remoteness import RemotenessModel
from csiloc.simulate import example_room, stand
from tests.methods.auto.helpers import (
    CARRIED_ROOM,
    ROOM,
    SPOTS,
    WALL_SPOTS,
    WINDOW,
    locate_survey,
    make_spot_survey,
    make_walk_survey,
    map_captures,
    map_takes,
    swap_links,
)


def replace_with_noise(capture):
    noise = np.random.default_rng(len(capture)).standard_normal((*capture.csi.shape, 2), np.float32)
    return replace(capture, csi=noise.view(np.complex64)[..., 0] * np.abs(capture.csi).mean())


@pytest.mark.parametrize("fault", ["another room", "swapped links", "noise"])
def test_carried_model_is_stale_and_covers_the_truth(walk_model, new_walk_survey, fault):
    survey = {
        "another room": lambda: make_walk_survey(example_room((9, 7), carried=True, seed=5), [10]),
        "swapped links": lambda: swap_links(new_walk_survey),
        "noise": lambda: map_captures(new_walk_survey, replace_with_noise),
    }[fault]()
    rows = locate_survey(walk_model, survey)
    assert (rows.status == "stale").mean() >= 0.8
    assert rows.is_covered.mean() >= 0.75


def test_takes_from_another_room_are_stale_among_good_ones(spot_model, revisit_survey):
    foreign = make_spot_survey(example_room(seed=5), has_empty=False)
    foreign = map_takes(foreign, lambda take: replace(take, name=f"foreign {take.name}"))
    rows = locate_survey(spot_model, replace(foreign, takes=revisit_survey.takes + foreign.takes))
    is_foreign = rows["take"].str.startswith("foreign")
    assert (rows.status[is_foreign] == "stale").mean() >= 0.8
    assert (rows.status[~is_foreign] == "stale").mean() <= 0.05
    assert rows.is_covered[is_foreign].mean() >= 0.75


def test_radius_covers_the_room_for_a_signal_far_from_the_survey(spot_model):
    rows = locate_survey(spot_model, make_spot_survey(example_room((9, 7), seed=20), has_empty=False))
    assert rows.dropna(subset="x").is_covered.mean() >= 0.9


def test_tracker_names_swapped_links(walk_model, new_walk_survey, caplog):
    walk_model.locate(swap_links(new_walk_survey))
    assert "rx1 and rx2 appear to be swapped" in caplog.text


def test_tracker_blames_no_links_in_another_room(walk_model, caplog):
    walk_model.locate(make_walk_survey(example_room((9, 7), carried=True, seed=5), [10]))
    assert "swapped" not in caplog.text


def test_radius_holds_between_the_surveyed_spots(spot_model):
    spots = [(x + 0.45, y + 0.5) for x, y in SPOTS if x < 4.5 and y < 3.5]
    rows = locate_survey(spot_model, make_spot_survey(ROOM, spots, has_empty=False, seed=1))
    assert rows.dropna(subset="x").is_covered.mean() >= 0.75


@pytest.mark.parametrize(("seed", "receiver_count"), [(0, 3), (1, 3), (6, 2)])
def test_radius_holds_near_the_walls(seed, receiver_count):
    room = example_room(seed=seed, receivers=receiver_count)
    model = csiloc.fit(make_spot_survey(room), window=WINDOW)
    rows = locate_survey(model, make_spot_survey(room, WALL_SPOTS, has_empty=False, seed=1))
    assert rows.dropna(subset="x").is_covered.mean() >= 0.75


def test_remoteness_is_high_only_for_residuals_weaker_than_most_surveyed_ones():
    amplitudes = np.geomspace(1, 10, 100)[:, None]
    model = RemotenessModel({"residual-mean/0": amplitudes, "residual-mean/1": 2 * amplitudes})
    features = {
        "residual-mean/0": np.array([[0.5], [5], [0.1], [np.nan]]),
        "residual-mean/1": np.array([[1], [10], [np.nan], [np.nan]]),
    }
    np.testing.assert_array_equal(model.compute_remoteness(features, np.full(4, 0.9)), [1, 0, 1, 0])


def test_radius_holds_for_a_carried_transmitter_near_the_walls(walk_model):
    rows = locate_survey(walk_model, make_spot_survey(CARRIED_ROOM, WALL_SPOTS, has_empty=False))
    assert rows.is_covered.mean() >= 0.85


def test_report_covers_the_error_on_later_days_after_a_survey_of_one(shared_directory):
    model = csiloc.fit(shared_directory / "data/polyu/train-day03.csv", window=10)
    expected, margin = re.search(r"(\d+)% .*?give or take (\d+)%", model.method.format_fit_report()).groups()
    survey = read_manifest(shared_directory / "data/polyu/test-day03.csv")
    rows = model.locate(survey)
    is_wrong = rows.label != rows["take"].map({take.name: take.label for take in survey.takes})
    assert abs(100 * is_wrong.mean() - int(expected)) <= int(margin) < 25


def test_radius_scale_brings_held_out_coverage_to_nine_in_ten(spot_model):
    estimator, results = fit_estimator(list_candidates(), spot_model.method.locator.radio_map)
    ratios = np.concatenate([result.errors / result.fixes.radius_m for result in results])
    assert np.mean(ratios <= 1) < 0.85 <= np.mean(ratios <= estimator.radius_scale)


def test_probability_is_low_where_nothing_carries_over_to_the_next_visit():
    train, test = (
        make_spot_survey(example_room(carried=True, seed=seed), SPOTS[::3], is_named=True, has_empty=False)
        for seed in (0, 7)
    )
    assert csiloc.fit(train, window=WINDOW).locate(test).probability.max() < 0.9


def test_report_of_one_walk_has_a_margin_that_covers_new_walks(new_walk_survey):
    model = csiloc.fit(make_walk_survey(CARRIED_ROOM, [0], 10), window=WINDOW)
    error_m, margin_m = map(
        float, re.search(r"([\d.]+) m, give or take ([\d.]+\d)", model.method.format_fit_report()).groups()
    )
    assert margin_m >= error_m > 0
    assert locate_survey(model, new_walk_survey).error_m.mean() <= error_m + margin_m


def test_second_person_is_reported_only_for_two_people(spot_model, revisit_survey):
    pairs = [(SPOTS[index], SPOTS[index + 11]) for index in range(9)]
    takes = tuple(
        Take(str(pair), ROOM.record(*(stand(*spot) for spot in pair), duration_s=2, seed=1)) for pair in pairs
    )
    assert (
        spot_model.locate(replace(revisit_survey, takes=takes)).groupby(["take", "time_s"]).size() == 2
    ).mean() > 0.5
    assert spot_model.locate(revisit_survey).duplicated(["take", "time_s"]).mean() < 0.03


@pytest.mark.parametrize("directory", ["qiang-minilab", "qiang-meeting"])
def test_second_person_is_not_invented_in_real_rooms_without_a_site(shared_directory, directory):
    survey = read_manifest(shared_directory / "data" / directory / "train-fold0.csv")
    model = csiloc.fit(replace(survey, site=replace(survey.site, target=None)), window=25)
    assert (
        not model.locate(shared_directory / "data" / directory / "test-fold0.csv")
        .duplicated(["take", "time_s"])
        .any()
    )


def test_real_model_is_stale_in_another_room(shared_directory):
    model = csiloc.fit(shared_directory / "data/wsr-los/train-arcs.csv", window="0.25s")
    rows = locate_survey(model, read_manifest(shared_directory / "data/wsr-nlos/test-arcs.csv"))
    assert (rows.status == "stale").mean() >= 0.8
    assert rows.is_covered.mean() >= 0.75
