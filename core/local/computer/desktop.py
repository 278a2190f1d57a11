"""Carries out actions on the X server. This runs in the tool's child process."""

import contextlib
import functools
import os
import signal
import socket
import sys
import time
from types import FrameType
from typing import Any

from PIL import ImageGrab
from Xlib import error, xauth
from Xlib.display import Display
from Xlib.support import unix_connect

from core.local.computer.keyboard import Keyboard
from core.local.computer.request import CLICKS, Request
from core.local.computer.screen import Pair, View
from core.toolspec import ToolError

HOLD_SECONDS = 120  # A turn may end between left_mouse_down and left_mouse_up.
DRAG_STEPS = 10  # Programs tell a drag from a click by the motion on the way.
STEP_SECONDS = 0.01
ANY_HOST = 0xFFFF
UNCONFIRMED = (
    "Typed. Check it in a screenshot: some characters are not on the keyboard, and this "
    "program misreads those if it is busy."
)

_exact_cookie = unix_connect.get_auth


def _cookie(*connection: Any) -> Any:
    """Xlib fails with no cookie file, and misses the wildcard entries of display managers."""
    try:
        found, entries = _exact_cookie(*connection), xauth.Xauthority().entries
    except error.XauthError:
        return b"", b""
    here, number = socket.gethostname().encode(), str(connection[-1]).encode()
    wildcards = (
        (scheme, secret)
        for family, address, display, scheme, secret in entries
        if (family == ANY_HOST or address == here) and display in (b"", number)
    )
    return found if found[0] or connection[-2] else next(wildcards, found)


def _connect() -> Any:
    unix_connect.get_auth = _cookie
    try:
        return Display()
    except (error.DisplayError, error.ConnectionClosedError, OSError) as reason:
        raise ToolError(
            f"Cannot use the X server at DISPLAY={os.environ['DISPLAY']}: {reason}. Check that "
            "it is running and that XAUTHORITY names its cookie file."
        ) from None


def probe() -> None:
    """For --doctor: prints the screen's size, or exits with the fault."""
    try:
        screen = _connect().screen()
    except ToolError as fault:
        sys.exit(str(fault))
    print(f"{screen.width_in_pixels}x{screen.height_in_pixels}")


class Session:
    """A cancel arrives as SIGINT. It is acted on between requests to the server, never inside
    one, so that the connection can still release whatever is held."""

    def __init__(self) -> None:
        self._display = _connect()
        sys.modules["mouseinfo"] = None  # type: ignore[assignment]  # It exits without tkinter.
        import pyautogui

        pyautogui.PAUSE, pyautogui.FAILSAFE = 0, False
        self._mouse = pyautogui
        self._keyboard = Keyboard(self._display, self._pause)
        self._busy = self._cancelled = self._button_down = self._button_expired = False
        self._exit: Any = signal.signal(signal.SIGINT, self._on_cancel)
        signal.signal(signal.SIGALRM, self._on_expiry)

    def _on_cancel(self, number: int, frame: FrameType | None) -> None:
        self._cancelled = True
        if not self._busy:
            self._release()
            self._exit(number, frame)

    def _on_expiry(self, *_: object) -> None:
        self._button_expired = True
        self._release()

    def _release(self) -> None:
        if self._button_down:
            self._button_down = False
            self._mouse.mouseUp(button="left")

    def _pause(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self._cancelled and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, STEP_SECONDS))
        if self._cancelled:
            raise KeyboardInterrupt

    def perform(self, request: Request) -> str | bytes:
        self._busy = True
        signal.alarm(0)
        try:
            return self._perform(request) or "OK"
        except (error.ConnectionClosedError, TypeError) as fault:
            # Xlib's own handler for a broken socket raises TypeError.
            if isinstance(fault, TypeError) and not isinstance(fault.__context__, OSError):
                raise
            raise ToolError("The X server has gone. The next call connects again.") from None
        finally:
            signal.alarm(HOLD_SECONDS if self._button_down else 0)
            self._busy = False
            if self._cancelled:
                self._on_cancel(signal.SIGINT, None)

    def _perform(self, request: Request) -> str | bytes | None:
        action, text = request.action, request.text or ""
        size = self._display.screen().root.get_geometry()
        view = View((size.width, size.height), request.size)
        if action in ("screenshot", "zoom"):
            screen = ImageGrab.grab(xdisplay=os.environ["DISPLAY"])
            return view.zoom(screen, request.region) if request.region else view.screenshot(screen)
        if action == "cursor_position":
            return "X={},Y={}".format(*view.to_model(self._mouse.position()))
        if action == "type":
            return None if self._keyboard.type(text) else UNCONFIRMED
        if action == "key":
            self._keyboard.press(text, request.repeat or 1)
        elif action == "hold_key":
            with self._keyboard.holding(text):
                self._pause(request.duration or 0)
        else:
            path = [view.to_screen(p) for p in (request.start_coordinate, request.coordinate) if p]
            with self._keyboard.holding(text) if text else contextlib.nullcontext():
                self._point(request, path)
        return None

    def _point(self, request: Request, path: list[Pair]) -> None:
        if path:
            self._mouse.moveTo(*path[0])
            if tuple(self._mouse.position()) != path[0]:
                raise ToolError(
                    "The pointer did not get there, so nothing was pressed: someone is moving it, "
                    "a program confines it, or no monitor shows that point."
                )
        if request.action in CLICKS:
            button, clicks = CLICKS[request.action]
            self._release()
            self._mouse.click(button=button, clicks=clicks)
        elif request.action == "scroll":
            way = request.scroll_direction
            wheel = self._mouse.vscroll if way in ("up", "down") else self._mouse.hscroll
            for _ in range(request.scroll_amount or 0):
                wheel(1 if way in ("up", "right") else -1)
                self._pause(0)
        elif request.action == "left_mouse_down":
            self._press()
        elif request.action == "left_mouse_up":
            if self._button_expired:
                raise ToolError(f"The button was already released, after {HOLD_SECONDS} s.")
            self._button_down = True
            self._release()
        elif request.action == "left_click_drag":
            self._drag(*path)

    def _press(self) -> None:
        self._button_down, self._button_expired = True, False
        self._mouse.mouseDown(button="left")

    def _drag(self, start: Pair, end: Pair) -> None:
        self._press()
        for step in range(1, DRAG_STEPS + 1):
            self._pause(STEP_SECONDS)
            self._mouse.moveTo(
                *(a + (b - a) * step // DRAG_STEPS for a, b in zip(start, end, strict=True))
            )
        self._pause(STEP_SECONDS)
        self._release()


_session = functools.cache(Session)


def perform(request: Request) -> str | bytes:
    return _session().perform(request)
