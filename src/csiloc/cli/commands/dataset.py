"""`csiloc dataset list` and `csiloc dataset fetch`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from csiloc.core.errors import InputError


def run_command(
    action: Annotated[
        Literal["list", "fetch"],
        typer.Argument(metavar="list|fetch", help="Describe the datasets, or download one room of NAME."),
    ],
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="hwild, sydney or zhu.")] = None,
    room: Annotated[
        str | None, typer.Option("--room", metavar="ROOM", help="Default: the dataset's first room.")
    ] = None,
    output_directory: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="The new survey directory. Default: NAME-ROOM."),
    ] = None,
    cache_directory: Annotated[
        Path | None,
        typer.Option("--cache", metavar="DIR", help="Where downloads are kept. Default: the user's cache."),
    ] = None,
    mirror: Annotated[
        str | None, typer.Option("--mirror", metavar="URL", help="A server to use instead of GitHub.")
    ] = None,
) -> None:
    """List public datasets, or download one as a survey directory."""
    from csiloc.datasets import DATASETS, fetch_dataset, get_dataset

    if action == "list":
        blocks = [
            f"{dataset.name}: {dataset.description}\n"
            f"Rooms: {', '.join(dataset.rooms)} ({dataset.size_mb} MB in all)\n{dataset.format_attribution()}"
            for dataset in (DATASETS.values() if name is None else [get_dataset(name)])
        ]
        print("\n\n".join(blocks))
    elif name is None:
        raise InputError(f"dataset fetch needs a NAME; choose from {', '.join(DATASETS)}")
    else:
        print(fetch_dataset(name, room, output_directory, cache_directory=cache_directory, mirror=mirror))
