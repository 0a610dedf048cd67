"""Lines of text from bytes that arrive in pieces."""

import codecs
import json
import re

from csiloc.formats.limits import MAX_RECORD_BYTES

_WIDE = re.compile(rb"\xff\xfe|\0?\0?\xfe\xff|\0{0,3}[\t-~]\0{1,3}[\t-~]?")


def _detect_wide_encoding(head: bytes) -> str | None:
    """Return the UTF-16 or UTF-32 encoding of `head`, as PowerShell writes, or None for 8-bit text."""
    encoding = json.detect_encoding(head[:4]) if _WIDE.match(head) else "utf-8"
    return None if encoding.startswith("utf-8") else encoding


def normalize_heading(cell: str) -> str:
    """Return the heading `cell` as an identifier: "Time (s)" is time_s."""
    return "_".join(re.findall(r"[^\W_]+", cell.lower()))


def transcode_to_utf8(head: bytes) -> bytes:
    """Return the start of a file, `head`, with one byte for each ASCII character."""
    return head.decode(encoding, "replace").encode() if (encoding := _detect_wide_encoding(head)) else head


class LineSplitter:
    def __init__(self) -> None:
        self._buffer = b""
        self._started = False
        self._after_return = False
        self._wide: codecs.IncrementalDecoder | None = None

    def feed(self, data: bytes, final: bool) -> list[bytes]:
        """Return the lines that `data` completes. Of one past MAX_RECORD_BYTES, only the end is kept."""
        if not self._started:
            data, self._buffer = self._buffer + data, b""
            if len(data) < 4 and not final:
                self._buffer = data
                return []
            if encoding := _detect_wide_encoding(data):
                self._wide = codecs.getincrementaldecoder(encoding)("replace")
            data, self._started = data.removeprefix(codecs.BOM_UTF8), True
        if self._wide:
            data = self._wide.decode(data, final).encode()
        if data:
            data, self._after_return = data.removeprefix(b"\n" * self._after_return), data.endswith(b"\r")
        lines = data.splitlines() or [b""]
        lines[0], self._buffer = self._buffer + lines[0], b""
        if not (final or data.endswith((b"\n", b"\r"))):
            self._buffer = lines.pop()[-MAX_RECORD_BYTES:]
        return lines
