"""The app as a host sees it: its functions, their triggers, and the limits in host.json."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import azure.functions as func

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    trigger: dict[str, Any]
    code: Callable[..., Awaitable[Any]]
    inputs: dict[str, str]

    def invoke(self, value: Any) -> Awaitable[Any]:
        return self.code(**{self.trigger["name"]: value}, **self.inputs)


def index(app: func.FunctionRegister, durable_port: int) -> dict[str, list[Function]]:
    """By the type of their trigger, in the alphabetical order in which the real host matches routes."""
    client = json.dumps({"taskHubName": "embedded", "rpcBaseUrl": f"http://{LOOPBACK}:{durable_port}"})
    found: dict[str, list[Function]] = {}
    for function in sorted(app.get_functions(), key=lambda function: str(function.get_function_name()).lower()):
        bindings = [json.loads(binding) for binding in function.get_raw_bindings()]
        trigger = next(binding for binding in bindings if binding["type"].endswith("Trigger"))
        inputs = {binding["name"]: client for binding in bindings if binding["type"] == "durableClient"}
        name = str(function.get_function_name())
        found.setdefault(trigger["type"], []).append(Function(name, trigger, function.get_user_function(), inputs))
    return found


def host_json() -> dict[str, Any]:
    """In the wheel it is inside the package; in a checkout, beside it."""
    package = Path(__file__).parents[1]
    path = next(path for path in (package / "host.json", package.parent / "host.json") if path.exists())
    return dict(json.loads(path.read_text()))
