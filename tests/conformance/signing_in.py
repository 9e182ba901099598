"""The gateway as the suite's OAuth client. This plays SalesCoach and the browser, by the public routes alone."""

import asyncio
import json
import os
import sys
import tempfile
from pathlib import Path

import httpx

from ..support.harness import Running

REDIRECT_URI = "http://localhost:3000/{issuer_hash}/callback"
MOST_SIGN_INS = 10
"""Well over what the suite allows, so that it is the gateway that has to stop asking."""


async def sign_in(gateway, link):
    async with httpx.AsyncClient(trust_env=False) as browser:
        callback = (await browser.get(link)).headers["Location"]
    return said(await gateway.send("POST", "sign-ins/finish", json={"callback_url": callback})).is_success


def said(response):
    print(response.text, file=sys.stderr)
    return response


async def use(gateway):
    for _ in range(MOST_SIGN_INS):
        listing = said(await gateway.send("GET", "tools")).json()
        if listing["tools"]:
            call = said(await gateway.post_call(listing["tools"][0]["name"], can_ask_user=True)).json()
            link = call["questions"][0]["url"] if call.get("questions") else None
        elif any(each["code"] == "sign_in_required" for each in listing["unavailable"]):
            link = said(await gateway.send("POST", "sign-ins", json={"server": "mock"})).json().get("url")
        else:
            link = None
        if not (link and await sign_in(gateway, link)):
            return


async def main(url):
    given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    entry = {"Name": "Mock", "Url": url, "roles": "*", "UserAuth": "oauth"}
    entry |= {"OAuthClientId": given.get("client_id"), "OAuthClientSecret": given.get("client_secret")}
    settings = {"MCP_SERVERS": json.dumps([entry]), "GATEWAY_OAUTH_REDIRECT_URI": REDIRECT_URI}
    with tempfile.TemporaryDirectory() as folder:
        gateway = await Running(Path(folder), settings).start()
        await use(gateway)
        await gateway.stop()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[-1]))
