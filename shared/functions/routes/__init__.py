"""Every HTTP route. A handler's name is its function's name on Azure, and its docstring goes into OpenAPI."""

from ..http import Route
from . import about, calls, discovery, mcp, operations, registry, relay, sign_ins, turns, variables

_MODULES = (about, discovery, calls, turns, relay, mcp, variables, sign_ins, registry, operations)

ROUTES = [value for module in _MODULES for value in vars(module).values() if isinstance(value, Route)]
