"""Erasing a user: their content, variables and tokens, in every workspace. What keeps a write from repeating stays."""

from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import Any

from ..api.admin import Erasure
from ..auth import Caller
from ..calls.ledger.index import Filing
from ..calls.ledger.listing import after
from ..calls.model.events import Erased
from ..gateway import Gateway
from ..store import Damaged, Documents, Stored
from ..store.contents import VALUES, user_label
from ..store.erasures import erasing


async def erase_user(gateway: Gateway, email: str, workspace: str | None) -> Erasure:
    """Erase a user's content, variables and tokens. If the store fails halfway, run it again: that is safe.

    A call's record stays until its retention ends, with no content, so that its key and its twins are still known.
    """
    async with erasing(gateway.store, email, gateway.ledger.clock):
        return await _erase_items(gateway, email, workspace)


async def _erase_items(gateway: Gateway, email: str, workspace: str | None) -> Erasure:
    ledger, store, label = gateway.ledger, gateway.store, user_label(email)["user"]

    async def ids_of(kind: str) -> list[str]:
        """The oldest is first, so that a script is cancelled before the end of one of its calls can wake it."""
        found = gateway.lists.kept(kind, Filing(email, None, 0), in_any_workspace=True)
        return [position.partition("-")[2] async for position in after(None, found)][::-1]

    async def owned(
        documents: Documents[Any], owner_of: Callable[[Any], str]
    ) -> AsyncIterator[tuple[str, Stored[Any]]]:
        """The user's documents of one kind. One that is damaged is emptied."""
        for name in await ids_of(documents.folder):
            try:
                stored = await documents.read(name)
            except Damaged:
                async for item in store.scan(documents.folder + name):
                    await store.put(item.key, b"", item.etag, item.labels)
                continue
            if stored and user_label(owner_of(stored.value))["user"] == label:
                yield name, stored

    await gateway.surveys.keep_up(at_once=True)
    turns = calls = cancelled = results = 0
    async for name, stored in owned(gateway.turns.documents, lambda turn: turn.owner):
        await gateway.turns.cancel_pending(stored)
        await gateway.turns.documents.change(name, lambda turn: turn and replace(turn, is_erased=True), stored)
        turns += 1
    entries = (await gateway.catalog.current()).registry.entries.values()
    workspaces = {None, workspace, *(each for entry in entries for each in entry.workspaces or ())}
    async for _, stored in owned(ledger.documents, lambda call: call.caller.owner):
        cancelled += stored.value.is_open
        await ledger.change(await ledger.cancel(stored), Erased())
        workspaces.add(stored.value.caller.workspace)
        calls += 1
    async for name, _ in owned(gateway.handles.documents, lambda kept: kept.owner):
        await store.delete(gateway.handles.documents.folder + name)
        results += 1
    for call_id in await ids_of(VALUES):
        async for item in store.scan(VALUES + call_id):
            await store.delete(item.key)
    variables = await gateway.variables.erase([Caller(email=email, workspace=each) for each in workspaces])
    grants = await gateway.keyring.grants.erase(email)
    await gateway.quotas.users.erase(email)
    gateway.keyring.user_tokens.forget(Caller(email=email))
    return Erasure(cancelled, calls, turns, results, variables, grants)
