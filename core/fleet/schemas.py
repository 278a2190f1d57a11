"""Adapts a worker's input schema to what the API accepts, and restores the arguments."""

import json
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from core.toolspec import Json

COMBINATORS = ("allOf", "anyOf", "oneOf")
LARGEST_SCHEMA = 200_000
MOST_BRANCHES = 500
DEEPEST = 64
ORIGINAL = "#/$defs/_original"


@dataclass(frozen=True)
class Adapted:
    schema: Json
    original_names: dict[str, str]

    def restore(self, arguments: Json) -> Json:
        return {self.original_names.get(name, name): value for name, value in arguments.items()}


def adapt(original: Json) -> Adapted:
    """Raises ValueError, with the reason, for a schema that cannot be offered."""
    references = _references(original, 0)
    if len(json.dumps(original)) > LARGEST_SCHEMA:
        raise ValueError(f"its schema is over {LARGEST_SCHEMA:,} bytes")
    properties, required, alternatives = _Flattener(original).flatten(original, ())
    names = _legal_names([*properties, *required])
    dropped = (*COMBINATORS, "$ref", "$schema", "required")
    schema = {key: value for key, value in original.items() if key not in dropped}
    schema |= {"type": "object", "properties": {names[k]: v for k, v in properties.items()}}
    if required:
        schema["required"] = [names[name] for name in required]
    if any(alternatives):
        options = " or ".join(
            f"({', '.join(names.get(n, n) for n in one)})" for one in alternatives
        )
        schema["description"] = f"{schema.get('description', '')} Give {options}.".strip()
    moved = {ref for ref in references if _resolve(schema, ref) is None}
    if moved & _references(schema, 0):
        # These point into parts that were renamed or merged, so those parts come along.
        definitions = schema.get("$defs")
        schema["$defs"] = {
            **(definitions if isinstance(definitions, dict) else {}),
            "_original": original,
        }
        schema = _repointed(schema, moved)
    return Adapted(schema, {legal: name for name, legal in names.items() if legal != name})


class _Flattener:
    """The API takes no anyOf, oneOf or allOf at the root, so their properties are merged."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._branches = 0

    def flatten(
        self, schema: Any, path: tuple[str, ...]
    ) -> tuple[Json, list[str], list[list[str]]]:
        self._branches += 1
        if self._branches > MOST_BRANCHES or len(path) > DEEPEST:
            raise ValueError("its schema has too many alternatives")
        if not isinstance(schema, dict):
            return {}, [], []
        properties = dict(_of_type(schema, "properties", dict))
        required = [name for name in _of_type(schema, "required", list) if isinstance(name, str)]
        alternatives: list[list[str]] = []
        groups = [(key, _of_type(schema, key, list), path) for key in COMBINATORS]
        if isinstance(ref := schema.get("$ref"), str) and ref not in path:
            groups.append(("allOf", [_resolve(self._root, ref)], (*path, ref)))
        for key, branches, inner_path in groups:
            parts = [self.flatten(branch, inner_path) for branch in branches]
            for branch_properties, branch_required, inner in parts:
                for name, part in branch_properties.items():
                    known = properties.setdefault(name, part)
                    if known != part:
                        properties[name] = _either(key, known, part)
                everywhere = [n for n in branch_required if all(n in other[1] for other in parts)]
                required += branch_required if key == "allOf" else everywhere
                alternatives += inner if key == "allOf" else [branch_required]
        return properties, list(dict.fromkeys(required)), alternatives


def _either(key: str, known: Any, part: Any) -> Json:
    key = "allOf" if key == "allOf" else "anyOf"
    merged = isinstance(known, dict) and list(known) == [key] and isinstance(known[key], list)
    return {key: [*known[key], part] if merged else [known, part]}


def _of_type(schema: Json, key: str, kind: type) -> Any:
    return schema[key] if isinstance(schema.get(key), kind) else kind()


def _legal_names(names: list[str]) -> dict[str, str]:
    legal = {name: name for name in names if re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name)}
    taken = set(legal)
    for name in names:
        if name not in legal:
            candidate = base = re.sub(r"[^A-Za-z0-9_.-]", "_", name)[:56] or "_"
            if candidate in taken:
                suffixes = range(len(taken), 2 * len(taken) + 1)
                candidate = next(f"{base}{n}" for n in suffixes if f"{base}{n}" not in taken)
            legal[name] = candidate
            taken.add(candidate)
    return legal


def _references(node: Any, depth: int) -> set[str]:
    if depth > DEEPEST:
        raise ValueError(f"its schema is nested over {DEEPEST} deep")
    children = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    found = {ref for child in children for ref in _references(child, depth + 1)}
    ref = node.get("$ref") if isinstance(node, dict) else None
    return found | {ref} if isinstance(ref, str) and ref.startswith("#/") else found


def _resolve(root: Any, reference: str) -> Any:
    for token in unquote(reference).split("/")[1:]:
        if isinstance(root, list):
            root = {str(index): item for index, item in enumerate(root)}
        root = (
            root.get(token.replace("~1", "/").replace("~0", "~"))
            if isinstance(root, dict)
            else None
        )
    return root


def _repointed(node: Any, moved: set[str]) -> Any:
    if isinstance(node, list):
        return [_repointed(item, moved) for item in node]
    if not isinstance(node, dict):
        return node
    copy = {key: _repointed(value, moved) for key, value in node.items()}
    if isinstance(ref := node.get("$ref"), str) and ref in moved:
        copy["$ref"] = ORIGINAL + ref[1:]
    return copy
