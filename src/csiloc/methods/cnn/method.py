"""The network as a method: fitting, transfer, recalibration and locating."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from csiloc.core.arrays import FloatArray
from csiloc.core.errors import InputError
from csiloc.core.fixes import Fixes
from csiloc.core.links import LinkConfiguration
from csiloc.core.posterior import Posterior
from csiloc.core.schema import Key, register_component
from csiloc.core.site import Bounds, Point
from csiloc.core.survey import OCCUPIED
from csiloc.methods.base import FitOptions, Method, OnlineTracker
from csiloc.methods.cnn.architecture import FLATTEN_LAYER
from csiloc.methods.cnn.config import (
    DEFAULT_EPOCHS,
    DEFAULT_EPOCHS_WITHOUT_ADDITIONS,
    ReplayBuffer,
    TrainingConfig,
    TrainingResult,
)
from csiloc.methods.cnn.dataset import WindowDataset
from csiloc.methods.cnn.graph import run_network
from csiloc.methods.cnn.image import count_channels, images
from csiloc.methods.cnn.initialization import create_network, transfer_network
from csiloc.methods.cnn.network import HeatMapHead, Network
from csiloc.methods.cnn.novelty import NoveltyDetector
from csiloc.methods.cnn.postprocessing import HeatMapFilter, Postprocessor
from csiloc.methods.neighbours import find_nearest
from csiloc.methods.training import CELL_M, TrainingSet
from csiloc.tracking.state_estimates import compute_credible_radius
from csiloc.tracking.state_grid import StateGrid

log = logging.getLogger(__name__)

MIN_RECALIBRATION_GAIN = 0.05
"""The relative fall in validation error that counts: the best of many epochs gains a little by chance."""
ROOM_MARGIN_M = 1.0
"""Without `bounds_m`, the room is taken to extend this far beyond the surveyed positions."""
RADIUS_GROWTH_STALENESS = (0.2, 0.8)
"""The range over which the radius grows geometrically to the room's. It is centred on the status `stale`."""
RADIUS_GROWTH_DISTANCES = (0.6, 0.9)
"""The same range for a network that only memorised its survey, relative to its held-out novelty."""
ROOM_CELLS_PER_AXIS = 12


@register_component("cnn")
@dataclass(frozen=True, eq=False)
class Cnn(Method):
    """The convolutional network of Li et al., "Deep Transfer Learning for WiFi Localization"."""

    SETTINGS: ClassVar[Mapping[str, Any]] = {
        "preset": "small",
        "freeze": FLATTEN_LAYER,
        "device": "auto",
        "epochs": DEFAULT_EPOCHS,
        "additions": True,
    }
    TRANSFERS: ClassVar[bool] = True
    extract_features = staticmethod(images)

    network: Annotated[Network, Key("network")]
    postprocessor: Annotated[Postprocessor, Key("postprocessor")]
    novelty_detector: Annotated[NoveltyDetector | None, Key("novelty_detector")]
    """None in a model from csiloc 0.1."""
    replay_buffer: Annotated[ReplayBuffer, Key("replay_buffer")]
    validation_curve_m: Annotated[tuple[float, ...], Key("validation_curve_m")]
    """The network's mean validation error before the first epoch and after each."""
    validation_unit: Annotated[str, Key("validation_unit")]
    link_config: Annotated[LinkConfiguration, Key("link_config")]
    room_m: Annotated[Bounds, Key("room_m")]
    """Where the person may be when the signal says nothing."""
    labelled_points_m: Annotated[dict[str, Point], Key("labelled_points_m")]

    def __post_init__(self) -> None:
        encoding = self.network.encoding
        expected_shape = (len(self.link_config.links), *count_channels(self.link_config))
        if (len(encoding.mean), encoding.plane_count, encoding.stream_count) != expected_shape:
            raise ValueError("the network's input does not match the link configuration")

    @property
    def preset(self) -> str:
        """The name of the network's size."""
        return self.network.preset

    @classmethod
    def fit(cls, training: TrainingSet, options: FitOptions) -> Self:
        """Train on the positions in `training`, from random weights or from the base in `options`."""
        settings = {**cls.SETTINGS, **options.settings}
        if options.base is None and options.settings.get("freeze"):
            raise InputError("--freeze keeps layers of another model; name that model with --from")
        default_epochs = DEFAULT_EPOCHS if settings["additions"] else DEFAULT_EPOCHS_WITHOUT_ADDITIONS
        config = TrainingConfig(
            freeze=0 if options.base is None else settings["freeze"],
            epochs=options.settings.get("epochs", default_epochs),
            device=settings["device"],
            additions=settings["additions"],
            seed=options.seed,
            checkpoint=options.checkpoint,
        )
        dataset = WindowDataset.from_training_set(training, options.seed)
        if options.base is None:
            network = create_network(settings["preset"], dataset, training.link_config, config)
        else:
            base = _validate_base(options.base, training, options)
            network = transfer_network(base.network, dataset, training.link_config, config)
        if any(recording.take.is_empty for recording in training.recordings):
            log.warning("Method cnn ignores the empty takes, and always reports a person.")
        return cls._calibrate_network(_train_network(network, dataset, config), dataset, training)

    @classmethod
    def _calibrate_network(
        cls, result: TrainingResult, dataset: WindowDataset, training: TrainingSet
    ) -> Self:
        network = result.network
        outputs, fingerprints = run_network(result.validated_network, dataset.images)
        outputs = outputs[dataset.is_validation]
        has_clock = training.link_config.rate_hz is not None
        takes = [recording.take for recording in training.recordings]
        return cls(
            network=network,
            postprocessor=Postprocessor.fit(network.head, outputs, dataset, has_clock=has_clock),
            novelty_detector=NoveltyDetector.fit(fingerprints, dataset.is_validation),
            replay_buffer=result.replay_buffer,
            validation_curve_m=result.validation_curve_m,
            validation_unit=dataset.validation_unit,
            link_config=training.link_config,
            room_m=training.site.bounds_m or estimate_room_m(dataset.xy_m),
            labelled_points_m={t.label: t.people_m[0] for t in takes if t.label and len(t.people_m) == 1},
        )

    def recalibrate(self, calibration_set: TrainingSet, options: FitOptions) -> Self:
        """Train the dense layers on `calibration_set`, and on surveyed windows from elsewhere in the room.

        The result is this method unless the error on the held-out part, seeded by `options`, falls.
        """
        if not any(r.take.track or len(r.take.people_m) == 1 for r in calibration_set.recordings):
            raise InputError("a CNN learns only from known positions; give takes with x and y, or a track")
        dataset = WindowDataset.from_training_set(calibration_set, options.seed)
        old = self.replay_buffer
        nearest_m = dataset.xy_m[find_nearest(old.xy_m, dataset.xy_m, 1)[:, 0]]
        is_elsewhere = np.linalg.norm(nearest_m - old.xy_m, axis=1) > CELL_M
        replay = ReplayBuffer(old.features[is_elsewhere], old.xy_m[is_elsewhere])
        all_xy_m = np.concatenate([old.xy_m, dataset.xy_m])
        config = TrainingConfig(freeze=FLATTEN_LAYER, seed=options.seed)
        result = _train_network(self.network.extend_head(all_xy_m), dataset, config, replay)

        old_error_m, new_error_m = (
            _compute_validation_error_m(network, dataset)
            for network in (self.network, result.validated_network)
        )
        if new_error_m > (1 - MIN_RECALIBRATION_GAIN) * old_error_m:
            return self
        tuned = self._calibrate_network(result, dataset, calibration_set)
        detector = None  # without the old fingerprints, the rest of the room would count as novel
        if tuned.novelty_detector and self.novelty_detector:
            detector = tuned.novelty_detector.merge_fingerprints(self.novelty_detector)
        return replace(
            tuned,
            novelty_detector=detector,
            replay_buffer=ReplayBuffer(
                np.concatenate([tuned.replay_buffer.features, replay.features]),
                np.concatenate([tuned.replay_buffer.xy_m, replay.xy_m]),
            ),
            room_m=calibration_set.site.bounds_m or estimate_room_m(all_xy_m),
            labelled_points_m=self.labelled_points_m | tuned.labelled_points_m,
        )

    def create_tracker(self) -> OnlineTracker:
        """Return a causal estimator for a new take."""
        return CnnTracker(self)

    def locate(self, time_s: FloatArray, features: FloatArray) -> Fixes:
        """Return smoothed fixes for a whole take's `time_s` (n_windows,) and images `features`."""
        return CnnTracker(self, smooth=True).update(time_s, features)

    def compute_posterior(
        self, time_s: FloatArray, features: FloatArray, *, smooth: bool = False
    ) -> Posterior:
        """Return the filtered heat maps for `time_s` and the images `features`, causal unless `smooth`."""
        head = self.network.head
        if not isinstance(head, HeatMapHead):
            return super().compute_posterior(time_s, features, smooth=smooth)
        logits = run_network(self.network, features).outputs
        return Posterior(
            time_s, head.grid.xy_m, CnnTracker(self, smooth=smooth).update_beliefs(time_s, logits)
        )

    def get_recalibration_advice(self) -> str:
        """Return the cheapest way to update a stale model."""
        return "Record a walk with known positions, and run csiloc recalibrate."

    def format_fit_report(self) -> str:
        """Return the best epoch, and the validation error beside the centroid baseline's."""
        result = self.postprocessor
        filtering = "filtered over time" if result.motion else "window by window"
        report = (
            f"The {self.preset} network was best at epoch {np.nanargmin(self.validation_curve_m)}. "
            f"Its error on held-out {self.validation_unit}, {filtering}, is {result.error_m:.2f}"
        )
        if np.isnan(result.centroid_error_m):
            return f"{report} m."
        report += f" +/- {max(result.error_margin_m, 0.01):.2f} m"
        if not result.is_uninformative:
            return f"{report}; guessing the centre gives {result.centroid_error_m:.2f} m."
        return (
            f"{report}, which is not significantly below the {result.centroid_error_m:.2f} m of guessing the "
            "centre. Survey more positions, or use --method auto."
        )


class CnnTracker(OnlineTracker):
    """Locates one take with `method`. With `smooth`, the only call of `update` is given the whole take."""

    def __init__(self, method: Cnn, *, smooth: bool = False) -> None:
        self._method = method
        self._smooth = smooth
        self._filter: HeatMapFilter | None = None
        self._novelty_score = 0.0
        x0, y0, x1, y1 = method.room_m
        self._room = StateGrid.from_bounds(method.room_m, max(x1 - x0, y1 - y0) / ROOM_CELLS_PER_AXIS)

    def update(self, time_s: FloatArray, features: FloatArray) -> Fixes:
        """Return the fixes for the next windows, given their `time_s` (n_windows,) and images `features`."""
        if not len(time_s):
            return Fixes.create()
        method = self._method
        result = run_network(method.network, features)
        xy_m, radius_m = self._estimate_positions(time_s, result.outputs)
        staleness, prior_weight = self._update_staleness(result.fingerprints)
        # The radius grows with staleness, up to that of a uniform prior over the room.
        prior = np.broadcast_to(self._room.prior.ravel(), (len(xy_m), len(self._room)))
        prior_radius_m = compute_credible_radius(prior, self._room.xy_m, self._room.cell_m / 2, xy_m)
        radius_m *= np.maximum(prior_radius_m / radius_m, 1) ** prior_weight
        # Validation says nothing of a window without a link that the survey always had.
        is_required = [not link.optional for link in method.link_config.links]
        radius_m[~result.fingerprints[:, is_required].any(axis=2).all(axis=1)] = np.nan
        points_m = method.labelled_points_m or {OCCUPIED: (0.0, 0.0)}
        label = np.array(list(points_m))[find_nearest(xy_m, np.array(list(points_m.values())), 1)[:, 0]]
        return Fixes.create(time_s, xy_m, radius_m, label, staleness=staleness)

    def update_beliefs(self, time_s: FloatArray, logits: FloatArray) -> FloatArray:
        """Return the beliefs (n_windows, n_cells) for the heat maps `logits` of the windows at `time_s`."""
        head = self._method.network.head
        assert isinstance(head, HeatMapHead)
        if self._smooth:
            return self._method.postprocessor.smooth_beliefs(head.grid, time_s, logits)
        self._filter = self._filter or HeatMapFilter(head.grid, self._method.postprocessor)
        return self._filter.update(time_s, logits)

    def _estimate_positions(self, time_s: FloatArray, outputs: FloatArray) -> tuple[FloatArray, FloatArray]:
        head = self._method.network.head
        postprocessor = self._method.postprocessor
        if isinstance(head, HeatMapHead):
            return postprocessor.estimate_positions(head.grid, self.update_beliefs(time_s, outputs))
        return head.decode_positions_m(outputs), np.full(len(outputs), postprocessor.radius_m)

    def _update_staleness(self, fingerprints: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the staleness (n_windows,) of `fingerprints`, and the weight of the room's radius."""
        detector = self._method.novelty_detector
        if detector is None:
            return np.full(len(fingerprints), np.nan), np.zeros(len(fingerprints))
        scores = detector.compute_scores(fingerprints, self._novelty_score)
        self._novelty_score = float(scores[-1])
        if self._method.postprocessor.is_uninformative:
            weight = np.interp(detector.compute_relative_distances(scores), RADIUS_GROWTH_DISTANCES, (0, 1))
        else:
            weight = np.interp(scores, RADIUS_GROWTH_STALENESS, (0, 1))
        return scores.clip(0, 1), weight


def estimate_room_m(xy_m: FloatArray) -> Bounds:
    """Return the bounding box of the surveyed `xy_m` (n, 2), with ROOM_MARGIN_M on every side."""
    x0, y0 = (xy_m.min(axis=0) - ROOM_MARGIN_M).tolist()
    x1, y1 = (xy_m.max(axis=0) + ROOM_MARGIN_M).tolist()
    return x0, y0, x1, y1


def describe_link_differences(link_config: LinkConfiguration, expected: LinkConfiguration) -> str:
    """Return what a network of the `expected` links cannot accept in `link_config`. Names may differ."""
    actual_traits = _get_link_traits(link_config)
    return " and ".join(
        f"{actual_traits[name]} {name}, not {value}"
        for name, value in _get_link_traits(expected).items()
        if actual_traits[name] != value
    )


def _get_link_traits(link_config: LinkConfiguration) -> dict[str, str]:
    links = link_config.links
    traits = {
        "links": [str(len(links))],
        "receive antennas": [str(link.n_rx) for link in links],
        "transmit streams": [str(link.n_tx) for link in links],
        "subcarriers": [str(len(link.subcarriers)) for link in links],
        "values": ["complex" if link.has_phase else "amplitude-only" for link in links],
    }
    return {name: "/".join(sorted(set(values))) for name, values in traits.items()}


def _validate_base(base: Method, training: TrainingSet, options: FitOptions) -> Cnn:
    if not isinstance(base, Cnn):
        raise InputError("the --from model is not a CNN; give one that was fitted with --method cnn")
    if options.settings.get("preset", base.preset) != base.preset:
        raise InputError(f"the --from model has the {base.preset} preset, which is fixed; leave out --preset")
    if differences := describe_link_differences(training.link_config, base.link_config):
        raise InputError(
            f"{training.source}: its links differ from the --from model's, with {differences}; "
            "give a model with the same kind of links, or leave out --from"
        )
    return base


def _train_network(
    network: Network, dataset: WindowDataset, config: TrainingConfig, replay: ReplayBuffer | None = None
) -> TrainingResult:
    """The only entry to the modules that need torch."""
    if find_spec("torch") is None:
        raise InputError("training a CNN needs torch; install it with: pip install 'csiloc[cnn]'")
    from csiloc.methods.cnn.training_loop import train_network

    return train_network(network, dataset, config, replay)


def _compute_validation_error_m(network: Network, dataset: WindowDataset) -> float:
    outputs = run_network(network, dataset.images[dataset.is_validation]).outputs
    errors_m = network.head.decode_positions_m(outputs) - dataset.xy_m[dataset.is_validation]
    return float(np.linalg.norm(errors_m, axis=1).mean())
