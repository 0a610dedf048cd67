"""`csiloc fit`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from csiloc.cli.options import (
    Axes,
    Chip,
    Format,
    ModelOutput,
    Seed,
    Settings,
    Units,
    Variable,
    WindowSize,
    parse_settings,
)
from csiloc.core.array_layout import ArrayLayout
from csiloc.core.files import check_output


def run_command(
    survey: Annotated[
        Path, typer.Argument(metavar="MANIFEST|site.toml", help="A survey, or only the radios' positions.")
    ],
    output: ModelOutput,
    method: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="auto, knn, trees, tdl, cnn, monophy, pilot, svr, dnn, lifs, presence or a plugin.",
        ),
    ] = "auto",
    window: WindowSize = None,
    base: Annotated[
        Path | None, typer.Option("--from", metavar="BASE", help="cnn: a model to transfer from.")
    ] = None,
    freeze: Annotated[
        int | None, typer.Option(help="cnn: how many layers of BASE to freeze. Default: 19.")
    ] = None,
    preset: Annotated[str | None, typer.Option(help="cnn: paper for the published size.")] = None,
    device: Annotated[
        str | None, typer.Option(help="cnn: cpu or cuda. Default: a GPU if there is one.")
    ] = None,
    settings: Settings = None,
    seed: Seed = 0,
    format: Format = None,
    chip: Chip = None,
    axes: Axes = None,
    units: Units = None,
    variable: Variable = None,
) -> None:
    """Turn a survey into a model."""
    from csiloc.core.site import Site
    from csiloc.model.fitting import fit, read_survey

    source = read_survey(survey)
    layout = ArrayLayout.parse(axes, units, variable)
    if isinstance(source, Site):
        source = replace(source, arrays=source.arrays.override(layout))
    else:
        source = source.override_array_layout(layout)
    check_output(
        output, [survey, *([] if isinstance(source, Site) else source.files), *([base] if base else [])]
    )
    flags = {"freeze": freeze, "preset": preset, "device": device}
    method_settings = parse_settings(settings) | {
        name: value for name, value in flags.items() if value is not None
    }
    model = fit(
        source,
        method=method,
        window=window,
        seed=seed,
        base=base,
        checkpoint=output.with_name(f"{output.name}.resume"),
        format=format,
        chip=chip,
        settings=method_settings,
    )
    model.save(output)
