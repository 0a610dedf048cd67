"""TDL's training against torch autograd and scikit-learn, and its fit on wide channels against `auto`'s."""

import argparse

import numpy as np
import torch
from sklearn.neighbors import NearestNeighbors

import csiloc
from benchmarks.timing import measure_cpu_s
from csiloc.core.survey import Survey, Take
from csiloc.methods.learners import IsotropicScaler
from csiloc.methods.tdl.learning import LEARNING_RATE_DECAY, TdlHyperparameters, train_network
from csiloc.simulate import example_room, stand

LEARNING_RATE = 0.005
"""At the paper's 0.1 the reference diverges on these packets. At this rate both take the same steps."""
POSITIONS_M = [(2.5 + index % 8, 2.0 + index // 8) for index in range(56)]
WIDE_SUBCARRIERS = np.r_[-122:-1, 2:123]
"""Those of an 80 MHz VHT channel."""


def simulate_database(packet_count):
    """Return scaled amplitudes, classes and the source size: 57 classes, then the next day's empty room."""
    room = example_room((12, 10), receivers=1)
    scenes = [(room, []), *((room, [stand(*xy_m)]) for xy_m in POSITIONS_M), (room.next_day(), [])]
    takes = [scene.record(*people, duration_s=packet_count / 50)["rx1"].csi for scene, people in scenes]
    rows = np.abs(np.concatenate(takes)).reshape(-1, 90)
    classes = np.repeat([*range(57), 0], [len(take) for take in takes])
    return IsotropicScaler.fit(rows).transform(rows).astype(np.float32), classes, len(rows) - len(takes[-1])


def train_with_csiloc(rows, classes, source_count, settings):
    return train_network(rows, classes, source_count, settings).predict(rows)


def train_with_autograd(rows, classes, source_count, settings):
    within = np.empty((len(rows), settings.k1), int)
    between = np.empty((len(rows), settings.k2), int)
    for label in np.unique(classes):
        members = np.flatnonzero(classes == label)
        others = np.flatnonzero(classes != label)
        within[members] = members[
            NearestNeighbors(n_neighbors=settings.k1).fit(rows[members]).kneighbors()[1]
        ]
        search = NearestNeighbors(n_neighbors=settings.k2).fit(rows[others])
        between[members] = others[search.kneighbors(rows[members])[1]]
    inputs = torch.from_numpy(rows)
    shared_rows = np.flatnonzero(np.isin(classes[:source_count], classes[source_count:]))
    width = rows.shape[1]
    network = torch.nn.Sequential(
        torch.nn.Linear(width, 2 * width), torch.nn.Tanh(), torch.nn.Linear(2 * width, width), torch.nn.Tanh()
    )
    for layer in network[::2]:
        torch.nn.init.eye_(layer.weight)
        torch.nn.init.zeros_(layer.bias)
    optimizer = torch.optim.SGD(network.parameters(), settings.rate)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, LEARNING_RATE_DECAY)
    for _ in range(settings.steps):
        outputs = network(inputs)
        s_w, s_b = ((outputs[:, None] - outputs[pairs]).square().sum(2).mean() for pairs in (within, between))
        discrepancy = (outputs[shared_rows].mean(0) - outputs[source_count:].mean(0)).square().sum()
        squared_norm = sum(parameter.square().sum() for parameter in network.parameters())
        optimizer.zero_grad()
        (s_w - settings.alpha * s_b + settings.beta * discrepancy + settings.gamma * squared_norm).backward()
        optimizer.step()
        scheduler.step()
    return network(inputs).detach().numpy()


def make_wide_survey(packet_count=250, path_count=12):
    """Return a synthetic survey of five links with 4 antennas at 80 MHz, with random paths."""
    rng = np.random.default_rng(0)
    time_s = np.arange(packet_count) / 50
    delay_responses = np.exp(-2j * np.pi * rng.uniform(0, 0.05, (path_count, 1)) * WIDE_SUBCARRIERS)

    def draw_gains(*shape):
        return rng.normal(size=(*shape, 4, 1, path_count, 2)) @ [1, 1j]

    static_gains = draw_gains(5)
    takes = []
    for xy_m in POSITIONS_M[::2]:
        captures = {}
        for link, gains in enumerate(static_gains):
            csi = (gains + 0.3 * draw_gains() + 0.05 * draw_gains(packet_count)) @ delay_responses
            captures[f"rx{link}"] = csiloc.Capture(csi.astype(np.complex64), WIDE_SUBCARRIERS, time_s)
        takes.append(Take(str(xy_m), captures, people_m=(xy_m,)))
    return Survey(tuple(takes))


def print_row(job, cpu_s, reference, reference_s):
    print(f"| {job} | {cpu_s:.1f} | {reference} | {reference_s:.1f} | {reference_s / cpu_s:.1f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--packets", type=int, default=300, help="of each class; the paper has 1000")
    parser.add_argument("--steps", type=int, default=20, help="a whole fit takes up to 50")
    options = parser.parse_args()
    print("| job | CPU s | against | CPU s | times as fast |\n| --- | --- | --- | --- | --- |")

    rows, classes, source_count = simulate_database(options.packets)
    settings = TdlHyperparameters(steps=options.steps, rate=LEARNING_RATE)
    results = []
    for train in (train_with_csiloc, train_with_autograd):
        train(rows[::20], classes[::20], source_count // 20, TdlHyperparameters(steps=1))  # imports libraries
        results.append(measure_cpu_s(train, rows, classes, source_count, settings))
    (tdl_s, outputs), (reference_s, expected) = results
    job = f"TDL, {len(rows):,} simulated packets, {options.steps} steps"
    print_row(job, tdl_s, "torch autograd and scikit-learn", reference_s)

    survey = make_wide_survey()
    tdl_s, auto_s = (
        measure_cpu_s(csiloc.fit, survey, method=method, window=25)[0] for method in ("tdl", "auto")
    )
    job = "`tdl` fit, five synthetic links of 4 antennas at 80 MHz"
    print_row(job, tdl_s, "`auto` fit", auto_s)
    difference = np.linalg.norm(outputs - expected) / np.linalg.norm(expected)
    print(f"\nRelative difference of outputs: {difference:.1e}")


if __name__ == "__main__":
    main()
