"""An entry's `CallQuota` and `UserCallQuota`. A call spends once, as the last step of its admission.

With Redis, its count decides. Each instance also counts its own calls in memory, so that it does not start from zero
when Redis fails.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal

from cachetools import LRUCache, TTLCache

from .. import jsontext
from ..errors import Problem
from ..registry import Entry
from ..registry.quota import Quota
from ..singleflight import SingleFlight
from ..store import StoreError
from .counters import Counter, Counters, RedisDown
from .ledger import Ledger
from .open_index import NotAccepted
from .record import Record
from .sending import Prepared

if TYPE_CHECKING:
    from limits.aio.storage import Storage

type QuotaField = Literal["CallQuota", "UserCallQuota"]

_RECEIPT_SECONDS = 60
"""Longer than a call takes from its admission to the store."""
_NEARLY_PERCENT = 80
_MOST_USERS_WATCHED = 100


@dataclass(frozen=True, slots=True)
class Balance:
    field: QuotaField
    quota: Quota
    remaining: int
    is_shared: bool
    """Whether this is the count of all instances, or only of this one."""


@dataclass(frozen=True, slots=True)
class NearlySpent:
    server: str
    owner: str | None
    """None for the quota that all users share."""
    used: int
    limit: int
    seconds_left: int


@dataclass(frozen=True, slots=True)
class _Account:
    field: QuotaField
    quota: Quota
    counter: Counter

    def is_nearly_spent(self, used: int) -> bool:
        return used * 100 >= self.counter.limit * _NEARLY_PERCENT


@dataclass(frozen=True, slots=True)
class _Receipt:
    accounts: list[_Account]
    is_shared: bool


class Quotas:
    def __init__(self, environment: str, counters: Counters, ledger: Ledger) -> None:
        self._environment = environment
        self._counters = counters
        self._ledger = ledger
        self._spending: SingleFlight[None] = SingleFlight()
        self._receipts: TTLCache[tuple[str, str], _Receipt] = TTLCache(10_000, _RECEIPT_SECONDS)
        self._watched: LRUCache[tuple[str, str], None] = LRUCache(_MOST_USERS_WATCHED)
        """Each server and owner whose own quota this instance has seen nearly spent. Counters cannot be listed."""

    async def spend(self, prepared: Prepared, *, may_be_stored: bool) -> None:
        """Count the call against both quotas; or against neither, and raise `quota_exceeded`.

        Requests that share a call's id are one call, and spend once. `may_be_stored` is false if the id is surely new.
        """
        call, entry = prepared.record, prepared.tool.entry
        if call.error or not (entry.call_quota or entry.user_call_quota):
            return
        if may_be_stored and not prepared.inline:
            try:
                stored = await self._ledger.read(call.id)
            except StoreError as error:
                raise NotAccepted(error) from None
            if stored:
                self._receipts.pop((call.server, call.id), None)  # It has started, whatever becomes of this request.
                return
        await self._spending.join((call.server, call.id), lambda: self._spend(call, entry))

    async def take(self, entry: Entry, owner: str) -> None:
        """As `spend`, for a request about resources or prompts, which has no record and is never refunded."""
        if entry.call_quota or entry.user_call_quota:
            await self._charge(entry, owner)

    async def refund(self, call: Record) -> None:
        """Give back what this instance has just spent, if anything, on a call that will not start after all."""
        if receipt := self._receipts.pop((call.server, call.id), None):
            await _add(await self._counters.memory(), receipt.accounts, -1)
            if receipt.is_shared:
                with suppress(RedisDown):
                    await self._counters.on_redis(lambda redis: _add(redis, receipt.accounts, -1))

    async def balances(self, entry: Entry, owner: str) -> list[Balance]:
        """Each of the entry's quotas, with what remains of it for this owner. It spends nothing."""
        accounts = self._accounts(entry, owner)

        async def read(storage: "Storage", is_shared: bool) -> list[Balance]:
            return [Balance(each.field, each.quota, await _remaining(storage, each), is_shared) for each in accounts]

        if not accounts:
            return []
        try:
            return await self._counters.on_redis(lambda redis: read(redis, True))
        except RedisDown:
            return await read(await self._counters.memory(), False)

    async def nearly_spent(self, entries: Iterable[Entry]) -> list[NearlySpent]:
        """The quotas that are nearly spent, among the shared ones and the watched users' own. It spends nothing."""
        found = []
        for entry in (entry for entry in entries if entry.enabled):
            for owner in (None, *(owner for server, owner in self._watched if server == entry.id)):
                field = "UserCallQuota" if owner else "CallQuota"
                for account in (each for each in self._accounts(entry, owner or "") if each.field == field):
                    used, seconds = await self._use_of(account)
                    if account.is_nearly_spent(used):
                        found.append(NearlySpent(entry.id, owner, used, account.counter.limit, seconds))
                    elif owner:
                        self._watched.pop((entry.id, owner), None)
        return found

    async def _use_of(self, account: _Account) -> tuple[int, int]:
        try:
            return await self._counters.on_redis(partial(_use, account=account))
        except RedisDown:
            return await _use(await self._counters.memory(), account)

    async def _spend(self, call: Record, entry: Entry) -> None:
        if (call.server, call.id) not in self._receipts:
            self._receipts[call.server, call.id] = await self._charge(entry, call.caller.owner)

    async def _charge(self, entry: Entry, owner: str) -> _Receipt:
        def watch(account: _Account) -> None:
            if account.field == "UserCallQuota":
                self._watched[entry.id, owner] = None

        accounts, memory = self._accounts(entry, owner), await self._counters.memory()
        try:
            spent, is_shared = await self._counters.on_redis(lambda redis: _take(redis, accounts, watch)), True
        except RedisDown:
            spent, is_shared = await _take(memory, accounts, watch), False
        if spent:
            watch(spent[0])
            raise _exceeded(entry, *spent)
        if is_shared:
            await _add(memory, accounts, 1)
        return _Receipt(accounts, is_shared)

    def _accounts(self, entry: Entry, owner: str) -> list[_Account]:
        """The user's comes first, so that a user who is over it never touches the count that everyone shares."""

        def account(field: QuotaField, quota: Quota, whose: str) -> _Account:
            key = f"{self._environment}/quota/{entry.id}/{whose}/{quota.period}"
            return _Account(field, quota, Counter(key, quota.calls, quota.seconds))

        accounts = []
        if entry.user_call_quota:
            accounts.append(account("UserCallQuota", entry.user_call_quota, jsontext.digest(owner)))
        if entry.call_quota:
            accounts.append(account("CallQuota", entry.call_quota, "all"))
        return accounts


async def _take(
    storage: "Storage", accounts: list[_Account], on_nearly_spent: Callable[[_Account], None]
) -> tuple[_Account, int] | None:
    """Take a call from every account; or from none, and return the one that is spent and the seconds to wait."""
    spent = [each for each in accounts if not await _remaining(storage, each)]
    if not spent:
        for index, account in enumerate(accounts):
            used = await account.counter.add(storage, 1)
            if account.is_nearly_spent(used):
                on_nearly_spent(account)
            if used > account.counter.limit:  # Another call has taken the last.
                await _add(storage, accounts[: index + 1], -1)
                spent = [account]
                break
    waits = [(each, await each.counter.seconds_left(storage)) for each in spent]
    return max(waits, key=lambda wait: wait[1], default=None)


async def _use(storage: "Storage", account: _Account) -> tuple[int, int]:
    """The calls that have been counted, and the seconds until their window ends."""
    return account.counter.limit - await _remaining(storage, account), await account.counter.seconds_left(storage)


async def _remaining(storage: "Storage", account: _Account) -> int:
    return max(0, account.counter.limit - await storage.get(account.counter.key))


async def _add(storage: "Storage", accounts: list[_Account], amount: int) -> None:
    for account in accounts:
        await account.counter.add(storage, amount)


def _exceeded(entry: Entry, account: _Account, seconds: int) -> Problem:
    whose = "This user's quota" if account.field == "UserCallQuota" else "The quota that all users share"
    detail = f"{whose} for calls to {entry.name}, {account.quota}, is used up."
    return Problem("quota_exceeded", detail, retry_after=seconds)
