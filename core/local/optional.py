"""What a tool that needs a section in config.toml says until it has one."""

import functools
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, ParamSpec

from core.config import expand
from core.toolspec import Host, Result, ToolError

P = ParamSpec("P")

LINES_TO_ADD = {
    "embeddings": 'url = "http://127.0.0.1:8080/v1/embeddings"',
    "vision": 'url = "http://127.0.0.1:8080/v1/chat/completions"',
    "speak": 'voice_model = "~/voices/en_US-ljspeech-medium.onnx"',
    "listen": 'device = "default"',
}


class NotSetUp(ToolError):
    """The message starts `not_configured` or `disabled`, and gives the lines to add."""


def section(host: Host, name: str) -> Any:
    """The section `name` as it is on disk now."""
    settings, file = getattr(host.config(), name), host.config_file.path
    if settings is None:
        raise NotSetUp(f"not_configured: add to {file}:\n[{name}]\n{LINES_TO_ADD[name]}")
    if not getattr(settings, "enabled", True):
        raise NotSetUp(f"disabled: to switch it on, set in {file}:\n[{name}]\nenabled = true")
    return settings


def configured_path(host: Host, setting: str) -> Path:
    """A path from config.toml. A relative one starts at that file's folder."""
    return (host.config_file.path.parent / expand(setting)).absolute()


def optional_tool(run: Callable[P, Awaitable[str]]) -> Callable[P, Awaitable[str | Result]]:
    """Makes NotSetUp the tool's answer, word for word."""

    @functools.wraps(run)
    async def answer(*arguments: P.args, **named: P.kwargs) -> str | Result:
        try:
            return await run(*arguments, **named)
        except NotSetUp as reason:
            return Result(str(reason), outcome="failed")

    return answer


def optional_check(check: Callable[[Host], str]) -> Callable[[Host], str]:
    """For --doctor, a tool that is not set up is a state and not a fault."""

    def answer(host: Host) -> str:
        try:
            return check(host)
        except NotSetUp as reason:
            return str(reason)

    return answer
