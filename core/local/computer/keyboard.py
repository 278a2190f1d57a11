"""Presses keys through XTEST. pyautogui assumes a US layout and drops what it does not know."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

from Xlib import X
from Xlib.error import XError
from Xlib.ext.xtest import fake_input
from Xlib.protocol.event import ClientMessage

from core.local.computer import keymap
from core.toolspec import ToolError

KEY_SECONDS = 0.001
CATCH_UP_SECONDS = 0.3  # Given to a program that cannot say when it has read its keys.
BUSY_SECONDS = 10


class Keyboard:
    """A symbol that the layout lacks is lent an unused keycode while it is typed."""

    def __init__(self, display: Any, pause: Callable[[float], None]) -> None:
        self._display, self._root = display, display.screen().root
        self._pause = pause  # Raises once the call is cancelled.
        self._unconfirmed = False

    def type(self, text: str) -> bool:
        """Whether it is certain that the program read each key as it was meant."""
        symbols = keymap.symbols_of_text(text)
        self._unconfirmed = False
        with self._layout(symbols) as (table, spare):
            for batch in _batches(symbols, table, len(spare)):
                with self._lending(batch, table, spare) as strokes:
                    for symbol in batch:
                        with self._pressing(strokes[symbol]):
                            pass
                        self._pause(KEY_SECONDS)
        return not self._unconfirmed

    def press(self, keys: str, times: int) -> None:
        with self._keycodes(keys) as codes:
            for _ in range(times):
                with self._pressing(codes):
                    pass
                self._pause(KEY_SECONDS)

    @contextlib.contextmanager
    def holding(self, keys: str) -> Iterator[None]:
        with self._keycodes(keys) as codes, self._pressing(codes):
            yield

    @contextlib.contextmanager
    def _keycodes(self, keys: str) -> Iterator[list[int]]:
        symbols = keymap.symbols_of_keys(keys)
        with (
            self._layout(symbols) as (table, spare),
            self._lending(symbols, table, spare) as strokes,
        ):
            yield list(dict.fromkeys(code for symbol in symbols for code in strokes[symbol]))

    @contextlib.contextmanager
    def _pressing(self, codes: list[int]) -> Iterator[None]:
        try:
            for code in codes:
                fake_input(self._display, X.KeyPress, code)
            self._display.flush()
            yield
        finally:
            for code in reversed(codes):
                fake_input(self._display, X.KeyRelease, code)
            self._display.sync()

    @contextlib.contextmanager
    def _layout(self, symbols: list[int]) -> Iterator[tuple[dict[int, list[int]], list[int]]]:
        # The server reports the map of the keyboard used last, so make that ours. Releasing a
        # key that is not down does it, and reaches no program.
        fake_input(self._display, X.KeyRelease, keymap.KEYCODES[0])
        state = self._root.query_pointer().mask
        if keymap.toggles_caps_lock(symbols):
            state &= ~keymap.CAPS_LOCK
        rows = self._display.get_keyboard_mapping(keymap.KEYCODES[0], len(keymap.KEYCODES))
        # Toolkits take the first keycode for "no key".
        spare = [code for code, row in zip(keymap.KEYCODES, rows, strict=True) if not any(row)]
        with keymap.strokes(state) as table:
            yield table, [code for code in spare if code != keymap.KEYCODES[0]]

    @contextlib.contextmanager
    def _lending(
        self, symbols: list[int], table: dict[int, list[int]], spare: list[int]
    ) -> Iterator[dict[int, list[int]]]:
        missing = set(symbols) - table.keys()
        if len(missing) > len(spare):
            raise ToolError("The keyboard layout lacks these keys and has no keycode to spare.")
        lent = dict(zip(missing, spare, strict=False))
        try:
            for symbol, code in lent.items():
                self._display.change_keyboard_mapping(code, [(symbol, symbol)])
            if lent:
                self._catch_up()
            yield table | {symbol: [code] for symbol, code in lent.items()}
            if lent:
                self._catch_up()
        except KeyboardInterrupt:
            time.sleep(CATCH_UP_SECONDS if lent else 0)
            raise
        finally:
            for code in lent.values():
                self._display.change_keyboard_mapping(code, [(X.NoSymbol, X.NoSymbol)])
            self._display.sync()

    def _catch_up(self) -> None:
        """Wait until the focused program has read its keys: it looks them up only then."""
        protocols, ping = map(self._display.get_atom, ("WM_PROTOCOLS", "_NET_WM_PING"))
        window = self._focused_with(ping)
        if not window:
            self._unconfirmed = True
            self._pause(CATCH_UP_SECONDS)
            return
        stamp = time.monotonic_ns() // 1000 % 2**31
        data = (32, [ping, stamp, window.id, 0, 0])
        self._root.change_attributes(event_mask=X.SubstructureNotifyMask)
        try:
            window.send_event(ClientMessage(window=window, client_type=protocols, data=data))
            deadline = time.monotonic() + BUSY_SECONDS
            while not self._answered(stamp) and self._focused_with(ping) == window:
                if time.monotonic() > deadline:
                    raise ToolError(
                        "The focused window is not reading its keys, so part of the text may be "
                        "missing. Take a screenshot."
                    )
                self._pause(KEY_SECONDS)
        finally:
            self._root.change_attributes(event_mask=X.NoEventMask)

    def _answered(self, stamp: int) -> bool:
        events = [self._display.next_event() for _ in range(self._display.pending_events())]
        return any(e.type == X.ClientMessage and e.data[1][1] == stamp for e in events)

    def _focused_with(self, protocol: int) -> Any:
        """The window that gets the keys, if it speaks `protocol`."""
        with contextlib.suppress(XError):  # It may close at any moment.
            window = self._display.get_input_focus().focus
            if window == X.PointerRoot:
                window = self._root.query_pointer().child
            while not isinstance(window, int):
                if protocol in window.get_wm_protocols():
                    return window
                window = window.query_tree().parent
        return None


def _batches(symbols: list[int], table: dict[int, list[int]], spare: int) -> Iterator[list[int]]:
    """Runs of `symbols` that each need at most `spare` lent keycodes."""
    start, missing = 0, set[int]()
    for index, symbol in enumerate(symbols):
        if symbol not in table and symbol not in missing:
            if len(missing) == spare > 0:
                yield symbols[start:index]
                start, missing = index, set()
            missing.add(symbol)
    yield symbols[start:]
