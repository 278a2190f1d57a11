"""JSON, with the comments and trailing commas that tsconfig and editors' settings have."""

import json
import re
from functools import cached_property
from typing import Any

from core.local.config_edit.document import Document, Entry, Node
from core.local.config_edit.values import MISSING, Path, changed, check_depth, nested
from core.toolspec import ToolError

COMMENT = r"//[^\r\n]*|/\*[\s\S]*?(?:\*/|\Z)"
STRING = r'"(?:[^"\\]|\\.)*+"?'
GAP = re.compile(rf"(?:\s+|{COMMENT})*+")
SCALAR = re.compile(rf"{STRING}|[\w.+-]+")
STRING_OR_COMMENT = re.compile(rf"{STRING}|({COMMENT})")
STRING_OR_LAST_COMMA = re.compile(rf"{STRING}|[\[{{]\s*+,|(,)(?=\s*+[\]}}])")


def _blank(match: re.Match[str]) -> str:
    """Spaces of the same length, so that errors point at the right place."""
    unclosed = match[0].startswith("/*") and not match[0].endswith("*/")
    return re.sub(r"[^\r\n]", " ", match[0]) if match[1] and not unclosed else match[0]


class JsonFile(Document):
    comment = r"//.*|/\*.*?\*/"

    def __init__(self, text: str) -> None:
        super().__init__(text)
        strict = STRING_OR_LAST_COMMA.sub(_blank, STRING_OR_COMMENT.sub(_blank, text))
        self.empty = not strict.strip()
        try:
            self.data = None if self.empty else json.loads(strict, object_pairs_hook=self._object)
        except ValueError as error:
            raise ToolError(f"It is not valid JSON: {error}") from None

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in pairs:
            if key in mapping:
                self.notes.append(f"The key {key!r} is repeated; the last one is read.")
            mapping[key] = value
        return mapping

    def _skip(self, position: int) -> int:
        gap = GAP.match(self.text, position)
        return gap.end() if gap else position

    @cached_property
    def root(self) -> Node:
        return self._scan(self._skip(0), 0)

    def _scan(self, start: int, depth: int) -> Node:
        """Find the spans in text that is known to be valid."""
        check_depth(depth)
        if scalar := SCALAR.match(self.text, start):
            return Node("scalar", start, scalar.end())
        node = Node("mapping" if self.text[start] == "{" else "list", start, start)
        position = self._skip(start + 1)
        while self.text[position] not in "]}":
            key, item = len(node.entries), self._scan(position, depth + 1)
            if node.kind == "mapping":
                key = json.loads(self.text[item.start : item.end])
                item = self._scan(self._skip(self._skip(item.end) + 1), depth + 1)
            node.entries.append(entry := Entry(key, position, item))
            position = self._skip(item.end)
            if self.text[position] == ",":
                entry.comma, position = position, self._skip(position + 1)
        node.end = position + 1
        return node

    def edit(self, path: Path, value: Any) -> tuple[str, Any]:
        return self._patch(path, value), changed(self.data, path, value)

    def _patch(self, path: Path, value: Any) -> str:
        if self.empty:
            end = len(self.text)
            lead = "\n" if self.before(end) else ""
            return self.splice((end, end, f"{lead}{self._render(nested(path, value), '')}\n"))
        trail, node, rest = self.descend(self.root, path)
        if value is MISSING:
            return self.remove_in_brackets(*trail[-1])
        inside = self.text[node.start + 1 : node.end - 1]
        if rest and node.kind != "scalar" and inside.strip():
            return self._add(node, rest[0], nested(rest[1:], value))
        own_line = not self.before(trail[-1][1].start if trail else node.start).strip()
        one_line = node.entries and self.line_end(node.start) >= node.end
        indent = self.indent(node.start) if own_line and not one_line else None
        return self.splice((node.start, node.end, self._render(nested(rest, value), indent)))

    def _add(self, node: Node, key: str | int, value: Any) -> str:
        def render(indent: str | None) -> str:
            label = self._render(key, None) + self._colon if isinstance(key, str) else ""
            return label + self._render(value, indent)

        if not node.entries and not self.before(node.end - 1).strip():  # Only comments so far.
            indent, at = self.indent(node.end - 1) + self._unit, self.line_start(node.end - 1)
            return self.splice((at, at, f"{indent}{render(indent)}\n"))
        return self.add_in_brackets(node, render)

    @cached_property
    def _unit(self) -> str:
        entries = [] if self.empty else self.root.entries
        return (self.indent(entries[0].start) if entries else "") or "  "

    @cached_property
    def _colon(self) -> str:
        return ":" if '":' in self.text and not re.search(r'":\s', self.text) else ": "

    def _render(self, value: Any, indent: str | None) -> str:
        comma = ", " if indent is None and self._colon == ": " else ","
        try:
            text = json.dumps(
                value,
                ensure_ascii=False,
                allow_nan=False,
                indent=None if indent is None else self._unit,
                separators=(comma, self._colon),
            )
        except ValueError:
            raise ToolError("JSON has no NaN or infinity.") from None
        return text.replace("\n", f"\n{indent}")
