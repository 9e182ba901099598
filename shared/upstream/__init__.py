"""Talking to one MCP server."""

from .connection import Connection, Hooks
from .faults import Fault, Kind
from .pool import Upstreams
from .sender import Sender, sender_for

__all__ = ["Connection", "Fault", "Hooks", "Kind", "Sender", "Upstreams", "sender_for"]
