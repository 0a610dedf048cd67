"""Selects the figures that an evaluation has data for, and renders them."""

import io
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import matplotlib as mpl
from matplotlib.figure import Figure

from csiloc.evaluate.evaluation import Evaluation
from csiloc.report.error_plots import (
    plot_error_bars,
    plot_error_cdfs,
    plot_reliability,
    plot_session_errors,
    plot_sweep,
)
from csiloc.report.location_plots import plot_confusion_matrices, plot_error_maps
from csiloc.report.style import STYLE

CAPTIONS = {
    "sweep": "Error and training time against the swept value, with 95% intervals.",
    "errors": "Error of each method, with its 95% interval over takes.",
    "cdf": "The fraction of windows within each error. Every take has the same weight.",
    "floor-plan": "Mean error by true position.",
    "reliability": (
        "Reliability: how often the stated radius or probability was right. The dashed line is perfect "
        "calibration, and a method below it is overconfident. A marker's area grows with its number of fixes."
    ),
    "sessions": "Error by session, with 95% intervals.",
    "confusion": "The predicted labels for each true label, as a fraction of its windows.",
}


@dataclass(frozen=True)
class RenderedFigure:
    """A figure as the contents of an SVG file and of a PDF file."""

    name: str
    caption: str
    svg: bytes
    pdf: bytes


def render_figures(result: Evaluation) -> list[RenderedFigure]:
    """Return every figure that `result` has the data for."""
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        # A browser draws the SVG's text in its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return [
            RenderedFigure(
                name,
                CAPTIONS[name],
                _render_figure(figure, "svg", "Date"),
                _render_figure(figure, "pdf", "CreationDate"),
            )
            for name, figure in _iterate_figures(result)
        ]


def _render_figure(figure: Figure, format: str, date_key: str) -> bytes:
    """Return `figure` in `format`, without the metadata `date_key`, so that its bytes are reproducible."""
    file = io.BytesIO()
    figure.savefig(file, format=format, metadata={date_key: None})
    return file.getvalue()


def _iterate_figures(result: Evaluation) -> Iterator[tuple[str, Figure]]:
    if result.summary["value"].notna().any():
        yield "sweep", plot_sweep(result)
    else:
        yield "errors", plot_error_bars(result)
    if result.task == "position":
        yield "cdf", plot_error_cdfs(result)
        if result.windows["true_x"].notna().any():
            yield "floor-plan", plot_error_maps(result)
    if not result.reliability.empty:
        yield "reliability", plot_reliability(result)
    if result.by_session["session"].nunique() > 1:
        yield "sessions", plot_session_errors(result)
    if result.task == "presence" or result.windows["wrong_label"].notna().any():
        yield "confusion", plot_confusion_matrices(result)
