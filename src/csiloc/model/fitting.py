"""From a survey, or from a site alone, to a model."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from csiloc.core.array_layout import DEFAULT_LAYOUT, ArrayLayout
from csiloc.core.errors import InputError
from csiloc.core.files import PathLike
from csiloc.core.links import LinkConfiguration, Window
from csiloc.core.site import Site
from csiloc.core.survey import Survey
from csiloc.formats.site import read_site
from csiloc.methods.estimator import EstimatorMethod, Features
from csiloc.methods.training import TrainingSet
from csiloc.model.inputs import SurveyLike, resolve_survey
from csiloc.model.method_config import MethodConfig, MethodLike, resolve_method
from csiloc.model.model import Model, load
from csiloc.model.threads import limit_blas_threads
from csiloc.model.training_data import load_aligned_training_set

log = logging.getLogger(__name__)

SURVEY_FREE_WINDOWS = {"doppler": Window(duration_s=0.25), "bearing": Window(duration_s=1.0)}
"""The methods that need no survey, with their default windows. A Doppler shift is brief."""
MAX_SEED = 2**32 - 1
"""The largest seed that scikit-learn accepts."""


def fit(
    survey: SurveyLike | Site,
    *,
    method: MethodLike = "auto",
    features: Features | None = None,
    window: str | int | None = None,
    site: PathLike | Site | None = None,
    seed: int = 0,
    base: PathLike | Model | None = None,
    checkpoint: PathLike | None = None,
    format: str | None = None,
    chip: str | None = None,
    axes: str | Sequence[str] | None = None,
    units: str | None = None,
    variable: str | None = None,
    settings: Mapping[str, Any] | None = None,
    **keyword_settings: Any,
) -> Model:
    """Fit a model to a survey, or to the radios' positions alone.

    Args:
        survey: A manifest's path, a DataFrame with a manifest's columns, or a `Survey`. In a DataFrame,
            `file` may hold paths, captures or arrays. A `Site` or a site.toml gives a model without a survey.
        method: A built-in or plugin name, a scikit-learn classifier, regressor or pipeline, a torch module,
            an `EstimatorSpec`, a `Method` subclass, or an `ObservationModel` subclass to add to `auto`.
        features: What an estimator or module learns from, as in `EstimatorSpec`.
        window: Packets (`25`) or seconds (`"0.5s"`) for each fix. Default: 1 s, or 25 without a clock.
        site: A `Site` or the path of a site.toml, instead of the one beside the manifest.
        seed: The seed of every random choice, from 0 to 2**32 - 1.
        base: A model, or its path, to transfer from. Only `cnn` can.
        checkpoint: A file in which long training saves its state, to resume after an interruption.
        format: The captures' format, where their content does not show it.
        chip: The Nexmon chip, where a capture does not name it; or `"ht-ltf"` for that field of an ESP32.
        axes: The axes of stored arrays, as in `[arrays]` of site.toml. The model remembers the layout.
        units: The units of stored arrays: `amplitude`, `db` or `interleaved-iq`.
        variable: The name of the CSI in a file that holds several arrays.
        settings: The method's settings by name, as with `--set`.
        **keyword_settings: Further settings, as in `neighbours=5`.

    Returns:
        An immutable model. The expected error is logged at level INFO.

    Raises:
        InputError: An argument, a file or the survey's ground truth is invalid.
    """
    source = read_survey(survey, site, ArrayLayout.parse(axes, units, variable))
    base_model = resolve_base_model(base)
    config = _configure_method(
        _get_survey_free_method(source, method) if isinstance(source, Site) else method,
        features,
        {**validate_settings(settings), **keyword_settings},
    )
    if base_model is not None and not config.method_class.TRANSFERS:
        raise InputError(f"method {config.name} cannot start from another model; --from needs --method cnn")
    options = replace(
        config.options,
        seed=validate_seed(seed),
        base=None if base_model is None else base_model.method,
        checkpoint=Path(checkpoint) if checkpoint else None,
    )
    window_size = resolve_window(window, base_model)
    with limit_blas_threads(config.method_class):
        if isinstance(source, Site):
            window_size = window_size or SURVEY_FREE_WINDOWS[config.name]
            training = TrainingSet((), source, LinkConfiguration(()), window_size, "site.toml")
        else:
            extractor = config.method_class.get_training_extractor(options)
            training = load_aligned_training_set(
                source,
                extractor,
                window_size,
                format=format,
                chip=chip,
                max_bytes=config.method_class.MAX_TRAINING_BYTES,
                single_pass=not config.method_class.NEEDS_SURVEY_RATE,
            )
        fitted_method = config.method_class.fit(training, options)
    if report := fitted_method.format_fit_report():
        log.info("%s%s", "These figures are simulated.\n" if training.site.simulated else "", report)
    return Model(
        method_name=config.name,
        method=fitted_method,
        site=training.site,
        link_config=training.link_config if training.link_config.links else None,
        window=training.window,
        seed=options.seed,
        chip=chip,
    )


def read_survey(
    survey: SurveyLike | Site, site: PathLike | Site | None = None, layout: ArrayLayout = DEFAULT_LAYOUT
) -> Survey | Site:
    """Return the `Site` that `survey` is or names, or else `resolve_survey` with `site` and `layout`."""
    if isinstance(survey, str | os.PathLike) and Path(survey).suffix.lower() == ".toml":
        survey = read_site(survey)
    if isinstance(survey, Site):
        return replace(survey, arrays=survey.arrays.override(layout))
    return resolve_survey(survey, site, layout)


def resolve_base_model(base: PathLike | Model | None) -> Model | None:
    """Return the model that `base` is or names, or None."""
    return base if base is None or isinstance(base, Model) else load(base)


def resolve_window(window: str | int | None, base_model: Model | None) -> Window | None:
    """Return the parsed `window`, else that of `base_model`, else None for the survey's default."""
    if window is not None:
        return Window.parse(window)
    return None if base_model is None else base_model.window


def validate_settings(settings: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return a copy of `settings`, which is empty for None, or raise InputError."""
    if not isinstance(settings, Mapping | None):
        raise InputError(f"settings must be a dict of values by name, got {type(settings).__name__}")
    return dict(settings or {})


def validate_seed(seed: object) -> int:
    """Return `seed` as an int, or raise InputError."""
    if not isinstance(seed, Integral) or not 0 <= int(seed) <= MAX_SEED:
        raise InputError(f"seed must be an integer from 0 to {MAX_SEED}, got {seed!r}")
    return int(seed)


def _get_survey_free_method(site: Site, method: MethodLike) -> str:
    """Return the name of the method that needs only `site`, unless the user's `method` needs a survey."""
    if not isinstance(method, str) or method not in ("auto", *SURVEY_FREE_WINDOWS):
        raise InputError(f"method {method!s:.80} needs a survey; give a manifest, or leave out --method")
    if method != "auto":
        return method
    has_fixed_transmitter = any(
        radio.role == "tx" and radio.xy_m is not None for radio in site.radios.values()
    )
    is_carried = site.target == "carried" or (site.target is None and not has_fixed_transmitter)
    return "bearing" if is_carried else "doppler"


def _configure_method(
    method: MethodLike, features: Features | None, settings: dict[str, Any]
) -> MethodConfig:
    """Return `method` with validated `settings`. The setting `features` is the argument of that name."""
    features = settings.pop("features", features)
    config = resolve_method(method, features)
    if features is not None and config.method_class is not EstimatorMethod:
        raise InputError(f"method {config.name} computes its own features; features is for an estimator")
    return config.apply_settings(settings)
