"""Finds and opens sound devices, by PortAudio's names or by PulseAudio's and PipeWire's."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from typing import Any, Literal

import av
import numpy
import sounddevice
from numpy.typing import NDArray

from core.toolspec import ToolError

Direction = Literal["input", "output"]
Samples = NDArray[Any]  # Mono float32.

BLOCK_SECONDS = 0.05  # A stop is noticed between blocks.
BUFFER_SECONDS = 0.25  # Enough to ride out a busy processor.
SERVER_TERM = {"input": "source", "output": "sink"}


@contextlib.contextmanager
def open_stream(direction: Direction, name: str | None) -> Iterator[Any]:
    """A running mono stream at the device's own rate. Leaving discards what is buffered."""
    name = name or "default"
    try:
        stream = _open(direction, name)
    except (sounddevice.PortAudioError, ValueError):
        # PortAudio lists devices only as it starts, and this one may be newly plugged in.
        sounddevice._terminate()
        sounddevice._initialize()
        try:
            stream = _open(direction, name)
        except (sounddevice.PortAudioError, ValueError) as error:
            raise ToolError(_cannot_open(direction, name, error)) from None
    with contextlib.closing(stream):
        try:
            stream.start()
            yield stream
        except sounddevice.PortAudioError as error:
            raise ToolError(
                f"The audio {direction} {name!r} stopped working ({error.args[0]}). Check that "
                "it is connected and that the sound server is running."
            ) from None


def _open(direction: Direction, name: str) -> Any:
    variable = f"PULSE_{SERVER_TERM[direction].upper()}"
    kind = sounddevice.InputStream if direction == "input" else sounddevice.OutputStream
    environment = dict(os.environ)
    device: str | int | None = name
    if name == "default":
        device = None
    elif name.isdecimal():
        device = int(name)
    elif name in _server_devices(direction):
        # To PortAudio the whole sound server is one device, and a variable chooses within it.
        device, os.environ[variable] = "pulse", name
    try:
        return kind(device=device, channels=1, dtype="float32", latency=BUFFER_SECONDS)
    finally:
        os.environ.pop(variable, None)
        os.environ.update(environment)


def _server_devices(direction: Direction) -> list[str]:
    if not shutil.which("pactl"):
        return []
    command = ["pactl", "list", "short", f"{SERVER_TERM[direction]}s"]
    listing = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return [line.split("\t")[1] for line in listing.stdout.splitlines()]


def _cannot_open(direction: Direction, name: str, error: Exception) -> str:
    names = [d["name"] for d in sounddevice.query_devices() if d[f"max_{direction}_channels"]]
    if not names:
        return (
            f"This machine has no audio {direction}. Connect one, or start the sound server. "
            "PulseAudio and PipeWire need: sudo apt install libasound2-plugins pulseaudio-utils"
        )
    choices = ", ".join(map(repr, names + _server_devices(direction)))
    return f"Cannot open the audio {direction} {name!r}: {error.args[0]}. Choose from: {choices}."


def resample(samples: Samples, rate: float, new_rate: float) -> Samples:
    frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), format="flt", layout="mono")
    frame.sample_rate = round(rate)
    resampler = av.AudioResampler("flt", "mono", round(new_rate))
    frames = resampler.resample(frame) + resampler.resample(None)
    return numpy.concatenate([samples[:0], *(part.to_ndarray()[0] for part in frames)])
