"""What a release stored opens whole in every later one.

Each numbered folder is a store, and a running orchestration, as that format left them. They are never edited: a new
format gets a new folder.
"""

import base64
import json
import shutil
import time
from functools import partial
from pathlib import Path

import azure.functions as func
import jwt
import pytest
from durabletask.internal import helpers
from durabletask.internal import orchestrator_service_pb2 as pb
from google.protobuf.json_format import Parse

from shared import jsontext
from shared.auth import Caller
from shared.calls.ledger import upgrades
from shared.calls.ledger.twins import TwinList
from shared.calls.model.record import Record
from shared.catalog.health import Outages
from shared.catalog.pins import PinSet
from shared.catalog.snapshot import Confirmation, Snapshot
from shared.functions import GatewayApp
from shared.identity.grants import Grant
from shared.identity.signing import KeySet
from shared.local.triggers import index
from shared.model_tools.handles import KeptResult
from shared.registry.variables import VariableSet
from shared.settings import load_settings
from shared.store import Documents, Sealer, Unreadable
from shared.store.folder import FolderStore
from shared.turns.record import TurnRecord

from ..support.harness import user
from ..support.scripted import IDEMPOTENT, READ, UNKNOWN, WRITE, tool
from ..turns.test_turns import post

KINDS = {
    "calls": Record,
    "turns": TurnRecord,
    "results": KeptResult,
    "variables": VariableSet,
    "pins": PinSet,
    "snapshot": Snapshot,
    "twins": TwinList,
    "confirmation": Confirmation,
    "grants": Grant,
    "identity": KeySet,
    "health": Outages,
}
SEALER = Sealer.from_settings(
    load_settings({"GATEWAY_LOCAL": "1", "GATEWAY_AUTH": "none", "GATEWAY_SECRET_KEY": "the key of the samples"})
)
UPGRADES = {
    "calls": partial(upgrades.upgrade_call, sealer=SEALER),
    "turns": partial(upgrades.upgrade_turn, sealer=SEALER),
    "results": upgrades.upgrade_result,
}
SAMPLES = sorted(Path(__file__).parent.glob("[0-9]*"))
EVERY_FORMAT = pytest.mark.parametrize("samples", SAMPLES, ids=lambda path: path.name)


def holds(whole, part):
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize(
    ("samples", "folder"), [(each, kind) for each in SAMPLES for kind in KINDS if (each / "store" / kind).exists()]
)
async def test_each_kind_opens_with_nothing_lost(samples, folder):
    """What has to be upgraded changes its shape, so `test_release.py` compares it by what the API shows."""
    store, kind = FolderStore(samples / "store"), KINDS[folder]
    documents = Documents(store, "", kind, upgrade=UPGRADES.get(folder))
    keys = [item.key async for item in store.scan(f"{folder}/")]
    assert keys
    for key in keys:
        stored, opened = json.loads((await store.get(key)).data), (await documents.read(key)).value
        if stored["format"] == kind.FORMAT:
            assert holds(json.loads(jsontext.dumps(opened)), stored["value"]), key
        elif kind is Record:
            assert (opened.id, opened.status) == (stored["value"]["id"], stored["value"]["status"])
        else:
            assert opened.owner == stored["value"]["owner"]


@EVERY_FORMAT
async def test_a_gateway_carries_on_from_the_samples(samples, launch, server, tmp_path):
    shutil.copytree(samples / "store", tmp_path / "state/store")
    then = json.loads((await FolderStore(samples / "store").get("snapshot/current")).data)["value"]["refreshed_at"]
    shift = time.time() - then - 60
    a_minute_later = {"clock": lambda: time.time() - shift}
    server.tools.append(tool("get_new"))
    entry = server.entry(
        Pinned=True, AllowedHeaders="X-Call", Headers={"X-Key": "{{user.KEY}}"}, Tools={UNKNOWN: {"Approval": "user"}}
    )
    gateway = await launch(
        entry,
        parts=a_minute_later,
        GATEWAY_SECRET_KEY="the key of the samples",
        GATEWAY_RETENTION_HOURS=10**6,
        GATEWAY_LEASE_SECONDS=2,
    )
    (held,) = (await gateway.get("approvals"))["calls"]
    await gateway.send("POST", f"calls/{held['id']}/approval", json={"approved": True})
    await gateway.ended(held)
    assert (await gateway.call(WRITE, {"n": 1}, user(key="completed")))["status"] == "completed"
    assert (await gateway.call(WRITE, {"n": 2}, user(key="unknown")))["error"]["code"] == "outcome_unknown"
    assert (await gateway.call(IDEMPOTENT, {"n": 6}, user(key="claimed")))["attempts"] == 2
    for key, written in (("turn", [(READ, {"n": 4}), (WRITE, {"n": 5}), "nothing"]), ("pending", [(WRITE, {"n": 7})])):
        assert len((await post(gateway, *written, who=user(key=key))).json()["messages"]) == len(written)
    runs = sorted(
        (run.params["arguments"]["n"], run.headers["X-Key"], run.headers.get("X-Call")) for run in server.runs
    )
    assert runs == [(3, "a user's", "sealed"), (6, "a user's", None), (7, "a user's", None)]
    assert "things__get_new" not in await gateway.tools()


@EVERY_FORMAT
async def test_a_running_orchestration_replays(samples, tmp_path):
    settings = load_settings({"GATEWAY_LOCAL": "1", "GATEWAY_AUTH": "none", "GATEWAY_STATE_DIR": str(tmp_path)})
    orchestrator = next(
        each for each in index(GatewayApp(settings), 0)["orchestrationTrigger"] if each.name == "orchestrate_call"
    )
    request = Parse((samples / "orchestration.json").read_text(), pb.OrchestratorRequest())
    request.newEvents.extend(
        [helpers.new_orchestrator_started_event(), helpers.new_task_completed_event(1, '{"again_in": 5}')]
    )
    answer = await orchestrator.invoke(func.OrchestrationContext(base64.b64encode(request.SerializeToString())))
    (action,) = pb.OrchestratorResponse.FromString(base64.b64decode(answer)).actions
    assert action.HasField("createTimer")


async def test_the_sample_grant_and_signing_key_still_serve(launch, server, tmp_path):
    for folder in ("grants", "identity"):
        shutil.copytree(SAMPLES[1] / "store" / folder, tmp_path / "state/store" / folder)
    first = (await Documents(FolderStore(SAMPLES[1] / "store"), "identity/", KeySet).read("keys")).value.keys[0]
    then = {"clock": lambda: first.signs_from + 60}
    gateway = await launch(server.entry(SignedIdentity=True), parts=then, GATEWAY_SECRET_KEY="the key of the samples")
    await gateway.call(READ)
    assert jwt.get_unverified_header(server.runs[0].headers["X-Gateway-Identity"])["kid"] == first.id
    assert await gateway.gateway.keyring.grants.get(Caller(email="seller@example.com"), "a key") == "a token"


async def test_a_later_format_is_refused_and_not_misread(tmp_path):
    store = FolderStore(tmp_path)
    await store.put(
        "a", jsontext.dumps({"format": VariableSet.FORMAT + 1, "writers": [], "value": {"values": {}}}), None
    )
    with pytest.raises(Unreadable, match="later release"):
        await Documents(store, "", VariableSet).read("a")


async def test_each_kind_has_a_format_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(PinSet, "FORMAT", 7)
    store = FolderStore(tmp_path)
    await Documents(store, "", PinSet).create("pins", PinSet({}, {}))
    await Documents(store, "", VariableSet).create("variables", VariableSet({}))
    assert [json.loads((await store.get(key)).data)["format"] for key in ("pins", "variables")] == [
        7,
        VariableSet.FORMAT,
    ]


async def test_retention_keeps_a_call_whose_status_only_a_later_release_knows(launch, tmp_path):
    gateway, store = await launch(GATEWAY_RETENTION_HOURS=1e-9), FolderStore(tmp_path / "state/store")
    for status in ("completed", "waiting_for_something_new"):
        await store.put(f"calls/{status}", b"{}", None, {"status": status})
    await gateway.gateway.remove_old_records()
    assert [item.key async for item in store.scan("calls/")] == ["calls/waiting_for_something_new"]


def test_the_latest_samples_have_every_kind_in_its_current_format():
    for folder, kind in KINDS.items():
        sample = next((SAMPLES[-1] / "store" / folder).iterdir())
        assert json.loads(sample.read_bytes().partition(b"\n")[2])["format"] == kind.FORMAT, folder
