"""One action, with the parameters that it needs and no others."""

from dataclasses import dataclass, fields
from typing import Literal

from core.toolspec import ToolError

LONGEST_TEXT = 20_000

Action = Literal[
    "screenshot",
    "zoom",
    "cursor_position",
    "mouse_move",
    "left_click",
    "right_click",
    "middle_click",
    "double_click",
    "triple_click",
    "left_click_drag",
    "left_mouse_down",
    "left_mouse_up",
    "scroll",
    "type",
    "key",
    "hold_key",
    "wait",
]
CLICKS = {
    "left_click": ("left", 1),
    "right_click": ("right", 1),
    "middle_click": ("middle", 1),
    "double_click": ("left", 2),
    "triple_click": ("left", 3),
}
REQUIRED = {
    "zoom": ("region",),
    "mouse_move": ("coordinate",),
    "left_click_drag": ("start_coordinate", "coordinate"),
    "scroll": ("scroll_direction", "scroll_amount"),
    "type": ("text",),
    "key": ("text",),
    "hold_key": ("text", "duration"),
    "wait": ("duration",),
}
OPTIONAL = {
    **dict.fromkeys([*CLICKS, "scroll"], ("coordinate", "text")),
    "left_click_drag": ("text",),
    "left_mouse_down": ("coordinate",),
    "left_mouse_up": ("coordinate",),
    "key": ("repeat",),
}


@dataclass(frozen=True)
class Request:
    action: Action
    size: tuple[int, int]  # Of the screenshots that the model sees.
    coordinate: list[int] | None
    start_coordinate: list[int] | None
    text: str | None
    region: list[int] | None
    scroll_direction: str | None
    scroll_amount: int | None
    duration: float | None
    repeat: int | None

    def __post_init__(self) -> None:
        required = REQUIRED.get(self.action, ())
        given = [field.name for field in fields(self)[2:] if getattr(self, field.name) is not None]
        if missing := [name for name in required if name not in given]:
            raise ToolError(f"{self.action} needs {' and '.join(missing)}.")
        # Ignoring the coordinate given with `type`, say, would type into the wrong window.
        if extra := [n for n in given if n not in required + OPTIONAL.get(self.action, ())]:
            raise ToolError(f"{self.action} does not take {' or '.join(extra)}.")
        if len(self.text or "") > LONGEST_TEXT:
            raise ToolError(f"text is over {LONGEST_TEXT:,} characters. Write a file instead.")
