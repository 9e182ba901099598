"""The Azure edge: triggers and bindings, and no rules of its own."""

from .app import GatewayApp, settle_memory

__all__ = ["GatewayApp", "settle_memory"]
