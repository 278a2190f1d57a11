"""Makes any tool's result one that the API accepts, saving to a file what it cannot take."""

import asyncio
from dataclasses import replace

from core.clip import clip
from core.history.images import Picture, fit
from core.toolspec import Call, Image, Result

MOST_IMAGES = 20


async def for_the_model(result: Result, call: Call) -> tuple[Result, list[Picture]]:
    pictures: list[Picture] = []
    notes: list[str] = []
    if result.images:
        try:
            pictures, notes = await asyncio.to_thread(_sort_images, result, call)
        except asyncio.CancelledError:
            # The call itself has finished, and must not be recorded as anything less.
            notes = ["[Its images were dropped when the turn was cancelled.]"]
    text = call.host.secrets.clean("\n".join(filter(None, [result.text, *notes])))
    return replace(result, text=clip(text, lambda: call.new_output(".txt")), images=()), pictures


def _sort_images(result: Result, call: Call) -> tuple[list[Picture], list[str]]:
    pictures: list[Picture] = []
    notes = []
    for image in result.images:
        try:
            if result.is_error:
                raise ValueError("an error result cannot carry one")
            if len(pictures) == MOST_IMAGES:
                raise ValueError(f"a result shows at most {MOST_IMAGES}")
            pictures.append(fit(image.data))
        except ValueError as reason:
            notes.append(f"[An image is not shown: {reason}. {_save(image, call)}]")
    return pictures, notes


def _save(image: Image, call: Call) -> str:
    try:
        path = call.new_output(".image")
        path.write_bytes(image.data)
    except OSError as error:
        return f"It could not be saved: {error.strerror}."
    return f"It is saved as {path}"
