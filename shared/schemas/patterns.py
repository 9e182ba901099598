"""Regular expressions, of which every language has its own dialect."""

import re

_ESCAPE = r"\\(?:[dDwWsStnrfv^$\\.*+?()[\]{}|/]|x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4})"
_PORTABLE = re.compile(
    rf"""(?: {_ESCAPE} | \\[bB] | \(\?: | \((?!\?) | [^\\[\]{{}}(*+?]
           | \[ (?!\^?\]) (?: {_ESCAPE} | \\- | [^\\[\]] )++ \]
           | (?: [*+?] | \{{\d+,?\d*\}} ) \??+ (?![*+?{{])
         )*+""",
    re.VERBOSE,
)
_PART = re.compile(r"\\[pPux]\{[^{}]*+\}|\\.|\[(?:\\.|[^\\\]])*+\]?|\{\d+,?\d*\}|\{,\d+\}|[{}]", re.DOTALL)
_IN_CLASS = re.compile(r"(\\[dDwWsS])-(?!\])|\\.", re.DOTALL)
_MAY_BE_LOOSE = re.compile(r"\\[dDwWsS]-|\\Z|\[\^\]|\{(?!\d+,?\d*\})")
_RESPELLINGS = {r"\Z": "$", "[^]": r"[\s\S]", "{": r"\{", "}": r"\}"}


def is_portable(pattern: str) -> bool:
    """Whether it keeps to what every engine takes: no lookaround, backreference, flag, named group or rare escape.

    OpenAI refuses a whole request for one that does not, and a TypeScript client a whole list of tools.
    """
    return bool(_PORTABLE.fullmatch(pattern))


def respelt(pattern: str) -> str:
    """Rewrite the syntax that only JavaScript or Python takes, so that our validator takes it too."""

    def respell(part: re.Match[str]) -> str:
        text = part[0]
        if text in _RESPELLINGS:
            return _RESPELLINGS[text]
        if text.startswith("["):  # In `[\w-.]` the hyphen cannot be a range.
            return _IN_CLASS.sub(lambda found: rf"{found[1]}\-" if found[1] else found[0], text)
        return text.replace("{,", "{0,")

    return _PART.sub(respell, pattern) if _MAY_BE_LOOSE.search(pattern) else pattern
