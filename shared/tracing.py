"""Spans, through `opentelemetry-api` alone. With no SDK installed, only the caller's `traceparent` is passed on.

A call's record carries its `traceparent`, which is how attempts on other machines join the caller's trace.
"""

import random
import time
from collections.abc import Mapping
from functools import lru_cache
from types import TracebackType
from typing import Self

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

_tracer = trace.get_tracer("tool_gateway")
_propagator = TraceContextTextMapPropagator()


@lru_cache(maxsize=1)
def _has_provider(second: int) -> bool:
    """Asked once a second, since asking costs more than the rest of a span that is not recorded."""
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


class Span:
    """A context manager that costs next to nothing while nothing is recording."""

    def __init__(
        self, name: str, kind: trace.SpanKind, parent: str | None, attributes: Mapping[str, str | int]
    ) -> None:
        self._span = None
        if isinstance(_tracer, trace.ProxyTracer) and not _has_provider(int(time.monotonic())):
            self.traceparent = parent or f"00-{random.getrandbits(128) | 1:032x}-{random.getrandbits(64) | 1:016x}-01"
            return
        # The Functions host has begun a span for a request already. An activity's belongs to another trace.
        is_begun = kind is trace.SpanKind.SERVER and trace.get_current_span().get_span_context().is_valid
        context = None if is_begun or not parent else _propagator.extract({"traceparent": parent})
        self._span = _tracer.start_span(name, context, trace.SpanKind.INTERNAL if is_begun else kind, attributes)
        ids = self._span.get_span_context()
        self.traceparent = f"00-{ids.trace_id:032x}-{ids.span_id:016x}-{ids.trace_flags:02x}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None) -> None:
        if self._span:
            self._span.end()

    def fail(self, error_type: str) -> None:
        if self._span:
            self._span.set_attribute("error.type", error_type)
            self._span.set_status(trace.StatusCode.ERROR)
