"""Out-of-fold likelihoods of the applicable observation models, and the fusion that they support."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from csiloc.core.arrays import BoolArray, FloatArray, IntArray
from csiloc.methods.auto.fusion import (
    MIN_WEIGHT,
    LikelihoodFusion,
    build_pool_terms,
    fit_fusion_weights,
    get_log_prior,
)
from csiloc.observation.base import ObservationModel
from csiloc.observation.radio_map import RadioMap
from csiloc.stats.groups import RUN_LENGTH, compute_group_means, subsample_per_group
from csiloc.stats.inference import is_significantly_lower
from csiloc.stats.probability import compute_log_sum_exp
from csiloc.tracking.state_space import StateSpace
from csiloc.validation.splitters import split_by_region, split_by_time


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """The models fitted to a whole radio map, and their outputs on windows that were held out of it."""

    held_out: str
    """What a fold consists of, for the report."""
    fold: IntArray
    is_scored: BoolArray
    """Both are over the rows of the whole radio map."""
    windows: RadioMap
    """The scored rows."""
    models: tuple[ObservationModel, ...]
    outputs: dict[str, FloatArray]
    terms: dict[str, FloatArray]

    @classmethod
    def run(
        cls,
        model_classes: Sequence[type[ObservationModel]],
        radio_map: RadioMap,
        states: StateSpace,
        fold: IntArray,
        held_out: str,
    ) -> Self:
        """Cross-validate `model_classes` on `states`, over each `fold` of `radio_map`."""
        is_scored = ~radio_map.is_pseudo_labelled & (radio_map.has_position | (states.grid is None))
        is_scored[is_scored] = subsample_per_group(
            radio_map.take[is_scored], radio_map.config.max_scored_windows, RUN_LENGTH
        )
        is_scored &= len(np.unique(fold[is_scored])) > 1
        windows = radio_map.select(is_scored)
        # A guessed spot says nothing new about the floor around it.
        is_exact = radio_map.has_position & (radio_map.is_trajectory | ~radio_map.is_pseudo_labelled)
        models = []
        outputs = {}
        for model_class in model_classes:
            if model_class.domain == "velocities":  # these follow from the geometry, and learn nothing
                model = model_class.fit(radio_map, states)
                output = model.compute_log_likelihood(windows.features, states)
            else:
                rows = is_exact | (model_class.domain == "reference-points")
                model, output = model_class.cross_validate(
                    radio_map.select(rows), states, fold[rows], is_scored[rows]
                )
            models.append(model)
            outputs[model.type_name] = output
        terms = build_pool_terms(tuple(models), outputs, states)
        return cls(held_out, fold, is_scored, windows, tuple(models), outputs, terms)

    def _find_true_states(self, states: StateSpace) -> IntArray:
        windows = self.windows
        if states.grid is None:
            return states.find_reference_points(windows.label, windows.xy_m, windows.is_trajectory)
        return states.grid.find_cells(windows.xy_m)

    def fit_weights(
        self, states: StateSpace, prior_weights: dict[str, float], prior_precision: float
    ) -> dict[str, float]:
        """Return the weights that predict the held-out `states` best, under a Gaussian prior.

        `prior_weights` and `prior_precision` are that prior's mean and precision.
        """
        return fit_fusion_weights(
            self.terms,
            self._find_true_states(states),
            log_prior=get_log_prior(states),
            sample_weight=self.windows.sample_weight,
            prior_weights=prior_weights,
            prior_precision=prior_precision,
        )

    def is_informative(self, states: StateSpace, weights: dict[str, float]) -> bool:
        """Return whether the pool of `weights` predicts held-out `states` significantly above chance."""
        if not weights:
            return False
        log_prior = get_log_prior(states)
        true_state = self._find_true_states(states)
        logits = sum((weight * self.terms[name] for name, weight in weights.items()), log_prior)
        losses = compute_log_sum_exp(logits) - logits[np.arange(len(logits)), true_state]
        take = self.windows.take
        return is_significantly_lower(
            compute_group_means(losses, take), compute_group_means(-log_prior[true_state], take)
        )


def fit_fusion(
    candidates: Sequence[type[ObservationModel]], radio_map: RadioMap, states: StateSpace
) -> tuple[LikelihoodFusion, list[CrossValidation]]:
    """Return the fusion on `states` of the `candidates` that suit `radio_map`, and the folds like later use.

    Those are other visits where the survey has them. Otherwise they are other locations and, for a survey of
    spots, whole regions too, as people also go beyond the outermost spots.
    """
    config = radio_map.config
    can_interpolate = radio_map.has_enough_positions
    applicable = [
        model_class
        for model_class in candidates
        if (can_interpolate or model_class.domain == "reference-points")
        and model_class.is_applicable(radio_map)
    ]
    validate = partial(CrossValidation.run, radio_map=radio_map, states=states)
    validation = None
    weights: dict[str, float] = {}
    revisit_probability = config.revisit_probability
    if can_interpolate:
        validation = validate(applicable, fold=radio_map.location_fold, held_out="locations")
        prior_weights = {model_class.type_name: model_class.prior_weight for model_class in applicable}
        weights = validation.fit_weights(states, prior_weights, config.weight_prior_precision)
        if not validation.is_informative(states, weights):
            revisit_probability = config.doubtful_revisit_probability
    revisit_weights = {
        model_class.type_name: model_class.get_revisit_weight(
            weights.get(model_class.type_name, 0.0), radio_map
        )
        for model_class in applicable
    }
    if radio_map.visit_fold is not None:
        validation = validate(applicable, fold=radio_map.visit_fold, held_out="visits")
        revisit_weights = validation.fit_weights(states, revisit_weights, config.revisit_prior_precision)
        revisit_probability = config.repeated_revisit_probability
    validation = validation or validate(
        applicable, fold=split_by_time(radio_map.take, 2), held_out="halves of takes"
    )
    revisit_weights = {
        name: weight
        for name, weight in revisit_weights.items()
        if weight >= MIN_WEIGHT and name in validation.terms
    }
    used = tuple(
        model
        for model in validation.models
        if model.type_name in weights | revisit_weights or model.match_weight or model.domain == "velocities"
    )
    # A window that spans a body's width averages the fading away, and with it what a repeat could match.
    step_fraction = min(1.0, radio_map.motion.speed_m_s * radio_map.window_s / config.bin_m)
    fusion = LikelihoodFusion(
        models=used,
        interpolation_weights=weights,
        revisit_weights=revisit_weights,
        revisit_probability=1.0 if states.grid is None or revisit_weights == weights else revisit_probability,
        trajectory_log_odds=config.trajectory_credit
        * (1 - 2 * step_fraction)
        * float(np.log(len(states.successor))),
    )
    if validation.held_out != "locations" or radio_map.is_trajectory.any():
        return fusion, [validation]
    region_fold = split_by_region(np.nan_to_num(radio_map.xy_m), config.region_count)
    return fusion, [
        validation,
        validate([type(model) for model in used], fold=region_fold, held_out="regions"),
    ]
