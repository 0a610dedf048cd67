"""The CNN's fit and inference in a simulated room, against the same layers in plain eager torch."""

import math
import time

import numpy as np
import torch
from torch import nn

from benchmarks.timing import measure_alternately, measure_cpu_s
from csiloc.core.links import Window
from csiloc.core.survey import Survey, Take, Track
from csiloc.methods.base import FitOptions
from csiloc.methods.cnn import Cnn
from csiloc.methods.cnn.architecture import build_layers
from csiloc.methods.cnn.dataset import WindowDataset
from csiloc.methods.cnn.encoding import InputEncoding
from csiloc.methods.cnn.image import PACKET_COUNT
from csiloc.methods.cnn.training_loop import BATCH_SIZE
from csiloc.model.loading import load_survey
from csiloc.simulate import example_room, walk

LINK_COUNT = 3
REFERENCE_TIMEOUT_S = 25
"""The reference stops here if it has not reached our error, and the ratio is then a lower bound."""


def simulate_training_set():
    room = example_room(receivers=LINK_COUNT, carried=True)
    takes = []
    for seed in range(4):
        person = walk(np.random.default_rng(seed).uniform((1, 1), (5, 4), (15, 2)))
        takes.append(Take(str(seed), room.record(person), str(seed), track=Track(person.xy_m, person.time_s)))
    return load_survey(Survey(tuple(takes), room.site), Window(packets=25)).build_training_set(
        Cnn.extract_features
    )


def build_reference_module(input_shape):
    modules = [nn.Flatten(0, 1)]
    for layer in build_layers("small", input_shape, 2):
        if layer.kind == "pool":
            modules.append(nn.AvgPool2d((PACKET_COUNT, 1)))
        elif layer.kind == "flatten":
            modules += [nn.Unflatten(0, (-1, LINK_COUNT)), nn.Flatten()]
        elif layer.kind == "conv":
            outputs, *kernel, inputs = layer.shape
            modules += [
                nn.Conv2d(inputs, outputs, kernel, (1, layer.stride), layer.get_padding(1)),
                nn.SELU(),
            ]
        else:
            modules += [nn.Linear(*reversed(layer.shape)), nn.SELU()]
    for module in modules:
        if hasattr(module, "weight"):
            nn.init.kaiming_normal_(module.weight, nonlinearity="linear")  # LeCun normal, as SELU needs
            nn.init.zeros_(module.bias)
    return nn.Sequential(*modules[:-1])


def train_reference(module, inputs, dataset, target_error_m):
    """Return the CPU time and the best validation error of a plain loop that stops at `target_error_m`."""
    targets = torch.tensor(dataset.xy_m - dataset.xy_m.mean(axis=0), dtype=torch.float32)
    is_validation = torch.from_numpy(dataset.is_validation)
    rows = torch.nonzero(~is_validation).ravel()
    optimizer = torch.optim.Adamax(module.parameters(), 2e-3)
    best_m = math.inf
    start_s = time.process_time()
    while best_m > target_error_m and time.process_time() - start_s < REFERENCE_TIMEOUT_S:
        for batch in rows[torch.randperm(len(rows))].split(BATCH_SIZE):
            optimizer.zero_grad()
            nn.functional.l1_loss(module(inputs[batch]), targets[batch]).backward()
            optimizer.step()
        with torch.no_grad():
            best_m = min(
                best_m, (module(inputs[is_validation]) - targets[is_validation]).norm(dim=1).mean().item()
            )
    return time.process_time() - start_s, best_m


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    training = simulate_training_set()
    dataset = WindowDataset.from_training_set(training, 0)
    encoding = InputEncoding.fit(dataset.images, training.link_config, "subcarrier")
    inputs = torch.from_numpy(encoding.transform(dataset.images)).permute(0, 1, 4, 2, 3).contiguous()
    reference = build_reference_module(encoding.output_shape)
    torch.optim.Adamax(reference.parameters()).step()  # the first step imports much of torch

    print("| `small` | csiloc, CPU s | plain torch, CPU s | times as fast |\n| --- | --- | --- | --- |")
    fit_s, method = measure_cpu_s(lambda: Cnn.fit(training, FitOptions(0, {"device": "cpu", "epochs": 1})))
    error_m = min(method.validation_curve_m)
    reference_s, reference_m = train_reference(reference, inputs, dataset, error_m)
    bound = f"over {reference_s / fit_s:.1f}: it reached {reference_m:.2f} m"
    ratio = bound if reference_m > error_m else f"{reference_s / fit_s:.1f}"
    print(f"| fit to a validation error of {error_m:.2f} m | {fit_s:.1f} | {reference_s:.1f} | {ratio} |")

    jobs = [
        lambda: method.create_tracker().update(dataset.time_s, dataset.images),
        lambda: [reference(batch) for batch in inputs.split(BATCH_SIZE)],
    ]
    with torch.no_grad():
        locate_s, reference_s = measure_alternately(jobs, 8, time.process_time)
    print(f"| locate | {locate_s:.3f} | {reference_s:.3f} | {reference_s / locate_s:.1f} |")


if __name__ == "__main__":
    main()
