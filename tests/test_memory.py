import asyncio
import gc

import pytest

from shared import memory
from shared.api.limits import MEMORY_BUDGET_BYTES, SMALL_VALUE_BYTES

SHARE = MEMORY_BUDGET_BYTES // 3
DENSE = b"[]," * 600_000


@pytest.fixture
async def hold():
    """Start a task that covers a value, and keeps it until it is cancelled."""
    tasks = []

    async def start(size, party, data=None):
        async def run():
            with memory.Lease():
                await memory.cover(size, party)
                if data:
                    await memory.settle(data)
                task.has_room = True
                await asyncio.Event().wait()

        tasks.append(task := asyncio.create_task(run()))
        task.has_room = False
        await settled()
        return task

    yield start
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def settled():
    for _ in range(200):
        await asyncio.sleep(0)


async def test_a_large_value_waits_for_room_and_a_small_one_does_not(hold):
    first, *_ = [await hold(SHARE, party) for party in "abc"]
    large, small = await hold(SMALL_VALUE_BYTES + 1, "d"), await hold(SMALL_VALUE_BYTES, "d")
    assert small.has_room
    assert not large.has_room
    first.cancel()
    await settled()
    assert large.has_room


async def test_one_party_cannot_take_the_whole_budget(hold):
    await hold(SHARE, "a")
    assert not (await hold(SHARE, "a")).has_room
    assert (await hold(SHARE, "b")).has_room


async def test_what_a_value_turns_out_not_to_need_is_given_back(hold):
    await hold(SHARE, "a", b"x" * 2**20)
    assert (await hold(SHARE // 2, "a")).has_room


async def test_one_dense_value_at_a_time_may_overdraw(hold):
    first, second = [await hold(len(DENSE), party, DENSE) for party in "ab"]
    assert first.has_room
    assert not second.has_room
    first.cancel()
    await settled()
    assert second.has_room


async def test_plain_text_does_not_wait_for_the_overdraft(hold):
    await hold(len(DENSE), "a", DENSE)
    await hold(SHARE - 2**20, "b")
    assert (await hold(2**20, "b", b"[" + b" " * (2**20 - 1))).has_room


async def test_a_small_value_does_not_take_the_place_of_a_large_one():
    with memory.Lease() as lease:
        await memory.cover(2**20, "a")
        await memory.settle(b"x" * 2**20)
        await memory.cover(2, "a")
        await memory.settle(b"{}")
        assert lease.size == 2**20


async def test_the_collector_makes_no_full_pass_over_a_large_value():
    usual = gc.get_threshold()
    with memory.Lease():
        await memory.cover(2**22, "a")
        before = gc.get_stats()[2]["collections"]
        value = [[] for _ in range(1_400_000)]
        assert gc.get_stats()[2]["collections"] == before
        del value
    assert gc.get_threshold() == usual
