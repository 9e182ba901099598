import asyncio
import time

import pytest

from shared.pacing import pause, timeout_less_pauses


async def test_waiting_for_slices_behind_other_work_is_not_held_against_a_server():
    async def work_a_while():
        async with timeout_less_pauses(0.2):
            await pause("a test's")
            time.sleep(0.02)  # noqa: ASYNC251 - it stands for parsing
            return True

    assert all(await asyncio.gather(*(work_a_while() for _ in range(30))))


async def test_any_other_wait_still_times_out():
    async def pause_and_hang():
        async with timeout_less_pauses(0.05):
            await pause("a test's")
            await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        await pause_and_hang()
