"""A model's turn: tools in its provider's format, the calls that it wrote, and the messages that answer them."""

from .builtins import Builtins
from .plan import Planner
from .results import Results
from .service import Turns

__all__ = ["Builtins", "Planner", "Results", "Turns"]
