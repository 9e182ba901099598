"""Several environments' gateways on one Cosmos DB container. Each changes only what it sees itself."""

import json

import pytest

from ..support.cosmos import Cosmos
from ..support.harness import ADMIN

pytestmark = pytest.mark.xdist_group("cosmos")

SHARED = pytest.mark.parametrize("environments", ["dev,prod", ["Dev", "test", "Prod"], "*", None])


@pytest.fixture
def gateways(launch, tmp_path):
    async def start(cosmos):
        return [
            await launch(GATEWAY_ENVIRONMENT=name, GATEWAY_STATE_DIR=tmp_path / name, **cosmos.settings)
            for name in ("dev", "prod")
        ]

    return start


async def roles(gateway):
    """Of each server that it has."""
    state = (await gateway.send("POST", "admin/refresh", ADMIN)).json()
    assert state["problems"] == []
    return [row["entry"]["roles"] for row in (await gateway.get("admin/servers", ADMIN))["servers"]]


async def put(gateway, entry):
    return await gateway.send("PUT", "admin/servers/things", ADMIN, json=entry)


async def delete(gateway):
    return (await gateway.send("DELETE", "admin/servers/things", ADMIN)).status_code


@SHARED
async def test_an_entry_that_dev_deletes_stays_in_prod(gateways, server, cosmos, environments):
    await cosmos.put(server.entry(Environment=environments))
    dev, prod = await gateways(cosmos)
    assert await delete(dev) == 204
    assert await roles(dev) == []
    assert await roles(prod) == ["Sales"]


@SHARED
@pytest.mark.parametrize("is_narrowed", [True, False])
async def test_an_entry_that_dev_replaces_stays_as_it_was_in_prod(gateways, server, cosmos, environments, is_narrowed):
    await cosmos.put(server.entry(Environment=environments), id="things")
    dev, prod = await gateways(cosmos)
    answer = await put(dev, server.entry(roles="HR", Environment="dev" if is_narrowed else environments))
    assert answer.status_code == 200
    assert answer.json()["Environment"] in ("dev", ["dev"])
    assert await roles(dev) == ["HR"]
    assert await roles(prod) == ["Sales"]


@pytest.mark.parametrize("partition_key", ["/id", "/Environment"])
async def test_the_last_environment_to_delete_an_entry_removes_it(
    gateways, server, cosmos_process, stack, partition_key
):
    cosmos = await stack.enter_async_context(Cosmos(cosmos_process, partition_key))
    await cosmos.put(server.entry(Environment="dev,prod"))
    assert [await delete(gateway) for gateway in await gateways(cosmos)] == [204, 204]
    assert await cosmos.documents() == []


async def test_a_new_entry_for_all_does_not_displace_prods_own(gateways, server, cosmos):
    await cosmos.put(server.entry(Environment="prod"))
    dev, prod = await gateways(cosmos)
    assert (await put(dev, server.entry(roles="HR"))).status_code == 201
    assert await roles(prod) == ["Sales"]


async def test_putting_a_shared_entry_back_as_it_is_does_not_split_it(gateways, server, cosmos):
    await cosmos.put(server.entry(Environment="dev,prod", Headers={"X-Key": "s3cret"}))
    dev, _ = await gateways(cosmos)
    await put(dev, await dev.get("admin/servers/things", ADMIN))
    assert [each["Environment"] for each in await cosmos.documents()] == ["dev,prod"]


async def test_a_shared_entry_can_be_given_to_one_more_environment(gateways, server, cosmos):
    await cosmos.put(server.entry(Environment="dev,test"))
    dev, prod = await gateways(cosmos)
    await put(dev, server.entry(Environment="dev,test,prod"))
    assert await roles(prod) == ["Sales"]


@SHARED
async def test_one_file_is_applied_and_pruned_one_environment_at_a_time(
    gateways, server, cosmos, cli, tmp_path, environments
):
    async def run(gateway, command, *entries):
        (file := tmp_path / "wanted.json").write_text(json.dumps(entries))
        result = await cli("registry", command, file, "--prune", "--json", "--url", gateway.url)
        return [each["action"] for each in json.loads(result.stdout)["changes"]]

    await cosmos.put(server.entry(Environment=environments))
    await cosmos.put(server.entry(Name="Old", Environment=environments, roles="Old"))
    dev, prod = await gateways(cosmos)
    wanted = server.entry(Environment=environments, roles="HR")
    assert await run(dev, "apply", wanted) == ["change", "delete"]
    assert sorted(await roles(prod)) == ["Old", "Sales"]
    assert await run(prod, "apply", wanted) == ["change", "delete"]
    for gateway in (dev, prod):
        assert await roles(gateway) == ["HR"]
        assert await run(gateway, "diff", wanted) == []


async def test_taking_disabled_out_of_the_file_is_a_change(gateways, server, cosmos, cli, tmp_path):
    await cosmos.put(server.entry(Environment="dev", disabled="true"))
    dev, _ = await gateways(cosmos)
    (file := tmp_path / "wanted.json").write_text(json.dumps([server.entry(Environment="dev")]))
    await cli("registry", "apply", file, "--url", dev.url)
    assert len(await dev.tools()) == 4
