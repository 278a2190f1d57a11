"""The slash commands, and how a line is told from a message."""

import os
import re

from core.config import closest
from core.terminal.commands import conversation, fleet, general, login, tasks
from core.terminal.commands.base import Command
from core.toolspec import UsageError

GROUPS = {
    "Conversation": conversation.COMMANDS,
    "Workers": [*fleet.COMMANDS, *login.COMMANDS],
    "Tasks": tasks.COMMANDS,
    "General": general.COMMANDS,
}
COMMANDS = {command.name: command for group in GROUPS.values() for command in group}
ALIASES = {"/reset": "/clear", "/quit": "/exit"}


def find_command(line: str) -> tuple[Command, str] | None:
    """None for a message, which may well start with a path such as /etc/hosts or /tmp."""
    match = re.fullmatch(r"\s*(/[A-Za-z]+)(?:\s+(.*))?", line, re.DOTALL)
    if not match:
        return None
    name, argument = match[1].lower(), (match[2] or "").strip()
    if command := COMMANDS.get(ALIASES.get(name, name)):
        return command, argument
    near = closest(name, COMMANDS, cutoff=0.75)
    if argument and (os.path.exists(match[1]) or not near):
        return None
    raise UsageError(
        f"Unknown command {name}. {f'Did you mean {near}?' if near else '/help lists them.'}"
    )
