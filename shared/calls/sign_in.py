"""A call that waits for its user to sign in. It is a state of the record; nothing runs or sleeps meanwhile."""

from contextlib import suppress
from dataclasses import replace
from urllib.parse import parse_qs

from ..auth import Caller
from ..catalog import Catalog
from ..identity.sign_ins import SignIns
from ..registry import Entry
from ..store import StoreError
from ..upstream import Cause, Failed, Fault, Outcome
from ..upstream.outcomes import SignIn
from . import states
from .ledger import Ledger
from .record import Record


class SignInWaits:
    def __init__(self, catalog: Catalog, sign_ins: SignIns) -> None:
        self._catalog = catalog
        self._sign_ins = sign_ins

    async def with_link(self, call: Record, outcome: Outcome) -> Outcome:
        """If the call is to wait, the outcome says where its user must go; or why there is nowhere."""
        if not (isinstance(outcome, Failed) and outcome.cause is Cause.SIGN_IN and call.may_wait_for_sign_in):
            return outcome
        if (entry := await self._entry(call)) is None:
            return replace(outcome, cause=Cause.NO_CLIENT)
        try:
            url = await self._sign_ins.start(entry, call.caller)
        except Fault as fault:
            return replace(fault.failed, ran=outcome.ran)
        return replace(outcome, sign_in=replace(outcome.sign_in or SignIn(), url=url))

    async def is_over(self, call: Record) -> bool:
        """Whether the call need no longer wait for a sign-in.

        It goes by how things stand, so a sign-in that ends just before the wait begins is not missed.
        """
        entry = await self._entry(call)
        try:
            return entry is None or await self._sign_ins.is_answered(entry, call.caller)
        except Fault:
            return False

    async def _entry(self, call: Record) -> Entry | None:
        entry = (await self._catalog.snapshots.current()).registry.entries.get(call.server)
        return entry if entry and entry.user_auth == "oauth" else None


async def after_sign_in(ledger: Ledger, caller: Caller) -> None:
    """Set the caller's calls going at once. If this fails, the sweep or a reader does it."""
    with suppress(StoreError):
        for stored in await ledger.asking(caller):
            await ledger.recover(stored)


async def after_failed_sign_in(ledger: Ledger, caller: Caller, callback_url: str) -> None:
    """A link works once. The calls that showed this one fail if their user said no, and otherwise get another."""
    said = parse_qs(callback_url.partition("?")[2])

    def transition(call: Record) -> Record | None:
        if not call.question or parse_qs((call.question.url or "").partition("?")[2]).get("state") != said.get("state"):
            return None
        if said.get("error") == ["access_denied"]:
            return states.refused(call, "sign_in_required", "the user did not agree to sign in", ledger.clock())
        return states.resumed(call, ledger.clock(), ledger.lease)

    with suppress(StoreError):
        for stored in await ledger.asking(caller):
            await ledger.change(stored, transition)
