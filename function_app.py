"""The entry point that Azure Functions loads. Bad settings stop it here, by name.

HTTP            shared/functions/routes/     discovery, calls and the rest of the API
Orchestration   shared/functions/durable.py  `orchestrate_call` runs each attempt as the activity `attempt_call`
Timers          shared/functions/timers.py   refresh the registry, recover open calls, remove old records

docs/architecture.md follows one call from here to the socket.
"""

from shared.functions import GatewayApp, settle_memory
from shared.settings import load_settings

app = GatewayApp(load_settings())
settle_memory()
