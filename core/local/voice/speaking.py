"""The speak tool, and the narrator that reads replies aloud."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from core.config import Speak
from core.local.optional import configured_path, optional_check, optional_tool, section
from core.local.voice.engine import Engine, require_libraries
from core.local.voice.sentences import Sentences
from core.toolspec import Call, Host, ToolError, tool

MAX_CHARACTERS = 20_000  # About twenty minutes.
LOAD_SECONDS = 120


class Speaker(Engine):
    name = "speaker"
    library = ("piper", "piper-tts")

    async def load(self, model: Path) -> None:
        await self.request("load", {"model": str(model)}, patience=LOAD_SECONDS)

    async def say(
        self,
        sentences: list[str],
        settings: Speak,
        model: Path,
        progress: Callable[[str], None] = lambda text: None,
    ) -> float:
        """Returns how many seconds of speech there were, once they have been heard."""
        await self.load(model)
        arguments = {"model": str(model), "sink": settings.sink, "sentences": sentences}
        return float(
            await self.request("say", arguments, patience=settings.timeout, progress=progress)
        )


def _voice_model(host: Host, settings: Speak, other: Path | None = None) -> Path:
    model = other or configured_path(host, settings.voice_model)
    for file in (model, Path(f"{model}.json")):
        if not file.is_file():
            voices = sorted(path.stem for path in model.parent.glob("*.onnx") if path != model)
            raise ToolError(
                f"{file} is missing. A Piper voice is NAME.onnx with NAME.onnx.json beside it. "
                + (f"Voices in that folder: {', '.join(voices)}. " if voices else "")
                + "Download one with: python -m piper.download_voices en_US-ljspeech-medium "
                "--download-dir ~/voices"
            )
    return model


def _check(host: Host) -> str:
    model = _voice_model(host, section(host, "speak"))
    require_libraries(*Speaker.library)
    return f"Piper, {model.stem}"


class Narrator:
    """Reads a reply aloud while it streams. Use it from the event loop."""

    def __init__(self, host: Host) -> None:
        self.on_error: Callable[[str], None] = lambda message: None
        self._host = host
        self._speaker = host.resource(Speaker)
        self._sentences = Sentences()
        self._queue: list[str] = []
        self._reading: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._reported = ""

    @property
    def speaking(self) -> bool:
        return bool(self._reading and not self._reading.done())

    def problem(self) -> str | None:
        """What is missing for speech, and how to add it. Opens no device."""
        try:
            _check(self._host)
        except (ToolError, OSError) as error:
            return str(error)
        return None

    def warm(self) -> None:
        """Load the voice in the background. A failure is reported when there is speech."""
        self._spawn(self._load())

    def feed(self, text_delta: str) -> None:
        self._enqueue(self._sentences.feed(text_delta))

    def flush(self) -> None:
        """The reply has ended: speak what is left of it."""
        sentences, self._sentences = self._sentences, Sentences()
        self._enqueue(sentences.finish())

    def stop(self) -> None:
        """Fall silent, and drop what has not been spoken."""
        self._sentences, self._queue, self._reported = Sentences(), [], ""
        if self._reading:
            self._reading.cancel()
            self._reading = None

    async def wait(self) -> None:
        """Until the queue has been spoken. Cancelling the wait does not stop the speech."""
        while self._reading and not self._reading.done():
            await asyncio.wait([self._reading])

    async def aclose(self) -> None:
        self.stop()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _enqueue(self, sentences: list[str]) -> None:
        self._queue += sentences
        if self._queue and (not self._reading or self._reading.done()):
            self._reading = self._spawn(self._read_queue())

    async def _load(self) -> None:
        with contextlib.suppress(ToolError, OSError):
            await self._speaker.load(_voice_model(self._host, section(self._host, "speak")))

    async def _read_queue(self) -> None:
        try:
            while self._queue:
                sentences, self._queue = self._queue, []
                settings = section(self._host, "speak")
                if await self._speaker.say(sentences, settings, _voice_model(self._host, settings)):
                    self._reported = ""
        except (ToolError, OSError) as error:
            self._queue = []
            # Every later sentence meets the same fault, which is still one failure.
            if str(error) != self._reported:
                self._reported = str(error)
                self.on_error(self._reported)


@tool(check=optional_check(_check))
@optional_tool
async def speak(
    call: Call,
    text: Annotated[str, Field(max_length=MAX_CHARACTERS)],
    voice: Annotated[str | None, "Another installed Piper voice: its name or .onnx path."] = None,
) -> str:
    """Say text aloud on this machine's speaker, and return when it has been said. Code and
    Markdown markup are not read out."""
    settings: Speak = section(call.host, "speak")
    model = _voice_model(call.host, settings, _find_voice(call, settings, voice) if voice else None)
    splitter = Sentences()
    sentences = splitter.feed(text) + splitter.finish()

    def progress(sentence: str) -> None:
        call.output_so_far = f"Stopped while saying: {sentence}"

    await call.host.resource(Narrator).wait()
    speaker = call.host.resource(Speaker)
    seconds = await speaker.say(sentences, settings, model, progress) if sentences else 0
    if not seconds:
        raise ToolError("Nothing was said: the text has no words outside code and markup.")
    return f"Spoke for {seconds:.1f} s."


def _find_voice(call: Call, settings: Speak, voice: str) -> Path:
    """A bare name means a voice that is kept beside the configured one."""
    if "/" in voice or call.path(voice).is_file():
        return call.path(voice)
    folder = configured_path(call.host, settings.voice_model).parent
    return folder / f"{voice.removesuffix('.onnx')}.onnx"
