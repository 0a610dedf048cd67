"""`csiloc study`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from csiloc.cli import experiments
from csiloc.cli.options import Axes, Chip, Format, Seed, Settings, Units, Variable, WindowSize
from csiloc.core.errors import InputError
from csiloc.core.files import check_output, open_atomic

log = logging.getLogger(__name__)

OUTPUT_FILES = ("report.html", "results.json", "summary.csv", "by-session.csv", "windows.csv")


def run_command(
    context: typer.Context,
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME", help="drift, antennas, layers, references, classifiers, freeze, data or folds."
        ),
    ],
    survey: experiments.Surveys,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="DIR",
            help="The directory for the report, the tables and the finished fits. Default: study-NAME.",
        ),
    ] = None,
    method: experiments.Methods = None,
    at: Annotated[
        str,
        typer.Option(
            metavar="A,B,...", help="The values to sweep, instead of the paper's.", show_default=False
        ),
    ] = "",
    protocol: experiments.Protocols = None,
    test: experiments.Tests = None,
    fresh: experiments.Fresh = None,
    as_json: experiments.Json = False,
    window: WindowSize = None,
    smooth: experiments.Smooth = False,
    settings: Settings = None,
    base: experiments.Base = None,
    seed: Seed = 0,
    jobs: experiments.Jobs = 1,
    scheduler: experiments.Scheduler = None,
    format: Format = None,
    chip: Chip = None,
    axes: Axes = None,
    units: Units = None,
    variable: Variable = None,
) -> None:
    """Run a sweep from the two papers on any survey.

    The same command resumes an interrupted study.
    """
    from csiloc.evaluate import study
    from csiloc.evaluate.evaluation import encode_csv
    from csiloc.report.tables import format_evaluation

    keywords, input_paths = experiments.read_arguments(context)
    output_directory = output or Path(f"study-{name}")
    report_path, *table_paths = (output_directory / file_name for file_name in OUTPUT_FILES)
    if output_directory.is_dir():
        for path in (report_path, *table_paths):
            check_output(path, input_paths)
    elif output_directory.exists():
        raise InputError(f"{output_directory}: this is a file; name a directory for the study")
    result = study(
        name,
        methods=method or (),
        at=at.split(",") if at else (),
        resume=output_directory / "fits",
        **keywords,
    )
    print(result.to_json() if as_json else format_evaluation(result, sessions=True))

    from csiloc.report.page import write_report

    tables = map(encode_csv, (result.summary, result.by_session, result.windows))
    for path, data in zip(table_paths, [result.to_json().encode(), *tables], strict=True):
        with open_atomic(path, input_paths) as file:
            file.write(data)
    write_report(result, report_path, experiments.format_command_line(context), input_paths)
    log.info("Wrote %s.", report_path)
