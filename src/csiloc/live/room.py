"""One room at run time: it polls its boards, and keeps the latest readings."""

import json
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from threading import RLock

import numpy as np

from csiloc.core.capture import Capture
from csiloc.core.errors import InputError
from csiloc.core.fixes import COLUMNS, STALE, UNAVAILABLE, Fixes
from csiloc.core.posterior import Posterior
from csiloc.core.presence import PresenceSettings
from csiloc.core.site import Site
from csiloc.core.survey import EMPTY
from csiloc.live.boards import Board
from csiloc.live.feeds import ReplayFeed
from csiloc.live.history import DayHistory, MinuteSummary
from csiloc.live.home_config import RoomConfig
from csiloc.live.locator import (
    Arrival,
    LiveLocator,
    Locator,
    ReplayLocator,
    describe_link_mismatch,
    match_link_names,
)
from csiloc.live.model_store import ModelStore, compute_file_digest
from csiloc.live.presence_model import create_presence_model
from csiloc.live.readers import compute_poll_interval_s
from csiloc.live.readings import Reading
from csiloc.live.room_state import RoomState, read_room_state
from csiloc.live.settings import Settings
from csiloc.live.survey_directory import DIRECTORY_MODE, SurveyDirectory
from csiloc.live.zones import ZoneDebouncer
from csiloc.model import Model
from csiloc.model.link_inference import infer_link_configuration
from csiloc.persistence import write_component

log = logging.getLogger(__name__)

MAX_READING_COUNT = 1024
"""The readings that are kept for a slow client. One that falls further behind misses some."""
POLL_INTERVAL_S = 0.25
"""The longest time between polls. Decoding costs less a packet in larger blocks."""
MOTION_POLL_MARGIN_S = 0.06
"""The presence model is polled once, this long after a window's end, when its last packets have come."""
MOTION_TRACE_S = 120.0
MAX_MOTION_TRACE_LENGTH = 480
STALE_AVERAGING_S = 10.0
STALE_ENTRY_SHARE = 0.5
STALE_EXIT_SHARE = 0.25
"""A room's health is stale from the first of these shares of recent windows until below the second."""

ArrivalObserver = Callable[[Arrival], None]


class Room:
    """Runs the presence model on all of its boards, and the fitted model, if any, on those that it knows.

    Readings come from the fitted model where there is one.
    """

    def __init__(
        self, config: RoomConfig, directory: Path, settings: Settings, model_path: Path | None
    ) -> None:
        """`directory` holds the room's survey, models and state. `model_path` is the user's own model."""
        self.config = config
        self.settings = settings
        self.models = ModelStore(directory, model_path)
        self.model = self.models.load_current()
        self.survey = SurveyDirectory(directory, (), self.model.site if self.model else Site("device-free"))
        self.boards: tuple[Board, ...] = ()
        self.locator: Locator | None = None
        self.model_error = ""
        """Why `model` has no `locator`."""
        self.is_stale = False
        self.next_poll_s = -math.inf
        self.reading_listeners: list[Callable[[Reading], None]] = []
        """Called with each reading. They must not block."""
        self.motion_trace: deque[tuple[float, dict[str, float]]] = deque(maxlen=MAX_MOTION_TRACE_LENGTH)
        """Each recent window's Unix time, and the motion probability by board id."""
        self.lock = RLock()
        self._state_path = directory / "state.csiloc"
        self._state = read_room_state(self._state_path, self._compute_model_digest(), config.timeout_s)
        summaries = json.loads(self._state.history_json)
        self.history = DayHistory({int(minute): MinuteSummary(*row) for minute, row in summaries.items()})
        self._presence_locator: Locator | None = None
        self._presence_motion: float | None = None
        self._presence_row: tuple[str, float] = (EMPTY, math.nan)
        """The presence model's latest label and probability."""
        self._needs_presence_gate = self._lacks_empty_room()
        self._observers: list[ArrivalObserver] = []
        self._readings = deque([Reading()], MAX_READING_COUNT)
        self._zone_debouncer = ZoneDebouncer(settings.hold_s)
        self._stale_share = 0.0
        self._take = ""
        self._take_time_s = math.inf
        self._elapsed_s = 0.0

    def _lacks_empty_room(self) -> bool:
        """Return whether the model is from a device-free survey of this room's that has no empty take."""
        if self.model is None or self.models.has_base_model or self.model.site.target == "carried":
            return False
        try:
            takes = self.survey.read_takes()
        except InputError:  # the page shows the cause
            return False
        return bool(takes) and not any(take.is_empty for take in takes)

    def _compute_model_digest(self) -> str:
        return compute_file_digest(self.models.path) if self.models.path else ""

    @property
    def active_locator(self) -> Locator | None:
        """The locator that gives the readings."""
        return self.locator or self._presence_locator

    def set_config(self, config: RoomConfig) -> None:
        """Apply the name and the presence settings in `config`."""
        with self.lock:
            self.config = config
            for locator in filter(None, (self.locator, self._presence_locator)):
                locator.configure_presence(PresenceSettings(config.sensitivity, config.timeout_s))

    def set_boards(self, boards: Sequence[Board]) -> None:
        """Use `boards` from the next poll on."""
        with self.lock:
            links = tuple(board.config.link for board in boards)
            if tuple(boards) == self.boards and links == self.survey.links:
                return
            self._state = self.export_state()
            kept_links = {board.config.link for board in boards if board in self.boards} & {
                *self.survey.links
            }
            self.boards = tuple(boards)
            self.survey.links = links
            self.survey.revision += 1
            self._presence_locator = None
            if boards:
                first_chunks = self._get_first_chunks()
                model = create_presence_model(
                    infer_link_configuration([first_chunks]) if first_chunks else None
                )
                self._presence_locator = self._create_locator(model, {link: link for link in links})
                self._presence_locator.import_state(self._state.presence_state)
            names = self.match_link_names(self.model) if self.model else {}
            if not (self.locator and names == self.locator.link_names and kept_links >= names.keys()):
                self._restart_locator()
            self.set_config(self.config)

    def match_link_names(self, model: Model) -> dict[str, str]:
        """Return the name in `model` of each of the room's links that it uses."""
        sources = self.settings.sources
        return match_link_names(model, self.survey.links, sources[0].link if len(sources) == 1 else None)

    def _get_first_chunks(self) -> dict[str, Capture]:
        """Return the start of each link's file if every board is a replay, and otherwise nothing."""
        feeds = {board.config.link: board.feed for board in self.boards}
        first_chunks = {
            link: feed.first_chunk for link, feed in feeds.items() if isinstance(feed, ReplayFeed)
        }
        return first_chunks if len(first_chunks) == len(feeds) else {}

    def _create_locator(self, model: Model, link_names: dict[str, str]) -> Locator:
        if first_chunks := self._get_first_chunks():
            return ReplayLocator(model, link_names, first_chunks)
        return LiveLocator(model, link_names)

    def create_model_locator(self, model: Model) -> Locator:
        """Return a locator for `model`, or raise an InputError on how it and the boards differ."""
        if not (link_names := self.match_link_names(model)):
            raise InputError(
                f"{describe_link_mismatch(model, self.survey.links)}; assign its boards, or survey again"
            )
        return self._create_locator(model, link_names)

    def _restart_locator(self) -> None:
        self.locator = None
        self.model_error = ""
        if self.model is None:
            return
        try:
            self.locator = self.create_model_locator(self.model)
        except InputError as error:
            self.model_error = str(error)
        else:
            self.locator.import_state(self._state.model_state)

    def set_model(self, model: Model) -> None:
        """Use `model`, the top of `models`. With the same links and window, no window is missed."""
        with self.lock:
            previous = self.model
            self.model = model
            self._state = replace(self._state, model_state={}, model_digest=self._compute_model_digest())
            self._needs_presence_gate = self._lacks_empty_room()
            self._stale_share = 0.0
            self.is_stale = False
            has_same_windows = previous and (previous.link_config, previous.window) == (
                model.link_config,
                model.window,
            )
            if self.locator is not None and has_same_windows and model.link_config is not None:
                self.locator.swap_model(model)
            else:
                self._restart_locator()
                self.set_config(self.config)
            self.survey.revision += 1

    def export_state(self) -> RoomState:
        """Return what the room has learnt."""
        with self.lock:
            history_json = json.dumps(self.history.summaries).encode()
            state = replace(self._state, history_json=history_json, unix_time_s=time.time())
            if self._presence_locator:
                state = replace(state, presence_state=self._presence_locator.export_state())
            return replace(state, model_state=self.locator.export_state()) if self.locator else state

    def save_state(self) -> None:
        """Write what the room has learnt. A failure is logged, since the room works without the file."""
        if not self._readings[-1].number:
            return
        try:
            self._state_path.parent.mkdir(DIRECTORY_MODE, parents=True, exist_ok=True)
            write_component(self._state_path, self.export_state())
        except (InputError, OSError) as error:
            log.warning("Could not save %s: %s", self._state_path, error)

    @contextmanager
    def observe_arrivals(self, observer: ArrivalObserver) -> Iterator[None]:
        """Call `observer` with each chunk that arrives from now until the end of the block."""
        with self.lock:
            self.poll_boards(time.monotonic())
            self._observers.append(observer)
        try:
            yield
        finally:
            with self.lock:
                self._observers.remove(observer)

    def poll_boards(self, now_s: float) -> None:
        """Decode what the boards have sent by `now_s`, and publish the readings that it completes."""
        with self.lock:
            ended_links = {board.config.link for board in self.boards if board.feed.has_ended}
            arrivals = [arrival for board in self.boards for arrival in board.poll_arrivals(now_s)]
            for observer in self._observers:
                for arrival in arrivals:
                    observer(arrival)
            for locator in filter(None, (self._presence_locator, self.locator)):
                results = locator.locate_arrivals(arrivals, ended_links, now_s)
                if results and locator is self._presence_locator:
                    self._record_motion(locator, results[-1][1])
                if locator is self.active_locator:
                    for take, fixes in results:
                        self._publish_fixes(locator, take, fixes, now_s)
            if self._readings[-1].expiry_s < now_s:
                log.warning(
                    "%s is unavailable: %s", self.config.display_name, self.describe_unavailability(now_s)
                )
                self._publish_reading(Reading())
            self.next_poll_s = now_s + self._compute_poll_interval_s(now_s)

    def _compute_poll_interval_s(self, now_s: float) -> float:
        if any(isinstance(board.feed, ReplayFeed) and not board.feed.has_ended for board in self.boards):
            return POLL_INTERVAL_S / max(self.settings.speed, 1)
        interval_s = compute_poll_interval_s(self.get_due_s(now_s) - now_s, POLL_INTERVAL_S)
        if self._presence_locator is not None:
            until_motion_s = self._presence_locator.due_s + MOTION_POLL_MARGIN_S - now_s
            if 0 < until_motion_s < interval_s + MOTION_POLL_MARGIN_S:
                return min(until_motion_s, interval_s) if self.locator else until_motion_s
        return interval_s

    def get_due_s(self, now_s: float) -> float:
        """Return when the fitted model's next window should be complete, or inf if none is near `now_s`."""
        locator = self.locator
        if locator is None or not self._readings[-1].is_available or locator.due_s == math.inf:
            return math.inf
        is_long_overdue = -math.inf < locator.due_s < now_s - POLL_INTERVAL_S
        return math.inf if is_long_overdue else locator.due_s

    def _record_motion(self, locator: Locator, fixes: Fixes) -> None:
        self._presence_motion = None if math.isnan(fixes.motion[-1]) else float(fixes.motion[-1])
        self._presence_row = (str(fixes.label[-1]), float(fixes.probability[-1]))
        link_motion = locator.get_link_motion()
        for board in self.boards:
            board.motion = link_motion.get(board.config.link)
        by_board = {
            board.config.id: round(board.motion, 3) for board in self.boards if board.motion is not None
        }
        self.motion_trace.append((time.time(), by_board))

    def _publish_fixes(self, locator: Locator, take: str, fixes: Fixes, now_s: float) -> None:
        if locator is self.locator and self._needs_presence_gate and self._presence_row[0] == EMPTY:
            fixes = _clear_positions(fixes, self._presence_row[1])
        rows = [dict(zip(COLUMNS, row, strict=True)) for row in fixes.to_rows(take)]
        for ticks, group in groupby(range(len(fixes)), key=fixes.time_s.__getitem__):
            indices = list(group)
            window_rows = tuple(rows[index] for index in indices)
            first_row = window_rows[0]
            step_s = self._advance_clock(take, float(ticks) / locator.ticks_per_second, locator.window_s)
            if first_row["label"] == UNAVAILABLE:
                self._zone_debouncer = ZoneDebouncer(self.settings.hold_s)
                self._publish_reading(Reading(window_rows, expiry_s=now_s + locator.fix_timeout_s))
                continue
            self._update_staleness(first_row["status"] == STALE, step_s)
            labels = [row["label"] for row in window_rows]
            zone = self._zone_debouncer.update(
                self.survey.zones, self._elapsed_s, fixes.xy_m[indices], labels
            )
            reading = Reading(
                rows=window_rows,
                zone=zone,
                occupied_zones=self._zone_debouncer.occupied_zones,
                staleness=first_row["staleness"],
                motion=self._presence_motion if first_row["motion"] is None else first_row["motion"],
                elapsed_s=self._elapsed_s,
                expiry_s=now_s + locator.fix_timeout_s,
            )
            self._publish_reading(reading)

    def _advance_clock(self, take: str, time_s: float, window_s: float) -> float:
        """Advance the elapsed time to the window at `time_s` of `take`, and return the step."""
        step_s = time_s - self._take_time_s
        if take != self._take or step_s <= 0:
            step_s = window_s
            if not self._readings[-1].is_available:
                self._zone_debouncer = ZoneDebouncer(self.settings.hold_s)
        self._take = take
        self._take_time_s = time_s
        self._elapsed_s += step_s
        return step_s

    def _update_staleness(self, is_window_stale: bool, step_s: float) -> None:
        is_first_window = not self._readings[-1].is_available
        weight = 1.0 if is_first_window else -math.expm1(-step_s / STALE_AVERAGING_S)
        self._stale_share += weight * (is_window_stale - self._stale_share)
        self.is_stale = self._stale_share > (STALE_EXIT_SHARE if self.is_stale else STALE_ENTRY_SHARE)

    def _publish_reading(self, reading: Reading) -> None:
        reading = replace(reading, number=self._readings[-1].number + 1)
        self._readings.append(reading)
        self.history.add_reading(reading, time.time())
        for listener in list(self.reading_listeners):
            listener(reading)

    def get_latest_reading(self, now_s: float) -> Reading:
        """Return the reading that is valid at `now_s`. It expires even if the polling thread has hung."""
        latest = self._readings[-1]
        return latest if latest.expiry_s >= now_s else Reading(number=latest.number)

    def list_readings_after(self, number: int) -> list[Reading]:
        """Return the kept readings whose number is above `number`."""
        readings = []
        for reading in reversed(self._readings.copy()):
            if reading.number <= number:
                break
            readings.append(reading)
        return readings[::-1]

    def get_posterior(self, now_s: float) -> Posterior | None:
        """Return the posterior of the reading at `now_s`, if that has a position and the model has one."""
        with self.lock:
            tracker = self.locator.tracker if self.locator else None
            if tracker is None or self.get_latest_reading(now_s).rows[0]["x"] is None:
                return None
            return tracker.get_posterior()

    def get_link_error(self, board: Board, now_s: float) -> str:
        """Return why `board` gives the room nothing at `now_s`, or ""."""
        if board.feed.is_silent(now_s):
            return board.feed.describe_silence(now_s)
        locator = self.locator if self.locator and board.config.link in self.locator.link_names else None
        locator = locator or self._presence_locator
        return (
            locator.get_link_error(board.config.link, now_s)
            if locator and board.config.link in locator.link_names
            else ""
        )

    def describe_staleness(self) -> str:
        """Return the likely cause of stale rows, and what to do about it."""
        locator = self.active_locator
        tracker = locator.tracker if locator else None
        advice = (
            tracker and tracker.get_diagnosis()
        ) or "recalibrate while the room is empty, or survey it again"
        return f"the signal does not match the survey; {advice}"

    def describe_unavailability(self, now_s: float) -> str:
        """Return why there is no reading at `now_s`."""
        locator = self.active_locator
        if locator is None:
            return "the room has no board; power one, and assign it on the page"
        if locator.failure_message:
            return locator.failure_message
        for board in self.boards:
            if board.config.link in locator.link_names and (message := self.get_link_error(board, now_s)):
                return f"{board.config.name}: {message}"
        return "waiting for a whole window of packets"


def _clear_positions(fixes: Fixes, probability: float) -> Fixes:
    """Return one row for each window of `fixes`, which is `empty` with `probability` unless unavailable."""
    first = fixes.select(np.unique(fixes.time_s, return_index=True)[1])
    is_unavailable = first.label == UNAVAILABLE
    return Fixes.create(
        first.time_s,
        label=np.where(is_unavailable, UNAVAILABLE, EMPTY),
        probability=np.where(is_unavailable, np.nan, probability),
        motion=first.motion,
    )
