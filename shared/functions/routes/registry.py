"""The registry, for admins."""

from ...api.admin import EntryRequest, RegistryList, RegistryQuery, RegistryState
from ...jsontext import Object
from ...operations.servers import list_servers
from ...registry.editor import etag_of
from ...registry.masking import masked
from ...telemetry import audit
from ..http import Reply, Request, route

_ONE = "api/v1/admin/servers/{id}"


@route("GET", "api/v1/admin/servers", {200: RegistryList}, access="admin")
async def list_entries(request: Request, query: RegistryQuery) -> RegistryList:
    """Every entry of this environment, as its source has it now, with secrets hidden."""
    return await list_servers(request.gateway, lenient=query.lenient)


@route("GET", _ONE, {200: EntryRequest}, access="admin")
async def get_entry(request: Request) -> Reply:
    """One entry, with secrets hidden, and its ETag. It can be changed and put back as it is."""
    return _entry(await request.gateway.editor.get(request.param("id")), 200)


@route("PUT", _ONE, {200: EntryRequest, 201: EntryRequest}, access="admin", headers=("if-match", "if-none-match"))
async def put_entry(request: Request, body: EntryRequest) -> Reply:
    """Add or replace an entry in this environment. `If-Match` and `If-None-Match: *` guard against a lost update."""
    conditions = request.headers.get("if-match"), request.headers.get("if-none-match")
    document, is_new = await request.gateway.editor.put(request.param("id"), body.model_extra or {}, *conditions)
    await _changed(request, "created" if is_new else "replaced")
    return _entry(document, 201 if is_new else 200)


@route("DELETE", _ONE, {204: None}, access="admin", headers=("if-match",))
async def delete_entry(request: Request) -> Reply:
    """Remove an entry from this environment. Its calls that are still waiting fail as `not_allowed`."""
    await request.gateway.editor.delete(request.param("id"), request.headers.get("if-match"))
    await _changed(request, "deleted")
    return Reply(status=204)


@route("POST", "api/v1/admin/refresh", {200: RegistryState}, access="admin")
async def refresh_now(request: Request) -> RegistryState:
    """Read the registry and list every server, without waiting for the timer."""
    index = await request.gateway.snapshots.refresh(everything=True)
    return RegistryState(
        index.snapshot.source,
        index.snapshot.source_error,
        len(index.registry.entries),
        len(index.tools),
        index.problems(),
    )


async def _changed(request: Request, outcome: str) -> None:
    audit("registry", **request.caller.facts(), server=request.param("id"), outcome=outcome)
    await request.gateway.snapshots.refresh(everything=False)


def _entry(document: Object, status: int) -> Reply:
    return Reply(masked(document), status, {"ETag": etag_of(document)})
