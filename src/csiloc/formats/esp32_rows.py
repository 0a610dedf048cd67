"""The columns of an ESP32 log: those of the known tools, or those that a header names."""

import re
from functools import lru_cache
from typing import NamedTuple

from csiloc.formats.esp32_buffers import Firmware
from csiloc.formats.text import normalize_heading

MARKER = b"CSI_DATA"
MAX_HEADER_BYTES = 4096
_RADIO_COLUMNS = (
    "mac,rssi,rate,sig_mode,mcs,bandwidth,smoothing,not_sounding,aggregation,stbc,fec_coding,sgi,"
    "noise_floor,ampdu_cnt,channel,secondary_channel,local_timestamp,ant,sig_len,rx_state"
)
_TOOL_HEADERS = (
    f"type,id,{_RADIO_COLUMNS},len,first_word,data",  # esp-csi
    f"type,role,{_RADIO_COLUMNS},real_time_set,real_timestamp,len,data",  # ESP32-CSI-Tool
    "type,seq,mac,rssi,rate,noise_floor,fft_gain,agc_gain,channel,local_timestamp,sig_len,rx_state,"
    "len,first_word,data",  # esp-csi on the C5 and C6
    f"type,sequence,timestamp,taget_seq,taget,{_RADIO_COLUMNS},len,first_word,data",  # radar console, sic
    f"type,sequence,timestamp,taget_seq,taget,{_RADIO_COLUMNS},agc_gain,fft_gain,len,first_word,data",
    f"type,id,{_RADIO_COLUMNS},len,data",
    "type,id,mac,rssi,rate,sig_mode,mcs,bandwidth,noise_floor,channel,local_timestamp,len,data",  # Arduino
)
_TOOL_ROWS = [tuple(header.split(",")) for header in _TOOL_HEADERS]
_TOOL_COLUMNS = set().union(*_TOOL_ROWS) - {"taget"}
_TICK_US_BY_HEADING = {
    r"local_timestamp|\w+_us|micros": 1.0,
    r"\w+_ms|millis": 1e3,
    r"\w*time\w*_s": 1e6,
    r"\w+_ns": 1e-3,
}
# The heading patterns of each field, in order of preference.
_FIELD_HEADINGS = {
    "list": ("csi", "csi_data", "csi_raw|raw_csi", "data"),
    "mac": ("mac", "src_mac|source_mac|mac_address"),
    "rssi": ("rssi(_dbm)?",),
    "length": ("(csi_)?len", "n"),
    "channel": ("channel", "channel_primary|primary_channel"),
    "secondary": ("secondary(_channel)?|channel_secondary",),
    "first_word": ("first_word(_invalid)?",),
    "time": (*_TICK_US_BY_HEADING, "((pc|host)_)?time(stamp)?"),
}
_SEPARATOR = re.compile(rb"[,;\t|]")
_PADDING = " \"'"


class RowFormat(NamedTuple):
    """The columns of the lines that hold a packet."""

    pattern: re.Pattern[bytes]
    """Has a named group for each key of _FIELD_HEADINGS that the columns provide."""
    columns: tuple[str, ...]
    tick_us: float | None
    """The unit of the time column, or None where its heading gives none."""
    firmware: Firmware


def parse_header(line: bytes) -> RowFormat | None:
    """Return the row format that `line` declares, or None unless it is a header with a CSI column."""
    if len(line) > MAX_HEADER_BYTES or line.startswith(MARKER) or not re.search(rb"(?i)csi|data", line):
        return None
    text = line.decode("latin-1")
    separator = max(",;\t|", key=text.count)
    columns = tuple(map(normalize_heading, text.split(separator)))
    if any(column[:1].isdigit() for column in columns) or "list" not in _map_fields(columns).values():
        return None
    return _compile_row_format(columns, separator)


def match_tool_row(line: bytes, start: int) -> tuple[RowFormat, re.Match[bytes]] | None:
    """Return the known tool's row format that matches `line` from its marker at `start`, and the match."""
    if separator := _SEPARATOR.search(line, start):
        for columns in _TOOL_ROWS:
            row_format = _compile_row_format(columns, separator[0].decode())
            if match := row_format.pattern.match(line, start):
                return row_format, match
    return None


@lru_cache(64)
def _map_fields(columns: tuple[str, ...]) -> dict[int, str]:
    """Return the field in each used column, by column index."""
    fields: dict[int, str] = {}
    for field, patterns in _FIELD_HEADINGS.items():
        indices = [
            i for pattern in patterns for i, column in enumerate(columns) if re.fullmatch(pattern, column)
        ]
        fields |= dict.fromkeys(indices[:1], field)
    return fields


@lru_cache(64)
def _compile_row_format(columns: tuple[str, ...], separator: str) -> RowFormat:
    fields = _map_fields(columns)
    delimiter = re.escape(separator)
    padding = f"[{_PADDING}]*+"
    is_list_last = fields.get(len(columns) - 1) == "list"
    bare_list = r"[-0-9,; \t]++(?=$)" if is_list_last else rf"[-0-9 ]++(?={delimiter})"
    list_patterns = (
        r"(?<=\[)[^\]]*+(?=\])",
        r"(?<=\()[^)]*+(?=\))",
        r'(?<=")[-0-9, ]++(?=")',
        rf'(?<![\[("]){bare_list}',
        r'[\w+/]{64,}+=*+(?="?$)',  # base64
    )
    value_patterns = {
        "list": "|".join(list_patterns),
        "mac": "[:-]".join(["[0-9a-fA-F]" * 2] * 6),
        "time": rf'(?<=")[^"]*+|[^{delimiter}]*+',
    }
    cells = []
    for index, column in enumerate(columns[: max(fields) + 1]):
        if (field := fields.get(index)) is None:  # only a user's own column can hold a quoted separator
            quoted = "" if column in _TOOL_COLUMNS else '(?:"[^"]*+"|)'
            cells.append(f"{quoted}[^{delimiter}]*+")
        else:
            value = value_patterns.get(field, "[-+.0-9Ee]{1,16}+")
            opening, closing = (r"[\[(]?+", r"[\])]?+") if field == "list" else ("", "")
            cells.append(f"{padding}{opening}(?P<{field}>{value}){closing}{padding}")
    time_heading = next((columns[index] for index, field in fields.items() if field == "time"), "")
    ticks_us = (
        tick_us for pattern, tick_us in _TICK_US_BY_HEADING.items() if re.fullmatch(pattern, time_heading)
    )
    pattern = re.compile(delimiter.join(cells).encode())
    return RowFormat(pattern, columns, next(ticks_us, None), _infer_firmware(columns))


def _infer_firmware(columns: tuple[str, ...]) -> Firmware:
    if "taget_seq" in columns:
        return Firmware.RADAR_CONSOLE
    return Firmware.SINGLE_FIELD if "fft_gain" in columns and "sig_mode" not in columns else Firmware.UNKNOWN
