"""Collects a process's output in bounded memory, with secrets masked before anything is kept."""

import asyncio
import codecs
import os
import re
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from core import clip
from core.secrets import MASK, Secrets
from core.toolspec import RESULT_LIMIT, Call

SHOWN_LIMIT = RESULT_LIMIT - 2000  # Leaves room for the lines that say how the process ended.
SAVED_LIMIT = 100_000_000  # Bytes.
PROGRESS_SECONDS = 0.1
LARGEST_PIPE = 1 << 20
# Colours, cursor movements and titles.
ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b]*(?:\a|\x1b\\)|[ -/]*[0-Z\\^-~])")


def decoder() -> codecs.IncrementalDecoder:
    """Bytes that are not UTF-8 pass through it, and so reach a saved file unchanged."""
    return codecs.getincrementaldecoder("utf-8")("surrogateescape")


class Masker:
    """Masks secrets in text that arrives in pieces."""

    def __init__(self, known: Secrets, others: Iterable[str] = ()) -> None:
        self._known = known
        self._others = set(filter(None, others))  # Masked however short they are.
        self._held = ""

    def feed(self, text: str, final: bool = False) -> str:
        """The masked text, less any ending that may yet turn out to be a secret."""
        text = self._held + text
        secrets = sorted(self._others.union(self._known.values), key=len, reverse=True)
        undecided = len(text) if final else self._first_undecided(text, secrets)
        pieces, done = [], 0
        if present := [secret for secret in secrets if secret in text]:
            for match in re.finditer("|".join(map(re.escape, present)), text):
                if match.start() >= undecided:
                    break
                pieces += [text[done : match.start()], MASK]
                done = match.end()
        self._held = text[max(done, undecided) :]
        return "".join([*pieces, text[done:undecided]])

    @staticmethod
    def _first_undecided(text: str, secrets: list[str]) -> int:
        first = len(text)
        for secret in secrets:
            start = text.find(secret[0], max(0, len(text) - len(secret) + 1))
            while 0 <= start < first and not secret.startswith(text[start:]):
                start = text.find(secret[0], start + 1)
            if 0 <= start < first:
                first = start
        return first


class SavedOutput:
    """A file that takes the first SAVED_LIMIT bytes. A full disk loses the file, not the call."""

    def __init__(self, call: Call) -> None:
        self._room = SAVED_LIMIT
        self.path: Path | None = None
        try:
            self.path = call.new_output(".txt")
            self.whereabouts = clip.saved_in(self.path)
        except OSError as error:
            self.whereabouts = clip.not_saved(error)

    def write(self, text: str) -> None:
        if not self.path or self._room < 0:
            return
        data = text.encode(errors="surrogateescape")
        try:
            with open(os.open(self.path, os.O_WRONLY | os.O_APPEND), "wb") as file:
                file.write(data[: self._room])
        except OSError as error:
            self.path, self.whereabouts = None, clip.not_saved(error)
            return
        self._room -= len(data)
        if self._room < 0:
            self.whereabouts = f"the first {SAVED_LIMIT / 1e6:g} MB are in {self.path}"


class Capture:
    """The head and tail of some output. Once it is too long to show, it also goes to a file."""

    def __init__(self, call: Call, secrets: Iterable[str] = ()) -> None:
        self.call = call
        self._decoder = decoder()
        self._masker = Masker(call.host.secrets, secrets)
        self._head = self._tail = ""
        self._length = 0
        self._saved: SavedOutput | None = None
        self._next_progress = 0.0
        self.shows_progress = True

    def feed(self, data: bytes) -> None:
        self.write(self._decoder.decode(data))

    def write(self, text: str) -> None:
        self._keep(self._masker.feed(text))
        if self.shows_progress and time.monotonic() >= self._next_progress:
            self._next_progress = time.monotonic() + PROGRESS_SECONDS
            if lines := self._tail[-200:].strip().splitlines():
                self.call.progress(_readable(lines[-1]))

    def finish(self) -> str:
        self._keep(self._masker.feed(self._decoder.decode(b"", final=True), final=True))
        if not self._saved:
            return _readable(self._head)
        where = self._saved.whereabouts
        return _readable(clip.join_ends(self._head, self._tail, self._length, where, SHOWN_LIMIT))

    def _keep(self, text: str) -> None:
        self._length += len(text)
        if self._length > SHOWN_LIMIT:
            if not self._saved:
                self._saved = SavedOutput(self.call)
                self._saved.write(self._head)
            self._saved.write(text)
        self._head += text[: SHOWN_LIMIT - len(self._head)]
        self._tail = (self._tail + text[-SHOWN_LIMIT:])[-SHOWN_LIMIT:]


def _readable(text: str) -> str:
    return text.encode(errors="surrogateescape").decode(errors="replace")


def with_notes(output: str, *notes: str) -> str:
    """Output, then each remark of ours on a line of its own."""
    lines = "\n".join(f"[{note}]" for note in notes if note)
    if output and lines and not output.endswith("\n"):
        output += "\n"
    return output + lines or "[no output]"


class Reader:
    """Owns the reading end of a pipe or terminal, and hands what arrives to `sink`."""

    def __init__(self, descriptor: int, sink: Callable[[bytes], None]) -> None:
        self.sink = sink
        self.pause_seconds = 0.0  # After each read, so that a flood cannot take a whole core.
        self.closed = asyncio.Event()
        self._descriptor = descriptor
        self._loop = asyncio.get_running_loop()
        os.set_blocking(descriptor, False)
        self._listen()

    def _listen(self) -> None:
        if not self.closed.is_set():
            self._loop.add_reader(self._descriptor, self.read, 1 << 16)

    def read(self, size: int = LARGEST_PIPE) -> None:
        """Take what is waiting now."""
        if self.closed.is_set():
            return
        try:
            data = os.read(self._descriptor, size)
        except BlockingIOError:
            return
        except OSError:  # How a terminal reports that its last writer has gone.
            data = b""
        if not data:
            self.close()
            return
        self.sink(data)
        if self.pause_seconds:
            self._loop.remove_reader(self._descriptor)
            self._loop.call_later(self.pause_seconds, self._listen)

    async def settle(self, seconds: float) -> None:
        """After a process has ended, wait briefly for others that share its output."""
        try:
            await asyncio.wait_for(self.closed.wait(), seconds)
        except TimeoutError:
            self.read()

    def close(self) -> None:
        if not self.closed.is_set():
            self.closed.set()
            self._loop.remove_reader(self._descriptor)
            os.close(self._descriptor)
