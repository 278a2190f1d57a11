"""TOML. tomli reads it and tomlkit spells new values; neither says where a value is."""

import contextlib
import datetime
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import tomli
import tomlkit

from core.local.config_edit.document import Document, Entry, Node
from core.local.config_edit.values import MISSING, Path, changed, check_depth, lookup, nested
from core.toolspec import ToolError

STRING = r""""(?:[^"\\]|\\.)*+"|'[^']*+\'"""
KEY_PART = re.compile(rf"[ \t]*({STRING}|[\w-]+)[ \t]*(\.?)")
GAP = re.compile(r"(?:\s+|#[^\n]*)*+")
SCALAR = re.compile(
    r'"""(?:[^"\\]|\\[\s\S]|"(?!""))*+"{3,5}'
    r"|'''(?:[^']|'(?!''))*+'{3,5}"
    rf"|{STRING}|\d{{4}}-\d\d-\d\d \d[\w:.+-]+|[\w:.+-]+"
)


@dataclass
class Pair:
    path: Path  # From the top of the file, or of its inline table.
    entry: Entry


@dataclass
class Section:
    """A [header] and the pairs below it. The first has no header."""

    path: Path
    start: int
    end: int
    pairs: list[Pair]


def _within(path: Path, parent: Path) -> bool:
    return path[: len(parent)] == parent


class TomlFile(Document):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        try:
            self.data = tomli.loads(text)
        except tomli.TOMLDecodeError as error:
            raise ToolError(f"It is not valid TOML: {error}") from None
        self._inline_keys: dict[int, Path] = {}  # Where an inline table's entry starts: its key.

    def _skip(self, position: int) -> int:
        gap = GAP.match(self.text, position)
        return gap.end() if gap else position

    def _scan_key(self, position: int) -> tuple[Path, int]:
        parts = []
        while part := KEY_PART.match(self.text, position):
            parts.append(tomli.loads(f"k={part[1]}")["k"] if part[1][0] in "\"'" else part[1])
            position = part.end()
            if not part[2]:
                break
        return tuple(parts), position

    def _scan_pair(self, start: int, depth: int) -> Pair:
        key, equals = self._scan_key(start)
        return Pair(key, Entry(key[0], start, self._scan(self._skip(equals + 1), depth)))

    def _scan(self, start: int, depth: int) -> Node:
        check_depth(depth)
        if scalar := SCALAR.match(self.text, start):
            return Node("scalar", start, scalar.end())
        node = Node("mapping" if self.text[start] == "{" else "list", start, start)
        position = self._skip(start + 1)
        while self.text[position] not in "]}":
            if node.kind == "mapping":
                pair = self._scan_pair(position, depth + 1)
                entry, self._inline_keys[position] = pair.entry, pair.path
            else:
                entry = Entry(len(node.entries), position, self._scan(position, depth + 1))
            node.entries.append(entry)
            position = self._skip(entry.node.end)
            if self.text[position] == ",":
                entry.comma, position = position, self._skip(position + 1)
        node.end = position + 1
        return node

    @cached_property
    def sections(self) -> list[Section]:
        sections = [Section((), 0, 0, [])]
        latest: dict[Path, int] = {}  # The current item of each [[array]].
        while (position := self._skip(sections[-1].end)) < len(self.text):
            if self.text[position] != "[":
                pair = self._scan_pair(position, 0)
                sections[-1].pairs.append(Pair(sections[-1].path + pair.path, pair.entry))
                sections[-1].end = pair.entry.node.end
                continue
            brackets = 2 if self.text.startswith("[[", position) else 1
            keys, end = self._scan_key(position + brackets)
            path: Path = ()
            for number, key in enumerate(keys, 1):
                path += (key,)
                if brackets == 2 and number == len(keys):
                    latest[path] = latest.get(path, -1) + 1
                path += (latest[path],) if path in latest else ()
            sections.append(Section(path, position, end + brackets, []))
        return sections

    def adapt(self, old: Any, value: Any) -> Any:
        if isinstance(old, datetime.date | datetime.time) and isinstance(value, str):
            with contextlib.suppress(tomli.TOMLDecodeError):
                if re.fullmatch(r"\d+[:-][\w:. +-]+", value):
                    return tomli.loads(f"k={value}")["k"]
        if isinstance(value, dict):
            return {key: self.adapt(lookup(old, (key,)), item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.adapt(lookup(old, (n,)), item) for n, item in enumerate(value)]
        return value

    def edit(self, path: Path, value: Any) -> tuple[str, Any]:
        intended = changed(self.data, path, value)
        text = self._patch(path, value)
        if value is MISSING or (not self._holds(path) and lookup(self.data, path) is not MISSING):
            # The old text is gone. What it alone implied, or what replaces it, is now added.
            rest = self._reread(text)
            if value is not MISSING:
                text = rest._patch(path, value)
            elif lookup(rest.data, path[:-1]) is MISSING:
                text = rest._patch(path[:-1], lookup(intended, path[:-1]))
        return text, intended

    def _reread(self, text: str) -> "TomlFile":
        rest = TomlFile(text)
        rest.newline = self.newline  # There may be no line left to show it.
        return rest

    def _holder(self, path: Path) -> tuple[Node | None, Pair] | None:
        """The innermost pair or item at or above `path`, and the brackets that it is in."""
        found: tuple[Node | None, Pair] | None = None
        parent: Node | None = None
        pairs = [pair for section in self.sections for pair in section.pairs]
        while pair := next((pair for pair in pairs if _within(path, pair.path)), None):
            found, parent, pairs = (parent, pair), pair.entry.node, self._inner(pair)
        return found

    def _inner(self, pair: Pair) -> list[Pair]:
        in_table = pair.entry.node.kind == "mapping"
        return [
            Pair(pair.path + (self._inline_keys[entry.start] if in_table else (entry.key,)), entry)
            for entry in pair.entry.node.entries
        ]

    def _holds(self, path: Path) -> bool:
        """Whether `path` is one stretch of text that can be replaced where it stands."""
        holder = self._holder(path)
        return (holder is not None and holder[1].path == path) or self._item(path) is not None

    def _item(self, path: Path) -> Section | None:
        is_item = isinstance(path[-1], int)
        return next((s for s in self.sections if is_item and s.path == path), None)

    def _patch(self, path: Path, value: Any) -> str:
        """Replace, add or remove. A table spread over several lines is only removed."""
        exists = lookup(self.data, path) is not MISSING
        holder = self._holder(path)
        if not holder:
            if value is not MISSING and (item := self._item(path)):
                return self._replace_item(item, value)
            return self._remove(path) if exists else self._add(path, value)
        parent, pair = holder
        node = pair.entry.node
        if pair.path == path and value is not MISSING:
            return self.splice((node.start, node.end, self._respell(node, value)))
        if pair.path == path:
            return self.remove_in_brackets(parent, pair.entry) if parent else self._remove(path)
        if exists:  # A table made of dotted keys, inside an inline table.
            entry = next(inner.entry for inner in self._inner(pair) if _within(inner.path, path))
            rest = self._reread(self.remove_in_brackets(node, entry))
            return rest.text if lookup(rest.data, path) is MISSING else rest._patch(path, MISSING)
        steps = path[len(pair.path) :]
        new = _pair(steps, value) if node.kind == "mapping" else _value(nested(steps[1:], value))
        return self.add_in_brackets(node, lambda indent: new)

    def _respell(self, node: Node, value: Any) -> str:
        old = self.text[node.start : node.end]
        if isinstance(value, str) and old[0] == "'" and value.isprintable() and "'" not in value:
            return f"'{value}'"
        if isinstance(value, list) and value and node.entries and "\n" in old:
            indent = self.before(node.entries[0].start)
            if not indent.strip():
                items = "".join(f"{indent}{_value(item)},\n" for item in value)
                return f"[\n{items}{self.indent(node.end - 1)}]"
        return _value(value)

    def _remove(self, path: Path, keep: Section | None = None) -> str:
        splices = []
        for section in self.sections:
            if section is not keep and _within(section.path, path):
                splices.append(self.whole_lines(section.start, section.end))
            else:
                entries = (pair.entry for pair in section.pairs if _within(pair.path, path))
                splices += [self.whole_lines(entry.start, entry.node.end) for entry in entries]
        return self.splice(*splices)

    def _replace_item(self, item: Section, value: Any) -> str:
        rest = self._reread(self._remove(item.path, keep=item))
        at = rest.line_end(item.start)
        return rest.splice((at, at, _body(value)))

    def _add(self, path: Path, value: Any) -> str:
        known = max(n for n in range(len(path)) if lookup(self.data, path[:n]) is not MISSING)
        parent = path[:known]
        if isinstance(path[known], int):
            item = nested(path[known + 1 :], value)
            return self._add_section(parent, f"[[{_key(parent)}]]{_body(item)}")
        index = next((n for n in range(known, len(path)) if isinstance(path[n], int)), len(path))
        path, value = path[:index], nested(path[index:], value)
        section = max(
            (s for s in self.sections if _within(parent, s.path)), key=lambda s: len(s.path)
        )
        kin = [pair for pair in section.pairs if _within(pair.path, parent)]
        dotted = section.path != parent and kin
        if not dotted and isinstance(value, dict) and value:
            return self._add_section(parent, f"[{_key(path)}]{_body(value)}")
        if not dotted and section.path != path[:-1]:
            return self._add_section(parent, f"[{_key(path[:-1])}]{_body({path[-1]: value})}")
        line = _pair(path[len(section.path) :], value)
        if not kin and not section.path:
            at = self._top()
            return self.splice((at, at, "\n" * bool(self.before(at)) + line + "\n"))
        start, end = (kin[-1].entry.start, kin[-1].entry.node.end) if kin else [section.start] * 2
        at = self.line_end(end)
        return self.splice((at, at, f"\n{self.indent(start)}{line}"))

    def _top(self) -> int:
        """Where a first top-level key goes: above the first table and its own comment."""
        if len(self.sections) == 1:
            return len(self.text)
        head = self.text[: self.line_start(self.sections[1].start)]
        return max((gap.end() for gap in re.finditer(r"(?m)^[ \t]*\r?\n", head)), default=0)

    def _add_section(self, parent: Path, text: str) -> str:
        last = [s for s in self.sections if _within(s.path, parent) or _within(parent, s.path)][-1]
        if not last.end:
            at = len(self.text)
            return self.splice((at, at, "\n" * bool(self.before(at)) + text + "\n"))
        at = self.line_end(last.end)
        return self.splice((at, at, f"\n\n{text}"))


def _string(text: str) -> str:
    # tomlkit spells ESC as \e, which TOML 1.0 readers reject.
    spelled = tomlkit.string(text).as_string()
    return re.sub(r"\\.", lambda escape: r"\u001b" if escape[0] == r"\e" else escape[0], spelled)


def _key(path: Path) -> str:
    names = (step for step in path if isinstance(step, str))
    return ".".join(n if re.fullmatch(r"[\w-]+", n, re.ASCII) else _string(n) for n in names)


def _pair(path: Path, value: Any) -> str:
    index = next((n for n, step in enumerate(path) if isinstance(step, int)), len(path))
    return f"{_key(path[:index])} = {_value(nested(path[index:], value))}"


def _body(table: Any) -> str:
    if not isinstance(table, dict):
        raise ToolError("Each item of a [[table]] list must be a mapping.")
    return "".join(f"\n{_pair((key,), value)}" for key, value in table.items())


def _value(value: Any) -> str:
    if value is None:
        raise ToolError("TOML has no null. Delete the key instead.")
    if isinstance(value, dict):
        pairs = ", ".join(_pair((key,), item) for key, item in value.items())
        return f"{{ {pairs} }}" if pairs else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return _string(value) if isinstance(value, str) else str(tomlkit.item(value).as_string())
