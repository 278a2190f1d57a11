"""Sets a form field of any kind, and checks that the page kept the value."""

import difflib

from playwright.async_api import ElementHandle

from core.local.browser import scripts
from core.local.files import open_regular
from core.toolspec import Call, ToolError

SWITCHES = {
    **dict.fromkeys(("true", "on", "yes", "1", "checked", "check"), True),
    **dict.fromkeys(("false", "off", "no", "0", "unchecked", "uncheck", ""), False),
}
EXAMPLES = {
    "date": "2030-12-31",
    "datetime-local": "2030-12-31T23:59",
    "month": "2030-12",
    "number": "1234.5",
    "time": "23:59",
    "week": "2030-W52",
}


async def fill(call: Call, element: ElementHandle, values: list[str]) -> bool:
    """Whether the field now holds exactly what was given."""
    kind = await element.evaluate(scripts.KIND)
    if await element.evaluate("field => field.matches(':disabled, [aria-disabled=true]')"):
        raise ToolError("That field is disabled.")
    if kind in ("select", "file"):
        if len(values) > 1 and not await element.evaluate("field => field.multiple"):
            raise ToolError("That field takes one value.")
        await (_select(element, values) if kind == "select" else _upload(call, element, values))
        return True
    if len(values) != 1:
        raise ToolError("That field takes one value.")
    value = values[0].replace("\r\n", "\n")
    if kind in ("checkbox", "radio"):
        await _switch(element, value)
        return True
    if kind in EXAMPLES and not await element.evaluate(scripts.ACCEPTS, value):
        raise ToolError(f"A {kind} field takes a value such as {EXAMPLES[kind]}, not {value!r}.")
    await element.fill(value)
    kept: str = await element.evaluate(scripts.VALUE)
    return kept.rstrip("\n") == value.rstrip("\n")


async def _select(element: ElementHandle, values: list[str]) -> None:
    options = await element.evaluate(scripts.OPTIONS)
    labels, chosen = [option[0] for option in options], []
    for value in values:
        # Labels come first: they are what the model was shown.
        hits = [
            n for column in (0, 1) for n, option in enumerate(options) if option[column] == value
        ]
        if not hits:
            near = difflib.get_close_matches(value, labels, 20, 0)
            raise ToolError(f"{value!r} is not an option. The nearest are {near}.")
        if options[hits[0]][2]:
            raise ToolError(f"The option {value!r} is disabled.")
        chosen.append(hits[0])
    # Styled lists often hide the real one.
    await element.select_option(index=chosen, force=True)


async def _upload(call: Call, element: ElementHandle, values: list[str]) -> None:
    paths = [call.path(value) for value in values if value]
    for path in paths:
        open_regular(path).close()
    await element.set_input_files(paths)


async def _switch(element: ElementHandle, value: str) -> None:
    wanted = SWITCHES.get(value.strip().lower())
    if wanted is None:
        raise ToolError(f'A checkbox or radio button takes "true" or "false", not {value!r}.')
    if await element.is_checked() != wanted:
        await element.evaluate("box => box.click()")  # Styled boxes are hidden or covered.
    if await element.is_checked() != wanted:
        raise ToolError("The page did not let it change. To clear a radio button, set another.")
