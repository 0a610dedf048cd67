"""`csiloc simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from csiloc.cli.options import Seed


def run_command(
    output_directory: Annotated[Path, typer.Argument(help="A new or empty directory to fill.")],
    size: Annotated[
        tuple[float, float], typer.Option(min=1, max=100, help="The room's width and depth, in metres.")
    ] = (6.0, 5.0),
    grid: Annotated[tuple[int, int], typer.Option(help="Columns and rows of surveyed spots.")] = (4, 3),
    receivers: Annotated[
        int, typer.Option(min=1, max=64, help="The number of receivers of the one transmitter.")
    ] = 3,
    carried: Annotated[bool, typer.Option("--carried", help="The person carries the transmitter.")] = False,
    days: Annotated[int, typer.Option(help="Furniture moves and gains drift between them.")] = 3,
    duration: Annotated[float, typer.Option(help="Seconds on each spot.")] = 3.0,
    rate: Annotated[float, typer.Option(max=5000, help="Packets a second.")] = 25.0,
    seed: Seed = 0,
) -> None:
    """Write a simulated survey directory of Intel 5300 logs."""
    from csiloc.simulate import example_room, simulate_survey

    room = example_room(size, receivers=receivers, carried=carried, seed=seed)
    simulate_survey(
        output_directory, room, days=days, grid=grid, duration_s=duration, rate_hz=rate, seed=seed
    )
    manifests = ", ".join(sorted(path.name for path in output_directory.glob("*.csv")))
    typer.echo(f"A simulated survey is in {output_directory}: {manifests}")
