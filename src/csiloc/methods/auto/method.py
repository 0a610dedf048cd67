"""The default method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Self

from csiloc.core.arrays import Array, FloatArray
from csiloc.core.errors import InputError
from csiloc.core.fixes import Fixes
from csiloc.core.posterior import Posterior
from csiloc.core.schema import Key, register_component
from csiloc.core.survey import OCCUPIED
from csiloc.methods.auto.locator_fitting import fit_locator
from csiloc.methods.auto.recalibration import Recalibration, update_background
from csiloc.methods.auto.records import RecordExtractor
from csiloc.methods.auto.survey_data import (
    build_radio_map,
    collect_empty_features,
    get_ticks_per_second,
    list_occupied_takes,
    subtract_background,
)
from csiloc.methods.auto.target_inference import is_transmitter_carried
from csiloc.methods.auto.tracker import AutoTracker, Locator, PositionTracker, add_positions
from csiloc.methods.base import FeatureExtractor, FitOptions, Method, OnlineTracker
from csiloc.methods.presence import Presence
from csiloc.methods.training import TakeFeatures, TrainingSet
from csiloc.observation import register_built_in_models
from csiloc.observation.background import Background
from csiloc.observation.base import OBSERVATION_MODELS, ObservationModel
from csiloc.observation.config import EstimatorConfig
from csiloc.signal.windows import Windows

register_built_in_models()

UNKNOWN_TARGET_NOTE = (
    "The target is unknown, so validation weighed the models for both kinds. If the person carries the "
    'transmitter, set target = "carried" in site.toml: a signal then always means occupied.'
)
INFERRED_TARGET_NOTE = (
    "The signal differs between positions as that of a carried radio does, so positions are estimated for "
    'one. Set target in site.toml to "carried" or "device-free" to confirm or override that.'
)


def list_candidates(extra: Sequence[type[ObservationModel]] = ()) -> list[type[ObservationModel]]:
    """Return the registered observation models, and the `extra` ones."""
    return list((OBSERVATION_MODELS | {model_class.type_name: model_class for model_class in extra}).values())


@register_component("auto")
@dataclass(frozen=True, eq=False)
class Auto(Method):
    """A presence filter, and a calibrated Bayes filter over the observation models that validation chose."""

    SETTINGS: ClassVar[Mapping[str, Any]] = Presence.SETTINGS
    MAX_TRAINING_BYTES: ClassVar[int | None] = 128_000_000
    MAX_BLAS_THREADS: ClassVar[int | None] = 1
    BATCH_BYTES: ClassVar[int] = 1 << 23
    CONFIG: ClassVar[EstimatorConfig] = EstimatorConfig()
    """The constants for new models. A fitted one keeps its own."""

    presence: Annotated[Presence, Key("presence")]
    background: Annotated[Background, Key("background")]
    locator: Annotated[Locator | None, Key("locator")]
    """None where only the empty room was surveyed."""
    report: Annotated[str, Key("report")]

    @staticmethod
    def extract_features(windows: Windows) -> Array:
        """Return a record for each of `windows`, with the features of every registered observation model."""
        return RecordExtractor.from_models(list_candidates())(windows)

    @classmethod
    def get_training_extractor(cls, options: FitOptions) -> FeatureExtractor:
        """Return the extractor for the registered observation models, and those in `options`."""
        if not options.observation_models:
            return cls.extract_features
        return RecordExtractor.from_models(list_candidates(options.observation_models))

    def get_feature_extractor(self, *, for_recalibration: bool = False) -> FeatureExtractor:
        """Return the extractor for the models in use or, `for_recalibration`, for every candidate."""
        if for_recalibration:
            return RecordExtractor.from_models(self._list_own_candidates())
        if self.locator is None:
            return self.presence.get_feature_extractor()
        return RecordExtractor.from_models(self.locator.estimator.fusion.models)

    def _list_own_candidates(self) -> list[type[ObservationModel]]:
        return list_candidates(
            [type(model) for model in self.locator.estimator.fusion.models] if self.locator else ()
        )

    @classmethod
    def fit(cls, training: TrainingSet, options: FitOptions) -> Self:
        """Return the method fitted to `training`, with the seed and settings in `options`."""
        occupied = list_occupied_takes(training)
        empty = collect_empty_features(training)
        if not occupied and empty is None:
            raise InputError(
                f"{training.source}: no row says who was where; fill in label, x and y, or track"
            )
        if not occupied:
            return cls(
                Presence.fit(training, options), Background.fit(empty, {}, training.link_config), None, ""
            )
        radio_map = build_radio_map(occupied, training, cls.CONFIG, options.seed)
        lines = []
        if training.site.target is None and empty is None:
            if is_transmitter_carried(radio_map):
                radio_map = replace(radio_map, site=replace(training.site, target="carried"))
            lines = [INFERRED_TARGET_NOTE if radio_map.site.target else UNKNOWN_TARGET_NOTE]
        background = Background.fit(
            empty, radio_map.features, training.link_config, is_carried=radio_map.site.target == "carried"
        )
        radio_map = subtract_background(radio_map, background)
        locator, locator_lines = fit_locator(
            list_candidates(options.observation_models), radio_map, background, get_ticks_per_second(training)
        )
        return cls(Presence.fit(training, options), background, locator, "\n".join(lines + locator_lines))

    def create_tracker(self) -> OnlineTracker:
        """Return a causal estimator for a new take."""
        presence = self.presence.create_tracker()
        return (
            presence
            if self.locator is None
            else AutoTracker(presence, PositionTracker(self.locator, self.background))
        )

    def locate(self, time_s: FloatArray, features: Array) -> Fixes:
        """Return smoothed fixes for a whole take's `time_s` and `features`."""
        presence = self.presence.locate(time_s, features)
        if self.locator is None:
            return presence
        tracker = PositionTracker(self.locator, self.background, smooth=True)
        return add_positions(presence, features, [(tracker, slice(0, len(time_s)))])[0]

    def compute_posterior(self, time_s: FloatArray, features: Array, *, smooth: bool = False) -> Posterior:
        """Return the posterior for a take's `time_s` and `features`, which is causal unless `smooth`."""
        if self.locator is not None:
            tracker = PositionTracker(
                replace(self.locator, second_target=None), self.background, smooth=smooth
            )
            tracker.update(time_s, features, keep_beliefs=True)
            if (posterior := tracker.build_posterior()) is not None:
                return posterior
        raise InputError("this model has no posterior over the floor, as its survey has no x and y")

    def recalibrate(self, calibration_set: TrainingSet, options: FitOptions) -> Self:
        """Return the method adapted to the empty, labelled and unlabelled takes of `calibration_set`."""
        method = self
        if (empty := collect_empty_features(calibration_set)) is not None and not self.presence.is_carried:
            presence = self.presence.recalibrate(calibration_set, options)
            background = update_background(self.background, empty, calibration_set.source)
            method = replace(self, presence=presence, background=background)
        occupied = list_occupied_takes(calibration_set)
        if (locator := method.locator) is None:
            return method._add_first_positions(occupied, calibration_set, options) if occupied else method
        recalibration = Recalibration(self._list_own_candidates(), method.background, calibration_set)
        lines: list[str] = []
        if occupied:
            locator, lines = recalibration.add_labelled_takes(locator, occupied)
        if unlabelled := method._select_occupied_windows(calibration_set):
            locator = recalibration.add_unlabelled_takes(locator, unlabelled)[0]
        if locator is method.locator:
            return method
        return replace(method, locator=locator, report="\n".join(lines) or self.report)

    def _add_first_positions(
        self, takes: Sequence[TakeFeatures], calibration_set: TrainingSet, options: FitOptions
    ) -> Self:
        """Return the presence-only model with a locator for `takes`, relative to the room as it is now."""
        radio_map = build_radio_map(takes, calibration_set, self.CONFIG, options.seed)
        background = self.background
        if not background.links:
            background = replace(
                background, links=Background.fit(None, radio_map.features, radio_map.link_config).links
            )
        locator, lines = fit_locator(
            list_candidates(),
            subtract_background(radio_map, background),
            background,
            get_ticks_per_second(calibration_set),
        )
        return replace(self, background=background, locator=locator, report="\n".join(lines))

    def _select_occupied_windows(self, calibration_set: TrainingSet) -> list[TakeFeatures]:
        """Return the unlabelled takes of `calibration_set`, without the windows of an empty room."""
        takes = []
        for take in calibration_set.unlabelled:
            if (is_occupied := self.presence.locate(take.time_s, take.features).label == OCCUPIED).any():
                takes.append(
                    replace(take, time_s=take.time_s[is_occupied], features=take.features[is_occupied])
                )
        return takes

    def get_recalibration_advice(self) -> str:
        """Return the cheapest way to update this model."""
        if self.background.empty_fingerprint:
            return (
                "Record it empty for ten seconds, then run: csiloc recalibrate MODEL --empty CAPTURE -o NEW"
            )
        return "Give csiloc recalibrate fresh takes, labelled or not, from most of the surveyed area."

    def format_fit_report(self) -> str:
        """Return the chosen models, the expected error and what presence rests on."""
        return "\n".join(filter(None, [self.report, self.presence.format_fit_report()]))
