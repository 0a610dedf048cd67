"""`csiloc record`."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

Sources = Annotated[
    list[str] | None,
    typer.Option(
        "--source",
        metavar="[LINK=]SPEC",
        help="udp:HOST:PORT for any number of boards, or for one: espectre:HOST, serial:PORT[@BAUD], "
        "follow:FILE, replay:FILE or -.",
    ),
]


@contextmanager
def interrupt_on_terminate() -> Iterator[None]:
    """Make SIGTERM, as from systemd or `timeout`, raise KeyboardInterrupt within the block."""
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def run_command(
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FILE|DIR", help="A file for one source, a directory for several."
        ),
    ],
    source: Sources = None,
    seconds: Annotated[
        float | None, typer.Option(min=0, metavar="S", help="Default: until Ctrl-C or the end of the input.")
    ] = None,
) -> None:
    """Save live sources as captures, byte for byte."""
    from csiloc.live.record import record_sources
    from csiloc.live.sources import parse_sources

    with interrupt_on_terminate():
        record_sources(parse_sources(source or []), output, seconds)
