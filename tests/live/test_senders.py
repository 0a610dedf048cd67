"""Attribution of datagrams to boards, with simulated endpoints and arrival times."""

import random
from collections import defaultdict

import pytest

from csiloc.live.home import MAX_AUTOMATIC_BOARD_COUNT, MAX_UDP_BOARD_COUNT, Home
from csiloc.live.readers import Datagram
from csiloc.live.senders import SenderTable
from csiloc.live.status import build_home_status
from tests.formats.writers import encode_ruview, encode_ruview_vitals
from tests.live.helpers import (
    SPOTS,
    build_esp32_lists,
    build_intel_logs,
    convert_to_esp32_bins,
    fit_model,
    format_esp32_line,
    simulate_scene,
    split_intel_records,
    write_settings,
)

CSI_LISTS = build_esp32_lists("empty", 0, 50)
SOURCE = "udp:127.0.0.1:5005"
"""Never opened: the tests hand the datagrams to the listener."""


def route_rounds(table, rounds, payload=b"x"):
    """Return the keys that each endpoint had, where `rounds` lists the endpoints of each 20 ms."""
    keys = defaultdict(list)
    for index, endpoints in enumerate(rounds):
        for endpoint in endpoints:
            routed = table.route_datagram(Datagram(payload, endpoint), index / 50)
            keys[endpoint].append(routed and routed.sender)
    return keys


def test_sender_keeps_its_key_over_reboots_and_new_sockets():
    ports = random.Random(0).sample(range(30000, 60000), 500)
    rounds = [[("10.0.0.5", port)] for port in [1] * 9 + [2] * 9 + ports]
    assert {key for keys in route_rounds(SenderTable(), rounds).values() for key in keys} == {"10.0.0.5"}


def test_interleaved_sockets_of_one_host_are_separate_senders_also_after_a_restart():
    endpoints = [("10.0.0.5", port) for port in (1, 2, 3)]
    expected = ["10.0.0.5", "10.0.0.5:2", "10.0.0.5:3"]
    for table, order in ((SenderTable(), endpoints), (SenderTable(expected), endpoints[::-1])):
        keys = route_rounds(table, [order] * 9)
        assert [set(keys[endpoint][1:]) for endpoint in endpoints] == [{key} for key in expected]


def test_named_sender_follows_a_new_address_but_never_mixes_with_a_duplicate():
    old, new = ("10.0.0.5", 1), ("10.0.0.6", 1)
    payload = b"CSILOC_BOARD,hall\nx"
    assert route_rounds(SenderTable(), [[old]] * 5 + [[new]] * 50, payload)[new][-1] == "hall"
    keys = route_rounds(SenderTable(), [[old]] * 5 + [[new, new, old]] * 50, payload)
    assert set(keys[old]) == {"hall"}
    assert set(keys[new]) == {None, "hall:10.0.0.6"}


def run_home(home, start_s, stop_s, build_datagrams, rate_hz=50):
    """Feed `build_datagrams(index)` to `home` at `rate_hz`, and return its status at `stop_s`."""
    for index in range(start_s * rate_hz, stop_s * rate_hz):
        home.listeners[0].receive_datagrams(build_datagrams(index), index / rate_hz)
        home.poll_sources(index / rate_hz)
    return build_home_status(home, {}, stop_s)


def build_line(index, name=None):
    prefix = f"CSILOC_BOARD,{name}\n".encode() if name else b""
    return prefix + format_esp32_line(CSI_LISTS[index % len(CSI_LISTS)], 20_000 * index)


def create_home(directory, source=SOURCE, model=None):
    (directory / "live-survey").mkdir(exist_ok=True)
    return Home(write_settings(directory, [source], model))


def test_ruview_nodes_and_text_senders_share_a_port_and_show_their_own_motion(tmp_path):
    bins = {scene: convert_to_esp32_bins(simulate_scene(scene, 0, 50)["rx1"]) for scene in ("empty", "walk")}

    def build_datagrams(index):
        return [
            Datagram(encode_ruview(bins["empty"][index % 190], node_id=1, sequence=index), ("10.0.0.5", 1)),
            Datagram(encode_ruview(bins["walk"][index % 190], node_id=2, sequence=index), ("10.0.0.6", 1)),
            Datagram(encode_ruview_vitals(node_id=2), ("10.0.0.6", 1)),
            Datagram(build_line(index), ("10.0.0.7", 1)),
        ]

    status = run_home(create_home(tmp_path), 0, 6, build_datagrams)
    assert [(board.id, board.state, board.motion > 0.5) for board in status.boards] == [
        ("node-1", "ok", False),
        ("node-2", "ok", True),
        ("10.0.0.7", "ok", False),
    ]
    assert (status.rooms[0].status, status.rooms[0].presence) == ("ok", True)


def test_model_never_takes_an_unknown_sender_for_its_link(tmp_path):
    records = split_intel_records(build_intel_logs(SPOTS[0])["rx1"])

    def send_from(*hosts):
        return lambda index: [Datagram(records[index % len(records)], (host, 1)) for host in hosts]

    def restart_home():
        return create_home(tmp_path, f"rx1={SOURCE}", fit_model())

    ambiguous = run_home(restart_home(), 0, 3, send_from("10.0.0.5", "10.0.0.6"), rate_hz=100)
    assert [board.room for board in ambiguous.boards] == [None, None]
    assert ambiguous.rooms[0].status == "unavailable"
    assert run_home(restart_home(), 0, 3, send_from("10.0.0.5"), rate_hz=100).rooms[0].status == "ok"
    status = run_home(restart_home(), 0, 3, send_from("10.0.0.6"), rate_hz=100)
    assert [(board.id, board.room) for board in status.boards] == [("rx1", "default"), ("10.0.0.6", None)]
    assert status.boards[1].motion is not None
    assert status.rooms[0].status == "unavailable"


def test_endless_new_names_are_bounded_in_memory_and_on_disk(tmp_path):
    home = create_home(tmp_path)

    def build_datagrams(index):
        names = [f"n{index // 10}-{number}" for number in range(40)]
        return [Datagram(build_line(index, name), ("10.0.0.9", 1)) for name in ["real", *names]]

    run_home(home, 0, 2, build_datagrams, rate_hz=10)
    config_path = tmp_path / "live-survey/home.json"
    written_ns = config_path.stat().st_mtime_ns
    status = run_home(home, 2, 8, build_datagrams, rate_hz=10)
    assert len(status.boards) == MAX_UDP_BOARD_COUNT
    assert len(home.config.boards) == MAX_AUTOMATIC_BOARD_COUNT
    assert config_path.stat().st_mtime_ns == written_ns
    assert (status.boards[0].id, status.boards[0].state) == ("real", "ok")
    assert len(run_home(home, 100, 101, lambda _: [], rate_hz=1).boards) == MAX_AUTOMATIC_BOARD_COUNT


@pytest.mark.parametrize(
    "garbage", [random.Random(0).randbytes(60_000), b"CSI_DATA,1,2,3\n" * 4000], ids=["random", "text"]
)
def test_garbage_flood_costs_other_senders_no_packet(tmp_path, garbage):
    def build_datagrams(index):
        return [
            *[Datagram(garbage, ("10.0.0.9", 1))] * 200,
            Datagram(build_line(index, "real"), ("10.0.0.5", 1)),
        ]

    status = run_home(create_home(tmp_path), 0, 4, build_datagrams)
    assert [(board.id, board.packets > 180) for board in status.boards] == [("real", True)]
    assert status.rooms[0].status == "ok"
    assert "no CSI" in status.sources[0].problem
