"""The servers that one caller may see, and what that caller is told of them."""

from dataclasses import dataclass, replace

from ..api.discovery import Omitted, ServerStatus, Unavailable
from ..auth import Caller
from ..registry import Rejected
from .access import denial, rule_denial
from .tools import Server, Tool, rule_for


@dataclass(frozen=True, slots=True)
class View:
    caller: Caller
    servers: list[Server]
    rejected: list[Rejected]
    registry_error: str | None = None
    """Why there are no servers at all."""
    is_for_model: bool = False

    def for_model(self) -> "View":
        return replace(self, is_for_model=True)

    def offers(self, tool: Tool) -> bool:
        return not denial(self.caller, tool) and (not self.is_for_model or tool.is_for_model)

    def instructions(self) -> dict[str, str]:
        return {server.entry.id: server.instructions for server in self.servers if server.instructions}

    def tools(self) -> list[Tool]:
        return [tool for server in self.servers for tool in server.tools.values() if self.offers(tool)]

    def by_public_name(self, name: str) -> Tool | None:
        found = (server.tools.get(name) for server in self.servers)
        return next((tool for tool in found if tool and not denial(self.caller, tool)), None)

    def by_own_name(self, name: str) -> list[Tool]:
        found = (server.by_own_name.get(name) for server in self.servers)
        return [tool for tool in found if tool and not denial(self.caller, tool)]

    def unavailable(self) -> list[Unavailable]:
        failing = [_unavailable(server) for server in self.servers if server.listing.error]
        return [*failing, *(Unavailable(each.id, each.reason, "invalid") for each in self.rejected)]

    def omitted(self) -> list[Omitted]:
        return [
            Omitted(f"{server.entry.id}__{each.tool}", each.reason)
            for server in self.servers
            for each in server.listing.omitted
            if not rule_denial(self.caller, rule_for(server.entry, each.tool))
        ]

    def statuses(self) -> list[ServerStatus]:
        def status(server: Server) -> ServerStatus:
            usable = sum(not denial(self.caller, tool) for tool in server.tools.values())
            return ServerStatus(server.entry.id, server.entry.name, server.status, usable, server.listing.error)

        invalid = [ServerStatus(each.id, each.name, "invalid", 0, each.reason) for each in self.rejected]
        return [*map(status, self.servers), *invalid]


def _unavailable(server: Server) -> Unavailable:
    reason = server.listing.error or ""
    if need := server.listing.sign_in:
        return Unavailable(server.entry.id, reason, "sign_in_required", need.scope, need.claims)
    return Unavailable(server.entry.id, reason, "unavailable")
