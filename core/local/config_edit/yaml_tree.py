"""Turns ruamel.yaml's parser events into values that know their place in the text."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.reader import ReaderError

from core.local.config_edit.document import Entry, Node
from core.local.config_edit.values import check_depth
from core.toolspec import ToolError

MAX_CHARACTERS = 2_000_000
MAX_EXPANDED = 2_000_000  # Values, once aliases are followed.
STANDARD = "tag:yaml.org,2002:"
TYPED = {STANDARD + name for name in ("null", "bool", "int", "float")}
GAP = re.compile(r"(?:\s+|#[^\r\n]*)*+")
PROPERTY = re.compile(r"!<[^>]*>|[&!][^\s,\[\]{}]*")
# Bytes that are not UTF-8 stay as they are, and YAML 1.2 has no Unicode line breaks.
STAND_INS = re.compile("[\udc80-\udcff\x85\u2028\u2029]")
PRIVATE_USE = 0x100000


@dataclass(slots=True)
class YamlNode(Node):
    """`start` is where the content begins, and `outer` where its anchor or tag does."""

    outer: int = 0
    slot: int = 0  # Just after the `:` or `-` that introduces it.
    flow: bool = False
    style: str = ""
    anchor: str = ""
    tag: str = ""  # Only one that is the application's own, such as !Ref.
    value: Any = None  # With aliases and merges followed.
    size: int = 1
    target: "YamlNode | None" = None


def child(entry: Entry) -> YamlNode:
    assert isinstance(entry.node, YamlNode)
    return entry.node


class Tree:
    def __init__(self, text: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise ToolError(f"YAML over {MAX_CHARACTERS // 10**6} MB is not supported.")
        self.text = text
        self.documents: list[YamlNode] = []
        self.aliases: list[YamlNode] = []
        self.tags: set[str] = set()
        self.repeated: list[str] = []
        self._anchors: dict[str, YamlNode] = {}
        self._restore = {PRIVATE_USE + ord(c): c for c in set(STAND_INS.findall(text))}
        self._yaml = YAML(typ="safe", pure=True)
        readable = text.translate({ord(c): code for code, c in self._restore.items()})
        try:
            self._events = self._yaml.parse(readable)
            for event in self._events:
                if isinstance(event, events.DocumentStartEvent):
                    self._anchors = {}
                    slot = event.end_mark.index if event.explicit else 0
                    self.documents.append(self._node(next(self._events), slot, 0))
        except MarkedYAMLError as error:
            line = error.problem_mark.line + 1
            raise ToolError(f"It is not valid YAML: {error.problem}, on line {line}.") from None
        except ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            raise ToolError(f"It is not valid YAML: line {line} has a control character.") from None

    def _skip(self, position: int) -> int:
        gap = GAP.match(self.text, position)
        return gap.end() if gap else position

    def _node(self, event: Any, slot: int, depth: int) -> YamlNode:
        check_depth(depth)
        start, end = event.start_mark.index, event.end_mark.index
        node = YamlNode("scalar", start, end, outer=start, slot=slot)
        if isinstance(event, events.AliasEvent):
            if not (target := self._anchors.get(event.anchor)):
                line = event.start_mark.line + 1
                raise ToolError(f"*{event.anchor} on line {line} has no finished anchor above it.")
            node.kind, node.target = "alias", target
            node.value, node.size = target.value, target.size
            self.aliases.append(node)
            return node
        node.anchor, tag = event.anchor or "", str(event.tag or "")
        after_properties = start
        for _ in range(bool(node.anchor) + bool(tag)):
            if found := PROPERTY.match(self.text, node.start):
                after_properties, node.start = found.end(), self._skip(found.end())
        if isinstance(event, events.ScalarEvent):
            self._scalar(node, event, tag, after_properties)
        else:
            self._collection(node, event, depth)
        if tag and tag != "!" and not tag.startswith(STANDARD):
            node.tag, node.value = tag, {tag: node.value}
            self.tags.add(tag)
        if node.anchor:
            self._anchors[node.anchor] = node
        return node

    def _scalar(self, node: YamlNode, event: Any, tag: str, after_properties: int) -> None:
        node.style = event.style or ""
        node.value = event.value.translate(self._restore)
        if not node.style and not event.value:
            if not (node.anchor or tag):
                node.outer = after_properties = node.slot
            node.start = node.end = after_properties
        elif node.style in ("|", ">"):  # The parser's end lies past the blank lines below.
            source = self.text[node.start : node.end]
            last_line = re.compile(r"[^\r\n]*").match(source, len(source.rstrip(" \r\n")))
            node.end = node.start + (last_line.end() if last_line else 0)
        if not tag and not node.style:
            tag = str(self._yaml.resolver.resolve(ScalarNode, event.value, (True, False)))
        if tag in TYPED:
            constructor = self._yaml.constructor
            try:
                node.value = constructor.yaml_constructors[tag](
                    constructor, ScalarNode(tag, event.value)
                )
            except (ValueError, LookupError):
                return  # The resolver takes a few strings, such as `0x_`, for numbers.

    def _collection(self, node: YamlNode, event: Any, depth: int) -> None:
        node.kind = "mapping" if isinstance(event, events.MappingStartEvent) else "list"
        node.flow = bool(event.flow_style)
        bracketed = node.flow and self.text[node.start] in "[{"
        position = node.start + bracketed
        while not isinstance(event := next(self._events), events.CollectionEndEvent):
            start = self._skip(position)
            key: str | int = len(node.entries)
            slot = start + (not node.flow)
            if node.kind == "mapping":
                name = self._node(event, start, depth + 1)
                is_text = isinstance(name.value, str)
                key = name.value if is_text else self.text[name.start : name.end]
                colon = self._skip(name.end)
                slot = colon + 1 if self.text.startswith(":", colon) else name.end
                event = next(self._events)
            item = self._node(event, slot, depth + 1)
            node.entries.append(entry := Entry(key, start, item))
            node.size += item.size
            node.end = position = item.end
            if node.flow and self.text.startswith(",", comma := self._skip(position)):
                entry.comma, position = comma, comma + 1
        if bracketed:
            node.end = event.end_mark.index
        if node.size > MAX_EXPANDED:
            raise ToolError(f"Its aliases expand to more than {MAX_EXPANDED:,} values.")
        if self.text.startswith("{{", node.start) and node.flow:  # A template's placeholder.
            node.kind, node.entries, node.value = "scalar", [], self.text[node.start : node.end]
        elif node.kind == "list":
            node.value = [child(entry).value for entry in node.entries]
        else:
            node.value = {key: item.value for key, item in self.members(node).items()}
            counts = Counter(entry.key for entry in node.entries)
            self.repeated += [str(key) for key, n in counts.items() if n > 1 and key != "<<"]

    def merged(self, entry: Entry) -> list[YamlNode]:
        """The mappings that a `<<` entry brings in."""
        if entry.key != "<<" or not self.text.startswith("<<", entry.start):
            return []
        node = child(entry).target or child(entry)
        sources = map(child, node.entries) if node.kind == "list" else [node]
        return [s.target or s for s in sources if (s.target or s).kind == "mapping"]

    def members(self, mapping: YamlNode) -> dict[str, YamlNode]:
        """A mapping's own keys and those that it inherits."""
        members: dict[str, YamlNode] = {}
        for entry in mapping.entries:
            if sources := self.merged(entry):
                for source in sources:
                    members = self.members(source) | members
            else:
                members[str(entry.key)] = child(entry)
        return members
