"""A Chat Completions API whose model is a coroutine of the test's."""

import asyncio
import json
from itertools import count

from aiohttp import web

from .model_calls import tool_call


class ScriptedModel:
    """It is one side of one chat: the test calls tools as the model would, and gets what the model is told."""

    def __init__(self):
        self._requests, self._replies, self._ids = asyncio.Queue(), asyncio.Queue(), count()
        self.request = None

    async def answer(self, seen):
        """A handler for a `Scripted` server."""
        self._requests.put_nowait(seen.message)
        message = {"role": "assistant", "content": None} | await self._replies.get()
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        completion = {"id": "1", "object": "chat.completion", "created": 1, "model": "gpt-4.1", "choices": [choice]}
        return web.json_response(completion)

    async def hear(self):
        """The last message of the next request. As the real API does, it insists on an answer to every tool call."""
        self.request = await self._requests.get()
        messages = self.request["messages"]
        made = [call["id"] for message in messages for call in message.get("tool_calls") or ()]
        assert made == [message["tool_call_id"] for message in messages if message["role"] == "tool"]
        content = messages[-1]["content"]
        return content if isinstance(content, str) else "\n".join(part["text"] for part in content)

    def call(self, name, **arguments):
        self._replies.put_nowait({"tool_calls": [tool_call(name, arguments, f"call_{next(self._ids)}")]})

    def say(self, text):
        self._replies.put_nowait({"content": text})

    async def use(self, name, **arguments):
        self.call(name, **arguments)
        told = await self.hear()
        return json.loads(told) if told.startswith('"') else told


def environment_for(server):
    return {"OPENAI_BASE_URL": server.url.removesuffix("/mcp") + "/v1", "OPENAI_API_KEY": "none"}
