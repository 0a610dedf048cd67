import re

import pytest
from matplotlib.image import imread

import csiloc
from csiloc.demo.scenario import OUTPUT_NAMES, PLOT_NAMES


def test_demo_runs_every_step_in_a_new_directory(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "csiloc-demo").mkdir()
    status, out, messages = cli("demo")
    day1_m, stale_m, recalibrated_m = map(
        float, re.findall(r"Simulated result. auto: mean error ([\d.]+) m", out)
    )
    assert (status, messages) == (0, "")
    assert "of rows stale" in out
    assert max(day1_m, recalibrated_m) < 0.8 * stale_m
    directory = tmp_path / "csiloc-demo-2"
    assert {path.name for path in directory.iterdir()} == set(OUTPUT_NAMES)
    assert all(imread(directory / name).std() > 0.03 for name in PLOT_NAMES)
    assert csiloc.load(directory / "day2.csiloc").site.simulated
    assert not list((tmp_path / "csiloc-demo").iterdir())


@pytest.mark.parametrize("name", ["story.png", "survey"])
def test_demo_refuses_to_replace_a_file(cli, tmp_path, name):
    (tmp_path / name).write_text("mine")
    for directory in (tmp_path, tmp_path / name):
        status, _, message = cli("demo", "-o", directory)
        assert (status, name in message) == (2, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
