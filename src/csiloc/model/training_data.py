"""The training set of a survey, for fitting and for recalibration."""

from csiloc.core.links import LinkConfiguration, Window
from csiloc.core.survey import Survey
from csiloc.methods.base import FeatureExtractor
from csiloc.methods.training import TrainingSet
from csiloc.model.loading import load_survey, load_training_set


def load_aligned_training_set(
    survey: Survey,
    extractor: FeatureExtractor,
    window: Window | None,
    link_config: LinkConfiguration | None = None,
    *,
    format: str | None,
    chip: str | None,
    max_bytes: int | None = None,
    single_pass: bool = False,
) -> TrainingSet:
    """Return `load_training_set` of the same arguments, with estimated times for routes that have none.

    Only a survey with such a route is held in memory whole, since the alignment needs all of its walks.
    """
    if all(take.track is None or take.track.time_s is not None for take in survey.takes):
        return load_training_set(
            survey,
            extractor,
            window,
            link_config,
            format=format,
            chip=chip,
            max_bytes=max_bytes,
            single_pass=single_pass,
        )
    from csiloc.model.routes import align_routes

    windowed = load_survey(survey, window, link_config, format=format, chip=chip)
    return align_routes(windowed).build_training_set(extractor)
