"""Keeping other web sites out. A page can reach any address, by a form or by rebinding its own name to it."""

import re
from collections.abc import Collection, Mapping
from urllib.parse import urlsplit

from ..errors import Problem
from ..settings import Settings

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "[::1]")

_AZURE_HOSTS = "*.azurewebsites.net"
"""For when Azure does not tell the app its name. No other site can rebind one of these: Microsoft keeps their DNS, and
sends a request for each only to the app that owns it."""

_PORT = re.compile(r":\d+$")


def own_hosts(settings: Settings) -> Collection[str]:
    """The names by which this gateway is known: the platform's, and any that its identifier URIs give."""
    if settings.local:
        return LOOPBACK_HOSTS
    named = (urlsplit(audience).hostname for audience in settings.audience if audience.startswith("https://"))
    return [host.lower() for host in (settings.website_host or _AZURE_HOSTS, *named) if host]


def refuse_other_sites(headers: Mapping[str, str], hosts: Collection[str] = LOOPBACK_HOSTS) -> None:
    host = headers.get("host", "").lower()
    if host and not _is_among(_PORT.sub("", host), hosts):
        raise Problem("forbidden", f"The Host header must be one of this gateway's own names: {', '.join(hosts)}.")
    if "origin" in headers and headers["origin"].lower() not in (f"http://{host}", f"https://{host}"):
        raise Problem("forbidden", "Requests from other web sites are refused.")


def _is_among(name: str, hosts: Collection[str]) -> bool:
    return name in hosts or (_AZURE_HOSTS in hosts and name.endswith(_AZURE_HOSTS.removeprefix("*")))
