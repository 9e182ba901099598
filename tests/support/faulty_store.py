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

    def _begin(self, operation):
        self.counts[operation] += 1
        if self.is_down:
            raise StoreError("it is down")

    async def get(self, *arguments):
        self._begin("get")
        return await self._store.get(*arguments)

    async def put(self, key, *arguments):
        self._begin("put")
        fate = self.call_writes.popleft() if self.call_writes and key.startswith("calls/") else "ok"
        if fate == "refused":
            raise StoreError("it is down")
        etag = None if fate == "lost before" else await self._store.put(key, *arguments)
        self.is_down |= fate.endswith("then down")
        if not fate.startswith("ok"):
            raise WriteInDoubt("its answer was lost")
        return etag

    async def delete(self, *arguments):
        self._begin("delete")
        await self._store.delete(*arguments)

    def scan(self, folder):
        self._begin("scan")
        return self._store.scan(folder)

    async def close(self):
        await self._store.close()
