"""Servers' resources and prompts, for the entries that have `McpRelay`."""

from .pages import PROMPTS, RESOURCES, TEMPLATES
from .sending import Sender
from .service import Relay

__all__ = ["PROMPTS", "RESOURCES", "TEMPLATES", "Relay", "Sender"]
