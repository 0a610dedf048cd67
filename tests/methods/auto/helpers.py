"""Simulated surveys in memory, and the scores of a model on them."""

from dataclasses import replace

import numpy as np

from csiloc.core.survey import EMPTY, Survey, Take, Track
from csiloc.simulate import example_room, stand, walk

ROOM = example_room()
CARRIED_ROOM = example_room(carried=True)
SPOTS = [(x, y) for x in (1.2, 2.1, 3.0, 3.9, 4.8) for y in (1.0, 2.0, 3.0, 4.0)]
WALL_SPOTS = [(x, y) for x in (0.3, 5.7) for y in (0.4, 1.5, 2.5, 3.5, 4.6)]
WALL_SPOTS += [(x, y) for x in (2, 3, 4) for y in (0.25, 4.75)]
CENTRE_ERROR_M = np.linalg.norm(np.subtract(SPOTS, (3.0, 2.5)), axis=1).mean()
WINDOW = "0.5s"


def make_spot_survey(room, spots=SPOTS, *, has_empty=True, is_named=False, seed=0, duration_s=1.5):
    """With `is_named`, the spots have labels in place of positions."""
    takes = [Take(EMPTY, room.record(duration_s=5, seed=seed), label=EMPTY)] if has_empty else []
    for spot in spots:
        take = Take(str(spot), room.record(stand(*spot), duration_s=duration_s, seed=seed), session=str(seed))
        takes.append(replace(take, label=str(spot)) if is_named else replace(take, people_m=(spot,)))
    return Survey(tuple(takes), room.site)


def make_walk_survey(room, seeds, waypoint_count=8):
    takes = []
    for seed in seeds:
        person = walk(np.random.default_rng(seed).uniform((0.8, 0.8), (5.2, 4.2), (waypoint_count, 2)))
        captures = room.record(person, rate_hz=20, seed=seed)
        takes.append(Take(f"walk{seed}", captures, track=Track(person.xy_m, person.time_s)))
    return Survey(tuple(takes), room.site)


def map_takes(survey, function):
    return replace(survey, takes=tuple(map(function, survey.takes)))


def map_captures(survey, function):
    return map_takes(
        survey,
        lambda take: replace(
            take, captures={name: function(capture) for name, capture in take.captures.items()}
        ),
    )


def swap_links(survey, first="rx1", second="rx2"):
    other = {first: second, second: first}
    return map_takes(
        survey,
        lambda take: replace(
            take, captures={other.get(name, name): capture for name, capture in take.captures.items()}
        ),
    )


def locate_survey(model, survey, **options):
    """Return the rows of the occupied takes, with the columns error_m and is_covered added."""
    takes = {take.name: take for take in survey.takes if not take.is_empty}
    rows = model.locate(replace(survey, takes=tuple(takes.values())), **options)
    true_m = np.vstack(
        [
            takes[name].interpolate_positions_m(own.time_s.to_numpy())
            for name, own in rows.groupby("take", sort=False)
        ]
    )
    error_m = np.nan_to_num(np.linalg.norm(rows[["x", "y"]].to_numpy() - true_m, axis=1), nan=5)
    return rows.assign(error_m=error_m, is_covered=error_m <= rows.radius_m)
