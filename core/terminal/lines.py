"""Events as lines of text, with or without colour. Every outside string passes `visible`."""

import os
import textwrap
import time
from dataclasses import dataclass, field

from core import events
from core.fleet.reports import duration
from core.terminal.commands.base import COMMAND_ROW
from core.terminal.safe_text import one_line, visible
from core.terminal.table import cells, fit, table_lines
from core.toolspec import FLEET, LOCAL

STYLES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "cyan": "36"}
MARKS = {
    "done": ("✓", "green"),
    "background": ("→", "cyan"),
    "asking": ("?", "yellow"),
    "unknown": ("?", "yellow"),
    "cancelled": ("■", "yellow"),
}
NOTICES = {"info": ("", "dim"), "warning": ("! ", "yellow"), "error": ("✗ ", "red")}
PLACES = {LOCAL: "here", FLEET: "fleet"}
PREVIEW_LINES = 3
ANNOUNCED_LINES = 12
ECHOED_LINES = 20
ECHOED_LINE_LENGTH = 2000


@dataclass
class Row:
    """A call that is running."""

    call: events.CallStarted
    status: str = ""
    started: float = field(default_factory=time.monotonic)


class Lines:
    def __init__(self, colour: bool, fold: bool = False) -> None:
        """`fold` breaks long notices between words, which suits a person but not `grep`."""
        self._fold = fold
        self.colour = colour
        self.rows: dict[str, Row] = {}
        self._show_usage = os.environ.get("CLAUDE_SHOW_USAGE") == "1"

    def paint(self, style: str, text: str) -> str:
        return f"\x1b[{STYLES[style]}m{text}\x1b[0m" if self.colour and text else text

    def of(self, event: events.Event, width: int) -> list[str]:
        """What stays on the screen for `event`. The model's own text is the front end's to show."""
        match event:
            case events.CallStarted():
                self.rows[event.id] = Row(event)
            case events.CallProgress(id, text) if id in self.rows:
                self.rows[id].status = text
            case events.CallFinished(id, outcome, text):
                if (row := self.rows.pop(id, None)) and not id.startswith(COMMAND_ROW):
                    heading = self.row(row, self._mark(outcome), row.call.summary, width)
                    return [heading, *self._preview(text, PREVIEW_LINES, width, "dim")]
            case events.TaskAnnounced(id, worker, state, text):
                name = self.paint("cyan", visible(worker))
                heading = f"{self._mark(state)} {name} task {id} {state.replace('_', ' ')}"
                hint = self.paint(
                    "dim", f"  /inbox {id} ANSWER" if state == "asking" else f"  /tasks {id}"
                )
                return [heading + hint, *self._preview(text, ANNOUNCED_LINES, width, "")]
            case events.Notice(text, level):
                return self._notice(text, level, width)
            case events.TurnEnded(status, _, reason):
                self.rows = {id: row for id, row in self.rows.items() if id.startswith(COMMAND_ROW)}
                return (
                    self._notice(reason, "error" if status == "failed" else "info", width)
                    if reason
                    else []
                )
            case events.ReplyEnded(discarded=True):
                return self._notice("(That reply was discarded.)", "info", width)
            case events.Steered(text):
                return self.said(text)
            case events.Sources(titles):
                pages = (
                    f"  {one_line(title, 60)} {one_line(url, 2000)}"
                    for url, title in titles.items()
                )
                return [self.paint("dim", line) for line in ("Sources:", *pages)]
            case events.Usage() if self._show_usage:
                counts = f"in {event.input:,}, cache read {event.cache_read:,}, cache write {event.cache_write:,}"
                return self._notice(f"tokens: {counts}, out {event.output:,}", "info", width)
            case events.Output(text):
                return visible(text).split("\n")
            case events.Table():
                heading, *body = table_lines(event, width)
                return [self.paint("bold", heading), *body]
        return []

    def said(self, text: str) -> list[str]:
        """A long paste is shortened, so that it does not push all else out of the scrollback."""
        lines = _shortened(text.split("\n"), ECHOED_LINES)
        first, *rest = (_clipped(line, ECHOED_LINE_LENGTH) for line in lines)
        return [
            self.paint("cyan", "> ") + self.paint("bold", first),
            *(f"  {self.paint('bold', line)}" for line in rest),
        ]

    def row(self, row: Row, mark: str, doing: str, width: int) -> str:
        """Machine, tool, what it is doing and the time so far, in one line."""
        call = row.call
        machine = (
            ""
            if call.id.startswith(COMMAND_ROW)
            else fit(one_line(PLACES.get(call.machine, call.machine), 99), 24) + " "
        )
        tool, took = fit(one_line(call.tool, 99), 28), duration(time.monotonic() - row.started)
        doing = fit(one_line(doing, width), width - cells(f"x {machine}{tool}    {took}") - 1)
        return f"{mark} {self.paint('cyan', machine)}{tool}  {doing}{'  ' if doing else ''}{self.paint('dim', took)}"

    def _mark(self, outcome: str) -> str:
        mark, style = MARKS.get(outcome, ("✗", "red"))
        return self.paint(style, mark)

    def _notice(self, text: str, level: str, width: int) -> list[str]:
        mark, style = NOTICES[level]
        lines = self._folded(f"{mark}{visible(text)}", width, " " * len(mark))
        return [self.paint(style, line) for line in lines]

    def _folded(self, text: str, width: int, indent: str) -> list[str]:
        if not self._fold:
            return text.split("\n")
        # Paths and URLs stay whole, so that they can be copied.
        wrapper = textwrap.TextWrapper(
            width - 1, "", indent, break_long_words=False, break_on_hyphens=False
        )
        return [part for line in text.split("\n") for part in wrapper.wrap(line) or [""]]

    def _preview(self, text: str, most: int, width: int, style: str) -> list[str]:
        lines = _shortened([line for line in text.splitlines() if line.strip()], most)
        if not style:
            shown = (f"  {_clipped(line, 500)}" for line in lines)
            return self._folded("\n".join(shown), width, "  ")
        return [self.paint(style, "  " + fit(one_line(line, width), width - 3)) for line in lines]


def _shortened(lines: list[str], most: int) -> list[str]:
    """The first lines and the last, which is where an exit code or a conclusion stands."""
    if len(lines) <= most:
        return lines
    return [*lines[: most - 2], f"… {len(lines) - most + 1:,} more lines", lines[-1]]


def _clipped(line: str, most: int) -> str:
    return visible(line[:most]) + "…" * (len(line) > most)
