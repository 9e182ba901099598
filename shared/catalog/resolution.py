"""Which tool a name means. It must never come to mean another server's because its own is away."""

import heapq
from itertools import islice, takewhile

from ..errors import Problem
from ..pacing import paced
from ..registry import Entry
from ..text import one_line
from ..upstream import Failed
from .access import denial
from .names import has_prefix, prefix_of
from .tools import Server, Tool
from .view import View

_SUGGESTIONS = 3


class NeedsSignIn(Problem):
    """The name is that of a server whose tools cannot be listed until its user has signed in."""

    def __init__(self, entry: Entry, failed: Failed) -> None:
        super().__init__("unavailable", f"{entry.name} is unavailable: {failed.message}.")
        self.entry = entry
        self.failed = failed


async def resolve(view: View, name: str, holder: str | None, *, named_server: bool, bare: bool) -> Tool:
    """The tool that `name` means in this view; or raise a `Problem`.

    `holder` is the server that has been given this public name, whether or not it offers the tool just now.
    """
    is_spoken_for = any(server.entry.id == holder for server in view.servers)
    matches = [tool] if (tool := view.by_public_name(name)) else [] if is_spoken_for else view.by_own_name(name)
    if len(matches) > 1:
        names = [tool.name for tool in matches]
        raise Problem("ambiguous_tool", f"Several servers have {name}: use {' or '.join(names)}.", candidates=names)
    if matches:
        if rival := _silent_rival(view, matches[0], bare):
            raise _unavailable(rival)
        return matches[0]
    for server in view.servers:
        is_meant = named_server or server.entry.id == holder or has_prefix(name, server.entry, bare=bare)
        if is_meant and server.status == "unavailable":
            raise _unavailable(server)
    if view.registry_error:
        raise Problem("unavailable", f"The registry is unavailable: {view.registry_error}.")
    raise await _unknown(view, name)


def _silent_rival(view: View, tool: Tool, bare: bool) -> Server | None:
    """Per-user names are not stored. So while an earlier per-user server is down, a write's name may be its."""
    if tool.effect != "read" and tool.entry.may_vary:
        prefix = prefix_of(tool.entry, bare=bare)
        for server in takewhile(lambda server: server.entry.id != tool.entry.id, view.servers):
            is_down = server.status == "unavailable" and server.listing.checked_at
            if is_down and server.entry.may_vary and prefix_of(server.entry, bare=bare) == prefix:
                return server
    return None


def _unavailable(server: Server) -> Problem:
    if failed := server.listing.needs_sign_in:
        return NeedsSignIn(server.entry, failed)
    detail = f"{server.entry.name} is unavailable: {server.listing.error}."
    return Problem("unavailable", detail, retry_after=1) if server.listing.is_late else Problem("unavailable", detail)


async def _unknown(view: View, name: str) -> Problem:
    from rapidfuzz import fuzz, process

    scores: dict[str, float] = {}
    async for server in paced(view.servers, "near names"):
        tools = list(server.tools.values())
        spellings = list(server.tools) if "__" in name else [tool.own_name for tool in tools]
        ranked = process.extract(name[:100], spellings, scorer=fuzz.ratio, score_cutoff=60, limit=None)
        allowed = ((tools[index].name, score) for _, score, index in ranked if not denial(view.caller, tools[index]))
        scores.update(islice(allowed, _SUGGESTIONS))
    near = heapq.nlargest(_SUGGESTIONS, scores, key=scores.__getitem__)
    hint = f" Did you mean {' or '.join(near)}?" if near else ""
    if signed_out := [server.entry.name for server in view.servers if server.listing.sign_in]:
        hint += f" For the rest of their tools, the user has to sign in to {' and '.join(signed_out)}."
    return Problem("unknown_tool", f"There is no tool named {one_line(name, 100)}.{hint}", suggestions=near)
