"""The demo's steps. They use only files and calls that a user with real captures would."""

from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path

import numpy as np

from csiloc.core.errors import InputError
from csiloc.core.fixes import STALE
from csiloc.core.survey import Survey
from csiloc.demo.plots import MethodResult, StepResult, save_step_plot, save_survey_plot
from csiloc.formats.manifest import read_manifest
from csiloc.model import Model, fit
from csiloc.simulate import example_room, simulate_survey

METHODS = ("auto", "tdl")
GRID = (6, 5)
TAKE_DURATION_S = 4.5
PLOT_NAMES = ("1-survey.png", "2-locate.png", "3-stale.png", "4-recalibrated.png", "story.png")
OUTPUT_NAMES = ("survey", "day1.csiloc", "day2.csiloc", *PLOT_NAMES)


def run_demo(output_directory: Path | None = None, seed: int = 0) -> Iterator[str]:
    """Fill `output_directory`, by default a new one, for the room `seed`. Yield a summary of each step."""
    directory = output_directory or _find_unused_directory()
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory}: this is a file; name a directory")
    for path in (directory / name for name in OUTPUT_NAMES):
        if path.exists(follow_symlinks=False):
            raise InputError(f"{path}: this exists, and the demo replaces nothing; name another directory")

    room = example_room(seed=seed)
    changed_room = room.next_day()
    survey_directory = simulate_survey(
        directory / "survey", room, days=2, grid=GRID, duration_s=TAKE_DURATION_S, seed=seed
    )
    train, test_day1, test_day2 = (
        read_manifest(survey_directory / f"{name}.csv") for name in ("train", "test-day1", "test-day2")
    )
    spots_m = np.array([take.people_m[0] for take in train.takes if take.people_m])
    baseline_error_m = np.linalg.norm(spots_m - spots_m.mean(axis=0), axis=1).mean()
    save_survey_plot(directory / PLOT_NAMES[0], room, spots_m)
    yield (
        f"1. Survey. In a simulated room, a person who carries nothing stands on {len(spots_m)} spots.\n"
        f"   Always guessing the centre would be wrong by {baseline_error_m:.2f} m."
    )

    models = {name: fit(train, method=name, seed=seed) for name in METHODS}
    models[METHODS[0]].save(directory / "day1.csiloc")
    steps = [StepResult("Day 1: located", room, room, _locate_takes(models, test_day1))]
    yield f"2. Locate. The person stands on the spots again.\n   {steps[-1].format_summary()}"

    steps.append(StepResult("Day 2: stale", room, changed_room, _locate_takes(models, test_day2)))
    yield (
        "3. Go stale. Overnight the furniture moves and the cards' gains drift.\n"
        f"   {steps[-1].format_summary()}"
    )

    models = {name: model.recalibrate(survey_directory / "empty-day2.csv") for name, model in models.items()}
    models[METHODS[0]].save(directory / "day2.csiloc")
    steps.append(StepResult("Day 2: recalibrated", room, changed_room, _locate_takes(models, test_day2)))
    yield f"4. Recalibrate, from a few seconds of the empty room alone.\n   {steps[-1].format_summary()}"

    for name, step in zip(PLOT_NAMES[1:-1], steps, strict=True):
        save_step_plot(directory / name, [step])
    save_step_plot(directory / PLOT_NAMES[-1], steps)
    yield f"The survey, the models and a floor plan of each step are in {directory}. Start with story.png."


def _find_unused_directory() -> Path:
    paths = (Path("csiloc-demo" if index == 1 else f"csiloc-demo-{index}") for index in count(1))
    return next(path for path in paths if not path.exists())


def _locate_takes(models: Mapping[str, Model], test: Survey) -> dict[str, MethodResult]:
    """Return the result of each of `models` on the takes of `test`, by method name."""
    true_xy_m = {take.name: take.people_m[0] for take in test.takes}
    results = {}
    for name, model in models.items():
        fixes = model.locate(test)
        results[name] = MethodResult(
            true_xy_m=np.array([true_xy_m[take] for take in fixes["take"]]),
            estimated_xy_m=fixes[["x", "y"]].to_numpy(),
            stale_fraction=float((fixes["status"] == STALE).mean()),
        )
    return results
