"""What a release stored opens whole in every later one.

Each numbered folder is a store, and a running orchestration, as that format left them. They are never edited: a new
format gets a new folder.
"""

import base64
import json
import shutil
import time
from pathlib import Path

import azure.functions as func
import pytest
from durabletask.internal import helpers
from durabletask.internal import orchestrator_service_pb2 as pb
from google.protobuf.json_format import Parse

from shared import jsontext
from shared.calls import ledger
from shared.calls.record import Record
from shared.catalog.pins import PinSet
from shared.catalog.snapshot import Snapshot
from shared.functions import GatewayApp
from shared.local.functions import index
from shared.registry.variables import Sealed
from shared.settings import load_settings
from shared.store import Documents, Unreadable, documents
from shared.store.folder import FolderStore
from shared.turns.record import TurnRecord
from shared.turns.results import KeptText

from ..support.harness import user
from ..support.scripted import IDEMPOTENT, READ, UNKNOWN, WRITE, tool
from ..turns.test_turns import post

KINDS = {
    "calls": Record,
    "turns": TurnRecord,
    "results": KeptText,
    "variables": Sealed,
    "pins": PinSet,
    "snapshot": Snapshot,
}
EVERY_FORMAT = pytest.mark.parametrize(
    "samples", [Path(__file__).with_name(str(n + 1)) for n in range(documents.FORMAT)]
)


def holds(whole, part):
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@EVERY_FORMAT
@pytest.mark.parametrize("folder", KINDS)
async def test_each_kind_opens_with_nothing_lost(samples, folder):
    store = FolderStore(samples / "store")
    keys = [item.key async for item in store.scan(f"{folder}/")]
    assert keys
    for key in keys:
        opened = await Documents(store, "", KINDS[folder]).read(key)
        assert holds(json.loads(jsontext.dumps(opened.value)), json.loads((await store.get(key)).data)["value"]), key


@EVERY_FORMAT
async def test_a_gateway_carries_on_from_the_samples(samples, launch, server, tmp_path, monkeypatch):
    shutil.copytree(samples / "store", tmp_path / "state/store")
    then = json.loads((await FolderStore(samples / "store").get("snapshot/current")).data)["value"]["refreshed_at"]
    shift = time.time() - then - 60
    monkeypatch.setattr(ledger.Ledger.__init__, "__defaults__", (lambda: time.time() - shift,))  # A minute later.
    server.tools.append(tool("get_new"))
    entry = server.entry(
        Pinned=True, AllowedHeaders="X-Call", Headers={"X-Key": "{{user.KEY}}"}, Tools={UNKNOWN: {"Approval": "user"}}
    )
    gateway = await launch(entry, GATEWAY_SECRET_KEY="the key of the samples", GATEWAY_RETENTION_HOURS=10**6)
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


async def test_a_later_format_is_refused_and_not_misread(tmp_path):
    store = FolderStore(tmp_path)
    await store.put("a", jsontext.dumps({"format": documents.FORMAT + 1, "writers": [], "value": {"values": {}}}), None)
    with pytest.raises(Unreadable, match="later release"):
        await Documents(store, "", Sealed).read("a")
