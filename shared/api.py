"""What travels over the HTTP API, and its limits. The routes, the OpenAPI document and the client share these."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from . import jsontext
from .errors import Problem, explain

MAX_REQUEST_BYTES = 4 * 2**20
MAX_REQUEST_DEPTH = 64
MAX_RESULT_BYTES = 16 * 2**20
MAX_CALLS_PER_TURN = 64
MAX_SERVERS = 500
MAX_TOOLS_PER_SERVER = 2000
MAX_PAGES_PER_SERVER = 100
DEFAULT_RESULT_CHARS = 20_000
DEFAULT_WAIT_SECONDS = 25
MAX_WAIT_SECONDS = 200  # Azure cuts a request at 230 s.

type ProviderName = Literal["openai", "openai-responses", "anthropic"]
type Effect = Literal["read", "idempotent", "unknown", "write"]
type Status = Literal["awaiting_approval", "running", "completed", "failed", "cancelled"]
type Condition = Literal["ok", "stale", "unavailable", "invalid", "disabled", "per_user"]
type Wait = Annotated[float, Field(ge=0, le=MAX_WAIT_SECONDS, allow_inf_nan=False)]

OPEN_STATUSES = ("awaiting_approval", "running")


def read_json(text: bytes | str, what: str) -> Any:
    """A caller's JSON, or a problem that names what is wrong with it."""
    if len(text) > MAX_REQUEST_BYTES:
        raise Problem("too_large", f"{what} is over the limit of {MAX_REQUEST_BYTES // 2**20} MiB.")
    try:
        return jsontext.loads(text, max_depth=MAX_REQUEST_DEPTH)
    except ValueError as error:
        raise Problem("invalid_request", f"{what} is not valid JSON: {error}.") from None


def validated[M: BaseModel](model: type[M], value: Any) -> M:
    if not isinstance(value, dict):
        raise Problem("invalid_request", "The body must be a JSON object.")
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise Problem("invalid_request", explain(error)) from None


class Body(BaseModel):
    """A misspelt field is refused: ignoring it could run a write with the wrong arguments."""

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, defer_build=True)


class Query(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class CallRequest(Body):
    tool: str = Field(min_length=1, max_length=512, description="The public name, or the server's own name for it.")
    arguments: dict[str, Any] | None = None
    server: str | None = Field(None, max_length=200)
    headers: dict[str, str] | None = Field(None, description="Headers that the server's AllowedHeaders permits.")
    wait_seconds: Wait | None = None
    durable: bool | None = None


class WaitQuery(Query):
    wait_seconds: Wait = 0


class ToolsQuery(Query):
    format: Literal["mcp", "openai", "openai-responses", "anthropic"] = "mcp"
    strict: bool = Field(False, description="Make strict the tools that can be. For a provider's format.")
    builtins: bool = Field(True, description="Add the gateway__* tools. For a provider's format.")
    q: str | None = Field(
        None, max_length=2000, description="Rank the tools by this; the first 10 unless `limit` says."
    )
    server: str | None = Field(None, description="Server ids with commas, in order of priority.")
    limit: int | None = Field(None, ge=1)


@dataclass(frozen=True, slots=True)
class CallError:
    code: str
    message: str
    may_have_run: bool
    retry_after: float | None = None
    required_capabilities: dict[str, Any] | None = None
    """What the tool needs of an MCP client, and the gateway does not relay."""


@dataclass(frozen=True, slots=True)
class Progress:
    progress: float
    total: float | None = None
    message: str | None = None


@dataclass(frozen=True, slots=True)
class PendingApproval:
    arguments: dict[str, Any]
    requested_by: str
    approver: str
    expires_at: str


@dataclass(slots=True, kw_only=True)
class Call:
    id: str
    tool: str
    server: str | None
    status: Status
    durable: bool
    attempts: int
    duration_ms: int
    result: dict[str, Any] | None
    error: CallError | None
    progress: Progress | None = None
    approval: PendingApproval | None = None
    late_result: dict[str, Any] | None = None
    tool_call_id: str | None = None

    @property
    def is_open(self) -> bool:
        return self.status in OPEN_STATUSES


@dataclass(frozen=True, slots=True)
class Unavailable:
    server: str
    reason: str


@dataclass(frozen=True, slots=True)
class Omitted:
    tool: str
    reason: str


@dataclass(frozen=True, slots=True)
class ToolList:
    tools: list[dict[str, Any]]
    unavailable: list[Unavailable]
    omitted: list[Omitted]


@dataclass(frozen=True, slots=True)
class ServerStatus:
    id: str
    name: str
    status: Literal["ok", "stale", "unavailable", "invalid"]
    tool_count: int
    error: str | None


@dataclass(frozen=True, slots=True)
class ServerList:
    servers: list[ServerStatus]


@dataclass(frozen=True, slots=True)
class Health:
    status: Literal["ok"]
    version: str


class VariableRequest(Body):
    value: str = Field(min_length=1)


class VariableQuery(Query):
    workspace: str | None = Field(None, max_length=200, description="For admins: that workspace's variables.")


@dataclass(frozen=True, slots=True)
class VariableNames:
    names: list[str]


class EntryRequest(Body):
    """A registry entry, as docs/registry.md describes it."""

    model_config = ConfigDict(extra="allow")


@dataclass(frozen=True, slots=True)
class RegistryRow:
    id: str
    etag: str
    entry: dict[str, Any]
    status: Condition
    tool_count: int
    error: str | None


@dataclass(frozen=True, slots=True)
class RegistryList:
    source: str
    environment: str
    read_only: str | None
    """Why it cannot be changed through the gateway, if it cannot."""
    servers: list[RegistryRow]


@dataclass(frozen=True, slots=True)
class RegistryState:
    source: str | None
    servers: int
    tools: int
    problems: list[str]


class ApprovalRequest(Body):
    approved: bool
    reason: str | None = Field(None, max_length=1000)


@dataclass(frozen=True, slots=True)
class CallList:
    calls: list[Call]


@dataclass(frozen=True, slots=True)
class ProtectedResource:
    resource: str
    authorization_servers: list[str]
    scopes_supported: list[str]
    bearer_methods_supported: list[str]


class TurnRequest(Body):
    format: ProviderName
    tool_calls: list[dict[str, Any]] = Field(description="As the model wrote them. Other kinds of item are skipped.")
    wait_seconds: Wait | None = None
    durable: bool | None = None
    max_result_chars: int | None = Field(None, ge=1)


class TurnQuery(WaitQuery):
    after: int | None = Field(None, description="Answer as soon as the turn's version is not this one.")


@dataclass(frozen=True, slots=True)
class Turn:
    id: str
    status: Literal["running", "awaiting_approval", "completed"]
    version: int
    calls: list[Call]
    messages: list[dict[str, Any]] | None
