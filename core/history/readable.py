"""The transcript as Markdown, for /export and for summaries."""

import json
import re
from collections.abc import Iterable, Iterator

from core.store.archive import Entry
from core.toolspec import Json

HEADINGS = {"said": "User", "note": "Router", "reply": "Claude", "summary": "Summary so far"}


def as_markdown(entries: Iterable[Entry]) -> Iterator[str]:
    """One section an entry."""
    for entry in entries:
        heading = [f"## {HEADINGS[entry.kind]}"] if entry.kind in HEADINGS else []
        yield "\n\n".join([*heading, *filter(None, map(_block, entry.content))]) + "\n\n"


def _block(block: Json) -> str:
    match block["type"]:
        case "text":
            return str(block["text"])
        case "compaction":
            return str(block["content"])
        case "tool_use" | "server_tool_use":
            arguments = json.dumps(block["input"], ensure_ascii=False, indent=2)
            return f"**Call** `{block['name']}`\n\n{_fenced(arguments, 'json')}"
        case "tool_result":
            text = "\n".join(part.get("text", "[image]") for part in block["content"])
            return f"**{'Error' if block.get('is_error') else 'Result'}**\n\n{_fenced(text)}"
        case "web_search_tool_result" if isinstance(block["content"], list):
            return "\n".join(f"- {page['title']} <{page['url']}>" for page in block["content"])
    return ""


def _fenced(text: str, language: str = "") -> str:
    fence = "`" * (max(map(len, re.findall("`{3,}", text)), default=2) + 1)
    return f"{fence}{language}\n{text}\n{fence}"
