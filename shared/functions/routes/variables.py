"""A user's variables, and a workspace's. Values go in, and never come back."""

from ...api.discovery import VariableNames, VariableQuery, VariableRequest
from ...errors import Problem
from ...registry.variables import user_scope, workspace_scope
from ...telemetry import audit
from ..http import Reply, Request, route


@route("GET", "api/v1/variables", {200: VariableNames})
async def list_variables(request: Request, query: VariableQuery) -> VariableNames:
    """The names that have values."""
    return VariableNames(await request.gateway.variables.names(_scope(request, query), request.caller))


@route("PUT", "api/v1/variables/{name}", {204: None})
async def put_variable(request: Request, query: VariableQuery, body: VariableRequest) -> Reply:
    """Set the caller's `{{user.NAME}}`; or, for an admin, a workspace's `{{NAME}}`."""
    return await _set(request, query, body.value)


@route("DELETE", "api/v1/variables/{name}", {204: None})
async def delete_variable(request: Request, query: VariableQuery) -> Reply:
    """Remove a variable, if it is there."""
    return await _set(request, query, None)


async def _set(request: Request, query: VariableQuery, value: str | None) -> Reply:
    name, outcome = request.param("name"), "deleted" if value is None else "set"
    user = request.caller if query.workspace is None else None
    await request.gateway.variables.set(_scope(request, query), name, value, user)
    audit("variable", **request.caller.facts(), name=name, for_workspace=query.workspace, outcome=outcome)
    return Reply(status=204)


def _scope(request: Request, query: VariableQuery) -> str:
    if query.workspace is None:
        return user_scope(request.caller)
    if not request.caller.is_admin:
        raise Problem("forbidden", "A workspace's variables need the role Gateway.Admin.")
    return workspace_scope(query.workspace)
