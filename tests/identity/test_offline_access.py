"""A provider may refuse offline access in any way, even on a page of its own, so an entry decides what is asked for."""

import pytest
from yarl import URL

from ..support.authorization import REDIRECT
from .test_oauth import OAUTH, start


@pytest.mark.parametrize(
    ("listed", "scopes", "asked"),
    [
        ("offline_access", "read", {"scope": "read"}),
        ("refresh_token", "read", {"scope": "read"}),
        ("other", "read", {"scope": "read"}),
        ("refresh_token", None, {"scope": "read"}),
        ("other", None, {"scope": "read"}),
        ("offline_access", None, {"scope": "read offline_access", "prompt": "consent"}),
        ("other", "read offline_access", {"scope": "read offline_access", "prompt": "consent"}),
    ],
)
async def test_only_an_entry_with_no_scopes_has_offline_access_added_and_only_if_it_is_listed(
    launch, server, authorization, listed, scopes, asked
):
    authorization.metadata = {"scopes_supported": ["read", listed]}
    gateway = await launch(authorization.protect(server).entry(**OAUTH, OAuthScopes=scopes), **REDIRECT)
    query = URL((await start(gateway)).json()["url"]).query
    assert {name: query[name] for name in ("scope", "prompt", "access_type") if name in query} == asked
