"""One server's entry. docs/registry.md describes each field."""

import re
import unicodedata
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)
from yarl import URL

from .. import jsontext
from ..api.discovery import Effect
from ..auth.caller import role_set
from ..settings import MAX_ATTEMPTS, MAX_TIMEOUT_SECONDS, Texts, lower, split
from ..text import is_one_line
from .environments import applies_to
from .headers import PLACEHOLDER, header_fault, variables_in
from .placeholders import refuse_placeholders
from .slips import fold, slip_for
from .versions import McpVersion

RESERVED_PREFIX = "gateway"
MAX_DESCRIPTION_LENGTH = 10_000
MAX_EXAMPLES = 200
MAX_EXAMPLE_LENGTH = 2000

_CHECKED_FOR_SLIPS = (
    *("Name", "Url", "roles", "AuthEnabled", "Scope", "Enabled", "Environment", "Workspaces", "Headers"),
    *("AllowedHeaders", "Prefix", "PerUserTools", "Pinned", "Approval", "TimeoutSeconds", "MaxAttempts"),
    *("MaxConcurrency", "Tools"),
)
"""Never add to these: a stored entry that has a foreign key like the new name would stop loading."""


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return value


def _texts(value: Any) -> Any:
    """One text is one item, whatever commas it has."""
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        raise ValueError("it must be a text, or a list of texts")
    return [item for item in items if item.strip()]


type LowerSet = Annotated[frozenset[str], BeforeValidator(split), AfterValidator(role_set)]
type Flag = Annotated[bool, BeforeValidator(lower)]
type Seconds = Annotated[float, Field(gt=0, le=MAX_TIMEOUT_SECONDS), BeforeValidator(_not_a_flag)]
type Count = Annotated[int, Field(ge=1), BeforeValidator(_not_a_flag)]
type Approver = Annotated[str, Field(pattern=r"^[^,;*]*$"), BeforeValidator(lower)]
type Example = Annotated[str, Field(max_length=MAX_EXAMPLE_LENGTH)]
type Examples = Annotated[tuple[Example, ...], Field(max_length=MAX_EXAMPLES), BeforeValidator(_texts)]

_FLAG: TypeAdapter[bool] = TypeAdapter(Flag)


def as_flag(value: Any) -> bool | None:
    """None if it is no flag."""
    try:
        return _FLAG.validate_python(value)
    except ValidationError:
        return None


def slug(name: str) -> str:
    """`Win/Loss Prediction` is `win_loss_prediction`."""
    plain = "".join(char for char in unicodedata.normalize("NFKD", name) if not unicodedata.combining(char))
    return "_".join(re.findall("[a-z0-9]+", plain.lower())) or f"server_{jsontext.digest(name)[:8]}"


class _Fields(BaseModel):
    """Keys in any case. An unknown key is ignored, unless it looks like a slip for one that is missing."""

    model_config = ConfigDict(frozen=True, str_strip_whitespace=True, hide_input_in_errors=True, allow_inf_nan=False)

    @classmethod
    def spellings(cls) -> dict[str, str]:
        return {fold(field.alias): field.alias for field in cls.model_fields.values() if field.alias}

    @classmethod
    def _checked_for_slips(cls, fields: dict[str, Any]) -> list[str]:
        return list(cls.spellings().values())

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            raise ValueError("it must be an object")
        known, given = cls.spellings(), [fold(key) for key in fields]
        missing = [name for name in cls._checked_for_slips(fields) if fold(name) not in given]
        for key, folded in zip(fields, given, strict=True):
            if folded in known and given.count(folded) > 1:
                raise ValueError(f"{known[folded]} is given twice")
            if folded not in known and (meant := slip_for(key, missing)):
                raise ValueError(f"unknown key {key!r}: did you mean {meant!r}?")
        return {known.get(fold(key), key): value for key, value in fields.items() if value is not None}


class ToolRule(_Fields):
    model_config = ConfigDict(extra="forbid")

    effect: Annotated[Effect | None, BeforeValidator(lower)] = Field(None, alias="Effect")
    roles: LowerSet | None = Field(None, alias="roles")
    approval: Approver | None = Field(None, alias="Approval")
    enabled: Flag | None = Field(None, alias="Enabled")
    timeout_seconds: Seconds | None = Field(None, alias="TimeoutSeconds")
    description: str | None = Field(None, alias="Description", max_length=MAX_DESCRIPTION_LENGTH)
    examples: Examples | None = Field(None, alias="Examples")


class Entry(_Fields):
    name: str = Field(alias="Name", min_length=1, max_length=100)
    url: str = Field(alias="Url", max_length=2000, repr=False)
    roles: LowerSet = Field(frozenset(), alias="roles")
    auth_enabled: Flag = Field(False, alias="AuthEnabled")
    scope: str | None = Field(None, alias="Scope")
    enabled: Flag = Field(True, alias="Enabled")
    environments: LowerSet | None = Field(None, alias="Environment")
    workspaces: Texts | None = Field(None, alias="Workspaces")
    headers: dict[str, str] = Field(default_factory=dict, alias="Headers", repr=False)
    allowed_headers: LowerSet = Field(frozenset(), alias="AllowedHeaders")
    mcp_version: McpVersion | None = Field(None, alias="McpVersion")
    prefix: str | None = Field(None, alias="Prefix", pattern=r"^[A-Za-z0-9_-]{0,40}$")
    per_user_tools: Flag = Field(False, alias="PerUserTools")
    pinned: Flag = Field(False, alias="Pinned")
    approval: Approver | None = Field(None, alias="Approval")
    timeout_seconds: Seconds | None = Field(None, alias="TimeoutSeconds")
    max_attempts: Count | None = Field(None, alias="MaxAttempts", le=MAX_ATTEMPTS)
    max_concurrency: Count = Field(64, alias="MaxConcurrency")
    tools: dict[str, ToolRule] = Field(default_factory=dict, alias="Tools")

    @cached_property
    def id(self) -> str:
        return slug(self.name)

    @cached_property
    def variables(self) -> frozenset[str]:
        """Those that its headers need."""
        return frozenset(name for value in self.headers.values() for name in variables_in(value))

    @property
    def may_vary(self) -> bool:
        """Whether its tools might differ from one caller to the next."""
        return self.per_user_tools or bool(self.variables)

    def is_for(self, environment: str) -> bool:
        return applies_to(self.environments, environment)

    @classmethod
    def _checked_for_slips(cls, fields: dict[str, Any]) -> list[str]:
        """Where no token is sent, `Scopes` cannot get the wrong one sent."""
        sends_token = any(fold(key) == "authenabled" and as_flag(value) for key, value in fields.items())
        return [name for name in _CHECKED_FOR_SLIPS if name != "Scope" or sends_token]

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not is_one_line(name):
            raise ValueError("it has a control code")
        return name

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        names = variables_in(url)
        if any("." in name for name in names):
            raise ValueError("a user's variable cannot be part of an address")
        if not PLACEHOLDER.match(url):
            try:
                parse_url(PLACEHOLDER.sub("1", url))
            except ValueError:
                refuse_placeholders({"it": url})  # The likelier cause.
                raise
        return url

    @field_validator("headers")
    @classmethod
    def _check_headers(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if fault := header_fault(name, value):
                raise ValueError(fault)
            variables_in(value)
        return headers

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if (self.id if self.prefix is None else self.prefix) == RESERVED_PREFIX:
            raise ValueError(f"the prefix {RESERVED_PREFIX!r} is kept for the built-in tools: set another Prefix")
        if self.auth_enabled and "authorization" in map(str.lower, self.headers):
            raise ValueError("AuthEnabled and an Authorization header cannot both be sent")
        return self


def parse_url(text: str) -> URL:
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.raw_host or not text.isprintable() or " " in url.raw_host:
        raise ValueError("it must be an address such as https://sfdc.example.com/mcp")
    if url.user or url.password:
        raise ValueError("credentials belong in Headers, not in the address")
    return url
