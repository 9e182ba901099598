"""The checks that a durable call meets before each send, against the registry as it is by then."""

from dataclasses import dataclass, replace

from ..api.calls import FailureCode
from ..catalog import Catalog
from ..catalog.resolution import NeedsSignIn
from ..errors import Problem
from ..identity import Keyring
from ..store import SealError, StoreError
from ..upstream.outcomes import Cause, Fault, unsent
from . import states
from .admission import Adapter
from .drafts import Drafts
from .execution import Prepared
from .extra_headers import open_headers, refused_header
from .ledger import Ledger
from .record import Record
from .twins import Twins


@dataclass(frozen=True, slots=True)
class Objection:
    """Why a call that was admitted may no longer be sent."""

    code: FailureCode
    message: str


class Readmission:
    def __init__(
        self, catalog: Catalog, drafts: Drafts, twins: Twins, ledger: Ledger, keyring: Keyring, adapter: Adapter
    ) -> None:
        self._catalog = catalog
        self._drafts = drafts
        self._twins = twins
        self._ledger = ledger
        self._sealer = ledger.contents.sealer
        self._keyring = keyring
        self._adapter = adapter

    async def readmit(self, call: Record) -> Prepared | Objection:
        """Raises a `Fault` if the call cannot be checked just now."""
        tool = await self._catalog.find_again(call.caller, call.server, call.own_name)
        if tool is None:
            return Objection("not_allowed", "the tool is no longer available to this user")
        effect = tool.effect if call.effect == "read" else call.effect
        key_place = str(tool.key) if tool.key and effect != "read" else None
        can_settle = key_place or tool.rule.verify
        destination = await self._keyring.destination(tool.entry, call.caller) if can_settle else None
        sent_to = call.sent_to if call.may_have_run else destination
        if call.may_have_run and (key_place, sent_to) != (call.key_place, destination):  # An unseen key.
            key_place = None
        repeatable = call.repeatable and tool.repeatable
        if call.may_have_run and not (repeatable or key_place) and (call.repeatable or call.key_place):
            return Objection("outcome_unknown", "it may have run already, and by its rules now it cannot be sent again")
        if tool.approval and (call.approval is None or call.approval.approver != tool.approval):
            return Objection("not_allowed", "the tool now needs an approval that this call does not have")
        try:
            if reason := refused_header(tool.entry, open_headers(call, self._sealer)):
                return Objection("not_allowed", reason)
        except SealError as error:
            raise unsent(Cause.SEALED, str(error)) from None
        has_verify = effect != "read" and tool.rule.verify is not None
        call = replace(call, effect=effect, repeatable=repeatable)
        return Prepared(replace(call, key_place=key_place, has_verify=has_verify, sent_to=sent_to), tool)

    async def admit_late(self, call: Record) -> Record:
        """What a provisional call becomes, now that its tool may be listed. Raises a `Fault` if it still cannot."""
        dialect = call.provisional.dialect if call.provisional else None
        dropped: list[str] = []
        try:
            tool = await self._catalog.find(call.caller, call.tool, call.server)
            given = await self._ledger.contents.open(call.arguments, call.id, call.caller.owner)
            arguments = await tool.checked(given, self._adapter(dialect, dropped) if dialect else None)
            checked = self._drafts.draft(call.caller, tool, call.id, arguments, open_headers(call, self._sealer))
        except NeedsSignIn as need:
            raise Fault(need.failed) from None
        except SealError as error:
            raise unsent(Cause.SEALED, str(error)) from None
        except Problem as problem:
            if problem.status >= 500:
                raise unsent(Cause.UNREACHABLE, problem.detail) from None
            return states.refused(call, problem.code, problem.detail, self._ledger.clock()) or call
        checked.conversation, checked.turn_id, checked.text_chars = call.conversation, call.turn_id, call.text_chars
        checked.can_ask_for_sign_in, checked.dropped_nulls = True, tuple(dropped) or None
        if dialect and not checked.repeatable:
            try:
                found = await self._twins.resolve(checked, call.turn_id, may_join=False)
            except Problem as problem:
                raise StoreError(problem.detail) from None
            assert isinstance(found, Record)
            return found
        return checked
