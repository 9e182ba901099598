"""SalesCoach's client for the gateway, sync and async. Importing it loads nothing of the server."""

from ..api.calls import Call, CallError, Progress, Turn
from ..api.discovery import ToolList
from .clients import AsyncClient, Client, User
from .errors import GatewayError, Refused, Unanswered

__all__ = [
    "AsyncClient",
    "Call",
    "CallError",
    "Client",
    "GatewayError",
    "Progress",
    "Refused",
    "ToolList",
    "Turn",
    "Unanswered",
    "User",
]
