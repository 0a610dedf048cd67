"""`csiloc inspect`."""

import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from csiloc.cli.options import Axes, Chip, Format, Units, Variable
from csiloc.core.errors import InputError
from csiloc.core.files import check_output, open_atomic

log = logging.getLogger(__name__)
MAX_PLOTTED_CAPTURES = 20


def run_command(
    captures: Annotated[list[Path], typer.Argument(metavar="CAPTURE...", help="The capture files.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="PNG", help="Plot amplitude, phase, Doppler, RSSI and packet rate.")
    ] = None,
    format: Format = None,
    chip: Chip = None,
    axes: Axes = None,
    units: Units = None,
    variable: Variable = None,
) -> None:
    """Describe captures, and check that they suit locating."""
    from csiloc.formats import read_chunks
    from csiloc.report.capture_text import format_diagnostics
    from csiloc.signal.health import PacketDecimator, compute_diagnostics

    if plot:
        check_output(plot, captures)
        if len(captures) > MAX_PLOTTED_CAPTURES:
            raise InputError(f"{plot}: a plot holds at most {MAX_PLOTTED_CAPTURES} captures; name fewer")
    decimators = [PacketDecimator() for _ in captures]
    has_failed = False
    for path, decimator in zip(captures, decimators, strict=True):
        chunks = read_chunks(path, format=format, chip=chip, axes=axes, units=units, variable=variable)
        try:
            diagnostics = compute_diagnostics(chunks, decimator if plot else None, is_layout_given=bool(axes))
        except InputError as error:  # one bad file must not hide the others
            log.error("csiloc: %s", error)
            has_failed = True
            continue
        if as_json:
            print(json.dumps(asdict(diagnostics) | {"advice": diagnostics.advice}))
        else:
            print(format_diagnostics(diagnostics))
    if has_failed:
        raise typer.Exit(2)
    if plot:
        from csiloc.report.capture_plot import plot_captures

        with open_atomic(plot, captures) as file:
            plot_captures(file, decimators)
