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


def with_examples(entry, **examples):
    return entry | {"Tools": entry["Tools"] | {name: {"Examples": each} for name, each in examples.items()}}


async def test_a_change_to_a_rule_is_searched_after_the_next_refresh(launch, entry):
    gateway = await launch(entry)
    assert list(await gateway.tools(q="my quarter")) == []
    await gateway.register(with_examples(entry, listOpenOpportunities="how is my quarter going?"))
    assert list(await gateway.tools(q="my quarter")) == ["listOpenOpportunities"]
    await gateway.register(entry | {"Tools": {"find_meetings": {"Description": "This quarter's agenda."}}})
    assert list(await gateway.tools(q="my quarter")) == ["find_meetings"]


@pytest.mark.parametrize("form", ["mcp", "openai", "anthropic"])
async def test_examples_are_never_sent_to_the_model(launch, entry, form):
    gateway = await launch(with_examples(entry, find_meetings=["who am I seeing on Tuesday?"]))
    listing = str((await gateway.get("tools", q="seeing", format=form))["tools"])
    assert "find_meetings" in listing
    assert "Tuesday" not in listing


async def test_tools_with_examples_do_not_bury_a_better_one_without(launch, scripted):
    server = await scripted([*TOOLS, *(tool(f"report_{number}") for number in range(8))])
    examples = ["show the team's numbers for next week", "show numbers from the team meeting next week"]
    gateway = await launch(server.entry(Prefix="", Tools={"report_*": {"Examples": examples}}))
    assert "find_meetings" in await gateway.tools(q="show the team's meetings next week", limit=2)


async def test_embeddings_find_by_the_meaning_of_an_example(launch, scripted):
    entry = (await scripted([*TOOLS, tool("q1")])).entry(Prefix="", Tools={"q1": {"Examples": "Will it rain today?"}})
    gateway = await launch(entry, GATEWAY_SEARCH_MODEL=need(search_model))
    assert list(await gateway.tools(q="umbrella weather for my appointments", limit=1)) == ["q1"]
    assert list(await gateway.tools(q="my appointments tomorrow", limit=1)) == ["find_meetings"]
