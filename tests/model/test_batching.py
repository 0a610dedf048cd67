"""Takes that share a batch get the rows that each would get alone."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest

import csiloc
from csiloc.core.fixes import Fixes
from csiloc.core.survey import Survey, Take
from csiloc.methods.base import Method
from csiloc.model import batching
from csiloc.signal.amplitude import compute_mean_amplitudes
from csiloc.simulate import stand, walk
from tests.methods.auto.helpers import ROOM, WINDOW, make_spot_survey


@pytest.fixture(scope="module", params=["auto", "knn"])
def model(request):
    return csiloc.fit(make_spot_survey(ROOM), method=request.param, window=WINDOW)


def zero_packets(captures, packets):
    zeroed = {}
    for name, capture in captures.items():
        csi = capture.csi.copy()
        csi[packets] = 0
        zeroed[name] = replace(capture, csi=csi)
    return zeroed


@pytest.fixture(scope="module")
def takes():
    walking = ROOM.record(walk([(1, 1), (5, 4)]), seed=1)
    captures = {
        "standing": ROOM.record(stand(2.1, 3.0), duration_s=3, seed=1),
        "silent": zero_packets(walking, slice(None)),
        "empty": ROOM.record(duration_s=4, seed=1),
        "two people": ROOM.record(stand(1.2, 1.0), stand(4.8, 4.0), duration_s=4, seed=1),
        "walking": walking,
        "interrupted": zero_packets(walking, slice(40, 160)),
    }
    return tuple(Take(name, own) for name, own in captures.items())


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("batch_windows", [16, 256])
def test_locate_gives_each_take_its_own_rows(model, takes, smooth, batch_windows, monkeypatch):
    expected = pd.concat([model.locate(Survey((take,)), smooth=smooth) for take in takes], ignore_index=True)
    assert {"empty", "occupied", "unavailable"} <= set(expected.label)
    monkeypatch.setattr(batching, "MAX_BATCH_WINDOWS", batch_windows)
    pd.testing.assert_frame_equal(model.locate(Survey(takes), smooth=smooth), expected, atol=2e-3)


def test_locate_raises_the_error_of_a_prefetched_take(model, takes, tmp_path, monkeypatch):
    monkeypatch.setattr(batching, "MAX_BATCH_WINDOWS", 4)
    missing = Take("missing", dict.fromkeys(takes[0].captures, tmp_path / "missing.dat"))
    with pytest.raises(csiloc.InputError, match=r"missing\.dat"):
        model.locate(Survey((*takes, missing)))


@dataclass(frozen=True, eq=False)
class WindowCount(Method):
    """Gives the number of windows in a call of `locate` as the position."""

    extract_features = staticmethod(compute_mean_amplitudes)

    @classmethod
    def fit(cls, training, options):
        return cls()

    def locate(self, time_s, features):
        return Fixes.create(time_s, len(time_s))


def test_method_without_batch_bytes_sees_one_take_at_a_time(takes):
    model = csiloc.fit(make_spot_survey(ROOM), method=WindowCount, window=WINDOW)
    rows = model.locate(Survey((takes[0], takes[2])))
    np.testing.assert_array_equal(rows.x, rows.groupby("take").x.transform("size"))
