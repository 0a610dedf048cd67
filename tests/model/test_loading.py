"""One pass over a survey gives the training set of two."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from csiloc.core.errors import InputError
from csiloc.core.links import Window
from csiloc.formats.manifest import read_manifest
from csiloc.model import loading
from csiloc.model.loading import load_training_set
from csiloc.signal.amplitude import compute_mean_amplitudes
from tests.formats import writers
from tests.methods.auto.helpers import ROOM, SPOTS, make_spot_survey


def change_first_take(change_captures):
    survey = make_spot_survey(ROOM, SPOTS[:3], has_empty=False)
    first, *others = survey.takes
    return replace(survey, takes=(replace(first, captures=change_captures(first.captures)), *others))


def map_values(function):
    return lambda captures: {name: function(capture) for name, capture in captures.items()}


@pytest.mark.parametrize(
    "change_captures",
    [
        dict,
        lambda captures: {"rx2": captures["rx2"]},
        map_values(lambda capture: replace(capture, time_s=None)),
        map_values(lambda capture: replace(capture, csi=np.abs(capture.csi))),
        map_values(lambda capture: replace(capture, csi=capture.csi.repeat(2, axis=2))),
    ],
    ids=["alike", "missing links", "no clock", "amplitudes", "more streams"],
)
def test_single_pass_matches_two_passes(change_captures, caplog):
    survey = change_first_take(change_captures)
    expected, actual = (
        load_training_set(survey, compute_mean_amplitudes, single_pass=flag) for flag in (False, True)
    )
    assert (actual.link_config, actual.window) == (expected.link_config, expected.window)
    for actual_take, expected_take in zip(actual.recordings, expected.recordings, strict=True):
        np.testing.assert_array_equal(actual_take.time_s, expected_take.time_s)
        np.testing.assert_array_equal(actual_take.features, expected_take.features)
    assert not caplog.records


def test_single_pass_reports_an_unusable_take():
    survey = change_first_take(map_values(lambda capture: replace(capture, csi=0 * capture.csi)))
    with pytest.raises(InputError, match="no usable signal"):
        load_training_set(survey, compute_mean_amplitudes, single_pass=True)


def test_single_pass_reads_each_file_once_without_a_cache(tmp_path, monkeypatch):
    paths = [tmp_path / f"{position}.dat" for position in range(3)]
    for position, path in enumerate(paths):
        path.write_bytes(writers.make_channel_log("intel", position, 30))
    read_paths = []
    read = loading.read
    monkeypatch.setattr(loading, "CACHE_BYTES", 0)
    monkeypatch.setattr(
        loading, "read", lambda path, **options: read_paths.append(path) or read(path, **options)
    )
    survey = read_manifest(pd.DataFrame({"file": paths}))
    load_training_set(survey, compute_mean_amplitudes, Window(10), single_pass=True)
    assert read_paths == paths
