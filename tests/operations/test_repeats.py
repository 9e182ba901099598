"""An action that is sent twice, as by a double click, takes effect once and is answered alike."""

import asyncio

import pytest

from ..support import scripted as do
from ..support.harness import ADMIN, MANAGER, user
from ..support.scripted import WRITE, tool


async def twice(gateway, method, path, who=ADMIN, **options):
    """Both at once, and then once more."""
    answers = [*await asyncio.gather(*(gateway.send(method, path, who, **options) for _ in range(2)))]
    answers.append(await gateway.send(method, path, who, **options))
    assert all(answer.is_success for answer in answers), [answer.text for answer in answers]
    return [answer.text for answer in answers]


@pytest.fixture
async def pinned(launch, server):
    gateway = await launch(server.entry(Pinned=True))
    await gateway.tools()
    server.tools = [*server.tools, tool("get_new")]
    await gateway.refresh()
    (held,) = (await gateway.get("admin/pins", ADMIN))["tools"]
    return gateway, held["digest"]


async def test_accepting_a_pin(pinned, audit):
    gateway, digest = pinned
    await twice(gateway, "POST", "admin/pins/things", json={"tool": "get_new", "digest": digest})
    assert len(audit("pin")) == 1


async def test_accepting_a_pin_by_the_command(pinned, cli):
    gateway, digest = pinned
    for _ in range(2):
        assert (await cli("pins", "--accept", f"things/get_new/{digest}", "--url", gateway.url)).stdout == "Accepted.\n"
    for wrong in ("things/get_new/0", "things"):
        assert (await cli("pins", "--accept", wrong, "--url", gateway.url)).exit_code == 1


async def test_a_resolution(gateway, server, audit):
    server.script.append(do.run_and_drop)
    call = await gateway.call(WRITE)
    answers = await twice(gateway, "POST", f"admin/calls/{call['id']}/resolution", json={"ran": True, "note": "Seen."})
    assert len(set(answers)) == 1
    assert len(audit("resolution")) == 1


@pytest.mark.parametrize("approved", [True, False])
async def test_a_decision(launch, server, audit, approved):
    gateway = await launch(server.entry(Approval="Manager"))
    call = await gateway.call(WRITE)
    await twice(gateway, "POST", f"calls/{call['id']}/approval", MANAGER, json={"approved": approved})
    await gateway.ended(call)
    assert len(server.runs) == approved
    assert len(audit("approval")) == 1


async def test_an_approval_that_names_its_step_does_not_take_the_next(launch, server):
    rule = {"Approval": "Manager", "Guards": [{"When": "true", "Approval": "Finance"}]}
    gateway = await launch(server.entry(Tools={WRITE: rule}))
    call = await gateway.call(WRITE)
    decision = {"approved": True, "approver": call["approval"]["approver"]}
    await twice(
        gateway, "POST", f"calls/{call['id']}/approval", user("both@example.com", "Manager,Finance"), json=decision
    )
    assert (await gateway.get(f"calls/{call['id']}"))["status"] == "awaiting_approval"


async def test_a_cancel(launch, server, audit):
    gateway = await launch(server.entry(Approval="user"))
    call = await gateway.call(WRITE)
    assert len(set(await twice(gateway, "DELETE", f"calls/{call['id']}"))) == 1
    assert len(audit("call")) == 1
