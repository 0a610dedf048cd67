"""A room with radios in it, and what they record."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Self

import numpy as np

from csiloc.core.arrays import ComplexArray
from csiloc.core.capture import Capture
from csiloc.core.errors import InputError
from csiloc.core.site import SPEED_OF_LIGHT_M_S, Point, Radio, Site
from csiloc.simulate.card import OFFSETS_HZ, SUBCARRIERS, Card
from csiloc.simulate.people import Person
from csiloc.simulate.rays import RayTracer

TRANSMIT_POWER_DBM = 15.0
MAX_PACKETS = 1_000_000
"""Of one link in one take: over a quarter of an hour at 1 kHz."""
BLOCK_SIZE = 512
"""Scenes that are traced at once, which bounds the memory."""
DEFAULT_DURATION_S = 2.0


@dataclass(frozen=True, eq=False)
class Room:
    """A rectangle from (0, 0) to `size_m`, with one transmitter or one receiver and any number of the other.

    A transmitter with no position is carried by the first person. Antennas are half a wavelength apart.
    `radios` are by name, `furniture_m` and `doors_m` are points, and `carrier_hz` is the channel's centre.
    `reflection` and `bounces` describe the walls, and `card` the receivers. `seed` and `day` draw the gains.
    """

    size_m: Point
    radios: Mapping[str, Radio]
    furniture_m: Sequence[Point] = ()
    doors_m: tuple[Point, ...] = ()
    carrier_hz: float = 5.32e9
    reflection: float = 0.5
    """The magnitude of the walls' reflection coefficient."""
    bounces: int = 2
    """The highest reflection order."""
    card: Card = field(default_factory=Card)
    seed: int = 0
    day: int = 1

    def __post_init__(self) -> None:
        """Reject a room of no area, and radios that form no links or lie outside it."""
        if not min(self.size_m) > 0:
            raise InputError(f"size_m must be a positive width and depth, got {self.size_m}")
        transmitters = self._get_radio_names("tx")
        receivers = self._get_radio_names("rx")
        if min(len(transmitters), len(receivers)) != 1:
            raise InputError(
                "radios must hold one transmitter and any number of receivers, or the reverse; "
                f"got {len(transmitters)} and {len(receivers)}"
            )
        for name, radio in self.radios.items():
            if radio.xy_m is not None:
                self._validate_positions(f"radio {name}", [radio.xy_m])
            elif transmitters != [name]:
                raise InputError(f"radio {name} needs xy_m: only a single transmitter can be carried")

    @property
    def site(self) -> Site:
        """The site.toml of this room."""
        is_carried = any(radio.xy_m is None for radio in self.radios.values())
        return Site(
            target="carried" if is_carried else "device-free",
            carrier_hz=self.carrier_hz,
            bounds_m=(0, 0, *self.size_m),
            doors_m=self.doors_m,
            simulated=True,
            radios=dict(self.radios),
        )

    def next_day(self, *, moved: float = 0.5, shift_m: float = 0.3) -> Self:
        """Return the room with the fraction `moved` of its furniture shifted by `shift_m`, and new gains."""
        rng = np.random.default_rng([self.seed, self.day])
        furniture_m = np.array(self.furniture_m, float).reshape(-1, 2)
        moved_index = rng.permutation(len(furniture_m))[: int(np.ceil(moved * len(furniture_m)))]
        furniture_m[moved_index] += rng.normal(0, shift_m / np.sqrt(2), (len(moved_index), 2))
        clipped_m = [(x, y) for x, y in furniture_m.clip(0, self.size_m).tolist()]
        return replace(self, furniture_m=clipped_m, day=self.day + 1)

    def record(
        self, *people: Person, duration_s: float | None = None, rate_hz: float = 50.0, seed: int = 0
    ) -> dict[str, Capture]:
        """Return one take of `people` at `rate_hz` packets a second, by link name.

        `duration_s` defaults to that of the longest walk, or to 2 s. The same call gives the same packets,
        and another `seed` gives another take of the same scene.
        """
        if duration_s is None:
            duration_s = max((float(person.time_s[-1]) for person in people), default=0) or DEFAULT_DURATION_S
        if not (rate_hz > 0 and 1 <= duration_s * rate_hz <= MAX_PACKETS):
            raise InputError(
                f"duration_s={duration_s:g} at rate_hz={rate_hz:g}: a take holds 1 to {MAX_PACKETS:,} packets"
            )
        if self.site.target == "carried" and not people:
            raise InputError("this room's transmitter is carried, so a take needs a person")
        for person in people:
            self._validate_positions("a person", person.xy_m.tolist())
        scenario_hash = zlib.crc32(b"".join(person.xy_m.tobytes() for person in people))
        rng = np.random.default_rng([self.seed, self.day, seed, scenario_hash])
        time_s = np.arange(round(duration_s * rate_hz)) / rate_hz
        bodies = np.array([person.sample_positions(time_s, rng) for person in people]).reshape(
            -1, len(time_s)
        )

        transmitters = self._get_radio_names("tx")
        captures = {}
        for tx, rx in product(transmitters, self._get_radio_names("rx")):
            name = rx if len(transmitters) == 1 else tx
            is_received = (rng.random(len(time_s)) >= self.card.lost) | (time_s == 0)
            device_seed = [self.seed, zlib.crc32(name.encode())]
            csi = self.card.apply_impairments(
                self._compute_channel(self.radios[tx], self.radios[rx], bodies[:, is_received]),
                device_rng=np.random.default_rng(device_seed),
                day_rng=np.random.default_rng([*device_seed, self.day]),
                packet_rng=rng,
            )
            captures[name] = Capture(
                csi,
                subcarriers=SUBCARRIERS,
                time_s=time_s[is_received],
                rssi_dbm=10 * np.log10((np.abs(csi) ** 2).mean(axis=3).sum(axis=(1, 2))),
                source=f"simulated {name}",
                carrier_hz=self.carrier_hz,
            )
        return captures

    def _compute_channel(self, tx: Radio, rx: Radio, bodies: ComplexArray) -> ComplexArray:
        """Return the CSI (n_times, n_rx, n_tx, n_subcarriers) for `bodies` (n_people, n_times)."""
        # An empty room or a resting person has few distinct scenes, each of which is traced once.
        if len(bodies) == 1:
            positions, scene_index = np.unique(bodies[0], return_inverse=True)
            scenes = positions[None]
        elif len(bodies) == 0:
            scenes, scene_index = bodies[:, :1], np.zeros(bodies.shape[1], int)
        else:
            scenes, scene_index = bodies, np.arange(bodies.shape[1])
        blocks = np.array_split(scenes, 1 + scenes.shape[1] // BLOCK_SIZE, axis=1)
        return np.concatenate([self._trace_block(tx, rx, block) for block in blocks])[scene_index]

    def _trace_block(self, tx: Radio, rx: Radio, bodies: ComplexArray) -> ComplexArray:
        furniture = np.reshape(self.furniture_m, (-1, 2)) @ [1, 1j]
        tracer = RayTracer(self.size_m, self.reflection, self.bounces, furniture, self.carrier_hz)
        if tx.xy_m is None:
            source, bodies = bodies[0], bodies[1:]
        else:
            source = np.full(bodies.shape[1], complex(*tx.xy_m))
        tx_offsets = self._compute_antenna_offsets(tx)
        streams = [
            [tracer.compute_response(source + offset, antenna, bodies, OFFSETS_HZ) for offset in tx_offsets]
            for antenna in complex(*rx.xy_m or ()) + self._compute_antenna_offsets(rx)
        ]
        return np.moveaxis(np.array(streams), 2, 0) * 10 ** (TRANSMIT_POWER_DBM / 20)

    def _compute_antenna_offsets(self, radio: Radio) -> ComplexArray:
        """Return the offset (n_antennas,) of each antenna from the position of `radio`."""
        antenna_count = self.card.n_rx if radio.role == "rx" else self.card.n_tx
        spacing = SPEED_OF_LIGHT_M_S / self.carrier_hz / 2 * np.exp(1j * np.radians(radio.array_deg or 0))
        return (np.arange(antenna_count) - (antenna_count - 1) / 2) * spacing

    def _get_radio_names(self, role: str) -> list[str]:
        return [name for name, radio in self.radios.items() if radio.role == role]

    def _validate_positions(self, subject: str, points_m: Sequence[Point]) -> None:
        for x, y in points_m:
            if not (0 <= x <= self.size_m[0] and 0 <= y <= self.size_m[1]):
                size = f"{self.size_m[0]:g} x {self.size_m[1]:g} m"
                raise InputError(f"{subject} at ({x:g}, {y:g}) is outside the room of {size}")


def example_room(
    size_m: Point = (6.0, 5.0), *, receivers: int = 3, carried: bool = False, seed: int = 0
) -> Room:
    """Return a room of `size_m` whose furniture is drawn from `seed`.

    The transmitter is by the left wall unless it is `carried`, and `receivers` radios, named rx1, rx2 and
    so on, are along the other three.
    """
    size = np.array(size_m)
    rng = np.random.default_rng(seed)
    transmitter_m = None if carried else (round(0.05 * size_m[0], 3), round(0.42 * size_m[1], 3))
    radios = {"tx": Radio("tx", transmitter_m)}
    for index, angle in enumerate(np.linspace(-2.4, 2.6, receivers + 2)[1:-1]):
        direction = np.array([np.cos(angle), np.sin(angle)])
        x, y = (size * (0.5 + 0.45 * direction / np.abs(direction).max())).round(3).tolist()
        radios[f"rx{index + 1}"] = Radio("rx", (x, y), round(float(np.degrees(angle)) + 90) % 360)
    furniture_m = [(x, y) for x, y in (size * rng.uniform(0.05, 0.95, (8, 2))).tolist()]
    return Room(size_m, radios, furniture_m, doors_m=((0.0, 0.8 * size_m[1]),), seed=seed)
