import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csiloc import Capture, InputError
from csiloc.core.links import Window
from csiloc.model.link_inference import infer_link_configuration
from csiloc.signal.windows import Packets, Windower


def make_capture(time_s, transmitters=None):
    """Each packet's value is its time plus 1."""
    time_s = np.asarray(time_s, float)
    return Capture(
        (1 + time_s).astype("f4").reshape(-1, 1, 1, 1), np.arange(1), time_s, transmitters=transmitters
    )


def cut_windows(captures, size, pieces=()):
    """Each window's time and its packets' values by link, with the captures fed in `pieces` first."""
    windower, fed, runs = (
        Windower(infer_link_configuration([captures]), Window.parse(size)),
        dict.fromkeys(captures, 0),
        [],
    )
    for name, count in [*pieces, *((name, 10**6) for name in captures)]:
        windower.feed(name, captures[name].select(slice(fed[name], fed[name] + count)))
        fed[name] += count
        runs.append(windower.pop_complete())
    return [
        (time_s, [np.split(link.csi.ravel() - 1, link.edges[1:-1])[i].tolist() for link in run.links])
        for run in [*runs, windower.finish()]
        if run
        for i, time_s in enumerate(run.time_s)
    ]


@given(
    seed=st.integers(0, 99),
    size=st.sampled_from(["1", "7", "0.1s", "0.5s"]),
    pieces=st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 20)), max_size=30),
)
def test_windower_is_independent_of_chunking(seed, size, pieces):
    rng = np.random.default_rng(seed)
    captures = {
        name: make_capture(rng.exponential(0.04, 80).cumsum().round(2), rng.integers(1, 3, 80))
        for name in "ab"
    }
    assert cut_windows(captures, size, pieces) == cut_windows(captures, size)


def test_windower_aligns_links_by_time():
    windows = cut_windows({"a": make_capture(range(9)), "b": make_capture([0, 1, 7, 8])}, "3")
    assert windows == [(1, [[0, 1, 2], [0, 1]]), (4, [[3, 4, 5], []]), (7, [[6, 7, 8], [7, 8]])]


def test_windower_emits_no_windows_in_gap():
    assert [time_s for time_s, _ in cut_windows({"": make_capture([0, 0.5, 1e6, 1e6 + 1])}, "1s")] == [
        0.5,
        1e6 + 0.5,
    ]


def test_windower_emits_one_window_for_short_take():
    assert cut_windows({"": make_capture([0, 1, 2])}, "25") == [(1, [[0, 1, 2]])]


def test_windower_drops_irregular_transmitter():
    senders = np.r_[np.tile([5, 6], 20), 9]
    assert cut_windows({"": make_capture(range(41), senders)}, "20") == [
        (19, [list(range(0, 40, 2)), list(range(1, 38, 2))])
    ]


@pytest.mark.parametrize("text", ["", "0", "-3", "2.5", "nans", "infs", "fast"])
def test_window_parse_rejects_invalid_size(text):
    with pytest.raises(InputError, match="not a size"):
        Window.parse(text)


@pytest.mark.parametrize("counts", [[3, 3, 3], [0, 0], [1, 0, 40, 2, 3, 0, 7, 5, 0]])
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_packets_mean_averages_the_finite_values_of_each_window(counts, dtype):
    edges = np.r_[0, np.cumsum(counts)]
    rng = np.random.default_rng(0)
    values = rng.normal(size=(edges[-1], 8)).astype(np.float32).view(dtype)
    values[rng.random(values.shape) < 0.2] = np.nan
    packets = Packets(values, np.zeros(len(values)), np.zeros(len(values)), edges)
    with np.errstate(invalid="ignore"):
        expected = [np.nansum(own, 0) / np.isfinite(own).sum(0) for own in np.split(values, edges[1:-1])]
    np.testing.assert_allclose(packets.mean(values), expected, atol=1e-5)
