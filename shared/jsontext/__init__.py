"""JSON as the gateway reads and writes it: strict, bounded in depth, and exact for integers of any size.

Where a caller or a server decides the size, use the async forms. They give the same results, and do a large value in
slices, between which the event loop runs. A thread would not help, since the C parser and encoder hold the GIL.
"""

from .digests import adigest, avalue_digest, digest, value_digest
from .reading import aloads
from .whole import Object, as_object, dumps, loads, whole_characters
from .writing import adumps, is_small

__all__ = [
    "Object",
    "adigest",
    "adumps",
    "aloads",
    "as_object",
    "avalue_digest",
    "digest",
    "dumps",
    "is_small",
    "loads",
    "value_digest",
    "whole_characters",
]
