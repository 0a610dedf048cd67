"""`auto` on simulated rooms: accuracy, rigs, and observation models from outside the package."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Annotated

import numpy as np
import pandas as pd
import pytest

import csiloc
from csiloc.core.arrays import FloatArray
from csiloc.core.schema import Key
from csiloc.core.site import Site
from csiloc.core.survey import Survey, Take
from csiloc.observation.base import OBSERVATION_MODELS, ObservationModel, register_observation_model
from csiloc.signal.windows import Windower
from csiloc.simulate import stand
from tests.methods.auto.helpers import (
    CARRIED_ROOM,
    CENTRE_ERROR_M,
    ROOM,
    SPOTS,
    WINDOW,
    locate_survey,
    make_spot_survey,
    make_walk_survey,
    map_captures,
    map_takes,
)


def test_locate_finds_surveyed_spots_on_another_visit(spot_model, revisit_survey):
    rows = locate_survey(spot_model, revisit_survey)
    assert rows.error_m.mean() < 0.15
    assert rows.is_covered.mean() >= 0.9
    assert (rows.status == "stale").mean() <= 0.05


def test_locate_follows_a_carried_transmitter(walk_model, new_walk_survey):
    rows = locate_survey(walk_model, new_walk_survey)
    assert rows.error_m.mean() < 0.25
    assert 0.8 <= rows.is_covered.mean() < 1
    assert rows.radius_m.mean() < 3 * rows.error_m.mean()
    assert (rows.status == "stale").mean() <= 0.05


def test_transition_model_lowers_the_error_of_a_walk(walk_model, new_walk_survey):
    tracker_errors_m, memoryless_errors_m = [], []
    method = walk_model.method
    for take in new_walk_survey.takes:
        windower = Windower(walk_model.link_config, walk_model.window)
        for name, capture in take.captures.items():
            windower.feed(name, capture)
        windows = windower.finish()
        records = method.get_feature_extractor()(windows)
        true_m = take.interpolate_positions_m(windows.time_s)
        tracked = method.create_tracker().update(windows.time_s, records)
        separate = [
            method.create_tracker().update(windows.time_s[[row]], records[[row]])
            for row in range(len(records))
        ]
        tracker_errors_m.append(np.linalg.norm(tracked.xy_m - true_m, axis=1))
        memoryless_errors_m.append(
            np.linalg.norm(np.vstack([fixes.xy_m for fixes in separate]) - true_m, axis=1)
        )
    assert np.concatenate(tracker_errors_m).mean() < 0.9 * np.concatenate(memoryless_errors_m).mean()


def test_smoothing_lowers_the_error_of_a_walk(walk_model, new_walk_survey):
    causal, smoothed = (
        locate_survey(walk_model, new_walk_survey, smooth=smooth).error_m.mean() for smooth in (False, True)
    )
    assert smoothed < causal


def test_locate_continues_when_a_link_falls_silent(walk_model, new_walk_survey):
    def silence_link(take):
        return replace(take, captures={**take.captures, "rx3": take.captures["rx3"].select(slice(20))})

    rows = locate_survey(walk_model, map_takes(new_walk_survey, silence_link))
    assert rows.error_m.mean() < 0.5 * CENTRE_ERROR_M
    assert rows.is_covered.mean() >= 0.75


def test_locate_is_not_misled_by_captures_without_rssi(walk_model, new_walk_survey):
    rows = locate_survey(
        walk_model, map_captures(new_walk_survey, lambda capture: replace(capture, rssi_dbm=None))
    )
    assert rows.error_m.mean() < 0.4
    assert rows.is_covered.mean() >= 0.75


def test_locate_forgets_the_position_over_a_long_gap(spot_model):
    first, second = (ROOM.record(stand(*spot), duration_s=4, seed=2) for spot in (SPOTS[0], SPOTS[-1]))
    captures = {
        name: replace(
            capture,
            csi=np.concatenate([capture.csi, second[name].csi]),
            rssi_dbm=np.r_[capture.rssi_dbm, second[name].rssi_dbm],
            time_s=np.r_[capture.time_s, 300 + second[name].time_s],
        )
        for name, capture in first.items()
    }
    rows = spot_model.locate(captures).dropna(subset="x")
    assert np.linalg.norm(rows[rows.time_s > 300][["x", "y"]].to_numpy()[0] - SPOTS[-1]) < 0.3


def test_locate_reports_an_empty_room_without_a_position(spot_model):
    rows = spot_model.locate(ROOM.record(duration_s=4, seed=3))
    assert (rows.label == "empty").all()
    assert rows.x.isna().all()


def test_locate_names_spots_without_positions():
    train, test = (
        make_spot_survey(ROOM, SPOTS[::3], is_named=True, has_empty=False, seed=seed) for seed in (0, 1)
    )
    rows = csiloc.fit(train, window=WINDOW).locate(test)
    assert (rows.label == rows["take"]).mean() > 0.9
    assert rows.x.isna().all()


def test_posterior_covers_the_bounds_and_peaks_at_the_person(spot_model):
    posterior = spot_model.compute_posterior(ROOM.record(stand(*SPOTS[5]), duration_s=2, seed=4))
    np.testing.assert_allclose(posterior.probability.sum(axis=1), 1)
    np.testing.assert_allclose(
        [*posterior.xy_m.min(axis=0), *posterior.xy_m.max(axis=0)], (0, 0, 6, 5), atol=0.25
    )
    assert np.linalg.norm(posterior.xy_m[posterior.probability[-1].argmax()] - SPOTS[5]) < 0.3


CAPTURE_CHANGES = {
    "amplitudes without a clock": lambda c: replace(c, csi=abs(c.csi), time_s=None, rssi_dbm=None),
    "one antenna": lambda c: replace(c, csi=c.csi[:, :1]),
    "one subcarrier": lambda c: replace(c, csi=c.csi[..., :1], subcarriers=c.subcarriers[:1]),
    "a dead antenna": lambda c: replace(c, csi=c.csi * np.array([1, 0, 1], "f4")[:, None, None]),
    "a missing antenna": lambda c: replace(c, csi=c.csi * np.array([1, np.nan, 1], "f4")[:, None, None]),
    "a null subcarrier": lambda c: replace(c, csi=c.csi * (np.arange(30) != 7)),
    "a wide band": lambda c: replace(c, csi=c.csi[:, :1].repeat(8, axis=3), subcarriers=np.arange(-120, 120)),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("change", CAPTURE_CHANGES)
def test_fit_beats_the_centre_with_any_link_configuration(change):
    train, test = (
        map_captures(make_spot_survey(ROOM, SPOTS[::2], seed=seed, duration_s=1), CAPTURE_CHANGES[change])
        for seed in (0, 1)
    )
    assert locate_survey(csiloc.fit(train, window=10), test).error_m.mean() < 0.8 * CENTRE_ERROR_M


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("spot_count", "window"), [(1, 10), (2, 10), (4, 1), (4, 1000), (9, 2)])
def test_fit_locates_the_takes_of_the_smallest_surveys(spot_count, window):
    survey = replace(
        make_spot_survey(ROOM, SPOTS[::2][:spot_count], has_empty=False, duration_s=0.5), site=Site()
    )
    assert locate_survey(csiloc.fit(survey, window=window), survey).error_m.mean() < 0.5


@pytest.mark.filterwarnings("error")
def test_fit_accepts_a_mix_of_spots_labels_and_walks():
    named = make_spot_survey(ROOM, [(0.6, 4.4)], is_named=True, has_empty=False)
    spots = make_spot_survey(ROOM, SPOTS[::3])
    survey = replace(spots, takes=spots.takes + named.takes + make_walk_survey(ROOM, [0], 3).takes)
    model = csiloc.fit(survey, window=WINDOW)
    assert locate_survey(model, spots).error_m.mean() < 0.2
    rows = model.locate(named)
    assert (rows.label == "(0.6, 4.4)").all()
    assert rows.x.isna().all()


def test_fit_reports_an_unknown_target():
    survey = replace(make_spot_survey(ROOM, has_empty=False), site=Site())
    assert "target is unknown" in csiloc.fit(survey).method.format_fit_report()


def test_fit_infers_a_carried_transmitter():
    survey = make_spot_survey(CARRIED_ROOM, has_empty=False)
    inferred, declared = (
        csiloc.fit(replace(survey, site=Site(target=target)), window=WINDOW) for target in (None, "carried")
    )
    test = make_spot_survey(CARRIED_ROOM, [(x + 0.4, y) for x, y in SPOTS[:6]], has_empty=False)
    assert "carried radio" in inferred.method.format_fit_report()
    np.testing.assert_allclose(inferred.locate(test).x, declared.locate(test).x, atol=0.05)


def test_registered_observation_model_is_fitted_weighed_saved_and_loaded(tmp_path, monkeypatch):
    """All takes have the same channel. Only the packet interval, which no built-in model reads, encodes x."""

    @dataclass(frozen=True, eq=False)
    class TimingModel(ObservationModel):
        type_name = "packet-interval"
        line: Annotated[FloatArray, Key("line", "2")]

        @staticmethod
        def extract_features(windows):
            packets = windows.links[0]
            intervals_s = [
                np.median(np.diff(packets.time_s[start:stop])) for start, stop in pairwise(packets.edges)
            ]
            return {"interval_s": np.array(intervals_s)}

        @classmethod
        def fit(cls, radio_map, states):
            return cls(np.polyfit(radio_map.features["interval_s"], radio_map.xy_m[:, 0], 1))

        def compute_log_likelihood(self, features, states):
            return (
                -((np.polyval(self.line, features["interval_s"])[:, None] - states.cell_xy_m[:, 0]) ** 2)
                / 0.02
            )

    def make_survey(seed):
        takes = []
        for index, spot in enumerate(SPOTS):
            capture = CARRIED_ROOM.record(stand(3, 2.5), duration_s=1, seed=100 * seed + index)["rx1"]
            time_s = np.arange(len(capture)) * 0.01 * spot[0]
            takes.append(Take(str(spot), {"rx1": replace(capture, time_s=time_s)}, people_m=(spot,)))
        return Survey(tuple(takes), Site(target="carried"))

    monkeypatch.setitem(OBSERVATION_MODELS, TimingModel.type_name, TimingModel)  # removed after the test
    register_observation_model(TimingModel)
    model = csiloc.fit(make_survey(0), window=20)
    assert "packet-interval" in model.method.format_fit_report()
    model.save(tmp_path / "toy.csiloc")
    rows = csiloc.load(tmp_path / "toy.csiloc").locate(test := make_survey(1))
    pd.testing.assert_frame_equal(rows, model.locate(test))
    assert np.mean(np.abs(rows.x - [float(name[1:4]) for name in rows["take"]])) < 0.3
