"""`csiloc demo`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from csiloc.cli.options import Seed


def run_command(
    output_directory: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="DIR", help="Where to write. Default: a new csiloc-demo directory."
        ),
    ] = None,
    seed: Seed = 0,
) -> None:
    """Survey, locate and recalibrate in a simulated room."""
    from csiloc.demo import run_demo

    # The summaries replace the reports and warnings of the individual calls.
    logging.getLogger("csiloc").setLevel(logging.ERROR)
    for summary in run_demo(output_directory, seed):
        typer.echo(summary)
