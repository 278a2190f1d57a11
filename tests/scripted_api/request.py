from dataclasses import dataclass, field
from email.message import Message
from itertools import takewhile

from .models import TOOLSET


def blocks_of(content):
    """Content as a list of blocks: a string is shorthand for one text block."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def text_of(blocks):
    return "\n".join(block["text"] for block in blocks if block["type"] == "text")


def tool_name(tool):
    return "computer" if tool.get("type") == TOOLSET else tool.get("name")


@dataclass(eq=False)
class Request:
    """One request to /v1/messages. Times are from `time.monotonic`."""

    body: dict = field(repr=False)
    raw: bytes = field(repr=False)
    headers: Message = field(repr=False)  # Names match in any case.
    received_at: float
    first_text_at: float | None = None
    finished_at: float | None = None
    usage: dict = field(default_factory=dict)

    @property
    def betas(self):
        headers = self.headers.get_all("anthropic-beta", [])
        return [name.strip() for header in headers for name in header.split(",")]

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def tools(self):
        return self.body.get("tools") or []

    @property
    def tool_names(self):
        return [tool_name(tool) for tool in self.tools]

    @property
    def results(self):
        return [block for block in self._last_user_turn() if block["type"] == "tool_result"]

    @property
    def result_texts(self):
        return [text_of(blocks_of(result.get("content"))) for result in self.results]

    @property
    def user_text(self):
        return text_of(self._last_user_turn())

    def _last_user_turn(self):
        """The trailing user messages, merged as the API merges them."""
        trailing = takewhile(lambda m: m["role"] != "assistant", reversed(self.messages))
        users = [message for message in trailing if message["role"] == "user"]
        return [block for message in reversed(users) for block in blocks_of(message["content"])]
