"""How each server is doing, going by what its callers meet on any instance, as well as by its listing.

A call only makes a note in memory. While there are notes, a task compares them with one shared document every few
seconds, and writes it if a server has failed or recovered. Nothing that a server or a user said is kept.
"""

import asyncio
import math
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import ClassVar

from .. import jsontext
from ..registry import Entry
from ..singleflight import SingleFlight
from ..store import Conflict, Documents, Store, Stored, StoreError
from ..store.documents import Damaged
from ..telemetry import log
from ..upstream import NO_CONNECTION, Cause, Failed, Outcome, Ran
from ..upstream.outcomes import INTERRUPTED, MET_BY_EVERYONE
from .listing import Listing
from .snapshot import Index

SHARE_SECONDS = 3
FORGET_SECONDS = 3600
"""A server that nobody has called for this long is judged by its listing again."""
_CALLS_TO_FAIL = 3
_USERS_TO_FAIL = 2
_READ_SECONDS = 1
_BRIEF_READ_SECONDS = 0.1
_FRESH_SECONDS = 0.25
_TURNS_TO_SETTLE = 3
"""An answer is kept for this many turns, since another instance may still be about to share an earlier failure."""
_NAME = "current"
_LISTING_FAILED = "its last listing failed"

_OUTAGES = NO_CONNECTION | INTERRUPTED | {Cause.TIMEOUT, Cause.UNREADABLE, Cause.NO_ENDPOINT, Cause.REDIRECTED}
_NO_ACCESS = {Cause.NO_TOKEN, Cause.TOKEN_REJECTED, Cause.SIGN_IN_PAGE}


@dataclass(frozen=True, slots=True)
class Outage:
    """Why a server is unavailable, and when it first and last failed."""

    since: float
    latest: float
    cause: str | None
    error: str
    url_digest: str = ""
    """Failed calls say nothing of an entry whose `Url` has been changed since."""

    @property
    def ends_with_a_listing(self) -> bool:
        return self.cause in MET_BY_EVERYONE or self.error.startswith(_LISTING_FAILED)

    def following(self, earlier: "Outage | None") -> "Outage":
        """This outage, dated from an earlier one at the same address."""
        if earlier and earlier.url_digest == self.url_digest:
            return replace(self, since=min(earlier.since, self.since))
        return self


@dataclass(frozen=True, slots=True)
class Outages:
    """The stored document. Both of its parts are keyed by the server's id."""

    FORMAT: ClassVar[int] = 1

    of_calls: dict[str, Outage] = field(default_factory=dict)
    unlisted_since: dict[str, float] = field(default_factory=dict)

    def of(self, entry: Entry, listing: Listing | None) -> Outage | None:
        """Return the server's outage, if it has one. Listing its tools disproves only a failure to connect or list."""
        listing, calls = listing or Listing(), self.of_calls.get(entry.id)
        if calls and calls.url_digest != jsontext.digest(entry.url):
            calls = None
        if calls and calls.ends_with_a_listing and listing.listed_at > calls.latest:
            calls = None
        if not (listing.error and listing.checked_at):
            return calls
        noted = self.unlisted_since.get(entry.id, 0)
        since = noted if noted > listing.listed_at else listing.checked_at
        return Outage(min(since, calls.since) if calls else since, listing.checked_at, listing.cause, listing.error)


_NONE = Outages()


@dataclass(slots=True)
class _Streak:
    """One server's failures since its last answer: when they began, and which calls or users met them."""

    since: float
    witnesses: set[str] = field(default_factory=set)


class Health:
    """This instance's notes on its calls, and its copy of the shared document."""

    def __init__(self, store: Store) -> None:
        self._documents = Documents(store, "health/", Outages)
        self._stored: Stored[Outages] | None = None
        self._read_at = -math.inf
        self._reads: SingleFlight[None] = SingleFlight()
        self._streaks: dict[str, _Streak] = {}
        self._listing_streaks: dict[str, _Streak] = {}
        self._answered: dict[str, float] = {}
        self._reached: dict[str, float] = {}
        self._failed: dict[str, Outage] = {}
        self._sharing: asyncio.Task[None] | None = None
        self._has_recovered = asyncio.Event()

    def note(self, entry: Entry, outcome: Outcome, call_id: str, *, user: str | None) -> None:
        """Note how a send ended. `user` is given if a failure may be theirs alone, as under their own credentials."""
        if not isinstance(outcome, Failed):
            if (outage := self._known.of_calls.get(entry.id)) and outage.latest > self._answered.get(entry.id, 0):
                self._has_recovered.set()  # An open breaker has kept this news back for long enough.
            self._answered[entry.id] = time.time()
            self._streaks.pop(entry.id, None)
            self._listing_streaks.pop(entry.id, None)
            self._failed.pop(entry.id, None)
        elif outcome.cause in _OUTAGES or (outcome.cause in _NO_ACCESS and not user):
            self._note_failure(entry, outcome, user or call_id, is_users=bool(user))
        self._share_soon()

    def note_reached(self, entry: Entry) -> None:
        """Note an answer to a request that runs no tool. It disproves only a failure to connect or list."""
        self._reached[entry.id] = time.time()
        self._listing_streaks.pop(entry.id, None)
        self._share_soon()

    def note_users_listing(self, entry: Entry, listing: Listing, user: str) -> None:
        """Note how a listing for one user went. Without one, that user's calls are never sent."""
        if not listing.error:
            self.note_reached(entry)
        elif listing.cause in _OUTAGES:
            failed = Failed(Cause(listing.cause), "", Ran.NOT_SENT)
            self._note_failure(entry, failed, user, is_users=True, is_listing=True)
            self._share_soon()

    async def note_listings(self, index: Index) -> None:
        """Keep when each failing listing first failed, which the snapshot lacks, and drop the outages that are over."""
        with suppress(StoreError, Conflict):  # The next tick tries again.
            known = await self._read()
            outages = {server: known.of(each.entry, each.listing) for server, each in index.servers.items()}
            since = {name: each.since for name, each in outages.items() if each and index.servers[name].listing.error}
            standing = {server: each for server, each in known.of_calls.items() if outages.get(server, each)}
            await self._write(Outages(standing, since))

    async def outages(self) -> Outages:
        """Return what all instances have met. If the store does not answer, return what this one knows."""
        if time.monotonic() - self._read_at >= _FRESH_SECONDS:  # Any user can ask, as often as they like.
            await self._reads.join(None, self._try_to_read)
        return self._with_notes(self._known)

    async def recent_outages(self) -> Outages:
        """Return the same from a copy that may be a few seconds old, so that a busy route does not read the store."""
        if time.monotonic() - self._read_at >= SHARE_SECONDS:  # A slow read goes on, and serves a later request.
            await asyncio.wait([self._reads.join(None, self._try_to_read)], timeout=_BRIEF_READ_SECONDS)
        return self._with_notes(self._known)

    async def share(self) -> None:
        """Bring the document up to date with the notes so far, and drop from it what is too old to count."""
        try:
            known = await self._read()
            settled, failed = time.time() - _TURNS_TO_SETTLE * SHARE_SECONDS, dict(self._failed)
            await self._write(self._with_notes(known))
        except Conflict:
            return  # The notes stay for the next turn.
        except StoreError as error:
            log.warning("Only this instance knows how its calls to servers went: %s", error)
            return
        self._answered = {server: at for server, at in self._answered.items() if at > settled}
        self._reached = {server: at for server, at in self._reached.items() if at > settled}
        self._failed = dict(self._failed.items() - failed.items())

    async def close(self) -> None:
        if self._sharing:
            self._sharing.cancel()
            await asyncio.wait([self._sharing])

    def _note_failure(
        self, entry: Entry, failed: Failed, witness: str, *, is_users: bool, is_listing: bool = False
    ) -> None:
        """One call's arguments or one user's key can make a sound server fail, so most failures must be repeated."""
        now, streaks = time.time(), self._listing_streaks if is_listing else self._streaks
        streak = streaks.setdefault(entry.id, _Streak(now))
        streak.witnesses.add(witness)
        is_plain = failed.cause in MET_BY_EVERYONE or (failed.status == 503 and not is_users)
        if is_plain or len(streak.witnesses) >= (_USERS_TO_FAIL if is_users else _CALLS_TO_FAIL):
            how = f"HTTP {failed.status}" if failed.status else failed.cause.replace("_", " ")
            error = f"{_LISTING_FAILED if is_listing else 'its last call failed'} ({how})"
            outage = Outage(streak.since, now, failed.cause, error, jsontext.digest(entry.url))
            self._failed[entry.id] = outage.following(self._failed.get(entry.id))
            del streaks[entry.id]

    def _with_notes(self, known: Outages) -> Outages:
        oldest = time.time() - FORGET_SECONDS

        def stands(server: str, outage: Outage) -> bool:
            reached_at = self._reached.get(server, 0) if outage.ends_with_a_listing else 0
            return outage.latest > max(oldest, reached_at, self._answered.get(server, 0))

        standing = {server: outage for server, outage in known.of_calls.items() if stands(server, outage)}
        for server, outage in self._failed.items():
            if stands(server, outage):
                standing[server] = outage.following(standing.get(server))
        return replace(known, of_calls=standing)

    @property
    def _known(self) -> Outages:
        return self._stored.value if self._stored else _NONE

    async def _try_to_read(self) -> None:
        with suppress(StoreError, TimeoutError):
            await asyncio.wait_for(self._read(), _READ_SECONDS)
        self._read_at = time.monotonic()

    async def _read(self) -> Outages:
        try:
            self._stored = await self._documents.read(_NAME, self._stored)
        except Damaged as error:
            self._stored = Stored(Outages(), error.etag, ())
        return self._known

    async def _write(self, outages: Outages) -> None:
        if outages != self._known:
            self._stored = await self._documents.write(_NAME, outages, self._stored)

    def _share_soon(self) -> None:
        self._sharing = self._sharing or asyncio.create_task(self._keep_sharing())

    async def _keep_sharing(self) -> None:
        try:
            while self._answered or self._reached or self._failed:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._has_recovered.wait(), SHARE_SECONDS)
                self._has_recovered.clear()
                await self.share()
        finally:
            self._sharing = None
