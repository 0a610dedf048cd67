"""Small simulated surveys in memory."""

from dataclasses import replace

import numpy as np

from csiloc.core.survey import EMPTY, Survey, Take
from csiloc.simulate import stand

SPOTS = [(x, y) for x in (1.2, 3.0, 4.8) for y in (1.0, 2.5, 4.0)]
CENTRE_M = np.linalg.norm(np.subtract(SPOTS, (3.0, 2.5)), axis=1).mean()


def make_survey(room, spots=SPOTS, *, empty=True, named=False, seed=0, duration_s=1.0):
    """With `named`, the spots have names in place of positions."""
    takes = [Take(EMPTY, room.record(duration_s=2 * duration_s, seed=seed), label=EMPTY)] if empty else []
    for spot in spots:
        take = Take(str(spot), room.record(stand(*spot), duration_s=duration_s, seed=seed))
        takes.append(replace(take, label=str(spot)) if named else replace(take, people_m=(spot,)))
    return Survey(tuple(takes), room.site)


def compute_error_m(model, survey):
    """A missed person costs 5 m."""
    truth = {take.name: take.people_m[0] for take in survey.takes if take.people_m}
    apart = [
        np.linalg.norm(f.xy_m - truth[name], axis=1)
        for name, f in model.iterate_fixes(survey)
        if name in truth
    ]
    return np.nan_to_num(np.concatenate(apart), nan=5).mean()


def compute_label_accuracy(model, survey):
    return np.concatenate([fixes.label == name for name, fixes in model.iterate_fixes(survey)]).mean()
