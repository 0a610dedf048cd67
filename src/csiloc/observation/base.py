"""The interface of an observation model, and the registry from which `auto` selects."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal, Self

import numpy as np

from csiloc.core.arrays import Array, BoolArray, FloatArray, IntArray
from csiloc.core.schema import register_component
from csiloc.observation.radio_map import Features, RadioMap, select_rows
from csiloc.signal.windows import Windows
from csiloc.tracking.state_space import StateSpace
from csiloc.validation.splitters import get_test_masks

Domain = Literal["cells", "reference-points", "velocities"]


class ObservationModel(ABC):
    """A fitted likelihood p(features | state). A subclass is a frozen dataclass whose fields have keys."""

    type_name: ClassVar[str]
    """The model's key in the registry, in the fusion weights and in the model file."""
    domain: ClassVar[Domain] = "cells"
    """The states that `compute_log_likelihood` distinguishes."""
    prior_weight: ClassVar[float] = 0.0
    """The fusion weight that the model gets where the survey is too small to show a better one."""
    match_weight: ClassVar[float] = 0.0
    """Its weight as a likelihood ratio of a reference point against unsurveyed floor."""
    measures_fit: ClassVar[bool] = False
    """Whether log-likelihoods are comparable between windows, so that low ones are a sign of staleness."""

    @classmethod
    def is_applicable(cls, radio_map: RadioMap) -> bool:
        """Return whether the site, links and ground truth of `radio_map` suit this model."""
        return True

    @classmethod
    def get_revisit_weight(cls, interpolation_weight: float, radio_map: RadioMap) -> float:
        """Return the weight at a surveyed spot, where `radio_map` has no second visit to validate it on.

        `interpolation_weight` is the weight that validation gave for unsurveyed positions.
        """
        return interpolation_weight

    @staticmethod
    def extract_features(windows: Windows) -> Mapping[str, Array]:
        """Return named arrays (n_windows, ...) that this model needs besides the fingerprint.

        Each row comes from its own one of `windows` alone. NaN marks a missing value.
        """
        return {}

    @classmethod
    @abstractmethod
    def fit(cls, radio_map: RadioMap, states: StateSpace) -> Self:
        """Return the model fitted to the labelled windows of `radio_map`, for use on `states`."""

    @abstractmethod
    def compute_log_likelihood(self, features: Features, states: StateSpace) -> FloatArray:
        """Return the log-likelihood of each window of `features`, or zeros where it has no information.

        The shape depends on `domain`: (n_windows, n_cells) at `states.cell_xy_m`; (n_windows,
        n_reference_points), NaN for points that the fit did not see; or (n_windows, n_velocity_modes,
        n_cells).
        """

    @classmethod
    def fit_rows(cls, radio_map: RadioMap, states: StateSpace, is_used: BoolArray) -> Self:
        """Return `fit` of the rows of `radio_map` in the mask `is_used`, for `states`."""
        return cls.fit(radio_map.select(is_used), states)

    @classmethod
    def cross_validate(
        cls, radio_map: RadioMap, states: StateSpace, fold: IntArray, is_scored: BoolArray
    ) -> tuple[Self, FloatArray]:
        """Return the model fitted to all of `radio_map`, and out-of-fold log-likelihoods on `states`.

        `fold` (n_rows,) partitions the rows. The log-likelihoods are of the rows in the mask
        `is_scored`, each from a fit without its fold. Override this where folds can share work.
        """
        parts = []
        for is_test in get_test_masks(fold):
            model = cls.fit_rows(radio_map, states, ~is_test)
            parts.append(
                model.compute_log_likelihood(select_rows(radio_map.features, is_test & is_scored), states)
            )
        return cls.fit(radio_map, states), merge_folds(parts, fold, is_scored)


def merge_folds(parts: Sequence[FloatArray], fold: IntArray, is_scored: BoolArray) -> FloatArray:
    """Return the rows of `parts`, one part for each `fold`, in the order of the mask `is_scored`."""
    merged = np.empty((is_scored.sum(), *parts[0].shape[1:]), np.float32)
    for part, is_test in zip(parts, get_test_masks(fold), strict=True):
        merged[is_test[is_scored]] = part
    return merged


OBSERVATION_MODELS: dict[str, type[ObservationModel]] = {}


def register_observation_model[T: type[ObservationModel]](model_class: T) -> T:
    """Let `auto` fit, weigh, save and load `model_class`. Use it as a class decorator."""
    OBSERVATION_MODELS[model_class.type_name] = model_class
    return register_component(f"observation/{model_class.type_name}")(model_class)
