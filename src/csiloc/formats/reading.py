"""Capture files, whole or in chunks."""

import logging
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import IO

from csiloc.core.array_layout import ArrayLayout
from csiloc.core.capture import Capture
from csiloc.core.errors import InputError
from csiloc.core.files import PathLike
from csiloc.core.prefetching import prefetch_items
from csiloc.formats.decoder import NO_CSI, parse_chip
from csiloc.formats.joining import join_captures
from csiloc.formats.limits import BLOCK_BYTES, check_expansion
from csiloc.formats.magics import ARRAY_MAGICS, GZIP_MAGIC
from csiloc.formats.nexmon import UNKNOWN_CHIP
from csiloc.formats.stream import FORMATS, StreamDecoder, check_names, detect_format

log = logging.getLogger(__name__)

UNTHREADED_CHUNK_COUNT = 2
"""A file of so few chunks is read faster than a thread starts."""
_GZIP_WBITS = zlib.MAX_WBITS | 16


def read(
    path: PathLike,
    *,
    format: str | None = None,
    chip: str | None = None,
    raw: bool = False,
    axes: str | Sequence[str] | None = None,
    units: str | None = None,
    variable: str | None = None,
) -> Capture:
    """Read every intact packet of a capture file.

    Args:
        path: The file, in any supported format, optionally gzipped.
        format: The format's name. Default: detected from the content.
        chip: The Nexmon chip, or "ht-ltf" for the HT training field of an ESP32.
        raw: Whether to leave the values as the card reported them, without scaling to the RSSI.
        axes: For an array file, its axes in order, from "packet", "rx", "tx" and "subcarrier".
        units: For an array file of real values: "amplitude" (the default), "db" or "interleaved-iq".
        variable: For a file of several arrays, the CSI's name, or its path as in "trace.csi".

    Returns:
        The capture, whose `csi` has shape (n_packets, n_rx, n_tx, n_subcarriers).

    Raises:
        InputError: The file is missing, is in no known format, or holds no packets.
    """
    chunks = read_chunks(path, format=format, chip=chip, raw=raw, axes=axes, units=units, variable=variable)
    # In a long file, a thread decodes each chunk while this one copies the one before.
    chunks = prefetch_items(chunks, UNTHREADED_CHUNK_COUNT)
    return join_captures(chunks, lambda: Path(path).stat().st_size / BLOCK_BYTES)


def read_chunks(
    path: PathLike,
    *,
    format: str | None = None,
    chip: str | None = None,
    raw: bool = False,
    axes: str | Sequence[str] | None = None,
    units: str | None = None,
    variable: str | None = None,
) -> Iterator[Capture]:
    """Read a capture file of any length, in constant memory.

    Args:
        path: The file, in any supported format, optionally gzipped.
        format: The format's name. Default: detected from the content.
        chip: The Nexmon chip, or "ht-ltf" for the HT training field of an ESP32.
        raw: Whether to leave the values as the card reported them, without scaling to the RSSI.
        axes: For an array file, its axes in order, from "packet", "rx", "tx" and "subcarrier".
        units: For an array file of real values: "amplitude" (the default), "db" or "interleaved-iq".
        variable: For a file of several arrays, the CSI's name, or its path as in "trace.csi".

    Yields:
        Consecutive runs of packets, whose times continue. Only the last can be empty.

    Raises:
        InputError: The file is missing, is in no known format, or holds no packets.
    """
    check_names(format, chip)
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected the path of a capture file, got {type(path).__name__}")
    source = os.fspath(path)
    try:
        with open(source, "rb") as file:  # noqa: PTH123 (a Path adds a tenth to the time of a small file)
            blocks = iter(lambda: file.read(BLOCK_BYTES), b"")
            head = next(blocks, b"")
            if head.startswith(GZIP_MAGIC):
                blocks = _decompress_gzip(chain([head], blocks), source)
                head = next(blocks, b"")
            if not head:
                raise InputError(f"{source}: the file is empty; check that the logger received packets")
            format = format or ("array" if head.startswith(ARRAY_MAGICS) else detect_format(head))
            if format in (None, "array"):
                yield from _read_array(
                    file,
                    head,
                    blocks,
                    ArrayLayout.parse(axes, units, variable),
                    source,
                    raw,
                    parse_chip(chip)[1],
                )
            else:
                yield from _read_log(StreamDecoder(format, chip, source, raw=raw, live=False), head, blocks)
    except OSError as error:
        raise InputError(f"{source}: {error.strerror or error}; check the path") from None


def warn_of_damage(source: str, skipped: Mapping[str, int]) -> None:
    """Log the counts in `skipped` that indicate damage to the capture `source`."""
    if damage := {reason: count for reason, count in skipped.items() if reason != NO_CSI}:
        log.warning("%s: skipped %s", source, _format_counts(damage))


def _format_counts(skipped: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {reason}" for reason, count in skipped.items())


def _read_array(
    file: IO[bytes],
    head: bytes,
    blocks: Iterator[bytes],
    layout: ArrayLayout,
    source: str,
    raw: bool,
    is_version_1: bool,
) -> Iterator[Capture]:
    from csiloc.formats.arrays import read_array_chunks

    if head.removeprefix(b"\xef\xbb\xbf").lstrip(b"[ \t\r\n").startswith(b"{"):
        raise InputError(f"{source}: it is JSON, which is not read; save its CSI as .npy or as a numeric CSV")
    chunks = read_array_chunks(file, head, blocks, layout, source, raw, is_version_1)
    if (first := next(chunks, None)) is None:
        raise InputError(
            f"{source}: it is not a capture in a known format ({', '.join(FORMATS)}); "
            "check the file, or name its format with --format"
        )
    yield from chain([first], chunks)


def _read_log(stream: StreamDecoder, block: bytes, blocks: Iterator[bytes]) -> Iterator[Capture]:
    is_empty = True
    while block:
        following = next(blocks, b"")
        for chunk in stream.decode(block, final=not following):
            # In some forks the chip field is a counter, which names a known chip only by coincidence.
            if is_empty and chunk.skipped.get(UNKNOWN_CHIP, 0) > len(chunk):
                raise InputError(f"{chunk.source}: most of its packets are {UNKNOWN_CHIP}")
            is_empty = False
            yield chunk
        block = following
    if is_empty and (decoder := stream.decoder):
        skipped = f" (skipped {_format_counts(decoder.skipped)})" if decoder.skipped else ""
        raise InputError(
            f"{decoder.source}: read as {decoder.display_name}, it holds no CSI packets{skipped}; "
            f"{decoder.no_packets_advice}"
        )


def _decompress_gzip(blocks: Iterator[bytes], source: str) -> Iterator[bytes]:
    """Yield the contents of the gzip `blocks`. A truncated file yields what it has."""
    inflater = zlib.decompressobj(_GZIP_WBITS)
    packed_bytes = unpacked_bytes = 0
    output = b""
    for data in blocks:
        while data:
            try:
                piece = inflater.decompress(data, BLOCK_BYTES)
            except zlib.error as error:
                raise InputError(f"{source}: its gzip data is damaged ({error}); copy it again") from None
            remainder = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            packed_bytes += len(data) - len(remainder)
            unpacked_bytes += len(piece)
            check_expansion(source, packed_bytes, unpacked_bytes)
            data = remainder
            output += piece
            if inflater.eof:  # another member may follow, or padding
                inflater = zlib.decompressobj(_GZIP_WBITS)
                data = data.lstrip(b"\0")
            if len(output) >= BLOCK_BYTES:
                yield output
                output = b""
    if output := output + inflater.flush():
        yield output
