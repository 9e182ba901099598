"""Resources, prompts and completion, through both clients."""

import asyncio

import pytest

from shared.client import AsyncClient, Client, Completion, Refused

from ..conformance.fixture import RELAYED, RESOURCES, always
from ..relay.test_relay import BOTH, TEXT
from ..rules.test_untrusted import RULES, is_held
from ..support import scripted as do
from .test_client import SELLER

PROMPT = "things__test_prompt_with_arguments"
TEMPLATE = "gateway://things/test://template/{id}/data"


@pytest.fixture
async def gateway(launch, server):
    server.on |= RELAYED
    return await launch(server.entry(McpRelay=BOTH, Tools=RULES))


@pytest.fixture(params=["sync", "async"])
async def ask(request, gateway, stack):
    """Calls a method of the client, by its name."""
    if request.param == "sync":
        blocking = stack.enter_context(Client(gateway.url, user=SELLER, patience=2))
        return lambda method, *args, **options: asyncio.to_thread(getattr(blocking, method), *args, **options)
    client = await stack.enter_async_context(AsyncClient(gateway.url, user=SELLER, patience=2))
    return lambda method, *args, **options: getattr(client, method)(*args, **options)


async def test_resources_are_listed_and_read(ask):
    listed = await ask("list_resources")
    assert listed.resources[0]["uri"] == TEXT
    assert [each["uriTemplate"] for each in listed.templates] == [TEMPLATE]
    assert await ask("read_resource", TEXT) == [{"uri": TEXT, **RESOURCES["test://static-text"]}]


async def test_prompts_are_listed_and_filled_in(ask):
    assert PROMPT in [each["name"] for each in (await ask("list_prompts")).prompts]
    prompt = await ask("get_prompt", PROMPT, {"topic": "price"})
    assert prompt.messages == [{"role": "user", "content": {"type": "text", "text": "price"}}]


async def test_arguments_are_completed(ask, server):
    assert await ask("complete_prompt", PROMPT, "city") == Completion(["paris", "park"], False, None)
    server.on["completion/complete"] = always({"completion": {"values": ["12"], "hasMore": True, "total": 9}})
    assert await ask("complete_template", TEMPLATE, "id", "1", arguments={"a": "b"}) == Completion(["12"], True, 9)
    first, second = (seen.params for seen in server.requests("completion/complete"))
    assert first["ref"] == {"type": "ref/prompt", "name": "test_prompt_with_arguments"}
    assert "context" not in first
    assert second["ref"] == {"type": "ref/resource", "uri": "test://template/{id}/data"}
    assert second["argument"] == {"name": "id", "value": "1"}
    assert second["context"] == {"arguments": {"a": "b"}}


@pytest.mark.parametrize(("method", "name"), [("read_resource", TEXT), ("get_prompt", PROMPT)])
async def test_the_mark_goes_to_the_conversation_that_is_named(ask, gateway, method, name):
    await ask(method, name, conversation="c")
    assert await is_held(gateway, conversation="c")
    assert not await is_held(gateway, conversation="another")


@pytest.mark.parametrize(("failure", "code"), [(do.status(500), "upstream_error"), (do.rpc_error(-32602), "not_found")])
async def test_a_servers_failure_is_a_refusal_and_is_not_sent_again(ask, server, failure, code):
    server.on["resources/read"] = server.on["prompts/list"] = failure
    with pytest.raises(Refused) as raised:
        await ask("read_resource", TEXT)
    assert raised.value.code == code
    assert len(server.requests("resources/read")) == 1
    assert [each.server for each in (await ask("list_prompts")).unavailable] == ["things"]


async def test_a_slow_read_outlasts_the_usual_timeout(ask, server, monkeypatch):
    async def slowly(seen):
        await asyncio.sleep(0.3)
        return await RELAYED["resources/read"](seen)

    monkeypatch.setattr("shared.client.clients._TIMEOUT_SECONDS", 0.1)
    server.on["resources/read"] = slowly
    assert await ask("read_resource", TEXT)
    assert len(server.requests("resources/read")) == 1
