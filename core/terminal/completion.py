"""Completes commands, worker names, tags and task ids."""

import re
from collections.abc import Iterator

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from core.router import Router
from core.terminal.commands import COMMANDS
from core.terminal.safe_text import one_line
from core.toolspec import summarize


class CommandCompleter(Completer):
    def __init__(self, router: Router) -> None:
        self._router = router

    def get_completions(
        self, document: Document, complete_event: CompleteEvent
    ) -> Iterator[Completion]:
        text = document.text_before_cursor
        if not text.startswith("/") or "\n" in text:
            return
        name, *words = re.split(r"(?<!,)\s+", text)
        if not words:
            options, typed = {command.name: command.help for command in COMMANDS.values()}, name
        else:
            slots = re.findall(r"[\w|]+", COMMANDS[name].arguments) if name in COMMANDS else []
            options = self._options(name, slots[len(words) - 1]) if len(words) <= len(slots) else {}
            typed = words[-1].rpartition(",")[2].lstrip()
        for value, about in options.items():
            if value.startswith(typed) and value != typed:
                yield Completion(value, -len(typed), display_meta=one_line(about, 60))

    def _options(self, command: str, slot: str) -> dict[str, str]:
        servers = self._router.host.config_file.last_good.workers
        names = {server.name: server.description for server in servers}
        if slot in ("WORKER", "AUTHOR"):
            return names
        if slot in ("TARGETS", "REVIEWERS"):
            return (
                names
                | {f"@{tag}": "tag" for s in servers for tag in s.tags}
                | {"all": "every worker"}
            )
        if slot in ("SOURCE", "DEST"):
            return {f"{name}:": about for name, about in names.items()}
        if slot == "ID" and command not in ("/model", "/resume", "/delete"):
            tasks = reversed(self._router.ledger.select("1", limit=20))
            return {task.id: f"{task.worker}: {summarize(task.arguments)}" for task in tasks}
        return dict.fromkeys(slot.split("|"), "") if "|" in slot else {}
