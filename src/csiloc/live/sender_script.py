"""The MicroPython sender, with a user's settings filled in."""

import os
import re
from importlib.resources import files
from pathlib import Path

from csiloc.core.errors import InputError
from csiloc.core.files import check_output, open_atomic
from csiloc.live.datagrams import BOARD_NAME_PATTERN
from csiloc.live.settings import is_loopback
from csiloc.live.sources import parse_endpoint

DEFAULT_UDP_PORT = 5005
MAX_SSID_BYTES = 32
SCRIPT_HEADER = b"# csiloc's sender"


def build_sender_script(name: str, ssid: str, password: str, destination: str, rate_hz: int) -> str:
    """Return the script of the board `name`, on `ssid` with `password`.

    It sends `rate_hz` packets a second to `destination`, which is `HOST[:PORT]`.
    """
    if not re.fullmatch(BOARD_NAME_PATTERN, name):
        raise InputError(
            f"board name {name!r} must be 1 to 40 ASCII letters, digits, dots, hyphens or underscores"
        )
    if not 0 < len(ssid.encode()) <= MAX_SSID_BYTES:
        raise InputError(f"--ssid must be 1 to {MAX_SSID_BYTES} bytes long, got {ssid!r}")
    endpoint = parse_endpoint(destination.removeprefix("udp:"), DEFAULT_UDP_PORT)
    if endpoint is None or endpoint[0] == "0.0.0.0" or ":" in endpoint[0] or is_loopback(endpoint[0]):
        raise InputError(
            f"--to {destination} must be this computer's IPv4 address on the network, as in 192.168.1.10:5005"
        )
    host, port = endpoint
    settings = {
        "name": name,
        "ssid": ssid,
        "password": password,
        "host": host,
        "port": port,
        "rate_hz": rate_hz,
    }
    template = files("csiloc.live").joinpath("micropython/main.py").read_text("utf-8")
    return template.replace("SETTINGS = {}", f"SETTINGS = {settings!r}")


def write_sender_script(path: Path, script: str) -> None:
    """Write `script`, which holds a password, to `path` for its owner only. Only a sender is overwritten."""
    check_output(path)
    if path.is_file() and not path.read_bytes().startswith(SCRIPT_HEADER):
        raise InputError(f"{path}: it exists, and is not a csiloc sender; choose another name with -o")
    with open_atomic(path) as file:
        if path.is_file() or not path.exists():  # a device or a pipe keeps its mode
            os.fchmod(file.fileno(), 0o600)
        file.write(script.encode())
