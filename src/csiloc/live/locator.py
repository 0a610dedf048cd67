"""Live packets to fixes: which links to wait for, and when a take ends."""

import datetime as dt
import logging
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from csiloc.core.arrays import Array
from csiloc.core.capture import Capture
from csiloc.core.errors import InputError
from csiloc.core.fixes import Fixes
from csiloc.core.links import LinkConfiguration, Window
from csiloc.core.presence import PresenceSettings
from csiloc.formats import join_captures
from csiloc.live.clocks import ClockAligner
from csiloc.live.errors import format_error
from csiloc.live.feeds import SILENCE_TIMEOUT_S
from csiloc.live.room_state import drop_occupancy
from csiloc.methods.base import OnlineTracker
from csiloc.model import Model
from csiloc.model.link_inference import (
    CLOCKLESS_PACKETS,
    check_capture,
    infer_link_configuration,
)
from csiloc.model.stream import Stream

log = logging.getLogger(__name__)

WARM_UP_S = 1.0
"""How long a model with no link configuration listens, to infer that of the boards."""
MAX_PENDING_PACKETS = 200_000
"""When this many packets have given no fix, they are dropped."""
MAX_LEAD_WINDOWS = 10
"""How far one link with no clock may run ahead of another."""
STALL_TIMEOUT_COUNT = 4
"""A stream that gives no fix for this many fix timeouts is restarted."""
FAILURE_BACKOFF_S = 5.0
"""The pause after a method has raised an exception, which keeps it from flooding the log."""


class Arrival(NamedTuple):
    """A chunk of one link, and the monotonic arrival time of its last packet."""

    link: str
    chunk: Capture
    arrival_s: float


class Locator(ABC):
    """Runs one model on one room's links. What its tracker learns is carried from take to take."""

    def __init__(self, model: Model, link_names: Mapping[str, str]) -> None:
        """`link_names` maps each of the room's links that `model` uses to the model's name for it."""
        self.model = model
        self.link_names = link_names
        self.take = ""
        self.due_s = math.inf
        """When the packets that end the next window should arrive. -inf means at any moment."""
        self.failure_message = ""
        self._failure_s = -math.inf
        self._link_config = model.link_config
        self._stream: Stream | None = None
        self._tracker_state: dict[str, Array] = {}
        self._presence_settings = PresenceSettings()

    @property
    def tracker(self) -> OnlineTracker | None:
        """The tracker of the current take."""
        stream = self._stream
        return None if stream is None else stream.tracker

    @property
    def window_s(self) -> float:
        """The nominal duration of a window."""
        window = self.model.window
        rate_hz = self.model.link_config and self.model.link_config.rate_hz
        return window.duration_s or (window.packets or 1) / (rate_hz or CLOCKLESS_PACKETS)

    @property
    def ticks_per_second(self) -> float:
        """Of the fixes' times, which count packets where there is no clock."""
        return CLOCKLESS_PACKETS if self._link_config and self._link_config.rate_hz is None else 1

    @property
    def fix_timeout_s(self) -> float:
        """How long a fix stays valid: two windows, and the wait for a link that has become silent."""
        return 2 * self.window_s + SILENCE_TIMEOUT_S

    def swap_model(self, model: Model) -> None:
        """Continue with `model`, of the same link configuration and window, without losing a packet."""
        self.model = model
        self._tracker_state = {}
        self._failure_s = -math.inf
        if self._stream is not None:
            self._stream.set_method(model.method)
            self._stream.tracker.configure_presence(self._presence_settings)

    def configure_presence(self, settings: PresenceSettings) -> None:
        """Apply `settings` to this take and to later ones."""
        self._presence_settings = settings
        if tracker := self.tracker:
            tracker.configure_presence(settings)

    def export_state(self) -> dict[str, Array]:
        """Return what the trackers of all takes have learnt."""
        tracker = self.tracker
        return self._tracker_state | (tracker.export_state() if tracker else {})

    def import_state(self, state: Mapping[str, Array]) -> None:
        """Start the next take from `state`, which `export_state` returned."""
        self._tracker_state = dict(state)

    def get_link_motion(self) -> dict[str, float]:
        """Return the latest motion probability of each of the room's links for which it is known."""
        tracker = self.tracker
        motion = tracker.get_link_motion() if tracker else None
        if motion is None or self._link_config is None:
            return {}
        by_name: dict[str, float] = {}
        for link, probability in zip(self._link_config.links, motion.tolist(), strict=True):
            if not math.isnan(probability):
                by_name[link.name] = max(probability, by_name.get(link.name, 0.0))
        return {link: by_name[name] for link, name in self.link_names.items() if name in by_name}

    def get_link_error(self, link: str, now_s: float) -> str:
        """Return why the packets of `link` are of no use to the model at `now_s`, or ""."""
        stream = self._stream
        return "" if stream is None else stream.link_problems.get(self.link_names[link], "")

    def locate_arrivals(
        self, arrivals: Iterable[Arrival], ended_links: Collection[str], now_s: float
    ) -> list[tuple[str, Fixes]]:
        """Return the fixes that `arrivals` complete, with their take's name.

        `ended_links` will send no more. An exception ends the take and sets `failure_message`, and the
        arrivals of the next FAILURE_BACKOFF_S after `now_s` are dropped.
        """
        if now_s - self._failure_s < FAILURE_BACKOFF_S:
            return []
        results = []
        try:
            for arrival in arrivals:
                if arrival.link in self.link_names and len(fixes := self._feed_arrival(arrival, ended_links)):
                    results.append((self.take, fixes))
            if self._stream is not None and all(link in ended_links for link in self.link_names):
                if len(fixes := self._stream.close()):
                    results.append((self.take, fixes))
                self._end_take()
        except Exception as error:
            message = format_error(error)
            if message != self.failure_message:
                log.warning("%s", message)
            self.failure_message = message
            self._failure_s = now_s
            self._stream = None
            self._tracker_state = {}  # a damaged state would otherwise fail every take
            return results
        if results:
            self.failure_message = ""
        return results

    def _start_take(self, window: Window) -> Stream:
        self._end_take()
        stream = replace(self.model, window=window).create_stream(self._link_config)
        stream.tracker.configure_presence(self._presence_settings)
        if self._tracker_state:
            stream.tracker.import_state(self._tracker_state)
        self._stream = stream
        return stream

    def _end_take(self) -> None:
        self._tracker_state = self.export_state()
        self._stream = None

    @abstractmethod
    def _feed_arrival(self, arrival: Arrival, ended_links: Collection[str]) -> Fixes: ...


class ReplayLocator(Locator):
    """Files share a clock and wait for each other, so the rows are those of `locate`."""

    def __init__(
        self, model: Model, link_names: Mapping[str, str], first_chunks: Mapping[str, Capture]
    ) -> None:
        """`first_chunks` has the start of each link's file."""
        super().__init__(model, link_names)
        self.take = "+".join(chunk.source for chunk in first_chunks.values())
        self._link_config = model.link_config or infer_link_configuration(
            [{name: first_chunks[link] for link, name in link_names.items()}]
        )
        for link, name in link_names.items():
            check_capture(first_chunks[link], name, self._link_config)

    def _feed_arrival(self, arrival: Arrival, ended_links: Collection[str]) -> Fixes:
        assert self._link_config is not None
        stream = self._stream or self._start_take(self.model.window)
        playing = {name for link, name in self.link_names.items() if link not in ended_links}
        return stream.feed(
            self.link_names[arrival.link], arrival.chunk, set(self._link_config.names) - playing
        )


class LiveLocator(Locator):
    """A take is an unbroken run of packets, named by its start time.

    A new take drops all pending packets, so an old partial window never becomes a fix.
    """

    def __init__(self, model: Model, link_names: Mapping[str, str]) -> None:
        super().__init__(model, link_names)
        self._last_accepted_s: dict[str, float] = {}
        self._link_errors: dict[str, str] = {}
        self._warm_up_chunks: dict[str, list[Capture]] = {}
        self._warm_up_start_s = -math.inf
        self._window = model.window
        self._clocks = ClockAligner()
        self._packet_counts = Counter[str]()
        self._pending_count = 0
        self._take_start_s = -math.inf
        self._last_fix_s = -math.inf

    def get_link_error(self, link: str, now_s: float) -> str:
        """Return why the packets of `link` are of no use to the model at `now_s`, or ""."""
        if now_s - self._last_accepted_s.get(link, -math.inf) > SILENCE_TIMEOUT_S:
            return self._link_errors.get(link, "")
        return super().get_link_error(link, now_s)

    def _feed_arrival(self, arrival: Arrival, ended_links: Collection[str]) -> Fixes:
        link, chunk, arrival_s = arrival
        # A chunk that spans a pause in polling, as on a busy machine, is no outage.
        first_arrival_s = arrival_s - (0 if chunk.time_s is None else chunk.time_s[-1] - chunk.time_s[0])
        active_links = {
            other
            for other, accepted_s in self._last_accepted_s.items()
            if first_arrival_s - accepted_s <= SILENCE_TIMEOUT_S and other in self.link_names
        }
        is_compatible = self._is_compatible(link, chunk, is_returning=link not in active_links)
        if self.model.link_config is None and self._infer_links(arrival, is_compatible):
            is_compatible = self._is_compatible(link, chunk, is_returning=True)
        if not is_compatible or (link_config := self._link_config) is None:
            return Fixes.create()
        self._last_accepted_s[link] = arrival_s
        if (
            self._stream is None
            or not active_links
            or self._is_stalled(link_config, active_links, first_arrival_s)
        ):
            self._start_live_take(self.model.window, arrival_s)
        awaited_links = {*active_links, link}
        if arrival_s - self._take_start_s < min(self.window_s, SILENCE_TIMEOUT_S):
            awaited_links.update(self.link_names)
        silent_names = set(link_config.names) - {
            self.link_names[other] for other in awaited_links - {*ended_links}
        }
        window = self._choose_window(link_config, silent_names, arrival_s)
        if window != self._window:
            self._start_live_take(window, arrival_s)
        assert self._stream is not None
        self._packet_counts[link] += len(chunk)
        self._pending_count += len(chunk)
        aligned = self._clocks.align_chunk(link, chunk, arrival_s)
        fixes = self._stream.feed(self.link_names[link], aligned, silent_names)
        if len(fixes):
            self._last_fix_s = arrival_s
            self._pending_count = 0
            self.due_s = -math.inf
            if window.duration_s:
                next_window_end_s = fixes.time_s[-1] + 1.5 * window.duration_s
                self.due_s = next_window_end_s + self._clocks.estimate_delay_s(arrival_s)
        return fixes

    def _choose_window(
        self, link_config: LinkConfiguration, silent_names: Collection[str], now_s: float
    ) -> Window:
        """A window of packets counts those of the first link. While that is silent, its duration applies."""
        if self.model.window.duration_s or link_config.rate_hz is None:
            return self.model.window
        first_links = [link for link, name in self.link_names.items() if name == link_config.names[0]]
        last_s = max((self._last_accepted_s.get(link, -math.inf) for link in first_links), default=-math.inf)
        if now_s - last_s <= SILENCE_TIMEOUT_S:
            return self.model.window
        return Window(duration_s=self.window_s) if link_config.names[0] in silent_names else self._window

    def _start_live_take(self, window: Window, start_s: float) -> None:
        self._end_take()
        if self.take and start_s - self._last_fix_s > self._presence_settings.timeout_s:
            self._tracker_state = drop_occupancy(self._tracker_state)
        self._start_take(window)
        self.take = dt.datetime.now().astimezone().isoformat(timespec="seconds")
        self._window = window
        self._clocks = ClockAligner()
        self._packet_counts.clear()
        self._pending_count = 0
        self._take_start_s = start_s
        self._last_fix_s = start_s

    def _is_compatible(self, link: str, chunk: Capture, *, is_returning: bool) -> bool:
        """Return whether the model can use `chunk`. That of a link that `is_returning` is fully checked."""
        name = self.link_names[link]
        if self._link_config is None or name not in self._link_config.names:
            return False
        if self.model.link_config is None and _has_other_carrier(chunk, name, self._link_config):
            return False  # the router has changed its channel, so the links are inferred again
        if is_returning:
            try:
                check_capture(chunk, name, self._link_config)
            except InputError as error:
                self._link_errors[link] = str(error)
                return False
            self._link_errors.pop(link, None)
        expected = {other.transmitter for other in self._link_config.links if other.name == name}
        if None in expected or chunk.transmitters is None:
            return True
        return not expected.isdisjoint(chunk.transmitters.tolist())

    def _is_stalled(
        self, link_config: LinkConfiguration, active_links: Collection[str], now_s: float
    ) -> bool:
        """Return whether packets are accumulating behind a link that will not catch up."""
        if self._pending_count > MAX_PENDING_PACKETS:
            return True
        if link_config.rate_hz is not None:
            return now_s - self._last_fix_s > STALL_TIMEOUT_COUNT * self.fix_timeout_s
        transmitter_counts = Counter(link.name for link in link_config.links)
        counts = [
            self._packet_counts[link] / transmitter_counts[self.link_names[link]] for link in active_links
        ]
        return bool(np.ptp(counts) > MAX_LEAD_WINDOWS * (self.model.window.packets or 1))

    def _infer_links(self, arrival: Arrival, is_compatible: bool) -> bool:
        """Infer the link configuration anew, after an `arrival` that it lacks. Return whether it changed."""
        elapsed_s = arrival.arrival_s - self._warm_up_start_s
        if not self._warm_up_chunks or elapsed_s > WARM_UP_S + SILENCE_TIMEOUT_S:
            self._warm_up_chunks = {}
            last_s = self._last_accepted_s.get(arrival.link, -math.inf)
            if is_compatible or arrival.arrival_s - last_s <= SILENCE_TIMEOUT_S:
                return False
            self._warm_up_start_s = arrival.arrival_s
            elapsed_s = 0
        self._warm_up_chunks.setdefault(self.link_names[arrival.link], []).append(arrival.chunk)
        if elapsed_s < WARM_UP_S:
            return False
        captures = {name: join_captures(chunks) for name, chunks in self._warm_up_chunks.items()}
        self._warm_up_chunks = {}
        link_config = infer_link_configuration([captures])
        if link_config.rate_hz is None or (
            self._link_config and link_config.links == self._link_config.links
        ):
            return False
        self._end_take()
        self._link_config = link_config
        self._last_accepted_s.clear()
        return True


def _has_other_carrier(chunk: Capture, name: str, link_config: LinkConfiguration) -> bool:
    """Return whether all of `chunk` is on another carrier than the link `name` of `link_config`."""
    carrier_hz = next(link.carrier_hz for link in link_config.links if link.name == name)
    other_carriers_hz = chunk.find_other_carriers(carrier_hz or 0)
    return other_carriers_hz is not None and bool(other_carriers_hz.all())


def match_link_names(model: Model, links: Collection[str], sole_link: str | None = None) -> dict[str, str]:
    """Return the name in `model` of each of `links` that it uses.

    `sole_link` is the link of the service's only source, which a model of one link takes under any name.
    """
    if model.link_config is None:
        return {link: link for link in links if model.site.get_link_endpoints(link) is not None}
    names = model.link_config.names
    if len(names) == 1 and names[0] not in links and sole_link is not None and sole_link in links:
        return {sole_link: names[0]}
    return {link: link for link in links if link in names}


def describe_link_mismatch(model: Model, links: Collection[str]) -> str:
    """Return a message that names the room's `links` and those of `model`."""
    names = model.link_config.names if model.link_config else tuple(model.site.radios)
    expected = ", ".join(name or "(unnamed)" for name in names)
    return f"the room has links {', '.join(links) or '(none)'}, but the model has {expected}"
