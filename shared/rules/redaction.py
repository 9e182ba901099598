"""`Redact`: hiding fields of a result, and withholding whatever cannot be checked for them."""

import asyncio
import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from .. import jsontext
from ..api.calls import CallError
from ..calls.model.policy import CHECK_FAILED
from ..jsontext import Object
from ..pacing import paced, pause
from ..upstream import MAX_DEPTH, Cause, Completed, Deferred, Failed, NeedsInput, Outcome, Ran, blocks_of
from .error_kinds import KINDS, kind_of
from .field_names import HIDDEN
from .hiding import hide

EVERY_FIELD = "*"
"""Stands for the fields of rules that cannot be read. No rule can name it."""
WORDS_WITHHELD = "a rule withholds its words"
WITHHELD = {"type": "text", "text": "[Some content is withheld, since it cannot be checked for hidden fields.]"}
MAX_PREVIEW_BYTES = 24 * 2**10
PREVIEW_TOO_LARGE = f"The preview is over {MAX_PREVIEW_BYTES // 2**10} KiB, and is not shown."

_KIND_NOTES = {kind: f"[It seems that {kind}. A rule withholds the error's own words.]" for kind in KINDS}
_OWN_NOTES = (WITHHELD["text"], PREVIEW_TOO_LARGE)
_WITHOUT_WORDS = re.compile(
    rf"the server gave no result \((HTTP [0-9]{{3}}|{'|'.join(Cause).replace('_', ' ')})\); "
    rf"(it seems that ({'|'.join(KINDS)}), but )?{WORDS_WITHHELD}"
)
"""This matches what `without_words` writes. A server can write it too, so no part of it may be free text."""
_BLOCKS_AT_ONCE = 16
_IN_OWN_WORDS = (Cause.CUT, Cause.TIMEOUT, Cause.OUTLASTED, Cause.OVERSIZED, Cause.LOST)
_BEFORE_SENDING = frozenset(
    {Cause.NO_SCOPE, Cause.NO_TOKEN, Cause.NO_CLIENT, Cause.SIGN_IN, Cause.SCOPE_NOT_GRANTED}
    | {Cause.MISSING_VARIABLE, Cause.MISSING_USER_VARIABLE, Cause.SEALED, Cause.BUSY}
)
_CODES_IN_OWN_WORDS = frozenset(
    {"cancelled", "expired", "denied", "denied_by_rule", "not_allowed", "possible_repeat", "changed_since"}
    | {"circuit_open", "unreachable", "result_too_large"}
)


async def redacted_outcome(outcome: Outcome, fields: frozenset[str]) -> Outcome:
    if isinstance(outcome, Completed):
        return replace(outcome, result=await redacted(outcome.result, fields))
    if isinstance(outcome, NeedsInput):  # Its words cannot be checked, so there is nothing to put to the user.
        return replace(outcome, questions={key: {} for key in outcome.questions})
    if isinstance(outcome, Deferred) and outcome.task:
        return replace(outcome, task=replace(outcome.task, message=None))
    return without_words(outcome, fields) if isinstance(outcome, Failed) else outcome


def without_words(failed: Failed, fields: frozenset[str] | None = None) -> Failed:
    """The failure, with nothing that the server said. Its kind is told if the hidden `fields` are known."""
    if failed.ran is Ran.NOT_SENT or failed.cause in _IN_OWN_WORDS:
        return failed
    how = f"HTTP {failed.status}" if failed.status else failed.cause.replace("_", " ")
    is_servers = failed.status or failed.rpc_code is not None
    kind = kind_of(failed.message, fields) if is_servers and fields is not None else None
    seems = f"it seems that {kind}, but " if kind else ""
    return replace(failed, message=f"the server gave no result ({how}); {seems}{WORDS_WITHHELD}")


async def words_of(result: Object) -> str:
    """Return all that a result says in text and in structured content."""
    blocks = [each async for each in paced(blocks_of(result), "wording") if isinstance(each, dict)]
    texts = [each["text"] for each in blocks if isinstance(each.get("text"), str)]
    if (structured := result.get("structuredContent")) is not None:
        texts.append((await jsontext.adumps(structured)).decode())
    return "\n".join(texts)


def may_quote_server(code: str) -> bool:
    """Whether an error of a call that was attempted may have its server's words, going by its code."""
    return code not in _CODES_IN_OWN_WORDS


def redacted_error(error: CallError, cause: str | None = None) -> CallError:
    """A stored error, with nothing that the server may have said. `cause` is that of its call's only attempt."""
    if not may_quote_server(error.code):
        return error
    of_call, has_checked, of_check = error.message.partition(CHECK_FAILED)
    if cause not in _IN_OWN_WORDS and cause not in _BEFORE_SENDING:
        of_call = _own_words_in(of_call)
    return replace(error, message=of_call + CHECK_FAILED + _own_words_in(of_check) if has_checked else of_call)


def _own_words_in(message: str) -> str:
    return found[0] if (found := _WITHOUT_WORDS.search(message)) else WORDS_WITHHELD


async def redacted_preview(shown: Any, fields: frozenset[str]) -> Any:
    """A stored preview, with these fields hidden. It is a result's structured content, or else its texts."""
    if EVERY_FIELD in fields:
        return HIDDEN
    inner = shown["result"] if isinstance(shown, dict) and list(shown) == ["result"] else shown
    texts = [each for each in (inner if isinstance(inner, list) else [inner]) if isinstance(each, str)]
    unchecked = {each for each in texts if each not in _OWN_NOTES and await json_in(each) is None}
    return (await hidden_in([shown], fields, unchecked))[0]


async def redacted(result: Object, fields: frozenset[str]) -> Object:
    """The result with these fields hidden, built anew from the parts that can be checked."""
    if EVERY_FIELD in fields:
        return {"content": [WITHHELD], "isError": bool(result.get("isError"))}
    if result.get("isError"):  # Even in JSON, an error has a message, which may quote a value without its name.
        withheld = {"content": [await _note_on_error(result, fields)], "isError": True}
        return withheld | {"resultType": "complete"} if result.get("resultType") else withheld
    values: list[Any] = []
    audiences: list[Object] = []
    unchecked: set[str] = set()
    has_withheld = False
    for number, block in enumerate(blocks_of(result), 1):
        if number % _BLOCKS_AT_ONCE == 0:
            await pause("wording")
        text = block.get("text") if isinstance(block, dict) and block.get("type") == "text" else None
        if isinstance(text, str) and (value := await json_in(text)) is not None:
            values.append(value)
            audiences.append(_audience_of(block))
        else:
            unchecked.update([text] if isinstance(text, str) else [])
            has_withheld = True
    structured = result.get("structuredContent")
    if isinstance(structured, dict) and list(structured) == ["result"]:
        # The Python SDK repeats a bare value as `{"result": …}`, where it has no name by which to hide it.
        if not isinstance(structured["result"], dict | list) and (has_withheld or not values):
            structured = {"result": HIDDEN}
    elif not isinstance(structured, dict | list | None):
        structured = HIDDEN
    *values, structured = await hidden_in([*values, structured], fields, unchecked)
    blocks: list[Object] = []
    for number, (value, audience) in enumerate(zip(values, audiences, strict=True), 1):
        if number % _BLOCKS_AT_ONCE == 0:
            await pause("wording")
        blocks.append({"type": "text", "text": (await jsontext.adumps(value)).decode(), **audience})
    if has_withheld:
        blocks.append(WITHHELD)
    kept: Object = {"content": blocks}
    if structured is not None:
        kept["structuredContent"] = structured
    if "isError" in result:
        kept["isError"] = False
    return kept | {"resultType": "complete"} if result.get("resultType") else kept


async def _note_on_error(result: Object, fields: frozenset[str]) -> Object:
    """Return the block that stands for an error's withheld words. A stored result keeps the note that it has."""
    words = await words_of(result)
    is_note = words in (*_KIND_NOTES.values(), WITHHELD["text"])
    note = words if is_note else _KIND_NOTES.get(kind_of(words, fields) or "")
    return {"type": "text", "text": note} if note else WITHHELD


def _audience_of(block: Object) -> Object:
    match block:
        case {"annotations": {"audience": [_, *_] as audience}} if "assistant" not in audience:
            return {"annotations": {"audience": ["user"]}}
    return {}


async def hidden_in(parts: list[Any], fields: frozenset[str], unchecked: Collection[str] = ()) -> list[Any]:
    """Hide the fields in these parts, in a thread if there is much to go through."""
    if jsontext.is_small([parts, *unchecked]):
        return hide(parts, fields, unchecked)
    return await asyncio.to_thread(hide, parts, fields, unchecked)


async def json_in(text: str) -> Object | list[Any] | None:
    """The object or the list that a text spells, if it does."""
    try:
        value = await jsontext.aloads(text, max_depth=MAX_DEPTH)
    except ValueError:
        return None
    return value if isinstance(value, (dict, list)) else None
