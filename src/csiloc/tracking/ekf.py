"""An extended Kalman filter and its smoother, run on every component of a Gaussian mixture at once."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from csiloc.core.arrays import FloatArray, IntArray


class LinearTransition(NamedTuple):
    """x' = F x + w, with w ~ N(0, Q)."""

    matrix: FloatArray
    """F, (n_states, n_states)."""
    noise: FloatArray
    """Q, (n_states, n_states)."""


class LinearizedMeasurement(NamedTuple):
    """One scalar measurement z = h(x) + v, linearised at each component's mean."""

    innovation: FloatArray
    """z - h(x), (n_components,)."""
    jacobian: FloatArray
    """H, (n_components, n_states)."""
    noise_variance: FloatArray
    """R, (n_components,) or (1,)."""


@dataclass(frozen=True, eq=False)
class GaussianMixture:
    """Weighted Gaussian hypotheses of a state."""

    mean: FloatArray
    """(n_components, n_states)"""
    covariance: FloatArray
    """(n_components, n_states, n_states)"""
    weight: FloatArray
    """(n_components,): sums to 1."""
    mode: IntArray
    """(n_components,): a discrete part of the state, which never changes."""

    def select(self, index: IntArray) -> Self:
        """Return the components at `index`, with their weights normalised."""
        weight = self.weight[index]
        return type(self)(self.mean[index], self.covariance[index], weight / weight.sum(), self.mode[index])

    def concatenate(self, other: GaussianMixture, probability: float) -> Self:
        """Return these components, followed by those of `other`, which get the total weight `probability`."""
        return type(self)(
            np.concatenate([self.mean, other.mean]),
            np.concatenate([self.covariance, other.covariance]),
            np.concatenate([(1 - probability) * self.weight, probability * other.weight]),
            np.concatenate([self.mode, other.mode]),
        )

    def predict(self, transition: LinearTransition) -> Self:
        """Return the mixture after `transition`: x = F x, P = F P F' + Q."""
        matrix, noise = transition
        return replace(
            self, mean=self.mean @ matrix.T, covariance=matrix @ self.covariance @ matrix.T + noise
        )

    def update(
        self,
        measurements: Iterable[LinearizedMeasurement],
        compute_log_density: Callable[[FloatArray, FloatArray], FloatArray],
        degrees_of_freedom: float,
    ) -> tuple[Self, float, FloatArray]:
        """Return the mixture after `measurements`, their log predictive density, and innovation^2 / S.

        The last has shape (n_measurements, n_components). The measurements are applied one at a time.

        For each, S = H P H' + R, and the weights grow by `compute_log_density(innovation, S)`. The gain is
        K = P H' / (H P H' + c R). c = max(1, (nu + innovation^2 / S) / (nu + 1)) is the reweighting of
        Student-t noise with nu = `degrees_of_freedom`, which limits the effect of an outlier.
        """
        correction = np.zeros_like(self.mean)
        covariance = self.covariance.copy()
        moments = []
        for innovation, jacobian, noise_variance in measurements:
            innovation = innovation - np.vecdot(jacobian, correction)
            cross_covariance = np.matvec(covariance, jacobian)
            predicted_variance = np.vecdot(cross_covariance, jacobian)
            innovation_variance = predicted_variance + noise_variance
            moments.append((innovation, innovation_variance))
            inflation = (degrees_of_freedom + innovation**2 / innovation_variance) / (degrees_of_freedom + 1)
            effective_variance = predicted_variance + noise_variance * np.maximum(inflation, 1)
            gain = cross_covariance / effective_variance[:, None]
            correction += gain * innovation[:, None]
            covariance -= np.einsum("hi,hj->hij", gain, cross_covariance)
        innovations, variances = np.array(moments).swapaxes(0, 1)
        log_likelihood = compute_log_density(innovations, variances).sum(axis=0)
        maximum = log_likelihood.max()
        weight = self.weight * np.exp(log_likelihood - maximum)
        covariance = (covariance + covariance.mT) / 2
        updated = type(self)(self.mean + correction, covariance, weight / weight.sum(), self.mode)
        return updated, float(maximum + np.log(weight.sum())), innovations**2 / variances

    def smooth(self, transition: LinearTransition, later: GaussianMixture) -> Self:
        """Return the Rauch-Tung-Striebel step from the smoothed components `later`, after `transition`.

        With G = P F' inv(P_predicted): x += G (x_later - x_predicted), P += G (P_later - P_predicted) G'.
        The components correspond by index, and take the weights of `later`.
        """
        predicted = self.predict(transition)
        gain = np.linalg.solve(predicted.covariance, transition.matrix @ self.covariance).mT
        mean = self.mean + np.matvec(gain, later.mean - predicted.mean)
        covariance = self.covariance + gain @ (later.covariance - predicted.covariance) @ gain.mT
        return type(self)(mean, covariance, later.weight, later.mode)
