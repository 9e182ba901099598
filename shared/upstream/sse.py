"""Server-sent events, parsed from bytes as they arrive. No I/O."""

import re

_LINE_END = re.compile(rb"\r\n|\r|\n")
_BOM = b"\xef\xbb\xbf"


class EventTooLarge(Exception):
    pass


class EventParser:
    """Lines end only at CR and LF: U+2028 and its kin are data."""

    def __init__(self, max_event_bytes: int) -> None:
        self.last_id: str | None = None
        self.retry_seconds: float | None = None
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

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each `message` event that this chunk completes."""
        if not chunk:
            return []
        *ended, rest = _LINE_END.split(chunk.removeprefix(b"\n") if self._after_cr else chunk)
        self._after_cr = chunk.endswith(b"\r")
        events = []
        for part in ended:
            self._extend(part)
            line, self._line = bytes(self._line), bytearray()
            if self._first_line:
                line, self._first_line = line.removeprefix(_BOM), False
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

    def _field(self, line: bytes) -> None:
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            self._data += value + b"\n"
        elif name == b"event":
            self._type = value
        elif name == b"id" and (text := value.decode(errors="replace")).isprintable():
            self._id = text or None
        elif name == b"retry" and value.isdigit() and len(value) < 10:
            self.retry_seconds = int(value) / 1000

    def _dispatch(self) -> bytes:
        data = bytes(self._data).strip() if self._type in (b"", b"message") else b""
        self.last_id, self._data, self._type = self._id, bytearray(), b""
        return data
