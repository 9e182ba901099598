"""The user's calendar."""

from datetime import UTC, datetime, timedelta
from typing import Any

from mcp.server.mcpserver import Context, MCPServer
from mcp_types import ToolAnnotations

from .sample import MEETINGS, NOTICE, user_of

server = MCPServer("O365", log_level="WARNING")
_READ = ToolAnnotations(read_only_hint=True)


@server.tool(annotations=_READ)
def list_calendar_events(context: Context, days: int = 7) -> dict[str, Any]:
    """The user's meetings in the coming days."""
    return {"events": _events(user_of(context), days), "notice": NOTICE}


@server.tool(annotations=_READ)
def find_external_meetings(context: Context, days: int = 7) -> dict[str, Any]:
    """The user's coming meetings with customers, or anyone else from outside the company."""
    return {"events": [event for event in _events(user_of(context), days) if event["external"]], "notice": NOTICE}


def _events(user: str, days: int) -> list[dict[str, Any]]:
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    return [
        {
            "subject": meeting.subject,
            "start": (today + timedelta(days=meeting.in_days, hours=meeting.hour)).isoformat(),
            "attendees": meeting.attendees,
            "external": [address for address in meeting.attendees if not address.endswith("@example.com")],
        }
        for meeting in MEETINGS
        if user.lower() in meeting.attendees and meeting.in_days <= days
    ]
