"""`csiloc evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from csiloc.cli import experiments
from csiloc.cli.options import Axes, Chip, Format, Seed, Settings, Units, Variable, WindowSize
from csiloc.core.errors import InputError
from csiloc.core.files import check_output, open_atomic


def run_command(
    context: typer.Context,
    survey: experiments.Surveys,
    method: experiments.Methods = None,
    protocol: experiments.Protocols = None,
    test: experiments.Tests = None,
    fresh: experiments.Fresh = None,
    report: Annotated[
        Path | None,
        typer.Option(metavar="OUT.html", help="Also write a page, and its figures as SVG and PDF."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="OUT", help="Also write the results as .csv or .json."),
    ] = None,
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
    """Measure the accuracy in this room, on held-out takes."""
    from csiloc.evaluate import evaluate
    from csiloc.evaluate.evaluation import encode_csv
    from csiloc.report.tables import format_evaluation

    keywords, input_paths = experiments.read_arguments(context)
    if output and output.suffix.lower() not in (".csv", ".json"):
        raise InputError(f"{output}: the name must end in .csv or .json; for a page, use --report")
    if report and report.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{report}: a report is a web page; end its name in .html")
    for path in filter(None, (output, report)):
        check_output(path, input_paths)
    result = evaluate(methods=method or "auto", **keywords)
    print(result.to_json() if as_json else format_evaluation(result))
    if output:
        with open_atomic(output, input_paths) as file:
            file.write(
                encode_csv(result.summary) if output.suffix.lower() == ".csv" else result.to_json().encode()
            )
    if report:
        from csiloc.report.page import write_report

        write_report(result, report, experiments.format_command_line(context), input_paths)
