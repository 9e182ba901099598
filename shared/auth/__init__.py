"""Who is calling."""

from .caller import ADMIN_ROLE, Caller

__all__ = ["ADMIN_ROLE", "Caller"]
