"""How each entry of the registry is doing."""

import asyncio
from contextlib import suppress
from typing import Any

from ..api.admin import RegistryList, RegistryRow
from ..calls.model.record import timestamp
from ..catalog.rule_faults import faults_in_entry, faults_in_server
from ..catalog.snapshot import Index
from ..gateway import Gateway
from ..pacing import paced
from ..registry import Entry, Registry, RegistryError, Rejected, check_entries
from ..registry.editor import etag_of
from ..registry.entries import by_id
from ..registry.masking import masked
from ..store import StoreError
from .advice import CORRECT_THE_ENTRY, CORRECT_THE_RULE, fix_for, listing_faults
from .relaying import relay_advice

_PINS_SECONDS = 2
_AWAIT_A_REFRESH = "Wait for the next refresh, or run `tool-gateway registry refresh`."


async def list_servers(gateway: Gateway, *, lenient: bool) -> RegistryList:
    """Read the registry, and give each entry with its health.

    Unless `lenient`, it has one row an id and fails with its source, since `registry apply` plans from it.
    """
    source, index, source_error = gateway.snapshots.source, await gateway.lookout.look(), None
    try:
        documents = await source.read()
    except RegistryError as error:
        if not lenient:
            raise
        documents, source_error = index.documents, str(error)
    rows = await server_rows(gateway, index, documents, with_duplicates=lenient)
    return RegistryList(source.name, gateway.settings.environment, gateway.editor.why_read_only, rows, source_error)


async def server_rows(
    gateway: Gateway, index: Index, documents: list[Any], *, with_duplicates: bool
) -> list[RegistryRow]:
    """A row for each entry, with its status, fix and warnings.

    `documents` may be newer than the index, which has each server's health.
    """
    environment = gateway.settings.environment
    registry = index.registry if documents == index.documents else check_entries(documents, environment)
    in_use, held = by_id(documents, environment), await _held_counts(gateway, index)
    rows, outages = [], await gateway.health.outages()
    async for name, document in paced(in_use.items(), "servers"):
        status, tool_count, error = index.condition(name)
        if name not in index.registry.entries and name not in registry.entries:
            status, error = "invalid", next((each.reason for each in registry.rejected if each.id == name), error)
        fix = CORRECT_THE_ENTRY if status == "invalid" else _AWAIT_A_REFRESH if error else None
        entry, server, since = registry.entries.get(name), index.servers.get(name), None
        served = index.registry.entries.get(name)
        if served and served.enabled and (outage := outages.of(served, server.listing if server else None)):
            status, error, since = "unavailable", outage.error, timestamp(outage.since)
            fix = fix_for(outage.cause, outage.error)
        warnings = _warnings(index, registry, entry) if entry and entry.enabled else []
        if entry and entry.enabled and (faults := _rule_faults(index, entry)):
            if error:
                warnings += faults
            else:
                error, fix = "; ".join(faults), CORRECT_THE_RULE
        health = (status, tool_count, error, fix, warnings, held.get(name, 0), since)
        rows.append(RegistryRow(name, etag_of(document), masked(document), *health))
    if with_duplicates:
        shown = in_use.keys() - registry.entries.keys()  # Of each of these, the first that was rejected has its row.
        for rejected in registry.rejected:
            if rejected.id in shown:
                shown.remove(rejected.id)
            else:
                rows.append(_left_out(rejected))
    return rows


def _left_out(rejected: Rejected) -> RegistryRow:
    document = rejected.document if isinstance(rejected.document, dict) else {}
    return RegistryRow(
        rejected.id, etag_of(document), masked(document), "invalid", 0, rejected.reason, CORRECT_THE_ENTRY, [], 0, None
    )


def _rule_faults(index: Index, entry: Entry) -> list[str]:
    server = index.servers.get(entry.id)
    return list(faults_in_server(server) if server and not server.listing.error else faults_in_entry(entry))


def _warnings(index: Index, registry: Registry, entry: Entry) -> list[str]:
    found = registry.remarks_on(entry)
    server = index.servers.get(entry.id)
    if server and not server.listing.error:
        found += listing_faults(server)
    return found + [each.removeprefix("warning: ") for each in relay_advice(entry, ())]


async def _held_counts(gateway: Gateway, index: Index) -> dict[str, int]:
    """A server that is listed for each user is not in the snapshot, so its pins are read, if the store answers."""
    counts = {name: len(server.listing.held) for name, server in index.servers.items()}
    with suppress(StoreError, TimeoutError):
        async with asyncio.timeout(_PINS_SECONDS):
            for entry in index.registry.entries.values():
                if entry.pinned and entry.enabled and entry.id not in counts:
                    counts[entry.id] = len(await gateway.pins.held(entry.id))
    return counts
