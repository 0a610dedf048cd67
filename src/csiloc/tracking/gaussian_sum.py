"""A Gaussian-sum filter (Alspach and Sorenson, 1972): one Kalman filter for each possible start of a walk.

Doppler shifts give velocities, and so the shape of a path. Its position is observable from the agreement
between links, from the reflection's power and delay along it, and from the room's bounds.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

import numpy as np

from csiloc.core.arrays import FloatArray, IntArray
from csiloc.core.schema import Key, register_component
from csiloc.core.site import Point
from csiloc.signal.doppler import SEGMENT_S
from csiloc.tracking.ekf import GaussianMixture, LinearTransition
from csiloc.tracking.walker_model import WalkerConfig, WalkerModel

CHECKPOINT_INTERVAL = 128
"""The smoother stores one belief in this many, and recomputes the others."""


@register_component("gaussian-sum-configuration")
@dataclass(frozen=True)
class GaussianSumConfig:
    """The constants of GaussianSumFilter."""

    walker: Annotated[WalkerConfig, Key("walker")] = field(default_factory=WalkerConfig)
    component_count: Annotated[int, Key("component_count")] = 300
    """Initial components. In a usual room they are 0.4 m apart, over which the linearisation holds."""
    swap_probability: Annotated[float, Key("swap_probability")] = 0.003
    """The prior of swapped links. Where a swap mirrors the room, it must not widen the radius by itself."""
    swapped_component_count: Annotated[int, Key("swapped_component_count")] = 40
    """For each swap. These need only recognise it, so they may be three times as far apart."""
    margin_m: Annotated[float, Key("margin_m")] = 3.0
    """Without bounds, a walk starts within this distance of the radios' bounding rectangle."""
    pruning_weight: Annotated[float, Key("pruning_weight")] = 1e-7
    """A component with less weight does not recover before the next restart."""
    min_smoothed_weight: Annotated[float, Key("min_smoothed_weight")] = 1e-3
    """Relative to the largest final weight. Lighter components do not change the smoothed estimate."""
    motion_threshold: Annotated[float, Key("motion_threshold")] = 2.0
    """Somebody is walking while the links' mean squared range rate exceeds this many noise variances."""
    manoeuvre_gain: Annotated[float, Key("manoeuvre_gain")] = 0.6
    """The fraction of a squared step in the range rates, as at a corner, that the velocity's noise gains."""
    max_step_s: Annotated[float, Key("max_step_s")] = 1.5
    """A longer step is an outage: over half of the velocity's correlation time."""
    outage_diffusion_m2_s: Annotated[float, Key("outage_diffusion_m2_s")] = 0.5
    """The growth of the position's variance in an outage, of somebody who walks part of the time."""
    track_loss_rate_per_s: Annotated[float, Key("track_loss_rate_per_s")] = 1e-4
    """The rate at which an observed track becomes wrong, or another person's."""
    restart_probability: Annotated[tuple[float, float], Key("restart_probability")] = (1.5e-3, 0.5)
    """The least and the most weight for new components. The least spaces restarts by 15 s, to save time."""


@dataclass(frozen=True, eq=False)
class Belief:
    """The filter's state after a window, and how it follows from the state before."""

    mixture: GaussianMixture
    time_s: float | None = None
    range_rate_m_s: FloatArray | float = 0.0
    range_rate_variance: FloatArray | float = 0.0
    track_loss_probability: float = 0.0
    parent: IntArray | None = None
    """Each component's index in the previous mixture, or -1 for a new one."""
    transition: LinearTransition | None = None
    log_evidence: float = 0.0
    """The log predictive density of the window, up to a constant."""
    disagreement: float = np.nan
    """The sum of log(1 + NIS / nu) over the range rates, per redundant link. NaN unless somebody walks."""


@dataclass(frozen=True, eq=False)
class GaussianSumFilter:
    """The filter and smoother for `model`. A walk starts at one of `doors_m` with probability 1/2."""

    model: WalkerModel
    doors_m: tuple[Point, ...]
    config: GaussianSumConfig

    @cached_property
    def prior(self) -> Belief:
        """The belief before the first window: components over the floor and at the doors, in every mode."""
        config = self.config
        mixture = self._create_components(config.component_count, [0])
        swapped_modes = range(1, len(self.model.link_orders))
        if swapped_modes and config.swap_probability:
            swapped = self._create_components(config.swapped_component_count, swapped_modes)
            mixture = mixture.concatenate(swapped, config.swap_probability)
        return Belief(mixture)

    def _create_components(self, count: int, modes: Sequence[int]) -> GaussianMixture:
        """Return a grid of about `count` components and one at each door, for each of `modes`."""
        origin, axis, lower_m, upper_m = self._find_floor()
        spacing_m = float(np.sqrt(np.prod(upper_m - lower_m) / count))
        counts = np.round((upper_m - lower_m) / spacing_m).clip(1, count).astype(int)
        x, y = (np.linspace(lower_m[i], upper_m[i], 2 * counts[i] + 1)[1::2] for i in range(2))
        floor_m = (origin + axis * (x[:, None] + 1j * y)).reshape(-1, 1).view(float)
        groups = [floor_m, np.reshape(self.doors_m, (-1, 2))] * len(modes)
        weight = np.concatenate([np.ones(len(group)) / max(len(group), 1) for group in groups])
        mode = np.repeat(modes, len(weight) // len(modes))
        # At 0.6 of their spacing, equal Gaussians sum to a density that is flat to 0.2%.
        return self.model.create_mixture(np.vstack(groups), 0.6 * spacing_m, weight / weight.sum(), mode)

    def _find_floor(self) -> tuple[complex, complex, FloatArray, FloatArray]:
        """Return the origin and x axis of a frame, as complex numbers, and the floor's corners in it."""
        if self.model.bounds_m is not None:
            return 0j, 1, np.array(self.model.bounds_m[:2]), np.array(self.model.bounds_m[2:])
        # The radios define the frame, so that the estimates rotate with the site.
        radios = self.model.geometry.endpoints_m.reshape(-1, 2) @ [1, 1j]
        origin = radios[0]
        axis = np.exp(1j * np.angle(radios[radios != origin][0] - origin))
        local_m = ((radios - origin) / axis)[:, None].view(float)
        margin_m = self.config.margin_m
        return origin, axis, local_m.min(axis=0) - margin_m, local_m.max(axis=0) + margin_m

    def compute_next_belief(self, belief: Belief, time_s: float, features: FloatArray) -> Belief:
        """Return `belief` after the window at `time_s`, with Doppler `features` (n_links, n_fields)."""
        config = self.config
        rate_m_s, variance = self.model.geometry.compute_range_rates(features)
        is_valid = np.isfinite(rate_m_s)
        step_s = SEGMENT_S if belief.time_s is None else max(time_s - belief.time_s, 1e-3)
        outage_s = step_s if step_s > config.max_step_s or not is_valid.any() else 0
        dwell_time_s = config.walker.motion.dwell_time_s
        loss = belief.track_loss_probability + step_s * config.track_loss_rate_per_s + outage_s / dwell_time_s
        min_restart, max_restart = config.restart_probability
        parent: IntArray = np.arange(len(belief.mixture.weight))

        if outage_s or np.mean((rate_m_s**2 / variance)[is_valid]) <= config.motion_threshold:
            # After a long outage new components take over, so the variance need not grow without limit.
            diffusion_s = min(outage_s, dwell_time_s) if belief.track_loss_probability < max_restart else 0
            transition = self.model.build_stationary_transition(config.outage_diffusion_m2_s * diffusion_s)
            mixture = belief.mixture.predict(transition)
            return Belief(mixture, time_s, rate_m_s, variance, loss, parent, transition)

        excess = (rate_m_s - belief.range_rate_m_s) ** 2 - 2 * (variance + belief.range_rate_variance)
        manoeuvre_variance = config.manoeuvre_gain * max(float(np.nan_to_num(excess)[is_valid].mean()), 0)
        transition = self.model.build_moving_transition(step_s, manoeuvre_variance)
        mixture = belief.mixture.predict(transition)
        if loss >= min_restart:
            prior = self.prior.mixture
            parent = np.argsort(-mixture.weight, kind="stable")[: len(prior.weight)]
            mixture = mixture.select(parent).concatenate(prior, min(loss, max_restart))
            parent = np.r_[parent, np.full(len(prior.weight), -1)]
            loss = 0
        range_rate = config.walker.range_rate
        mixture, log_evidence, normalized_squares = mixture.update(
            self.model.linearize_measurements(features, mixture, step_s),
            range_rate.compute_log_density,
            range_rate.degrees_of_freedom,
        )
        rate_count = is_valid.sum()
        penalties = np.log1p(normalized_squares[:rate_count] / range_rate.degrees_of_freedom) @ mixture.weight
        kept = np.flatnonzero(mixture.weight > config.pruning_weight)
        return Belief(
            mixture=mixture.select(kept),
            time_s=time_s,
            range_rate_m_s=rate_m_s,
            range_rate_variance=variance,
            track_loss_probability=loss,
            parent=parent[kept],
            transition=transition,
            log_evidence=log_evidence,
            disagreement=penalties.sum() / max(rate_count - 2, 1),  # a velocity explains two links
        )

    def iterate_beliefs(self, belief: Belief, time_s: FloatArray, features: FloatArray) -> Iterator[Belief]:
        """Yield the beliefs that follow `belief`, for the windows at `time_s` with Doppler `features`."""
        for window_time_s, window_features in zip(time_s.tolist(), features, strict=True):
            belief = self.compute_next_belief(belief, window_time_s, window_features)
            yield belief

    def iterate_smoothed(
        self, time_s: FloatArray, features: FloatArray
    ) -> Iterator[tuple[Belief, GaussianMixture]]:
        """Yield the filtered belief and the smoothed mixture of each window of a take, from the last one.

        `time_s` and `features` are as in `iterate_beliefs`.
        """
        blocks = [slice(i, i + CHECKPOINT_INTERVAL) for i in range(0, len(time_s), CHECKPOINT_INTERVAL)]
        checkpoints = []
        beliefs = [self.prior]
        for block in blocks:
            checkpoints.append(beliefs[-1])
            beliefs = [beliefs[-1], *self.iterate_beliefs(beliefs[-1], time_s[block], features[block])]
        weight = beliefs[-1].mixture.weight
        index: IntArray = np.flatnonzero(weight > self.config.min_smoothed_weight * weight.max())
        smoothed = beliefs[-1].mixture.select(index)
        for block, checkpoint in zip(reversed(blocks), reversed(checkpoints), strict=True):
            if len(beliefs) == 1:
                beliefs = [checkpoint, *self.iterate_beliefs(checkpoint, time_s[block], features[block])]
            while len(beliefs) > 1:
                belief = beliefs.pop()
                yield belief, smoothed
                smoothed, index = _smooth_parents(beliefs[-1].mixture, belief, smoothed, index)


def _smooth_parents(
    previous: GaussianMixture, belief: Belief, smoothed: GaussianMixture, index: IntArray
) -> tuple[GaussianMixture, IntArray]:
    """Return the smoothed parents in `previous`, and their indices, of the components `index` of `belief`.

    `smoothed` holds those components. A new component has no parent: it continues as the most probable
    component of `previous`, about which it has no information.
    """
    assert belief.parent is not None and belief.transition is not None
    is_new = belief.parent[index] < 0
    index = np.where(is_new, previous.weight.argmax(), belief.parent[index])
    parents = previous.select(index)
    smoothed = parents.smooth(belief.transition, smoothed)
    smoothed.mean[is_new] = parents.mean[is_new]
    smoothed.covariance[is_new] = parents.covariance[is_new]
    return smoothed, index
