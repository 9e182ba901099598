"""Running a call: the policy, an attempt, the record, and the orchestration."""

from .ledger import Engine, Ledger
from .runner import Runner
from .service import Calls, Prepared

__all__ = ["Calls", "Engine", "Ledger", "Prepared", "Runner"]
