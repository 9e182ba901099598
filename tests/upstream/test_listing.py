"""A server's pages of tools, and its instructions."""

import pytest

from shared.upstream import Credentials, Fault

from ..support import scripted as do
from ..support.harness import eventually
from ..support.scripted import tool

KINDS = {"modern": {}, "with sessions": {"legacy": True}, "stateless": {"stateless": True}}
each_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


@pytest.mark.parametrize(
    ("legacy", "second_page", "names"),
    [
        (False, do.result({"tools": [tool("b")]}), ["a", "b"]),
        (False, do.result({"tools": [tool("b")], "nextCursor": ""}), ["a", "b"]),
        (False, do.result({"tools": [tool("a")], "nextCursor": ""}), ["a"]),
        (False, do.rpc_error(-32602, "Invalid cursor"), ["a"]),
        (True, None, ["a"]),
    ],
)
async def test_an_empty_cursor_is_followed_once_in_2026(scripted, connect, legacy, second_page, names):
    async def page(seen):
        first = {"tools": [tool("a")], "nextCursor": ""}
        return await second_page(seen) if "cursor" in seen.params else seen.reply(first)

    server = await scripted(legacy=legacy)
    server.on["tools/list"] = page
    offer = await connect(server.entry()).list_tools(Credentials())
    assert [each["name"] for each in offer.tools] == names
    assert len(server.requests("tools/list")) == (1 if legacy else 2)


@each_kind
@pytest.mark.parametrize(
    ("capabilities", "answer"),
    [
        ({"tools": {}}, do.rpc_error(-32601)),
        ({"tools": {}}, do.rpc_error(-32601, status=404)),
        ({"prompts": {}}, do.rpc_error(-32603)),
        ({"prompts": {}}, do.status(500)),
        ({}, do.result({})),
    ],
)
async def test_a_server_with_no_tools_lists_none(scripted, connect, kind, capabilities, answer):
    server = await scripted(**kind)
    server.greeting["capabilities"], server.on["tools/list"] = capabilities, answer
    for _ in range(2):
        assert (await connect(server.entry()).list_tools(Credentials())).tools == []


async def test_tools_that_a_server_does_not_declare_are_listed_and_an_outage_does_not_remove_them(connect, server):
    server.greeting["capabilities"] = {}
    assert len((await connect(server.entry()).list_tools(Credentials())).tools) == 4
    server.on["tools/list"] = do.status(500)
    with pytest.raises(Fault, match="HTTP 500"):
        await connect(server.entry()).list_tools(Credentials())


@each_kind
async def test_instructions_are_those_of_each_listing(scripted, connect, kind):
    server = await scripted(**kind)
    for given, text in (("Search first.", "Search first."), ("Ask first.", "Ask first."), ({"a": 1}, None)):
        server.greeting["instructions"] = given
        offer = await connect(server.entry()).list_tools(Credentials())
        assert offer.instructions == text
        assert offer.instructions_known
    await eventually(lambda: len(server.sessions) <= 1)


@each_kind
@pytest.mark.parametrize("failure", [do.status(503), do.hang])
async def test_instructions_that_cannot_be_fetched_are_unknown(scripted, connect, kind, failure):
    server = await scripted(**kind)
    await connect(server.entry()).list_tools(Credentials())
    server.on |= {"server/discover": failure, "initialize": failure}
    offer = await connect(server.entry()).list_tools(Credentials())
    assert len(offer.tools) == 4
    assert not offer.instructions_known
