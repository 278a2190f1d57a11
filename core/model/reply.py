"""Assembles a reply from its stream, and reports it as it grows."""

import itertools
import json
import math
from collections.abc import Callable, Container

from core import events
from core.config import legal_name
from core.store.database import short_id
from core.toolspec import Json, summarize

FINISHED = ("end_turn", "stop_sequence", "tool_use", "pause_turn")
GROWING_FIELD = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "input_json_delta": "partial_json",
}
SOURCES_SHOWN = 10
DEEPEST_INPUT = 100
INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


def text_of(blocks: list[Json]) -> str:
    """Citations split one passage into several blocks; other blocks separate passages."""
    runs = itertools.groupby(blocks, lambda block: block["type"] == "text")
    passages = ("".join(block["text"] for block in run) for is_text, run in runs if is_text)
    return "\n\n".join(filter(None, passages))


class Reply:
    def __init__(
        self,
        emit: events.Emit = lambda event: None,
        on_whole_call: Callable[[Json], None] = lambda block: None,
        used_ids: Container[str] = (),
    ) -> None:
        self.interrupted = False
        self.blocks: list[Json] = []
        self.stop_reason: str | None = None
        self.stop_details: Json = {}
        self.malformed: set[str] = set()  # Calls whose input was not a JSON object.
        self._counts: Json = {}
        self._prompt_tokens = 0
        self._used_ids = used_ids
        self._pieces: list[str] = []
        self._emit = emit
        self._on_whole_call = on_whole_call

    @property
    def finished(self) -> bool:
        return self.stop_reason in FINISHED

    @property
    def void(self) -> bool:
        """The stop reason says that nothing in the reply may be acted on."""
        return self.stop_reason in ("refusal", "schema_enforcement_failed")

    @property
    def cut_in_text(self) -> bool:
        return self.stop_reason == "max_tokens" and not self.calls

    def standing(self, started: Container[str]) -> list[Json]:
        """The blocks that belong in history. A call that has `started` always does."""
        if self.finished:
            return self.blocks
        begun = [at for at, block in enumerate(self.blocks) if block.get("id", "") in started]
        if self.void:
            return [self.blocks[at] for at in begun]
        if begun:
            return self.blocks[: begun[-1] + 1]
        if self.text and (self.interrupted or self.cut_in_text):
            return [{"type": "text", "text": self.text}]
        return []

    @property
    def calls(self) -> list[Json]:
        return [block for block in self.blocks if block["type"] == "tool_use"]

    @property
    def text(self) -> str:
        return text_of(self.blocks)

    @property
    def context_tokens(self) -> int:
        """The size of the request and this reply together."""
        output: int = self._counts.get("output_tokens", 0)
        served = [block for block in self.blocks if "tool_use_id" in block]
        if not served:
            return self._input_tokens + output
        # The closing count has the whole prompt again for each server tool that ran.
        return self._prompt_tokens + output + len(json.dumps(served)) // 4

    @property
    def _input_tokens(self) -> int:
        return sum(self._counts.get(name, 0) for name in INPUT_COUNTS)

    def usage(self, model: str) -> events.Usage | None:
        if not self._counts:
            return None
        # A compaction's tokens are reported only under "iterations".
        parts = self._counts.get("iterations") or [self._counts]
        names = ("input", "output", "cache_read_input", "cache_creation_input")
        tokens = [sum(part.get(f"{name}_tokens") or 0 for part in parts) for name in names]
        searches = self._counts.get("server_tool_use", {}).get("web_search_requests", 0)
        return events.Usage(model, *[*tokens, searches])

    def take(self, event: Json) -> None:
        match event["type"]:
            case "message_start":
                self._count(event["message"].get("usage"))
                self._prompt_tokens = self._input_tokens
            case "content_block_start":
                self._start(event["content_block"])
            case "content_block_delta":
                self._grow(self.blocks[-1], event["delta"])
            case "content_block_stop":
                self.close_block()
                if (block := self.blocks[-1])["type"] == "server_tool_use":
                    about = summarize(block["input"])
                    self._emit(events.CallStarted(block["id"], "anthropic", block["name"], about))
            case "message_delta":
                self._count(event.get("usage"))
                self.stop_reason = event["delta"].get("stop_reason")
                self.stop_details = event["delta"].get("stop_details") or {}

    def close_block(self) -> None:
        grown, self._pieces = "".join(self._pieces), []
        if not grown:
            return
        block = self.blocks[-1]
        if block["type"] in ("text", "thinking"):
            block[block["type"]] += grown
            return
        try:
            parsed = json.loads(grown)
        except (ValueError, RecursionError):
            parsed = None
        if isinstance(parsed, dict) and _can_be_sent_back(parsed):
            block["input"] = parsed
        else:
            self.malformed.add(block["id"])

    def sources(self) -> dict[str, str]:
        """The pages that the reply cites or fetched; failing that, the ones that it found."""
        cited: dict[str, str] = {}
        found: dict[str, str] = {}
        for block in self.blocks:
            for citation in block.get("citations") or ():
                if "url" in citation:
                    cited[citation["url"]] = citation.get("title") or ""
            match block:
                case {"type": "web_fetch_tool_result", "content": {"url": url, "content": page}}:
                    cited[url] = page.get("title") or ""
                case {"type": "web_search_tool_result", "content": [*pages]}:
                    found |= {page["url"]: page.get("title") or "" for page in pages}
        return cited or dict(list(found.items())[:SOURCES_SHOWN])

    def _count(self, usage: Json | None) -> None:
        self._counts |= {name: count for name, count in (usage or {}).items() if count is not None}

    def _start(self, block: Json) -> None:
        self.close_block()
        # Only now is the block before known to be whole: one cut by max_tokens also "stops".
        match self.blocks[-1:]:
            case [{"type": "tool_use", "id": id} as call] if id not in self.malformed:
                self._on_whole_call(call)
        if block["type"] == "tool_use":
            self._make_replayable(block)
        self.blocks.append(block)
        if block["type"] == "text" and block["text"]:
            self._emit(events.Text(block["text"]))
        elif "tool_use_id" in block:
            error = isinstance(block["content"], dict) and block["content"].get("error_code")
            outcome = "failed" if error else "done"
            self._emit(events.CallFinished(block["tool_use_id"], outcome, error or ""))

    def _make_replayable(self, call: Json) -> None:
        """Compatible servers leave out or repeat ids, and models invent illegal names."""
        id = call.get("id")
        if not id or id in self._used_ids or any(id == other["id"] for other in self.calls):
            call["id"] = f"toolu_{short_id(20)}"
        call["name"] = legal_name(call["name"])[:64] or "_"
        call.setdefault("input", {})

    def _grow(self, block: Json, delta: Json) -> None:
        if field := GROWING_FIELD.get(delta["type"]):
            self._pieces.append(delta[field])
            if delta[field] and field != "partial_json":
                self._emit((events.Text if field == "text" else events.Thinking)(delta[field]))
        elif delta["type"] == "citations_delta":
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        else:
            block |= {key: value for key, value in delta.items() if key != "type" and value}


def _can_be_sent_back(value: object, depth: int = 0) -> bool:
    """Python reads NaN and 1e999, which no later request could carry."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return depth < DEEPEST_INPUT and all(_can_be_sent_back(item, depth + 1) for item in items)
    return not isinstance(value, float) or math.isfinite(value)
