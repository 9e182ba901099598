"""Telling a misspelt query parameter, which is refused, from one that a proxy has added, which is ignored."""

import re
from collections.abc import Collection, Iterable

from ..errors import Problem
from ..text import one_line

_AZURES_OWN = ("code", "clientId")


def refuse_slips(given: Iterable[str], known: Collection[str], in_body: Collection[str] = ()) -> None:
    for name in given:
        if name in known or name in _AZURES_OWN:
            continue
        unknown = f"Unknown query parameter {one_line(name, 80)!r}"
        if name in in_body:
            raise Problem("invalid_request", f"{unknown}: it belongs in the body.")
        if meant := next((each for each in known if _is_slip(name, each)), None):
            raise Problem("invalid_request", f"{unknown}: did you mean {meant!r}?")


def _is_slip(given: str, known: str) -> bool:
    """Another spelling, such as `waitSeconds`; the first word alone; `_id` added; or a letter or two out."""
    from rapidfuzz.distance import OSA

    folded, target = _folded(given[:100]), _folded(known)
    letters = 0 if len(target) < 4 else 1 if len(target) < 9 else 2
    return folded in (known.partition("_")[0], f"{target}id") or OSA.distance(folded, target) <= letters


def _folded(name: str) -> str:
    return re.sub(r"[-_ \[\]]", "", name.lower())
