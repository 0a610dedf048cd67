"""Bytes to captures, one module a tool; and the files that describe a survey."""

from csiloc.formats.esp32_records import get_ruview_node_id
from csiloc.formats.joining import join_captures
from csiloc.formats.reading import read, read_chunks, warn_of_damage
from csiloc.formats.stream import FORMATS, StreamDecoder

__all__ = [
    "FORMATS",
    "StreamDecoder",
    "get_ruview_node_id",
    "join_captures",
    "read",
    "read_chunks",
    "warn_of_damage",
]
