"""Reassembly of Nexmon's datagrams, one for each core and spatial stream, into frames."""

from itertools import groupby
from typing import Any

import numpy as np

from csiloc.core.arrays import IntArray
from csiloc.formats.decoder import PER_PACKET_BATCH_FIELDS, Batch

_SLOT_MASK = 0b11111
_UBILOCATE_SLOTS = sum(1 << slot for slot in range(16) if slot & 0b100)
"""Nexmon's slot is 8 x stream + core, so only UbiLocate's 4 x core + stream sets bit 2."""


class FrameMerger:
    """Merges batches of datagrams, whose tags have the fields "sequence" and "slot".

    A frame ends when the transmitter or sequence number changes, or a slot repeats (control frames have no
    real sequence number). To avoid latency, it also ends once it has every slot seen so far.
    """

    def __init__(self) -> None:
        self._seen_slots = 0
        """A bit for each slot of the whole stream."""
        self._filled_slots = 0
        """A bit for each slot of the open frame."""
        self._frame_key = (0, 0)
        self._is_first_frame = True
        self._pending: list[Batch] = []

    def merge(self, groups: list[Batch], final: bool) -> list[Batch]:
        """Return the frames that the datagrams in `groups` complete. `final` closes the open frame."""
        had_pending = bool(self._pending)
        batches = []
        for run in _split_into_ordered_runs(groups):
            if self._pending and _get_form(self._pending[0]) != _get_form(run):
                batches += self._close_frame()
            batches += self._add_run(run)
        if final:
            batches += self._close_frame()
        if not had_pending:
            return batches
        # Pending datagrams have indices from an earlier call, so the frames are renumbered.
        return [
            batch._replace(packet_indices=np.arange(len(batch.csi)) + (batch_index << 32))
            for batch_index, batch in enumerate(batches)
        ]

    def _add_run(self, run: Batch) -> list[Batch]:
        is_single_slot = self._seen_slots <= 1 and not np.count_nonzero(np.asarray(run.tags)["slot"])
        if is_single_slot and (len(run.csi) > 1 or not self._is_first_frame):
            # With one core and one stream, as on a Raspberry Pi, every datagram is a frame.
            self._seen_slots = 1
            self._is_first_frame = False
            return [*self._close_frame(), run]
        sequences, slots = _get_tags(run)
        frame_keys = zip(np.asarray(run.transmitters).tolist(), sequences.tolist(), strict=True)
        pending_count = sum(len(part.csi) for part in self._pending)
        frame_ends: list[tuple[int, bool]] = []
        for index, (frame_key, slot) in enumerate(
            zip(frame_keys, slots.tolist(), strict=True), pending_count
        ):
            if self._filled_slots and (frame_key != self._frame_key or self._filled_slots >> slot & 1):
                frame_ends.append(self._end_frame(index))
                self._is_first_frame = False
            self._frame_key = frame_key
            self._filled_slots |= 1 << slot
            self._seen_slots |= 1 << slot
            if self._filled_slots == self._seen_slots and not self._is_first_frame:
                frame_ends.append(self._end_frame(index + 1))
        self._pending.append(run)
        if not frame_ends:
            return []
        datagrams = _concatenate_batches(self._pending)
        stop = frame_ends[-1][0]
        self._pending = [datagrams.select(slice(stop, None))] if self._filled_slots else []
        return [_assemble_frames(datagrams.select(slice(stop)), frame_ends)]

    def _end_frame(self, stop: int) -> tuple[int, bool]:
        """Return `stop`, and whether the frame's slots are in UbiLocate's encoding."""
        self._filled_slots = 0
        return stop, bool(self._seen_slots & _UBILOCATE_SLOTS)

    def _close_frame(self) -> list[Batch]:
        if not self._pending:
            return []
        datagrams = _concatenate_batches(self._pending)
        self._pending = []
        return [_assemble_frames(datagrams, [self._end_frame(len(datagrams.csi))])]


def _get_tags(datagrams: Batch) -> tuple[IntArray, IntArray]:
    """Return the sequence numbers and the slots of `datagrams`."""
    tags = np.asarray(datagrams.tags)
    return tags["sequence"], (tags["slot"] | tags["slot"] >> 8) & _SLOT_MASK  # routers use the second byte


def _get_form(batch: Batch) -> tuple[bytes, bool, float | None]:
    """Return the properties that the datagrams of one frame share."""
    return batch.subcarriers.tobytes(), batch.rssi_dbm is None, batch.carrier_hz


def _split_into_ordered_runs(groups: list[Batch]) -> list[Batch]:
    """Return `groups` as consecutive runs. There are several only where the channel or firmware changed."""
    if len(groups) < 2:
        return groups
    entries = sorted(
        (packet_index, group_index, row)
        for group_index, group in enumerate(groups)
        for row, packet_index in enumerate(group.packet_indices.tolist())
    )
    runs = [list(run) for _, run in groupby(entries, key=lambda entry: entry[1])]
    return [groups[run[0][1]].select(slice(run[0][2], run[-1][2] + 1)) for run in runs]


def _concatenate_batches(parts: list[Batch]) -> Batch:
    if len(parts) == 1:
        return parts[0]
    names = [name for name in PER_PACKET_BATCH_FIELDS if getattr(parts[0], name) is not None]
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts]) for name in names
    }
    return parts[0]._replace(**columns)


def _assemble_frames(datagrams: Batch, frame_ends: list[tuple[int, bool]]) -> Batch:
    stops, is_ubilocate = np.array(frame_ends).T
    starts = np.r_[0, stops[:-1]]
    frame_indices = np.arange(len(stops)).repeat(stops - starts)
    _, slots = _get_tags(datagrams)
    cores = np.where(is_ubilocate[frame_indices], slots >> 2, slots) & 3
    streams = np.where(is_ubilocate[frame_indices], slots, slots >> 3) & 3
    shape = (len(stops), cores.max() + 1, streams.max() + 1, len(datagrams.subcarriers))
    csi = np.full(shape, np.nan, datagrams.csi.dtype)
    csi[frame_indices, cores, streams] = datagrams.csi[:, 0, 0]
    return datagrams.select(starts)._replace(csi=csi)
