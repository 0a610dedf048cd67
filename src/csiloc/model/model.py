"""A fitted model: locating, recalibration, saving and loading."""

# Annotations stay strings, so that `inspect.signature` works before pandas is imported.
from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np

from csiloc.core.array_layout import ArrayLayout
from csiloc.core.errors import InputError
from csiloc.core.files import PathLike
from csiloc.core.fixes import STALE, STALE_THRESHOLD, Fixes
from csiloc.core.links import LinkConfiguration, Window
from csiloc.core.posterior import Posterior
from csiloc.core.progress import track_progress
from csiloc.core.schema import Key, register_component
from csiloc.core.site import Site
from csiloc.core.survey import EMPTY, Survey, Take
from csiloc.methods.base import FitOptions, Method
from csiloc.methods.estimator import EstimatorMethod
from csiloc.model.batching import Run
from csiloc.model.inputs import Inputs, build_survey
from csiloc.model.link_inference import infer_take_link_configuration
from csiloc.model.locating import collect_takes, smooth_takes, track_takes
from csiloc.model.stream import Stream, iterate_windows
from csiloc.model.threads import limit_blas_threads
from csiloc.model.training_data import load_aligned_training_set
from csiloc.persistence import read_component, write_component

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

STALE_WARNING_FRACTION = 0.1
"""A larger fraction of stale rows is logged. It is twice the fraction expected in an unchanged room."""


@register_component("model")
@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted model of one room, from `fit` or `load`. It is immutable: `recalibrate` returns a new one."""

    method_name: Annotated[str, Key("method_name")]
    """The name of the method, such as `auto`."""
    method: Annotated[Method, Key("method")]
    """The fitted method. For a user's estimator, `method.estimator` is the fitted copy."""
    site: Annotated[Site, Key("site")]
    """The room's geometry."""
    link_config: Annotated[LinkConfiguration | None, Key("link_config")]
    """The survey's links. None for a model from a site alone, which infers them for each take."""
    window: Annotated[Window, Key("window")]
    """The packets or the duration behind each fix."""
    seed: Annotated[int, Key("seed")] = 0
    """The seed of the fit, which recalibration also uses."""
    chip: Annotated[str | None, Key("chip")] = None
    """The `chip` with which the survey's captures were read, and the default for later ones."""

    def __repr__(self) -> str:
        links = "any" if self.link_config is None else len(self.link_config.links)
        return f"<Model: method {self.method_name}, links {links}, window {self.window}>"

    def locate(
        self,
        captures: Inputs,
        *,
        smooth: bool = False,
        format: str | None = None,
        chip: str | None = None,
        axes: str | Sequence[str] | None = None,
        units: str | None = None,
        variable: str | None = None,
    ) -> pd.DataFrame:
        """Estimate the position in every window of `captures`.

        Args:
            captures: A manifest (path, DataFrame or `Survey`), a capture (path, `Capture` or array), a dict
                of one take's captures by link name, or a list of those. An array has a shape that `Capture`
                accepts, and is taken to have the survey's subcarriers and packet rate.
            smooth: Whether each row may use its whole take, and not only the packets up to its window's end.
            format: The captures' format, where their content does not show it.
            chip: The chip that recorded the captures. Default: that of the survey.
            axes: The axes of stored arrays, as in `[arrays]` of site.toml. Default: the survey's.
            units: The units of stored arrays: `amplitude`, `db` or `interleaved-iq`.
            variable: The name of the CSI in a file that holds several arrays.

        Returns:
            One row for each window and person, with the columns `take`, `time_s`, `x`, `y`, `radius_m`,
            `label`, `probability`, `status`, `staleness` and `motion`. Positions are in metres, and NaN
            is unknown.

        Raises:
            InputError: A capture is unreadable, or is not from the survey's links.
        """
        import pandas as pd

        layout = ArrayLayout.parse(axes, units, variable)
        survey = build_survey(captures, self.link_config, truth=False, layout=layout)
        with limit_blas_threads(type(self.method)):
            batches = list(self.iterate_fixes(survey, smooth=smooth, format=format, chip=chip))
        take_names = np.array([name for name, _ in batches], object)
        columns = Fixes.concatenate([fixes for _, fixes in batches]).to_columns()
        return pd.DataFrame(
            {"take": take_names.repeat([len(fixes) for _, fixes in batches]), **columns}, copy=False
        )

    def iterate_fixes(
        self, survey: Survey, *, smooth: bool = False, format: str | None = None, chip: str | None = None
    ) -> Iterator[tuple[str, Fixes]]:
        """Yield a take's name and its next fixes, for each take of `survey` in turn.

        `smooth`, `format` and `chip` are as in `locate`. Without `smooth`, memory does not grow with a take.
        """
        row_count = stale_count = 0
        diagnosis = ""
        runs = self._iterate_runs(track_progress(survey.takes, "Locating"), format, chip)
        results = (smooth_takes if smooth else track_takes)(self.method, runs)
        for take_index, take_results in groupby(results, key=attrgetter("take_index")):
            previous_stale_count = stale_count
            for result in take_results:
                row_count += len(result.fixes)
                stale_count += int(np.count_nonzero(result.fixes.staleness > STALE_THRESHOLD))
                yield survey.takes[take_index].name, result.fixes
            if result.tracker is not None and stale_count > previous_stale_count and not diagnosis:
                diagnosis = result.tracker.get_diagnosis()
        if diagnosis or stale_count > STALE_WARNING_FRACTION * row_count:
            log.warning(
                "%d of %d rows have the status %s: the signal does not match the model. %s",
                stale_count,
                row_count,
                STALE,
                diagnosis or self.method.get_recalibration_advice(),
            )

    def compute_posterior(
        self, captures: Inputs, *, smooth: bool = False, format: str | None = None, chip: str | None = None
    ) -> Posterior:
        """Return the probability of each cell of the floor, in every window of one take.

        Args:
            captures: One take, in any form that `locate` accepts.
            smooth: Whether each window may use the whole take.
            format: The captures' format, where their content does not show it.
            chip: The chip that recorded the captures. Default: that of the survey.

        Returns:
            The posterior, with `probability` of shape (n_windows, n_states) at `xy_m` (n_states, 2).

        Raises:
            InputError: `captures` is not one take, or the method has no posterior.
        """
        takes = build_survey(captures, self.link_config, truth=False).takes
        if len(takes) != 1:
            raise InputError(f"compute_posterior needs one take, got {len(takes)}; call it for each take")
        (take,) = collect_takes(self.method, self._iterate_runs(takes, format, chip))
        if not len(take.time_s):
            raise InputError("the capture has no usable signal: its CSI is all zeros, NaN or frozen")
        method = self.method.bind_links(take.link_config)
        posterior = method.compute_posterior(take.time_s, take.features, smooth=smooth)
        return replace(posterior, site=self.site)

    def create_stream(self, link_config: LinkConfiguration | None = None) -> Stream:
        """Return a live take. Only a model without links of its own needs the sources' `link_config`."""
        if (link_config := self.link_config or link_config) is None:
            raise ValueError("link_config is required for a model from the radios' positions alone")
        return Stream(self.method, link_config, self.window)

    def recalibrate(
        self,
        captures: Inputs | None = None,
        *,
        empty: Inputs | None = None,
        format: str | None = None,
        chip: str | None = None,
        axes: str | Sequence[str] | None = None,
        units: str | None = None,
        variable: str | None = None,
    ) -> Self:
        """Adapt the model to the room as it is now.

        Args:
            captures: Any mix of empty, labelled and unlabelled takes, in any form that `locate` accepts.
            empty: Takes in which nobody was in the room, whatever their manifest says.
            format: The captures' format, where their content does not show it.
            chip: The chip that recorded the captures. Default: that of the survey.
            axes: The axes of stored arrays, as in `[arrays]` of site.toml. Default: the survey's.
            units: The units of stored arrays: `amplitude`, `db` or `interleaved-iq`.
            variable: The name of the CSI in a file that holds several arrays.

        Returns:
            A new model, or this one if the new one would be no better.

        Raises:
            InputError: The captures are unusable, or the method cannot be recalibrated.
        """
        layout = ArrayLayout.parse(axes, units, variable)
        takes = (
            [] if captures is None else list(build_survey(captures, self.link_config, layout=layout).takes)
        )
        if empty is not None:
            empty_takes = build_survey(empty, self.link_config, truth=False, layout=layout).takes
            takes += [replace(take, label=EMPTY) for take in empty_takes]
        if not takes:
            raise InputError("nothing to recalibrate from; give a manifest, or captures of the empty room")
        survey = Survey(tuple(takes), self.site, "the recalibration captures")
        extractor = self.method.get_feature_extractor(for_recalibration=True)
        with limit_blas_threads(type(self.method)):
            calibration_set = load_aligned_training_set(
                survey, extractor, self.window, self.link_config, format=format, chip=chip or self.chip
            )
            method = self.method.recalibrate(calibration_set, FitOptions(self.seed))
        if method is self.method:
            log.warning("Kept the old model: these captures would not improve it.")
            return self
        return replace(self, method=method)

    def save(self, path: PathLike) -> None:
        """Write the model to the file `path`, which appears whole or not at all.

        Raises:
            InputError: `path` cannot be written, or saving the method would need pickle.
        """
        _check_path(path)
        if isinstance(self.method, EstimatorMethod):
            raise InputError(
                f"{path}: method {self.method_name} can be saved only with pickle, which runs code when a "
                "file is loaded, so model files never use it; fit it again where it is needed, or use a "
                "Method subclass that holds only arrays"
            )
        write_component(path, self)

    def _iterate_runs(self, takes: Iterable[Take], format: str | None, chip: str | None) -> Iterator[Run]:
        chip = chip or self.chip
        for index, take in enumerate(takes):
            link_config = self.link_config or infer_take_link_configuration(take, format, chip, self.site)
            for windows in iterate_windows(take, link_config, self.window, format, chip):
                yield Run(index, windows)


def load(path: PathLike) -> Model:
    """Open a model that `Model.save` or `csiloc fit` wrote. Nothing in the file is ever run.

    Args:
        path: The model file, of this or an earlier version of csiloc.

    Raises:
        InputError: The file is missing, damaged, or from a later version.
    """
    _check_path(path)
    return read_component(path, Model)


def _check_path(path: object) -> None:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be a str or a Path, got {type(path).__name__}")
