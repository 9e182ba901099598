"""Bad input gets a problem that names the cause, and starts nothing."""

import pytest

from ..support.scripted import WRITE, tool

START = b'{"tool":"create_thing","arguments":'


def nested(levels):
    return START + b'{"a":' * (levels - 2) + b"{}" + b"}" * (levels - 1)


def of_size(size):
    return START + b'{"a":"' + b"x" * (size - len(START) - 9) + b'"}}'


CASES = {
    "empty": (b"", 400, "chunked"),
    "broken": (b'{"tool":', 400, "line 1 column 9"),
    "a list": (b"[]", 400, "JSON object"),
    "not UTF-8": (START + b'{"a":"\xff"}}', 400, "not UTF-8"),
    "NaN": (START + b'{"a":NaN}}', 400, "NaN"),
    "overflow": (START + b'{"a":1e999}}', 400, "finite"),
    "65 levels": (nested(65), 400, "64 levels"),
    "a million levels": (b"[" * 10**6, 400, "64 levels"),
    "too large": (of_size(4 * 2**20 + 1), 413, "4 MiB"),
    "far too large": (of_size(20 * 2**20), 413, "4 MiB"),
    "no tool": (b"{}", 400, "tool"),
    "tool is a number": (b'{"tool":5}', 400, "tool"),
    "half a character": (b'{"tool":"\\ud800"}', 400, "tool"),
    "arguments are a list": (START + b"[]}", 400, "arguments"),
    "a misspelt field": (b'{"tool":"create_thing","argument":{}}', 400, "argument"),
    "a long wait": (START + b'{},"wait_seconds":201}', 400, "200"),
    "a negative wait": (START + b'{},"wait_seconds":-1}', 400, "wait_seconds"),
    "durable is text": (START + b'{},"durable":"no"}', 400, "durable"),
    "a header": (START + b'{},"headers":{"X-A":"1"}}', 400, "AllowedHeaders"),
}


async def test_bad_bodies(gateway, server):
    for name, (body, status, cause) in CASES.items():
        response = await gateway.send("POST", "calls", content=body)
        problem = response.json()
        assert (response.status_code, problem["status"], cause in problem["detail"]) == (status, status, True), name
        assert response.headers["Content-Type"] == "application/problem+json"
    assert server.requests() == []
    assert [item async for item in gateway.gateway.store.scan("calls/")] == []


@pytest.mark.parametrize("body", [nested(64), of_size(4 * 2**20)], ids=["64 levels", "4 MiB"])
async def test_a_body_at_the_limit_is_taken(gateway, body):
    assert (await gateway.send("POST", "calls", content=body)).json()["status"] == "completed"


async def test_bad_queries_and_ids(gateway):
    for path, status in {
        "tools?format=xml": 400,
        "tools?limit=0": 400,
        "calls/a?wait_seconds=nan": 400,
        "calls/%2E%2E": 404,
    }.items():
        assert (await gateway.send("GET", path)).json()["status"] == status, path


async def test_arguments_are_checked_against_the_schema_and_the_path_is_named(scripted, launch):
    lines = {"type": "array", "items": {"properties": {"quantity": {"type": "integer"}}}}
    server = await scripted([tool(WRITE, {"type": "object", "properties": {"lines": lines}, "required": ["lines"]})])
    gateway = await launch(server.entry())
    problem = (await gateway.post_call(WRITE, {"lines": [{"quantity": "two"}]})).json()
    assert (problem["status"], problem["code"], problem["path"]) == (422, "invalid_arguments", "/lines/0/quantity")
    assert '"lines" is a required property' in (await gateway.post_call(WRITE)).json()["detail"]
    assert server.requests() == []


async def test_a_schema_that_refers_to_itself_for_ever_does_not_bring_the_worker_down(scripted, launch):
    gateway = await launch((await scripted([tool(WRITE, {"allOf": [{"$ref": "#"}], "required": ["a"]})])).entry())
    assert (await gateway.post_call(WRITE)).status_code == 422


@pytest.mark.parametrize(
    ("path", "meant"),
    [
        ("tools?fromat=openai", "format"),
        ("tools?Strict=true", "strict"),
        ("tools?servers=things", "server"),
        ("calls?conversation_id=1", "conversation"),
        ("turns?opne=true", "open"),
        ("approvals?converstion=1", "conversation"),
        ("calls/1?wait=5", "wait_seconds"),
        ("turns/1?waitSeconds=5", "wait_seconds"),
    ],
)
async def test_a_slip_in_a_query_is_named(gateway, path, meant):
    response = await gateway.send("GET", path)
    assert response.status_code == 400
    assert path.partition("?")[2].partition("=")[0] in response.json()["detail"]
    assert f"did you mean {meant!r}" in response.json()["detail"]


async def test_a_field_of_the_body_is_not_ignored_in_the_query(gateway, server):
    response = await gateway.send("POST", "calls?durable=true", json={"tool": "get_thing"})
    assert "in the body" in response.json()["detail"]
    assert server.runs == []


@pytest.mark.parametrize("path", ["tools", "calls", "me"])
async def test_parameters_that_others_add_to_an_address_are_ignored(gateway, path):
    query = "code=key&clientId=default&api-version=1&_=1&v=2&subscription-key=k&utm_source=x"
    assert (await gateway.send("GET", f"{path}?{query}")).status_code == 200
