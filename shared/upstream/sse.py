"""Server-sent events, parsed from bytes as they arrive. No I/O."""

import re

_BLANK_LINES = re.compile(rb"\n\n\n+")
_BOM = b"\xef\xbb\xbf"


class EventTooLarge(Exception):
    pass


class EventParser:
    """Lines end only at CR and LF: U+2028 and its kin are data."""

    def __init__(self, max_event_bytes: int) -> None:
        self.last_id: str | None = None
        self.retry_seconds: float | None = None
        self.lines = 0
        """How many the last chunk ended, which is what it cost to parse."""
        self.has_endpoint = False
        """Whether an `endpoint` event has come, with which the old HTTP+SSE transport begins."""
        self._limit = max_event_bytes
        self.restart()

    def restart(self) -> None:
        """Begin a resumed stream. Half an event is dropped; the server sends it again."""
        self._line = bytearray()
        self._data = bytearray()
        self._id = self.last_id
        self._type = b""
        self._after_cr = False
        self._first_line = True

    @property
    def pending_bytes(self) -> int:
        """The size so far of the event that is being read."""
        return len(self._line) + len(self._data)

    def feed(self, chunk: bytes) -> list[bytearray]:
        """The data of each `message` event that this chunk completes."""
        if not chunk:
            return []
        text = (chunk.removeprefix(b"\n") if self._after_cr else chunk).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *ended, rest = _BLANK_LINES.sub(b"\n\n", text).split(b"\n")
        self.lines = len(ended)
        self._after_cr = chunk.endswith(b"\r")
        events = []
        for part in ended:
            self._extend(part)
            line, self._line = self._line, bytearray()
            if self._first_line and line.startswith(_BOM):
                del line[: len(_BOM)]
            self._first_line = False
            if line:
                self._field(line)
            elif data := self._dispatch():
                events.append(data)
        self._extend(rest)
        return events

    def _extend(self, part: bytes) -> None:
        self._line += part
        if len(self._line) + len(self._data) > self._limit:
            raise EventTooLarge

    def _field(self, line: bytearray) -> None:
        name = line[: len(b"retry:")].partition(b":")[0]  # The longest that means anything.
        value = line  # Trimmed in place, since it may be a whole result.
        del value[: len(name) + (2 if line.startswith(b": ", len(name)) else 1)]
        if name == b"data":
            if self._data:
                self._data += b"\n"
                self._data += value
            else:
                self._data = value
        elif name == b"event":
            self._type = bytes(value)
        elif name == b"id" and (text := value.decode(errors="replace")).isprintable():
            self._id = text or None
        elif name == b"retry" and value.isdigit() and len(value) < 10:
            self.retry_seconds = int(value) / 1000

    def _dispatch(self) -> bytearray | None:
        data = self._data.strip() if self._type in (b"", b"message") else None
        self.has_endpoint |= self._type == b"endpoint"
        self.last_id, self._data, self._type = self._id, bytearray(), b""
        return data
