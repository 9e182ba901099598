"""Nothing in a turn's messages makes a provider refuse the request, and nothing in them is for the user alone."""

import base64
import struct
import zlib

import pytest

from ..support import scripted as do
from ..support.model_calls import FORMATS, run_turn, tool_call
from ..support.scripted import READ, WRITE, tool

JPEG = b"\xff\xd8\xff\xc0" + struct.pack(">HBHHB", 11, 8, 3, 2, 1) + b"\x01\x11\x00\xff\xd9"


def png(width=1, padding=0):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    head, rows = struct.pack(">IIBBBBB", width, 1, 8, 0, 0, 0, 0), zlib.compress(bytes(width + 1))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", head) + chunk(b"IDAT", rows + bytes(padding)) + chunk(b"IEND", b"")


def image(data, kind="image/png"):
    return {
        "type": "image",
        "mimeType": kind,
        "data": data if isinstance(data, str) else base64.b64encode(data).decode(),
    }


@pytest.fixture
def told(gateway, server):
    """The parts of Anthropic's results, for these calls that each get this result."""

    async def run(*content, calls=1, **more):
        server.on["tools/call"] = do.result({"content": content, **more})
        written = [tool_call(READ, call_id=str(n), format="anthropic") for n in range(calls)]
        (message,) = (await run_turn(gateway, *written, format="anthropic"))["messages"]
        return [part for result in message["content"] for part in result["content"]]

    return run


@pytest.mark.parametrize(
    ("sent", "data", "kind"),
    [
        (image(JPEG, "image/png"), JPEG, "image/jpeg"),
        (image(JPEG, "image/jpg"), JPEG, "image/jpeg"),
        (image("data:image/png;base64," + image(png())["data"]), png(), "image/png"),
        (image(base64.encodebytes(png(padding=1)).decode().rstrip("=\n")), png(padding=1), "image/png"),
    ],
    ids=["a JPEG labelled PNG", "a type that is none", "a data URL", "in lines, unpadded"],
)
async def test_an_image_goes_as_what_it_really_is(told, sent, data, kind):
    _, shown = await told(sent)
    assert shown["source"] == {"type": "base64", "media_type": kind, "data": base64.b64encode(data).decode()}


@pytest.mark.parametrize(
    "sent",
    ["", "not base64 é", b"<svg/>", png()[:40], png(width=8001), png(padding=4 * 2**20), b"\xff\xd8" + b"\xff" * 99],
    ids=["empty", "not base64", "SVG", "cut", "too wide", "too large", "no size"],
)
async def test_an_image_that_would_be_refused_is_named_and_left_out(told, sent):
    (text,) = await told(image(sent))
    assert "cannot be shown" in text["text"]


async def test_an_error_has_no_image(told):
    (text,) = await told(image(png()), isError=True)
    assert "cannot be shown" in text["text"]


@pytest.mark.parametrize(
    ("sent", "calls", "kept"), [(png(), 30, 20), (png(padding=3 * 2**20), 6, 4)], ids=["many", "large"]
)
async def test_a_turn_has_only_as_many_images_as_one_request_takes(told, sent, calls, kept):
    parts = await told(image(sent), calls=calls)
    assert sum(part["type"] == "image" for part in parts) == kept
    assert "cannot be shown" in parts[-1]["text"]


async def test_content_for_the_user_alone_is_not_told_to_the_model(told, gateway):
    def text(words, *audience):
        return {"type": "text", "text": words, "annotations": {"audience": audience}}

    for_user = [text("private", "user"), image(png()) | {"annotations": {"audience": ["user"]}}]
    assert await told(*for_user, text("both", "user", "assistant"), text("any")) == [
        {"type": "text", "text": "both\nany"}
    ]
    assert "for the user" in (await told(*for_user))[0]["text"]
    assert (await gateway.call(READ))["result"]["content"][0]["text"] == "private"


async def test_a_tool_that_is_not_for_the_model_is_not_offered_found_or_run(scripted, launch):
    def shown_to(name, *visibility):
        return tool(name) | {"_meta": {"ui": {"visibility": visibility}}}

    server = await scripted([shown_to(WRITE, "app"), shown_to(READ, "model", "app")])
    gateway = await launch(server.entry())
    assert len(await gateway.tools()) == 2
    for format in FORMATS:
        for query in ({}, {"q": "create thing", "limit": 1}):
            listed = str((await gateway.get("tools", format=format, **query))["tools"])
            assert READ in listed
            assert WRITE not in listed
    turn = await run_turn(
        gateway, tool_call("gateway__search_tools", {"query": "thing"}), tool_call(WRITE, call_id="w")
    )
    assert WRITE not in turn["messages"][0]["content"]
    assert turn["calls"][1]["error"]["code"] == "unknown_tool"
    assert (await gateway.call(WRITE))["status"] == "completed"


@pytest.mark.parametrize("name", [READ, WRITE, "nothing"])
async def test_a_responses_calls_caller_is_echoed(gateway, name):
    caller = {"type": "program", "caller_id": "p1"}
    written = [tool_call(name, call_id=each, format="openai-responses") for each in "ab"]
    first, second = (await run_turn(gateway, written[0] | {"caller": caller}, written[1], format="openai-responses"))[
        "messages"
    ]
    assert first["caller"] == caller
    assert "caller" not in second
