"""speak, listen and the narrator, on a PulseAudio null sink."""

import asyncio
import functools
import time

from bench.measure import median_ms, row
from core.local.voice import Narrator, listen, speak
from tests.support.audio import RATE, piper_voice, sound_server, synthesised, whisper_model
from tests.support.waiting import until

SHORT = "The weather is very nice today."
LONG = (
    "The build finished on all three machines. Two tests failed on the first one, because its "
    "disk was full. I removed the old logs and ran them again. Everything passes now, and the "
    "report is in your home folder."
)


async def measure(call):
    with sound_server() as audio:
        call.host.config_file.path.write_text(audio.config())
        await measure_speak(call)
        await measure_narrator(call.host.resource(Narrator), audio)
        await measure_listen(call, audio)


def bare_speak(text):
    import numpy
    import sounddevice

    sound = numpy.frombuffer(synthesised.__wrapped__(text), "int16")
    sounddevice.play(sound, piper_voice().config.sample_rate, blocking=True)


def bare_listen(seconds):
    import sounddevice

    sound = sounddevice.rec(seconds * RATE, RATE, channels=1, blocking=True)
    return list(whisper_model().transcribe(sound[:, 0], vad_filter=True)[0])


async def measure_speak(call):
    row("speak, cold", await median_ms(lambda: speak.run(call, {"text": SHORT}), 1), "ms")
    bare_speak("Ready.")
    for label, text, repeats in (("1 sentence", SHORT, 3), ("4 sentences", LONG, 1)):
        bare = await median_ms(functools.partial(bare_speak, text), repeats)
        ours = await median_ms(functools.partial(speak.run, call, {"text": text}), repeats)
        row(f"speak, {label}", ours, "ms", f"Piper and sounddevice {bare:,.0f} ms")


async def measure_narrator(narrator, audio):
    with audio.recording() as room:
        narrator.feed(LONG)
        row("narrator, to first sound", await median_ms(lambda: until(room.has_sound), 1), "ms")
        await asyncio.sleep(0.5)
        stopped_at = room.seconds()
        narrator.stop()
        await until(lambda: room.seconds() > stopped_at + 1)
        last_sound = (abs(room.samples()) > 0.001).nonzero()[0][-1] / RATE
        row("narrator, from stop to silence", (last_sound - stopped_at) * 1000, "ms")


async def measure_listen(call, audio):
    async def timed(listening, text):
        synthesised(text)
        start = time.perf_counter()
        await asyncio.gather(listening, asyncio.to_thread(audio.person_says, text))
        return (time.perf_counter() - start) * 1000

    row("listen, 3 s, cold", await timed(listen.run(call, {"duration_seconds": 3}), SHORT), "ms")
    bare_listen(1)
    for seconds, text in ((3, SHORT), (15, LONG)):
        bare = await timed(asyncio.to_thread(bare_listen, seconds), text)
        ours = await timed(listen.run(call, {"duration_seconds": seconds}), text)
        row(f"listen, {seconds} s", ours, "ms", f"sounddevice and faster-whisper {bare:,.0f} ms")
