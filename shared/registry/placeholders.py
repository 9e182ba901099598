"""Other programs' ways to write a variable. The gateway fills in only `{{NAME}}`, and would send these as text."""

import re
from collections.abc import Mapping

from ..settings import VARIABLE_PREFIX

# A secret may well have a `$` or a `%`. So the forms with no braces count only as a whole word that reads as a name.
_NAME = r"(?:[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+|(?:API)?(?:KEY|TOKEN|SECRET)|PASSWORD|PAT|HOST|PORT|URL)"
_FORMS = (
    r"\$\{\s*[A-Za-z_][\w.]*\s*(?:[:?=+|/-][^}]*)?\}",  # ${KEY}, ${env:KEY}, ${input:key}, ${KEY:-default}
    r"(?<!\{)\{(?:env|file):[^}]+\}",
    r"\$(?i:env):\w",
    rf"(?<![^\s=/:])(?:\${_NAME}|%{_NAME}%|<{_NAME}>|\$\([A-Za-z_][\w ./-]*\))(?![^\s&/:;,.?#])",
)
_PLACEHOLDER = re.compile("|".join(_FORMS))


def refuse_placeholders(texts: Mapping[str, str]) -> None:
    """Raise a ValueError if a text has a placeholder such as `${env:KEY}`. `texts` is keyed by field.

    The error quotes no text, since a placeholder's default may be a secret.
    """
    for place, text in texts.items():
        if _PLACEHOLDER.search(text):
            raise ValueError(
                f"{place} has a placeholder of an editor or a shell, which the gateway does not fill in: "
                f"write {{{{NAME}}}}, and put the value in the setting {VARIABLE_PREFIX}NAME"
            )
