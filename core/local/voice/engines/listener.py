"""The process that records the microphone and holds Whisper. Sound never leaves its memory."""

import numpy
from faster_whisper import WhisperModel

from core.local.voice.engines.devices import BLOCK_SECONDS, Samples, open_stream, resample
from core.local.voice.engines.protocol import Job, serve
from core.toolspec import ToolError

WHISPER_RATE = 16_000  # At any other rate it gives nonsense, and no error.


class Recogniser:
    def __init__(self) -> None:
        self._models: dict[str, WhisperModel] = {}
        self._recordings: list[Samples] = []

    def load(self, job: Job, model: str) -> None:
        if model in self._models:
            return
        self._models.clear()
        job.send(progress="Loading the speech model")
        try:
            self._models[model] = _load(job, model)
        except Exception as error:  # The hub's and CTranslate2's errors share no other base.
            raise ToolError(
                f"Cannot load the speech model {model!r}: {error}\n[listen] model_size takes a "
                'size such as "base", which is downloaded once, or a model\'s folder.'
            ) from None

    def record(self, job: Job, seconds: float, device: str) -> None:
        self._recordings.clear()
        blocks = []
        with open_stream("input", device) as stream:
            job.send(progress=f"Listening for {seconds:g} s")
            rate = stream.samplerate
            wanted, block = max(1, round(seconds * rate)), round(BLOCK_SECONDS * rate)
            for start in range(0, wanted, block):
                if job.stopped.is_set():
                    return
                samples, _ = stream.read(min(block, wanted - start))
                blocks.append(samples[:, 0])
                job.beat()
        self._recordings.append(resample(numpy.concatenate(blocks), rate, WHISPER_RATE))

    def transcribe(self, job: Job, model: str) -> str:
        job.send(progress="Transcribing")
        # Without the voice filter, Whisper finds words in silence.
        segments, _ = self._models[model].transcribe(self._recordings.pop(), vad_filter=True)
        text = ""
        for segment in segments:
            text += segment.text
            job.beat()
        return text.strip() if any(map(str.isalnum, text)) else ""


def _load(job: Job, model: str) -> WhisperModel:
    """The hub is asked only for a model that is not yet here in full."""
    options = {"device": "cpu", "compute_type": "int8"}
    try:
        return WhisperModel(model, local_files_only=True, **options)
    except (OSError, RuntimeError):
        if model.startswith("/"):
            raise
    job.send(progress=f"Downloading the speech model {model}")
    return WhisperModel(model, **options)


if __name__ == "__main__":
    recogniser = Recogniser()
    serve(recogniser.load, recogniser.record, recogniser.transcribe)
