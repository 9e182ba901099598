"""Reading a request: strict JSON, checked against a model."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from .. import jsontext
from ..errors import Problem, explain
from .limits import MAX_REQUEST_BYTES, MAX_REQUEST_DEPTH

_MAX_EXPLAINED_ERRORS = 1000


async def read_json(text: bytes | str, what: str) -> Any:
    """Parse a caller's JSON, or raise a `Problem` that names what is wrong with it."""
    if len(text) > MAX_REQUEST_BYTES:
        raise Problem("too_large", f"{what} is over the limit of {MAX_REQUEST_BYTES // 2**20} MiB.")
    try:
        return await jsontext.aloads(text, max_depth=MAX_REQUEST_DEPTH)
    except ValueError as error:
        raise Problem("invalid_request", f"{what} is not valid JSON: {error}.") from None


def validated[M: BaseModel](model: type[M], value: Any) -> M:
    if not isinstance(value, dict):
        raise Problem("invalid_request", "The body must be a JSON object.")
    if len(value) > _MAX_EXPLAINED_ERRORS and model.model_config.get("extra") == "forbid":
        raise Problem("invalid_request", f"The body has {len(value)} fields, most of them unknown.")
    try:
        return model.model_validate(value)
    except ValidationError as error:
        if error.error_count() > _MAX_EXPLAINED_ERRORS:
            raise Problem("invalid_request", f"The body has {error.error_count()} wrong or unknown fields.") from None
        raise Problem("invalid_request", explain(error)) from None


class Body(BaseModel):
    """A request's body. An unknown field is refused: ignoring a typo could run a write with the wrong arguments."""

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, defer_build=True)


class Query(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    @classmethod
    def read(cls, params: Mapping[str, str]) -> Self:
        """Parse the query.

        An empty value is a missing one; except a `conversation`, which would then mean every chat.
        """
        return validated(cls, {name: value for name, value in params.items() if value or name == "conversation"})
