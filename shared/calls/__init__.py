"""Running a call: admitting it, executing it, and the record and orchestration that make it durable."""

from .admission import Admission, Admitted, Origin
from .execution import Executor
from .ledger import Engine, Ledger
from .runner import Runner
from .sending import Prepared
from .service import Calls

__all__ = ["Admission", "Admitted", "Calls", "Engine", "Executor", "Ledger", "Origin", "Prepared", "Runner"]
