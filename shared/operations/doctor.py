"""Trying each thing that the gateway depends on, from the gateway's own network, and naming the fix for each fault."""

import asyncio
import re
import secrets
from contextlib import suppress

from ..api.admin import Check, Probe
from ..auth import Caller
from ..auth.entra import EntraTokens
from ..catalog import names
from ..catalog.listing import Listing, list_server
from ..catalog.refresh import TIMER_PATIENCE
from ..catalog.snapshot import is_shared
from ..catalog.tools import build_server, unmatched_rules
from ..errors import Problem
from ..gateway import Gateway
from ..registry import Entry, RegistryError, check_entries
from ..registry.variables import MissingVariable
from ..store import StoreError
from ..upstream import sender_for

_FIXES = {
    "Blob Storage failed|state folder failed": "Mend the store, which holds this server's variables.",
    "variable": "Give the variable a value, or take it out of the entry.",
    "is blocked": "Use an HTTPS address that is public, or name the host in MCP_ALLOWED_HOSTS or MCP_PRIVATE_HOSTS.",
    "needs a Scope": "Set Scope in the entry, or MCP_DEFAULT_SCOPE.",
    "no token could": "Check Scope, and that the gateway's identity (locally, `az login`) can get a token for it.",
    "HTTP 40[13]": "Check AuthEnabled, Scope and Headers, and that the server grants the gateway's identity a role.",
    "sign-in page": "Have the server take bearer tokens in place of a person's sign-in, and set AuthEnabled.",
    "no MCP endpoint|HTTP 40[45]": "Correct the path in Url. Streamable HTTP servers usually answer at /mcp.",
    "redirected": "Set Url to the address that the server redirects to.",
    "TLS": "Give the server a certificate from a trusted authority, for the name in Url.",
    "cannot connect|no answer": "Start the server, or correct the host and port in Url; check DNS and firewalls.",
    "": "Look at the server's own log.",
}


async def probe(gateway: Gateway, entry: Entry, caller: Caller) -> Probe:
    """A per-user server is tried as the caller."""
    settings = gateway.settings
    try:
        if is_shared(entry, settings):
            sender = sender_for(entry, None, settings.variables, {}, {})
        else:
            sender = await gateway.catalog.sender(entry, caller, {})
        listing = await list_server(gateway.upstreams, entry, sender, Listing(), TIMER_PATIENCE)
    except (MissingVariable, StoreError) as error:
        listing = Listing(error=str(error))
    if listing.error:
        fix = next(fix for pattern, fix in _FIXES.items() if re.search(pattern, listing.error))
        return Probe(False, listing.error, fix, [], [])
    public = names.assign({}, [(entry, tool["name"]) for tool in listing.tools], bare=settings.bare_names)
    tools = build_server(entry, listing, public, settings, None).tools.values()
    warnings = [f"the tool {each.tool} is left out: {each.reason}" for each in listing.omitted]
    warnings += [f"the rule {rule!r} matches no tool" for rule in unmatched_rules(entry, listing)]
    return Probe(
        True,
        None,
        None,
        [{"name": each.name, "effect": each.effect, "effect_source": each.effect_source} for each in tools],
        warnings,
    )


async def diagnose(gateway: Gateway, caller: Caller) -> list[Check]:
    settings = gateway.settings
    checks = [Check("settings", True, f"valid; environment {settings.environment}, GATEWAY_AUTH={settings.auth}")]
    checks += [await _store(gateway), *await _signing_keys(gateway)]
    source = gateway.snapshots.source
    try:
        registry = check_entries(await source.read(), settings.environment)
    except RegistryError as error:
        return [
            *checks,
            Check("registry", False, str(error), f"Mend {source.name}. Until then the last good registry is used."),
        ]
    checks.append(Check("registry", True, f"{len(registry.entries)} servers in {source.name}"))
    checks += [Check(f"entry {each.name}", False, each.reason, "Correct the entry.") for each in registry.rejected]
    checks += [Check("entry", False, warning, "Add `roles` to the entry.") for warning in registry.warnings]
    enabled = [entry for entry in registry.entries.values() if entry.enabled]
    return [*checks, *await asyncio.gather(*(_server(gateway, entry, caller) for entry in enabled))]


async def _store(gateway: Gateway) -> Check:
    key = f"doctor/{secrets.token_hex(8)}"
    try:
        await gateway.store.delete(key, await gateway.store.put(key, b"", None))
    except StoreError as error:
        fix = "Check AzureWebJobsStorage and the identity's roles; locally, start Azurite or check GATEWAY_STATE_DIR."
        return Check("store", False, str(error), fix)
    return Check(
        "store",
        True,
        "Blob Storage can be written" if gateway.settings.has_blob_storage else "the state folder can be written",
    )


async def _signing_keys(gateway: Gateway) -> list[Check]:
    if not isinstance(gateway.authenticator, EntraTokens):
        return []
    try:
        await gateway.authenticator.keys.get("")
    except Problem as problem:
        return [Check("callers' tokens", False, problem.detail, "Check GATEWAY_AUTHORITY and GATEWAY_TENANT_ID.")]
    return [Check("callers' tokens", True, "the tenant's signing keys are at hand")]


async def _server(gateway: Gateway, entry: Entry, caller: Caller) -> Check:
    name = f"server {entry.id}"
    found = await probe(gateway, entry, caller)
    if found.error and re.match(r"the variable user\.", found.error):
        return Check(name, True, f"not tried: it needs each user's own key, and {caller.email} has none")
    if (
        found.error
        and found.error.startswith("the variable")
        and entry.workspaces
        and caller.workspace not in entry.workspaces
    ):
        return Check(name, True, f"not tried from outside its workspaces: {found.error}")
    if found.warnings:
        return Check(
            name, False, "; ".join(found.warnings), "Correct the tool on its server, or the rule in the entry's Tools."
        )
    if entry.pinned and found.ok and (held := await _held(gateway, entry)):
        return Check(name, False, f"held for review: {', '.join(held)}", "Review the changes with `tool-gateway pins`.")
    return Check(name, found.ok, found.error or f"{len(found.tools)} tools", found.fix)


async def _held(gateway: Gateway, entry: Entry) -> list[str]:
    with suppress(StoreError):  # The store has a check of its own.
        return [each.tool for each in await gateway.pins.held(entry.id)]
    return []
