"""Key paths: their syntax, and which place in a document one means."""

import difflib
import json
import re
from dataclasses import dataclass
from typing import Any

from core.local.config_edit.values import MISSING, Path, check_depth, kind_of, lookup
from core.toolspec import ToolError

QUOTED = r""""(?:[^"\\]|\\.)*"|'[^']*'"""
STEP = re.compile(
    rf"""\[\s*(?:(?P<index>-?[0-9]{{1,18}})|(?P<key>{QUOTED})|[+-]?)\s*\]
    |(?P<dot>\.)?(?:(?P<quoted>{QUOTED})|(?P<bare>[^.\[\]"'][^.\[\]]*))""",
    re.VERBOSE,
)
SHOWN_KEYS = 30


@dataclass(frozen=True)
class Step:
    name: str | int | None  # None appends.
    bare: bool = False  # Unquoted, so perhaps one part of a key that has dots.


def is_jsonpath(text: str) -> bool:
    """`$schema` and `$defs.x` are ordinary keys."""
    return text == "$" or text.startswith(("$.", "$["))


def parse(text: str) -> list[Step]:
    steps: list[Step] = []
    position = 0
    while position < len(text):
        match = STEP.match(text, position)
        if not match or (match[0][0] != "[" and bool(match["dot"]) != bool(steps)):
            raise ToolError(
                f"key_path {text!r} is not valid at character {position + 1}. Write it like "
                'a.b[0]."dotted.key", or start with $. for a JSONPath.'
            )
        if quoted := match["key"] or match["quoted"]:
            steps.append(Step(_unquote(quoted)))
        elif match["bare"]:
            steps.append(Step(match["bare"], bare=True))
        else:
            steps.append(Step(int(match["index"]) if match["index"] else None))
        check_depth(len(steps))
        position = match.end()
    return steps


def _unquote(quoted: str) -> str:
    try:
        return quoted[1:-1] if quoted[0] == "'" else str(json.loads(quoted, strict=False))
    except ValueError:
        raise ToolError(f"The key {quoted} has a bad escape. Use single quotes.") from None


def spell(path: Path) -> str:
    """The key path that means exactly `path`."""
    text = ""
    for step in path:
        if isinstance(step, int):
            text += f"[{step}]"
        else:
            plain = re.fullmatch(r"[\w/@-]+|\$\w+", step)
            text += "." * bool(text) + (step if plain else json.dumps(step, ensure_ascii=False))
    return text or "the top level"


def resolve(data: Any, steps: list[Step], *, create: bool, at: Path = ()) -> Path:
    """The path that `steps` mean in `data`. Only with `create` may it be a new one."""
    if not steps:
        return at
    step, used = steps[0], 1
    key: str | int
    if data is MISSING or (data is None and create):
        data = {} if isinstance(step.name, str) else []
    if isinstance(data, list):
        key = _index(data, step, at, create)
    elif isinstance(data, dict):
        key, used = _key(data, steps, at, create)
    else:
        raise ToolError(f"{spell(at)} is {kind_of(data)}, so it has nothing inside it.")
    return resolve(lookup(data, (key,)), steps[used:], create=create, at=(*at, key))


def _index(items: list[Any], step: Step, at: Path, create: bool) -> int:
    name = len(items) if step.name is None else step.name
    if isinstance(name, str) and not (step.bare and re.fullmatch("-?[0-9]{1,18}", name)):
        raise ToolError(f"{spell(at)} is a list of {len(items)}. Use [n], not the key {name!r}.")
    if not -len(items) <= (index := int(name)) < len(items) + create:
        hint = " Use [+] to append." * create
        raise ToolError(f"{spell(at)} has {len(items)} items, so there is no [{index}].{hint}")
    return index + len(items) if index < 0 else index


def _key(mapping: dict[str, Any], steps: list[Step], at: Path, create: bool) -> tuple[str, int]:
    """The key that the first steps name, and how many of them it takes."""
    first = steps[0].name
    if not isinstance(first, str) and str(first) not in mapping:
        raise ToolError(f"{spell(at)} is a mapping, not a list.{_keys(mapping, '')}")
    run = max(1, next((n for n, step in enumerate(steps) if not step.bare), len(steps)))
    spellings = [(".".join(str(step.name) for step in steps[:n]), n) for n in range(1, run + 1)]
    found = [(key, used) for key, used in spellings if key in mapping]
    if len(found) > 1:
        found = [(key, used) for key, used in found if exists(mapping[key], steps[used:])] or found
    if len(found) > 1:
        options = " or ".join(json.dumps(key, ensure_ascii=False) for key, _ in found)
        raise ToolError(f"The path could mean the key {options} in {spell(at)}. Quote one.")
    if found and (found[0][1] == run or isinstance(mapping[found[0][0]], dict | list)):
        return found[0]
    dotted = [key for key in mapping if "." in key]
    has_flat_kin = any(key.startswith(f"{first}.") for key in dotted)
    if create and (has_flat_kin or (not found and len(dotted) * 2 > len(mapping))):
        return spellings[-1]  # As in an editor's settings, or a list of labels.
    if found or create:
        return (found or spellings)[0]
    raise ToolError(f"{spell(at)} has no key {first!r}.{_keys(mapping, str(first))}")


def exists(data: Any, steps: list[Step]) -> bool:
    try:
        resolve(data, steps, create=False)
    except ToolError:
        return False
    return True


def _keys(mapping: dict[str, Any], wanted: str) -> str:
    close = difflib.get_close_matches(wanted, mapping, 1)
    listed = ", ".join(list(mapping)[:SHOWN_KEYS]) + ", ..." * (len(mapping) > SHOWN_KEYS)
    return (f" Did you mean {close[0]!r}?" if close else "") + f" Its keys: {listed or 'none'}."
