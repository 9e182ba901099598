"""Every form of registry file loads as the clean one does."""

import json

import pytest

from shared.errors import SettingsError
from shared.registry import RegistryError, check_entries
from shared.registry.file import read_file

URL = "https://sfdc.example.com/mcp"
CLEAN = {"Name": "SFDC", "Url": URL, "roles": "Admin,Sales", "AuthEnabled": True}
TEXT = json.dumps([CLEAN], indent=2)
MAP = {"SFDC": {"type": "http", "url": URL, "roles": ["Admin", "Sales"], "authEnabled": True}}


@pytest.fixture
def load(tmp_path):
    def load(content):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (path := tmp_path / "servers.json").write_bytes(text if isinstance(text, bytes) else text.encode())
        return check_entries(read_file(path), "dev")

    return load


@pytest.mark.parametrize(
    "content",
    [
        *(TEXT.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")),
        TEXT.replace("\n", "\r\n"),
        "// Our servers\n" + TEXT.replace("true", "true, /* for now */").replace("}", "},"),
        [{key.upper(): value for key, value in CLEAN.items()}],
        [{"name": "SFDC", "url": URL, "Roles": "admin,SALES", "auth_enabled": True}],
        *([CLEAN | {"AuthEnabled": text}] for text in ("true", "True", " TRUE ")),
        *([CLEAN | {"roles": roles}] for roles in ("Admin, Sales", "Admin;Sales", ["Admin", " Sales"])),
        [CLEAN | {"Url": f"  {URL} "}],
        [CLEAN | {"id": "1", "_rid": "x", "_etag": "y", "_ts": 1, "Description": "Ours", "Scope": None}],
        CLEAN,
        {"servers": [CLEAN]},
        {"mcpServers": [CLEAN]},
        {"mcpServers": MAP},
        {"inputs": [], "servers": MAP},
        {"mcp": {"servers": MAP}},
    ],
)
def test_each_form_loads_as_the_clean_file_does(load, content):
    registry = load(content)
    (entry,) = registry.entries.values()
    assert (entry.id, entry.url, entry.roles, entry.auth_enabled) == ("sfdc", URL, {"admin", "sales"}, True)
    assert registry == load(TEXT)


@pytest.mark.parametrize(
    ("bad", "name", "reason"),
    [
        ({"Name": "Local", "command": "npx"}, "Local", "stdio"),
        (CLEAN | {"Name": "sfdc!"}, "sfdc!", "duplicate name"),
        ({"Name": "B", "Url": URL, "AuthEnable": True}, "B", "'AuthEnable': did you mean 'AuthEnabled'"),
        ({"Name": "B", "Url": URL, "Workspace": "w"}, "B", "did you mean 'Workspaces'"),
        ({"Name": "B", "Url": URL, "url": URL}, "B", "Url is given twice"),
        ({"Name": "B", "Url": URL, "RequireApproval": True}, "B", "did you mean 'Approval'"),
        ({"Url": URL}, "entry 2", "Name"),
        ("SFDC", "entry 2", "must be an object"),
        ({"Name": "B", "Url": "ftp://example.com"}, "B", "Url: it must be an address"),
        ({"Name": "B", "Url": "https://me:secret@example.com"}, "B", "credentials belong in Headers"),
        ({"Name": "B", "Url": URL + "/{{user.ID}}"}, "B", "user's variable"),
        ({"Name": "B", "Url": URL, "AuthEnabled": "maybe"}, "B", "AuthEnabled"),
        ({"Name": "B", "Url": URL, "TimeoutSeconds": True}, "B", "TimeoutSeconds"),
        ({"Name": "B", "Url": URL, "Headers": {"X-User-Email": "secret"}}, "B", "only the gateway sets"),
        ({"Name": "B", "Url": URL, "Headers": {"X-Key": "secret\r\nmore"}}, "B", "control code"),
        ({"Name": "B", "Url": URL, "Tools": {"x": {"Effect": "safe"}}}, "B", "Tools.x.Effect"),
        ({"Name": "B", "Url": URL, "Tools": {"x": {"Confirm": True}}}, "B", "Tools.x.Confirm"),
        ({"Name": "Gateway", "Url": URL}, "Gateway", "built-in"),
    ],
)
def test_a_bad_entry_is_left_out_with_its_reason(load, bad, name, reason):
    registry = load([CLEAN, bad])
    (rejected,) = registry.rejected
    assert (list(registry.entries), rejected.name) == (["sfdc"], name)
    assert reason in rejected.reason
    assert "secret" not in rejected.reason


def test_a_key_that_is_written_twice_is_not_silently_dropped(load):
    twice = '{"servers": {"A": {"url": "URL"}, "A": {"url": "URL"}, "B": {"url": "URL", "roles": "x", "roles": "*"}}}'
    reasons = [each.reason for each in load(twice.replace("URL", URL)).rejected]
    assert ("duplicate name" in reasons[0], reasons[1]) == (True, "roles is given twice")


def test_a_name_may_hold_joiners_and_no_break_spaces(load):
    assert list(load([CLEAN | {"Name": "Sales\u00a0Team \U0001f469\u200d\U0001f4bc"}]).entries) == ["sales_team"]


def test_an_entry_with_no_roles_is_warned_of(load):
    assert "nobody can use it" in load([{"Name": "A", "Url": URL}]).warnings[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.replace('"Url":', '"Url"'), "line 4"),
        (TEXT.replace("SFDC", "Zürich").encode("cp1252"), "line 3"),
        ("", "is empty"),
        ("5", "must hold a list"),
        ("[" * 100_000, "nested too deeply"),
        ('[{"TimeoutSeconds": NaN}]', "not finite"),
    ],
    ids=["syntax", "encoding", "empty", "number", "deep", "NaN"],
)
def test_a_broken_file_names_its_fault(load, content, message):
    with pytest.raises(RegistryError, match=f"servers.json.*{message}"):
        load(content)


@pytest.mark.parametrize(
    ("source", "has_file", "expected"),
    [
        ("auto", True, "file"),
        ("auto", False, "env"),
        ("JSON", True, "file"),
        ("file", True, "file"),
        ("env", True, "env"),
        ("PATH", True, "path"),
        ("INLINE", True, "inline"),
    ],
)
async def test_each_source(launch, server, tmp_path, source, has_file, expected):
    (path := tmp_path / "Other.json").write_text(json.dumps(server.entry(Name="Path")))
    gateway = await launch(
        server.entry(Name="File"),
        MCP_SERVER_SOURCE={"PATH": path, "INLINE": json.dumps([server.entry(Name="Inline")])}.get(source, source),
        MCP_SERVERS=json.dumps([server.entry(Name="Env")]),
        **({} if has_file else {"MCP_SERVERS_FILE": tmp_path / "none.json"}),
    )
    assert [each["id"] for each in (await gateway.get("servers"))["servers"]] == [expected]


async def test_a_misspelt_source_stops_the_start(launch):
    with pytest.raises(SettingsError, match="MCP_SERVER_SOURCE"):
        await launch(MCP_SERVER_SOURCE="cosmso")


async def test_a_file_that_breaks_leaves_the_last_good_registry(gateway, caplog):
    gateway.file.write_text("[{")
    await gateway.refresh()
    assert len(await gateway.tools()) == 4
    assert "mcpservers.json is not valid JSON: line 1" in caplog.text


async def test_a_file_that_was_never_good_is_named_to_callers(launch, tmp_path):
    (tmp_path / "mcpservers.json").write_text("[{")
    gateway = await launch()
    assert "line 1" in (await gateway.unavailable())["registry"]
    assert (await gateway.post_call("anything")).status_code == 503
