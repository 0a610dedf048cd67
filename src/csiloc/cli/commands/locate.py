"""`csiloc locate`."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from csiloc.cli.options import Axes, Chip, Format, ModelFile, Units, Variable
from csiloc.core.array_layout import ArrayLayout
from csiloc.core.files import open_atomic


def run_command(
    model: ModelFile,
    captures: Annotated[list[Path], typer.Argument(metavar="MANIFEST|CAPTURE...", help="What to locate.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="OUT.csv", help="Default: standard output.")
    ] = None,
    smooth: Annotated[bool, typer.Option("--smooth", help="Let each row use the whole take.")] = False,
    format: Format = None,
    chip: Chip = None,
    axes: Axes = None,
    units: Units = None,
    variable: Variable = None,
) -> None:
    """Turn captures into positions, one CSV row a window."""
    from csiloc.core.fixes import COLUMNS
    from csiloc.formats.tables import encode_rows
    from csiloc.model import load
    from csiloc.model.inputs import build_survey
    from csiloc.model.threads import limit_blas_threads

    fitted = load(model)
    survey = build_survey(captures, fitted.link_config, truth=False)
    survey = survey.override_array_layout(ArrayLayout.parse(axes, units, variable))
    destination = open_atomic(output, [model, *survey.files]) if output else nullcontext(sys.stdout.buffer)
    with destination as file, limit_blas_threads(type(fitted.method)):
        header = encode_rows([COLUMNS])
        for take, fixes in fitted.iterate_fixes(survey, smooth=smooth, format=format, chip=chip):
            file.write(header + encode_rows(fixes.to_rows(take)))
            header = b""
