"""The whole service, over HTTP."""

import csv
import datetime as dt
import errno
import io
import os
import socket
import subprocess
import sys
from itertools import islice, takewhile

import numpy as np
import pytest

import csiloc
from csiloc.core.fixes import COLUMNS, Fixes
from csiloc.formats.stream import check_names
from csiloc.live.home import Home
from csiloc.live.locator import Arrival, LiveLocator
from csiloc.live.room import MAX_READING_COUNT
from csiloc.live.service import RecalibrationSchedule
from csiloc.live.settings import read_settings
from csiloc.simulate import encode_intel_log, example_room, stand, walk
from tests.live.helpers import (
    LINKS,
    ROOM,
    SPOTS,
    WINDOW,
    ApiClient,
    build_intel_logs,
    fit_model,
    start_server,
    wait_until,
    write_settings,
)

FAST_RECALIBRATION = {"recalibrate_wait_s": 0, "recalibrate_s": 2}


def replay_take(directory, model, take):
    """The rows that a replay pushes, window by window, and those of `locate`."""
    files = {link: directory / f"{link}.dat" for link in take}
    for link, capture in take.items():
        files[link].write_bytes(encode_intel_log(capture))
    with start_server(
        directory, [f"{link}=replay:{path}" for link, path in files.items()], model, speed=20
    ) as client:
        windows = list(
            takewhile(lambda rows: rows[0]["label"] != "unavailable", client.iterate_windows(after=0))
        )
    expected = model.locate(files).astype(object)
    rows = expected.where(expected.notna(), None).to_dict("records")
    # Matrix products round differently for one window than for many, which can tip the fourth decimal.
    return windows, [pytest.approx(row, abs=1.5e-4) for row in rows]


@pytest.mark.parametrize(("method", "window"), [("knn", 25), ("auto", WINDOW)])
def test_replay_gives_the_rows_of_locate(tmp_path, method, window):
    take = ROOM.record(walk(SPOTS), rate_hz=100)
    time_s = take["rx2"].time_s
    take["rx2"] = take["rx2"].select((time_s < 2) | ((time_s > 6) & (time_s < 9)))  # a gap, and an early end
    windows, expected = replay_take(tmp_path, fit_model(method, window), take)
    assert len(expected) > 35
    assert [row for rows in windows for row in rows] == expected


def test_survey_free_model_replays_like_locate_and_runs_live(tmp_path):
    room = example_room()
    model, person = csiloc.fit(room.site), walk([(0.3, 4), (3, 3.5), (4.5, 1.5)])
    take = room.record(person, rate_hz=250)
    windows, expected = replay_take(tmp_path, model, take)
    assert [row for rows in windows for row in rows] == expected

    locator = LiveLocator(model, {link: link for link in take})
    results = []
    for tenth in range(50):
        for link, capture in take.items():
            if len(chunk := capture.select(capture.time_s // 0.1 == tenth)):
                for _, fixes in locator.locate_arrivals([Arrival(link, chunk, tenth / 10)], (), tenth / 10):
                    results += fixes.xy_m.tolist()
    assert len(results) >= 14
    assert np.linalg.norm(np.subtract(results[-1], (4.5, 1.5))) < 1.5


def test_two_people_share_one_window_event(tmp_path, monkeypatch):
    def locate_two_people(self, time_s, features):
        return Fixes.create(time_s.repeat(2), np.tile(SPOTS[:2], (len(time_s), 1)))

    monkeypatch.setattr(type(fit_model().method), "locate", locate_two_people)
    windows, expected = replay_take(tmp_path, fit_model(), ROOM.record(stand(*SPOTS[0]), stand(*SPOTS[1])))
    assert {len(rows) for rows in windows} == {2}
    assert [row for rows in windows for row in rows] == expected


def test_health_shows_silence_and_reboots_and_no_old_fix(tmp_path, fake_transmitter):
    fake_transmitter.sending.clear()
    with start_server(tmp_path, fake_transmitter.sources, fit_model()) as client:
        assert (client.get("/api/position").status_code, client.get_label()) == (503, "unavailable")
        fake_transmitter.set_scene(SPOTS[0])
        fake_transmitter.sending.update(LINKS)
        wait_until(lambda: client.is_near(SPOTS[0]) and client.get_health()["status"] == "ok")
        assert list(client.get("/api/position").json()[0]) == list(COLUMNS)

        fake_transmitter.sending.remove("rx1")
        wait_until(
            lambda: (
                client.get_link_states() == ["silent", "ok"] and client.get_health()["status"] == "degraded"
            )
        )
        fake_transmitter.clocks_us["rx1"] = 0
        fake_transmitter.set_scene(SPOTS[3])
        fake_transmitter.sending.add("rx1")
        wait_until(lambda: client.is_near(SPOTS[3], 0.01) and client.get_link_states() == ["ok", "ok"])

        fake_transmitter.set_scene(None)
        wait_until(lambda: client.get_label() == "empty")
        fake_transmitter.sending.clear()
        wait_until(lambda: client.get_label() != "empty")
        assert (client.get_label(), client.get_health()["zone"]) == ("unavailable", "unavailable")
        assert client.get("/api/health").status_code == 503


def test_service_survives_a_method_exception(tmp_path, fake_transmitter, monkeypatch):
    monkeypatch.setattr("csiloc.live.locator.FAILURE_BACKOFF_S", 0.5)
    with start_server(tmp_path, fake_transmitter.sources, fit_model()) as client:
        wait_until(lambda: client.get_label() == "empty")
        with monkeypatch.context() as broken:
            broken.setattr("csiloc.methods.knn.impute_missing", lambda *_: 1 / 0)
            wait_until(lambda: "ZeroDivisionError" in client.get_health()["problem"])
        wait_until(lambda: client.get_label() == "empty")


def test_stalled_client_blocks_nobody(tmp_path):
    for link, log in build_intel_logs(SPOTS[0]).items():
        (tmp_path / link).write_bytes(log * 30)
    sources = [f"{link}=replay:{tmp_path / link}" for link in LINKS]
    with (
        start_server(tmp_path, sources, fit_model(window="0.02s"), speed=400) as client,
        socket.socket() as stalled,
    ):
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        stalled.connect(("127.0.0.1", client.base_url.port))
        stalled.sendall(b"GET /api/events HTTP/1.1\r\nHost: localhost\r\n\r\n")
        wait_until(lambda: (client.get("/api/position").json()[0]["time_s"] or 0) > 119)
        kept = list(
            takewhile(lambda rows: rows[0]["label"] != "unavailable", client.iterate_windows(after=0))
        )
    assert (
        MAX_READING_COUNT / 2 < len(kept) <= MAX_READING_COUNT + 50
    )  # the last second's windows may come during the reading


def test_recalibration_declines_swaps_without_gap_persists_and_is_undone(tmp_path, fake_transmitter):
    with start_server(tmp_path, fake_transmitter.sources, fit_model(), **FAST_RECALIBRATION) as client:
        given = (tmp_path / "given.csiloc").read_bytes()
        fake_transmitter.set_scene(SPOTS[1])
        wait_until(lambda: client.is_near(SPOTS[1]))
        assert client.run_job("recalibrate") == ("failed", "declined: somebody seems to be in the room")
        assert not client.get_health()["model"]["can_undo"]
        assert client.run_job("undo")[0] == "failed"

        fake_transmitter.set_scene(None)
        wait_until(lambda: client.get_label() == "empty")
        windows = client.iterate_windows()
        times = [next(windows)[0]["time_s"]]
        assert client.run_job("recalibrate") == ("done", "recalibrated from the empty room")
        latest_s = client.get("/api/position").json()[0]["time_s"]
        times += [
            rows[0]["time_s"] for rows in takewhile(lambda rows: rows[0]["time_s"] < latest_s + 1, windows)
        ]
        assert np.allclose(np.diff(times), 0.25)

        fake_transmitter.set_scene(SPOTS[1])  # the user's word is taken, so this now counts as the empty room
        wait_until(lambda: client.is_near(SPOTS[1]))
        assert client.run_job("recalibrate-anyway")[0] == "done"
        wait_until(lambda: client.get_label() == "empty")
    with start_server(tmp_path, fake_transmitter.sources, fit_model(), **FAST_RECALIBRATION) as client:
        wait_until(lambda: client.get_label() == "empty")
        assert client.run_job("undo")[0] == client.run_job("undo")[0] == "done"
        assert client.get_health()["model"]["file"] == str(tmp_path / "given.csiloc")
        wait_until(lambda: client.is_near(SPOTS[1]))
    assert (tmp_path / "given.csiloc").read_bytes() == given


def test_schedule_starts_one_recalibration_a_day(tmp_path):
    home = Home(write_settings(tmp_path, ["rx1=-"], fit_model(), recalibrate_at=["03:30"]))
    schedule = RecalibrationSchedule(home)
    controller = home.get_controller("default")
    started = []
    for seconds in range(0, 2 * 86400, 20):
        now, number = dt.datetime(2030, 1, 1) + dt.timedelta(seconds=seconds), controller.jobs.progress.number
        schedule.start_due_jobs(now)
        if controller.jobs.progress.number > number:
            started.append(f"{now:%d %H:%M} {controller.jobs.progress.kind}")
            wait_until(lambda: not controller.jobs.progress.is_running)
    assert started == ["01 03:30 recalibrate", "02 03:30 recalibrate"]


def test_take_is_not_saved_when_cancelled_or_a_link_is_silent(tmp_path, fake_transmitter):
    with start_server(tmp_path, fake_transmitter.sources) as client:
        wait_until(lambda: client.get_link_states() == ["ok", "ok"])
        client.post("/api/takes", json={"label": "empty", "wait_s": 100})
        assert client.post("/api/fit").status_code == 409
        assert client.run_job("cancel") == ("failed", "cancelled; nothing was changed")
        fake_transmitter.sending.remove("rx2")
        phase, message = client.run_job("takes", label="empty", wait_s=0, seconds=100)
        assert phase == "failed" and "link rx2 is silent" in message
    assert not (tmp_path / "live-survey/captures").exists()


def test_full_disk_loses_only_the_current_step(tmp_path, fake_transmitter, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def read_files():
        return {
            path: path.read_bytes()
            for path in tmp_path.rglob("*")
            if path.is_file() and "state" not in path.name
        }

    take = {"label": "empty", "wait_s": 0, "seconds": 0.5}
    with start_server(tmp_path, fake_transmitter.sources, fit_model(), **FAST_RECALIBRATION) as client:
        wait_until(lambda: client.get_label() == "empty")
        assert client.run_job("takes", **take)[0] == "done"
        before = read_files()
        with monkeypatch.context() as disk:
            disk.setattr(os, "fsync", raise_disk_full)
            for phase, message in (client.run_job("takes", **take), client.run_job("recalibrate")):
                assert phase == "failed" and "No space left" in message
            assert client.put("/api/plan", json={"bounds_m": [0, 0, 1, 1]}).status_code == 507
            assert client.get_label() == "empty"
        assert read_files() == before
        assert client.run_job("takes", **take)[0] == "done"


KILLED_AT_STEP = """
import os, signal, sys
from pathlib import Path
import csiloc
from csiloc.core.site import Site
from csiloc.core.survey import Take, Track
from csiloc.live.survey_directory import Plan, SurveyDirectory
from csiloc.live.model_store import ModelStore
import numpy as np

root = Path(sys.argv[1])
model, capture = csiloc.load(root / "given.csiloc"), csiloc.read(root / "rx1.dat")
for last in range(1000):
    if not (child := os.fork()):
        path, steps = root / f"survey{last}", iter(range(1000))
        def die(event, arguments):
            if event in ("open", "os.rename", "os.remove", "os.mkdir") and str(path) in str(arguments[0]):
                if next(steps) == last:
                    os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(die)
        directory, models = SurveyDirectory(path, ["rx1"], Site()), ModelStore(path, root / "given.csiloc")
        directory.add_take(Take("", {}, label="empty"), {"rx1": capture})
        directory.save_plan(Plan(Site(bounds_m=(0, 0, 6, 5)), (), None))
        directory.add_take(Take("", {}, track=Track(np.eye(2))), {"rx1": capture})
        models.push_model(model), models.push_model(model), models.pop_model()
        os._exit(0)
    if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) != -signal.SIGKILL:
        break
"""


def test_survey_and_model_open_after_sigkill_at_every_step(tmp_path):
    fit_model().save(tmp_path / "given.csiloc")
    (tmp_path / "rx1.dat").write_bytes(build_intel_logs()["rx1"])
    subprocess.run([sys.executable, "-c", KILLED_AT_STEP, tmp_path], check=True)
    results = set()
    for directory in tmp_path.glob("survey*"):
        flags = {
            "sources": ["rx1=-", "rx2=follow:none"],
            "folder": directory,
            "model": tmp_path / "given.csiloc",
        }
        room = Home(read_settings(None, flags)).default_room
        takes = room.survey.read_takes()
        assert all(len(csiloc.read(take.captures["rx1"])) > 300 for take in takes)
        assert room.locator.model.method_name == "knn"
        results.add((len(takes), room.models.path.name))
    assert results == {(n, "given.csiloc") for n in range(3)} | {(2, "000001.csiloc"), (2, "000002.csiloc")}


def test_serve_reads_a_pipe_like_locate_and_stops_cleanly(tmp_path, cli):
    (tmp_path / "walk.dat").write_bytes(log := build_intel_logs(SPOTS[2])["rx1"])
    (tmp_path / "m.csv").write_text("file,x,y\nwalk.dat,1,2\n")
    assert cli("fit", tmp_path / "m.csv", "-o", tmp_path / "m.csiloc", "--method", "knn")[0] == 0
    expected = list(
        csv.DictReader(io.StringIO(cli("locate", tmp_path / "m.csiloc", tmp_path / "walk.dat")[1]))
    )
    (tmp_path / "serve.toml").write_text('model = "m.csiloc"\nsources = ["-"]\nport = 1')
    arguments = [sys.executable, "-m", "csiloc", "serve", "--config", tmp_path / "serve.toml", "--port", "0"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            address = process.stderr.readline().decode().split()[-1]
            assert address.startswith("http://127.0.0.1:")
            process.stdin.write(log)
            process.stdin.close()
            with ApiClient(address) as client:
                windows = client.iterate_windows(after=0)
                assert [str(rows[0]["time_s"]) for rows in islice(windows, 3)] == [
                    r["time_s"] for r in expected
                ]
                process.terminate()
                assert process.wait() == 0
        finally:
            process.kill()
        assert b"Traceback" not in process.stderr.read()


@pytest.mark.parametrize(
    ("toml", "arguments", "cause"),
    [
        ("", [], "give a source"),
        ("prot = 1", [], "serve.toml: prot: there is no such setting"),
        ("port = ", [], "serve.toml: Invalid value"),
        ('sources = "-"', [], "sources: write it as a list"),
        ('method = "best"', [], "there is no method 'best'"),
        ("[mqtt]\nname = 'a/#'", [], "mqtt.name"),
        ("", ["--source", "-", "--recalibrate-at", "25:00"], "--recalibrate-at: "),
        ("", ["--source", "-", "--mqtt", "http://me:hunter2@localhost"], "--mqtt: write it as mqtt://"),
        ("", ["--source", "-", "--format", "wav"], "no format called 'wav'"),
        ("", ["--source", "replay:none.dat"], "none.dat: No such file"),
        ("", ["--source", "espectre:"], "espectre:HOST"),
        ("", ["--source", "udp:5005"], "--source: "),
        ("", ["none.csiloc", "--source", "-"], "none.csiloc"),
    ],
)
def test_serve_reports_bad_settings_in_one_line(cli, tmp_path, toml, arguments, cause):
    (tmp_path / "serve.toml").write_text(toml)
    status, _, message = cli("serve", "--config", tmp_path / "serve.toml", *arguments)
    assert (status, message.count("\n")) == (2, 1)
    assert cause in message and "hunter2" not in message


def test_serve_names_the_missing_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastapi", None)
    status, _, message = cli("serve", "--source", "-")
    assert status == 2 and "pip install 'csiloc[live]'" in message


def test_documented_settings_match_the_defaults(tmp_path, request):
    text = (request.config.rootpath / "docs/live.md").read_text().split("```toml\n")[1].split("```")[0]
    (plain := tmp_path / "plain.toml").write_text('sources = ["udp:0.0.0.0:5005"]')
    (shown := tmp_path / "shown.toml").write_text(text)
    assert read_settings(shown, {}) == read_settings(plain, {})
    shown.write_text(text.replace("\n# ", "\n"))
    settings = read_settings(shown, {})
    check_names(settings.format, settings.chip)
    assert settings.mqtt.ca_file == tmp_path / "ca.pem"
