"""Timer triggers, on their six-field cron schedules, in UTC."""

import asyncio
import time
from datetime import UTC, datetime

from azure.functions.timer import TimerRequest

from ..telemetry import log
from .functions import Function


def is_due(schedule: str, moment: datetime) -> bool:
    """Each field is `*`, `*/n` or a number, which is all that the app uses."""
    parts = (moment.second, moment.minute, moment.hour, moment.day, moment.month, moment.isoweekday() % 7)
    return all(
        field == "*" or (part % int(field[2:]) == 0 if field.startswith("*/") else part == int(field))
        for field, part in zip(schedule.split(), parts, strict=True)
    )


async def keep_firing(function: Function, has_fired: asyncio.Event) -> None:
    """Once at the start, so that `serve` is ready with its tools, and then on schedule. Firings never overlap."""
    await _fire(function)
    has_fired.set()
    second = int(time.time())
    while True:
        second = max(second + 1, int(time.time()))
        await asyncio.sleep(second - time.time())
        if is_due(function.trigger["schedule"], datetime.fromtimestamp(second, UTC)):
            await _fire(function)


async def _fire(function: Function) -> None:
    try:
        await function.invoke(TimerRequest(past_due=False))
    except Exception as error:  # noqa: BLE001
        log.error("The timer %s failed: %r", function.name, error)
