"""What acting as the user adds to a read: a cached token or a signed identity, beside a plain call on one gateway."""

import asyncio
import json
from collections import defaultdict
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial

from tests.support.authorization import REDIRECT, AuthorizationServer
from tests.support.entra import Entra
from tests.support.processes import gateway_process, in_thread

from .load import UNLIMITED, Work, client, drive, entra_settings, judge, module_process, paired_ratio, spread, table

ROUNDS = 5
CALLS = 1500
WORK = Work(servers=5)
KINDS = {
    "plain": {},
    "signed": {"SignedIdentity": True},
    "obo": {"UserAuth": "obo", "Scope": "api://things"},
    "oauth": {"UserAuth": "oauth"},
}


@dataclass(frozen=True)
class Share:
    """The same work, on the servers of one kind."""

    kind: str
    work: Work

    def pick(self, chance):
        user, server, tool = self.work.pick(chance)
        return user, f"{self.kind}_{server}", tool


async def post(http, url, headers, path, **body):
    async with http.post(f"{url}/api/v1/{path}", json=body, headers=headers) as response:
        assert response.ok, await response.text()
        return json.loads(await response.read())


async def read(headers, http, url, user, server, tool, n):
    body = {"tool": f"{server}__{tool}", "arguments": {"n": n, "name": "Contoso"}}
    return (await post(http, url, headers[user], "calls", **body))["result"]


async def sign_in(url, headers, servers):
    async with client() as http:
        for server in servers:
            link = (await post(http, url, headers, "sign-ins", server=server))["url"]
            async with http.get(link, allow_redirects=False, cookies={"user": headers["X-User-Email"]}) as page:
                await post(http, url, headers, "sign-ins/finish", callback_url=page.headers["Location"])


async def measure(rounds=ROUNDS, calls=CALLS, work=WORK):
    """Each kind's figures, one for each round."""
    figures = {kind: defaultdict(list) for kind in KINDS}
    async with AsyncExitStack() as stack:
        entra, authorization = [await stack.enter_async_context(each) for each in (Entra(), AuthorizationServer())]
        servers = await in_thread(stack, module_process("fleet", work.tools, authorization.url))
        names = {kind: [f"{kind}_s{number}" for number in range(work.servers)] for kind in KINDS}
        entries = [
            {"Name": name, "Url": f"{servers.url}/{name}", "roles": "Sales"} | fields
            for kind, fields in KINDS.items()
            for name in names[kind]
        ]
        env = UNLIMITED | REDIRECT | entra_settings(entra) | {"MCP_SERVERS": json.dumps(entries)}
        gateway = await in_thread(stack, gateway_process(env=env))
        with_token = {user: entra.acting_for(user) for user in (f"user{n}@example.com" for n in range(work.users))}
        without = {user: {k: v for k, v in each.items() if k != "X-User-Token"} for user, each in with_token.items()}
        await asyncio.gather(*(sign_in(gateway.url, each, names["oauth"]) for each in without.values()))
        order = list(KINDS)
        for round_number in range(rounds + 1):
            for kind in order:
                call = partial(read, with_token if kind == "obo" else without)
                measured = await drive(gateway, call, Share(kind, work), calls, seed=round_number)
                for key, value in measured.items():
                    if round_number:  # The first round warms up, and gets the tokens.
                        figures[kind][key].append(value)
            order.append(order.pop(0))
        grants = work.users * work.servers
        assert len(entra.exchanges) <= grants, "a token was exchanged twice"
        assert len(authorization.token_requests) == grants, "a token was refreshed"
    return figures


async def run():
    figures = await measure()
    plain = figures["plain"]["cpu"]
    columns = {
        "cpu": "CPU a call, ms",
        "median": "Median, ms",
        "p99": "p99, ms",
        "ratio": "CPU over that round's plain",
    }
    for each in figures.values():
        each["ratio"] = [cpu / base for cpu, base in zip(each["cpu"], plain, strict=True)]
    table(["", *columns.values()], [[kind, *(spread(each[key]) for key in columns)] for kind, each in figures.items()])
    judge(
        (f"CPU of a read with {kind}, over a plain one's", paired_ratio(figures[kind]["cpu"], plain), "at most", 1.25)
        for kind in KINDS
        if kind != "plain"
    )
