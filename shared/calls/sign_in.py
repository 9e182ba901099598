"""A call that waits for its user to sign in. It is a state of the record; nothing runs or sleeps meanwhile."""

from dataclasses import replace

from ..catalog import Catalog
from ..identity.sign_ins import SignIns
from ..registry import Entry
from ..upstream import Cause, Failed, Fault, Outcome
from ..upstream.outcomes import SignIn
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
        """It goes by how things stand, so a sign-in that ends just before the wait begins is not missed."""
        entry = await self._entry(call)
        try:
            return entry is None or await self._sign_ins.is_answered(entry, call.caller)
        except Fault:
            return False

    async def _entry(self, call: Record) -> Entry | None:
        entry = (await self._catalog.snapshots.current()).registry.entries.get(call.server)
        return entry if entry and entry.user_auth == "oauth" else None
