"""`/mcp`, on the official SDK's server: a thin edge over the same catalog and calls as the REST routes."""

from .bridge import serve

__all__ = ["serve"]
