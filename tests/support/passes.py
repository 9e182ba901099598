"""Counting work by the pass of the event loop in which it is done."""

import asyncio
from collections import Counter


class Passes:
    def __enter__(self):
        self.count, self.work = 0, Counter()
        self._tick()
        return self

    def __exit__(self, *error):
        self._next.cancel()

    def _tick(self):
        self.count += 1
        self._next = asyncio.get_running_loop().call_soon(self._tick)

    def add(self, work):
        self.work[self.count] += work

    @property
    def most(self):
        return max(self.work.values())

    def watch_json(self, monkeypatch):
        """Count the characters that the gateway's parsers and encoders go through."""
        from json import JSONDecoder, JSONEncoder

        raw_decode, encode = JSONDecoder.raw_decode, JSONEncoder.encode

        def decoding(decoder, text, idx=0):
            value, end = raw_decode(decoder, text, idx)
            self.add(end - idx if decoder.parse_float is not float else 0)
            return value, end

        def encoding(encoder, value):
            text = encode(encoder, value)
            self.add(len(text) if "default" in vars(encoder) else 0)
            return text

        monkeypatch.setattr(JSONDecoder, "raw_decode", decoding)
        monkeypatch.setattr(JSONEncoder, "encode", encoding)
