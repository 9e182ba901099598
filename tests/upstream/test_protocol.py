"""Faults and oddities on the wire."""

import asyncio
import gzip
import json
import time

import mcp_types
import pytest
from aiohttp import web
from mcp_types import version
from yarl import URL

from shared.upstream import Fault, pool, protocol
from shared.upstream.transport import redirect_target

from ..support import scripted as do
from ..support.harness import eventually
from ..support.scripted import READ, WRITE, tool

SSE = "text/event-stream"


def test_our_constants_are_the_sdks():
    assert (protocol.MODERN_VERSION, protocol.LEGACY_VERSIONS) == (
        version.LATEST_MODERN_VERSION,
        version.HANDSHAKE_PROTOCOL_VERSIONS,
    )
    codes = {name: value for name, value in vars(protocol).items() if isinstance(value, int)}
    assert codes == {name: getattr(mcp_types.jsonrpc, name) for name in codes}
    keys = {mcp_types.PROTOCOL_VERSION_META_KEY, mcp_types.CLIENT_INFO_META_KEY, mcp_types.CLIENT_CAPABILITIES_META_KEY}
    assert protocol.MODERN_META.keys() == keys


@pytest.mark.parametrize(
    "result",
    [
        {"content": [], "structuredContent": {"total": 10**30, "rate": 0.1}},
        {"content": [{"type": "image", "data": "AA==", "mimeType": "image/png"}], "isError": True},
        {"content": [{"type": "hologram", "depth": 3}], "future": None, "_meta": {"a": 1}},
        {"content": [{"type": "text", "text": "cut in half: \ud83d"}]},
        {"structuredContent": {"__class__": "Popen", "__module__": "subprocess", "__data__": []}},
    ],
)
async def test_results_and_arguments_pass_through_unchanged(gateway, server, result):
    arguments = result.get("structuredContent", {})
    for name in (READ, WRITE):
        server.script.append(do.result(result))
        call = await gateway.call(name, arguments)
        assert (call["status"], call["result"], server.runs[-1].params["arguments"]) == ("completed", result, arguments)


@pytest.mark.parametrize(
    ("stream", "text"),
    [
        (b'data: {"id":$ID,\ndata: "result":{"text":"two lines"}}\n\n', "two lines"),
        ('data: {"id":$ID,"result":{"text":"a\u2028b"}}\r\n\r\n'.encode(), "a\u2028b"),
        (b'data: {"id":$ID,"result":{"text":"' + b"x" * 5 * 2**20 + b'"}}\n\n', "x" * 5 * 2**20),
        (
            b': hello\n\nevent: ping\ndata: now\n\ndata: {"id":0,"result":{}}\n\n'
            b'data:{"id":$ID,"result":{"text":"last"}}\r\r',
            "last",
        ),
    ],
    ids=["two data lines", "U+2028", "5 MiB", "after other events"],
)
async def test_an_event_is_read_whole(gateway, server, stream, text):
    server.script.append(do.body(stream, SSE))
    assert (await gateway.call(READ))["result"] == {"text": text}


@pytest.mark.parametrize("content_type", ["application/json", SSE])
async def test_a_compressed_answer_is_limited_by_its_full_size(gateway, server, content_type):
    bomb = gzip.compress(b"data: " + b"0" * 2**26, 1)
    server.script.append(do.body(bomb, content_type, **{"Content-Encoding": "gzip"}))
    assert (await gateway.call(READ))["error"]["code"] == "result_too_large"


async def test_reads_share_a_connection_even_over_sse_and_each_write_has_its_own(gateway, server):
    ports = []

    async def over_sse(seen):
        ports.append(seen.request.transport.get_extra_info("peername")[1])
        response = await seen.stream()
        await response.write_eof(do.event(seen.envelope(seen.run())))
        return response

    server.on["tools/call"] = over_sse
    for name in (READ, READ, READ, WRITE, WRITE):
        await gateway.call(name)
    assert (len(set(ports[:3])), len(set(ports))) == (1, 3)


async def test_a_cut_legacy_stream_is_resumed(scripted, launch):
    async def cut(seen):
        response = await do.run_and_close_stream(seen)
        await response.write(b'id: e1\nretry: 10\ndata:\n\nid: e2\ndata: {"half')
        return response

    async def resume(seen):
        assert seen.headers["Last-Event-ID"] == "e1"
        return web.Response(body=do.event(server.runs[0].envelope({"resumed": True})), content_type=SSE)

    server = await scripted(legacy=True)
    gateway = await launch(server.entry())
    server.on |= {"tools/call": cut, "GET": resume}
    assert (await gateway.call(WRITE))["result"] == {"resumed": True}
    assert len(server.runs) == 1


async def test_a_servers_ping_is_answered_and_its_other_requests_are_refused(scripted, launch):
    def replies():
        return [seen.message for seen in server.seen if "method" not in seen.message]

    async def ask(seen):
        response = await seen.stream()
        await response.write(
            do.event({"id": "p", "method": "ping"}) + do.event({"id": "s", "method": "sampling/createMessage"})
        )
        await eventually(lambda: len(replies()) == 2)
        await response.write(do.event(seen.envelope({})))
        return response

    server = await scripted(legacy=True)
    gateway = await launch(server.entry())
    server.script.append(ask)
    assert (await gateway.call(READ))["status"] == "completed"
    assert (replies()[0]["result"], replies()[1]["error"]["code"]) == ({}, -32601)


async def test_a_modern_servers_state_is_sent_back_and_its_questions_are_refused(gateway, server):
    server.script.append(do.result({"resultType": "input_required", "requestState": "s1"}))
    assert (await gateway.call(READ))["status"] == "completed"
    assert server.runs[1].params["requestState"] == "s1"
    server.on["tools/call"] = do.result(
        {"resultType": "input_required", "inputRequests": {"a": {"method": "elicitation/create"}}}
    )
    assert "elicitation/create, which cannot be put to them here" in (await gateway.call(READ))["error"]["message"]
    assert [run.params.get("inputResponses") for run in server.runs[2:]] == [None, {"a": {"action": "decline"}}]


async def test_a_header_mismatch_lists_again_and_resends_once(gateway, server):
    server.tools[0] = tool(READ, {"type": "object", "properties": {"city": {"type": "string", "x-mcp-header": "City"}}})
    server.script.append(do.rpc_error(-32020, status=400))
    assert (await gateway.call(READ, {"city": "Bern"}))["attempts"] == 1
    assert [seen.headers.get("Mcp-Param-City") for seen in server.requests()] == [None, "Bern"]
    await gateway.refresh()
    body = b'{"tool":"get_thing","arguments":{"city":"\\ud83d"},"durable":true}'
    assert "Unicode" in (await gateway.send("POST", "calls", content=body)).text


async def test_a_redirect_on_the_same_host_is_followed_with_the_body_and_headers(launch, server):
    async def add_slash(seen):
        return web.Response(status=307, headers={"Location": "/mcp/"}) if seen.request.path == "/mcp" else None

    server.on["*"] = add_slash
    gateway = await launch(server.entry(Headers={"Authorization": "Bearer key"}))
    assert (await gateway.call(WRITE, {"a": 1}))["result"]["structuredContent"]["arguments"] == {"a": 1}
    assert [run.headers["Authorization"] for run in server.runs] == ["Bearer key"]


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"], ids=["another host", "another port"])
async def test_a_redirect_elsewhere_is_refused(gateway, server, scripted, host):
    other = await scripted()
    server.script.append(do.status(307, Location=f"http://{host}:{other.port}/mcp"))
    error = (await gateway.call(WRITE))["error"]
    assert ("another host" in error["message"], error["may_have_run"], other.seen) == (True, False, [])


def test_a_redirect_is_never_downgraded():
    url = URL("https://sfdc.example.com:8443/mcp")
    assert redirect_target(url, "http://sfdc.example.com/mcp/?a=1") == URL("https://sfdc.example.com:8443/mcp/?a=1")
    assert redirect_target(url, "http://sfdc.example.com//other.example.com/").host == "sfdc.example.com"
    with pytest.raises(Fault):
        redirect_target(url, "//other.example.com/mcp")


async def test_a_server_stopped_between_two_calls_is_unreachable_and_others_live(scripted, launch):
    first, second = await scripted(name="First"), await scripted(name="Second")
    gateway = await launch(first.entry(), second.entry())
    gate = asyncio.Event()
    second.script.append(do.after(gate))
    other = asyncio.create_task(gateway.call(f"second__{READ}"))
    assert (await gateway.call(f"first__{READ}"))["status"] == "completed"
    await first.stop()
    error = (await gateway.call(f"first__{WRITE}"))["error"]
    assert (error["code"], error["may_have_run"]) == ("unreachable", False)
    gate.set()
    assert (await other)["status"] == "completed"


@pytest.mark.parametrize(
    "refusal",
    [
        do.status(400),
        do.status(404),
        do.status(405),
        do.rpc_error(-32601),
        do.body(b'{"id":null,"error":{"code":-32000}}'),
    ],
)
async def test_any_refusal_of_the_probe_means_legacy(scripted, launch, refusal):
    server = await scripted(legacy=True)
    server.on["server/discover"] = refusal
    gateway = await launch(server.entry())
    assert (await gateway.call(READ))["status"] == "completed"
    assert len(server.requests("server/discover")) == 1


async def test_a_server_that_goes_back_an_era_is_followed(gateway, server):
    server.legacy = True
    call = await gateway.call(WRITE)
    assert (call["status"], call["attempts"], len(server.runs)) == ("completed", 1, 1)


async def test_idle_sessions_are_ended(scripted, launch):
    server = await scripted(legacy=True)
    gateway = await launch(server.entry())
    await gateway.call(READ)
    await gateway.gateway.upstreams.tidy(time.monotonic())
    assert server.ended == []
    await gateway.gateway.upstreams.tidy(time.monotonic() + pool.IDLE_SESSION_SECONDS + 1)
    assert set(server.ended) == {None, "seller@example.com"}
    assert json.loads((await gateway.call(READ))["result"]["content"][0]["text"])["user"] == "seller@example.com"


ANSWER = b'{"jsonrpc":"2.0","id":$ID,"result":{"text":"read"}}'
NOTICE = b'{"jsonrpc":"2.0","method":"notifications/message","params":{}}'
STRAY_ERROR = b'{"jsonrpc":"2.0","id":null,"error":{"code":-32020,"message":"Not about this request"}}'
ODD_ANSWERS = {
    "an id as text": do.body(ANSWER.replace(b"$ID", b'"$ID"')),
    "an id as text on a stream": do.body(b"data: %s\n\n" % ANSWER.replace(b"$ID", b'"$ID"'), SSE),
    "a header of 9 KB": do.body(ANSWER, **{"Content-Security-Policy": "x" * 9000}),
    "a header of 60 KB": do.body(ANSWER, Link="x" * 60_000),
    "200 headers": do.body(ANSWER, **{f"X-{number}": "x" for number in range(200)}),
    "a batch on a stream": do.body(b"data: [%s]\n\ndata: [%s,%s]\n\n" % (NOTICE, NOTICE, ANSWER), SSE),
    "a batch as the body": do.body(b"[%s,7,%s]" % (NOTICE, ANSWER)),
    "a batch with a stray error": do.body(b"[%s,%s]" % (STRAY_ERROR, ANSWER)),
}


@pytest.mark.parametrize("answer", ODD_ANSWERS.values(), ids=ODD_ANSWERS)
async def test_an_odd_answer_is_read(gateway, server, answer):
    server.script.append(answer)
    assert (await gateway.call(WRITE)).get("result") == {"text": "read"}
    assert len(server.runs) == 1


@pytest.mark.parametrize("batch", [b"[]", b"[%s]" % NOTICE, b"[%s]" % STRAY_ERROR])
async def test_a_batch_with_no_answer_to_a_write_proves_nothing(gateway, server, batch):
    server.script.append(do.body(batch))
    assert (await gateway.call(WRITE))["error"]["may_have_run"] is True
    assert len(server.runs) == 1


@pytest.mark.parametrize("value", ["ab+c/d==", "a&b=c#d?e", "50%25 off;é"])
async def test_a_variable_in_a_url_arrives_whole_and_is_hidden_in_errors(launch, server, value):
    async def quote_the_address(seen):
        return seen.error(-32603, f"No {seen.request.raw_path} or {seen.request.path}")

    gateway = await launch(server.entry(Url=server.url + "/{{KEY}}/x?key={{KEY}}&b=1"), MCP_VAR_KEY=value)
    server.script.append(quote_the_address)
    message = (await gateway.call(WRITE))["error"]["message"]
    assert dict(server.seen[-1].request.query) == {"key": value, "b": "1"}
    assert server.seen[-1].request.rel_url.parts == ("/", "mcp", value, "x")
    assert message.endswith("No /mcp/[hidden]/x?key=[hidden]&b=1 or /mcp/[hidden]/x")


@pytest.mark.parametrize(
    ("url", "value"),
    [
        ("{{PART}}", "http://HOST/api/mcp?a=1&b=2"),
        ("{{PART}}/mcp?a=1&b=2", "http://HOST/api"),
        ("http://{{PART}}/api/mcp?a=1&b=2", "HOST"),
        ("http://HOST/{{PART}}?a=1&b=2", "api/mcp"),
        ("http://HOST/api{{PART}}?a=1&b=2", "/mcp"),
        ("http://HOST/api/mcp?{{PART}}", "a=1&b=2"),
    ],
)
async def test_a_variable_that_is_a_whole_part_of_a_url_keeps_its_punctuation(launch, server, url, value):
    url, value = (each.replace("HOST", f"127.0.0.1:{server.port}") for each in (url, value))
    await (await launch(server.entry(Url=url), MCP_VAR_PART=value)).call(READ)
    assert server.runs[0].request.raw_path == "/api/mcp?a=1&b=2"
