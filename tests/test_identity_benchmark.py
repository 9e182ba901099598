from benchmarks.identity import KINDS, measure
from benchmarks.load import Work


async def test_every_kind_of_read_is_answered_and_measured():
    figures = await measure(rounds=1, calls=40, work=Work(servers=1, tools=2, users=2))
    assert {kind: len(each["cpu"]) for kind, each in figures.items()} == dict.fromkeys(KINDS, 1)
