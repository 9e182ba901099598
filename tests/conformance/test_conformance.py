"""The official suite: our transport as its client, and the gateway, in front of a fixture, as its server."""

import asyncio
import json
import os
import subprocess
import sys

import pytest

from ..support.processes import clean_environment
from ..support.programs import ROOT, conda_programs, need, node
from . import fixture

LEGACY, MODERN = "2025-11-25", "2026-07-28"
CLIENT = [
    *((name, LEGACY) for name in ("initialize", "tools_call", "sse-retry", "json-schema-2020-12-preservation")),
    *(
        (name, MODERN)
        for name in (
            *(
                "tools_call",
                "request-metadata",
                "http-standard-headers",
                "http-custom-headers",
                "http-invalid-tool-headers",
            ),
            *("sep-2322-client-request-state", "json-schema-ref-no-deref", "json-schema-2020-12-preservation"),
        )
    ),
]
SIGNING_IN = [
    *(f"metadata-{name}" for name in ("default", "var1", "var2", "var3", "issuer-mismatch")),
    *(f"scope-{name}" for name in ("from-www-authenticate", "from-scopes-supported", "omitted-when-undefined")),
    *("scope-step-up", "scope-retry-limit", "offline-access-scope", "offline-access-not-supported"),
    *(f"token-endpoint-auth-{name}" for name in ("basic", "post", "none")),
    *("pre-registration", "resource-mismatch", "authorization-server-migration"),
    *(f"iss-{name}" for name in ("supported", "not-advertised", "supported-missing")),
    *(f"iss-{name}" for name in ("wrong-issuer", "unexpected", "normalized")),
    *("2025-03-26-oauth-metadata-backcompat", "2025-03-26-oauth-endpoint-fallback"),
]
IN_BOTH_ERAS = [
    *("tools-list", "dns-rebinding-protection", "json-schema-2020-12", "server-sse-multiple-streams"),
    *(f"resources-{name}" for name in ("list", "read-text", "read-binary", "templates-read")),
    *(f"prompts-{name}" for name in ("list", "get-simple", "get-with-args", "get-embedded-resource", "get-with-image")),
    "completion-complete",
    *(
        f"tools-call-{kind}"
        for kind in ("simple-text", "image", "audio", "embedded-resource", "mixed-content", "error")
    ),
]
SERVER = [
    *((name, LEGACY) for name in ("server-initialize", "ping", "server-session-lifecycle", *IN_BOTH_ERAS)),
    *(
        (name, LEGACY)
        for name in ("tools-call-elicitation", "elicitation-sep1034-defaults", "elicitation-sep1330-enums")
    ),
    *(
        (f"input-required-result-{name}", MODERN)
        for name in (
            *("basic-elicitation", "request-state", "multi-round", "missing-input-response"),
            *("result-type", "unsupported-methods", "tampered-state", "validate-input"),
        )
    ),
    *(
        (name, MODERN)
        for name in (
            "server-stateless",
            "sep-2164-resource-not-found",
            "caching",
            "http-header-validation",
            "http-custom-header-server-validation",
            *IN_BOTH_ERAS,
        )
    ),
    *(
        (f"tasks-{name}", None)
        for name in (
            "lifecycle",
            "capability-negotiation",
            "wire-fields",
            "request-state-removal",
            "request-headers",
            "dispatch-and-envelope",
            "required-task-error",
            "mrtr-input",
            "mrtr-composition",
        )
    ),
]


async def failed_checks(folder, scenario, version, *arguments):
    options = ["--scenario", scenario, "--output-dir", folder, *(["--spec-version", version] if version else [])]
    command = need(lambda: node("conformance", *arguments, *options, program=conda_programs() / "node"))
    env = clean_environment() | {"PYTHONPATH": os.fspath(ROOT)}
    done = await asyncio.to_thread(subprocess.run, command, env=env, cwd=folder, capture_output=True, text=True)
    checks = [check for path in folder.rglob("checks.json") for check in json.loads(path.read_text())]
    assert any(check["status"] in ("SUCCESS", "FAILURE") for check in checks), done.stdout + done.stderr
    return {check["id"]: check.get("errorMessage") for check in checks if check["status"] in ("FAILURE", "WARNING")}


@pytest.mark.parametrize(("scenario", "version"), CLIENT)
async def test_as_a_client(tmp_path, scenario, version):
    command = f"{sys.executable} -m tests.conformance.client"
    assert await failed_checks(tmp_path, scenario, version, "client", "--command", command) == {}


@pytest.mark.parametrize("scenario", SIGNING_IN)
async def test_as_a_client_that_signs_in(tmp_path, scenario):
    command = f"{sys.executable} -m tests.conformance.signing_in"
    assert await failed_checks(tmp_path, f"auth/{scenario}", None, "client", "--command", command) == {}


@pytest.mark.parametrize(("scenario", "version"), SERVER)
async def test_as_a_server(scripted, launch, tmp_path, scenario, version):
    server = await scripted(fixture.TOOLS)
    server.on["tools/call"] = fixture.answer
    server.on |= fixture.RELAYED
    gateway = await launch(
        server.entry(Prefix="", roles="*", McpRelay=["resources", "prompts"]),
        GATEWAY_DEV_USER="suite@example.com",
    )
    assert await failed_checks(tmp_path, scenario, version, "server", "--url", f"{gateway.url}/mcp") == {}
