"""text_embeddings: the vectors go to a file, and the model gets a summary."""

import asyncio
import functools
import itertools
import math
import operator
from typing import Annotated, Any

from pydantic import FiniteFloat, TypeAdapter, ValidationError
from pydantic_core import to_json

from core.config import Embeddings
from core.local.model_servers.client import ModelServer, check_server
from core.local.optional import optional_check, optional_tool, section
from core.toolspec import Call, ToolError, tool

MAX_TEXTS = 2048
MAX_CHARACTERS = 10_000_000
PAIRS_SHOWN = 15

Vector = list[float]


@tool(check=optional_check(lambda host: check_server(host, "embeddings")))
@optional_tool
async def text_embeddings(
    call: Call,
    text: Annotated[str | list[str], "One text, or a list of them."],
    model: Annotated[str | None, "Overrides the configured model."] = None,
) -> str:
    """Embed text with the user's own embedding server. Saves the vectors to a JSON Lines file
    and returns its path, with cosine similarities between the texts. To rank texts against a
    query, put the query first."""
    settings: Embeddings = section(call.host, "embeddings")
    texts = [text] if isinstance(text, str) else text
    _check_texts(texts)
    server = ModelServer(call.host, "embeddings", settings)
    field = "input" if settings.request_format == "openai" else "text"
    body = await server.ask({field: text, "model": model or settings.model})
    return await asyncio.to_thread(_save_and_summarise, call, server, texts, body)


def _check_texts(texts: list[str]) -> None:
    if not 1 <= len(texts) <= MAX_TEXTS:
        raise ToolError(f"Give from 1 to {MAX_TEXTS} texts in a call, not {len(texts)}.")
    if sum(map(len, texts)) > MAX_CHARACTERS:
        raise ToolError(f"Give at most {MAX_CHARACTERS:,} characters in a call.")
    for index, text in enumerate(texts):
        if not text.strip():
            raise ToolError(f"Text {index} is empty.")


def _save_and_summarise(call: Call, server: ModelServer, texts: list[str], body: bytes) -> str:
    try:
        vectors = _vectors(server.parse(body), len(texts))
    except ValueError as fault:
        raise server.unexpected(str(fault), body) from None
    path = call.new_output(".jsonl")
    with path.open("wb") as file:
        for index, (text, vector) in enumerate(zip(texts, vectors, strict=True)):
            row = {"index": index, "text": call.host.secrets.mask(text), "embedding": vector}
            file.write(to_json(row) + b"\n")
    count = "1 vector" if len(vectors) == 1 else f"{len(vectors)} vectors"
    start = ", ".join(f"{value:.4g}" for value in vectors[0][:4])
    lines = [
        f"Saved {count} of {len(vectors[0])} dimensions to {path}",
        "Each line is a JSON object with index, text and embedding.",
        f"Vector 0 has length {math.hypot(*vectors[0]):.4g} and starts {start}.",
    ]
    return "\n".join(lines + _similarities(vectors))


@functools.cache
def _vector_list() -> TypeAdapter[list[Vector]]:
    return TypeAdapter(list[list[FiniteFloat]])


def _vectors(reply: Any, count: int) -> list[Vector]:
    """One vector per text, in the texts' order. Raises ValueError saying what is amiss."""
    if isinstance(reply, dict):
        reply = reply.get("data") or reply.get("embeddings") or reply.get("embedding")
    if not isinstance(reply, list) or not reply:
        raise ValueError("holds no vectors")
    if all(isinstance(item, dict) for item in reply):
        reply = _in_order(reply)
    elif not isinstance(reply[0], list):
        reply = [reply]
    try:
        vectors = _vector_list().validate_python(reply, strict=True)
    except ValidationError:
        raise ValueError("does not hold one flat list of finite numbers per text") from None
    if len(vectors) != count:
        raise ValueError(f"holds {len(vectors)} vector(s) for {count} text(s)")
    if len(set(map(len, vectors))) > 1:
        raise ValueError("holds vectors of different sizes")
    if not all(map(any, vectors)):
        raise ValueError("holds a vector that is empty or all zeros")
    return vectors


def _in_order(items: list[dict[str, Any]]) -> list[Any]:
    by_index = {
        str(item.get("index", place)): item.get("embedding") for place, item in enumerate(items)
    }
    try:
        vectors = [by_index[str(place)] for place in range(len(items))]
    except KeyError as missing:
        raise ValueError(f"has no vector with index {missing.args[0]}") from None
    # llama.cpp's own endpoint wraps each vector in a list of one.
    return [v[0] if isinstance(v, list) and list(map(type, v)) == [list] else v for v in vectors]


def _similarities(vectors: list[Vector]) -> list[str]:
    if len(vectors) == 1:
        return []
    if math.comb(len(vectors), 2) <= PAIRS_SHOWN:
        title = "Cosine similarity of each pair:"
        pairs = list(itertools.combinations(range(len(vectors)), 2))
    else:
        title = "Cosine similarity of the texts closest to text 0:"
        pairs = [(0, other) for other in range(1, len(vectors))]
    lengths = [math.hypot(*vector) for vector in vectors]
    cosines = {
        (a, b): sum(map(operator.mul, vectors[a], vectors[b])) / lengths[a] / lengths[b]
        for a, b in pairs
    }
    closest = sorted(pairs, key=cosines.__getitem__, reverse=True)[:PAIRS_SHOWN]
    return [title, *(f"{a} and {b}: {cosines[a, b]:.3f}" for a, b in closest)]
