"""Running tools as the user: their own token, and their sign-ins."""

import asyncio
from itertools import count
from types import SimpleNamespace

import pytest

from shared.client import AsyncClient, Client, Connection, Refused, User

from ..support import scripted as do
from ..support.authorization import REDIRECT
from ..support.model_calls import tool_call
from ..support.protected import WHO, protected_server
from ..support.scripted import WRITE

SELLER = User("seller@example.com", ["Sales"])
TOOL = f"things__{WRITE}"


@pytest.fixture
async def gateway(launch, server, authorization):
    return await launch(authorization.protect(server).entry(UserAuth="oauth"), **REDIRECT)


@pytest.fixture
async def client(gateway):
    async with AsyncClient(gateway.url, user=SELLER) as client:
        yield client


async def test_the_sync_client_signs_in_and_out(gateway, authorization):
    with Client(gateway.url, user=SELLER) as client:
        (down,) = (await asyncio.to_thread(client.list_tools)).unavailable
        assert down.code == "sign_in_required"
        callback = await authorization.visit(await asyncio.to_thread(client.start_sign_in, "things"), SELLER.email)
        with pytest.raises(Refused, match="forbidden"):
            await asyncio.to_thread(client.for_user("other@example.com", "Sales").finish_sign_in, callback)
        callback = await authorization.visit(await asyncio.to_thread(client.start_sign_in, "things"), SELLER.email)
        assert await asyncio.to_thread(client.finish_sign_in, callback) == Connection("things", "connected")
        await asyncio.to_thread(client.sign_out, "things")
        assert await asyncio.to_thread(client.connections) == [Connection("things", "needs_sign_in")]


async def test_a_call_returns_with_its_question_and_is_waited_on_afterwards(client, authorization):
    assert (await client.call_tool(TOOL)).error.code == "sign_in_required"
    call = await client.call_tool(TOOL, can_ask_user=True)
    assert call.status == "awaiting_input"
    waiting = asyncio.create_task(client.wait_for_call(call.id))
    await client.finish_sign_in(await authorization.visit(call.questions[0].url, SELLER.email))
    assert (await waiting).status == "completed"


async def test_so_does_a_turn(client, authorization):
    started = await client.start_turn("openai", [tool_call(TOOL, {"n": 1})], can_ask_user=True)
    turn = await client.run_turn("openai", [tool_call(TOOL, {"n": 2})], can_ask_user=True)
    assert turn.status == "awaiting_input"
    await client.finish_sign_in(await authorization.visit(turn.calls[0].questions[0].url, SELLER.email))
    for each in (started, turn):
        assert (await client.wait_for_turn(each.id)).calls[0].status == "completed"


async def test_with_the_users_token_a_tool_runs_on_their_behalf(launch, entra, stack):
    protected = await stack.enter_async_context(protected_server(entra))
    gateway = await launch(protected.entry(UserAuth="obo", Scope="api://things"), **entra.settings)
    credential = SimpleNamespace(get_token=lambda scope: (entra.app_token(), 0))
    async with AsyncClient(gateway.url, credential, "api://gateway/.default") as client:
        user = client.for_user(SELLER.email, "Sales", token=entra.user_token(email=SELLER.email))
        assert (await user.call_tool(f"things__{WHO}")).result["structuredContent"][
            "result"
        ] == f"oid-of-{SELLER.email}"
        assert (
            await user.for_user("other@example.com", "Sales").call_tool(f"things__{WHO}")
        ).error.code == "sign_in_required"


async def test_a_function_is_asked_for_the_token_on_each_request(server):
    def ask():
        return f"token-{next(numbers)}"

    async def ask_async():
        return ask()

    numbers = count()
    server.on["*"] = do.status(204)
    with Client(server.url) as sync:
        user = sync.for_user(SELLER.email, token=ask)
        for _ in range(2):
            await asyncio.to_thread(user.sign_out, "things")
    async with AsyncClient(server.url) as client:
        for token in (ask, ask_async, lambda: ask_async(), lambda: None):
            await client.for_user(SELLER.email, token=token).sign_out("things")
    assert [seen.headers.get("X-User-Token") for seen in server.seen] == [*(f"token-{n}" for n in range(5)), None]


@pytest.mark.parametrize("token", ["marked\n", "marked-é", b"marked"])
async def test_a_token_is_in_no_repr_or_error(server, token):
    assert "marked" not in repr(User(SELLER.email, token=token))
    async with AsyncClient(server.url) as client:
        with pytest.raises((ValueError, TypeError), match="user's token") as raised:
            await client.for_user(SELLER.email, token=token).connections()
    assert "marked" not in repr(raised.value)
