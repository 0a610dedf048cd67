"""The constants of the default estimator. A model saves the configuration that it was fitted with."""

from dataclasses import dataclass
from typing import Annotated

from csiloc.core.schema import Key, register_component


@register_component("estimator-configuration", retired_keys=("region_weight",))
@dataclass(frozen=True)
class EstimatorConfig:
    """Values without a unit in their name are dimensionless. `benchmarks/ablation.py` varies each one."""

    # Sizes, which bound time and memory.
    max_windows: Annotated[int, Key("max_windows")] = 3000
    """The most windows in a radio map: fifty minutes of survey at the default window."""
    max_feature_bytes: Annotated[int, Key("max_feature_bytes")] = 36_000_000
    """The largest radio map, which is most of a model file."""
    max_scored_windows: Annotated[int, Key("max_scored_windows")] = 600
    """The held-out windows that fit the weights and the radius. More change neither."""
    max_subspace_windows: Annotated[int, Key("max_subspace_windows")] = 1000
    """The windows that fit the residual moments, each of which already averages 25 packets."""
    fold_count: Annotated[int, Key("fold_count")] = 5
    """Each fold's model then has four fifths of the survey."""
    region_count: Annotated[int, Key("region_count")] = 3
    """Strips that are held out in turn, to calibrate the radius for positions beyond the survey."""
    cell_count: Annotated[int, Key("cell_count")] = 900
    """Grid cells over the surveyed area. The geometric median resolves a fraction of a cell."""

    # The state space and its transitions.
    bin_m: Annotated[float, Key("bin_m")] = 0.5
    """The width of a body: walks are binned at this size, and the grid extends half of it past them."""
    stance_m: Annotated[float, Key("stance_m")] = 0.15
    """How exactly a person returns to a marked spot."""
    unsurveyed_probability: Annotated[float, Key("unsurveyed_probability")] = 0.03
    """The prior probability of being anywhere within `bounds_m`, rather than near the survey."""
    stationary_forgetting_factor: Annotated[float, Key("stationary_forgetting_factor")] = 0.3
    """Per window. A stationary person's windows share most of their error."""
    walking_forgetting_factor: Annotated[float, Key("walking_forgetting_factor")] = 0.7
    """Per window, after a survey without walks: the interpolation error then persists between windows."""
    spot_forgetting_factor: Annotated[float, Key("spot_forgetting_factor")] = 0.95
    """Per window, at a reference point. It can be long, as a clear change of spot resets the average."""
    spot_change_probability: Annotated[float, Key("spot_change_probability")] = 0.002
    """Per window: the hazard of that reset."""

    # Fusion.
    weight_prior_precision: Annotated[float, Key("weight_prior_precision")] = 30.0
    """The ridge penalty towards the prior weights, which matters where the survey is small."""
    revisit_prior_precision: Annotated[float, Key("revisit_prior_precision")] = 3.0
    """The same for the weights at surveyed spots, which are larger and differ more between rooms."""
    revisit_probability: Annotated[float, Key("revisit_probability")] = 0.7
    """The prior probability of being near a surveyed spot, where each was surveyed once."""
    doubtful_revisit_probability: Annotated[float, Key("doubtful_revisit_probability")] = 0.3
    """The same, where validation finds no significant information about position in the signal."""
    repeated_revisit_probability: Annotated[float, Key("repeated_revisit_probability")] = 0.95
    """The same, where the survey returned to its spots."""
    tempering_factors: Annotated[tuple[float, float], Key("tempering_factors")] = (0.7, 0.5)
    """Candidates for scaling the weights after a survey of walks. Weights are fitted to single windows, but
    the filter multiplies windows whose errors are correlated."""
    trajectory_credit: Annotated[float, Key("trajectory_credit")] = 0.3
    """Times the log of the number of reference points: chance finds one match among many, but no sequence."""

    # Nearest neighbour and linear discriminant.
    neighbour_size: Annotated[int, Key("neighbour_size")] = 64
    """Principal components kept for the nearest neighbour. Later ones change most between days."""
    discriminant_size: Annotated[int, Key("discriminant_size")] = 192
    """Principal components kept for the discriminant, whose averaged templates tolerate more noise."""
    discriminant_revisit_weight: Annotated[float, Key("discriminant_revisit_weight")] = 1.0
    """Its weight at a surveyed spot, where the survey has no second visit to fit it on."""
    distance_exponent: Annotated[float, Key("distance_exponent")] = 4.0
    """A likelihood of weight 1 is the squared distance to minus this power."""
    neighbour_shrinkage: Annotated[float, Key("neighbour_shrinkage")] = 1.0
    """Of the within-point covariance. It is strong, as one take does not show how the next will differ."""
    discriminant_shrinkage: Annotated[float, Key("discriminant_shrinkage")] = 0.1
    """Weak, as the discriminant is used only where that covariance is representative."""
    match_quantile: Annotated[float, Key("match_quantile")] = 0.1
    """A window matches a reference point if it is closer than this quantile of unsurveyed windows are."""
    between_spots_ratio: Annotated[float, Key("between_spots_ratio")] = 0.4
    """A person beside a spot is this much closer to it, in squared distance, than a held-out spot is."""

    # Gaussian process.
    basis_function_count: Annotated[int, Key("basis_function_count")] = 130
    """Enough for about five periods along each side of the floor."""
    component_count: Annotated[int, Key("component_count")] = 5
    """Principal components kept of each statistic. More would let noise pass for a spatial pattern."""
    length_scales: Annotated[tuple[float, ...], Key("length_scales")] = (0.15, 0.4, 1.0)
    """Candidates for validation, as fractions of the floor's size."""
    noise_variances: Annotated[tuple[float, ...], Key("noise_variances")] = (0.1, 0.5, 2.5, 12.0)
    """Candidates for validation, relative to the variance that position explains."""
    min_explained_variance: Annotated[float, Key("min_explained_variance")] = 0.04
    """A component that position explains less of, on held-out locations, is dropped."""
    degrees_of_freedom: Annotated[float, Key("degrees_of_freedom")] = 5.0
    """Of every Student's t likelihood: an obstructed path spoils an occasional window."""

    # Residual subspace.
    subspace_size: Annotated[int, Key("subspace_size")] = 14
    """Three antennas and 20 MHz resolve about this many paths."""
    mean_repeatability: Annotated[float, Key("mean_repeatability")] = 0.7
    """The fraction of a spot's mean residual that recurs when the person returns, facing another way."""
    neighbour_sharing: Annotated[float, Key("neighbour_sharing")] = 0.55
    """The weight of nearby spots in a spot's covariance, which one visit alone underestimates."""
    subspace_revisit_gain: Annotated[float, Key("subspace_revisit_gain")] = 5.0
    """How much more a residual says at a surveyed spot than one spacing from the nearest."""

    # Neural network.
    hidden_size: Annotated[int, Key("hidden_size")] = 96
    """The width of both hidden layers. Wider ones overfit a survey of minutes."""
    heat_map_size: Annotated[int, Key("heat_map_size")] = 256
    """The number of output cells."""
    training_steps: Annotated[int, Key("training_steps")] = 600
    """Of 128 packets each: about twenty epochs of a ten-minute survey."""
    learning_rate: Annotated[float, Key("learning_rate")] = 0.01
    """AdamW's peak rate, from which it decays linearly."""
    input_noise: Annotated[float, Key("input_noise")] = 0.15
    """The standard deviation of the noise added to standardised inputs in training."""
    link_dropout: Annotated[float, Key("link_dropout")] = 0.1
    """The probability of hiding a link in training, so that the network works when one is silent."""

    # Calibration and staleness.
    region_coverage: Annotated[float, Key("region_coverage")] = 0.8
    """Required of the radius on held-out regions, which reach farther from the survey than most use does."""
    staleness_forgetting_factor: Annotated[float, Key("staleness_forgetting_factor")] = 0.9
    """Per window. A changed room persists, and a passer-by or an obstructed path does not."""
    staleness_threshold: Annotated[float, Key("staleness_threshold")] = 2.6
    """In robust standard deviations of the held-out windows' own scores."""
