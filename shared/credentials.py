"""The gateway's own Entra identity."""

import os
from typing import TYPE_CHECKING

from .errors import SettingsError
from .settings import Settings

if TYPE_CHECKING:
    from azure.core.credentials_async import AsyncTokenCredential


def new_credential(settings: Settings, client_id: str | None = None) -> "AsyncTokenCredential":
    """The managed identity; or, locally, the Azure CLI's login. The caller closes it."""
    from azure.identity.aio import AzureCliCredential, ManagedIdentityCredential

    # Without both of these the SDK would go looking for a metadata address.
    if os.environ.get("IDENTITY_ENDPOINT") and os.environ.get("IDENTITY_HEADER"):
        return ManagedIdentityCredential(client_id=client_id or settings.client_id, retry_total=1)
    if settings.local:
        return AzureCliCredential()
    raise SettingsError("the app has no managed identity: IDENTITY_ENDPOINT and IDENTITY_HEADER are not set")
