"""Resolving a write in doubt: an admin says whether it ran."""

from ..api.admin import ResolutionRequest
from ..auth import Caller
from ..calls import checks, content
from ..errors import Problem
from ..gateway import Gateway
from ..telemetry import audit


async def resolve_call(gateway: Gateway, admin: Caller, call_id: str, given: ResolutionRequest) -> None:
    """Record an admin's finding on a call in doubt. The same resolution again is harmless."""
    ledger, note = gateway.ledger, given.note.replace("\0", "")  # In the store, a text that starts so has been sealed.
    stored, applied = await ledger.change(
        await gateway.calls.find(admin, call_id),
        lambda call: checks.resolved(call, given.ran, admin.email, note, ledger.clock()),
    )
    call = content.without_content(stored.value, ledger.contents)
    if applied:
        outcome = "ran" if given.ran else "did_not_run"
        audit("resolution", **(call.facts() | admin.facts()), requested_by=call.caller.email, outcome=outcome)
    elif call.resolution is None:
        state = "has not ended" if call.is_open else "has a known outcome, or is a read"
        raise Problem("conflict", f"This call is not in doubt: it {state}.")
    elif (call.resolution.ran, call.resolution.note) != (given.ran, note):
        word = "ran" if call.resolution.ran else "did not run"
        raise Problem("conflict", f"This call has already been resolved, by {call.resolution.by}: it {word}.")
