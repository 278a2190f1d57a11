"""The computer tool: the screen, pointer and keyboard of an X11 display."""

import asyncio
import dataclasses
import os
import subprocess
import sys
import time
from typing import Annotated, Literal

from pydantic import Field

from core.config import ConfigError, display_size
from core.local.computer.request import Action, Request
from core.local.sidecar import Sidecar, installed
from core.toolspec import Call, Host, Image, Json, Result, ToolError, tool

ANSWER_SECONDS = 30
SECONDS_PER_CHARACTER = 0.05
REPAINT_SECONDS = 0.3  # A screenshot taken sooner after input often shows the screen before it.
PRIVATE_DISPLAY = (
    "env -u WAYLAND_DISPLAY XDG_SESSION_TYPE=x11 "
    "xvfb-run -a -s '-screen 0 1280x800x24' researchmesh-router"
)

Point = Annotated[list[int], Field(min_length=2, max_length=2)]
Region = Annotated[list[int], Field(min_length=4, max_length=4)]


class Desktop(Sidecar):
    """pyautogui connects as it is imported, prints, and blocks for ever on a frozen server."""

    last_input = 0.0


def _require_x11() -> None:
    wayland = os.environ.get("WAYLAND_DISPLAY") or os.environ.get("XDG_SESSION_TYPE") == "wayland"
    if wayland and os.environ.get("CLAUDE_COMPUTER_FORCE") != "1":
        raise ToolError(
            "This is a Wayland session, where X11 programs cannot see or control other windows. "
            "Log in to an Xorg session, or set CLAUDE_COMPUTER_FORCE=1 to try XWayland, or use a "
            f"private display: {PRIVATE_DISPLAY}"
        )
    if not os.environ.get("DISPLAY"):
        raise ToolError(
            "There is no display: DISPLAY is not set. Start from an X11 desktop, or install Xvfb "
            f"(sudo apt install xvfb xauth) and run: {PRIVATE_DISPLAY}"
        )


def _model_size() -> tuple[int, int]:
    try:
        return display_size()
    except ConfigError as error:
        raise ToolError(str(error)) from None


def _check(host: Host) -> str:
    _require_x11()
    backing, (width, height) = installed("pyautogui"), _model_size()
    probe = "from core.local.computer.desktop import probe; probe()"
    try:
        found = subprocess.run(
            [sys.executable, "-c", probe],
            cwd=os.path.abspath(f"{__file__}/../../../.."),
            env=host.secrets.child_environment(),
            capture_output=True,
            text=True,
            timeout=ANSWER_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise ToolError(f"The X server at {os.environ['DISPLAY']} does not answer.") from None
    if found.returncode:
        raise ToolError(found.stderr.strip().rpartition("\n")[2])
    return f"{backing}, a {found.stdout.split()[-1]} screen shown as {width}x{height}"


@tool(builtin_type="computer_toolset_20260801", check=_check)
async def computer(
    call: Call,
    action: Action,
    coordinate: Annotated[Point | None, "[x, y] in the full screenshot."] = None,
    start_coordinate: Annotated[Point | None, "Where left_click_drag begins."] = None,
    text: Annotated[
        str | None, "Text to type; keys such as ctrl+s; or keys held during a click or scroll."
    ] = None,
    region: Annotated[Region | None, "[x0, y0, x1, y1] to zoom into."] = None,
    scroll_direction: Literal["up", "down", "left", "right"] | None = None,
    scroll_amount: Annotated[int | None, Field(ge=0, le=1000), "Clicks of the wheel."] = None,
    duration: Annotated[float | None, Field(ge=0, le=300), "Seconds to wait or hold."] = None,
    repeat: Annotated[int | None, Field(ge=1, le=100), "Times to press the key."] = None,
    key: Annotated[str | None, "Another name for text."] = None,
) -> str | Result:
    """See this machine's screen and use its mouse and keyboard. Take a screenshot first."""
    request = Request(
        action,
        _model_size(),
        coordinate,
        start_coordinate,
        key if text is None else text,
        region,
        scroll_direction,
        scroll_amount,
        duration,
        repeat,
    )
    _require_x11()
    if action == "wait":
        await asyncio.sleep(duration or 0)
        return "OK"
    desktop = call.host.resource(Desktop)
    if action in ("screenshot", "zoom"):
        await asyncio.sleep(desktop.last_input + REPAINT_SECONDS - time.monotonic())
    seconds = ANSWER_SECONDS + (duration or 0) + SECONDS_PER_CHARACTER * len(text or "")
    answer: str | bytes = await desktop.run(
        call, "core.local.computer.desktop:perform", request, timeout=seconds
    )
    if isinstance(answer, bytes):
        return Result(images=(Image(answer),))
    if action != "cursor_position":
        desktop.last_input = time.monotonic()
    return answer


_run = computer.run


async def _run_or_let_go(call: Call, arguments: Json) -> Result:
    """After a failure the rest of a batch is skipped, and its left_mouse_up with it."""
    assert _run
    try:
        return await _run(call, arguments)
    except BaseException:
        await call.host.resource(Desktop).aclose()
        raise


computer = dataclasses.replace(computer, run=_run_or_let_go)
TOOLS = [computer]
