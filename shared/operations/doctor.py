"""Trying each thing that the gateway depends on, from the gateway's own network, and naming the fix for each fault."""

import asyncio
import secrets
from contextlib import suppress
from dataclasses import dataclass, replace

from ..api.admin import Check, Probe
from ..auth import Caller
from ..auth.entra import EntraTokens
from ..calls.model.record import timestamp
from ..catalog import Server, names
from ..catalog.health import Outages
from ..catalog.listing import Listing, list_server
from ..catalog.refresh import TIMER_TIMEOUT_SECONDS, timer_timeout
from ..catalog.rule_faults import faults_in_entry, faults_in_server, unsettled_writes
from ..catalog.snapshot import is_shared
from ..catalog.tools import build_server
from ..errors import Problem
from ..gateway import Gateway
from ..pacing import paced
from ..registry import Entry, RegistryError, check_entries, slug
from ..registry.entries import among, value_of
from ..store import ANY, Refused, StoreError
from ..upstream import Cause, Fault
from .advice import CORRECT_THE_ENTRY, CORRECT_THE_RULE, fix_for, listing_faults
from .damage import check_documents
from .explain import identity_of
from .relaying import relay_advice
from .webhook import check_webhook

_NEEDING_A_USER = (Cause.MISSING_USER_VARIABLE, Cause.MISSING_VARIABLE, Cause.SIGN_IN)


async def probe(gateway: Gateway, entry: Entry, caller: Caller) -> Probe:
    """List an entry's tools and check its rules, without saving it. A per-user server is tried as the caller."""
    documents = (await gateway.catalog.current()).documents
    others = [each for each in documents if slug(str(value_of(each, "Name"))) != entry.id]
    server = await _try_listing(gateway, among(entry, others), caller)
    if isinstance(server, Unlisted):
        return Probe(False, server.error, server.fix, [], [])
    tools = [
        {"name": each.name, "effect": each.effect, "effect_source": each.effect_source}
        for each in server.tools.values()
    ]
    error = "; ".join(faults_in_server(server)) or None
    return Probe(
        not error, error, error and CORRECT_THE_RULE, tools, [*listing_faults(server), *_advice(gateway, server)]
    )


@dataclass(frozen=True, slots=True)
class Unlisted:
    error: str
    fix: str
    cause: str | None = None


async def _try_listing(gateway: Gateway, entry: Entry, caller: Caller) -> Server | Unlisted:
    settings = gateway.settings
    shared = is_shared(entry, settings)
    seconds = timer_timeout(settings.refresh_seconds) if shared else TIMER_TIMEOUT_SECONDS
    try:
        credentials = await gateway.keyring.credentials(entry, None if shared else caller)
        listing = await list_server(gateway.upstreams, entry, credentials, Listing(), seconds)
    except StoreError as error:
        return Unlisted(str(error), "Mend the store, which holds this server's variables.")
    except Fault as fault:
        listing = Listing().failed(fault.failed.message, fault.failed.cause)
    if listing.error:
        return Unlisted(listing.error, fix_for(listing.cause, listing.error), listing.cause)
    public = names.assign({}, [(entry, tool["name"]) for tool in listing.tools], bare=settings.bare_names)
    return build_server(entry, listing, public, settings, None)


def _advice(gateway: Gateway, server: Server) -> list[str]:
    writes = ", ".join(unsettled_writes(server))
    need_a_person = f"these writes have neither IdempotencyKey nor Verify, so a lost answer needs a person: {writes}"
    relaying = relay_advice(server.entry, gateway.upstreams.of(server.entry).connection.capabilities)
    return [*([need_a_person] if writes else []), *relaying]


async def diagnose(gateway: Gateway, caller: Caller) -> list[Check]:
    """Run all of the doctor's checks. A server that is listed for each user is tried as the caller."""
    settings = gateway.settings
    checks = [Check("settings", True, f"valid; environment {settings.environment}, GATEWAY_AUTH={settings.auth}")]
    checks += [*await _store(gateway), *await _signing_keys(gateway)]
    checks += await check_webhook(gateway)
    source = gateway.snapshots.source
    try:
        registry = check_entries(await source.read(), settings.environment)
    except RegistryError as error:
        return [
            *checks,
            Check("registry", False, str(error), f"Mend {source.name}. Until then the last good registry is used."),
        ]
    checks.append(Check("registry", True, f"{len(registry.entries)} servers in {source.name}"))
    checks += [Check(f"entry {each.name}", False, each.reason, CORRECT_THE_ENTRY) for each in registry.rejected]
    checks += [Check("entry", False, warning, "Add `roles` to the entry.") for warning in registry.warnings]
    checks += [Check("entry", True, notice) for notice in registry.notices]
    enabled = [entry for entry in registry.entries.values() if entry.enabled]
    await gateway.lookout.look()  # So that callers are told of a server what the doctor is about to find.
    outages = await gateway.health.outages()
    async with asyncio.TaskGroup() as group:
        servers = [
            group.create_task(_server(gateway, entry, caller, outages)) async for entry in paced(enabled, "doctor")
        ]
    return [*checks, *(each.result() for each in servers)]


async def _store(gateway: Gateway) -> list[Check]:
    key = f"doctor/{secrets.token_hex(8)}"
    try:
        await gateway.store.put(key, b"", ANY)
        await gateway.store.delete(key)  # An immutability policy allows the write, and forbids this.
        items = await check_documents(gateway)
    except Refused as refusal:
        return [Check("store", False, str(refusal), refusal.fix)]
    except StoreError as error:
        fix = "Check AzureWebJobsStorage and the identity's roles; locally, start Azurite or check GATEWAY_STATE_DIR."
        return [Check("store", False, str(error), fix)]
    where = "Blob Storage" if gateway.settings.has_blob_storage else "the state folder"
    return [Check("store", True, f"{where} can be written"), items]


async def _signing_keys(gateway: Gateway) -> list[Check]:
    if not isinstance(gateway.authenticator, EntraTokens):
        return []
    try:
        await gateway.authenticator.keys.get("")
    except Problem as problem:
        return [Check("callers' tokens", False, problem.detail, "Check GATEWAY_AUTHORITY and GATEWAY_TENANT_ID.")]
    return [Check("callers' tokens", True, "the tenant's signing keys are at hand")]


async def _server(gateway: Gateway, entry: Entry, caller: Caller, outages: Outages) -> Check:
    server = await _try_listing(gateway, entry, caller)
    check = await _listing(gateway, entry, caller, server)
    outage = outages.of(entry, server.listing if isinstance(server, Server) else None)
    if outage and (check.ok or isinstance(server, Server)):  # A listing that fails now is the later news.
        detail = f"unavailable since {timestamp(outage.since)}: {outage.error}; {check.detail}"
        check = Check(check.name, False, detail, fix_for(outage.cause))
    found = [check.detail]
    found += [warning for warning in relay_advice(entry, ()) if warning not in check.detail]  # If it was not listed.
    with suppress(StoreError):  # The store has a check of its own.
        for each in await gateway.quotas.balances(entry, caller.owner):
            whose = f" for {caller.email}" if each.field == "UserCallQuota" else ""
            found.append(f"{each.field} {each.quota}: {each.remaining} left{whose}")
    return replace(check, detail="; ".join(found))


async def _listing(gateway: Gateway, entry: Entry, caller: Caller, server: Server | Unlisted) -> Check:
    name = f"server {entry.id}"
    if isinstance(server, Unlisted):
        if server.cause in _NEEDING_A_USER and (faults := list(faults_in_entry(entry))):
            return Check(name, False, "; ".join(faults), CORRECT_THE_RULE)
        if server.cause == Cause.MISSING_USER_VARIABLE:
            return Check(name, True, f"not tried: it needs each user's own key, and {caller.email} has none")
        if server.cause == Cause.SIGN_IN:
            return await _signed_out(gateway, entry, caller, server)
        if server.cause == Cause.MISSING_VARIABLE and entry.workspaces and caller.workspace not in entry.workspaces:
            return Check(name, True, f"not tried from outside its workspaces: {server.error}")
        return Check(name, False, f"unavailable: {server.error}", server.fix)
    served = (await gateway.catalog.current()).servers.get(entry.id)
    if served and served.listing.cause == Cause.OVERSIZED and served.listing.error:
        return Check(name, False, served.listing.error, fix_for(Cause.OVERSIZED))
    found, fix = (
        [f"{len(server.tools)} tool{'s' * (len(server.tools) != 1)}", *filter(None, [identity_of(entry)])],
        None,
    )
    if faults := [*listing_faults(server), *faults_in_server(server)]:
        found, fix = faults, "Correct the tool on its server, or the rule in the entry's Tools."
    elif entry.pinned and (held := await _held(gateway, entry)):
        found, fix = [f"held for review: {', '.join(held)}"], "Review the changes with `tool-gateway pins`."
    return Check(name, fix is None, "; ".join([*found, *_advice(gateway, server)]), fix)


async def _signed_out(gateway: Gateway, entry: Entry, caller: Caller, failure: Unlisted) -> Check:
    """As much as can be tried with no user's token."""
    name = f"server {entry.id}"
    try:
        if entry.user_auth == "oauth":
            issuer = await gateway.sign_ins.issuer_of(entry, caller)
            detail = f"not tried: users sign in at {issuer}, and {caller.email} has not"
            only_by_command = "; with no GATEWAY_OAUTH_REDIRECT_URI, only `tool-gateway connect` can"
            return Check(name, True, detail + ("" if gateway.settings.oauth_redirect_uri else only_by_command))
        if caller.token:
            return Check(name, False, failure.error, failure.fix)
        await gateway.keyring.on_behalf.assertion.get()
    except Fault as fault:
        fix = fix_for(fault.failed.cause)
        if fault.failed.cause is Cause.NO_TOKEN and entry.user_auth == "oauth":
            fix = "Check that the server is up, and compare its entry and metadata with docs/identity.md."
        return Check(name, False, fault.failed.message, fix)
    except StoreError as error:
        return Check(name, False, str(error), "Mend the store.")
    return Check(name, True, "not tried: it needs a user's own token; the gateway's identity can ask for an exchange")


async def _held(gateway: Gateway, entry: Entry) -> list[str]:
    with suppress(StoreError):  # The store has a check of its own.
        return [each.tool for each in await gateway.pins.held(entry.id)]
    return []
