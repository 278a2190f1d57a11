"""YAML edits, as splices of the text."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from core.local.config_edit.document import Document, Entry, Node
from core.local.config_edit.keypath import spell
from core.local.config_edit.values import MISSING, Path, Verbatim, changed, nested
from core.local.config_edit.yaml_spelling import Speller
from core.local.config_edit.yaml_tree import Tree, YamlNode, child
from core.toolspec import ToolError

DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?)?")
KEEPS_LINE_END = re.compile(r"[|>][\d+]*(?=\s)")


def _last_leaf(node: YamlNode) -> YamlNode:
    while node.entries and not node.flow:
        node = child(node.entries[-1])
    return node


class YamlFile(Document):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.tree = Tree(text)
        documents = [node for node in self.tree.documents if node.end > node.outer]
        self.several = len(documents) > 1
        self.root: YamlNode | None = documents[0] if documents else None
        if self.several:
            entries = [Entry(n, node.outer, node) for n, node in enumerate(documents)]
            values = [node.value for node in documents]
            self.root = YamlNode("list", 0, len(text), entries, value=values)
        self.data = self.root.value if self.root else None
        self.notes += [
            f"The key {k!r} is repeated; the last one is read." for k in self.tree.repeated
        ]

    def written(self) -> Any:
        return self._written(self.root) if self.root else None

    def _written(self, node: YamlNode) -> Any:
        value: Any
        if node.target:
            return ("alias", node.target.anchor)
        if node.kind == "scalar":
            return node.value
        if node.kind == "list":
            value = [self._written(child(entry)) for entry in node.entries]
        else:
            value = {entry.key: self._written(child(entry)) for entry in node.entries}
        return {node.tag: value} if node.tag else value

    def _copy(self, node: YamlNode) -> Any:
        """The value, with plain scalars spelled as they are: `yes` and `0755` must stay so."""
        node = node.target or node
        value: Any
        if node.kind == "scalar":
            source = self.text[node.start : node.end]
            plain = source and not node.style and not node.tag and source.isprintable()
            typed = "!" in self.text[node.outer : node.start]
            return Verbatim(source, node.value) if plain and not typed else node.value
        if node.kind == "list":
            value = [self._copy(child(entry)) for entry in node.entries]
        else:
            value = {key: self._copy(item) for key, item in self.tree.members(node).items()}
        return {node.tag: value} if node.tag else value

    def _column(self, position: int) -> int:
        return position - self.line_start(position)

    def _walk(self, node: Node) -> Iterator[tuple[Node, Entry]]:
        for entry in node.entries:
            yield node, entry
            yield from self._walk(entry.node)

    @cached_property
    def speller(self) -> Speller:
        steps: dict[str, int] = {}
        for parent, entry in self._walk(self.root) if self.root else ():
            if parent.kind == "mapping" and entry.node.entries and not child(entry).flow:
                step = self._column(entry.node.start) - self._column(entry.start)
                steps.setdefault(entry.node.kind, step)
        step = steps.get("mapping", 2)
        return Speller(step, steps.get("list", step), self.tree.tags)

    def edit(self, path: Path, value: Any) -> tuple[str, Any]:
        if not self.root:
            end, whole = len(self.text), nested(path, value)
            lead = "\n" if self.before(end) else ""
            return self.splice((end, end, f"{lead}{self.speller.block(whole, 0)}\n")), whole
        trail: list[tuple[YamlNode, Entry]] = []
        node, done = self.root, 0
        while done < len(path):
            at = done + (bool(node.tag) and path[done] == node.tag)
            if at == len(path) or not (entry := self.entry(node, path[at])):
                break
            trail.append((node, entry))
            node, done = child(entry), at + 1
        if self.several and len(path) == 1:
            raise ToolError("A whole document cannot be set or deleted. Name a key inside it.")
        self._note_shared(
            [*(parent for parent, _ in trail), *([node] if value is not MISSING else [])]
        )
        here, rest = path[:done], path[done:]
        if not rest and value is MISSING:
            self._check_unshared(node, itself=True)
            return self._remove(*trail[-1]), changed(self.written(), path, MISSING)
        inner = rest[1:] if node.tag else rest
        if inner and node.kind in ("mapping", "list"):
            item = self._new_item(node, path, inner, value)
            where = path[: len(path) - len(inner) + 1]
            return self._add(node, inner[0], item), changed(self.written(), where, item)
        if rest and node.target:
            self.notes.append(
                f"*{node.target.anchor} became a copy, so its other users are unchanged."
            )
        value = changed(self._copy(node), rest, value) if rest else value
        self._check_unshared(node, itself=False)
        holder = trail[-1] if len(trail) > self.several else None
        return self._replace(node, holder, value), changed(self.written(), here, value)

    def _new_item(self, node: YamlNode, path: Path, steps: Path, value: Any) -> Any:
        inherited = self.tree.members(node).get(str(steps[0])) if node.kind == "mapping" else None
        if not inherited:
            return nested(steps[1:], value)
        if value is MISSING and len(steps) == 1:
            raise ToolError(
                f"{spell(path)} is inherited through `<<`. Set it to override it here, or "
                "delete it at its anchor."
            )
        self.notes.append(f"{steps[0]!r} was inherited through `<<`; it is overridden here only.")
        return changed(self._copy(inherited), steps[1:], value)

    def _note_shared(self, nodes: list[YamlNode]) -> None:
        for node in nodes:
            if users := [alias for alias in self.tree.aliases if alias.target is node]:
                lines = ", ".join(str(self.line_number(user.start)) for user in users[:10])
                self.notes.append(f"This also changes the users of &{node.anchor}: line {lines}.")

    def _check_unshared(self, node: YamlNode, *, itself: bool) -> None:
        for alias in self.tree.aliases:
            target = alias.target
            assert target
            inside = node.outer <= target.outer < node.end and (itself or target is not node)
            if inside and alias.start >= node.end:
                line = self.line_number(alias.start)
                raise ToolError(f"That would remove &{target.anchor}, which line {line} uses.")

    def _add(self, node: YamlNode, key: str | int, value: Any) -> str:
        if node.flow:
            return self.add_in_brackets(node, lambda indent: self.speller.flow_entry(key, value))
        column, at = self._column(node.entries[0].start), self._end_of_lines(node)
        splices = [(at, at, "\n" + " " * column + self.speller.entry(key, value, column))]
        last = _last_leaf(node)
        if at == len(self.text) and (head := KEEPS_LINE_END.match(self.text, last.start)):
            # The block had no line end to keep, and is about to be given one.
            splices.append((last.start, head.end(), head[0].replace("+", "") + "-"))
        return self.splice(*splices)

    def _end_of_lines(self, node: YamlNode) -> int:
        """The end of a node's last line. Blank lines belong to a `|+` block."""
        node = _last_leaf(node)
        end = self.line_end(node.end)
        if re.compile(r"[|>]\d?\+").match(self.text, node.start) and node.style:
            blanks = re.compile(r"(?:\r?\n *(?=\r?\n))*").match(self.text, end)
            return blanks.end() if blanks else end
        return end

    def _remove(self, parent: YamlNode, entry: Entry) -> str:
        if parent.flow:
            return self.remove_in_brackets(parent, entry)
        end = self._end_of_lines(child(entry))
        if len(parent.entries) == 1:  # Left bare, it would be null.
            empty = "{}" if parent.kind == "mapping" else "[]"
            if parent.slot and not self.before(entry.start).strip():
                at = (
                    len(self.text[: parent.start].rstrip())
                    if parent.outer < parent.start
                    else parent.slot
                )
                if "#" not in self.text[parent.slot : at]:
                    return self.splice((at, at, f" {empty}"), self.whole_lines(entry.start, end))
            return self.splice((entry.start, end, empty))
        if not self.before(entry.start).strip():
            start, stop, _ = self.whole_lines(entry.start, end)
            # The line end above may be the last character of a `|` block.
            previous = child(parent.entries[parent.entries.index(entry) - 1])
            if _last_leaf(previous).style in ("|", ">"):
                start = self.line_start(entry.start)
            return self.splice((start, stop, ""))
        following = parent.entries[1].start  # The first key of a list item shares its dash.
        if self.text[end:following].strip():
            return self.splice((len(self.text[: entry.start].rstrip(" ")), end, ""))
        return self.splice((entry.start, following, ""))

    def _replace(self, node: YamlNode, holder: tuple[YamlNode, Entry] | None, value: Any) -> str:
        speller = self.speller
        tag, content = speller.split_tag(value)
        if node.tag and not tag:
            self.notes.append(
                f'The tag {node.tag} is gone. To keep it, set {{"{node.tag}": value}}.'
            )
        anchor = f"&{node.anchor} " if node.anchor else ""
        in_flow = bool(holder and holder[0].flow)
        column = self._column(holder[1].start) if holder else 0
        is_block = bool(node.entries and not node.flow) or node.style in ("|", ">")
        if speller.is_block(content) and not (tag or in_flow or (node.flow and node.entries)):
            return self._replace_with_block(node, holder, value)
        quote = node.style if node.style in ("'", '"') else ""
        text = speller.flow(value, inside=in_flow, quote=quote)
        if isinstance(value, str):
            if DATE.fullmatch(value) and DATE.fullmatch(self.text[node.start : node.end]):
                text = value
            elif not in_flow and ("\n" in value or node.style == "|"):
                text = self._literal(node, value, column) or text
        head, newline, body = text.partition("\n")
        if not is_block:
            gap = " " if node.outer == node.slot and holder and node.outer == node.end else ""
            gap = ": " if gap and in_flow and self.text[node.slot - 1] != ":" else gap
            at = self.line_end(node.end) if body else node.end
            if at == node.end:
                return self.splice((node.outer, node.end, gap + anchor + text))
            return self.splice(
                (node.outer, node.end, gap + anchor + head), (at, at, newline + body)
            )
        start = node.slot if holder else node.outer
        new = " " * bool(holder) + anchor + head + self._head_comment(node) + newline + body
        return self.splice((start, self._end_of_lines(node), new))

    def _literal(self, node: YamlNode, value: str, column: int) -> str | None:
        """A `|` block, unless it would swallow what follows or lose its last line end."""
        old = re.compile(r"[^\r\n]*[\r\n]+( +)\S").match(self.text, node.start, node.end)
        indent = len(old[1]) if old and node.style == "|" else column + self.speller.step
        end = self._end_of_lines(node)
        swallowed = re.compile(rf"\s*?[\r\n] {{{indent}}}[ \t#]").match(self.text, end)
        return None if swallowed or end == len(self.text) else self.speller.literal(value, indent)

    def _head_comment(self, node: YamlNode) -> str:
        """The comment beside the key of a value that continues on the lines below."""
        head = self.text[node.slot : self.line_end(node.slot)]
        found = re.fullmatch(r"(?:[ \t]+[&!|>]\S*)*([ \t]+#.*)", head)
        return found[1] if found and node.slot else ""

    def _replace_with_block(
        self, node: YamlNode, holder: tuple[YamlNode, Entry] | None, value: Any
    ) -> str:
        end = self._end_of_lines(node)
        if not holder:
            lead = "\n" if self.before(node.outer) else ""
            return self.splice((node.outer, end, lead + self.speller.block(value, 0)))
        parent, entry = holder
        column, anchor = self._column(entry.start), f" &{node.anchor}" if node.anchor else ""
        spans_lines = (node.entries and not node.flow) or node.style in ("|", ">")
        comment = self._head_comment(node) if spans_lines else self.text[node.end : end].rstrip()
        if parent.kind == "mapping":
            new = self.speller.after_key(value, column)
        else:
            lead = "\n" + " " * (column + 2) if anchor or comment else " "
            new = lead + self.speller.block(value, column + 2)
        return self.splice((node.slot, end, anchor + comment + new))
