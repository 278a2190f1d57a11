"""Answers a worker's question (an MCP elicitation), field by field or from one line."""

import json
from typing import Any

from core.events import Ask, Choice
from core.toolspec import Json, ToolError

YES_OR_NO = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


def question_text(params: Json) -> str:
    fields = _fields(params)
    hints = [f"{name}: {_hint(field)}" for name, field in fields.items()]
    simple = not hints or (len(hints) == 1 and hints[0].endswith(": string"))
    extra = params.get("url") or ("" if simple else f"({'; '.join(hints)})")
    return f"{params.get('message', '')} {extra}".strip()


async def fill_in(ask: Ask, worker: str, params: Json) -> Json:
    heading, content = f"{worker} asks: {params.get('message', '')}", {}
    required = params.get("requestedSchema", {}).get("required", ())
    if not _fields(params):
        choices = [Choice("yes"), Choice("no")]
        typed = await ask(f"{heading} {params.get('url', '')}".strip(), choices)
        return {"action": "cancel"} if typed is None else from_text(params, typed or "no")
    for name, field in _fields(params).items():
        default = f", default {json.dumps(field['default'])}" if "default" in field else ""
        label = field.get("description") or field.get("title") or name
        complaint = ""
        while name not in content:
            typed = await ask(f"{heading}\n{complaint}{label} ({_hint(field)}{default})", ())
            if typed is None:
                return {"action": "cancel"}
            if not typed and "default" in field:
                content[name] = field["default"]
            elif not typed and name not in required:
                break
            else:
                try:
                    content[name] = _value(name, field, typed)
                except ToolError as error:
                    complaint = f"{error} "
    return {"action": "accept", "content": content}


def from_text(params: Json, text: str) -> Json:
    """One field takes the text itself; several take a JSON object."""
    fields = _fields(params)
    if not fields:
        agreed = _value("The answer", {"type": "boolean"}, text)
        return (
            {"action": "accept", **({} if "url" in params else {"content": {}})}
            if agreed
            else {"action": "decline"}
        )
    try:
        given = {next(iter(fields)): text} if len(fields) == 1 else dict(json.loads(text))
    except (ValueError, TypeError):
        raise ToolError(
            f"Answer with a JSON object that has the keys {', '.join(fields)}."
        ) from None
    content = {name: field["default"] for name, field in fields.items() if "default" in field}
    for name, value in given.items():
        if name not in fields:
            raise ToolError(f"The question has no field {name}; it has {', '.join(fields)}.")
        typed = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        content[name] = _value(name, fields[name], typed)
    if missing := [n for n in params["requestedSchema"].get("required", ()) if n not in content]:
        raise ToolError(f"The answer lacks {', '.join(missing)}.")
    return {"action": "accept", "content": content}


def _fields(params: Json) -> dict[str, Json]:
    return dict((params.get("requestedSchema") or {}).get("properties") or {})


def _options(field: Json) -> list[str]:
    field = field.get("items", field)
    titled = field.get("oneOf") or field.get("anyOf") or ()
    return [
        str(value)
        for value in field.get("enum") or [one["const"] for one in titled if "const" in one]
    ]


def _hint(field: Json) -> str:
    kind = str(field.get("type", "string"))
    if options := _options(field):
        return f"any of {', '.join(options)}" if kind == "array" else " / ".join(options)
    bounds = "".join(f", {key} {field[key]}" for key in ("minimum", "maximum") if key in field)
    return "yes / no" if kind == "boolean" else kind + bounds


def _value(name: str, field: Json, typed: str) -> Any:
    kind, options = field.get("type"), {option.lower(): option for option in _options(field)}
    try:
        if kind == "boolean":
            return YES_OR_NO[typed.strip().lower()]
        if kind in ("integer", "number"):
            number = int(typed) if kind == "integer" else float(typed)
            if field.get("minimum", -1e308) <= number <= field.get("maximum", 1e308):
                return number
        elif kind == "array":
            words = [word.strip() for word in typed.split(",") if word.strip()]
            return [options[word.lower()] if options else word for word in words]
        elif typed:
            return options[typed.strip().lower()] if options else typed
    except (KeyError, ValueError):
        pass
    raise ToolError(f"{name} must be: {_hint(field)}.")
