import json
import subprocess
import sys

import matplotlib.image
import numpy as np
import pytest

import csiloc
from tests.formats import writers


@pytest.fixture
def log(tmp_path):
    (path := tmp_path / "hall.dat").write_bytes(writers.encode_log("intel", 30)[:-10])
    return path


def test_inspect_continues_after_invalid_file(cli, log):
    status, out, err = cli("inspect", log.with_name("gone.dat"), log, "--json")
    facts = json.loads(out)
    assert (status, facts["file"], facts["format"], facts["packets"]) == (2, str(log), "intel5300", 29)
    assert "gone.dat" in err


def test_inspect_prints_diagnostics_and_plots(cli, log, tmp_path):
    np.save(tmp_path / "blank.npy", np.zeros((1, 2, 8)))
    status, out, _ = cli("inspect", log, tmp_path / "blank.npy", "--plot", tmp_path / "plot.png")
    assert status == 0
    assert all(words in out for words in ("100.0 a second", "1 cut short", "3x2x30 (28)", "no clock"))
    assert matplotlib.image.imread(tmp_path / "plot.png").std() > 0.1


def test_inspect_imports_nothing_heavy(log):
    code = f"import sys, csiloc.cli; csiloc.cli.main(['inspect', {str(log)!r}]); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"scipy", "pandas", "matplotlib", "sklearn", "rich", "numpy.ma"} & set(modules.split())


@pytest.mark.parametrize("raw", [False, True])
def test_convert_writes_arrays_and_reports_skipped_records(cli, log, tmp_path, raw):
    status, _, err = cli("convert", log, tmp_path / "out.npz", *["--raw"] * raw)
    assert (status, err) == (0, f"{log}: skipped 1 cut short\n")
    with np.load(tmp_path / "out.npz") as arrays:
        assert arrays["csi"].dtype == np.complex64
        for name in ("csi", "subcarriers", "time_s", "rssi_dbm"):
            np.testing.assert_array_equal(arrays[name], getattr(csiloc.read(log, raw=raw), name))


@pytest.mark.parametrize(
    "data", [writers.encode_log("nexmon", 3), b"5,2,3,4\n1,2,3,5\n"], ids=["nexmon", "amplitudes"]
)
def test_convert_round_trips(cli, tmp_path, data):
    (tmp_path / "in").write_bytes(data)
    cli("convert", tmp_path / "in", tmp_path / "out.npz")
    before, after = csiloc.read(tmp_path / "in"), csiloc.read(tmp_path / "out.npz")
    for name in ("csi", "subcarriers", "time_s", "rssi_dbm", "transmitters", "carrier_hz", "has_phase"):
        np.testing.assert_array_equal(getattr(after, name), getattr(before, name), strict=True)


def test_commands_never_overwrite_capture(cli, log, tmp_path):
    before = log.read_bytes()
    (tmp_path / "link.npz").symlink_to(log)
    (tmp_path / "other.dat").write_bytes(before)
    for output in (log, tmp_path / "link.npz", tmp_path / "other.dat"):
        assert cli("convert", log, output)[0] == 2
        assert output.read_bytes() == before
    assert cli("inspect", log, "--plot", log)[0] == 2
    assert log.read_bytes() == before


def test_convert_leaves_no_output_on_failure(cli, tmp_path):
    (tmp_path / "empty.dat").touch()
    assert cli("convert", tmp_path / "empty.dat", tmp_path / "out.npz")[0] == 2
    assert [path.name for path in tmp_path.iterdir()] == ["empty.dat"]


@pytest.mark.parametrize("name", ["intel", "atheros", "nexmon", "esp32", "espectre", "feitcsi", "picoscenes"])
def test_fit_and_locate_accept_every_format(name, tmp_path):
    for x in range(3):
        (tmp_path / f"{x}.log").write_bytes(writers.make_channel_log(name, seed=x, packet_count=20))
    (tmp_path / "survey.csv").write_text("file,x,y\n" + "".join(f"{x}.log,{x},0\n" for x in range(3)))
    model = csiloc.fit(tmp_path / "survey.csv", method="knn", window=2)
    assert model.locate(tmp_path / "2.log").x.to_numpy() == pytest.approx(2, abs=0.1)
