"""The interface between the pipeline and a localisation method."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from csiloc.core.arrays import Array, FloatArray
from csiloc.core.errors import InputError
from csiloc.core.fixes import Fixes
from csiloc.core.links import LinkConfiguration
from csiloc.core.posterior import Posterior
from csiloc.core.presence import PresenceSettings
from csiloc.methods.training import TrainingSet
from csiloc.signal.windows import Windows

if TYPE_CHECKING:
    from csiloc.observation.base import ObservationModel

FeatureExtractor = Callable[[Windows], Array]


@dataclass(frozen=True)
class FitOptions:
    """What the user chose for one call of `Method.fit` or `Method.recalibrate`."""

    seed: int = 0
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The entries of the method's `SETTINGS` that the user gave, in the types of their defaults."""
    base: Method | None = None
    """A fitted method to transfer from."""
    checkpoint: Path | None = None
    """The file in which long training saves its state, to resume after an interruption."""
    observation_models: tuple[type[ObservationModel], ...] = ()
    """Observation models that `auto` considers in this fit, besides the registered ones."""


class OnlineTracker(ABC):
    """A causal estimator for one take, which holds all memory of earlier windows."""

    @abstractmethod
    def update(self, time_s: FloatArray, features: Array) -> Fixes:
        """Return the fixes for the next windows, given their `time_s` (n_windows,) and `features`."""

    @classmethod
    def update_batch(
        cls, parts: Sequence[tuple[Self, slice]], time_s: FloatArray, features: Array
    ) -> list[Fixes]:
        """Return `update` of each tracker in `parts`, for its rows of `time_s` and `features`.

        The trackers are of one method, and their rows are consecutive. Override this where takes share work.
        """
        return [tracker.update(time_s[rows], features[rows]) for tracker, rows in parts]

    def get_posterior(self) -> Posterior | None:
        """Return the posterior of the latest window, or None where the method has none."""
        return None

    def get_link_motion(self) -> FloatArray | None:
        """Return each link's motion probability (n_links,) in the latest window, or None."""
        return None

    def get_diagnosis(self) -> str:
        """Return the likely cause of stale rows, such as swapped links, or "" where none is known."""
        return ""

    def configure_presence(self, settings: PresenceSettings) -> None:  # noqa: B027
        """Apply `settings` from the next window on. A method without a presence filter ignores them."""

    def export_state(self) -> dict[str, Array]:
        """Return what the tracker has learnt online, for `import_state` after a restart."""
        return {}

    def import_state(self, state: Mapping[str, Array]) -> None:  # noqa: B027
        """Restore a `state` from `export_state`. A state of another link configuration is ignored."""


class MemorylessTracker(OnlineTracker):
    """The tracker of a method whose windows are located independently."""

    def __init__(self, locate: Callable[[FloatArray, Array], Fixes]) -> None:
        self._locate = locate

    def update(self, time_s: FloatArray, features: Array) -> Fixes:
        """Return the fixes for the windows at `time_s`, from their `features` alone."""
        return self._locate(time_s, features)

    @classmethod
    def update_batch(
        cls, parts: Sequence[tuple[Self, slice]], time_s: FloatArray, features: Array
    ) -> list[Fixes]:
        """Return the fixes of each of `parts`, from one call for all of `time_s` and `features`."""
        fixes = parts[0][0].update(time_s, features)
        return [fixes] if len(parts) == 1 else [fixes.select(rows) for _, rows in parts]


class Method(ABC):
    """A fitted localisation method.

    Each is a frozen dataclass whose fields are numbers, text, bytes, arrays, or tuples, dicts and
    dataclasses of those. `csiloc.core.schema` declares how they are saved.
    """

    SETTINGS: ClassVar[Mapping[str, Any]] = {}
    """What `--set NAME=VALUE` accepts, with the defaults."""
    TRANSFERS: ClassVar[bool] = False
    """Whether `fit` can start from `FitOptions.base`."""
    MAX_TRAINING_BYTES: ClassVar[int | None] = None
    """The features of occupied takes that `fit` can use. Past it, long takes lose runs of windows."""
    MAX_BLAS_THREADS: ClassVar[int | None] = None
    """1 for a method whose matrices are small, as idle threads spin and slow it down."""
    BATCH_BYTES: ClassVar[int] = 0
    """The CSI of short takes to join for the feature extractor. Above 0, takes also share a call of
    `OnlineTracker.update_batch`, so a `locate` without a tracker must treat each window separately."""
    NEEDS_SURVEY_RATE: ClassVar[bool] = True
    """False lets `fit` read each take once, with the take's own packet rate in its link configuration."""

    @staticmethod
    @abstractmethod
    def extract_features(windows: Windows) -> Array:
        """Return features of shape (n_windows, ...), each row from its own one of `windows` alone.

        Methods that name the same function share its results in a study.
        """

    @classmethod
    def get_training_extractor(cls, options: FitOptions) -> FeatureExtractor:
        """Return the function that extracts the features for `fit` under `options`."""
        return cls.extract_features

    def get_feature_extractor(self, *, for_recalibration: bool = False) -> FeatureExtractor:
        """Return the function that extracts this fitted method's features.

        Unless `for_recalibration`, it may leave out features that the fitted method does not use.
        """
        return self.extract_features

    @classmethod
    @abstractmethod
    def fit(cls, training: TrainingSet, options: FitOptions) -> Self:
        """Return the method fitted to `training`, with the seed and settings in `options`."""

    @abstractmethod
    def locate(self, time_s: FloatArray, features: Array) -> Fixes:
        """Return fixes for a whole take's `time_s` (n_windows,) and `features`. Each may use all of it."""

    def bind_links(self, link_config: LinkConfiguration) -> Self:
        """Return the method for one take's `link_config`. Only one fitted without captures needs it."""
        return self

    def create_tracker(self) -> OnlineTracker:
        """Return a causal estimator for a new take. A method with temporal state overrides this."""
        return MemorylessTracker(self.locate)

    def compute_posterior(self, time_s: FloatArray, features: Array, *, smooth: bool = False) -> Posterior:
        """Return the posterior for a take's `time_s` (n_windows,) and `features`, causal unless `smooth`."""
        raise InputError("this model's method has no posterior; fit positions with --method auto")

    def recalibrate(self, calibration_set: TrainingSet, options: FitOptions) -> Self:
        """Return the method adapted to `calibration_set` under `options`, or itself if that is no better."""
        raise InputError("this model's method cannot be recalibrated; fit it again, or use --method auto")

    def get_recalibration_advice(self) -> str:
        """Return the cheapest way to update a stale model, as a message for the user."""
        return "Survey it again."

    def format_fit_report(self) -> str:
        """Return what fitting chose and the expected error, as a message for the user."""
        return ""
