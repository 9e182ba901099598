"""Every HTTP route. A handler's name is its function's name on Azure, and its docstring goes into OpenAPI."""

from ..http import Route
from . import about, calls, discovery

ROUTES = [value for module in (about, discovery, calls) for value in vars(module).values() if isinstance(value, Route)]
