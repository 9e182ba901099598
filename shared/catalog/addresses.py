"""Public URIs of resources, and public names of prompts.

A link in a tool's result need not be in any list, so no table can route a read. Each URI and name therefore carries
its server, and is worked out from the registry alone.
"""

import re
from collections.abc import Iterable
from typing import Any

from .. import jsontext
from ..auth import Caller
from ..jsontext import Object
from ..pacing import paced
from ..registry import Entry
from .access import server_denial

_APP = "ui://"
_WRAPPED = re.compile(r"(?:gateway://|(ui://)gateway/)([a-z0-9_]+)/(.+)", re.DOTALL)


class Addresses:
    """Of servers that want the same prefix, or none, the first in the registry gets it, whoever is asking."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        relaying = [entry for entry in entries if entry.mcp_relay]
        self._resources = {entry.id: entry for entry in relaying if "resources" in entry.mcp_relay}
        self._bare = next((entry for entry in self._resources.values() if entry.prefix == ""), None)
        self._prompts: dict[str, Entry] = {}
        self._prefixes: dict[str, str] = {}
        for entry in relaying:
            if "prompts" in entry.mcp_relay:
                choices = (entry.prefix, entry.id, f"{entry.id}_{jsontext.digest(entry.id)[:16]}")
                prefix = next(each for each in choices if each is not None and each not in self._prompts)
                self._prompts[prefix], self._prefixes[entry.id] = entry, prefix

    def with_resources(self, caller: Caller) -> list[Entry]:
        return [entry for entry in self._resources.values() if not server_denial(caller, entry)]

    def with_prompts(self, caller: Caller) -> list[Entry]:
        return [entry for entry in self._prompts.values() if not server_denial(caller, entry)]

    def public_uri(self, server: str, uri: str) -> str:
        """Also for a template, whose braces are kept. It is unchanged if the server's resources are not relayed."""
        if server not in self._resources or (self._resources[server] is self._bare and not _WRAPPED.match(uri)):
            return uri
        if uri.startswith(_APP):  # A host knows an MCP App's page by its scheme.
            return f"{_APP}gateway/{server}/{uri.removeprefix(_APP)}"
        return f"gateway://{server}/{uri}"

    def find_resource(self, caller: Caller, uri: str) -> tuple[Entry, str] | None:
        """The server, and its own URI. None for a hidden server, as for a missing one."""
        entry = self._bare
        if match := _WRAPPED.match(uri):
            entry, uri = self._resources.get(match[2]), (match[1] or "") + match[3]
        return (entry, uri) if entry and not server_denial(caller, entry) else None

    def public_name(self, server: str, name: str) -> str:
        return f"{prefix}__{name}" if (prefix := self._prefixes[server]) else name

    def find_prompt(self, caller: Caller, name: str) -> tuple[Entry, str] | None:
        """The caller's server with the longest prefix that fits, and its own name for the prompt."""
        fitting = [
            prefix
            for prefix, entry in self._prompts.items()
            if (not prefix or name.startswith(f"{prefix}__")) and not server_denial(caller, entry)
        ]
        if not fitting:
            return None
        prefix = max(fitting, key=len)
        return self._prompts[prefix], name.removeprefix(f"{prefix}__") if prefix else name

    def public_block(self, server: str, block: Any) -> Any:
        """A block of content, with the URI of a link or of an embedded resource made public."""
        match block:
            case {"type": "resource_link", "uri": str(uri)}:
                return {**block, "uri": self.public_uri(server, uri)}
            case {"type": "resource", "resource": {"uri": str(uri)} as held}:
                return {**block, "resource": {**held, "uri": self.public_uri(server, uri)}}
        return block

    async def public_result(self, server: str, result: Object) -> Object:
        """A tool's result with public URIs. It is the same object if none of them changes."""
        content = result.get("content")
        if server not in self._resources or not isinstance(content, list | dict):
            return result
        blocks = content if isinstance(content, list) else [content]
        public = [self.public_block(server, block) async for block in paced(blocks, "wording")]
        return result if public == blocks else result | {"content": public}

    def public_definition(self, server: str, definition: Object) -> Object:
        """A tool's definition, with the public URI of its MCP App's page."""
        if server in self._resources:
            match definition:
                case {"_meta": {"ui": {"resourceUri": str(uri)} as app} as meta}:
                    return definition | {"_meta": {**meta, "ui": {**app, "resourceUri": self.public_uri(server, uri)}}}
        return definition
