"""What the three formats share: values with their places in the text, and splicing."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from core.local.config_edit.values import Path
from core.toolspec import ToolError

LINE_END = re.compile(r"\r\n|\n|\r")
Splice = tuple[int, int, str]


@dataclass(slots=True)
class Entry:
    """A key and its value, or a list's item."""

    key: str | int
    start: int
    node: "Node"
    comma: int | None = None  # Where the comma after it is, between brackets.


@dataclass(slots=True)
class Node:
    kind: Literal["mapping", "list", "scalar", "alias"]
    start: int
    end: int
    entries: list[Entry] = field(default_factory=list)


class Document(ABC):
    """A parsed file. An edit returns new text and leaves the document as it is."""

    comment = "#.*"
    data: Any  # What a program that reads the file sees.
    several = False  # Whether `data` is a list of documents.

    def __init__(self, text: str) -> None:
        self.text = text
        self.notes: list[str] = []
        first = LINE_END.search(text)
        self.newline = first[0] if first else "\n"

    @abstractmethod
    def edit(self, path: Path, value: Any) -> tuple[str, Any]:
        """The text with `path` set (or deleted, for MISSING), and its intended `written`."""

    def written(self) -> Any:
        """The data as it is spelled out, before any reference in it is followed."""
        return self.data

    def adapt(self, old: Any, value: Any) -> Any:
        """`value` with what JSON cannot express taken from the value that it replaces."""
        return value

    def splice(self, *splices: Splice) -> str:
        """The text with spans replaced. In new text, \\n stands for that line's own end."""
        pieces, position = [], 0
        for start, end, new in sorted(splices, key=lambda splice: splice[:2]):
            ending = LINE_END.search(self.text, start)
            newline = ending[0] if ending else self.newline
            pieces += [self.text[position:start], new.replace("\n", newline)]
            position = max(position, end)
        return "".join(pieces) + self.text[position:]

    def line_number(self, position: int) -> int:
        return len(LINE_END.findall(self.text, 0, position)) + 1

    def line_start(self, position: int) -> int:
        start = self.text.rfind("\n", 0, position) + 1
        return max(start, self.text.rfind("\r", start, position) + 1)

    def line_end(self, position: int) -> int:
        match = LINE_END.search(self.text, position)
        return match.start() if match else len(self.text)

    def before(self, position: int) -> str:
        return self.text[self.line_start(position) : position]

    def indent(self, position: int) -> str:
        before = self.before(position)
        return before[: len(before) - len(before.lstrip(" \t"))]

    def ends_line(self, position: int) -> bool:
        rest = self.text[position : self.line_end(position)]
        return bool(re.fullmatch(rf"[ \t]*(?:(?:{self.comment})[ \t]*)*+", rest))

    def whole_lines(self, start: int, end: int) -> Splice:
        """The removal of the lines that hold a span."""
        start, end = self.line_start(start), self.line_end(end)
        if ending := LINE_END.match(self.text, end):
            return start, ending.end(), ""
        # A file with no final line end stays so.
        return max(0, start - 1 - self.text.endswith("\r\n", 0, start)), end, ""

    def entry(self, node: Node, key: str | int) -> Entry | None:
        found = [entry for entry in node.entries if entry.key == key]
        if len(found) > 1:
            lines = " and ".join(str(self.line_number(entry.start)) for entry in found[:5])
            raise ToolError(f"The key {key!r} is repeated, on lines {lines}. Remove one first.")
        return found[0] if found else None

    def descend(self, node: Node, path: Path) -> tuple[list[tuple[Node, Entry]], Node, Path]:
        """The entries on the way to `path`, the last node that exists, and the steps left."""
        trail: list[tuple[Node, Entry]] = []
        while path and (entry := self.entry(node, path[0])):
            trail.append((node, entry))
            node, path = entry.node, path[1:]
        return trail, node, path

    def add_in_brackets(self, node: Node, render: Callable[[str | None], str]) -> str:
        """Append what `render` gives for its line's indent, or for None on a shared line."""
        if not node.entries:
            return self.splice((node.start + 1, node.start + 1, render(None)))
        last = node.entries[-1]
        end = last.node.end
        after = end if last.comma is None else last.comma + 1
        comma, trailing = ("," if last.comma is None else ""), ("" if last.comma is None else ",")
        if not self.before(last.start).strip():
            indent = self.indent(last.start)
            at = self.line_end(after) if self.ends_line(after) else after
            lead = f"\n{indent}{render(indent)}{trailing}"
            if at == end:
                return self.splice((end, end, comma + lead))
            return self.splice((end, end, comma), (at, at, lead))
        first = node.entries[0].comma
        tight = first is not None and first + 1 == node.entries[min(1, len(node.entries) - 1)].start
        return self.splice((end, end, ("," if tight else ", ") + render(None)))

    def remove_in_brackets(self, node: Node, entry: Entry) -> str:
        start, end = entry.start, entry.node.end
        splices: list[Splice] = []
        if entry.comma is not None and self.text[end : entry.comma].strip(" \t"):
            splices.append((entry.comma, entry.comma + 1, ""))
        elif entry.comma is not None:
            end = entry.comma + 1
        elif len(node.entries) > 1 and (comma := node.entries[-2].comma) is not None:
            splices.append((comma, comma + 1, ""))
        if not self.before(start).strip() and self.ends_line(end):
            return self.splice(*splices, self.whole_lines(start, end))
        if entry is node.entries[-1] or self.ends_line(end):
            start = len(self.text[:start].rstrip(" \t")) if self.before(start).strip() else start
        else:
            end = len(self.text) - len(self.text[end:].lstrip(" \t"))
        return self.splice(*splices, (start, end, ""))
