"""Which tools exist, their names and effects, and who may use them."""

from .access import denial
from .catalog import Catalog
from .tools import Server, Tool

__all__ = ["Catalog", "Server", "Tool", "denial"]
