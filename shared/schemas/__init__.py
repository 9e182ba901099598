"""JSON Schema: one clean form of whatever a server sent, and checking values against that within bounds."""

from .checking import Mismatch, Validator, check_arguments, check_bounded, size_of, usable
from .keywords import SchemaError
from .mending import mend

__all__ = ["Mismatch", "SchemaError", "Validator", "check_arguments", "check_bounded", "mend", "size_of", "usable"]
