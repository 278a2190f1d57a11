"""The worker's end of a copy."""

from typing import Any

from mcp.server import Server

from core.toolspec import Host


def add_file_methods(server: Server[Any], host: Host) -> None:
    """Not written yet."""
