"""The Azure edge: triggers and bindings, and no rules of its own."""

from .app import GatewayApp

__all__ = ["GatewayApp"]
