"""Spells new YAML values so that readers of YAML 1.1 and of 1.2 agree on them."""

import json
import re
from dataclasses import dataclass
from typing import Any

from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.resolver import VersionedResolver

from core.local.config_edit.values import Verbatim

RESOLVERS = [VersionedResolver(version) for version in ((1, 1), (1, 2))]
NOT_PLAIN = re.compile(r"""^(?:[\s,\[\]{}#&*!|>'"%@`?:]|-(?: |$)|---|\.\.\.)|: | #|[\s:]$""")
NOT_PLAIN_IN_BRACKETS = re.compile(r"[,\[\]{}:?]")
BASE_60 = re.compile(r"[-+]?\d[\d_]*(:\d+)+(\.[\d_]*)?")  # Readers differ on which are numbers.


def scalar(value: Any, *, flow: bool, quote: str = "") -> str:
    if isinstance(value, Verbatim):
        unsafe = flow and isinstance(value.value, str) and NOT_PLAIN_IN_BRACKETS.search(value.text)
        return scalar(value.value, flow=flow) if unsafe else value.text
    if isinstance(value, float):  # YAML 1.1 needs a point before an exponent.
        return re.sub(r"^(-?\d+)e", r"\1.0e", _float(value))
    if not isinstance(value, str):
        return json.dumps(value)
    if value.isprintable():
        if quote == "'":
            return "'" + value.replace("'", "''") + "'"
        if not quote and _can_be_plain(value, flow):
            return value
    return "".join(
        c if c.isprintable() else f"\\u{ord(c):04x}" if ord(c) < 0x10000 else f"\\U{ord(c):08x}"
        for c in json.dumps(value, ensure_ascii=False)
    )


def _float(value: float) -> str:
    special = {"inf": ".inf", "-inf": "-.inf", "nan": ".nan"}
    return special.get(repr(value), repr(value))


def _can_be_plain(text: str, flow: bool) -> bool:
    if NOT_PLAIN.search(text) or BASE_60.fullmatch(text):
        return False
    if flow and NOT_PLAIN_IN_BRACKETS.search(text):
        return False
    tags = (resolver.resolve(ScalarNode, text, (True, False)) for resolver in RESOLVERS)
    return all(str(tag).endswith(":str") for tag in tags)


@dataclass(frozen=True)
class Speller:
    """Writes in a file's own manner."""

    step: int  # How far a nested mapping is indented.
    list_step: int  # How far a list's dashes are indented from its key.
    tags: set[str]  # {"!Ref": x} stands for a tag, where the file uses that tag.

    def split_tag(self, value: Any) -> tuple[str, Any]:
        if isinstance(value, dict) and len(value) == 1 and (tag := next(iter(value))) in self.tags:
            return (tag if tag.startswith("!") else f"!<{tag}>"), value[tag]
        return "", value

    def is_block(self, value: Any) -> bool:
        return isinstance(value, dict | list) and bool(value)

    def flow(self, value: Any, *, inside: bool = True, quote: str = "") -> str:
        tag, value = self.split_tag(value)
        if isinstance(value, dict):
            text = "{" + ", ".join(self.flow_entry(*pair) for pair in value.items()) + "}"
        elif isinstance(value, list):
            text = "[" + ", ".join(map(self.flow, value)) + "]"
        else:
            text = scalar(value, flow=inside, quote=quote)
        return f"{tag} {text}" if tag else text

    def flow_entry(self, key: str | int, value: Any) -> str:
        return (f"{scalar(key, flow=True)}: " if isinstance(key, str) else "") + self.flow(value)

    def entry(self, key: str | int, value: Any, column: int) -> str:
        """`key: value` or `- value`, to be put at `column`."""
        if isinstance(key, str):
            return f"{scalar(key, flow=False)}:{self.after_key(value, column)}"
        if self.is_block(value) and not self.split_tag(value)[0]:
            return f"- {self.block(value, column + 2)}"
        return f"- {self.flow(value, inside=False)}"

    def after_key(self, value: Any, column: int) -> str:
        if not self.is_block(value) or self.split_tag(value)[0]:
            return f" {self.flow(value, inside=False)}"
        column += self.step if isinstance(value, dict) else self.list_step
        return "\n" + " " * column + self.block(value, column)

    def block(self, value: Any, column: int) -> str:
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        return ("\n" + " " * column).join(self.entry(key, item, column) for key, item in pairs)

    def literal(self, text: str, column: int) -> str | None:
        """`text` as a `|` block, if that needs neither escapes nor special indicators."""
        lines = text.removesuffix("\n").split("\n")
        if not lines[0][:1].strip() or not lines[-1].strip():
            return None
        if not all(line.replace("\t", "").isprintable() for line in lines):
            return None
        body = "".join("\n" + (" " * column + line if line else "") for line in lines)
        return ("|" if text.endswith("\n") else "|-") + body
