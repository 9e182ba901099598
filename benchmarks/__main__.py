"""Every figure in docs/performance.md: `python -m benchmarks`, or name some of the parts."""

import asyncio
import compileall
import sys

from tests.support.programs import ROOT

from . import (
    busy_store,
    cost,
    decisions,
    faults,
    following,
    health,
    host_memory,
    identity,
    large_guards,
    neighbours,
    paging,
    parts,
    quotas,
    rules,
    scale,
    scripts,
    seller_tasks,
    store,
)
from .load import FASTMCP, machine

PARTS = {
    "cost": cost.run,
    "identity": identity.run,
    "rules": rules.run,
    "quotas": quotas.run,
    "scale": scale.run,
    "parts": parts.run,
    "soak": scale.soak,
    "faults": faults.run,
    "health": health.run,
    "store": store.run,
    "busy_store": busy_store.run,
    "following": following.run,
    "paging": paging.run,
    "seller_tasks": seller_tasks.run,
    "scripts": scripts.beside_fastmcp,
    "script_writes": scripts.beside_single_writes,
    "script_growth": scripts.growth,
    "decisions": decisions.run,
    "large_guards": large_guards.run,
    "host_memory": host_memory.run,
    "neighbours": neighbours.run,
}

if unknown := set(sys.argv[1:]) - PARTS.keys():
    sys.exit(f"There is no part named {unknown.pop()}. The parts are {', '.join(PARTS)}.")
# FastMCP is installed with its bytecode, which PYTHONDONTWRITEBYTECODE would deny to the gateway alone.
compileall.compile_dir(ROOT / "shared", quiet=1)
print(f"{machine()}, FastMCP {FASTMCP}")
misses = []
for name in sys.argv[1:] or PARTS:
    print(f"\n## {name}", flush=True)
    try:
        asyncio.run(PARTS[name]())
    except SystemExit as miss:
        misses.append(str(miss))
sys.exit("\n".join(misses) or None)
