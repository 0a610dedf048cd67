"""The log-linear pool of the observation models' likelihoods, and the fitting of its weights."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated

import numpy as np

from csiloc.core.arrays import Array, FloatArray, IntArray
from csiloc.core.schema import Key, register_component
from csiloc.observation.base import ObservationModel
from csiloc.observation.radio_map import Features, count_rows
from csiloc.stats.distances import compute_interpolation_weights
from csiloc.stats.probability import compute_log_sum_exp, compute_softmax
from csiloc.tracking.state_space import StateSpace
from csiloc.tracking.survey_filter import LikelihoodBatch

NEWTON_ITERATIONS = 8
MAX_WEIGHT = 4.0
MIN_WEIGHT = 0.005
"""A model below this weight is not worth computing."""

LogLikelihoods = Mapping[str, FloatArray]
"""Each model's output, by its type name."""


@register_component("likelihood-fusion")
@dataclass(frozen=True, eq=False)
class LikelihoodFusion:
    """A mixture of two log-linear pools: for a person at unsurveyed positions, and at surveyed spots.

    L(s) = (1 - q) N[sum_m u_m l_m(s)] + q N[sum_m v_m l_m(s)], where N[l] is exp(l), scaled to a mean of 1
    under the prior. A reference point has its cell's likelihood, times the models' match ratios.
    """

    models: Annotated[tuple[ObservationModel, ...], Key("models")]
    interpolation_weights: Annotated[Mapping[str, float], Key("interpolation_weights")]
    """u, by type name."""
    revisit_weights: Annotated[Mapping[str, float], Key("revisit_weights")]
    """v, by type name."""
    revisit_probability: Annotated[float, Key("revisit_probability")]
    """q"""
    trajectory_log_odds: Annotated[float, Key("trajectory_log_odds")]
    """Added to the log-likelihood of each reference point of a walk."""

    def scale_weights(self, factor: float) -> LikelihoodFusion:
        """Return the fusion with the weights of both pools multiplied by `factor`."""
        interpolation, revisit = (
            {name: factor * weight for name, weight in weights.items()}
            for weights in (self.interpolation_weights, self.revisit_weights)
        )
        return replace(self, interpolation_weights=interpolation, revisit_weights=revisit)

    def compute_log_likelihoods(self, features: Features, states: StateSpace) -> dict[str, FloatArray]:
        """Return each model's log-likelihood of `features` on `states`."""
        return {model.type_name: model.compute_log_likelihood(features, states) for model in self.models}

    def combine_terms(
        self, outputs: LogLikelihoods, terms: LogLikelihoods, states: StateSpace
    ) -> LikelihoodBatch:
        """Fuse the models' `outputs`, of which `terms` is the result of `build_pool_terms` on `states`."""
        log_prior = get_log_prior(states)
        pools = []
        for weights, probability in (
            (self.interpolation_weights, 1 - self.revisit_probability),
            (self.revisit_weights, self.revisit_probability),
        ):
            if probability > 0:
                pool = np.zeros((count_rows(outputs), len(log_prior)), np.float32)
                for name, weight in weights.items():
                    pool += weight * terms[name]
                pool -= compute_log_sum_exp(pool + log_prior)[:, None] - np.float32(np.log(probability))
                pools.append(pool)
        pooled = pools[0] if len(pools) == 1 else compute_log_sum_exp(np.array(pools), axis=0)
        if states.grid is None:
            return LikelihoodBatch(pooled[:, :0], pooled)
        points = pooled[:, states.reference_cell] * np.isfinite(states.reference_xy_m[:, 0])
        points += states.is_trajectory * np.float32(self.trajectory_log_odds)
        velocities = None
        for model in self.models:
            output = outputs[model.type_name]
            if model.match_weight:
                points += model.match_weight * np.fmax(output, -1e4)
            if model.domain == "velocities":
                weighted = output if model.prior_weight == 1 else model.prior_weight * output
                velocities = weighted if velocities is None else velocities + weighted
        return LikelihoodBatch(pooled, points, velocities)


def get_log_prior(states: StateSpace) -> FloatArray:
    """Return the log prior of the pools' states: the cells of `states`, or else its reference points."""
    prior = np.full(len(states), 1 / len(states)) if states.grid is None else states.grid.prior.ravel()
    return np.log(prior).astype(np.float32)


@lru_cache(maxsize=4)
def _get_spot_interpolation(states: StateSpace) -> tuple[IntArray, FloatArray]:
    spots = np.flatnonzero(~states.is_trajectory & np.isfinite(states.reference_xy_m[:, 0]))
    return spots, compute_interpolation_weights(states.reference_xy_m[spots], states.cell_xy_m) if len(
        spots
    ) else np.empty(0)


def build_pool_terms(
    models: tuple[ObservationModel, ...], outputs: LogLikelihoods, states: StateSpace
) -> dict[str, FloatArray]:
    """Return the `outputs` of `models` on the pools' states. Those at spots are interpolated to the cells."""
    terms: dict[str, Array] = {}
    for model in models:
        output = outputs[model.type_name]
        if model.domain == "cells":
            terms[model.type_name] = output
        elif model.domain == "reference-points" and states.grid is None:
            terms[model.type_name] = np.fmax(output, np.nanmin(output, axis=1, keepdims=True))
        elif model.domain == "reference-points" and len((found := _get_spot_interpolation(states))[0]):
            spots, weights = found
            is_known = np.isfinite(output[:, spots])
            term = np.where(is_known, output[:, spots], 0) @ weights
            terms[model.type_name] = term if is_known.all() else term / (is_known @ weights).clip(1e-30)
    return terms


def fit_fusion_weights(
    out_of_fold: LogLikelihoods,
    true_state: IntArray,
    *,
    log_prior: FloatArray,
    sample_weight: FloatArray,
    prior_weights: Mapping[str, float],
    prior_precision: float,
) -> dict[str, float]:
    """Return the non-negative weights under which each row's `true_state` is most probable, by name.

    `out_of_fold` holds log-likelihoods (n_rows, n_states), and `log_prior` has shape (n_states,). The loss
    is the cross-entropy weighted by `sample_weight`, plus `prior_precision` / 2 times the squared distance
    from `prior_weights`. It is convex, and is minimised by a damped, projected Newton's method.
    """
    names = [name for name, values in out_of_fold.items() if np.ptp(values, axis=1).any()]
    if not names:
        return {}
    terms = np.stack([out_of_fold[name] for name in names], axis=1, dtype=np.float32)
    terms -= terms[np.arange(len(terms)), :, true_state][..., None]
    centre = np.array([prior_weights[name] for name in names])

    def compute_loss(weights: FloatArray) -> tuple[float, FloatArray]:
        logits = log_prior + weights.astype(np.float32) @ terms
        penalty = prior_precision / 2 * np.sum((weights - centre) ** 2)
        return float(sample_weight @ compute_log_sum_exp(logits) + penalty), logits

    weights = np.zeros(len(names))
    loss, logits = compute_loss(weights)
    for _ in range(NEWTON_ITERATIONS):
        weighted = terms * compute_softmax(logits)[:, None]
        mean = weighted.sum(axis=2)
        hessian = np.tensordot(sample_weight, weighted @ terms.mT, 1) - (mean.T * sample_weight) @ mean
        hessian += prior_precision * np.eye(len(names))
        descent = prior_precision * (centre - weights) - sample_weight @ mean
        is_free = (weights > 0) | (descent > 0)
        step = np.zeros(len(names))
        step[is_free] = np.linalg.solve(hessian[np.ix_(is_free, is_free)], descent[is_free])
        for fraction in (1, 0.25, 0.05):
            candidate = (weights + fraction * step).clip(0, MAX_WEIGHT)
            if (result := compute_loss(candidate))[0] < loss:
                break
        else:
            break
        weights = candidate
        loss, logits = result
    return {name: float(weight) for name, weight in zip(names, weights, strict=True) if weight >= MIN_WEIGHT}
