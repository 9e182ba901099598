"""What three guards and a redaction add to a read, beside a plain call on one gateway."""

import json
from contextlib import AsyncExitStack
from functools import partial

from tests.support.processes import gateway_process, in_thread

from .identity import CALLS, WORK, Share, read
from .load import UNLIMITED, drive, headers_of, judge, module_process, paired_ratio, spread, table

ROUNDS = 9
RULE = {
    "Guards": [
        {"When": "args.n > 1000000", "Deny": "That is too many."},
        {"When": "args.name.startsWith('Fabrikam') && !('manager' in user.roles)", "Approval": "user.manager"},
        {"When": "has(args.seconds) && args.seconds > 60", "Approval": "user"},
    ],
    "Redact": {"Fields": ["server", "ssn"]},
}
KINDS = {"plain": {}, "ruled": {"Tools": {"*": RULE}}}


async def checked_read(headers, http, url, user, server, tool, n):
    result = await read(headers, http, url, user, server, tool, n)
    assert (result["structuredContent"]["server"] == "[hidden]") == server.startswith("ruled")
    result["structuredContent"]["server"] = server
    return result


async def run():
    cpu = {kind: [] for kind in KINDS}
    async with AsyncExitStack() as stack:
        servers = await in_thread(stack, module_process("fleet", WORK.tools))
        entries = [
            {"Name": f"{kind}_s{n}", "Url": f"{servers.url}/{kind}_s{n}", "roles": "Sales"} | fields
            for kind, fields in KINDS.items()
            for n in range(WORK.servers)
        ]
        gateway = await in_thread(stack, gateway_process(env=UNLIMITED | {"MCP_SERVERS": json.dumps(entries)}))
        call = partial(checked_read, {u: headers_of(u) for u in (f"user{n}@example.com" for n in range(WORK.users))})
        for number in range(ROUNDS + 1):
            for kind in sorted(KINDS, reverse=number % 2):
                measured = await drive(gateway, call, Share(kind, WORK), CALLS, seed=number)
                cpu[kind] += [measured["cpu"]] if number else []  # The first round warms up.
    table(["", "CPU a call, ms"], [[kind, spread(each)] for kind, each in cpu.items()])
    judge([("CPU of a read under rules, over a plain one's", paired_ratio(cpu["ruled"], cpu["plain"]), "at most", 1.3)])
