"""A room's health and learnt state, on a simulated clock."""

from dataclasses import replace

import numpy as np
import pytest

from csiloc.core.fixes import Fixes
from csiloc.core.posterior import Posterior
from csiloc.live.home import Home
from csiloc.live.readers import Datagram
from csiloc.live.status import build_home_status
from csiloc.methods.base import MemorylessTracker
from csiloc.web.views import build_heat_map
from tests.live.helpers import SPOTS, FakeBoards, fit_board_model, write_settings


class SimulatedService:
    """A home that receives `boards` with no socket or thread."""

    def __init__(self, directory, boards, model=None):
        (directory / "live-survey").mkdir(exist_ok=True)
        self.boards = boards
        self.home = Home(write_settings(directory, [boards.source], model))
        self.room = self.home.default_room
        self._index = 0
        self.now_s = 0.0

    def advance_time(self, duration_s):
        """Return the room's status after `duration_s` more."""
        rate_hz = self.boards.rate_hz
        for _ in range(duration_s * rate_hz):
            self._index += 1
            self.now_s = self._index / rate_hz
            payloads = [
                self.boards.build_payload(board_id, self._index) for board_id in sorted(self.boards.sending)
            ]
            datagrams = [Datagram(payload, ("10.0.0.5", 1)) for payload in payloads]
            self.home.listeners[0].receive_datagrams(datagrams, self.now_s)
            self.home.poll_sources(self.now_s)
        return build_home_status(self.home, {}, self.now_s).rooms[0]


@pytest.mark.parametrize("is_surveyed", [False, True])
@pytest.mark.parametrize("fault", ["zero", "frozen"])
def test_unusable_csi_degrades_the_room_and_then_makes_it_unavailable(tmp_path, is_surveyed, fault):
    boards = FakeBoards(2)
    service = SimulatedService(tmp_path, boards, fit_board_model(boards) if is_surveyed else None)
    assert service.advance_time(4).status == "ok"
    for board_id, expected in (("board2", "degraded"), ("board1", "unavailable")):
        boards.csi_lists[board_id] = (
            [",".join("0" * 128)] if fault == "zero" else boards.csi_lists[board_id][:1]
        )
        status = service.advance_time(4)
        assert (status.status, status.links[1].state) == (expected, "wrong")
        assert fault in status.problem
    assert status.presence is None
    boards.set_scene("empty")
    assert service.advance_time(4).status == "ok"


def test_channel_change_makes_a_surveyed_room_unavailable_and_names_both(tmp_path):
    boards = FakeBoards(2)
    service = SimulatedService(tmp_path, boards, fit_board_model(boards))
    assert service.advance_time(4).status == "ok"
    boards.channels = dict.fromkeys(boards.ids, 11)
    status = service.advance_time(4)
    assert status.status == "unavailable"
    assert "channel 6" in status.problem
    assert "channel 11" in status.problem


def test_room_without_a_survey_follows_a_channel_change(tmp_path):
    boards = FakeBoards(2)
    service = SimulatedService(tmp_path, boards)
    service.advance_time(4)
    boards.channels = dict.fromkeys(boards.ids, 11)
    assert service.advance_time(8).status == "ok"


def test_stale_rows_degrade_the_room_with_the_trackers_diagnosis(tmp_path, monkeypatch):
    boards = FakeBoards(2)
    model = fit_board_model(boards)
    staleness = 0.0
    monkeypatch.setattr(
        type(model.method), "locate", lambda _, time_s, __: Fixes.create(time_s, 1.0, staleness=staleness)
    )
    monkeypatch.setattr(MemorylessTracker, "get_diagnosis", lambda _: "links a and b seem swapped")
    service = SimulatedService(tmp_path, boards, model)
    service.advance_time(4)
    staleness = 0.9
    assert service.advance_time(1).status == "ok"
    status = service.advance_time(10)
    assert status.status == "degraded"
    assert "links a and b seem swapped" in status.problem
    staleness = 0.0
    assert service.advance_time(20).status == "ok"


def test_presence_survives_a_restart_unless_the_timeout_has_passed(tmp_path, monkeypatch):
    boards = FakeBoards(2)
    service = SimulatedService(tmp_path, boards)
    service.advance_time(30)
    boards.set_scene("walk")
    assert service.advance_time(8).motion
    boards.set_scene(SPOTS[0])
    assert service.advance_time(10).presence
    state = service.room.export_state()
    service.room.save_state()

    restarted = SimulatedService(tmp_path, boards)
    assert restarted.room.export_state().presence_state.keys() == state.presence_state.keys()
    assert restarted.advance_time(4).presence
    boards.set_scene("walk")
    restarted.advance_time(4)
    boards.set_scene("empty")
    assert restarted.advance_time(20).presence is False  # it recognises the background of the first run

    monkeypatch.setattr(service.room, "export_state", lambda: replace(state, unix_time_s=0.0))
    service.room.save_state()
    later_state = SimulatedService(tmp_path, boards).room.export_state().presence_state
    assert state.presence_state.keys() - later_state.keys() == {"occupancy"}


def test_damaged_state_file_is_ignored(tmp_path):
    (tmp_path / "live-survey").mkdir()
    (tmp_path / "live-survey/state.csiloc").write_bytes(b"PK\3\4 cut")
    assert SimulatedService(tmp_path, FakeBoards(1)).advance_time(4).status == "ok"


def test_heat_map_merges_cells_and_keeps_the_mass_in_place():
    xy_m = np.mgrid[:130, :3].reshape(2, -1).T * 0.25
    probability = (xy_m == (10, 0.5)).all(axis=1)[None] * 1.0
    heat_map = build_heat_map(Posterior(np.zeros(1), xy_m, probability))
    (row,), (column,) = np.nonzero(heat_map["probability"])
    assert np.shape(heat_map["probability"]) == (3, 44)
    assert (heat_map["x_m"][column], heat_map["y_m"][row], heat_map["probability"][row][column]) == (
        10,
        0.5,
        1,
    )


def test_default_method_gives_a_posterior_survives_a_dead_link_and_saves_its_state(tmp_path):
    boards = FakeBoards(2)
    model = fit_board_model(boards, "auto")
    service = SimulatedService(tmp_path, boards, model)
    assert service.advance_time(10).presence is False
    assert service.room.get_posterior(service.now_s) is None
    boards.set_scene("walk")
    service.advance_time(4)
    boards.set_scene(SPOTS[0])
    assert service.advance_time(6).presence
    heat_map = build_heat_map(service.room.get_posterior(service.now_s))
    assert np.sum(heat_map["probability"]) == pytest.approx(1, abs=0.01)
    boards.sending.remove("board1")
    status = service.advance_time(6)
    assert (status.status, status.presence) == ("degraded", True)
    service.room.save_state()
    assert "occupancy" in " ".join(SimulatedService(tmp_path, boards, model).room.export_state().model_state)
