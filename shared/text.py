"""Other parties' text, on its way into a header, a message or a log."""

import re

_BREAKS_A_LINE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def is_one_line(text: str) -> bool:
    """No control code, and no half of a character. Joiners and no-break spaces, which real names have, are fine."""
    return not _BREAKS_A_LINE.search(text)


def is_link(text: str) -> bool:
    """One that a user may be sent to. Another scheme could run code."""
    return text.startswith(("https://", "http://"))


def one_line(text: str, limit: int = 500) -> str:
    """Printable, and bounded."""
    shown = "".join(char if char.isprintable() else " " for char in " ".join(text[: limit * 4].split()))
    return shown if len(shown) <= limit else shown[: limit - 1] + "…"


def with_full_stop(text: str) -> str:
    """End the text as a sentence, unless it ends as one already."""
    return text if text.endswith((".", "?", "!")) else f"{text}."
