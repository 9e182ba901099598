"""The directory and reporting lines. Its tools have no annotations, so their effects come from their names."""

from dataclasses import asdict
from typing import Any

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from .sample import EMPLOYEES, NOTICE, user_of

server = MCPServer("HR", log_level="WARNING")
_BY_EMAIL = {employee.email: employee for employee in EMPLOYEES}


@server.tool()
def search_directory(query: str) -> dict[str, Any]:
    """Employees whose job title or address contains the query."""
    found = [each for each in EMPLOYEES if query.lower() in f"{each.title} {each.email}".lower()]
    return {"employees": list(map(asdict, found)), "notice": NOTICE}


@server.tool()
def get_reporting_line(context: Context, email: str | None = None) -> dict[str, Any]:
    """An employee's managers, nearest first, and direct reports. With no address, the user's own."""
    employee = _BY_EMAIL.get((email or user_of(context)).lower())
    if employee is None:
        raise ToolError(f"{email or user_of(context)} is not in the sample directory.")
    managers, above = [], employee
    while above.manager:
        above = _BY_EMAIL[above.manager]
        managers.append(asdict(above))
    reports = [asdict(each) for each in EMPLOYEES if each.manager == employee.email]
    return {"employee": asdict(employee), "managers": managers, "reports": reports, "notice": NOTICE}
