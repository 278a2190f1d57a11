"""The listen tool, and the transcription behind it and /listen."""

import math
from collections.abc import Callable
from typing import Annotated

from core.config import Listen, expand
from core.local.optional import configured_path, optional_check, optional_tool, section
from core.local.voice.engine import Engine, require_libraries
from core.local.voice.speaking import Narrator, Speaker
from core.toolspec import Call, Host, ToolError, tool

LOAD_SECONDS = 1800  # The first use downloads up to 3 GB.
DEVICE_SECONDS = 15
TRANSCRIBE_SECONDS = 600


class Listener(Engine):
    name = "listener"
    library = ("faster_whisper", "faster-whisper")


def _model(host: Host, settings: Listen) -> str:
    """A folder's absolute path, or a name for faster-whisper to look up."""
    folder = configured_path(host, settings.model_size)
    if (folder / "model.bin").is_file():
        return str(folder)
    name = expand(settings.model_size)
    if name.startswith(("/", ".", "~", "$")):
        raise ToolError(
            f"{folder} holds no model.bin. Set [listen] model_size to the folder of a "
            'CTranslate2 Whisper model, or to a size such as "base".'
        )
    return name


def _check(host: Host) -> str:
    model = _model(host, section(host, "listen"))
    require_libraries(*Listener.library)
    return f"faster-whisper, {model}"


def _duration(settings: Listen, seconds: float | None) -> float:
    if seconds is not None and not 0 < seconds < math.inf:
        raise ToolError(f"The duration must be a number of seconds above 0, not {seconds:g}.")
    return min(seconds or settings.default_duration_seconds, settings.max_duration_seconds)


async def transcribe(
    host: Host,
    seconds: float | None,
    device: str | None = None,
    progress: Callable[[str], None] = lambda text: None,
) -> str:
    """Record, for at most the configured maximum, and return the words: "" for silence."""
    settings: Listen = section(host, "listen")
    recording = {"seconds": _duration(settings, seconds), "device": device or settings.device}
    model = {"model": _model(host, settings)}
    listener = host.resource(Listener)
    # Loaded first, so that nobody talks to a recogniser that then fails to start.
    await listener.request("load", model, patience=LOAD_SECONDS, progress=progress)
    await host.resource(Narrator).wait()
    async with host.resource(Speaker).turn:
        await listener.request("record", recording, patience=DEVICE_SECONDS, progress=progress)
    return str(
        await listener.request("transcribe", model, patience=TRANSCRIBE_SECONDS, progress=progress)
    )


@tool(check=optional_check(_check))
@optional_tool
async def listen(
    call: Call,
    duration_seconds: Annotated[float | None, "Default: as configured."] = None,
    device: Annotated[str | None, "Overrides the configured microphone."] = None,
) -> str:
    """Record from this machine's microphone for a fixed time, and return the words, which are
    transcribed locally."""
    seconds = _duration(section(call.host, "listen"), duration_seconds)
    words = await transcribe(call.host, seconds, device, call.progress)
    answer = words or f"[No speech was heard in {seconds:g} s.]"
    if duration_seconds and duration_seconds > seconds:
        answer += f"\n[Recorded {seconds:g} s, which is [listen] max_duration_seconds.]"
    return answer
