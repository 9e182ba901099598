import pytest

from ..support.harness import MANAGER
from ..support.programs import need, search_model
from ..support.scripted import tool

TOOLS = [
    tool("listOpenOpportunities") | {"description": "Deals that have not closed."},
    tool("find_meetings") | {"description": "Events on the calendar."},
    tool("get_salary") | {"description": "What an employee is paid."},
]


@pytest.fixture
async def entry(scripted):
    return (await scripted(TOOLS)).entry(Prefix="", Tools={"get_salary": {"roles": "Manager"}})


async def test_names_are_split_words_are_stemmed_and_hidden_tools_stay_hidden(launch, entry):
    gateway = await launch(entry)
    for query, expected in {
        "an open opportunity": ["listOpenOpportunities"],
        "meeting": ["find_meetings"],
        "salaries": [],
        "the": [],
    }.items():
        assert list(await gateway.tools(q=query)) == expected
    assert list(await gateway.tools(MANAGER, q="employee salaries, meeting")) == ["get_salary", "find_meetings"]
    assert list(await gateway.tools(q="employee salaries, meeting", limit=1)) == ["find_meetings"]


async def test_embeddings_find_by_meaning(launch, entry):
    gateway = await launch(entry, GATEWAY_SEARCH_MODEL=need(search_model))
    assert list(await gateway.tools(q="my appointments tomorrow", limit=1)) == ["find_meetings"]
    assert ["get_salary" in await gateway.tools(*who, q="wages", limit=1) for who in ([MANAGER], [])] == [True, False]


async def test_a_model_that_cannot_be_loaded_leaves_keywords(launch, entry, tmp_path, caplog):
    assert list(await (await launch(entry, GATEWAY_SEARCH_MODEL=tmp_path)).tools(q="meeting")) == ["find_meetings"]
    assert "GATEWAY_SEARCH_MODEL failed" in caplog.text
