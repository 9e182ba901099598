"""Playing the user who is asked."""

from .harness import SELLER, eventually


async def answer(gateway, call, who=SELLER, **answers):
    return (await gateway.send("POST", f"calls/{call['id']}/answers", who, json={"answers": answers})).status_code


async def accept(gateway, call, **content):
    """Its one question."""
    (question,) = call["questions"]
    assert await answer(gateway, call, **{question["id"]: {"action": "accept", "content": content}}) == 200


async def when(gateway, call, condition):
    async def look():
        latest = await gateway.get(f"calls/{call['id']}")
        return condition(latest) and latest

    return await eventually(look)


async def text_of(gateway, call):
    done = await when(gateway, call, lambda call: call["result"] or call["error"])
    assert (done["status"], done["attempts"]) == ("completed", 1), done
    return "\n".join(block["text"] for block in done["result"]["content"])
