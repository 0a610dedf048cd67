"""`csiloc serve`."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from csiloc.cli.commands.record import Sources, interrupt_on_terminate
from csiloc.cli.options import Chip, Format

log = logging.getLogger(__name__)


def run_command(
    model: Annotated[
        Path | None, typer.Argument(metavar="[MODEL]", help="Default: the one that the page's survey made.")
    ] = None,
    source: Sources = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Settings, which the other flags override.")
    ] = None,
    data_directory: Annotated[
        Path | None,
        typer.Option(
            "--folder", metavar="DIR", help="Keeps the rooms, surveys and models. Default: live-survey."
        ),
    ] = None,
    port: Annotated[int | None, typer.Option(metavar="N", help="Default: 8765.")] = None,
    host: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Default: 127.0.0.1. Any other needs a token.")
    ] = None,
    token_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Holds the token. Or set CSILOC_TOKEN.")
    ] = None,
    mqtt: Annotated[
        str | None,
        typer.Option(metavar="URL", help="mqtt[s]://USER@HOST:PORT. The password is CSILOC_MQTT_PASSWORD."),
    ] = None,
    recalibrate_at: Annotated[
        list[str] | None, typer.Option(metavar="HH:MM", help="Recalibrate daily, if the room is empty.")
    ] = None,
    speed: Annotated[float | None, typer.Option(metavar="X", help="Replay X times as fast.")] = None,
    format: Format = None,
    chip: Chip = None,
) -> None:
    """Serve live presence and positions to a page, an API and MQTT."""
    from csiloc.live import require_packages

    require_packages("fastapi", "uvicorn", "paho")
    from csiloc.live.settings import read_settings
    from csiloc.web.server import run_server

    flags = {
        "model": model,
        "sources": source,
        "folder": data_directory,
        "port": port,
        "host": host,
        "token_file": token_file,
        "mqtt": mqtt and {"url": mqtt},
        "recalibrate_at": recalibrate_at,
        "speed": speed,
        "format": format,
        "chip": chip,
    }
    settings = read_settings(config, flags)
    with suppress(KeyboardInterrupt), interrupt_on_terminate(), run_server(settings) as server:
        log.info("Serving %s", server.url)
        server.thread.join()
        raise OSError("the web server stopped")
