"""Reads the `mcpServers` JSON files that other MCP clients use."""

import json
from pathlib import Path
from typing import Any

from core.config.reader import ConfigError, read_table
from core.config.settings import Server


def imported_servers(path: Path) -> list[Server]:
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"mcp.import: cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"mcp.import: {path} is not valid JSON: {error}.") from None
    entries = isinstance(document, dict) and document.get("mcpServers", document.get("servers"))
    if not isinstance(entries, dict):
        raise ConfigError(f'mcp.import: {path} has no "mcpServers" object.')
    return [
        read_table(Server, _translate(name, entry), f"mcp.import: {path}: {name}")
        for name, entry in entries.items()
    ]


def _translate(name: str, entry: Any) -> Any:
    """Keep the keys that have a meaning here; other clients add many of their own."""
    if not isinstance(entry, dict):
        return entry
    table = {
        "name": name,
        "description": entry.get("description"),
        "enabled": not entry.get("disabled") and entry.get("enabled", True),
    }
    if command := entry.get("command"):
        arguments = entry.get("args") or []
        table["command"] = (
            [command, *map(_text, arguments)] if type(arguments) is list else arguments
        )
        table["cwd"] = entry.get("cwd")
        variables = entry.get("env")
        table["env"] = (
            {k: _text(v) for k, v in variables.items()} if type(variables) is dict else variables
        )
    else:
        table["url"] = entry.get("url") or entry.get("serverUrl") or entry.get("httpUrl")
        table["headers"] = entry.get("headers")
        if kind := entry.get("type") or entry.get("transport"):
            table["transport"] = "sse" if str(kind).lower() == "sse" else "http"
    return {key: value for key, value in table.items() if value is not None}


def _text(value: Any) -> Any:
    """JSON authors leave ports and flags unquoted."""
    return json.dumps(value) if isinstance(value, int | float) else value
