"""The guarantees, under any order of deliveries, crashes, stalls, decisions and store faults."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from shared.api.calls import CallRequest
from shared.auth import Caller
from shared.calls import approvals
from shared.calls.keys import keyed_id

from .simulation import FATES, NAMES, World

CALLER = Caller(email="seller@example.com")
CHOICE = st.integers(0, 7)
STEPS = st.lists(st.sampled_from(["ok"] * 8 + FATES), max_size=7)
"""What becomes of an actor's next steps. After these it stalls, until it is resumed."""


class Guarantees(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world, self.tool, self.id = World(), None, keyed_id("call", CALLER, "key")

    @initialize(tool=st.sampled_from(NAMES), steps=STEPS)
    def first_request(self, tool, steps):
        self.tool = tool
        self.resend(["ok", "ok", *steps])

    @rule(steps=STEPS)
    def resend(self, steps):
        async def submit():
            request = CallRequest(tool=self.tool, arguments={"id": self.id}, wait_seconds=0)
            self.world.accepted.add((await self.world.calls.submit(CALLER, request, "key")).id)

        self.drive(self.world.spawn(submit()), steps)

    @precondition(lambda self: self.world.jobs)
    @rule(choice=CHOICE, copies=st.lists(STEPS, max_size=3))
    def deliver_any_number_of_times(self, choice, copies):
        job = self.world.jobs.pop(choice % len(self.world.jobs))
        for steps in copies:
            self.drive(self.world.deliver(job), steps)

    @precondition(lambda self: self.world.blocked())
    @rule(choice=CHOICE, steps=STEPS, then_crash=st.sampled_from([False, False, False, True]))
    def resume(self, choice, steps, then_crash):
        actor, _ = self.world.blocked()[choice % len(self.world.blocked())]
        self.drive(actor, steps)
        actor.is_dead = then_crash

    @rule(seconds=st.sampled_from([1, 1, 16, 16, 16, 4000]), steps=STEPS)
    def wait_and_sweep(self, seconds, steps):
        self.world.pass_time(seconds)
        self.drive(self.world.spawn(self.world.ledger.sweep()), steps)

    @rule(steps=STEPS)
    def cancel(self, steps):
        self.drive(self.world.spawn(self.world.calls.cancel(CALLER, self.id)), steps)

    @precondition(lambda self: self.tool == "create_held")
    @rule(approved=st.sampled_from([True, True, False]), steps=STEPS)
    def decide(self, approved, steps):
        async def decide():
            await approvals.decide(
                self.world.ledger, CALLER, await self.world.calls.find(CALLER, self.id), approved, None
            )

        self.drive(self.world.spawn(decide()), steps)

    @precondition(lambda self: self.world.delayed)
    @rule()
    def land_a_delayed_write(self):
        self.world.commit(*self.world.delayed.pop(0))

    def drive(self, actor, steps):
        for fate in steps:
            for _, gate in self.world.blocked(actor)[:1]:
                self.world.release(gate, fate)

    def run_without_faults(self, seconds):
        world = self.world
        world.pass_time(seconds)
        world.spawn(world.ledger.sweep())
        for _ in range(2):
            jobs, world.jobs = world.jobs, []
            for job in jobs:
                world.deliver(job)
            while blocked := world.blocked():
                world.release(blocked[0][1], "ok")

    @invariant()
    def nothing_runs_that_should_not_and_no_final_state_changes(self):
        runs, record = self.world.runs[self.id], self.world.records().get(self.id, {})
        assert self.world.violations == []
        assert runs <= (4 if self.tool == "get" else 1)
        assert runs == 0 or record.get("error", {}).get("may_have_run", True)
        assert runs > 0 or "result" not in record

    def teardown(self):
        """With the faults over, the sweep and the orchestrator alone must bring every accepted call to its end."""
        world = self.world
        try:
            for _ in range(6):
                self.run_without_faults(16)
            assert all(record["status"] != "running" for record in world.records().values())
            self.run_without_faults(4000)
            assert all("finished_at" in record for record in world.records().values())
            assert world.accepted <= world.records().keys()
            self.nothing_runs_that_should_not_and_no_final_state_changes()
            for actor in world.actors:
                assert not actor.task.done() or actor.task.exception() is None
        finally:
            world.end()


TestGuarantees = Guarantees.TestCase
TestGuarantees.settings = settings(
    max_examples=400,
    stateful_step_count=20,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
