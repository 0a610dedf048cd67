"""The k-nearest-neighbour baseline on a window's mean amplitudes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from csiloc.core.arrays import FloatArray
from csiloc.core.errors import InputError
from csiloc.core.fixes import Fixes
from csiloc.core.schema import Key, register_component
from csiloc.core.survey import EMPTY
from csiloc.methods.base import FitOptions, Method
from csiloc.methods.neighbours import FingerprintDatabase
from csiloc.methods.training import TrainingSet
from csiloc.signal.amplitude import compute_column_means, compute_mean_amplitudes, impute_missing


@register_component("knn")
@dataclass(frozen=True, eq=False)
class Knn(Method):
    """Locates a window at the mean position of its nearest fingerprints, by Euclidean distance."""

    SETTINGS: ClassVar[Mapping[str, Any]] = {"neighbours": 3}
    MAX_BLAS_THREADS: ClassVar[int | None] = 1
    BATCH_BYTES: ClassVar[int] = 1 << 20
    NEEDS_SURVEY_RATE: ClassVar[bool] = False
    extract_features = staticmethod(compute_mean_amplitudes)

    database: Annotated[FingerprintDatabase, Key("database")]
    feature_mean: Annotated[FloatArray, Key("feature_mean", "features")]
    """Replaces missing features."""
    neighbour_count: Annotated[int, Key("neighbour_count")]

    @classmethod
    def fit(cls, training: TrainingSet, options: FitOptions) -> Self:
        """Store the labelled windows of `training`, with the neighbour count in `options`."""
        neighbour_count = {**cls.SETTINGS, **options.settings}["neighbours"]
        if neighbour_count < 1:
            raise InputError(f"neighbours must be at least 1, got {neighbour_count}")
        examples = training.examples
        feature_mean = compute_column_means(examples.features).astype(examples.features.dtype)
        fingerprints = impute_missing(examples.features, feature_mean)
        database = FingerprintDatabase(fingerprints, examples.xy_m, examples.label)
        return cls(database, feature_mean, neighbour_count)

    def locate(self, time_s: FloatArray, features: FloatArray) -> Fixes:
        """Return fixes at `time_s` (n_windows,) for `features` (n_windows, n_features)."""
        return self.database.vote(time_s, impute_missing(features, self.feature_mean), self.neighbour_count)

    def recalibrate(self, calibration_set: TrainingSet, options: FitOptions) -> Self:
        """Replace the fingerprints of the reference points in `calibration_set`. `options` is unused.

        The others are shifted as the empty room was, or its new windows would be nearest to every query.
        """
        if not calibration_set.has_labelled_takes:
            return self
        old = self.database
        new = calibration_set.examples
        fingerprints = impute_missing(new.features, self.feature_mean)
        was_empty = old.label == EMPTY
        shift = np.zeros_like(fingerprints[0])
        if new.is_empty.any() and was_empty.any():
            shift = fingerprints[new.is_empty].mean(axis=0) - old.fingerprints[was_empty].mean(axis=0)
        is_kept = np.ones(len(old.label), bool)
        for label, xy_m in zip(new.reference_points.label, new.reference_points.xy_m, strict=True):
            is_kept &= (old.label != label) | ~np.isclose(old.xy_m, xy_m, equal_nan=True).all(axis=1)
        database = FingerprintDatabase(
            np.concatenate([old.fingerprints[is_kept] + shift, fingerprints]),
            np.concatenate([old.xy_m[is_kept], new.xy_m]),
            np.concatenate([old.label[is_kept], new.label]),
        )
        return replace(self, database=database)
