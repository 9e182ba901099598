"""A model's turn: tools in its provider's format, the calls that it wrote, and the messages that answer them."""

from .service import Turns

__all__ = ["Turns"]
