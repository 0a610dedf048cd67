"""Reading a survey's captures, checking them, and cutting them into windows."""

import os
import threading
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from csiloc.core.array_layout import DEFAULT_LAYOUT, ArrayLayout
from csiloc.core.arrays import FloatArray
from csiloc.core.capture import Capture
from csiloc.core.errors import InputError
from csiloc.core.links import LinkConfiguration, Window
from csiloc.core.progress import track_progress
from csiloc.core.survey import Survey, Take
from csiloc.formats import read, warn_of_damage
from csiloc.methods.training import TakeFeatures, TrainingSet
from csiloc.model import link_inference, survey_checks
from csiloc.model.link_inference import CaptureSummary
from csiloc.model.thinning import WindowThinner
from csiloc.signal.plausibility import Finding
from csiloc.signal.windows import Windower, Windows

CACHE_BYTES = 1 << 27
"""The CSI that `load_training_set` keeps between its two passes. A larger survey is read twice."""
MIN_THREADED_BYTES = 1 << 19
"""Smaller takes are dominated by the interpreter, so threads would only contend for its lock."""
MIN_THREADED_READING_BYTES = 1 << 22
"""The same for reading, which does less work on each byte."""

FeatureExtractor = Callable[[Windows], FloatArray]


@dataclass(frozen=True, eq=False)
class WindowedSurvey:
    """A survey in memory, before any method has seen it."""

    survey: Survey
    link_config: LinkConfiguration
    window: Window
    windows: tuple[Windows, ...]
    """The usable windows of each of the survey's takes."""

    def build_training_set(self, extract_features: FeatureExtractor) -> TrainingSet:
        """Return the training set with the features that `extract_features` computes for each take."""
        byte_count = sum(windows.byte_count for windows in self.windows)
        features = _map_takes(
            extract_features, self.windows, "Features", byte_count >= MIN_THREADED_BYTES * len(self.windows)
        )
        rows = zip(self.survey.takes, self.windows, features, strict=True)
        recordings = [TakeFeatures(take, windows.time_s, values) for take, windows, values in rows]
        return _build_training_set(recordings, self.survey, self.link_config, self.window)


def load_survey(
    survey: Survey,
    window: Window | None = None,
    link_config: LinkConfiguration | None = None,
    *,
    format: str | None = None,
    chip: str | None = None,
) -> WindowedSurvey:
    """Return the windows of every take of `survey`, in memory.

    The captures must match `link_config`, which by default is inferred from them, as is `window`.
    `format` and `chip` are as for `csiloc.read`. Takes that repeat another's packets are left out.
    """
    loader = _SurveyLoader(survey, window, link_config, format, chip, cache_bytes=None)
    windows = loader.map_scans(loader.cut_windows, "Windows")
    return WindowedSurvey(loader.survey, loader.link_config, loader.window, tuple(windows))


def load_training_set(
    survey: Survey,
    extract_features: FeatureExtractor,
    window: Window | None = None,
    link_config: LinkConfiguration | None = None,
    *,
    format: str | None = None,
    chip: str | None = None,
    max_bytes: int | None = None,
    single_pass: bool = False,
) -> TrainingSet:
    """Return `load_survey(...).build_training_set(extract_features)`, without holding all the packets.

    The features of the occupied takes with a ground truth take about `max_bytes` at most. Without
    that limit, `single_pass` extracts a take's features as it is read, under its own link configuration.
    They are kept if that differs from the survey's in the packet rate alone.
    """
    early_extractor = extract_features if single_pass and not max_bytes and link_config is None else None
    loader = _SurveyLoader(survey, window, link_config, format, chip, CACHE_BYTES, early_extractor)
    thinner = WindowThinner(loader.get_occupied_sizes(), extract_features, max_bytes) if max_bytes else None

    def extract_take(scan: _ScannedTake) -> TakeFeatures:
        if scan.early is not None and _differ_in_rate_alone(scan.early.link_config, loader.link_config):
            return scan.early.recording
        take, windows = scan.take, loader.cut_windows(scan)
        windows = thinner.thin_windows(take.name, windows) if thinner else windows
        return TakeFeatures(take, windows.time_s, extract_features(windows))

    recordings = loader.map_scans(extract_take, "Features")
    return _build_training_set(recordings, loader.survey, loader.link_config, loader.window)


def _differ_in_rate_alone(first: LinkConfiguration, second: LinkConfiguration) -> bool:
    return first.links == second.links and (first.rate_hz is None) == (second.rate_hz is None)


def _build_training_set(
    recordings: list[TakeFeatures], survey: Survey, link_config: LinkConfiguration, window: Window
) -> TrainingSet:
    """Return `recordings` in an order that depends on neither the manifest's rows nor the file names."""
    recordings.sort(
        key=lambda item: (item.take.session, item.take.label, zlib.crc32(item.features.tobytes()))
    )
    return TrainingSet(tuple(recordings), survey.site, link_config, window, survey.source)


def _map_takes[T, R](
    function: Callable[[T], R], items: Sequence[T], description: str, is_threaded: bool
) -> list[R]:
    """Return `function` of each of `items`, in threads if `is_threaded`, under the bar `description`."""
    if not is_threaded:
        return list(track_progress(map(function, items), description, len(items)))
    pool = ThreadPoolExecutor(os.process_cpu_count())
    try:
        return list(track_progress(pool.map(function, items), description, len(items)))
    finally:
        pool.shutdown(cancel_futures=True)


class _EarlyFeatures(NamedTuple):
    """A take's features under the link configuration that it alone implies."""

    link_config: LinkConfiguration
    recording: TakeFeatures


@dataclass
class _ScannedTake:
    """The result of the first pass over a take."""

    take: Take
    captures: dict[str, Capture] | None
    """None if they did not fit in the cache, or gave `early`."""
    summaries: dict[str, CaptureSummary]
    findings: list[tuple[str, Finding]]
    digest: bytes
    byte_count: int
    early: _EarlyFeatures | None


class _SurveyLoader:
    """Two passes over a survey: one that checks it and infers its links, and one that cuts its windows."""

    def __init__(
        self,
        survey: Survey,
        window: Window | None,
        link_config: LinkConfiguration | None,
        format: str | None,
        chip: str | None,
        cache_bytes: int | None,
        early_extractor: FeatureExtractor | None = None,
    ) -> None:
        if not survey.takes:
            raise InputError(f"{survey.source}: it has no takes")
        survey_checks.check_bounds(survey)
        self.survey = survey
        self._given_window = window
        self._early_extractor = early_extractor
        self._format = format
        self._chip = link_inference.resolve_chip(chip, link_config)
        self._cache_bytes = cache_bytes
        self._cache_lock = threading.Lock()
        self._given_config = link_config
        self._base_layout = survey.site.arrays.override(
            link_config.get_array_layout() if link_config else DEFAULT_LAYOUT
        )
        takes = [
            link_inference.match_links(take, link_config) if link_config else take for take in survey.takes
        ]
        scans = [self._scan_take(takes[0])]
        self._take_bytes = scans[0].byte_count
        if cache_bytes is not None and self._take_bytes * len(takes) > cache_bytes:
            self._cache_bytes = 0  # keeping a part would cost more memory than it saves time
        scans += _map_takes(
            self._scan_take, takes[1:], "Reading", self._take_bytes >= MIN_THREADED_READING_BYTES
        )
        file_count = sum(isinstance(source, Path) for take in takes for source in take.captures.values())
        survey_checks.report_findings([finding for scan in scans for finding in scan.findings], file_count)
        self._scans = [
            scans[index]
            for index in survey_checks.find_distinct_takes(survey, [scan.digest for scan in scans])
        ]
        self.survey = replace(survey, takes=tuple(scan.take for scan in self._scans))
        self.link_config = link_config or self._infer_link_configuration(
            self.survey.takes[0], [scan.summaries for scan in self._scans]
        )
        self.window = self._resolve_window(self.link_config)

    def get_occupied_sizes(self) -> dict[str, int]:
        """Return the bytes of CSI in each occupied take with a ground truth, by its name."""
        return {
            scan.take.name: scan.byte_count
            for scan in self._scans
            if scan.take.has_truth and not scan.take.is_empty
        }

    def map_scans[R](self, function: Callable[[_ScannedTake], R], description: str) -> list[R]:
        """Return `function` of each scanned take, under the progress bar `description`."""
        is_threaded = self._early_extractor is None and self._take_bytes >= MIN_THREADED_BYTES
        return _map_takes(function, self._scans, description, is_threaded)

    def cut_windows(self, scan: _ScannedTake) -> Windows:
        """Return the usable windows of `scan`, whose captures are then released."""
        captures = scan.captures or self._read_captures(scan.take)
        scan.captures = None
        return _cut_windows(scan.take, captures, self.link_config, self.window, self.survey.source)

    def _get_layout(self, take: Take) -> ArrayLayout:
        return self._base_layout.override(take.array_layout)

    def _read_captures(self, take: Take) -> dict[str, Capture]:
        layout = vars(self._get_layout(take))
        return {
            name: source
            if isinstance(source, Capture)
            else read(source, format=self._format, chip=self._chip, **layout)
            for name, source in take.captures.items()
        }

    def _scan_take(self, take: Take) -> _ScannedTake:
        captures = self._read_captures(take)
        findings = []
        for capture in captures.values():
            warn_of_damage(capture.source, capture.skipped)
            if finding := survey_checks.check_layout(capture, self._get_layout(take)):
                findings.append((capture.source, finding))
        summaries = (
            {}
            if self._given_config
            else {name: link_inference.summarize_capture(capture) for name, capture in captures.items()}
        )
        byte_count = sum(capture.csi.nbytes for capture in captures.values())
        early = self._extract_early(take, captures, summaries)
        is_cached = early is None and self._reserve_cache(byte_count)
        digest = survey_checks.hash_captures(captures)
        return _ScannedTake(
            take, captures if is_cached else None, summaries, findings, digest, byte_count, early
        )

    def _extract_early(
        self, take: Take, captures: dict[str, Capture], summaries: dict[str, CaptureSummary]
    ) -> _EarlyFeatures | None:
        if self._early_extractor is None:
            return None
        try:
            link_config = self._infer_link_configuration(take, [summaries])
            windows = _cut_windows(
                take, captures, link_config, self._resolve_window(link_config), self.survey.source
            )
        except InputError:  # the second pass reports it, unless the survey's configuration resolves it
            return None
        return _EarlyFeatures(link_config, TakeFeatures(take, windows.time_s, self._early_extractor(windows)))

    def _reserve_cache(self, byte_count: int) -> bool:
        with self._cache_lock:
            if self._cache_bytes is not None:
                self._cache_bytes -= byte_count
            return self._cache_bytes is None or self._cache_bytes >= 0

    def _infer_link_configuration(
        self, first_take: Take, summaries: Sequence[dict[str, CaptureSummary]]
    ) -> LinkConfiguration:
        link_config = link_inference.infer_links(summaries)
        link_inference.check_site_carrier(link_config, self.survey.site, self.survey.source)
        link_config = link_inference.mark_bistatic_links(link_config, self.survey.site)
        return replace(link_config, array_layout=self._get_layout(first_take))

    def _resolve_window(self, link_config: LinkConfiguration) -> Window:
        window = self._given_window or link_inference.get_default_window(link_config)
        link_inference.check_window(window, link_config, self.survey.source)
        return window


def _cut_windows(
    take: Take, captures: dict[str, Capture], link_config: LinkConfiguration, window: Window, source: str
) -> Windows:
    """Return the usable windows of the `captures` of `take`, in the survey that messages call `source`."""
    windower = Windower(link_config, window)
    for name, capture in captures.items():
        link_inference.check_capture(capture, name, link_config)
        link_inference.check_carrier(capture, name, link_config)
        windower.feed(name, capture)
    prefix = f"{source}: take {take.name}"
    if (windows := windower.finish()) is None:
        raise InputError(f"{prefix} has no packets from the survey's transmitters")
    if (usable := windows.drop_unavailable()) is None:
        problem = next(iter(windower.link_problems.values()))
        raise InputError(f"{prefix} has no usable signal, as {problem}; record it again, or remove it")
    if take.track is not None:
        has_clock = link_config.rate_hz is not None
        start = min(packets.time_s[0] for packets in usable.links if len(packets.time_s))
        end = max(windower.get_fed_until_s(name) for name in captures)
        survey_checks.check_track_span(take, start, end if has_clock else end - 0.5, has_clock, source)
    return usable
