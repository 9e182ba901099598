"""The value of `CallQuota` and `UserCallQuota`."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}
_WRITTEN = re.compile(rf"\s*([0-9]{{1,12}})\s*/\s*({'|'.join(_SECONDS)})\s*")


@dataclass(frozen=True, slots=True)
class Quota:
    calls: int
    period: str

    @property
    def seconds(self) -> int:
        return _SECONDS[self.period]

    def __str__(self) -> str:
        return f"{self.calls}/{self.period}"


def _parse(value: Any) -> Quota:
    written = _WRITTEN.fullmatch(str(value).lower())
    if not written:
        raise ValueError('it must be a number of calls for each second, minute, hour or day, such as "15000/day"')
    if not int(written[1]):
        raise ValueError("it must allow at least one call; to stop every call, set Enabled to false")
    return Quota(int(written[1]), written[2])


type WrittenQuota = Annotated[Quota, PlainValidator(_parse), PlainSerializer(str)]
