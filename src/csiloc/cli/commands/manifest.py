"""`csiloc manifest`."""

from pathlib import Path
from typing import Annotated

import typer

from csiloc.core.errors import InputError


def run_command(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", exists=True, file_okay=False, help="Where the captures are.")
    ],
    pattern: Annotated[
        str,
        typer.Argument(
            help="As in '{session}/x{x}_y{y}_{link}.dat'. Also {label}, {take}, {y:2} for a width, and *."
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="OUT.csv", help="Default: manifest.csv in the directory."),
    ] = None,
) -> None:
    """Draft a manifest from the names of a directory's files."""
    from csiloc.formats.draft import draft_takes
    from csiloc.formats.manifest import write_manifest

    output = output or directory / "manifest.csv"
    if output.is_file():  # it may hold truth that was typed by hand
        raise InputError(f"{output}: it exists already; delete it, or choose another name with -o")
    takes = draft_takes(directory, pattern)
    write_manifest(output, takes)
    typer.echo(f"Wrote {len(takes)} takes to {output}", err=True)
