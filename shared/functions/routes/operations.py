"""Seeing and steering, for admins."""

from ...api.admin import (
    AcceptRequest,
    CallPage,
    CallsQuery,
    CallSummary,
    Diagnosis,
    EntryRequest,
    ExplainRequest,
    Explanation,
    HeldTools,
    Probe,
)
from ...errors import Problem
from ...operations.explain import explain
from ...operations.finder import find_calls, summary
from ...telemetry import audit
from ..http import Reply, Request, route


@route("POST", "api/v1/admin/explain", {200: Explanation}, access="admin")
async def explain_access(request: Request, body: ExplainRequest) -> Explanation:
    """Why each server and tool is in or out for this user."""
    return await explain(request.gateway, body, request.caller.request_id)


@route("POST", "api/v1/admin/probe", {200: Probe}, access="admin")
async def probe_entry(request: Request, body: EntryRequest) -> Probe:
    """List an entry's tools from the gateway's own network, without saving the entry."""
    from ...operations.doctor import probe

    entry = await request.gateway.editor.draft(body.model_extra or {})
    audit("probe", **request.caller.facts(), server=entry.id)
    return await probe(request.gateway, entry, request.caller)


@route("GET", "api/v1/admin/doctor", {200: Diagnosis}, access="admin")
async def run_doctor(request: Request) -> Diagnosis:
    """Try the store, the registry, tokens and every server."""
    from ...operations.doctor import diagnose

    return Diagnosis(await diagnose(request.gateway, request.caller))


@route("GET", "api/v1/admin/calls", {200: CallPage}, access="admin")
async def list_calls(request: Request, query: CallsQuery) -> CallPage:
    """Durable calls, newest first, without their arguments or results."""
    return await find_calls(request.gateway, query)


@route("GET", "api/v1/admin/calls/{id}", {200: CallSummary}, access="admin")
async def get_call_timeline(request: Request) -> CallSummary:
    """Who made a durable call, and what became of each attempt."""
    return summary((await request.gateway.calls.find(request.caller, request.param("id"))).value)


@route("GET", "api/v1/admin/pins", {200: HeldTools}, access="admin")
async def list_held_tools(request: Request) -> HeldTools:
    """The new and changed tools of pinned servers, each beside the form that was accepted."""
    entries = (await request.gateway.snapshots.current()).registry.entries.values()
    return HeldTools([tool for entry in entries if entry.pinned for tool in await request.gateway.pins.held(entry.id)])


@route("POST", "api/v1/admin/pins/{id}", {204: None}, access="admin")
async def accept_tool(request: Request, body: AcceptRequest) -> Reply:
    """Accept a held tool of this server, in the form that has this digest."""
    gateway, server = request.gateway, request.param("id")
    if server not in (await gateway.snapshots.current()).registry.entries:
        raise Problem("unknown_server", "There is no server with that id.")
    await gateway.pins.accept(server, body.tool, body.digest)
    audit("pin", **request.caller.facts(), server=server, tool=body.tool, digest=body.digest, outcome="accepted")
    gateway.personal.forget(server)
    await gateway.snapshots.refresh(everything=True)
    return Reply(status=204)
