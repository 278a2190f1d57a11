"""Words a request so that one model accepts it, and learns from what the API turns down."""

import hashlib
import itertools
import json
import re
from dataclasses import dataclass
from typing import Any

from core.config import display_size
from core.model.catalog import COMPUTER_TOOLSET, describe
from core.toolspec import Json, Tool

USUAL_MAX_TOKENS = 32_000
THINKING_BUDGET = 16_000
COMPACTION_BETA = "compact-2026-09-04"
TOOL_SEARCH = Tool("tool_search_tool_bm25", builtin_type="tool_search_tool_bm25_20251119")
OLDER_VERSION = {
    COMPUTER_TOOLSET: "computer_20251124",
    "computer_20251124": "computer_20250124",
    "web_search_20260318": "web_search_20250305",
    "web_fetch_20260318": "web_fetch_20250910",
}
BETAS = {
    "computer_20251124": "computer-use-2025-11-24",
    "computer_20250124": "computer-use-2025-01-24",
}
# "direct" keeps the web tools out of server-side code execution, which not every model has.
_DIRECT = {"allowed_callers": ["direct"]}
_FETCH = {"citations": {"enabled": True}, "max_content_tokens": 60_000}
OPTIONS: dict[str, Json] = {
    "web_search_20260318": _DIRECT,
    "web_fetch_20260318": _DIRECT | _FETCH,
    "web_fetch_20250910": _FETCH,
    "computer_20251124": {"enable_zoom": True},
}
# Request fields that a turn can do without, and how an error names each.
OPTIONAL_FIELDS = {
    "output_config": "effort|output_config",
    "thinking": "thinking",
    "cache_control": "cache_control",
}

UNCOMPILABLE = ("pattern", "maxLength", "maxItems")


@dataclass(frozen=True)
class Prefix:
    """The start of a request. The cache and the thinking blocks are bound to it."""

    system: str
    definitions: list[Json]
    names: list[str]  # Of the definitions, in order.
    compaction: bool
    digest: str

    @property
    def types(self) -> set[str]:
        return {definition["type"] for definition in self.definitions if "type" in definition}


class Dialect:
    def __init__(self, model_id: str, builtin_tools: bool) -> None:
        self.model_id = model_id
        self.model = describe(model_id)
        self.window = self.model.window
        self.max_output = self.model.max_output
        self._builtin_tools = builtin_tools
        self._rejected: set[str] = set()  # Tool types, tool names and request fields.
        self._last: tuple[object, Prefix] | None = None

    def prefix(self, system: str, tools: tuple[Tool, ...]) -> Prefix:
        key = (system, tools, len(self._rejected))
        if self._last is None or self._last[0] != key:
            self._last = (key, self._build_prefix(system, tools))
        return self._last[1]

    def body(self, prefix: Prefix, messages: list[Json], *, think: bool, longest: bool) -> Json:
        body: Json = {
            "model": self.model_id,
            "max_tokens": min(self.max_output, 1 << 30 if longest or think else USUAL_MAX_TOKENS),
            "cache_control": {"type": "ephemeral"},
            "tools": prefix.definitions,
            # The mark here lets a new or compacted conversation reuse the tools and system prompt.
            "system": [{"type": "text", "text": prefix.system, **self._cache_mark()}],
            "messages": messages if self._builtin_tools else _plainly(messages),
        }
        if self.model.thinking == "always" or (think and self.model.thinking == "optional"):
            # Notes between tool calls arrive as thinking, and are empty unless asked for.
            body["thinking"] = {"type": "adaptive", "display": "summarized"}
        elif think and self.model.thinking == "budget":
            body["thinking"] = {"type": "enabled", "budget_tokens": THINKING_BUDGET}
        if think and self.model.deep_effort:
            body["output_config"] = {"effort": self.model.deep_effort}
        return {k: v for k, v in body.items() if v and (k not in OPTIONAL_FIELDS or self.allows(k))}

    def allows(self, feature: str) -> bool:
        return feature not in self._rejected

    def reject(self, feature: str) -> None:
        self._rejected.add(feature)

    def learn(self, error: str, prefix: Prefix, body: Json) -> str | None:
        """Stop sending what `error` complains of. Returns its name, or None if nothing fits."""
        limit = re.search(r"max_tokens\D+\d+ > (\d+)", error)
        if limit and int(limit[1]) < body["max_tokens"]:
            self.max_output = int(limit[1])
            return f"replies of over {self.max_output} tokens"
        culprits = [name for name in _culprits(error, prefix, body) if self.allows(name)]
        self._rejected.update(culprits)
        return ", ".join(culprits) or None

    def _cache_mark(self) -> Json:
        return {"cache_control": {"type": "ephemeral"}} if self.allows("cache_control") else {}

    def _build_prefix(self, system: str, tools: tuple[Tool, ...]) -> Prefix:
        searchable = any(tool.deferred for tool in tools) and self._define(TOOL_SEARCH, False)
        offered = (*tools, TOOL_SEARCH) if searchable else tools
        defined = {tool.name: d for tool in offered if (d := self._define(tool, bool(searchable)))}
        compaction = self.model.compaction and self._builtin_tools and self.allows("compaction")
        digest = hashlib.sha256(json.dumps([system, defined, compaction]).encode()).hexdigest()
        return Prefix(system, list(defined.values()), list(defined), compaction, digest)

    def _define(self, tool: Tool, searchable: bool) -> Json | None:
        if not self.allows(f"the tool {tool.name}"):
            return None
        kind = self.model.computer if tool.builtin_type == COMPUTER_TOOLSET else tool.builtin_type
        while kind and not self.allows(kind):
            kind = OLDER_VERSION.get(kind)
        if kind and self._builtin_tools:
            return _builtin_definition(tool.name, kind)
        if tool.run is None:
            return None
        definition = {
            "name": tool.name,
            "description": tool.description,
            "input_schema": tool.schema if self._builtin_tools else _for_a_grammar(tool.schema),
        }
        return definition | ({"defer_loading": True} if tool.deferred and searchable else {})


def betas(body: Json) -> list[str]:
    """The beta headers that `body` needs."""
    needed = [BETAS[tool["type"]] for tool in body.get("tools", ()) if tool.get("type") in BETAS]
    # Only a signed summary makes a conversation open with the assistant.
    if "compaction" in body or body["messages"][0]["role"] == "assistant":
        needed.append(COMPACTION_BETA)
    return needed


def _builtin_definition(name: str, kind: str) -> Json:
    if kind == COMPUTER_TOOLSET:
        return {"type": kind}
    definition = {"type": kind, "name": name, **OPTIONS.get(kind, {})}
    if name == "computer":
        definition["display_width_px"], definition["display_height_px"] = display_size()
    return definition


def _plainly(messages: list[Json]) -> list[Json]:
    """Local models' chat templates expect roles to alternate, and text to be a string."""
    merged = []
    for role, run in itertools.groupby(messages, lambda message: message["role"]):
        blocks = [block for message in run for block in message["content"]]
        only_text = all(block["type"] == "text" for block in blocks)
        content = "\n\n".join(block["text"] for block in blocks) if only_text else blocks
        merged.append({"role": role, "content": content})
    return merged


def _for_a_grammar(schema: Any) -> Any:
    """Local servers compile schemas, and fail on most patterns and on large bounds.

    The tool still checks its input.
    """
    if isinstance(schema, list):
        return [_for_a_grammar(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    kept = ((k, v) for k, v in schema.items() if k not in UNCOMPILABLE or isinstance(v, dict))
    return {key: _for_a_grammar(value) for key, value in kept}


def _culprits(error: str, prefix: Prefix, body: Json) -> list[str]:
    if listed := re.search(r"does not support tool types: ([\w, ]+)", error):
        return [kind for kind in re.findall(r"\w+", listed[1]) if kind in prefix.types]
    if (index := re.match(r"tools[.\[](\d+)", error)) and int(index[1]) < len(prefix.names):
        position = int(index[1])
        return [prefix.definitions[position].get("type") or f"the tool {prefix.names[position]}"]
    if kinds := [kind for kind in prefix.types if kind in error or BETAS.get(kind, kind) in error]:
        return kinds
    if COMPACTION_BETA in error or ("compaction" in error and prefix.compaction):
        return ["compaction"]
    if error.startswith("messages"):
        return []
    for name in ("web_search", "web_fetch", TOOL_SEARCH.name):
        if name in prefix.names and re.search(name[:11].replace("_", "."), error, re.IGNORECASE):
            return [f"the tool {name}"]
    named = [f for f, words in OPTIONAL_FIELDS.items() if f in body and re.search(words, error)]
    return named[:1]
