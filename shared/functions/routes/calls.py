"""Making a call, and following it."""

from ...api.calls import (
    AnswersRequest,
    ApprovalRequest,
    ApprovalsQuery,
    Call,
    CallList,
    CallRequest,
    Decided,
    DecisionsRequest,
    ListQuery,
    Undone,
    UndoQuery,
    WaitQuery,
)
from ...calls.admit.admission import Origin
from ...calls.asks import answers, approvals
from ...operations.own_work import own_calls
from ..http import Reply, Request, route

_CALL = {200: Call, 202: Call}


def progress_reply(body: object, is_open: bool, location: str) -> Reply:
    """200 for what has ended, even in failure, so that no HTTP retry layer repeats a write."""
    return Reply(body, 202, {"Location": location, "Retry-After": "1"}) if is_open else Reply(body)


def _reply(call: Call) -> Reply:
    return progress_reply(call, call.is_open, f"/api/v1/calls/{call.id}")


@route("POST", "api/v1/calls", _CALL, headers=("idempotency-key",))
async def create_call(request: Request, body: CallRequest) -> Reply:
    """Call a tool. With an `Idempotency-Key`, the request is safe to send again."""
    origin = Origin("rest", request.headers.get("idempotency-key"))
    return _reply(await request.gateway.calls.submit(request.caller, body, origin))


@route("GET", "api/v1/calls", {200: CallList})
async def list_own_calls(request: Request, query: ListQuery) -> CallList:
    """The caller's durable calls, newest first."""
    return await own_calls(request.gateway, request.caller, query)


@route("GET", "api/v1/calls/{id}", _CALL)
async def get_call(request: Request, query: WaitQuery) -> Reply:
    """A durable call, as soon as it has ended or the wait has run out."""
    return _reply(await request.gateway.calls.get(request.caller, request.param("id"), query.wait_seconds))


@route("DELETE", "api/v1/calls/{id}", {200: Call})
async def cancel_call(request: Request) -> Call:
    """Cancel a call. Its error says whether the tool may have run; one that has ended comes back as it is."""
    return await request.gateway.calls.cancel(request.caller, request.param("id"))


@route("GET", "api/v1/approvals", {200: CallList, 304: None}, headers=("if-none-match",))
async def list_approvals(request: Request, query: ApprovalsQuery) -> Reply:
    """The calls that are waiting for this caller's decision, with their exact arguments."""
    gateway, caller = request.gateway, request.caller
    page = await approvals.waiting_for(gateway.ledger, caller, query)
    etag = page.etag((await gateway.catalog.current()).rules_version)
    headers = {"ETag": etag, "Cache-Control": "no-store"}
    if etag in request.headers.get("if-none-match", ""):
        return Reply(b"", 304, headers)
    return Reply(await page.show(gateway.ledger, gateway.viewer, caller), 200, headers)


@route("POST", "api/v1/approvals", {200: Decided})
async def decide_calls(request: Request, body: DecisionsRequest) -> Decided:
    """Approve, edit or deny many held calls. Each decision stands alone, and the same again is harmless."""
    return await request.gateway.decider.decide_many(request.caller, body.decisions)


@route("POST", "api/v1/calls/{id}/approval", {200: Call})
async def decide_call(request: Request, body: ApprovalRequest) -> Call:
    """Approve, edit or deny a held call. The same decision again is harmless."""
    gateway, caller = request.gateway, request.caller
    return await gateway.calls.show(await gateway.decider.decide(caller, request.param("id"), body), caller)


@route("POST", "api/v1/calls/{id}/undo", {200: Undone})
async def undo_call(request: Request, query: UndoQuery) -> Undone:
    """Undo the caller's own write, or the writes of their script. Undoing twice is undoing once."""
    return await request.gateway.undoer.of_call(request.caller, request.param("id"), query.wait_seconds)


@route("POST", "api/v1/calls/{id}/answers", {200: Call})
async def answer_call(request: Request, body: AnswersRequest) -> Call:
    """Answer all of a call's questions, as its user. The same answers again are harmless."""
    gateway, caller = request.gateway, request.caller
    stored = await gateway.calls.find(caller, request.param("id"))
    return await gateway.calls.show(await answers.answer(gateway.ledger, gateway.viewer, caller, stored, body), caller)
