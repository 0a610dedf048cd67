from dataclasses import replace

import numpy as np
import pytest

import csiloc
from csiloc.core.survey import Survey
from csiloc.formats.manifest import read_manifest
from csiloc.simulate import example_room
from tests.methods.scenes import CENTRE_M, SPOTS, compute_error_m, compute_label_accuracy, make_survey

ROOM = example_room()
LATER = ROOM.next_day(moved=1)


@pytest.fixture(scope="module")
def model():
    return csiloc.fit(make_survey(ROOM), method="tdl", window=10)


@pytest.mark.parametrize("classifier", ["knn", "svm", "bayes"])
def test_saved_classifier_locates_the_reference_points(classifier, tmp_path):
    for named in (False, True):
        fitted = csiloc.fit(make_survey(ROOM, named=named), method="tdl", window=10, classifier=classifier)
        fitted.save(tmp_path / "model")
        saved, test = csiloc.load(tmp_path / "model"), make_survey(ROOM, named=named, seed=1)
        assert saved.locate(test).equals(fitted.locate(test))
        assert (
            compute_label_accuracy(saved, test) > 0.5
            if named
            else compute_error_m(saved, test) < 0.8 * CENTRE_M
        )


def test_recalibrate_aligns_the_new_empty_room_with_the_surveyed_one(model):
    def compute_discrepancy(tdl):
        amplitudes = np.hstack(
            [np.abs(c.csi).mean(axis=0).ravel() for c in LATER.record(duration_s=9).values()]
        )
        points, empty = tdl.database.fingerprints, tdl.database.label == "empty"
        distances = tdl.embed_rows(tdl.source.scaler.transform(amplitudes)) - points[empty].mean(axis=0)
        return np.linalg.norm(distances) / points.std()

    assert (
        compute_discrepancy(model.recalibrate(make_survey(LATER, [])).method)
        < compute_discrepancy(model.method) / 5
    )


def test_recalibrate_reduces_drift_error_in_the_traced_meeting_room(shared_directory):
    directory = shared_directory / "data/traced-meeting"
    stale, test = (
        csiloc.fit(directory / "train.csv", method="tdl", window=25),
        read_manifest(directory / "test-day3.csv"),
    )
    assert compute_error_m(stale.recalibrate(directory / "empty-day3.csv"), test) < 0.75 * compute_error_m(
        stale, test
    )


def test_recalibrate_starts_from_the_survey_each_time(model):
    calibration_set, test = make_survey(LATER, [*SPOTS[:2], (2.0, 2.0)]), make_survey(LATER, seed=1)
    twice = model.recalibrate(make_survey(LATER.next_day(), [])).recalibrate(calibration_set)
    assert twice.locate(test).equals(model.recalibrate(calibration_set).locate(test))


def test_recalibrate_ignores_takes_with_no_matching_reference_point(model):
    unlabelled = Survey(tuple(take.drop_ground_truth() for take in make_survey(LATER).takes))
    assert model.recalibrate(unlabelled) is model
    assert model.recalibrate(make_survey(LATER, [(2.0, 2.0)], empty=False)) is model


def test_fit_excludes_outlier_packets_from_the_database():
    survey = make_survey(
        replace(ROOM, card=replace(ROOM.card, outliers=0.04, gain_db=0, lost=0)), [], duration_s=5
    )
    points = csiloc.fit(survey, method="tdl", window=1).method.source.database.fingerprints
    assert len(points) == pytest.approx(500 * 0.96**3, abs=25)
    assert np.linalg.norm(points - points.mean(axis=0), axis=1).max() < 1


def test_fit_rejects_an_unknown_classifier():
    with pytest.raises(csiloc.InputError, match="knn, svm, bayes"):
        csiloc.fit(make_survey(ROOM, []), method="tdl", classifier="forest")


def test_projection_of_a_wide_input_keeps_the_accuracy(model, monkeypatch, tmp_path):
    monkeypatch.setattr("csiloc.methods.tdl.method.MAX_INPUT_WIDTH", 100)
    csiloc.fit(make_survey(ROOM), method="tdl", window=10).save(tmp_path / "model")
    projected = csiloc.load(tmp_path / "model")
    assert len(projected.method.network.weights[0]) < len(model.method.network.weights[0])
    test = make_survey(ROOM, seed=1)
    assert compute_error_m(projected, test) == pytest.approx(compute_error_m(model, test), abs=0.05)
