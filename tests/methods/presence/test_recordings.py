"""Presence on public recordings."""

import numpy as np
import pandas as pd
import pytest

import csiloc
from csiloc.core.survey import Survey
from csiloc.formats.manifest import read_manifest


def thin_capture(capture, rate_hz, phase=0.0):
    return capture.select(np.diff(np.floor(capture.time_s * rate_hz + phase), prepend=-1) > 0)


def read_takes(manifest):
    """Return the label and the capture of each take of a one-link `manifest`."""
    return [(take.label, csiloc.read(*take.captures.values())) for take in read_manifest(manifest).takes]


def compute_label_errors(model, takes):
    """Return the error rates of `model` on the empty and on the occupied `takes`, of (label, capture)."""
    errors = {"empty": [], "occupied": []}
    for label, capture in takes:
        errors[label].append(np.mean(model.locate(capture)["label"] != label))
    return np.mean(errors["empty"]), np.mean(errors["occupied"])


def compute_errors(rows, intervals):
    """Return the balanced error rates of occupancy and of motion."""
    state = np.full(len(rows), "", "U8")
    for interval in intervals.itertuples():
        state[rows["time_s"].between(interval.start_s, interval.end_s)] = interval.state
    is_empty = rows["label"] == "empty"
    is_moving = rows["motion"] >= 0.5
    occupancy_error = (1 - is_empty[state == "empty"].mean() + is_empty[state == "still"].mean()) / 2
    motion_error = (is_moving[state == "empty"].mean() + 1 - is_moving[state == "moving"].mean()) / 2
    return occupancy_error, motion_error


def test_thinning_visits_to_10_hz_adds_under_five_points(shared_directory):
    directory = shared_directory / "data/espectre"
    errors = []
    for index in range(1, 7):
        model = csiloc.fit(directory / f"train-visits{index}.csv", method="presence", window="1s")
        capture = csiloc.read(directory / f"captures/visits{index}.csv.gz")
        intervals = pd.read_csv(directory / f"states/visits{index}.csv")
        errors.append(
            [compute_errors(model.locate(one), intervals) for one in (capture, thin_capture(capture, 10))]
        )
    recorded, thinned = np.mean(errors, axis=0)
    assert (recorded < 0.02).all()
    assert (thinned - recorded < 0.05).all()


def test_thinning_still_person_to_10_hz_adds_under_five_points_over_phases(shared_directory):
    directory = shared_directory / "data/esp32-presence"
    errors = []
    for session in range(1, 6):
        model = csiloc.fit(directory / f"train-session{session}.csv", method="presence", window="2s")
        takes = read_takes(directory / f"test-session{session}.csv")
        thinned = [[(label, thin_capture(one, 10, phase / 5)) for label, one in takes] for phase in range(5)]
        errors.append([np.mean(compute_label_errors(model, variant)) for variant in (takes, *thinned)])
    recorded, *by_phase = np.mean(errors, axis=0)
    assert recorded < 0.1
    assert np.mean(by_phase) - recorded < 0.04


@pytest.mark.parametrize(("suffix", "max_false_occupied"), [("", 0.35), ("-both", 0.01)])
def test_classroom_with_people_behind_door_is_empty(shared_directory, suffix, max_false_occupied):
    directory = shared_directory / "data/c6-door"
    model = csiloc.fit(directory / f"train{suffix}.csv", method="presence", window="2s")
    false_occupied, missed = compute_label_errors(model, read_takes(directory / f"test{suffix}.csv"))
    assert false_occupied < max_false_occupied
    assert missed < 0.01


@pytest.mark.parametrize("session", [1, 2, 3, 4, 5])
def test_recalibration_on_still_person_does_no_lasting_harm(shared_directory, session):
    directory = shared_directory / "data/esp32-presence"
    model = csiloc.fit(directory / f"train-session{session}.csv", method="presence", window="2s")
    *people, empty = (capture for _, capture in read_takes(directory / f"test-session{session}.csv"))
    ((_, surveyed),) = read_takes(directory / f"train-session{session}.csv")
    person = people[-1]  # a sitter who shows no sway, in every session
    mistaken = model.recalibrate(empty=person)
    assert set(mistaken.locate(person)["label"]) == set(mistaken.locate(empty)["label"]) == {"empty"}
    corrected = mistaken.recalibrate(empty=surveyed)
    for capture in people:
        assert corrected.locate(capture)["label"].equals(model.locate(capture)["label"])


@pytest.mark.parametrize("session", range(1, 6))
def test_surveyed_empty_take_stays_empty_when_thinned(shared_directory, session):
    manifest = shared_directory / f"data/esp32-presence/train-session{session}.csv"
    model = csiloc.fit(manifest, method="presence", window="2s")
    (path,) = read_manifest(manifest).takes[0].captures.values()
    for rate_hz in (20, 10):
        assert set(model.locate(thin_capture(csiloc.read(path), rate_hz))["label"]) == {"empty"}


def test_empty_room_stays_empty_after_adding_occupied_takes(shared_directory):
    directory = shared_directory / "data/esp32-presence"
    is_empty = []
    for session in range(1, 6):
        train, test = (
            read_manifest(directory / f"{name}-session{session}.csv") for name in ("train", "test")
        )
        model = csiloc.fit(Survey(train.takes + test.takes[:3], train.site), method="presence", window="2s")
        is_empty.extend(model.locate(dict(test.takes[-1].captures))["label"] == "empty")
    assert np.mean(is_empty) >= 0.85


def test_classroom_is_empty_minutes_after_its_only_empty_take(shared_directory):
    directory = shared_directory / "data/c6-typing"
    model = csiloc.fit(directory / "train.csv", method="presence", window="2s")
    for take in read_manifest(directory / "test.csv").takes:
        rows = model.locate(dict(take.captures))
        assert set(rows.loc[rows["time_s"] > 25, "label"]) == {take.label}
