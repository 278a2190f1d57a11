"""The process that holds Piper and plays its speech."""

import functools
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy
from piper import PiperVoice

from core.local.voice.engines.devices import BLOCK_SECONDS, Samples, open_stream, resample
from core.local.voice.engines.protocol import Job, serve
from core.local.voice.engines.wording import phrases
from core.toolspec import ToolError

SYNTHESIS = ThreadPoolExecutor(1)


@functools.lru_cache(maxsize=2)
def _load_voice(model: str, modified: float) -> PiperVoice:
    try:
        return PiperVoice.load(model, download_dir=os.path.dirname(model))
    except Exception as error:  # onnxruntime's errors have no base class of their own.
        raise ToolError(f"{model} is not a usable Piper voice: {error!r}") from None


def _voice(model: str) -> PiperVoice:
    return _load_voice(model, os.path.getmtime(model))


def load(job: Job, model: str) -> None:
    _voice(model)


def say(job: Job, model: str, sink: str | None, sentences: list[str]) -> float:
    """Each phrase is synthesised while the one before it plays."""
    pieces = [phrase for sentence in sentences for phrase in phrases(sentence)]
    if not pieces:
        return 0
    seconds = 0.0
    with open_stream("output", sink) as stream:
        sounds = _synthesise(_voice(model), pieces, stream.samplerate)
        coming = SYNTHESIS.submit(next, sounds, None)
        while not job.stopped.is_set():
            if not wait([coming], BLOCK_SECONDS).done:
                continue
            if not (sound := coming.result()):
                # PortAudio's stop() drops the last syllable on PulseAudio. Silence pushes it out.
                padding = round((stream.latency + 2 * BLOCK_SECONDS) * stream.samplerate)
                _play(job, stream, numpy.zeros(padding, "float32"))
                break
            coming = SYNTHESIS.submit(next, sounds, None)
            phrase, samples = sound
            job.send(progress=phrase)
            _play(job, stream, samples)
            seconds += len(samples) / stream.samplerate
    return seconds


def _synthesise(voice: PiperVoice, pieces: list[str], rate: float) -> Iterator[tuple[str, Samples]]:
    for phrase in pieces:
        for chunk in voice.synthesize(phrase):
            yield phrase, resample(chunk.audio_float_array, chunk.sample_rate, rate)


def _play(job: Job, stream: Any, samples: Samples) -> None:
    block = round(stream.samplerate * BLOCK_SECONDS)
    for start in range(0, len(samples), block):
        if job.stopped.is_set():
            return
        stream.write(samples[start : start + block])
        job.beat()


if __name__ == "__main__":
    serve(load, say)
