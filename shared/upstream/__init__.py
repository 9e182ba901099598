"""Talking to one MCP server."""

from .credentials import Credentials, Keyring
from .outcomes import Cause, Completed, Deferred, Failed, Fault, NeedsInput, Outcome, Ran
from .pool import Upstreams

__all__ = [
    "Cause",
    "Completed",
    "Credentials",
    "Deferred",
    "Failed",
    "Fault",
    "Keyring",
    "NeedsInput",
    "Outcome",
    "Ran",
    "Upstreams",
]
