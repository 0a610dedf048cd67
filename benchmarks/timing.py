"""Timing of jobs that are compared with each other."""

import time
import timeit


def measure_alternately(jobs, round_count, timer=time.perf_counter):
    """Return the shortest time in seconds, by `timer`, of each of `jobs`.

    They take turns for `round_count` rounds, so a slow period of the machine affects them alike. Each runs
    twice in a turn, as the first run may compete with the spinning threads of the job before it.
    """
    rounds = [
        [min(timeit.repeat(job, timer=timer, number=1, repeat=2)) for job in jobs] for _ in range(round_count)
    ]
    return [min(times_s) for times_s in zip(*rounds, strict=True)]


def measure_cpu_s(function, *arguments, **keywords):
    """Return the processor time in seconds of `function` on `arguments` and `keywords`, and its result."""
    start_s = time.process_time()
    result = function(*arguments, **keywords)
    return time.process_time() - start_s, result
