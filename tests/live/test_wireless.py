"""The MicroPython sender under the real interpreter, and ESPectre's HTTP stream."""

import os
import socket
import stat
import subprocess
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import numpy as np
import pytest

import csiloc
from csiloc.live.readers import ESPECTRE_ORIGIN
from tests.formats.writers import encode_espectre
from tests.live.helpers import (
    FakeBoards,
    convert_to_esp32_bins,
    find_free_port,
    find_test_program,
    simulate_scene,
    start_server,
    wait_until,
)

BINS = convert_to_esp32_bins(simulate_scene("walk", 0, 50)["rx1"])
SSID = "Café \"1\" \\ '{x}'"
PASSWORD = "p'a\"s\\s wörd"


def test_sender_script_reaches_the_service_under_micropython(tmp_path, cli, monkeypatch):
    interpreter = find_test_program("micropython/bin/micropython")
    port = find_free_port(socket.SOCK_DGRAM)
    script = tmp_path / "main.py"
    monkeypatch.setenv("CSILOC_WIFI_PASSWORD", PASSWORD)
    assert cli("sender", "hall", "--ssid", SSID, "--to", f"192.0.2.1:{port}", "-o", script)[0] == 0
    # The command refuses loopback, which a board cannot reach, but this board is a local process.
    script.write_text(script.read_text().replace("192.0.2.1", "127.0.0.1"))
    assert stat.S_IMODE(script.stat().st_mode) == 0o600
    (tmp_path / "csi.bin").write_bytes(np.stack([BINS.imag, BINS.real], axis=-1).astype(np.int8).tobytes())
    environment = os.environ | {"MICROPYPATH": str(Path(__file__).with_name("fake_esp32"))}
    with (
        start_server(tmp_path, [f"udp:127.0.0.1:{port}"]) as client,
        subprocess.Popen([interpreter, script], cwd=tmp_path, env=environment) as process,
    ):
        try:
            wait_until(lambda: client.get_health()["motion"] and client.get_boards()["hall"]["packets"] > 120)
            assert client.run_job("takes", label="walk", wait_s=0, seconds=1)[0] == "done"
        finally:
            process.kill()
        assert client.get_boards()["hall"]["skipped"] == 0
    assert (tmp_path / "credentials").read_text().splitlines() == [SSID, PASSWORD] * 2
    capture = csiloc.read(tmp_path / "live-survey/captures/take001/link1.npz")
    assert capture.carrier_hz == 2437e6
    received = capture.csi[0, 0, 0]
    sent = BINS[:, capture.subcarriers]
    similarity = np.abs(sent.conj() @ received) / np.linalg.norm(sent, axis=1) / np.linalg.norm(received)
    assert similarity.max() == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "ssid", "destination", "cause"),
    [
        ("living room", "home", "192.0.2.1", "board name"),
        ("hall", "x" * 33, "192.0.2.1", "--ssid"),
        ("hall", "home", "0.0.0.0:5005", "--to"),
        ("hall", "home", "127.0.0.1:5005", "--to"),
        ("hall", "home", "localhost", "--to"),
        ("hall", "home", "192.0.2.1", "not a csiloc sender"),
    ],
)
def test_sender_rejects_bad_settings_and_keeps_a_foreign_file(
    cli, monkeypatch, name, ssid, destination, cause
):
    monkeypatch.setenv("CSILOC_WIFI_PASSWORD", "secret")
    Path("main.py").write_text("print('mine')")
    status, _, message = cli("sender", name, "--ssid", ssid, "--to", destination)
    assert status == 2
    assert cause in message
    assert Path("main.py").read_text() == "print('mine')"


class FakeEspectreHandler(BaseHTTPRequestHandler):
    """Like the firmware, it requires an Origin, and sends one frame a chunk."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.close_connection = True
        if self.path != "/espectre/v1/csi" or self.headers["Origin"] != ESPECTRE_ORIGIN:
            return self.send_error(403)
        if self.server.is_busy:
            return self.send_error(409)
        self.server.stream_count += 1
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        with suppress(OSError):
            for index, bins in enumerate(BINS):
                frame = encode_espectre(np.fft.fftshift(bins), time_us=20_000 * index)
                self.wfile.write(b"%x\r\n%s\r\n" % (len(frame), frame))
                time.sleep(0.01)
            self.server.is_busy = self.server.stream_count == 2
        return None  # the stream is cut with no final chunk, as by a reboot

    def log_message(self, *_):
        pass


@contextmanager
def start_fake_espectre(port):
    with ThreadingHTTPServer(("127.0.0.1", port), FakeEspectreHandler) as server:
        server.is_busy = False
        server.stream_count = 0
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def test_espectre_source_reconnects_and_names_each_failure(tmp_path):
    port = find_free_port()
    with start_server(tmp_path, [f"espectre:127.0.0.1:{port}"]) as client:
        wait_until(lambda: "refused" in client.get_health()["problem"])
        with start_fake_espectre(port):
            wait_until(lambda: client.get_health()["motion"])
            wait_until(lambda: "another client" in client.get_health()["problem"])
            assert client.get_boards()["rx1"]["packets"] == 2 * len(BINS)


def test_record_gives_each_board_on_a_port_its_own_file(tmp_path, cli):
    with FakeBoards(2) as boards:
        assert cli("record", "--source", boards.source, "-o", tmp_path, "--seconds", 1)[0] == 0
    rows = [line.split(",") for line in (tmp_path / "take.csv").read_text().splitlines()[1:]]
    assert sorted(row[1] for row in rows) == boards.ids
    assert all(len(csiloc.read(tmp_path / row[0])) > 10 for row in rows)
