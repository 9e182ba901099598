"""The settings of a local run: the environment, over local.settings.json, over what `serve` assumes."""

import os
from pathlib import Path

from ..errors import SettingsError
from ..registry.file import RegistryError, decode, parse

FILE = Path("local.settings.json")


def local_environment(defaults: dict[str, str] | None = None) -> dict[str, str]:
    layers = ({"GATEWAY_LOCAL": "true", "GATEWAY_AUTH": "none"}, defaults or {}, _file_values(), os.environ)
    return {name.upper(): value for layer in layers for name, value in layer.items() if value}


def _file_values() -> dict[str, str]:
    if not FILE.exists():
        return {}
    try:
        text = decode(FILE.read_bytes(), FILE.name)
        if not text.strip():
            raise SettingsError(f'{FILE.name} is empty; for no settings, delete it or write {{"Values": {{}}}}')
        document = parse(text, FILE.name)
    except (RegistryError, OSError) as error:
        raise SettingsError(str(error)) from None
    if not isinstance(document, dict) or not isinstance(document.get("Values"), dict) or document.get("IsEncrypted"):
        raise SettingsError(f"{FILE.name} must hold its settings, unencrypted, in an object named Values")
    for name, value in document["Values"].items():
        if isinstance(value, dict | list):
            raise SettingsError(f"{FILE.name}: {name} must be text")
    return {name: str(value) for name, value in document["Values"].items() if value is not None}
