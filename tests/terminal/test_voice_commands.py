"""/voice and /listen, through a real sound server."""

import asyncio

from core import events
from tests.scripted_api import Reply
from tests.support.audio import audio, sound_server, words  # noqa: F401
from tests.support.waiting import until


def configured(start, audio):  # noqa: F811
    driver = start()
    driver.config.write_text(audio.config())
    return driver


async def test_voice_speaks_the_prose_of_a_reply_and_not_its_code(start, api, audio):  # noqa: F811
    driver = configured(start, audio)
    api.script(Reply("The **weather** is good today.\n\n```\nelephant\n```\n"))
    await driver.enter("/voice on")
    with audio.recording() as recording:
        await driver.enter("how is it?")
        await driver.session.narrator.wait()
    heard = await asyncio.to_thread(recording.words)
    assert "weather" in heard and "elephant" not in heard


async def test_listen_sends_what_was_said_and_silence_sends_nothing(start, api, audio):  # noqa: F811
    driver = configured(start, audio)
    assert "Heard nothing" in await driver.output("/listen 0.5")
    assert api.requests == []
    api.script("on it")
    listening = driver.begin("/listen 5")
    await until(lambda: audio.streams("source-outputs"))
    await asyncio.to_thread(audio.person_says, "Please open the window.")
    assert await listening == 0
    assert "window" in words(api.requests[0].user_text)
    assert driver.of(events.Steered)[-1].text == api.requests[0].user_text
