"""`csiloc convert`."""

from pathlib import Path
from typing import Annotated

import typer

from csiloc.cli.options import Axes, Chip, Format, Units, Variable
from csiloc.core.errors import InputError
from csiloc.core.files import check_output, open_atomic


def run_command(
    capture: Annotated[Path, typer.Argument(metavar="CAPTURE", help="A capture in any format.")],
    output: Annotated[Path, typer.Argument(metavar="OUT.npz", help="Where to write its arrays.")],
    raw: Annotated[bool, typer.Option("--raw", help="Leave the values as the card reported them.")] = False,
    format: Format = None,
    chip: Chip = None,
    axes: Axes = None,
    units: Units = None,
    variable: Variable = None,
) -> None:
    """Save a capture as NumPy arrays."""
    from csiloc.formats import read, warn_of_damage
    from csiloc.formats.arrays import write_npz

    check_output(output, [capture])
    if output.is_file() and output.suffix.lower() != ".npz":  # as when *.dat matches two captures
        raise InputError(f"{output}: this file exists and is not an .npz; name an output that ends in .npz")
    packets = read(capture, format=format, chip=chip, raw=raw, axes=axes, units=units, variable=variable)
    warn_of_damage(packets.source, packets.skipped)
    with open_atomic(output, [capture]) as file:
        write_npz(file, packets)
