"""The whole home: its sources, boards and rooms, and the changes that the user can make to them."""

import logging
import math
import re
import secrets
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import count
from threading import Event, RLock
from typing import Any

from csiloc.core.errors import InputError
from csiloc.live.boards import Board
from csiloc.live.control import RoomController
from csiloc.live.errors import NotFoundError
from csiloc.live.feeds import ByteStreamFeed, ReplayFeed
from csiloc.live.home_config import DEFAULT_ROOM_ID, BoardConfig, HomeConfig, RoomConfig
from csiloc.live.locator import describe_link_mismatch
from csiloc.live.readings import Reading
from csiloc.live.room import POLL_INTERVAL_S, Room
from csiloc.live.settings import Settings
from csiloc.live.sources import Source
from csiloc.live.udp import Candidate, UdpListener
from csiloc.live.validation import read_json, write_json
from csiloc.model.link_inference import resolve_chip

log = logging.getLogger(__name__)

MAX_ROOM_COUNT = 32
MAX_UDP_BOARD_COUNT = 64
MAX_AUTOMATIC_BOARD_COUNT = 16
"""The number of senders that join the default room unasked. Only those cause a write to home.json."""
UNSAVED_BOARD_TIMEOUT_S = 60.0
"""A board that nobody has assigned or named is forgotten after this much silence."""


class Home:
    """Every change is written to home.json before it takes effect.

    `boards` and `controllers` are replaced and never mutated, so other threads can read them with no lock.
    """

    def __init__(self, settings: Settings) -> None:
        self.run_id = secrets.token_hex(4)
        self.stop_event = Event()
        self.reading_listeners: list[Callable[[Reading], None]] = []
        """Called with each reading of each room. They must not block."""
        self._lock = RLock()
        self._config_path = settings.folder / "home.json"
        self.config = read_json(self._config_path, HomeConfig, HomeConfig())
        self.settings = settings
        self.controllers: Mapping[str, RoomController] = {
            room.id: self._create_controller(room) for room in self.config.rooms if not room.is_deleted
        }
        if DEFAULT_ROOM_ID not in self.controllers:
            raise InputError(f"{self._config_path}: the room {DEFAULT_ROOM_ID} is missing; restore it")
        if model := self.default_room.model:
            chip = resolve_chip(settings.chip or model.chip, model.link_config)
            self.settings = settings.model_copy(update={"chip": chip})
            for controller in self.controllers.values():
                controller.room.settings = self.settings
        self.listeners: list[UdpListener] = []
        self.boards: Mapping[str, Board] = {}
        self._next_discovery_s = -math.inf
        self._open_sources()
        self._distribute_boards()
        self._check_given_model()
        if not self._config_path.exists():
            self._try_commit_changes()

    @property
    def default_room(self) -> Room:
        """The room of the single-room API, whose files are at the top of the directory."""
        return self.controllers[DEFAULT_ROOM_ID].room

    def _create_controller(self, config: RoomConfig) -> RoomController:
        if config.id == DEFAULT_ROOM_ID:
            room = Room(config, self.settings.folder, self.settings, self.settings.model)
        else:
            room = Room(config, self.settings.folder / "rooms" / config.id, self.settings, None)
        room.reading_listeners.append(self._notify_listeners)
        return RoomController(room)

    def _notify_listeners(self, reading: Reading) -> None:
        for listener in list(self.reading_listeners):
            listener(reading)

    def _open_sources(self) -> None:
        saved = {config.id: config for config in self.config.boards}
        boards = {}
        for source in self.settings.sources:
            if source.kind != "udp":
                config = saved.get(source.link)
                if config is None or config.sender is not None:
                    config = BoardConfig(
                        id=source.link, name=source.link, link=source.link, room_id=DEFAULT_ROOM_ID
                    )
                feed_class = ReplayFeed if source.kind == "replay" else ByteStreamFeed
                boards[config.id] = Board(config, feed_class(source, self.settings))
        udp_sources = [source for source in self.settings.sources if source.kind == "udp"]
        configs_by_source: dict[Source, dict[str, BoardConfig]] = {source: {} for source in udp_sources}
        for config in saved.values():
            if config.sender and config.id not in boards and (found := _find_udp_source(config, udp_sources)):
                configs_by_source[found].setdefault(config.sender, config)
        for source, configs in configs_by_source.items():
            listener = UdpListener(source, self.settings, configs)
            self.listeners.append(listener)
            for sender, config in configs.items():
                boards[config.id] = Board(
                    config.model_copy(update={"udp_port": listener.port}), listener.feeds[sender]
                )
        self.boards = boards

    def _check_given_model(self) -> None:
        """Reject a model from the command line whose links the sources misname."""
        room = self.default_room
        if self.settings.model is None or room.model is None or self.listeners or self.config.is_customized:
            return
        used_count = len(room.match_link_names(room.model))
        link_config = room.model.link_config
        required_count = (
            len({link.name for link in link_config.links if not link.optional}) if link_config else math.inf
        )
        if used_count < min(len(room.boards), max(required_count, 1)):
            mismatch = describe_link_mismatch(room.model, room.survey.links)
            raise InputError(f"{mismatch}; name each source after its link, as in --source LINK=SPEC")
        if room.boards and room.model_error:
            raise InputError(room.model_error)

    def _distribute_boards(self) -> None:
        for room_id, controller in self.controllers.items():
            boards = self.boards.values()
            controller.room.set_boards([b for b in boards if b.is_in_service and b.config.room_id == room_id])

    def get_controller(self, room_id: str) -> RoomController:
        """Return the controller of the room `room_id`."""
        if (controller := self.controllers.get(room_id)) is None:
            raise NotFoundError(f"there is no room {room_id}")
        return controller

    def get_board(self, board_id: str) -> Board:
        """Return the board `board_id`."""
        if (board := self.boards.get(board_id)) is None:
            raise NotFoundError(f"there is no board {board_id}")
        return board

    def poll_sources(self, now_s: float) -> float:
        """Poll whatever is due at `now_s`, and return the time of the next poll."""
        with self._lock:
            if now_s >= self._next_discovery_s:
                self._next_discovery_s = now_s + POLL_INTERVAL_S
                self._discover_boards(now_s)
                for board in self.boards.values():
                    if not board.is_in_service:
                        board.measure_motion(now_s)
            rooms = [controller.room for controller in self.controllers.values()]
            for room in rooms:
                if now_s >= room.next_poll_s:
                    room.poll_boards(now_s)
            return min(self._next_discovery_s, *(room.next_poll_s for room in rooms))

    def _discover_boards(self, now_s: float) -> None:
        for board in self.boards.values():
            if not board.is_saved and now_s - board.feed.last_packet_s > UNSAVED_BOARD_TIMEOUT_S:
                self._drop_board(board)
        for listener in self.listeners:
            for candidate in listener.poll_candidates(now_s):
                if sum(len(other.feeds) for other in self.listeners) < MAX_UDP_BOARD_COUNT:
                    self._add_udp_board(listener, candidate)

    def _add_udp_board(self, listener: UdpListener, candidate: Candidate) -> None:
        config = self._configure_udp_board(listener, candidate)
        listener.promote_candidate(candidate)
        board = Board(config, candidate.feed, is_saved=False, backlog=candidate.chunks)
        self.boards = {**self.boards, config.id: board}
        if config.room_id is None:
            return
        log.info("Board %s joined %s", config.name, self.default_room.config.display_name)
        board.is_saved = True
        self._try_commit_changes(boards=[config])

    def _configure_udp_board(self, listener: UdpListener, candidate: Candidate) -> BoardConfig:
        """Choose the id and the room of a new sender.

        A port's first sender takes the source's link name if it is alone there, as for any other source. A
        sender that the fitted model names joins its room. No other sender becomes a link of a fitted model.
        """
        room = self.default_room
        source = listener.source
        sender = candidate.sender
        used_names = {
            name.lower() for board in self.boards.values() for name in (board.config.id, board.config.link)
        }
        used_names |= {config.id.lower() for config in self.config.boards if config.sender}
        model_links = room.model.link_config.names if room.model and room.model.link_config else ()
        is_anonymous = sender == candidate.feed.host
        takes_source_link = (
            listener.count_csi_senders() == 1
            and listener.port not in self.config.claimed_udp_ports
            and source.link.lower() not in used_names
            and sender not in model_links
            and (is_anonymous or source.is_named or room.model is not None)
        )
        source_links = {other.link.lower() for other in self.settings.sources}
        board_id = source.link if takes_source_link else _make_unique(sender, used_names | source_links)
        is_untouched = (
            not self.config.is_customized and room.model is None and not room.survey.manifest_path.exists()
        )
        saved_count = sum(config.sender is not None for config in self.config.boards)
        joins_room = (
            takes_source_link
            or board_id in model_links
            or (is_untouched and saved_count < MAX_AUTOMATIC_BOARD_COUNT)
        )
        return BoardConfig(
            id=board_id,
            name=board_id if is_anonymous or source.is_named else sender,
            link=board_id,
            room_id=DEFAULT_ROOM_ID if joins_room else None,
            sender=sender,
            udp_port=listener.port,
        )

    def _drop_board(self, board: Board) -> None:
        for listener in self.listeners:
            if board.config.sender and listener.port == board.config.udp_port:
                listener.forget_sender(board.config.sender)
        self.boards = {board_id: other for board_id, other in self.boards.items() if other is not board}

    def _commit_changes(
        self,
        *,
        rooms: Iterable[RoomConfig] = (),
        boards: Collection[BoardConfig] = (),
        forgotten_board_id: str | None = None,
        is_customized: bool = False,
    ) -> None:
        """Save and apply changed `rooms` and `boards`. `is_customized` ends the automatic assignment."""
        room_configs = {room.id: room for room in (*self.config.rooms, *rooms)}
        saved_boards = [board.config for board in self.boards.values() if board.is_saved]
        board_configs = {board.id: board for board in (*self.config.boards, *saved_boards, *boards)}
        board_configs.pop(forgotten_board_id or "", None)
        ports = {board.udp_port for board in boards if board.udp_port is not None}
        config = HomeConfig(
            instance_id=self.config.instance_id,
            rooms=tuple(room_configs.values()),
            boards=tuple(board_configs.values()),
            is_customized=self.config.is_customized or is_customized,
            claimed_udp_ports=tuple(sorted(ports.union(self.config.claimed_udp_ports))),
        )
        controllers = {
            room.id: self.controllers.get(room.id) or self._create_controller(room)
            for room in config.rooms
            if not room.is_deleted
        }
        write_json(self._config_path, HomeConfig, config)
        self.config = config
        self.controllers = controllers
        for room_id, controller in controllers.items():
            controller.room.set_config(room_configs[room_id])
        for board_config in boards:
            self.boards[board_config.id].config = board_config
            self.boards[board_config.id].is_saved = True
        self._distribute_boards()

    def _try_commit_changes(
        self, *, rooms: Iterable[RoomConfig] = (), boards: Collection[BoardConfig] = ()
    ) -> None:
        """Save `rooms` and `boards` that are already in effect. The service works without the file."""
        try:
            self._commit_changes(rooms=rooms, boards=boards)
        except (InputError, OSError) as error:
            log.warning("Could not save %s: %s", self._config_path, error)
            self._distribute_boards()

    def add_room(self, name: str) -> RoomController:
        """Add a room called `name`."""
        with self._lock:
            self._check_room_name(name, None)
            self._check_room_count()
            slug = "-".join(re.findall("[a-z0-9]+", name.lower()))[:24].strip("-") or "room"
            # The random part keeps the MQTT topics of two services apart.
            room_id = _make_unique(f"{slug}-{secrets.token_hex(2)}", {room.id for room in self.config.rooms})
            self._commit_changes(rooms=[RoomConfig(id=room_id, name=name)], is_customized=True)
            return self.controllers[room_id]

    def _check_room_count(self) -> None:
        if len(self.controllers) >= MAX_ROOM_COUNT:
            raise InputError(f"a home has at most {MAX_ROOM_COUNT} rooms; delete one first")

    def _check_room_name(self, name: str, room_id: str | None) -> None:
        for other_id, controller in self.controllers.items():
            if other_id != room_id and controller.room.config.display_name.casefold() == name.casefold():
                raise InputError(f"there is already a room called {name}; choose another name")

    def update_room(self, room_id: str, changes: Mapping[str, Any]) -> None:
        """Set the fields of `RoomConfig` in `changes` for the room `room_id`."""
        with self._lock:
            config = self.get_controller(room_id).room.config
            if "name" in changes:
                self._check_room_name(changes["name"], room_id)
            self._commit_changes(rooms=[RoomConfig.model_validate(config.model_dump() | dict(changes))])

    def rename_mqtt_device(self, room_id: str, taken_name: str, new_name: str) -> None:
        """Make the room `room_id` use `new_name` for `taken_name`, even if that cannot be saved."""
        with self._lock:
            room = self.get_controller(room_id).room
            room.set_config(room.config.model_copy(update={"mqtt_renames": {taken_name: new_name}}))
            self._try_commit_changes(rooms=[room.config])

    def delete_room(self, room_id: str) -> None:
        """Remove the room `room_id`, and unassign its boards. Its files stay."""
        with self._lock:
            controller = self.get_controller(room_id)
            if room_id == DEFAULT_ROOM_ID:
                raise InputError("the first room cannot be deleted; rename it instead")
            controller.jobs.check_idle()
            controller.room.save_state()
            boards = [board.config for board in self.boards.values() if board.config.room_id == room_id]
            self._commit_changes(
                rooms=[controller.room.config.model_copy(update={"is_deleted": True})],
                boards=[board.model_copy(update={"room_id": None}) for board in boards],
            )

    def restore_room(self, room_id: str) -> None:
        """Undo `delete_room` of `room_id`, except for its boards."""
        with self._lock:
            config = next(
                (room for room in self.config.rooms if room.id == room_id and room.is_deleted), None
            )
            if config is None:
                raise NotFoundError(f"there is no deleted room {room_id}")
            self._check_room_name(config.name, room_id)
            self._check_room_count()
            self._commit_changes(rooms=[config.model_copy(update={"is_deleted": False})])

    def update_board(self, board_id: str, changes: Mapping[str, Any]) -> None:
        """Set any of `name`, `room_id` and `is_retired`, in `changes`, for the board `board_id`."""
        with self._lock:
            previous = self.get_board(board_id).config
            config = previous.model_copy(update=changes)
            if config.room_id is not None:
                self.get_controller(config.room_id)
                others = [board.config for board in self.boards.values() if board.config.id != board_id]
                used_links = {other.link.lower() for other in others if other.room_id == config.room_id}
                if config.link.lower() in used_links:
                    config = config.model_copy(update={"link": _make_unique(board_id, used_links)})
            self._commit_changes(boards=[config], is_customized=config.room_id != previous.room_id)

    def replace_board(self, board_id: str, replacement_id: str) -> None:
        """Give the room and link of `board_id` to `replacement_id`, and retire the former."""
        with self._lock:
            old = self.get_board(board_id).config
            new = self.get_board(replacement_id).config
            if old.room_id is None or old is new:
                raise InputError(f"choose another board to replace {old.name}, which must be in a room")
            self._commit_changes(
                boards=[
                    new.model_copy(update={"room_id": old.room_id, "link": old.link, "is_retired": False}),
                    old.model_copy(update={"room_id": None, "link": old.id, "is_retired": True}),
                ],
                is_customized=True,
            )

    def forget_board(self, board_id: str) -> None:
        """Remove the UDP board `board_id`. If it sends again, it is a new board."""
        with self._lock:
            board = self.get_board(board_id)
            if board.config.sender is None:
                raise InputError(
                    f"board {board.config.name} is a source in the service's settings; retire it instead"
                )
            self._commit_changes(forgotten_board_id=board_id)
            self._drop_board(board)
            self._distribute_boards()


def _find_udp_source(board: BoardConfig, sources: Collection[Source]) -> Source | None:
    """Return the one of `sources` that `board` sends to, also after the user has changed its port."""
    candidates = [source for source in sources if source.parse_endpoint()[1] == board.udp_port]
    candidates += [source for source in sources if source.link == board.id or len(sources) == 1]
    return candidates[0] if candidates else None


def _make_unique(name: str, used_names: Collection[str]) -> str:
    """Return `name`, with a numeric suffix if it is among the lower-case `used_names`."""
    if name.lower() not in used_names:
        return name
    return next(f"{name}-{number}" for number in count(2) if f"{name}-{number}".lower() not in used_names)
