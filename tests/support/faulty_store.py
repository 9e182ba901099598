"""A real store behind scripted faults."""

from collections import Counter, deque

from shared.store import StoreError, WriteInDoubt


class FaultyStore:
    def __init__(self, store):
        self._store = store
        self.is_down = False
        self.call_writes = deque()
        """For each coming write of a call's record: `ok`, `refused`, `lost before` or `lost after` its commit."""
        self.counts = Counter()
        self.reads, self.bytes_read, self.bytes_written = Counter(), 0, 0
        self.health_reads = 0
        """These are made by the clock, so they are left out of the other counts, which are exact."""
        self.scanned, self.listed = [], 0
        self.writes_under_way = 0
        self.before_put = None
        """Awaited with the key and the data of each write."""

    def records_read(self):
        return {key.removeprefix("calls/"): count for key, count in self.reads.items() if key.startswith("calls/")}

    def twins_compared(self):
        """How often a write has found that it has a twin, and has read their list."""
        return sum(count for key, count in self.reads.items() if key.startswith("twins/"))

    def _begin(self, operation):
        self.counts[operation] += 1
        if self.is_down:
            raise StoreError("it is down")

    async def get(self, key, *arguments):
        if key.startswith("health/") and not self.is_down:
            self.health_reads += 1
            return await self._store.get(key, *arguments)
        self._begin("get")
        self.reads[key] += 1
        item = await self._store.get(key, *arguments)
        self.bytes_read += len(item.data or b"") if item else 0
        return item

    async def put(self, key, data, *arguments):
        self._begin("put")
        self.bytes_written += len(data)
        if self.before_put:
            await self.before_put(key, data)
        fate = self.call_writes.popleft() if self.call_writes and key.startswith("calls/") else "ok"
        if fate == "refused":
            raise StoreError("it is down")
        self.writes_under_way += 1
        try:
            etag = None if fate == "lost before" else await self._store.put(key, data, *arguments)
        finally:
            self.writes_under_way -= 1
        self.is_down |= fate.endswith("then down")
        if not fate.startswith("ok"):
            raise WriteInDoubt("its answer was lost")
        return etag

    async def delete(self, *arguments):
        self._begin("delete")
        await self._store.delete(*arguments)

    async def scan(self, folder):
        self._begin("scan")
        self.scanned.append(folder)
        async for item in self._store.scan(folder):
            self.listed += 1
            yield item

    async def close(self):
        await self._store.close()
