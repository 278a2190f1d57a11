"""Which key gives which symbol, asked of the libraries that X11 programs use themselves."""

import contextlib
import ctypes
import functools
import re
import unicodedata
from collections.abc import Iterator

from core.toolspec import ToolError

KEYCODES = range(8, 256)
CORE_KEYBOARD = 0x100
SHIFT, CAPS_LOCK = 1, 2
GROUP_BITS = 0x6000  # Which of several layouts is active.
IGNORE_CASE = 1

ALIASES = {
    **dict.fromkeys(["ctrl", "control"], "Control_L"),
    **dict.fromkeys(["alt", "option"], "Alt_L"),
    **dict.fromkeys(["super", "cmd", "command", "win", "windows", "meta"], "Super_L"),
    **dict.fromkeys(["pageup", "pgup"], "Page_Up"),
    **dict.fromkeys(["pagedown", "pgdn"], "Page_Down"),
    **dict.fromkeys(["printscreen", "prtsc"], "Print"),
    **{f"arrow{way}": way for way in ("up", "down", "left", "right")},
    **{f"{lock}lock": f"{lock}_Lock" for lock in ("caps", "num", "scroll")},
    "shift": "Shift_L",
    "altgr": "ISO_Level3_Shift",
    "enter": "Return",
    "esc": "Escape",
    "del": "Delete",
    "ins": "Insert",
    "spacebar": "space",
}


@functools.cache
def _library(name: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(name)
    except OSError:
        raise ToolError(
            f"{name} is not installed. Install it with: sudo apt install libx11-6 libxkbcommon0"
        ) from None


def _named(name: str, flags: int = 0) -> int:
    find = _library("libxkbcommon.so.0").xkb_keysym_from_name
    return int(find(name.encode("ascii", "replace").replace(b"\0", b"?"), flags))


def _of_character(character: str) -> int:
    if character in "\n\t":
        return _named("Return" if character == "\n" else "Tab")
    symbol = int(_library("libxkbcommon.so.0").xkb_utf32_to_keysym(ord(character)))
    if not symbol or unicodedata.category(character) in ("Cc", "Cs"):
        raise ToolError(
            f"U+{ord(character):04X} cannot be typed, so nothing was. Use key for keys."
        )
    return symbol


def symbols_of_text(text: str) -> list[int]:
    return [_of_character(character) for character in re.sub(r"\r\n?", "\n", text)]


def symbols_of_keys(keys: str) -> list[int]:
    """The symbols of a combination such as `ctrl+shift+Tab` or `ctrl++`."""
    names = [name.strip() or name for name in re.split(r"(?<=[^+])\+", keys.strip() or keys)]
    symbols = []
    for name in names:
        if len(name) == 1:  # ctrl+S means ctrl+s, not ctrl+shift+s.
            symbol = _of_character(name.lower()[0] if len(names) > 1 else name)
        else:
            name = ALIASES.get(name.lower(), name)
            symbol = _named(name) or _named(name, IGNORE_CASE)
        if not symbol:
            raise ToolError(
                f"{name!r} is not a key, so none was pressed. Give one combination of X11 names, "
                "such as Return, Page_Down, F5, KP_0 or ctrl+shift+t; use type for text."
            )
        symbols.append(symbol)
    return symbols


@contextlib.contextmanager
def strokes(state: int) -> Iterator[dict[int, list[int]]]:
    """For each symbol of the active layout, the keycodes to press: modifiers, then its key.

    `state` is the server's mask of modifiers and layout. Caps Lock is off inside the block.
    """
    x11 = _library("libX11.so.6")
    x11.XOpenDisplay.restype = ctypes.c_void_p
    display = ctypes.c_void_p(x11.XOpenDisplay(None))  # A new connection has no stale map.
    if not display:
        raise ToolError("The X server refused a connection.")
    symbol, consumed = ctypes.c_ulong(), ctypes.c_uint()
    answers = ctypes.byref(consumed), ctypes.byref(symbol)
    third_level = _named("ISO_Level3_Shift")
    third, number_lock = (
        x11.XkbKeysymToModifiers(display, ctypes.c_ulong(modifier))
        for modifier in (third_level, _named("Num_Lock"))
    )
    table: dict[int, list[int]] = {}
    for mask, modifiers in (
        (0, []),
        (SHIFT, [_named("Shift_L")]),
        (third, [third_level]),
        (SHIFT | third, [_named("Shift_L"), third_level]),
    ):
        if all(modifier in table for modifier in modifiers):
            held = [table[modifier][-1] for modifier in modifiers]
            for code in KEYCODES:
                level = state & (GROUP_BITS | number_lock) | mask
                if x11.XkbLookupKeySym(display, code, level, *answers):
                    table.setdefault(symbol.value, [*held, code])
    if state & CAPS_LOCK:
        x11.XkbLockModifiers(display, CORE_KEYBOARD, CAPS_LOCK, 0)
        x11.XSync(display, 0)
    try:
        yield table
    finally:
        if state & CAPS_LOCK:
            x11.XkbLockModifiers(display, CORE_KEYBOARD, CAPS_LOCK, CAPS_LOCK)
        x11.XCloseDisplay(display)


def toggles_caps_lock(symbols: list[int]) -> bool:
    return _named("Caps_Lock") in symbols
