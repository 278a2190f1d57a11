"""Plain data: comparing it strictly, and changing a copy of it."""

import json
from dataclasses import dataclass
from typing import Any

from core.toolspec import ToolError

Path = tuple[str | int, ...]
MAX_DEPTH = 100
MISSING: Any = object()  # No such key; as a new value, a deletion.


@dataclass(frozen=True)
class Verbatim:
    """A value together with the spelling that it must keep."""

    text: str
    value: Any


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ToolError(f"Values nested more than {MAX_DEPTH} deep are not supported.")


def same(a: Any, b: Any) -> bool:
    """Equality in which 1, 1.0 and true all differ, and NaN equals itself."""
    a, b = (side.value if isinstance(side, Verbatim) else side for side in (a, b))
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same(item, b[key]) for key, item in a.items())
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(same, a, b))
    return type(a) is type(b) and (a == b or (a != a and b != b))


def lookup(data: Any, path: Path) -> Any:
    for step in path:
        in_list = isinstance(data, list) and isinstance(step, int) and step < len(data)
        if not in_list and not (isinstance(data, dict) and step in data):
            return MISSING
        data = data[step]
    return data


def changed(data: Any, path: Path, value: Any) -> Any:
    """A copy of `data` with `value` at `path`, and any parents that it lacked."""
    if not path:
        return value
    step = path[0]
    copy: Any = data.copy() if isinstance(data, dict | list) else {} if type(step) is str else []
    item = changed(lookup(copy, (step,)), path[1:], value)
    if item is MISSING:
        del copy[step]
    elif isinstance(copy, list) and step == len(copy):
        copy.append(item)
    else:
        copy[step] = item
    return copy


def nested(path: Path, value: Any) -> Any:
    return changed(None, path, value)


def differences(old: Any, new: Any, path: Path) -> list[tuple[Path, Any]]:
    """The small edits that turn `old` into `new`, so that comments between them survive."""
    if same(old, new):
        return []
    steps: list[Any]
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() & new.keys():
        steps = [*new, *(key for key in old if key not in new)]
    elif isinstance(old, list) and isinstance(new, list) and old and new:
        if len(new) < len(old) and (dropped := _dropped(old, new)):
            return [((*path, index), MISSING) for index in reversed(dropped)]
        steps = [*range(len(new)), *reversed(range(len(new), len(old)))]
    else:
        return [(path, new)]
    return [
        edit
        for step in steps
        for edit in differences(lookup(old, (step,)), lookup(new, (step,)), (*path, step))
    ]


def _dropped(old: list[Any], new: list[Any]) -> list[int]:
    """The items to take from `old` to leave `new`, if that is all that it takes."""
    dropped: list[int] = []
    for index, item in enumerate(old):
        if not same(item, lookup(new, (index - len(dropped),))):
            dropped.append(index)
    return dropped if len(old) - len(dropped) == len(new) else []


def kind_of(value: Any) -> str:
    names = {dict: "a mapping", list: "a list", str: "a string", bool: "a boolean"}
    names |= {int: "a number", float: "a number", type(None): "null"}
    return names.get(type(value), "a date or time")


def as_json(value: Any, indent: int | None = 2) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False, default=lambda v: v.isoformat())
