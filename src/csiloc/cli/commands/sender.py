"""`csiloc sender`."""

import logging
import os
import sys
from getpass import getpass
from pathlib import Path
from typing import Annotated

import typer

from csiloc.core.errors import InputError

log = logging.getLogger(__name__)

PASSWORD_VARIABLE = "CSILOC_WIFI_PASSWORD"


def run_command(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The board's name, different for each.")],
    ssid: Annotated[
        str, typer.Option(metavar="WIFI", help=f"The password is asked for, or {PASSWORD_VARIABLE}.")
    ],
    to: Annotated[
        str, typer.Option(metavar="HOST[:PORT]", help="Where csiloc serve listens. Default port: 5005.")
    ],
    rate: Annotated[int, typer.Option(min=10, max=100, metavar="HZ", help="Packets a second.")] = 50,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE")] = Path("main.py"),
) -> None:
    """Write the MicroPython script that sends an ESP32's CSI."""
    from csiloc.live.sender_script import build_sender_script, write_sender_script

    password = os.environ.get(PASSWORD_VARIABLE)
    if password is None:
        if not sys.stdin.isatty():
            raise InputError(f"there is no terminal to ask for the Wi-Fi password; set {PASSWORD_VARIABLE}")
        password = getpass(f"Password of {ssid}: ")
    write_sender_script(output, build_sender_script(name, ssid, password, to, rate))
    log.info("Wrote %s. Copy it to the board with: mpremote cp %s :main.py + reset", output, output)
