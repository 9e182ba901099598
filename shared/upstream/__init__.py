"""Talking to one MCP server."""

from .credentials import Credentials
from .outcomes import Cause, Completed, Deferred, Failed, Fault, NeedsInput, Outcome, Ran
from .pool import Upstreams

__all__ = [
    "Cause",
    "Completed",
    "Credentials",
    "Deferred",
    "Failed",
    "Fault",
    "NeedsInput",
    "Outcome",
    "Ran",
    "Upstreams",
]
