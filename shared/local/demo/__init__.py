"""Four MCP servers after those that SalesCoach uses, on the official SDK, with sample data.

Importing this does not load the SDK: `serve --demo` runs the servers in a process of their own.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

from ...errors import SettingsError
from ...registry.file import RegistryError, read_file

PORT = 7101
URL = f"http://127.0.0.1:{PORT}"
GATEWAY_URL = "http://127.0.0.1:7071"
USER = {"GATEWAY_DEV_USER": "account.executive@example.com", "GATEWAY_DEV_ROLES": "Admin,Sales,Gateway.Admin"}

_SERVERS = (
    ("SFDC", "sfdc", "Admin,Sales"),
    ("HR", "hr", "Admin,HR,Manager"),
    ("O365", "o365", "*"),
    ("Win/Loss Prediction", "winloss", "Admin,Sales,Manager"),
)
_RULES = {
    "sfdc": {
        "create_task": {
            "Verify": {
                "Tool": "list_tasks",
                "Arguments": {"account": "args.account"},
                "Found": "size(result.tasks.filter(t, t.subject == args.subject))"
                " > size(before.tasks.filter(t, t.subject == args.subject))",
                "AfterSeconds": 5,
            },
            "Undo": {"Tool": "delete_task", "Arguments": {"id": "result.id"}},
        },
        "send_quote": {"IdempotencyKey": {"Argument": "request_id"}},
        "apply_discount": {
            "Guards": [
                {"When": "args.percent > 50", "Deny": "Discounts stop at 50%."},
                {"When": "args.percent > 20", "Approval": "user.manager", "Reason": "The discount is over 20%."},
            ],
            "Preview": {"Tool": "get_opportunity", "Arguments": {"id": "args.id"}, "Unchanged": "result.amount"},
        },
        "update_opportunity": {
            "Approval": "user",
            "Preview": {"Tool": "get_opportunity", "Arguments": {"id": "args.id"}, "Unchanged": "result.close_date"},
            "Undo": {
                "Tool": "update_opportunity",
                "Arguments": {"id": "args.id", "close_date": "before.close_date"},
                "OnlyIf": "current.close_date == args.close_date",
            },
        },
    },
    "hr": {"get_employee": {"Redact": {"Fields": ["salary"], "Unless": "'hr' in user.roles"}}},
}


def entries(url: str = URL) -> list[dict[str, object]]:
    """The same as a checkout's mcpservers.json, for an installed gateway that has none."""
    return [
        {"Name": name, "Url": f"{url}/{path}/mcp", "roles": roles, "AuthEnabled": False}
        | ({"Tools": _RULES[path]} if path in _RULES else {})
        | ({"SignedIdentity": True} if path == "hr" else {})
        for name, path, roles in _SERVERS
    ]


def registry_at(url: str, file: Path) -> str | None:
    """Inline JSON to use in place of the file, if there is no file or the demo could not get its usual port."""
    if not file.exists():
        return json.dumps(entries(url))
    if url == URL:
        return None
    try:
        return json.dumps(read_file(file)).replace(URL, url)
    except RegistryError:
        return None  # The gateway reads it next, and says what is wrong.


@contextmanager
def in_background(gateway_url: Future[str] | None = None, state_dir: Path | None = None) -> Iterator[str]:
    """Yields their address. They exit when their standard input closes, so they cannot outlive this process.

    The gateway starts after them, perhaps on any free port, so its address follows on that input once it is known.
    With no `state_dir`, their writes end with them.
    """
    package = Path(__file__).parents[2]
    command = [sys.executable, "-m", f"{__name__}.servers", *([str(state_dir.absolute())] if state_dir else [])]
    with subprocess.Popen(
        command,
        cwd=package.parent,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        # Ctrl+C must not reach them while the gateway finishes its calls: this for POSIX, and the flag for Windows.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    ) as process:
        assert process.stdout
        url = process.stdout.readline().strip()
        if not url:
            raise SettingsError("the demo servers did not start")
        if gateway_url:
            gateway_url.add_done_callback(lambda known: print(known.result(), file=process.stdin, flush=True))
        yield url
