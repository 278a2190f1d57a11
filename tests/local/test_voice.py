"""Piper into PulseAudio into faster-whisper. The tests share one host, to load the models once."""

import asyncio
import os
import signal
from pathlib import Path

import numpy
import psutil
import pytest
import pytest_asyncio

from core.config import ConfigFile
from core.local.voice import Narrator, listen, speak, transcribe
from core.toolspec import Host, ToolError
from tests.support.audio import RATE, sound_server, synthesised, words
from tests.support.waiting import is_running, until

pytestmark = pytest.mark.asyncio(loop_scope="module")

LONG_SPEECH = "This is a long story. " * 50


@pytest.fixture(scope="module")
def audio():
    with sound_server() as audio:
        yield audio


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_host(audio):
    host = Host(ConfigFile(audio.folder / "config.toml"))
    yield host
    await host.aclose()


@pytest.fixture
def host(shared_host, audio):
    shared_host.config_file.path.write_text(audio.config())
    return shared_host


@pytest.fixture
def narrator(host):
    narrator = host.resource(Narrator)
    narrator.errors = []
    narrator.on_error = narrator.errors.append
    return narrator


def engine(name):
    children = [child for child in psutil.Process().children() if is_running(child.pid)]
    (process,) = [child for child in children if child.cmdline()[-1].endswith(f".{name}")]
    return process


def sounding_seconds(samples, rate):
    return numpy.ptp(numpy.flatnonzero(abs(samples) > 0.02)) / rate


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_what_is_spoken_can_be_heard_on_the_chosen_sink_alone(use, host, audio, capfd):
    host.config_file.path.write_text(audio.config(speak='sink = "headset"'))
    with audio.recording("headset") as headset, audio.recording("room") as room:
        result = await use(
            speak, text="The **weather** is very nice today.", voice=audio.voice.stem
        )
    assert headset.words() == "the weather is very nice today"
    assert not room.has_sound()
    assert result.text.startswith("Spoke for")
    assert capfd.readouterr() == ("", "")


async def test_speech_that_outlasts_the_timeout_plays_to_its_end(use, host, audio):
    text = "This sentence takes a good deal longer than three seconds to read to the end."
    host.config_file.path.write_text(audio.config(speak="timeout = 3"))
    with audio.recording() as room:
        await use(speak, text=text)
        returned_at = room.seconds()
        await until(lambda: room.seconds() > returned_at + 0.3)
    whole = sounding_seconds(numpy.frombuffer(synthesised(text), "int16") / 2**15, 22050)
    assert whole > 3
    assert sounding_seconds(room.samples(), RATE) > whole - 0.05


async def test_what_a_person_says_comes_back_as_words(use, call, host, audio):
    steps = []
    call.progress = steps.append
    host.config_file.path.write_text(audio.config(listen="max_duration_seconds = 3"))
    result, _ = await asyncio.gather(
        use(listen, duration_seconds=600, device="headset.monitor"),
        asyncio.to_thread(audio.person_says, "Please open the window.", "headset"),
    )
    heard, note = result.text.split("\n")
    assert words(heard) == "please open the window"
    assert "max_duration_seconds" in note
    assert steps[-2:] == ["Listening for 3 s", "Transcribing"]


async def test_silence_gives_no_words_and_the_model_stays_loaded(use, host, audio):
    assert await transcribe(host, 0.5) == ""
    first = engine("listener")
    host.config_file.path.write_text(audio.config(listen="default_duration_seconds = 0.1"))
    assert (await use(listen)).text == "[No speech was heard in 0.1 s.]"
    assert engine("listener") == first


async def test_narration_starts_before_the_reply_ends_and_skips_code(narrator, audio):
    with audio.recording() as room:
        narrator.feed("## Good morning.\n```python\nprint('a secret")
        await until(room.has_sound)
        narrator.feed(" password')\n```\nThe work is *finished*")
        narrator.flush()
        await narrator.wait()
    assert room.words() == "good morning the work is finished"
    assert not narrator.errors


async def test_stop_silences_the_narrator_and_drops_its_queue(narrator, audio):
    with audio.recording() as room:
        narrator.feed(LONG_SPEECH)
        await until(room.has_sound)
        narrator.feed(LONG_SPEECH + "\n```\nan open block")
        narrator.stop()
        await until(lambda: not audio.streams("sink-inputs"), timeout=5)
    with audio.recording() as room:
        narrator.feed("Thank you very much.")
        narrator.flush()
        await narrator.wait()
    assert room.words() == "thank you very much"


async def test_our_own_speech_is_not_recorded(host, narrator):
    def interrupt(step):
        if step.startswith("Listening"):
            narrator.feed("Not now.\n")

    await transcribe(host, 0.01)  # Loaded, so that it could start at once.
    narrator.feed("What is your name?\n")
    assert await transcribe(host, 1.5, progress=interrupt) == ""
    narrator.stop()
    assert not narrator.errors


async def test_cancelled_speech_stops_and_keeps_the_voice_loaded(use, call, audio):
    task = asyncio.create_task(use(speak, text=LONG_SPEECH))
    await until(lambda: call.output_so_far)
    speaker = engine("speaker")
    await cancel(task)
    await until(lambda: not audio.streams("sink-inputs"), timeout=5)
    assert call.output_so_far == "Stopped while saying: This is a long story."
    assert engine("speaker") == speaker


async def test_cancelled_listening_lets_go_of_the_microphone(host, audio):
    task = asyncio.create_task(transcribe(host, 30))
    await until(lambda: audio.streams("source-outputs"))
    await cancel(task)
    await until(lambda: not audio.streams("source-outputs"), timeout=5)
    assert await transcribe(host, 0.1) == ""


@pytest.mark.parametrize("text", ["", "...", "```\ncode\n```", "`a = b`"])
async def test_text_with_nothing_to_say_is_an_error(use, text):
    with pytest.raises(ToolError, match="Nothing was said"):
        await use(speak, text=text)


@pytest.mark.parametrize("device", ["hedset", "99"])
async def test_an_unknown_microphone_is_refused_with_the_choices(use, device):
    with pytest.raises(ToolError, match=rf"'{device}'.*Choose from.*'headset\.monitor'"):
        await use(listen, device=device)


async def test_a_failure_is_reported_once_for_a_whole_reply(host, narrator, audio):
    host.config_file.path.write_text(audio.config(speak='sink = "hedset"'))
    for _ in range(3):
        narrator.feed("One more. ")
        await narrator.wait()
    narrator.stop()
    (error,) = narrator.errors
    assert "'hedset'" in error and "'headset'" in error


async def test_a_damaged_voice_is_named(use, audio, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(b"half a download")
    (tmp_path / "cut.onnx.json").write_bytes(Path(f"{audio.voice}.json").read_bytes())
    with pytest.raises(ToolError, match=r"cut\.onnx is not a usable Piper voice"):
        await use(speak, text="Hello.", voice="cut.onnx")


async def test_an_engine_that_hangs_or_dies_is_replaced(use, call, host, audio):
    host.config_file.path.write_text(audio.config(speak="timeout = 3"))
    for fault, message in ((signal.SIGSTOP, "no progress for 3 s"), (signal.SIGKILL, "code -9")):
        call.output_so_far = ""
        task = asyncio.create_task(use(speak, text=LONG_SPEECH))
        await until(lambda task=task: call.output_so_far or task.done())
        speaker = engine("speaker")
        os.kill(speaker.pid, fault)
        with pytest.raises(ToolError, match=message):
            await task
        assert not is_running(speaker.pid)
