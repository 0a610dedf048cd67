"""The demo's results, and their floor plans."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from csiloc.core.arrays import FloatArray
from csiloc.core.files import open_atomic
from csiloc.report.floor_plan import draw_estimates, draw_furniture, draw_spots
from csiloc.report.room import draw_room
from csiloc.simulate import Room

METHOD_COLOURS = ("#0b6fb8", "#c8581b")


@dataclass(frozen=True, eq=False)
class MethodResult:
    """One method's estimates in one step."""

    true_xy_m: FloatArray
    estimated_xy_m: FloatArray
    """(n_windows, 2), NaN where the method reported an empty room."""
    stale_fraction: float

    def format_error(self) -> str:
        """Return the mean error, and the fraction of windows without a position if there are any."""
        error_m = np.linalg.norm(self.estimated_xy_m - self.true_xy_m, axis=1)
        is_missed = np.isnan(error_m)
        if is_missed.all():
            return "100% missed"
        missed = f", {is_missed.mean():.0%} missed" if is_missed.any() else ""
        return f"mean error {np.nanmean(error_m):.2f} m{missed}"


@dataclass(frozen=True, eq=False)
class StepResult:
    """The `results`, by method name, of models from `surveyed_room` on takes in `current_room`."""

    title: str
    surveyed_room: Room
    current_room: Room
    results: dict[str, MethodResult]

    def format_summary(self) -> str:
        """Return one line with each method's error, and its fraction of stale rows if there are any."""
        summaries = []
        for name, result in self.results.items():
            stale = f", {result.stale_fraction:.0%} of rows stale" if result.stale_fraction else ""
            summaries.append(f"{name}: {result.format_error()}{stale}")
        return f"Simulated result. {'; '.join(summaries)}"


def save_survey_plot(path: Path, room: Room, spots_m: FloatArray) -> None:
    """Write the plan of `room` with `spots_m` (n_spots, 2) to `path`."""
    figure = Figure((6, 5.4), layout="constrained")
    _draw_plan(figure.subplots(), room, room, spots_m, "The surveyed spots")
    _save_figure(path, figure, room)


def save_step_plot(path: Path, steps: Sequence[StepResult]) -> None:
    """Write a row for each method and a column for each of `steps` to `path`. One step gets one row."""
    panels = [
        (step, name, colour)
        for name, colour in zip(steps[0].results, METHOD_COLOURS, strict=True)
        for step in steps
    ]
    row_count = len(METHOD_COLOURS) if len(steps) > 1 else 1
    column_count = len(panels) // row_count
    figure = Figure((3.7 * column_count, 3.5 * row_count + 0.7), layout="constrained")
    grid = figure.subplots(row_count, column_count)
    for axes, (step, name, colour) in zip(grid.ravel(), panels, strict=True):
        result = step.results[name]
        title = f"{step.title}\n{name}: {result.format_error()}"
        _draw_plan(axes, step.surveyed_room, step.current_room, np.unique(result.true_xy_m, axis=0), title)
        draw_estimates(axes, result.true_xy_m, result.estimated_xy_m, colour)
    _save_figure(path, figure, steps[0].current_room)


def _draw_plan(axes: Axes, surveyed_room: Room, current_room: Room, spots_m: FloatArray, title: str) -> None:
    draw_room(axes, current_room.site)
    draw_furniture(axes, surveyed_room.furniture_m, current_room.furniture_m)
    draw_spots(axes, spots_m)
    width_m, depth_m = current_room.size_m
    axes.set(xlim=(-0.1, width_m + 0.1), ylim=(-0.1, depth_m + 0.2))
    axes.set_axis_off()
    axes.set_title(title, fontsize=11)


def _save_figure(path: Path, figure: Figure, room: Room) -> None:
    figure.suptitle(f"A simulated room of {room.size_m[0]:g} x {room.size_m[1]:g} m", fontweight="bold")
    handles = {
        label: handle
        for axes in figure.axes[::-1]
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=len(handles), frameon=False)
    with open_atomic(path) as file:
        figure.savefig(file, format="png", dpi=100)
