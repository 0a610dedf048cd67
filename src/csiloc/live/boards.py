"""A board at run time: its settings, its feed and its motion."""

from dataclasses import dataclass, field

from csiloc.core.capture import Capture
from csiloc.formats import join_captures
from csiloc.live.feeds import Feed
from csiloc.live.home_config import BoardConfig
from csiloc.live.locator import Arrival, LiveLocator
from csiloc.live.presence_model import create_presence_model


@dataclass(eq=False)
class Board:
    """One source of CSI, which is one link of its room."""

    config: BoardConfig
    feed: Feed
    is_saved: bool = True
    """Whether it is in home.json. A sender that nobody has assigned or named is not."""
    motion: float | None = None
    """The latest probability of motion on this link."""
    backlog: list[Capture] = field(default_factory=list)
    """Packets that were decoded before the board existed."""
    _motion_locator: LiveLocator | None = None

    @property
    def is_in_service(self) -> bool:
        """Whether a room polls the board."""
        return self.config.room_id is not None and not self.config.is_retired

    def poll_arrivals(self, now_s: float) -> list[Arrival]:
        """Return the packets that have come by `now_s`."""
        chunks = self.feed.poll_chunks(now_s)
        if self.backlog:  # as one chunk, since only the arrival time of the last packet is known
            chunks = [join_captures([*self.backlog, *chunks])]
            self.backlog = []
        return [Arrival(self.config.link, chunk, self.feed.last_packet_s) for chunk in chunks]

    def measure_motion(self, now_s: float) -> None:
        """Poll a board that is in no room at `now_s`, so that the user can identify it by moving near it."""
        link = self.config.link
        if self._motion_locator is None or link not in self._motion_locator.link_names:
            self._motion_locator = LiveLocator(create_presence_model(), {link: link})
        if self._motion_locator.locate_arrivals(self.poll_arrivals(now_s), (), now_s):
            self.motion = self._motion_locator.get_link_motion().get(link)
