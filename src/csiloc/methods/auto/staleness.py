"""Detection of a signal that the survey does not explain."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from csiloc.core.arrays import FloatArray
from csiloc.core.schema import Key, register_component
from csiloc.methods.auto.cross_validation import CrossValidation
from csiloc.methods.auto.fusion import LikelihoodFusion, LogLikelihoods, get_log_prior
from csiloc.observation.novelty import NoveltyModel
from csiloc.observation.radio_map import Features, RadioMap
from csiloc.stats.moving_average import ExponentialMovingAverage
from csiloc.stats.probability import compute_sigmoid, compute_softmax
from csiloc.tracking.state_space import StateSpace
from csiloc.validation.splitters import get_test_masks

MISFIT_TAIL_FACTOR = 1.3
"""A misfit has heavier tails than the novelty, as an obstructed path stays so for seconds."""
MIN_PERSISTENCE = 0.6
"""Of a score's variance. Other people and other walks shift a score for longer than a survey's folds show."""
LOG_ODDS_PER_DEVIATION = 3.0
"""Staleness goes from 0.05 to 0.95 over two standard deviations around the threshold."""


@register_component("staleness-detector")
@dataclass(frozen=True, eq=False)
class StalenessDetector:
    """A control chart (EWMA) for each anomaly score, with limits from the held-out windows.

    The first score is the fingerprint's novelty. Each further one is a model's misfit at the positions that
    the models support together, which rises where they, or their links, disagree.
    """

    novelty: Annotated[NoveltyModel, Key("novelty")]
    weights: Annotated[Mapping[str, float], Key("weights")]
    """Of the pool that gives the positions."""
    monitored: Annotated[tuple[str, ...], Key("monitored")]
    """The type names of the models whose misfit is a score."""
    median: Annotated[FloatArray, Key("median", "scores")]
    deviation: Annotated[FloatArray, Key("deviation", "scores")]
    """Of one window's score, and infinite for a score that is not used."""
    persistence: Annotated[FloatArray, Key("persistence", "scores")]
    """The fraction of each score's variance that averaging windows does not remove."""
    forgetting_time_s: Annotated[float, Key("forgetting_time_s")]
    threshold: Annotated[float, Key("threshold")]

    @classmethod
    def fit(
        cls, radio_map: RadioMap, states: StateSpace, fusion: LikelihoodFusion, validation: CrossValidation
    ) -> Self:
        """Return the detector for `fusion` on `states`, with limits from the `validation` of `radio_map`."""
        config = radio_map.config
        novelty, held_out_novelty = NoveltyModel.fit(radio_map, validation.is_scored)
        weights = fusion.interpolation_weights
        monitored = tuple(
            model.type_name for model in fusion.models if model.type_name in weights and model.measures_fit
        )
        scores = np.column_stack(
            [held_out_novelty, *_compute_misfits(validation.terms, weights, monitored, states)]
        )
        forgetting_time_s = float(-radio_map.window_s / np.log(config.staleness_forgetting_factor))
        if not len(scores) or np.isnan(scores).any():
            ones = np.ones(scores.shape[1])
            return cls(
                novelty,
                weights,
                monitored,
                ones,
                np.inf * ones,
                ones,
                forgetting_time_s,
                config.staleness_threshold,
            )
        windows = validation.windows
        averages = np.vstack(
            [
                ExponentialMovingAverage(forgetting_time_s).update(windows.time_s[is_own], scores[is_own])[0]
                for is_own in get_test_masks(windows.take)
            ]
        )
        median = np.median(scores, axis=0)
        deviation = _estimate_deviation(scores - median)
        persistence = ((_estimate_deviation(averages - median) / deviation) ** 2).clip(MIN_PERSISTENCE, 1)
        deviation[1:] *= MISFIT_TAIL_FACTOR
        # Limits from few independent windows are uncertain, as in Student's t against the normal.
        threshold = config.staleness_threshold * (1 + 6 / float(windows.sample_weight.sum()))
        # A negative misfit is a likelihood ratio above 1. Where those are typical, 1 is a limit too.
        is_ratio = np.r_[False, median[1:] < 0]
        limit = np.maximum(0, np.quantile(scores, 0.95, axis=0) + 1)
        deviation[is_ratio] = np.minimum(deviation, (limit - median) / (threshold * np.sqrt(persistence)))[
            is_ratio
        ]
        return cls(novelty, weights, monitored, median, deviation, persistence, forgetting_time_s, threshold)

    def compute_scores(self, features: Features, terms: LogLikelihoods, states: StateSpace) -> FloatArray:
        """Return anomaly scores (n_windows, n_scores) of `features`, given the pool `terms` on `states`."""
        misfits = _compute_misfits(terms, self.weights, self.monitored, states)
        return np.column_stack([self.novelty.compute_novelty(features), *misfits])

    def standardize_scores(self, scores: FloatArray) -> FloatArray:
        """Return `scores` in standard deviations, clipped so that an average recovers soon after a burst."""
        return ((scores - self.median) / self.deviation).clip(-3 * self.threshold, 3 * self.threshold)


def _estimate_deviation(centred: FloatArray) -> FloatArray:
    """Return each column's standard deviation, from its upper tail where that is heavier than normal."""
    lower, upper = np.quantile(centred, [0.1, 0.95], axis=0)
    return np.maximum(np.maximum(upper / 1.64, (upper - lower) / 2.93), 1e-2)


def _compute_misfits(
    terms: LogLikelihoods, weights: Mapping[str, float], names: tuple[str, ...], states: StateSpace
) -> list[FloatArray]:
    """Return minus the expectation (n_windows,) of the `terms` with `names`, under the pool of `weights`."""
    if not names:
        return []
    posterior = compute_softmax(
        sum((weight * terms[name] for name, weight in weights.items()), get_log_prior(states))
    )
    return [-np.vecdot(posterior, terms[name]) for name in names]


class StalenessMonitor:
    """The state of a `StalenessDetector` within one take."""

    def __init__(self, detector: StalenessDetector) -> None:
        self._detector = detector
        self._average = ExponentialMovingAverage(detector.forgetting_time_s)

    def update(self, time_s: FloatArray, scores: FloatArray) -> FloatArray:
        """Return the staleness (n_windows,) of the next windows, given their `time_s` and `scores`."""
        detector = self._detector
        averages, counts = self._average.update(time_s, detector.standardize_scores(scores))
        variance = detector.persistence + (1 - detector.persistence) / counts[:, None] ** 2
        return compute_sigmoid(
            LOG_ODDS_PER_DEVIATION * ((averages / np.sqrt(variance)).max(axis=1) - detector.threshold)
        )
