"""What the loop, the fleet and the commands report. They never print; front ends listen."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Literal

Status = Literal["done", "failed", "interrupted"]


@dataclass(frozen=True)
class Text:
    """The next piece of the model's reply."""

    text: str


@dataclass(frozen=True)
class Thinking:
    text: str


@dataclass(frozen=True)
class ReplyEnded:
    """`discarded`: the text shown since the last reply is not part of the conversation."""

    discarded: bool = False


@dataclass(frozen=True)
class Sources:
    titles_by_url: dict[str, str]


@dataclass(frozen=True)
class CallStarted:
    id: str
    machine: str
    tool: str
    summary: str


@dataclass(frozen=True)
class CallProgress:
    id: str
    text: str


@dataclass(frozen=True)
class CallFinished:
    id: str
    outcome: str
    text: str


@dataclass(frozen=True)
class Usage:
    """One model request. `input` leaves out the cached tokens."""

    model: str
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    web_searches: int = 0

    @property
    def total_input(self) -> int:
        return self.input + self.cache_read + self.cache_write


@dataclass(frozen=True)
class Notice:
    text: str
    level: Literal["info", "warning", "error"] = "info"


@dataclass(frozen=True)
class Steered:
    """Text typed during a turn has reached the model."""

    text: str


@dataclass(frozen=True)
class TaskAnnounced:
    """A background task has ended or has a question."""

    id: str
    worker: str
    state: str
    text: str


@dataclass(frozen=True)
class Output:
    """A command's answer."""

    text: str
    markdown: bool = False


@dataclass(frozen=True)
class Table:
    """A command's answer in columns."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    wrap: bool = True  # Else a last column that does not fit is cut.


@dataclass(frozen=True)
class TurnEnded:
    status: Status
    answer: str = ""
    reason: str = ""


Event = (
    Text
    | Thinking
    | ReplyEnded
    | Sources
    | CallStarted
    | CallProgress
    | CallFinished
    | Usage
    | Notice
    | Steered
    | TaskAnnounced
    | Output
    | Table
    | TurnEnded
)
Emit = Callable[[Event], None]


@dataclass(frozen=True)
class Choice:
    value: str
    label: str = ""
    keywords: str = ""  # Searched, but not shown.


# Puts a question to the user. None: the user declined, or there is no one to ask.
Ask = Callable[[str, Sequence[Choice]], Awaitable[str | None]]
