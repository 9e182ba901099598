"""What a call costs, beside a bare forwarder: `python -m benchmarks.cost`."""

import asyncio
import statistics
from contextlib import ExitStack

from .load import Work, drive, gateway_for, machine, megabytes, module_process, rest_call, spread, table

ROUNDS = 5
CALLS = 4000


async def main():
    work = Work()
    with ExitStack() as stack:
        fleet = stack.enter_context(module_process("fleet", work.tools))
        contenders = {
            "Forwarder": stack.enter_context(module_process("forwarder", fleet.url)),
            "Gateway": stack.enter_context(gateway_for(fleet.url, work.servers)),
        }
        runs = {name: [] for name in contenders}
        for round_number in range(ROUNDS + 1):
            for name, process in contenders.items():
                figures = await drive(process, rest_call, work, CALLS, seed=round_number)
                if round_number:  # The first round warms up.
                    runs[name].append(figures)
        rows = [
            [
                name,
                *(spread([run[key] for run in runs[name]]) for key in ("cpu", "median", "p99")),
                f"{megabytes(process):.0f}",
            ]
            for name, process in contenders.items()
        ]
    print(machine())
    table(["", "CPU a call, ms", "Median, ms", "p99, ms", "Memory, MB"], rows)
    floor, ours = (statistics.median(run["cpu"] for run in runs[name]) for name in contenders)
    print(f"\nThe gateway takes {ours / floor:.2f} times the forwarder's CPU.")


if __name__ == "__main__":
    asyncio.run(main())
