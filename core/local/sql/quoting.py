"""Text from files, made safe for a query or a message."""

import json


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def in_quotes(text: str) -> str:
    """A JSON string in which no character is invisible."""
    quoted = json.dumps(text, ensure_ascii=False)
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in quoted)


def shown(text: str) -> str:
    return in_quotes(text if len(text) <= 80 else text[:77] + "...")
