"""Which servers exist."""

from .entries import Registry, Rejected, check_entries
from .entry import Entry, ToolRule, slug
from .file import RegistryError

__all__ = ["Entry", "Registry", "RegistryError", "Rejected", "ToolRule", "check_entries", "slug"]
