"""The parts, wired together once per process. Making them opens no connection."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from aiohttp.abc import AbstractResolver

from .auth import authenticator_for
from .calls.admit.admission import Admission
from .calls.admit.readmission import Readmission
from .calls.admit.screen import Screen
from .calls.asks.sign_ins import SignInWaits
from .calls.deciding import Decider
from .calls.ledger.index import Filing, filing_of
from .calls.ledger.ledger import Engine, Ledger
from .calls.ledger.listing import Lists
from .calls.ledger.retention import remove_expired
from .calls.ledger.survey import Surveys
from .calls.ledger.sweep import remove_stray_items, sweep
from .calls.ledger.twins import Twins
from .calls.ledger.watcher import Watcher
from .calls.run import inline
from .calls.run.execution import Executor
from .calls.run.verifier import Verifier
from .calls.run.worker import Worker
from .calls.service import Calls
from .calls.showing import Viewer
from .calls.undoing import Undoer
from .catalog import Catalog
from .catalog.health import Health
from .catalog.lookout import Lookout
from .catalog.personal import PersonalListings
from .catalog.pins import Pins
from .catalog.refresh import Snapshots
from .catalog.search import Search
from .identity import Keyring
from .identity.sign_ins import SignIns
from .limits.quotas import Quotas
from .limits.shares import REQUESTS, RateLimit, RequestLimit, Shares
from .model_tools.builtins import Builtins
from .model_tools.handles import Handles
from .registry.editor import Editor
from .registry.variables import Variables
from .relay import Relay, Sender
from .rules.baselines import Baselines
from .rules.disclosure import Disclosure
from .rules.locks import Locks
from .rules.marks import Marks
from .rules.reads import RuleReads
from .rules.undo_checks import UndoChecks
from .scripts.children import Children
from .scripts.service import Scripts
from .scripts.tools import Tools
from .settings import Settings
from .store import Contents, Documents, Sealer, Store, StoreError, open_store
from .store.erasures import ErasureGuard, remove_old_notes
from .store.resealing import reseal_documents, reseal_values
from .turns import Turns
from .turns.plan import adapter
from .turns.record import filing_of as filing_of_turn
from .turns.record import stowed as stowed_turn
from .upstream import Upstreams
from .webhooks.outbox import Outbox
from .webhooks.receiver import Webhook


class Gateway:
    def __init__(
        self,
        settings: Settings,
        engine: Engine,
        store: Store | None = None,
        resolver: AbstractResolver | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.settings = settings
        self.engine = engine
        self.store: Store = ErasureGuard(store or open_store(settings))
        self.authenticator = authenticator_for(settings)
        sealer = Sealer.from_settings(settings)

        # Which tools there are, and how their servers are reached.
        self.variables = Variables(self.store, sealer)
        self.upstreams = Upstreams(settings, resolver)
        self.keyring = Keyring(settings, self.variables, self.store, sealer, self.upstreams, clock)
        self.sign_ins = SignIns(self.keyring, clock)
        self.pins = Pins(self.store)
        self.snapshots = Snapshots(settings, self.store, sealer, self.upstreams, self.keyring, self.pins)
        self.health = Health(self.store)
        self.personal = PersonalListings(settings, self.upstreams, self.pins, self.health)
        self.catalog = Catalog(settings, self.snapshots, self.personal, self.keyring)
        self.lookout = Lookout(self.catalog, self.snapshots, self.health)
        self.editor = Editor(settings, self.snapshots.source)
        self.search = Search(settings)

        # Limits.
        self.request_limit, requests = RequestLimit(), Shares(REQUESTS)
        self.rate = RateLimit(settings.user_calls_per_minute)
        self.quotas = Quotas(settings.environment, self.store, sealer, clock)

        # Keeping calls, and showing them.
        contents, self._marks = Contents(self.store, sealer), Marks(self.store, clock)
        self.ledger = ledger = Ledger(self.store, contents, engine, settings.lease_seconds, clock)
        self.twins, self.locks = Twins(self.store, ledger), Locks(self.store, ledger)
        self._watcher = Watcher(self.store, ledger, requests)
        disclosure = Disclosure(self.catalog, contents, self._marks)
        self.viewer = viewer = Viewer(contents, disclosure, self.catalog, self._watcher, clock)
        self.sign_in_waits = SignInWaits(self.catalog, self.sign_ins, ledger)
        self.outbox: Outbox | None = None
        if settings.webhook_url and settings.webhook_secret:
            webhook = Webhook(settings.webhook_url, settings.webhook_secret, self.upstreams.network)
            self.outbox = Outbox(self.store, ledger.documents, webhook, clock)

        # Sending.
        sender = Sender(settings, self.upstreams, self.keyring, self.quotas, self.health)
        self.relay = Relay(self.catalog, sender, self.rate, requests, self._marks, clock)
        self.handles = Handles(self.store, ledger, self._watcher, viewer, self.catalog)
        self.builtins = Builtins(settings, self.catalog, self.search, self.handles, self._marks, self.relay.read)
        executor = Executor(self.upstreams, self.health, self.keyring, contents, self._marks, self.builtins, clock)

        # Admitting, and the two lanes.
        screen = Screen(settings, ledger, self._marks, adapter)
        reads = RuleReads(self.catalog.find_again, ledger, screen.draft, partial(inline.attempt, executor))
        baselines = Baselines(ledger, reads, self.twins)
        admission = Admission(
            settings,
            self.catalog,
            self.builtins,
            screen,
            reads,
            self.twins,
            ledger,
            self.keyring,
            self.rate,
            self.quotas,
        )
        verifier = Verifier(ledger, viewer, self.catalog, reads, baselines, self.keyring)
        children = Children(admission, executor, ledger, viewer, self.handles)
        self.scripts = admission.scripts = scripts = Scripts(children, self._watcher, Tools(self.catalog, self.keyring))
        readmission = Readmission(
            admission, baselines, self.locks, UndoChecks(self.catalog, ledger, self._watcher, self.locks)
        )
        self.worker = Worker(ledger, readmission, executor, verifier, self.sign_in_waits, scripts.advance)
        self.calls = Calls(admission, executor, ledger, self._watcher, viewer, self.handles, requests, scripts)
        self.turns = Turns(self.store, self.calls)
        self.decider, self.undoer = Decider(self.calls), Undoer(self.calls)
        self.builtins.undo = self.undoer.of_call

        # Finding what is kept.
        kinds: list[tuple[Documents[Any], Callable[[Any], Filing]]] = [
            (ledger.documents, filing_of),
            (self.turns.documents, filing_of_turn),
            (self.handles.documents, lambda kept: Filing(kept.owner, None, 0)),
        ]
        self.surveys = Surveys(self.store, ledger.history, contents.lists, kinds, clock)
        self.lists = Lists(ledger, self.surveys)

        # What follows a change to a record.
        ledger.announcer = self.outbox
        ledger.on_failure = self.twins.note_failure
        ledger.on_task_left = self.worker.cancel_task
        ledger.end_of_sign_in = self.sign_in_waits.end_of
        ledger.on_child_change, ledger.backlog.on_filing = scripts.note_change, scripts.note_filing
        ledger.stop_script = scripts.stop

    async def sweep(self) -> StoreError | None:
        """Restart whatever is overdue. Returns the store's error if a call had to be left for the next sweep."""
        failure = await sweep(self.ledger, self.turns.resume)
        await self.turns.sweep()
        if self.outbox:
            await self.outbox.sweep()
        try:
            with suppress(TimeoutError):  # A long survey goes on by itself, and must not hold up the next sweep.
                await asyncio.wait_for(self.surveys.keep_up(), self.ledger.lease)
        except StoreError as error:
            return failure or error
        return failure

    async def remove_old_records(self) -> None:
        now = self.ledger.clock()
        before = now - self.settings.retention_hours * 3600
        doubt_before = now - self.settings.doubt_retention_days * 86400
        # This comes first, since it gives format 1 the label that says whether a call is in doubt.
        await self._reseal(has_unsealed=(await self.surveys.make()).has_unsealed)
        groups: list[Documents[Any]] = [self.turns.documents, self.twins.documents, self.locks.documents]
        is_gone = await remove_expired(self.store, now, before, doubt_before, groups)
        await self.ledger.backlog.flush()
        await self.ledger.history.prune(before, is_gone)
        await self.ledger.contents.lists.prune(is_gone)
        await remove_stray_items(self.ledger)
        await self._marks.remove_old()
        await remove_old_notes(self.store, now)
        await self.quotas.remove_old()
        await self.health.share()
        await self.engine.purge(before)

    async def _reseal(self, *, has_unsealed: bool) -> None:
        store, contents = self.store, self.ledger.contents
        sealer = contents.sealer
        await self.variables.reseal()
        await self.keyring.grants.tidy()
        await self.keyring.signer.reseal()
        if not (has_unsealed or sealer.has_old_keys):
            return
        await reseal_documents(store, sealer, self.ledger.documents, lambda _, call: self.ledger.stowed(call))
        await reseal_documents(store, sealer, self.turns.documents, lambda _, turn: stowed_turn(turn, self.ledger))
        await reseal_documents(store, sealer, self.handles.documents, self.handles.stowed)
        await reseal_values(store, contents)

    async def close(self) -> None:
        await self.scripts.close()
        await self._watcher.close()
        await self.ledger.backlog.close()
        await self.quotas.close()
        await self.lookout.close()
        await self.health.close()
        if self.outbox:
            await self.outbox.close()
        await asyncio.gather(
            self.upstreams.close(),
            self.snapshots.source.close(),
            self.engine.close(),
            self.store.close(),
        )
