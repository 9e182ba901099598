"""The source is the gateway's own shared/client. A source distribution has no such neighbour, and carries a copy."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SharedSource(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        source = root / "tool_gateway_client" if (root / "PKG-INFO").exists() else root.parent / "shared/client"
        build_data["force_include"][str(source)] = "tool_gateway_client"
