"""/login: OAuth for a worker that asks for it."""

from core.terminal.commands.base import Command

COMMANDS: list[Command] = []
