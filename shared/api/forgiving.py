"""Queries that a person types: case and stray spaces do not matter, and a bad value is told what is allowed."""

import re
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Annotated, Any, Self, get_args

from pydantic import ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from .requests import Query


class ForgivingQuery(Query):
    @classmethod
    def read(cls, params: Mapping[str, str]) -> Self:
        """Parse the query, with every value trimmed and in lower case."""
        return super().read({name: value.strip().lower() for name, value in params.items()})


def must_be(allowed: str, tidy: Callable[[str], str] = str) -> WrapValidator:
    """A validator that reports any bad value as "it must be `allowed`", in place of pydantic's own message."""

    def check(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(tidy(value) if isinstance(value, str) else value)
        except ValidationError:
            raise ValueError(f"it must be {allowed}") from None

    return WrapValidator(check)


def one_of(*literals: Any) -> WrapValidator:
    """A validator for the words of these `Literal` aliases. Spaces and hyphens stand for underscores."""
    words = sorted({word for each in literals for word in get_args(each.__value__)})
    return must_be(f"one of {', '.join(words)}", lambda text: re.sub(r"[\s_-]+", "_", text))


Flag = Annotated[bool, must_be("true or false")]
Moment = Annotated[datetime, must_be("a date or a time in ISO 8601, such as 2026-01-31T09:00Z", str.upper)]
