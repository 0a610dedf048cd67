import numpy as np

from csiloc.core.links import Window
from csiloc.core.survey import EMPTY, Survey, Take
from csiloc.methods.auto import Auto
from csiloc.model.loading import load_training_set
from csiloc.simulate import example_room, stand

ROOM = example_room(receivers=1)


def test_load_training_set_thins_only_the_longest_occupied_takes():
    takes = [Take(EMPTY, ROOM.record(duration_s=10), label=EMPTY)]
    for name, spot, duration_s in (("short", (2, 2), 2), ("long", (4, 3), 20)):
        takes.append(Take(name, ROOM.record(stand(*spot), duration_s=duration_s), people_m=(spot,)))
    arguments = (Survey(tuple(takes), ROOM.site), Auto.extract_features, Window(packets=5))
    whole = {one.take.name: one for one in load_training_set(*arguments).recordings}
    max_bytes = whole["long"].features.nbytes // 2
    thinned = {one.take.name: one for one in load_training_set(*arguments, max_bytes=max_bytes).recordings}

    for name in (EMPTY, "short"):
        np.testing.assert_array_equal(thinned[name].time_s, whole[name].time_s)
    assert 0.7 * max_bytes < thinned["long"].features.nbytes + thinned["short"].features.nbytes <= max_bytes
    is_kept = np.isin(whole["long"].time_s, thinned["long"].time_s)
    feature = "fingerprint/amplitude/0"
    np.testing.assert_allclose(
        thinned["long"].features[feature], whole["long"].features[feature][is_kept], rtol=1e-5
    )
    assert np.ptp(thinned["long"].time_s) > 10
