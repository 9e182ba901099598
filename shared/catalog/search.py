"""Ranking a caller's tools for a query: BM25, and embeddings as well if a model is set."""

import asyncio
import heapq
import math
from collections import Counter, defaultdict
from functools import lru_cache
from importlib.util import find_spec

import Stemmer

from ..errors import SettingsError
from ..pacing import paced
from ..settings import Settings
from .access import denial
from .effects import words
from .tools import Server, Tool
from .view import View

DEFAULT_RESULTS = 10

_K1, _B = 1.2, 0.75  # BM25's usual constants.
_KEYWORD_SHARE = 0.2  # Beside meaning: enough for an exact term to decide between near neighbours.
_MAX_QUERY_TERMS = 64
_MAX_TEXT = 20_000
_STOP_WORDS = frozenset(
    """a about all also am an and any are as at be been but by can could d did do does for from had has have he her here
    his how i if in into is it its just like ll m may me might more most much my need no not of on or our please s she
    should so some such t than that the their them then there these they this those to up us ve very want was we
    were what when where which while who why will with would you your""".split()  # noqa: SIM905
)

type Postings = dict[str, dict[Tool, float]]

_stem = lru_cache(maxsize=50_000)(Stemmer.Stemmer("english").stemWord)


class Search:
    def __init__(self, settings: Settings) -> None:
        self._embeddings = None
        if settings.search_model:
            if not find_spec("onnxruntime"):
                raise SettingsError("GATEWAY_SEARCH_MODEL needs the gateway's `embeddings` extra")
            from .embeddings import Embeddings

            self._embeddings = Embeddings(settings.search_model)

    async def rank(self, view: View, query: str, limit: int) -> list[Tool]:
        """Best first. Ties keep the catalog's order."""
        scores = await _keyword_scores(view.servers, query)
        if self._embeddings and (similar := await self._embeddings.similarities(view.servers, query)):
            best = max(scores.values(), default=1)
            scores = {
                tool: (1 - _KEYWORD_SHARE) * similarity + _KEYWORD_SHARE * scores.get(tool, 0) / best
                for tool, similarity in similar.items()
            }
        first = heapq.nlargest(limit, scores, key=scores.__getitem__)
        if not any(denial(view.caller, tool) for tool in first):  # The usual case, and far cheaper than asking of all.
            return first
        return heapq.nlargest(limit, (tool for tool in scores if not denial(view.caller, tool)), key=scores.__getitem__)


def _terms(text: str) -> list[str]:
    return [_stem(word) for word in words(text[:_MAX_TEXT]) if word not in _STOP_WORDS]


async def _keyword_scores(servers: list[Server], query: str) -> dict[Tool, float]:
    indexes = [server.derived.get("postings") or await _postings(server) for server in servers]
    total = sum(len(server.tools) for server in servers)
    scores: dict[Tool, float] = defaultdict(float)
    for term in list(dict.fromkeys(_terms(query)))[:_MAX_QUERY_TERMS]:
        found = [index[term] for index in indexes if term in index]
        count = sum(map(len, found))
        rarity = math.log(1 + (total - count + 0.5) / (count + 0.5))
        async for postings in paced(found, "search"):
            for tool, weight in postings.items():
                scores[tool] += rarity * weight
    return scores


async def _postings(server: Server) -> Postings:
    """One index a server, so that a change to one costs the others nothing. Length is judged within the server."""
    async with server.derived.setdefault("indexing", asyncio.Lock()):
        if "postings" not in server.derived:
            index: Postings = {}
            tools = paced(server.tools.values(), "search index")
            documents = {tool: Counter(_terms(_text(tool))) async for tool in tools}
            usual = sum(terms.total() for terms in documents.values()) / max(1, len(documents)) or 1
            async for tool, terms in paced(documents.items(), "search index"):
                damping = _K1 * (1 - _B + _B * terms.total() / usual)
                for term, count in terms.items():
                    index.setdefault(term, {})[tool] = count * (_K1 + 1) / (count + damping)
            server.derived["postings"] = index
    postings: Postings = server.derived["postings"]
    return postings


def _text(tool: Tool) -> str:
    """The name counts twice."""
    parameters = tool.definition["inputSchema"].get("properties", ())
    parts = (tool.entry.name, tool.own_name, tool.own_name, tool.definition.get("title"), tool.description, *parameters)
    return " ".join(filter(None, parts))
