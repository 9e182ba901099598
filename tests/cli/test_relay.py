"""The commands for resources, prompts and completion."""

import json

import pytest

from ..conformance.fixture import RELAYED, RESOURCES, always
from ..relay.test_relay import BOTH, TEXT
from .test_commands import ESCAPES

PROMPT = "things__test_prompt_with_embedded_resource"
TEMPLATE = "gateway://things/test://template/{id}/data"


@pytest.fixture
async def gateway(launch, server):
    server.on |= RELAYED
    return await launch(server.entry(McpRelay=BOTH))


@pytest.fixture
def run(cli, gateway):
    return lambda *arguments: cli(*arguments, "--url", gateway.url, "--user", "seller@example.com", "--roles", "Sales")


async def test_resources_are_listed_and_printed(run):
    listed = (await run("resources")).stdout
    assert TEXT in listed
    assert TEMPLATE in listed
    assert json.loads((await run("resources", "--json")).stdout)["resources"][0]["uri"] == TEXT
    assert (await run("read", TEXT)).stdout == "This is the content of the static text resource.\n"
    binary = "gateway://things/test://static-binary"
    assert "--json" in (await run("read", binary)).stdout
    (part,) = json.loads((await run("read", binary, "--json")).stdout)["contents"]
    assert part["blob"] == RESOURCES["test://static-binary"]["blob"]


async def test_prompts_are_listed_and_printed(run, server):
    server.on["prompts/list"] = always({"prompts": [{"name": "coach", "arguments": [{"name": "a"}, {"name": "b"}]}]})
    assert (await run("prompts")).stdout.split()[3:] == ["things__coach", "a,", "b"]
    assert json.loads((await run("prompts", "--json")).stdout)["prompts"][0]["name"] == "things__coach"
    assert (await run("prompt", PROMPT, '{"topic": "price"}')).stdout.splitlines()[1:] == ["user: price"]
    assert len(json.loads((await run("prompt", PROMPT, "--json")).stdout)["messages"]) == 1


async def test_suggestions_are_printed_one_to_a_line(run, server):
    assert (await run("complete", PROMPT, "city", "par")).stdout == "paris\npark\n"
    done = await run("complete", "--template", TEMPLATE, "id", "--arguments", '{"a": "b"}', "--json")
    assert json.loads(done.stdout) == {"values": ["paris", "park"], "has_more": False, "total": None}
    assert server.requests("completion/complete")[1].params["context"] == {"arguments": {"a": "b"}}


async def test_a_refusal_is_explained_and_exits_non_zero(run):
    missing = await run("read", "gateway://things/test://nothing")
    assert missing.exit_code == 1
    assert "There is no resource" in missing.stderr
    assert (await run("prompt", PROMPT, "[]")).exit_code == 2
    assert (await run("prompt", PROMPT, '{"topic": 5}')).exit_code == 1


async def test_a_list_says_how_to_sign_in(run, gateway, server):
    await gateway.register(server.entry(McpRelay=BOTH, UserAuth="oauth"))
    for command in ("resources", "prompts"):
        assert "tool-gateway connect things" in (await run(command)).stdout


async def test_a_servers_odd_answers_are_only_text_on_the_terminal(run, server):
    odd = {"uri": "a:b", "name": ESCAPES, "description": 5, "arguments": 5, "text": ESCAPES, "content": [ESCAPES]}
    items = [odd, odd | {"name": "other", "arguments": [5, {}], "text": None}]
    lists = dict.fromkeys(("resources", "resourceTemplates", "contents", "prompts", "messages"), items)
    server.on |= dict.fromkeys(RELAYED, always(lists | {"completion": {"values": [ESCAPES]}}))
    for arguments in (["resources"], ["read", TEXT], ["prompts"], ["prompt", PROMPT], ["complete", PROMPT, "a"]):
        done = await run(*arguments)
        assert done.exit_code == 0, arguments
        assert "[red]text[/red]" in done.output, arguments
        assert done.output.replace("\n", "").isprintable(), arguments
