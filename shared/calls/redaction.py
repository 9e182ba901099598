"""`Redact`: hiding fields of a result, and withholding whatever cannot be checked for them."""

import asyncio
from dataclasses import replace
from typing import Any

from .. import jsontext
from ..jsontext import Object
from ..pacing import pause
from ..upstream import Cause, Completed, Deferred, Failed, NeedsInput, Outcome, Ran
from ..upstream.answers import MAX_DEPTH
from .result_text import blocks_of

HIDDEN = "[hidden]"
WORDS_WITHHELD = "a rule withholds its words"

_WITHHELD = {"type": "text", "text": "[Some content is withheld, since it cannot be checked for hidden fields.]"}
_BLOCKS_AT_ONCE = 16
_IN_OWN_WORDS = (Cause.CUT, Cause.TIMEOUT, Cause.OUTLASTED, Cause.OVERSIZED)


async def redacted_outcome(outcome: Outcome, fields: frozenset[str]) -> Outcome:
    if isinstance(outcome, Completed) and isinstance(outcome.result, dict):
        return Completed(await redacted(outcome.result, fields), outcome.is_error)
    if isinstance(outcome, NeedsInput):  # Its words cannot be checked, so there is nothing to put to the user.
        return replace(outcome, questions={key: {} for key in outcome.questions})
    if isinstance(outcome, Deferred) and outcome.task:
        return replace(outcome, task=replace(outcome.task, message=None))
    if isinstance(outcome, Failed) and outcome.ran is not Ran.NOT_SENT and outcome.cause not in _IN_OWN_WORDS:
        how = f"HTTP {outcome.status}" if outcome.status else outcome.cause.replace("_", " ")
        return replace(outcome, message=f"the server gave no result ({how}); {WORDS_WITHHELD}")
    return outcome


async def redacted(result: Object, fields: frozenset[str]) -> Object:
    """The result with these fields hidden, built anew from the parts that can be checked. `fields` are case-folded."""
    blocks: list[Object] = []
    unchecked: set[str] = set()
    has_withheld = False
    for number, block in enumerate(blocks_of(result), 1):
        if number % _BLOCKS_AT_ONCE == 0:
            await pause("wording")
        text = block.get("text") if isinstance(block, dict) and block.get("type") == "text" else None
        value = None
        if isinstance(text, str):
            try:
                value = await jsontext.aloads(text, max_depth=MAX_DEPTH)
            except ValueError:
                value = None
        if isinstance(value, (dict, list)):
            shown = await jsontext.adumps(await _hidden(value, fields, set()))
            blocks.append({"type": "text", "text": shown.decode(), **_audience_of(block)})
        else:
            unchecked.update([text] if isinstance(text, str) else [])
            has_withheld = True
    kept: Object = {"content": [*blocks, _WITHHELD] if has_withheld else blocks}
    if (structured := result.get("structuredContent")) is not None:
        # The Python SDK repeats a bare value as `{"result": …}`, where it has no name by which to hide it.
        is_bare = not isinstance(structured, (dict, list))
        is_wrapped = isinstance(structured, dict) and list(structured) == ["result"]
        if is_wrapped and not isinstance(structured["result"], dict | list) and (has_withheld or not blocks):
            structured = {"result": HIDDEN}
        kept["structuredContent"] = HIDDEN if is_bare else await _hidden(structured, fields, unchecked)
    if "isError" in result:
        kept["isError"] = bool(result["isError"])
    return kept | {"resultType": "complete"} if result.get("resultType") else kept


def _audience_of(block: Object) -> Object:
    match block:
        case {"annotations": {"audience": [_, *_] as audience}} if "assistant" not in audience:
            return {"annotations": {"audience": ["user"]}}
    return {}


async def _hidden(value: Any, fields: frozenset[str], unchecked: set[str]) -> Any:
    if jsontext.is_small(value):
        return _hide(value, fields, unchecked, 0)
    return await asyncio.to_thread(_hide, value, fields, unchecked, 0)


def _hide(value: Any, fields: frozenset[str], unchecked: set[str], depth: int) -> Any:
    if depth > MAX_DEPTH:
        return HIDDEN
    if isinstance(value, dict):
        return {
            name: HIDDEN if name.casefold() in fields else _hide(each, fields, unchecked, depth + 1)
            for name, each in value.items()
        }
    if isinstance(value, list):
        return [_hide(each, fields, unchecked, depth + 1) for each in value]
    if not isinstance(value, str):
        return value
    if value in unchecked:
        return HIDDEN
    if '"' in value and ("\\u" in value or any(f'"{name}' in value.casefold() for name in fields)):
        try:  # JSON inside a text.
            return jsontext.dumps(_hide(jsontext.loads(value), fields, unchecked, depth + 1)).decode()
        except (ValueError, RecursionError):
            return HIDDEN
    return value
