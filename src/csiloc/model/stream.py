"""Chunks of packets to fixes, for files and live sources alike."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from csiloc.core.array_layout import ArrayLayout
from csiloc.core.capture import Capture
from csiloc.core.errors import InputError
from csiloc.core.fixes import Fixes
from csiloc.core.links import LinkConfiguration, Window
from csiloc.core.survey import Take
from csiloc.formats import warn_of_damage
from csiloc.methods.base import Method
from csiloc.model.batching import Run, extract_runs
from csiloc.model.link_inference import (
    check_capture,
    check_carrier,
    match_links,
    read_take_chunks,
    resolve_chip,
)
from csiloc.model.locating import track_batch
from csiloc.model.survey_checks import check_layout
from csiloc.signal.windows import Windower, Windows

log = logging.getLogger(__name__)


class Stream:
    """The causal estimator of one take, fed with packets as they arrive."""

    def __init__(self, method: Method, link_config: LinkConfiguration, window: Window) -> None:
        self._windower = Windower(link_config, window)
        self.set_method(method)

    @property
    def link_problems(self) -> dict[str, str]:
        """By link name: why its packets in the latest window were unusable. Usable links are absent."""
        return self._windower.link_problems

    def set_method(self, method: Method) -> None:
        """Use `method`, which must have the same link configuration, from the next window on."""
        self._extract_features = method.get_feature_extractor()
        self.tracker = method.bind_links(self._windower.link_config).create_tracker()

    def feed(self, link: str, chunk: Capture, silent: Collection[str] = ()) -> Fixes:
        """Return the fixes that `chunk` of `link` completes, without waiting for the links in `silent`."""
        self._windower.feed(link, chunk)
        return self._locate_windows(self._windower.pop_complete(silent))

    def close(self) -> Fixes:
        """Return the fixes of the remaining windows."""
        return self._locate_windows(self._windower.finish())

    def _locate_windows(self, windows: Windows | None) -> Fixes:
        if windows is None:
            return Fixes.create()
        return track_batch(extract_runs([Run(0, windows)], self._extract_features), {0: self.tracker})[0]


def iterate_windows(
    take: Take, link_config: LinkConfiguration, window: Window, format: str | None, chip: str | None
) -> Iterator[Windows]:
    """Yield the windows of `take`, unavailable ones too, reading its files in step a chunk at a time."""
    windower = Windower(link_config, window)
    layout = link_config.get_array_layout().override(take.array_layout)
    readers = {
        name: _read_checked_chunks(source, name, link_config, layout, format, resolve_chip(chip, link_config))
        for name, source in match_links(take, link_config).captures.items()
    }
    pending = {name: next(reader) for name, reader in readers.items()}
    has_windows = False
    problems: dict[str, str] = {}
    while pending:
        name = min(pending, key=windower.get_fed_until_s)
        windower.feed(name, pending.pop(name))
        if (chunk := next(readers[name], None)) is not None:
            pending[name] = chunk
        if (
            windows := windower.pop_complete(set(link_config.names) - set(pending))
            if pending
            else windower.finish()
        ):
            has_windows = True
            problems |= windower.link_problems
            yield windows
    if not has_windows:
        raise InputError(f"take {take.name} has no packets from the survey's transmitters")
    for name, problem in problems.items():
        log.warning("take %s%s: %s", take.name, f", link {name}" if name else "", problem)


def _read_checked_chunks(
    source: Path | Capture,
    name: str,
    link_config: LinkConfiguration,
    layout: ArrayLayout,
    format: str | None,
    chip: str | None,
) -> Iterator[Capture]:
    skipped: Counter[str] = Counter()
    is_first = True
    for chunk in read_take_chunks(source, layout, format, chip):
        if is_first and len(chunk):
            check_capture(chunk, name, link_config)
            if not chunk.has_phase and (chunk.csi < 0).any():  # decibels have the shape of amplitudes
                check_layout(chunk, layout)
            is_first = False
        check_carrier(chunk, name, link_config)
        skipped.update(chunk.skipped)
        yield chunk
    warn_of_damage(source.source if isinstance(source, Capture) else str(source), skipped)
