"""`csiloc recalibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from csiloc.cli.options import Axes, Chip, Format, ModelFile, ModelOutput, Units, Variable
from csiloc.core.array_layout import ArrayLayout
from csiloc.core.files import check_output


def run_command(
    model: ModelFile,
    captures: Annotated[
        list[Path],
        typer.Argument(
            metavar="MANIFEST|CAPTURE...", help="Any mix of empty, labelled and unlabelled takes."
        ),
    ],
    output: ModelOutput,
    empty: Annotated[
        bool, typer.Option("--empty", help="Nobody was there during any of the captures.")
    ] = False,
    format: Format = None,
    chip: Chip = None,
    axes: Axes = None,
    units: Units = None,
    variable: Variable = None,
) -> None:
    """Adapt a model to a changed room."""
    from csiloc.model import load
    from csiloc.model.inputs import build_survey

    fitted = load(model)
    survey = build_survey(captures, fitted.link_config, truth=not empty)
    survey = survey.override_array_layout(ArrayLayout.parse(axes, units, variable))
    check_output(output, [model, *survey.files])
    recalibrated = fitted.recalibrate(
        None if empty else survey, empty=survey if empty else None, format=format, chip=chip
    )
    recalibrated.save(output)
