"""What the REPL shows: lines that are final, and the live area above the prompt."""

import asyncio
import re
import time
from collections.abc import Callable

from core import events
from core.terminal.lines import Lines
from core.terminal.markdown import MarkdownStream, render_markdown
from core.terminal.outages import Outages
from core.terminal.safe_text import one_line
from core.terminal.table import fit

FRAME_SECONDS = 0.1
SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
MOST_ROWS = 10
OTHER_ROWS = 7  # Kept for the count of the rest, held text, the input and the status bar.
OUTAGE_SECONDS = 0.5  # How long news of one worker waits for the same news of others.
# Someone is waiting for these, so they are shown at once rather than with the next frame.
AWAITED = events.TaskAnnounced | events.Output | events.Table
STYLE_CODE = re.compile(r"\x1b\[[\d;]*m")


class Screen:
    """Events are only noted as they come, and laid out once a frame, so they never slow a turn."""

    def __init__(self, colour: bool, width: Callable[[], int], redraw: Callable[[], None]) -> None:
        self.lines = Lines(colour, fold=True)
        self.busy_since: float | None = None
        self.spending_changed = True
        self._width = width
        self._redraw = redraw
        self._final: list[str] = []
        self._markdown = MarkdownStream()
        self._streaming: type[events.Text | events.Thinking] | None = None
        self._tail = ""
        self._after_blank = True
        self._frame: asyncio.TimerHandle | None = None
        self._outages = Outages()
        self._after_stream: list[events.Event] = []

    def __call__(self, event: events.Event) -> None:
        if self._outages.holds_news_of(event):
            self._show_outages()
        first = not self._outages
        if not self._outages.hold(event):
            self._show_outages()
            self._show(event)
        elif first:
            asyncio.get_running_loop().call_later(OUTAGE_SECONDS, self._show_outages)

    def _show_outages(self) -> None:
        for notice in self._outages.take():
            self._show(notice)

    def _show(self, event: events.Event) -> None:
        if isinstance(event, events.Text | events.Thinking):
            first = self._streaming is not type(event)
            if first:
                self._end_stream()
                self.blank_line()
                self._streaming = type(event)
            self._markdown.feed(event.text)
            return self._redraw() if first else self.next_frame()
        if self._streaming and isinstance(event, events.TaskAnnounced | events.CallFinished):
            return self._after_stream.append(event)  # Never in the middle of a paragraph or table.
        if isinstance(event, events.ReplyEnded | events.CallStarted | events.TurnEnded):
            self._end_stream()
        self.spending_changed |= isinstance(
            event, events.Usage | events.CallFinished | events.TaskAnnounced
        )
        if isinstance(event, events.Output) and event.markdown:
            self.blank_line()
            self._add(self._styled(render_markdown(event.text, self._width())))
        elif lines := self.lines.of(event, self._width()):
            if isinstance(event, events.Steered | events.TaskAnnounced):
                self.blank_line()
            self.print(lines)
        if isinstance(event, AWAITED):
            self._redraw()
        return self.next_frame()

    def print(self, lines: list[str]) -> None:
        self._add("\n".join(lines) + "\n")

    def blank_line(self) -> None:
        if not self._after_blank:
            self._add("\n")

    def next_frame(self) -> None:
        if self._frame is None:
            self._frame = asyncio.get_running_loop().call_later(FRAME_SECONDS, self._draw_frame)

    def take_final(self) -> str:
        """Text for the scrollback, each piece given once."""
        if self._streaming:
            final, tail = self._markdown.render(self._width())
            self._add(self._styled(final))
            self._tail = self._styled(tail)
        text, self._final = "".join(self._final), []
        return text

    def live(self, held: list[str], asking: bool = False, height: int = 24) -> list[str]:
        width, rows = self._width(), list(self.lines.rows.values())
        most = max(1, min(MOST_ROWS, height - OTHER_ROWS))
        spinner = self.lines.paint("cyan", SPINNER[int(time.monotonic() * 10) % len(SPINNER)])
        live = self._tail.split("\n") if self._tail else []
        live += [self.lines.row(r, spinner, r.status or r.call.summary, width) for r in rows[:most]]
        if len(rows) > most:
            live.append(self.lines.paint("dim", f"  and {len(rows) - most} more"))
        if self.busy_since is not None and not live and not asking:
            waited = f"{time.monotonic() - self.busy_since:.0f} s"
            live.append(f"{spinner} {self.lines.paint('dim', f'Working  {waited}')}")
        live += [
            self.lines.paint("dim", fit(f"  next: {one_line(text, width)}", width - 1))
            for text in held[-3:]
        ]
        return live if self._after_blank and not live else [*live, ""]

    def _draw_frame(self) -> None:
        self._frame = None
        self._redraw()
        if self.busy_since is not None or self.lines.rows:
            self.next_frame()

    def _end_stream(self) -> None:
        if self._streaming:
            self._add(self._styled(self._markdown.finish(self._width())))
            self._streaming, self._tail = None, ""
            self.blank_line()
            while self._after_stream:
                self._show(self._after_stream.pop(0))

    def _styled(self, text: str) -> str:
        if self._streaming is events.Thinking:
            return "\n".join(
                self.lines.paint("dim", line) for line in STYLE_CODE.sub("", text).split("\n")
            )
        return text if self.lines.colour else STYLE_CODE.sub("", text)

    def _add(self, text: str) -> None:
        if text:
            self._final.append(text)
            self._after_blank = text == "\n" or text.endswith("\n\n")
