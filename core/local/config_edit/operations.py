"""get, set and delete on a file's bytes. No edit is returned before it has been read back."""

import codecs
import difflib
import importlib
import os
import re
from typing import Any

from core.local.config_edit import keypath
from core.local.config_edit.document import Document
from core.local.config_edit.values import (
    MISSING,
    Path,
    as_json,
    check_depth,
    differences,
    kind_of,
    lookup,
    same,
)
from core.toolspec import ToolError

NAMES = {
    "yaml": r"\.(ya?ml|cff)|^\.(clang-format|clang-tidy|condarc|yamllint)",
    "toml": r"\.toml|^(pipfile|(cargo|poetry|uv)\.lock)",
    "json": r"\.(json[c5]?|geojson|ipynb|webmanifest|code-workspace)",
}
MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
MAX_PIECEWISE = 2_000_000  # Characters parsed to keep the comments inside a replaced value.
MAX_DIFF_LINES = 2000
CONTEXT = 2


def perform(
    name: str, raw: bytes, operation: str, key_path: str, value: Any, form: str | None
) -> tuple[bytes | None, str]:
    """The file's new bytes, if they differ, and the report for the model."""
    mark = next((mark for mark in MARKS if raw.startswith(mark)), b"")
    codec = MARKS.get(mark, "utf-8")
    try:
        text = raw[len(mark) :].decode(codec, "surrogateescape")
        document = _parse(_reader(name, text, form), text)
        if operation == "get":
            return None, "\n".join([_get(document, key_path), *_notes(document.notes)])
        new, report = _change(document, key_path, value if operation == "set" else MISSING)
        after = mark + new.encode(codec, "surrogateescape")
    except RecursionError:
        raise ToolError(f"{name}: It is nested too deeply.") from None
    except (ToolError, UnicodeError) as error:
        raise ToolError(
            f"{name}: {error}" + " Nothing was written." * (operation != "get")
        ) from None
    return (None if after == raw else after), report


def _reader(name: str, text: str, form: str | None) -> type[Document]:
    base = re.sub(r"\.(example|sample|dist|bak|template)$", "", os.path.basename(name).lower())
    form = form or next((f for f, names in NAMES.items() if re.search(f"({names})$", base)), None)
    if not form and not text.lstrip().startswith("{"):
        raise ToolError("Its name does not tell its format. Pass format: yaml, toml or json.")
    form = form or "json"
    module = importlib.import_module(f"{__package__}.{form}_file")  # Each loads its own library.
    reader: type[Document] = getattr(module, f"{form.title()}File")
    return reader


def _parse(reader: type[Document], text: str) -> Document:
    try:
        return reader(text)
    except ToolError as error:
        line = text.count("\n", 0, text.find("\u00a0")) + 1
        hint = f" Line {line} has a no-break space, which is not a space." * ("\u00a0" in text)
        raise ToolError(f"{str(error).rstrip('.')}.{hint}") from None


def _notes(notes: list[str]) -> list[str]:
    return [f"Note: {note}" for note in list(dict.fromkeys(notes))[:10]]


def _get(document: Document, key_path: str) -> str:
    if not keypath.is_jsonpath(key_path):
        return as_json(lookup(document.data, _locate(document, key_path, create=False)))
    from jsonpath_ng.exceptions import JSONPathError
    from jsonpath_ng.ext import parse

    try:
        query = parse(key_path)
        # Several documents are searched one by one, unless the query picks among them.
        each = document.several and not key_path.startswith("$[")
        roots = document.data if each else [document.data]
        matches = [match.value for root in roots for match in query.find(root)]
    except (JSONPathError, re.error, TypeError, LookupError, NotImplementedError) as error:
        raise ToolError(f"The JSONPath {key_path!r} cannot be used: {error!r}") from None
    return as_json(matches)


def _locate(document: Document, key_path: str, *, create: bool) -> Path:
    steps = keypath.parse(key_path)
    if document.several and steps and isinstance(steps[0].name, str):
        # The longest start of the path that any document has must single one out.
        for length in range(len(steps), 0, -1):
            holders = [n for n, d in enumerate(document.data) if keypath.exists(d, steps[:length])]
            if holders:
                break
        if len(holders) != 1:
            raise ToolError(
                f"It has {len(document.data)} documents, and {len(holders) or 'none'} of them "
                f"could be meant. Start with its number: [{(holders or [0])[0]}].{key_path}"
            )
        steps.insert(0, keypath.Step(holders[0]))
    return keypath.resolve(document.data, steps, create=create)


def _check_value(value: Any, depth: int, ascii_only: bool) -> None:
    check_depth(depth)
    if isinstance(value, str):
        value.encode()  # A lone surrogate would be written as a stray byte.
        if ascii_only and not value.isascii():
            raise ToolError("It is not UTF-8, so adding non-ASCII text would mix two encodings.")
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_value(item, depth + 1, ascii_only)


def _change(document: Document, key_path: str, value: Any) -> tuple[str, str]:
    if keypath.is_jsonpath(key_path) or not key_path:
        raise ToolError("set and delete need a plain key_path, like a.b[0]. JSONPath only reads.")
    path = _locate(document, key_path, create=value is not MISSING)
    _check_value([*path, value], len(path), bool(re.search("[\udc80-\udcff]", document.text)))
    old, place = lookup(document.data, path), keypath.spell(path)
    value = document.adapt(old, value)
    edits = differences(old, value, path)
    if not edits:
        return document.text, f"{place} already has that value. Nothing was written."
    notes: list[str] = []
    result = None
    if edits[0][0] != path and len(edits) * len(document.text) <= MAX_PIECEWISE:
        try:
            result = _apply(document, edits, notes)
        except ToolError:
            notes.clear()  # An inherited key cannot be deleted, but its mapping can be replaced.
    if not result or not same(lookup(result.data, path), value):
        result = _apply(document, [(path, value)], notes)
    now = lookup(result.data, path)
    if value is not MISSING and not same(now, value):
        raise ToolError(f"{place} would read back as {as_json(now, None)[:200]}.")
    if value is MISSING and now is not MISSING and isinstance(path[-1], str):
        notes.append(f"{place} now inherits the value {as_json(now, None)[:200]}.")
    if value is not MISSING and old not in (MISSING, None) and kind_of(old) != kind_of(value):
        notes.append(f"It was {kind_of(old)} and is now {kind_of(value)}.")
    verb = "Deleted" if value is MISSING else "Added" if old is MISSING else "Set"
    lines = [f"{verb} {place}.", *_notes(notes), *_diff(document.text, result.text)]
    return result.text, "\n".join(lines)


def _apply(document: Document, edits: list[tuple[Path, Any]], notes: list[str]) -> Document:
    for path, value in edits:
        known = len(document.notes)
        text, intended = document.edit(path, value)
        notes += document.notes[known:]
        try:
            document = type(document)(text)
            sound = same(document.written(), intended)
        except ToolError:
            sound = False
        if not sound:
            raise ToolError(
                f"The layout around {keypath.spell(path)} cannot be edited without changing "
                "something else. Use the text editor."
            )
    return document


def _shared(old: list[str], new: list[str]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((n for n, (a, b) in pairs if a != b), min(len(old), len(new)))


def _diff(before: str, after: str) -> list[str]:
    old, new = (re.split(r"\r\n|\n|\r", text.rstrip("\r\n")) for text in (before, after))
    # difflib is quadratic, so it sees only the stretch that differs.
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    head, tail = max(0, head - CONTEXT), max(0, tail - CONTEXT)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if len(old) + len(new) > MAX_DIFF_LINES:
        return [f"From line {head + 1}, {len(old)} lines became {len(new)}."]
    return [
        re.sub(r"(?<=[-+])\d+", lambda n: str(int(n[0]) + head), line) if line[0] == "@" else line
        for line in list(difflib.unified_diff(old, new, n=CONTEXT, lineterm=""))[2:]
    ]
