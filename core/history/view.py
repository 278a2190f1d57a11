"""Turns transcript entries into messages that the API accepts with the current tools."""

import base64
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from core.model.catalog import COMPUTER_TOOLSET
from core.model.dialect import Prefix
from core.store.archive import Entry
from core.toolspec import Json

THINKING = ("thinking", "redacted_thinking")
WITHHELD = "[Withheld: the request that carried this was refused.]"
IMAGE_GONE = "[An older image, no longer shown.]"


@dataclass(frozen=True)
class Marks:
    """What is left out of requests. The transcript itself is never edited."""

    start: int = 0  # The position of the latest summary.
    thinking_from: int = 0
    images_from: int = 0
    withheld: list[int] = field(default_factory=list)
    prefix: str = ""  # The digest that the remaining thinking is bound to.
    tokens: int = 0
    turn: int = 0
    day: str = ""
    model: str = ""  # Chosen with /model.


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def image_references(entries: list[Entry]) -> Iterator[Json]:
    for entry in entries:
        if entry.kind == "results":
            for result in entry.content:
                yield from (part for part in result["content"] if part["type"] == "image")


def unanswered_server_calls(entries: list[Entry]) -> set[str]:
    """Of the entries since the last user text: what the server has still to answer."""
    waiting: set[str] = set()
    answered: set[str | None] = set()
    for entry in reversed(entries):
        if entry.kind not in ("reply", "results"):
            break
        waiting.update(b["id"] for b in entry.content if b["type"] == "server_tool_use")
        answered.update(block.get("tool_use_id") for block in entry.content)
    return waiting - answered


class View:
    def __init__(
        self, entries: list[Entry], marks: Marks, prefix: Prefix, load_image: Callable[[int], bytes]
    ) -> None:
        self.messages: list[Json] = []
        self._marks = marks
        self._load_image = load_image
        self._compaction = prefix.compaction
        self._toolset = COMPUTER_TOOLSET in prefix.types
        self._declared = set(prefix.names)
        self._left_out: set[str] = set()  # Server calls that may not be sent, by id.
        answered = {b.get("tool_use_id") for e in entries if e.kind == "reply" for b in e.content}
        answerable = answered | unanswered_server_calls(entries)
        for entry in entries:
            for block in entry.content:
                if block["type"] == "server_tool_use" and (
                    block["id"] not in answerable or block["name"] not in self._declared
                ):
                    self._left_out.add(block["id"])
            self.append(entry)

    def append(self, entry: Entry) -> None:
        role, blocks = "user", entry.content
        withheld = entry.position in self._marks.withheld
        if entry.kind == "reply":
            role = "assistant"
            thinking = entry.position >= self._marks.thinking_from
            kept = (block for block in blocks if thinking or block["type"] not in THINKING)
            blocks = [adapted for block in kept if (adapted := self._reply_block(block))]
        elif entry.kind == "results":
            blocks = [self._result(block, withheld) for block in blocks]
        elif withheld:
            blocks = [text_block(WITHHELD)]
        elif blocks[0]["type"] == "compaction":
            role = "assistant" if self._compaction else "user"
            blocks = blocks if self._compaction else [text_block(blocks[0]["content"])]
        if any(block["type"] not in THINKING for block in blocks):
            self.messages.append({"role": role, "content": blocks})

    def _reply_block(self, block: Json) -> Json | None:
        if (block.get("id") or block.get("tool_use_id")) in self._left_out:
            return None
        match block:
            case {"type": "text", "citations": [_, *_]} if self._left_out:
                return text_block(block["text"])
            case {"type": "tool_use", "toolset_name": str(name)} if not self._toolset:
                action = {"action": block["name"], **block["input"]}
                return {"type": "tool_use", "id": block["id"], "name": name, "input": action}
            case {"content": {"tool_references": references} as content}:
                declared = [item for item in references if item["tool_name"] in self._declared]
                return block | {"content": content | {"tool_references": declared}}
        return block

    def _result(self, block: Json, withheld: bool) -> Json:
        parts = [text_block(WITHHELD)] if withheld else [self._part(p) for p in block["content"]]
        kept = {
            key: value for key, value in block.items() if self._toolset or key != "toolset_name"
        }
        return kept | {"content": parts}

    def _part(self, part: Json) -> Json:
        if part["type"] != "image":
            return part
        if part["id"] < self._marks.images_from:
            return text_block(IMAGE_GONE)
        data = base64.b64encode(self._load_image(part["id"])).decode()
        source = {"type": "base64", "media_type": part["media_type"], "data": data}
        return {"type": "image", "source": source}
