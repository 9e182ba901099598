"""Which servers exist."""

from .entries import Registry, Rejected, check_entries
from .entry import Entry, slug
from .file import RegistryError
from .rules import ToolRule

__all__ = ["Entry", "Registry", "RegistryError", "Rejected", "ToolRule", "check_entries", "slug"]
