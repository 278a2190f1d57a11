"""The input line, with a live area above it and a status bar below. Imports nothing slow."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from prompt_toolkit import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import Completer, DynamicCompleter
from prompt_toolkit.data_structures import Point
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_focus, is_done
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.history import FileHistory, ThreadedHistory
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.layout import (
    BufferControl,
    ConditionalContainer,
    FormattedTextControl,
    HSplit,
    Layout,
    Window,
)
from prompt_toolkit.layout.menus import CompletionsMenu
from prompt_toolkit.output import create_output
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar

from core import paths
from core.secrets import Secrets
from core.terminal.safe_text import one_line

if TYPE_CHECKING:
    from core.events import Choice

CHOICES_SHOWN = 8
STYLE = {
    "prompt": "ansicyan bold",
    "status": "dim",
    "completion-menu": "bg:default fg:default",
    "completion-menu.completion.current": "bg:default fg:ansicyan bold noreverse",
    "completion-menu.meta.completion": "bg:default fg:default dim",
    "completion-menu.meta.completion.current": "bg:default fg:default nodim",
    "scrollbar.background": "bg:default",
    "scrollbar.button": "bg:default",
}


class MaskedHistory(FileHistory):
    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        super().__init__(paths.state_dir(paths.ROUTER) / "history")

    def store_string(self, string: str) -> None:
        with contextlib.suppress(OSError):
            open(self.filename, "a", opener=_private).close()
            super().store_string(self._secrets.clean(string))


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


class Question:
    def __init__(self, text: str, choices: Sequence["Choice"]) -> None:
        self.text = text
        self.choices = choices
        self.selected = 0
        self.answer: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()

    def matches(self, typed: str) -> list["Choice"]:
        words = typed.lower().split()
        searched = ((c, f"{c.value} {c.label} {c.keywords}".lower()) for c in self.choices)
        found = [choice for choice, text in searched if all(word in text for word in words)]
        self.selected = max(0, min(self.selected, len(found) - 1))
        return found


class Prompt:
    def __init__(
        self, secrets: Secrets, colour: bool, on_line: Callable[[str], None], keys: KeyBindings
    ) -> None:
        self.completer: Completer | None = None
        self.status: Callable[[], str] = lambda: ""
        self.live: Callable[[], list[str]] = list
        self.final: Callable[[], str] = lambda: ""
        self.question: Question | None = None
        self._on_line = on_line
        self._one_question = asyncio.Lock()
        self.buffer = Buffer(
            history=ThreadedHistory(MaskedHistory(secrets)),
            completer=DynamicCompleter(lambda: None if self.question else self.completer),
            complete_while_typing=Condition(lambda: self.buffer.text.startswith("/")),
        )
        self._bind(keys)
        output: Any = create_output()
        output.enable_cpr = False  # The layout never needs to know how much room is below it.
        self.app: Application[int] = Application(
            Layout(self._layout(), focused_element=self.buffer),
            Style.from_dict(STYLE) if colour else None,
            include_default_pygments_style=False,
            key_bindings=keys,
            output=output,
            erase_when_done=True,
            max_render_postpone_time=None,
            terminal_size_polling_interval=None,
            before_render=lambda _: self._print_final(),
        )

    @property
    def width(self) -> int:
        return self.app.output.get_size().columns

    async def ask(self, text: str, choices: Sequence["Choice"]) -> str | None:
        async with self._one_question:
            draft, self.question = self.buffer.document, Question(text, choices)
            self.buffer.reset()
            self.app.invalidate()
            try:
                return await self.question.answer
            finally:
                self.question = None
                self.buffer.reset(draft)
                self.app.invalidate()

    def answer(self, text: str | None) -> None:
        if self.question and not self.question.answer.done():
            self.question.answer.set_result(text)

    def give_back(self, lines: list[str]) -> None:
        """Return text that was not sent to the input line, ahead of what is being typed."""
        if lines:
            self.buffer.document = Document("\n".join(filter(None, [*lines, self.buffer.text])))

    def _layout(self) -> HSplit:
        search = SearchToolbar()
        above = FormattedTextControl(
            lambda: ANSI("".join(f"{line}\n" for line in self._above())[:-1]),
            # In a short window the end matters most: it is the newest text, or a question.
            get_cursor_position=lambda: Point(0, max(0, len(self._above()) - 1)),
        )
        has_lines = Condition(lambda: bool(self._above()))
        control = BufferControl(
            self.buffer, search_buffer_control=search.control, preview_search=True
        )
        return HSplit(
            [
                ConditionalContainer(
                    Window(above, dont_extend_height=True, wrap_lines=True), has_lines
                ),
                Window(
                    control, dont_extend_height=True, wrap_lines=True, get_line_prefix=self._prefix
                ),
                search,
                CompletionsMenu(max_height=CHOICES_SHOWN),
                ConditionalContainer(
                    Window(FormattedTextControl(self._below), dont_extend_height=True), ~is_done
                ),
            ]
        )

    def _prefix(self, line: int, wraps: int) -> Any:
        return [("class:prompt", "  " if line or wraps else "? " if self.question else "> ")]

    def _above(self) -> list[str]:
        asked = (
            [one_line(line, 2000) for line in self.question.text.split("\n")]
            if self.question
            else []
        )
        return [*self.live(), *asked]

    def _below(self) -> Any:
        if not (self.question and self.question.choices):
            return [("class:status", f"  {one_line(self.status(), self.width - 3)}")]
        found, selected = self.question.matches(self.buffer.text), self.question.selected
        first = max(0, selected - CHOICES_SHOWN + 1)
        lines = [
            ("class:prompt", f"▸ {c.value}  {one_line(c.label, 200)}\n")
            if i == selected
            else ("", f"  {c.value}  {one_line(c.label, 200)}\n")
            for i, c in enumerate(found[first : first + CHOICES_SHOWN], first)
        ]
        return [
            *lines,
            ("class:status", f"  {len(found)} found · ↑↓ choose · Enter accept · Esc cancel"),
        ]

    def _print_final(self) -> None:
        if text := self.final():
            self.app.renderer.erase()
            self.app.output.write_raw(text)

    def _bind(self, keys: KeyBindings) -> None:
        typing = has_focus(self.buffer)
        choosing = Condition(lambda: bool(self.question and self.question.choices))
        keys.add("enter", filter=typing)(lambda event: self._enter())
        keys.add("escape", "enter", filter=typing)(lambda event: self.buffer.insert_text("\n"))
        keys.add("escape", filter=choosing, eager=True)(lambda event: self.answer(None))
        keys.add("up", filter=choosing)(lambda event: self._move(-1))
        keys.add("down", filter=choosing)(lambda event: self._move(1))

    def _move(self, step: int) -> None:
        if self.question:
            self.question.selected += step

    def _enter(self) -> None:
        text = self.buffer.text
        if self.question and self.question.choices:
            if found := self.question.matches(text):
                self.answer(found[self.question.selected].value)
        elif self.question:
            self.answer(text)
        elif text.endswith("\\") and self.buffer.cursor_position == len(text):
            self.buffer.delete_before_cursor()
            self.buffer.insert_text("\n")
        elif text.strip():
            self.buffer.reset(append_to_history=True)
            self._on_line(text.strip())
