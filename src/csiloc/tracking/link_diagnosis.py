"""Tests of whether swapped links, or an offset in one link's clock, explain measurements much better."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations, islice, permutations
from typing import NamedTuple

import numpy as np

from csiloc.core.arrays import Array, FloatArray

HISTORY_S = 30.0
"""The most recent measurements that are tested: several turns of a walk."""
MIN_HISTORY_S = 8.0
"""A shorter walk has so few turns that a wrong fault can explain it."""
MAX_OFFSET_S = 5.0
"""Captures that are started by hand differ by a few seconds."""
MIN_LOG_BAYES_FACTOR = 10.0
"""Far above the usual threshold of 5, because the likelihoods ignore some correlation in time."""
MIN_RELATIVE_GAIN = 0.15
"""Offsets are tested on fewer windows, so their Bayes factors are uncertain by this fraction."""
MISFIT_TOLERANCE = 1.3
"""A wrong offset can gain evidence by dropping windows, so a fault of like misfit is an alternative."""
MAX_ALTERNATIVE_COUNT = 3
"""Where more faults fit equally well, none is named."""
MAX_FULLY_PERMUTED_LINKS = 3
"""With more links, only exchanges of two are tested."""
MAX_PERMUTATION_COUNT = 28
"""Every exchange among eight links. It bounds the time of a diagnosis."""

type EvidenceFunction = Callable[[FloatArray, Array], tuple[float, float]]
"""From `time_s` (n_windows,) and features (n_windows, n_links, ...) to their log marginal likelihood
and their misfit: the residuals' size relative to the model's noise. Over 1, a fault is no explanation."""
type OffsetProposer = Callable[[FloatArray, Array, int, int], Iterable[int]]
"""From `time_s`, features, a link's index and the largest offset, to the offsets to test, in windows."""


class LinkHypothesis(NamedTuple):
    """A fault of the links, the log Bayes factor in its favour, and the misfit that it leaves."""

    log_bayes_factor: float
    misfit: float
    condition: str
    advice: str


def iterate_permutations(link_count: int) -> Iterator[list[int]]:
    """Yield the orders of `link_count` links that are tested, without the identity."""
    if link_count <= MAX_FULLY_PERMUTED_LINKS:
        yield from map(list, islice(permutations(range(link_count)), 1, None))
        return
    for first, second in islice(combinations(range(link_count), 2), MAX_PERMUTATION_COUNT):
        order = list(range(link_count))
        order[first], order[second] = second, first
        yield order


def propose_all_offsets(time_s: FloatArray, features: Array, link: int, max_offset: int) -> Iterable[int]:
    """Return every offset of up to `max_offset` windows, whatever `time_s`, `features` and `link` are."""
    return range(-max_offset, max_offset + 1)


class LinkDiagnoser:
    """Keeps a take's latest measurements, and compares explanations of them on demand."""

    def __init__(
        self,
        links: Sequence[str],
        compute_log_evidence: EvidenceFunction,
        propose_offsets: OffsetProposer = propose_all_offsets,
        *,
        can_omit_links: bool = False,
    ) -> None:
        """`links` names the features' second axis. The two functions are as their types describe.

        With `can_omit_links`, features of 0 leave the evidence unchanged, so omitting a link is tested too.
        """
        self._can_omit_links = can_omit_links
        self._links = links
        self._compute_log_evidence = compute_log_evidence
        self._propose_offsets = propose_offsets
        self._history: deque[tuple[float, Array]] = deque()
        self._untested_count = 0
        self._message = ""

    def append(self, time_s: FloatArray, features: Array) -> None:
        """Add the windows at `time_s` (n_windows,), with `features` (n_windows, n_links, ...)."""
        self._history.extend(zip(time_s.tolist(), features, strict=True))
        self._untested_count += len(time_s)
        while self._history and self._history[-1][0] - self._history[0][0] > HISTORY_S:
            self._history.popleft()

    def get_diagnosis(self) -> str:
        """Return the faults that fit best, or "". It is computed again once half of the history is new."""
        duration_s = self._history[-1][0] - self._history[0][0] if self._history else 0
        if duration_s >= MIN_HISTORY_S and 2 * self._untested_count > len(self._history):
            time_s, features = map(np.array, zip(*self._history, strict=True))
            self._message = self._compute_diagnosis(time_s, features)
            self._untested_count = 0
        return self._message

    def _compute_diagnosis(self, time_s: FloatArray, features: Array) -> str:
        baseline = self._compute_log_evidence(time_s, features)[0]
        tests = (self._test_omissions, self._test_permutations, self._test_offsets)
        hypotheses = [hypothesis for test in tests for hypothesis in test(time_s, features, baseline)]
        best = max(hypotheses)
        margin = max(MIN_LOG_BAYES_FACTOR, MIN_RELATIVE_GAIN * best.log_bayes_factor)
        alternatives = [
            hypothesis
            for hypothesis in sorted(hypotheses, reverse=True)
            if hypothesis.log_bayes_factor > best.log_bayes_factor - margin
            or (hypothesis.log_bayes_factor > 0 and hypothesis.misfit < MISFIT_TOLERANCE * best.misfit)
        ]
        if best.log_bayes_factor <= MIN_LOG_BAYES_FACTOR or len(alternatives) > MAX_ALTERNATIVE_COUNT:
            return ""
        conditions = ", or if ".join(hypothesis.condition for hypothesis in alternatives)
        advice = " ".join(dict.fromkeys(hypothesis.advice for hypothesis in alternatives))
        return f"The signal fits much better if {conditions}. {advice}"

    def _compute_bayes_factor(
        self, time_s: FloatArray, features: Array, baseline: float
    ) -> tuple[float, float]:
        """Return the log Bayes factor of `features` at `time_s` against `baseline`, and their misfit."""
        log_evidence, misfit = self._compute_log_evidence(time_s, features)
        return log_evidence - baseline if misfit <= 1 else -math.inf, misfit

    def _test_omissions(
        self, time_s: FloatArray, features: Array, baseline: float
    ) -> Iterator[LinkHypothesis]:
        for link, name in enumerate(self._links if self._can_omit_links else ()):
            omitted = features.copy()
            omitted[:, link] = 0
            yield LinkHypothesis(
                *self._compute_bayes_factor(time_s, omitted, baseline),
                f"link {name} is left out",
                "If a receiver has moved or restarted, recalibrate.",
            )

    def _test_permutations(
        self, time_s: FloatArray, features: Array, baseline: float
    ) -> Iterator[LinkHypothesis]:
        for order in iterate_permutations(len(self._links)):
            changes = ", ".join(
                f"{self._links[source]} as {self._links[link]}"
                for link, source in enumerate(order)
                if link != source
            )
            yield LinkHypothesis(
                *self._compute_bayes_factor(time_s, features[:, order], baseline),
                f"the links are swapped ({changes})",
                "Check the links' names against the radios in site.toml.",
            )

    def _test_offsets(self, time_s: FloatArray, features: Array, baseline: float) -> Iterator[LinkHypothesis]:
        step_s = float(np.median(np.diff(time_s)))
        max_offset = min(math.ceil(MAX_OFFSET_S / step_s), len(time_s) // 3)
        for link, name in enumerate(self._links):
            best: dict[str, LinkHypothesis] = {}
            for offset in filter(None, self._propose_offsets(time_s, features, link, max_offset)):
                rows = np.arange(max(-offset, 0), len(time_s) - max(offset, 0))
                shifted = features[rows]
                shifted[:, link] = features[rows + offset, link]
                overlap = len(rows) / len(time_s)
                log_bayes_factor, misfit = self._compute_bayes_factor(
                    time_s[rows], shifted, overlap * baseline
                )
                direction = "late" if offset > 0 else "early"
                hypothesis = LinkHypothesis(
                    log_bayes_factor / overlap,
                    misfit,
                    f"the times of link {name} are {abs(offset) * step_s:.2g} s {direction}",
                    "Start a take's captures together.",
                )
                best[direction] = max(best.get(direction, hypothesis), hypothesis)
            yield from best.values()
