"""What a script is written in: replies and their blocks."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from threading import Event

from .models import TOOLSET, find_model
from .signatures import sign_summary, sign_thinking

FAULTS = ("cut", "overloaded", "eof", "hang")


@dataclass(frozen=True)
class Block:
    build: Callable  # (request, history) -> the block, with a fresh id each time that it is sent.
    seconds: float = 0
    chunk: int | None = None


@dataclass(frozen=True)
class Gate:
    event: Event


class Reply:
    """One assistant message.

    A `fault` strikes after `fault_after` whole blocks (by default all of them) or, with
    `fault_inside`, half-way through the next block (by default the last).
    """

    def __init__(
        self,
        *blocks,
        stop_reason=None,
        first_delay=0,
        fault=None,
        fault_after=None,
        fault_inside=False,
        stop_details=None,
    ):
        if fault not in (None, *FAULTS):
            raise ValueError(f"{fault!r} is not one of {FAULTS}")
        self.blocks = [text(block) if isinstance(block, str) else block for block in blocks]
        self.stop_reason = stop_reason
        self.first_delay = first_delay
        self.fault = fault
        self.fault_inside = fault_inside
        self.stop_details = stop_details
        count = sum(isinstance(block, Block) for block in self.blocks)
        self.fault_after = max(count - fault_inside, 0) if fault_after is None else fault_after


def new_id(prefix):
    return f"{prefix}_{secrets.token_hex(12)}"


def gate(event):
    """Pause the stream here until `event` is set."""
    return Gate(event)


def raw(block):
    return Block(lambda *_: block)


def text(s, seconds=0, chunk=None, citations=None):
    """Text in deltas of `chunk` characters: the first at once, the rest over `seconds`."""
    block = {"type": "text", "text": s} | ({"citations": citations} if citations else {})
    return Block(lambda *_: block, seconds, chunk)


def thinking(s):
    """As on the real API, newer models send the words only if `thinking.display` asks."""

    def build(request, history):
        display = (request.body.get("thinking") or {}).get("display")
        model = find_model(request.body["model"])
        shown = display != "omitted" if display else model.shows_thinking_by_default
        words = s if shown else ""
        signature = sign_thinking(words, history.binding if model.binds_thinking else "")
        return {"type": "thinking", "thinking": words, "signature": signature}

    return Block(build)


def summary(s):
    return raw({"type": "compaction", "content": s, "signature": sign_summary(s)})


def _tool_use(name, input_dict, id=None):
    return {
        "type": "tool_use",
        "id": id or new_id("toolu"),
        "name": name,
        "input": input_dict or {},
    }


def call(name, input_dict=None, seconds=0, id=None):
    """A tool call. Its start is sent at once and its input over `seconds`."""
    return Block(lambda *_: _tool_use(name, input_dict, id), seconds)


def computer_call(member, input_dict=None):
    """A computer action, in the form of the computer tool that the request declared."""

    def build(request, _):
        kinds = [tool.get("type") or "" for tool in request.tools]
        if any(kind.startswith("computer_") and kind != TOOLSET for kind in kinds):
            return _tool_use("computer", {"action": member, **(input_dict or {})})
        return _tool_use(member, input_dict) | {"toolset_name": "computer"}

    return Block(build)


def server_call(name, input_dict, id=None):
    block = {"type": "server_tool_use", "name": name, "input": input_dict}
    return Block(lambda *_: block | {"id": id or new_id("srvtoolu")})


def _server_result(id, family, content):
    return raw({"type": f"{family}_tool_result", "tool_use_id": id, "content": content})


def search_result(id, pages):
    found = [
        {"type": "web_search_result", "title": title, "url": url, "encrypted_content": "opaque"}
        for title, url in pages
    ]
    return _server_result(id, "web_search", found)


def fetch_result(id, url, text):
    source = {"type": "text", "media_type": "text/plain", "data": text}
    document = {"type": "document", "source": source}
    page = {"type": "web_fetch_result", "url": url, "content": document}
    return _server_result(id, "web_fetch", page)


def server_error(id, name, error_code):
    family = "tool_search" if name.startswith("tool_search") else name
    error = {"type": f"{family}_tool_result_error", "error_code": error_code}
    return _server_result(id, family, error)


def tool_search_result(id, names):
    references = [{"type": "tool_reference", "tool_name": name} for name in names]
    found = {"type": "tool_search_tool_search_result", "tool_references": references}
    return _server_result(id, "tool_search", found)
