"""The jobs that the page, MQTT and the schedule can start in a room."""

import datetime as dt
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from csiloc.core.capture import Capture
from csiloc.core.errors import InputError
from csiloc.core.fixes import STALE, UNAVAILABLE, Fixes
from csiloc.core.survey import EMPTY, Survey, Take
from csiloc.formats import join_captures
from csiloc.live.assessment import assess_survey
from csiloc.live.boards import Board
from csiloc.live.fit_store import FitRecord, FitStore
from csiloc.live.jobs import JobRunner
from csiloc.live.locator import Arrival
from csiloc.live.readings import MOTION_THRESHOLD
from csiloc.live.room import Room
from csiloc.model import Model, fit

MAX_TAKE_S = 300
MAX_TAKE_BYTES = 1 << 29
MAX_WALKING_SPEED_M_S = 2.5
"""Above about 2 m/s people run, so a route that is covered faster than this was not walked."""
MAX_OCCUPIED_SHARE = 0.1
"""The share of windows that may show a person in a room that still counts as empty."""
MIN_PERSON_PROBABILITY = 0.9


class RoomController:
    """Starts the jobs of `room`, one at a time."""

    def __init__(self, room: Room) -> None:
        self.room = room
        self.jobs = JobRunner()
        self.fits = FitStore(room.survey.path)
        self.recalibration_outcome = ""
        """The time and message of the latest recalibration or undo."""

    def start_recording(self, ground_truth: Take, wait_s: float, duration_s: float) -> None:
        """After `wait_s`, record a take of `duration_s` with `ground_truth`, and add it to the survey."""
        self.jobs.check_idle()
        boards = self.room.boards
        self._check_boards(boards)
        _check_walking_speed(ground_truth, duration_s)

        def record_take() -> str:
            captures, recorded_s = self._record_captures(boards, wait_s, duration_s)
            _check_walking_speed(ground_truth, recorded_s)
            name = self.room.survey.add_take(ground_truth, captures)
            return f"saved {name}, with {sum(map(len, captures.values()))} packets"

        kind = "empty" if ground_truth.is_empty else "walk" if ground_truth.track else "stand"
        self.jobs.start_job(kind, record_take)

    def _check_boards(self, boards: tuple[Board, ...]) -> None:
        if not boards:
            raise InputError("the room has no board; assign one first")
        for board in boards:
            if board not in self.room.boards:
                raise InputError(f"board {board.config.name} was taken out of the room; try again")
            if board.feed.is_silent(now_s := time.monotonic()):
                cause = board.feed.describe_silence(now_s)
                raise InputError(f"link {board.config.name} is silent ({cause}); repair it, or retire it")

    def _record_captures(
        self, boards: tuple[Board, ...], wait_s: float, duration_s: float
    ) -> tuple[dict[str, Capture], float]:
        """Return the packets of each of `boards`, by link, and the time for which they were recorded."""
        chunks: dict[str, list[Capture]] = {board.config.link: [] for board in boards}
        errors: list[InputError] = []
        byte_count = 0

        def collect_arrival(arrival: Arrival) -> None:
            nonlocal byte_count
            byte_count += arrival.chunk.csi.nbytes
            try:
                self._check_boards(boards)
                if byte_count > MAX_TAKE_BYTES:
                    raise InputError(f"a take holds at most {MAX_TAKE_BYTES >> 20} MiB; record a shorter one")
            except InputError as error:
                errors.append(error)
                self.jobs.skip_phase()
            else:
                chunks.get(arrival.link, []).append(arrival.chunk)

        self.jobs.wait_phase("waiting", wait_s)
        with self.room.observe_arrivals(collect_arrival):
            start_s = time.monotonic()
            self.jobs.wait_phase("recording", duration_s)
            end_s = time.monotonic()
            self.room.poll_boards(end_s)
        if errors:
            raise errors[0]
        self._check_boards(boards)
        if not all(chunks.values()):
            raise InputError("that was too short to hear every link; record for longer")
        return {link: _shift_to_zero(join_captures(parts)) for link, parts in chunks.items()}, end_s - start_s

    def start_fit(self) -> None:
        """Fit and assess a model of the survey. It is not used until `start_go_live`."""
        self.jobs.start_job("fit", _strip_flag_advice(self._fit_survey))

    def _fit_survey(self) -> str:
        settings = self.room.settings
        survey = self.room.survey
        digest = survey.compute_digest()
        if not survey.read_takes():
            raise InputError("the survey has no takes yet; record the empty room and some spots")
        model = fit(survey.manifest_path, method=settings.method, window=settings.window, chip=settings.chip)
        self.jobs.check_cancelled()
        assessment = assess_survey(survey.manifest_path, settings.method, settings.window)
        self.jobs.check_cancelled()
        with survey.open_transaction():
            self.fits.save_fit(model, FitRecord(digest, assessment))
        return "fitted; go live to use the new model"

    def start_go_live(self) -> None:
        """Use the latest fit, unless the survey has changed since."""

        def go_live() -> str:
            self._adopt_model(self.fits.load_model(self.room.survey.compute_digest()))
            assert self.room.models.path is not None
            with self.room.survey.open_transaction():
                self.fits.set_live_file_name(self.room.models.path.name)
            return "the new model is live"

        self.jobs.start_job("go live", go_live)

    def _adopt_model(self, model: Model) -> None:
        """Save `model` before using it, so that a restart always finds the model in use."""
        self.room.create_model_locator(model)
        with self.room.survey.open_transaction():
            self.room.models.push_model(model)
        self.room.set_model(model)

    def start_recalibration(self, *, is_known_empty: bool = False) -> int:
        """Recalibrate from the empty room, and return the job's number.

        With `is_known_empty`, the model's own opinion that somebody is there is ignored.
        """
        run = _strip_flag_advice(lambda: self._recalibrate_room(is_known_empty))
        return self.jobs.start_job("recalibrate", run, self._set_recalibration_outcome)

    def _recalibrate_room(self, is_known_empty: bool) -> str:
        settings = self.room.settings
        if (locator := self.room.locator) is None:
            raise InputError(
                self.room.model_error or "there is no survey to recalibrate; presence adapts by itself"
            )
        model = locator.model
        boards = tuple(board for board in self.room.boards if board.config.link in locator.link_names)
        self._check_boards(boards)
        recorded, _ = self._record_captures(boards, settings.recalibrate_wait_s, settings.recalibrate_s)
        captures = {name: recorded[link] for link, name in locator.link_names.items()}
        # Retired boards' links are absent from the captures.
        partial_model = _make_links_optional(model)
        if not is_known_empty and _compute_occupied_share(partial_model, captures) > MAX_OCCUPIED_SHARE:
            raise InputError("declined: somebody seems to be in the room")
        try:
            recalibrated = partial_model.recalibrate(empty=captures)
        except InputError as error:
            raise InputError(f"declined: {error}") from None
        self.jobs.check_cancelled()
        if recalibrated is partial_model:
            return "kept the model: recalibrating would not improve it"
        self._adopt_model(replace(recalibrated, link_config=model.link_config))
        return "recalibrated from the empty room"

    def start_undo(self) -> None:
        """Go back to the previous model."""

        def undo_model() -> str:
            models = self.room.models
            model = models.load_previous()
            self.room.create_model_locator(model)
            if self.fits.record and models.path and self.fits.record.live_file_name == models.path.name:
                self.fits.set_live_file_name("")
            models.pop_model()
            self.room.set_model(model)
            return "went back to the previous model"

        self.jobs.start_job("undo", undo_model, self._set_recalibration_outcome)

    def _set_recalibration_outcome(self, message: str) -> None:
        self.recalibration_outcome = f"{dt.datetime.now():%Y-%m-%d %H:%M} {message}"


def _strip_flag_advice(run: Callable[[], str]) -> Callable[[], str]:
    """Wrap `run`, dropping the clauses of its errors that name a command's flags."""

    def run_for_page() -> str:
        try:
            return run()
        except InputError as error:
            cause, *advice = str(error).split("; ")
            kept = [clause for clause in advice if not re.search(r"(?<!\w)--[a-z]", clause)]
            raise InputError("; ".join([cause, *kept])) from None

    return run_for_page


def _make_links_optional(model: Model) -> Model:
    if model.link_config is None:
        return model
    links = tuple(replace(link, optional=True) for link in model.link_config.links)
    return replace(model, link_config=replace(model.link_config, links=links))


def _compute_occupied_share(model: Model, captures: Mapping[str, Capture]) -> float:
    """Return the share of windows of `captures` with motion, or with a person whom `model` recognises.

    A stale or doubtful window does not count, since that is how a changed room looks.
    """
    fixes = Fixes.concatenate([part for _, part in model.iterate_fixes(Survey((Take("room", captures),)))])
    is_doubtful = (fixes.status == STALE) | (fixes.probability < MIN_PERSON_PROBABILITY)
    has_person = ~np.isin(fixes.label, (EMPTY, UNAVAILABLE)) & ~is_doubtful
    return float(np.mean(has_person | (fixes.motion > MOTION_THRESHOLD)))


def _check_walking_speed(ground_truth: Take, duration_s: float) -> None:
    if ground_truth.track is None:
        return
    length_m = float(np.linalg.norm(np.diff(ground_truth.track.xy_m, axis=0), axis=1).sum())
    if length_m > MAX_WALKING_SPEED_M_S * duration_s:
        raise InputError(
            f"a route of {length_m:.1f} m cannot be walked in {duration_s:.1f} s; walk all of it"
        )


def _shift_to_zero(capture: Capture) -> Capture:
    return capture if capture.time_s is None else replace(capture, time_s=capture.time_s - capture.time_s[0])
