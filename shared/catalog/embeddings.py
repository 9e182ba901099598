"""How near each tool is to a query in meaning, by a sentence-transformers model run as ONNX."""

import asyncio
import os
import time
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from ..singleflight import SingleFlight
from ..telemetry import log
from ..text import one_line
from .effects import words
from .tools import Server, Tool

FILES = ("onnx/model.onnx", "tokenizer.json")
TIMEOUT_SECONDS = 20
"""A search that would wait longer, for the model or a large catalog's vectors, goes by keywords alone."""

_MAX_TOKENS = 256
_RETRY_SECONDS = 300

type Vectors = NDArray[np.float32]


class Model:
    def __init__(self, name: str) -> None:
        """A folder, or a repository on Hugging Face."""
        if Path(name).is_dir():
            weights, vocabulary = (next(Path(name).rglob(Path(file).name), Path(name, file)) for file in FILES)
        else:
            os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
            from huggingface_hub import hf_hub_download

            weights, vocabulary = (Path(hf_hub_download(name, file)) for file in FILES)
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Its spinning threads would take the cores that serve calls.
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        self._inputs = {each.name for each in self._session.get_inputs()}
        self._tokenizer = Tokenizer.from_file(vocabulary).compile()

    def embed(self, texts: list[str]) -> Vectors:
        """A unit vector for each text.

        They are embedded one at a time: with no padding, that is as quick on a CPU as batches are.
        """
        return np.array([self._embed(text) for text in texts], dtype=np.float32)

    def _embed(self, text: str) -> Vectors:
        encoding = self._tokenizer.encode(text.encode(errors="replace").decode(), padding=None, truncation=None)
        ids = np.array([encoding.ids[:_MAX_TOKENS]], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean: Vectors = self._session.run(None, {name: inputs[name] for name in self._inputs})[0][0].mean(axis=0)
        return _unit(mean)


class Embeddings:
    def __init__(self, name: str) -> None:
        self._name = name
        self._model: Model | None = None
        self._retry_at = 0.0
        self._loading: SingleFlight[Model] = SingleFlight()
        self._indexing: SingleFlight[None] = SingleFlight()

    async def similarities(self, servers: list[Server], query: str) -> list[dict[Tool, float]] | None:
        """Each tool's similarity to the query: by its own text, and then by that with its examples.

        None if the model cannot be used just now.
        """
        if time.monotonic() < self._retry_at:
            return None
        servers = [server for server in servers if server.tools]
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                model = self._model or await self._loading.join(None, self._load)
                for server in servers:
                    if "vectors" not in server.derived:
                        await self._indexing.join(id(server.derived), partial(asyncio.to_thread, _index, model, server))
                (wanted,) = await asyncio.to_thread(model.embed, [query])
        except TimeoutError:
            return None
        except Exception as error:  # noqa: BLE001 - these libraries share no base class for their errors
            log.warning("Search goes by keywords alone, since GATEWAY_SEARCH_MODEL failed: %s", one_line(repr(error)))
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            return None
        found: list[dict[Tool, float]] = [{}, {}]
        for server in servers:
            for similar, vectors in zip(found, server.derived["vectors"], strict=True):
                similar.update(zip(server.tools.values(), (vectors @ wanted).tolist(), strict=True))
        return found

    async def _load(self) -> Model:
        self._model = await asyncio.to_thread(Model, self._name)
        return self._model


def _index(model: Model, server: Server) -> None:
    """A tool's examples together weigh as much as its own text."""
    tools = server.tools.values()
    own = model.embed([f"{' '.join(words(tool.own_name))}: {tool.description}" for tool in tools])
    examples = {tool.rule.examples for tool in tools}  # A glob gives many tools the same ones.
    centres = {each: _unit(model.embed(list(each)).mean(axis=0)) for each in examples if each}
    blended = own.copy() if centres else own
    for row, tool in enumerate(tools):
        if tool.rule.examples:
            blended[row] = _unit(own[row] + centres[tool.rule.examples])
    server.derived["vectors"] = (own, blended)


def _unit(vector: Vectors) -> Vectors:
    return vector / np.float32(np.linalg.norm(vector))
