"""A scripted Messages API on loopback. It refuses what the real one is documented to refuse.

with ScriptedApi() as api:
    api.script(Reply("Looking.", call("bash", {"command": "ls"})), "Done.")
    ...  # Point the SDK at api.url.
    assert not api.rejections
"""

from .errors import HttpError
from .models import MODELS
from .replies import (
    Reply,
    call,
    computer_call,
    fetch_result,
    gate,
    raw,
    search_result,
    server_call,
    server_error,
    text,
    thinking,
    tool_search_result,
)
from .request import Request
from .server import ScriptedApi

__all__ = [
    "MODELS",
    "HttpError",
    "Reply",
    "Request",
    "ScriptedApi",
    "call",
    "computer_call",
    "fetch_result",
    "gate",
    "raw",
    "search_result",
    "server_call",
    "server_error",
    "text",
    "thinking",
    "tool_search_result",
]
