"""What a rule's expressions see of a call."""

from ..jsontext import Object
from .record import Record


def variables_of(call: Record, arguments: Object) -> Object:
    caller = call.caller
    user = {
        "email": caller.email,
        "roles": sorted(caller.roles),
        "region": caller.region,
        "workspace": caller.workspace,
    }
    return {"args": arguments, "user": user, "call": {"id": call.id}}
